"""The Prefect task that runs one job of a plan. It is given keys and an address, never data."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE

from halengine.cohort.cohort import Cohort
from halengine.pipeline.failures import RunError, discreetly
from halengine.pipeline.keys import engine_fingerprint
from halengine.pipeline.plan import Job
from halengine.pipeline.run import one_blas_thread
from halengine.store.parquet import FORMAT_FILE, ParquetStore, open_store


@dataclass(frozen=True)
class Workplace:
    """Where any process finds a run's store and cohort."""

    store: str
    cohort_key: str
    engine: str


_opened: dict[Workplace, tuple[ParquetStore, Cohort]] = {}
_opening = threading.Lock()


def make_task(function: Callable[..., Any], stage: str, label: str, **options: Any) -> "Task[..., Any]":
    """The store is the only cache: Prefect's would miss a change in the data or the engine."""
    return Task(
        function,
        name=stage,
        task_run_name=lambda: label,
        cache_policy=NO_CACHE,
        persist_result=False,
        **options,
    )


def share(store: ParquetStore, cohort_key: str, cohort: Cohort) -> Workplace:
    """Let tasks in this process use the cohort that is in memory already."""
    workplace = Workplace(store.address, cohort_key, engine_fingerprint())
    with _opening:
        _opened.clear()
        _opened[workplace] = (store, cohort)
    return workplace


def run_job(job: Job, workplace: Workplace) -> bool:
    """True if the store held the job's tables already."""
    with discreetly(f"running {job.label!r}"):
        store, cohort = _open(workplace)
        # The limit is process-wide: lifting it after one job would change the sums of those beside it.
        one_blas_thread()
        return job.run(cohort, store)


def _open(workplace: Workplace) -> tuple[ParquetStore, Cohort]:
    """A worker reads a cohort once, and holds only the latest."""
    if workplace.engine != engine_fingerprint():
        raise RunError("A worker has another version of halengine or its libraries. Install the same on all.")
    with _opening:
        if workplace not in _opened:
            _opened.clear()
            store = open_store(workplace.store)
            if not store.files.exists(FORMAT_FILE):
                raise RunError(f"A worker cannot see the store {store.address}. Use S3 or a shared folder.")
            _opened[workplace] = (store, Cohort.from_tables(store.read(workplace.cohort_key)))
        return _opened[workplace]
