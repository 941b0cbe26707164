"""The simulation flow: the planned analyses, tried on real covariates and made-up outcomes."""

from contextlib import ExitStack

from prefect import flow

from halengine.arrays import Tables
from halengine.pipeline.failures import discreetly
from halengine.results.manifest import make_manifest
from halengine.results.outputs import replacing, seal, write_tables
from halengine.tasks.admission import admit, open_study, output_folder
from halengine.tasks.runner import choose_runner, submit_jobs
from halengine.tasks.steps import share

SHOWN = "analysis contrast effect external_bias bias rmse coverage width type_1_error power failures"


@flow(name="halengine-simulation", persist_result=False)
def simulate_study(study: str, out: str, store: str, jobs: int | None = None, dask: str | None = None) -> str:
    """Find the bias, coverage and power of a study's analyses without its outcomes. Returns them as text.

    Args:
        study: The path of the study file, which has a [simulation] table.
        out: The folder for the tables and the manifest.
        store: The folder or S3 address where batches of replicates are kept.
        jobs: How many batches run at once. Defaults to the number of cores.
        dask: The address of a Dask scheduler, to run the batches on its workers.
    """
    with discreetly("running the simulation"), ExitStack() as leases:
        folder, intake = output_folder(study, out, store), open_study(study, store, blind=True)
        steps = admit(intake, leases)
        plan = intake.plan
        leases.enter_context(intake.store.keeping(job.key for job in plan.jobs))
        workplace = share(intake.store, intake.cohort_key, intake.cohort)
        steps += submit_jobs(plan.jobs, workplace, choose_runner(jobs, dask, processes=True))
        tables = intake.store.read(plan.jobs[-1].key)
        with replacing(folder) as draft:
            write_tables(draft, tables, ["simulation", "findings"])
            seal(draft, make_manifest(plan, intake.cohort, steps) | intake.provenance())
        return _as_text(tables)


def _as_text(tables: Tables) -> str:
    shown = SHOWN.split() + ["caveat"] * bool(tables["simulation"]["caveat"].any())
    table = tables["simulation"][shown].to_string(index=False, float_format="{:.3g}".format, na_rep="")
    findings = [f"{row.severity.capitalize()}: {row.message}" for row in tables["findings"].itertuples()]
    replicates, error = tables["simulation"][["replicates", "coverage_mcse"]].max().fillna(0)
    noise = f"With {replicates:,.0f} replicates, coverage has a Monte Carlo error of up to {error:.2g}."
    return "\n".join([table, noise, "", *findings]).rstrip()
