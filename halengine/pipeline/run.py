"""The in-process runner."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

import pandas as pd
from threadpoolctl import ThreadpoolController

from halengine.cohort.build import build_cohort
from halengine.cohort.cohort import Cohort
from halengine.cohort.linkage import check_takes_codes, link_codes, with_codes
from halengine.errors import InputError
from halengine.pipeline.plan import Job, Plan, make_plan
from halengine.results.findings import Finding
from halengine.results.manifest import StepRecord, make_manifest
from halengine.results.results import Results
from halengine.spec.study import Study
from halengine.store.base import MemoryStore, Store


def analyze(
    data: pd.DataFrame | Mapping[str, pd.DataFrame],
    *,
    store: str | os.PathLike[str] | Store | None = None,
    jobs: int = 1,
    codes: pd.DataFrame | None = None,
    **settings: Any,
) -> Results:
    """Estimate a study's effects in this process, with no server.

    `data` is one DataFrame, or several by source name. `settings` are the keys of a study file, less
    `sources`. With `store`, a folder or an S3 address, fits are kept there and reused. Up to `jobs` fits
    run side by side. Neither changes any number. `codes` has a row for each patient and code, in the
    columns `id` and `code`.
    """
    study = Study.parse(settings)
    frames = data if isinstance(data, Mapping) else {"data": data}
    if codes is not None:
        check_takes_codes(study, len(frames), "Remove `codes`")
    cohort = build_cohort(study, frames)
    if codes is not None:
        counted: list[Finding] = []
        cells = link_codes(study, next(iter(frames.values())), codes, counted)
        cohort = with_codes(cohort, cells, earlier=counted)
    return run_plan(make_plan(study, cohort), cohort, store, jobs)


def run_plan(plan: Plan, cohort: Cohort, store: str | os.PathLike[str] | Store | None, jobs: int) -> Results:
    if not isinstance(jobs, int) or jobs < 1:
        raise InputError("`jobs` is the number of fits to run at once: give a whole number from 1.")
    opened = _open(store)
    with opened.keeping(job.key for job in plan.jobs):
        steps = run_jobs(plan.jobs, cohort, opened, jobs)
        return Results(opened.read(plan.jobs[-1].key), make_manifest(plan, cohort, steps), plan, opened)


def run_jobs(jobs: Sequence[Job], cohort: Cohort, store: Store, threads: int = 1) -> list[StepRecord]:
    """Run jobs, given each after those it needs."""
    with one_blas_thread():
        cached = (
            [job.run(cohort, store) for job in jobs]
            if threads == 1
            else _overlap(jobs, cohort, store, threads)
        )
    return [
        StepRecord(job.step.stage, job.label, job.key, hit) for job, hit in zip(jobs, cached, strict=True)
    ]


def one_blas_thread() -> Any:
    """A context in which sums are taken in one order, so that results do not depend on the core count."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def _overlap(jobs: Sequence[Job], cohort: Cohort, store: Store, threads: int) -> list[bool]:
    futures: dict[str, Future[bool]] = {}

    def run_when_ready(job: Job) -> bool:
        for key in job.needs.values():
            futures[key].result()
        return job.run(cohort, store)

    pool = ThreadPoolExecutor(threads)
    try:
        for job in jobs:
            futures[job.key] = pool.submit(run_when_ready, job)
        return [futures[job.key].result() for job in jobs]
    finally:
        pool.shutdown(cancel_futures=True)


def _open(store: str | os.PathLike[str] | Store | None) -> Store:
    if isinstance(store, str | os.PathLike):
        from halengine.store.parquet import open_store

        return open_store(store)
    return MemoryStore() if store is None else store
