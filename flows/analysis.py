"""The analysis flow: a study file in, a report out, and the run kept in the store."""

import re
import textwrap
from contextlib import ExitStack
from pathlib import Path

from prefect import flow, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.utilities.annotations import quote

from halengine.pipeline.failures import discreetly
from halengine.refresh.describe import describe_look
from halengine.refresh.history import refresh_tables
from halengine.refresh.look import Look, next_look, with_planned_sizes
from halengine.report import summary
from halengine.results.differencing import sendable_tables, with_disclosure
from halengine.results.manifest import Manifest, key_of, make_manifest, now
from halengine.results.outputs import replacing, seal, write_run
from halengine.store.parquet import ParquetStore
from halengine.store.runs import earlier_looks, new_run_id, readable_runs, record_run
from halengine.tasks.admission import admit, locate
from halengine.tasks.runner import choose_runner, submit_jobs
from halengine.tasks.steps import make_task, share


@flow(name="halengine-analysis", persist_result=False)
def analyse_study(study: str, out: str, store: str, jobs: int | None = None, dask: str | None = None) -> str:
    """Estimate a study's effects and write its report. Returns the estimates as text.

    Args:
        study: The path of the study file.
        out: The folder for the report, the tables and the manifest.
        store: The folder or S3 address where fits and past runs are kept.
        jobs: How many fits run at once. Defaults to the number of cores.
        dask: The address of a Dask scheduler, to run the fits on its workers.
    """
    started = now()
    with discreetly("running the study"), ExitStack() as leases:
        intake, folder = locate(study, out, store)
        steps = admit(intake, leases)
        previous = next(readable_runs(intake.store, intake.study.name), None)
        look = next_look(intake.plan, intake.cohort, previous, intake.store)
        plan = with_planned_sizes(intake.plan, intake.cohort, look.planned_sizes)
        leases.enter_context(intake.store.keeping(job.key for job in plan.jobs))
        workplace = share(intake.store, intake.cohort_key, intake.cohort)
        steps += submit_jobs(plan.jobs, workplace, choose_runner(jobs, dask))
        manifest = make_manifest(plan, intake.cohort, steps) | {"started": started, **intake.provenance()}
        return make_task(_publish, "publish", "publish")(quote(manifest), quote(look), intake.store, folder)


def _publish(manifest: Manifest, look: Look, store: ParquetStore, out: Path) -> str:
    with discreetly("writing the results"):
        results = store.read(key_of(manifest, "report"))
        refresh = describe_look(look, results, manifest["finished"])
        manifest = {"run_id": new_run_id(), **manifest, "refresh": refresh}
        manifest = with_disclosure(manifest, results, look.previous, store)
        tables = sendable_tables(manifest, store) | refresh_tables(manifest, earlier_looks(store, manifest))
        with replacing(out) as draft:
            write_run(draft, tables, manifest)
            record_run(store, seal(draft, manifest))
        text = summary(tables, manifest)
        get_run_logger().info("%s", text)
        create_markdown_artifact(
            textwrap.indent(text, "    "),  # a code block, in which the user's labels stay text
            key=re.sub("[^a-z0-9]+", "-", f"halengine {manifest['study']['name']}".lower()),
            description=f"Run {manifest['run_id']}",
        )
        return text
