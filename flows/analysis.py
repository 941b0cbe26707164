"""The analysis flow: a study file in, a report out, and the run kept in the store."""

from contextlib import ExitStack
from typing import Any

from prefect import flow
from prefect.states import Completed, Failed

from halengine.pipeline.failures import discreetly
from halengine.refresh.attempt import Attempt, HeldError, Run
from halengine.refresh.look import tuned
from halengine.refresh.status import attempting
from halengine.results.manifest import StepRecord
from halengine.tasks.admission import admit, open_study, output_folder, start_of_attempt
from halengine.tasks.publishing import announce, publish, record_crash
from halengine.tasks.runner import choose_runner, submit_jobs
from halengine.tasks.steps import share


@flow(name="halengine-analysis", persist_result=False, on_crashed=[record_crash])
def analyse_study(
    study: str,
    out: str,
    store: str,
    jobs: int | None = None,
    dask: str | None = None,
    accept: bool = False,
    word: bool = False,
) -> Run:
    """Estimate a study's effects and write its report. Returns the run's id, state and estimates.

    A refresh that is held ends in a failed state named Held, and raises `HeldError` to a caller.

    Args:
        study: The path of the study file.
        out: The folder for the report, the tables and the manifest.
        store: The folder or S3 address where fits and past runs are kept.
        jobs: How many fits run at once. Defaults to the number of cores.
        dask: The address of a Dask scheduler, to run the fits on its workers.
        accept: Publish a refresh that would be held.
        word: Write the report as a Word file too.
    """
    started, folder = start_of_attempt(), output_folder(study, out, store)
    with attempting(folder, started), discreetly("running the study"), ExitStack() as leases:
        intake = open_study(study, store)
        admitted, computed = admit(intake, leases), dict[str, StepRecord]()
        attempt, run = Attempt(intake, folder, started, accept=accept, word=word), None
        while run is None:  # Another run may publish while this one is fitting.
            look = attempt.screen()
            if isinstance(look, Run):
                run = announce(look, attempt.history)
                break
            plan = tuned(intake.plan, intake.cohort, look)
            leases.enter_context(intake.store.keeping(job.key for job in plan.jobs))
            workplace = share(intake.store, intake.cohort_key, intake.cohort)
            steps = submit_jobs(plan.jobs, workplace, choose_runner(jobs, dask))
            run = publish(attempt, plan, [*admitted, *(computed.setdefault(s.key, s) for s in steps)], look)
    return _in_its_state(run)


def _in_its_state(run: Run) -> Any:
    """Prefect names a flow run's event after its state, and a caller gets the state's data."""
    if run.state == "held":
        return Failed(name="Held", message=run.summary, data=HeldError(run))
    return Completed(name="Superseded", message=run.summary, data=run) if run.state == "superseded" else run
