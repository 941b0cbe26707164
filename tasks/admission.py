"""The opening of every flow: the ingest and fuse tasks, which bring a study's data into the store."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from prefect.runtime import deployment
from prefect.states import State

from halengine.arrays import Tables
from halengine.errors import InputError
from halengine.pipeline.failures import PassingError, discreetly
from halengine.pipeline.intake import Intake, checked_intake, writable_store
from halengine.results.manifest import StepRecord, instant
from halengine.results.outputs import check_folder
from halengine.tasks.steps import make_task

RETRY_SECONDS = [5, 30, 180]


def start_of_attempt() -> str:
    """The command line reads the data before it starts the flow."""
    checked = checked_intake.get()
    return checked.started if checked else instant()


def output_folder(study: str, out: str, store: str) -> Path:
    if deployment.id and not all(Path(path).is_absolute() or "://" in path for path in (study, out, store)):
        raise InputError(
            "A deployment runs in a temporary folder. Give absolute paths for `study`, `out` and `store`."
        )
    return check_folder(out)


def open_study(study: str, store: str, *, blind: bool = False) -> Intake:
    return checked_intake.get() or Intake(Path(study), writable_store(store), blind=blind)


def admit(intake: Intake, leases: ExitStack) -> list[StepRecord]:
    """Store each source's snapshot, then the cohort. `leases` holds them against garbage collection."""

    def keep(stage: str, label: str, key: str, tables: Callable[[], Tables]) -> StepRecord:
        leases.enter_context(intake.store.keeping([key]))
        cached = intake.store.has(key)
        if not cached:
            intake.store.write(key, stage, tables())
        return StepRecord(stage, label, key, cached)

    def ingest(name: str) -> StepRecord:
        with discreetly(f"ingesting {name!r}"):
            return keep("ingest", f"ingest {name}", intake.input(name).key, lambda: intake.snapshot(name))

    def fuse() -> StepRecord:
        with discreetly("fusing the sources"):
            return keep("fuse", "fuse", intake.cohort_key, intake.cohort.to_tables)

    retrying = {"retries": len(RETRY_SECONDS), "retry_delay_seconds": RETRY_SECONDS}
    ingested = [
        make_task(ingest, "ingest", f"ingest {name}", retry_condition_fn=_may_pass, **retrying)(name)
        for name in intake.study.sources
    ]
    fused = make_task(fuse, "fuse", "fuse")(wait_for=ingested)
    intake.release_snapshots()
    return [*ingested, fused]


def _may_pass(task: Any, task_run: Any, state: State[Any]) -> bool:
    return isinstance(state.result(raise_on_failure=False), PassingError)
