"""The Prefect runner: a plan's jobs as tasks, in threads, in processes or on a Dask cluster."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue
from typing import Any

from prefect.client.schemas.objects import TaskRunResult
from prefect.futures import PrefectFuture
from prefect.runtime import deployment
from prefect.task_runners import ProcessPoolTaskRunner, TaskRunner, ThreadPoolTaskRunner

from halengine.pipeline.plan import Job
from halengine.pipeline.progress import progress
from halengine.results.manifest import StepRecord
from halengine.tasks.steps import Workplace, make_task, run_job

MOST_DEFAULT_JOBS = 8
SECONDS_TO_RECORD_A_STOP = 3


def choose_runner(jobs: int | None, dask: str | None, *, processes: bool = False) -> TaskRunner[Any]:
    """Threads suit fits, whose kernels release the interpreter's lock. Work in Python needs processes."""
    if dask:
        from prefect_dask import DaskTaskRunner

        return DaskTaskRunner(address=dask)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = jobs or min(cores, MOST_DEFAULT_JOBS)
    if processes and workers > 1:
        return ProcessPoolTaskRunner(max_workers=workers, initializer=_end_with_parent)
    return ThreadPoolTaskRunner(max_workers=workers)


def submit_jobs(jobs: Sequence[Job], workplace: Workplace, runner: TaskRunner[Any]) -> list[StepRecord]:
    """Run jobs, given each after those it needs. The first failure ends the run."""
    futures: dict[str, PrefectFuture[bool]] = {}
    finished: SimpleQueue[Job] = SimpleQueue()
    waiting, cached = list(jobs), dict[str, bool]()

    def submit(job: Job) -> None:
        upstream: set[Any] = {TaskRunResult(id=futures[key].task_run_id) for key in job.needs.values()}
        futures[job.key] = runner.submit(
            make_task(run_job, job.step.stage, job.label),
            {"job": job, "workplace": workplace},
            dependencies={"job": upstream},
        )
        futures[job.key].add_done_callback(lambda _: finished.put(job))

    with _running(runner, futures.values()), progress("Running", len(jobs)) as advance:
        while len(cached) < len(jobs):
            # A job is submitted only once it can start, so that it never holds a worker idle.
            for job in [job for job in waiting if all(key in cached for key in job.needs.values())]:
                waiting.remove(job)
                submit(job)
            job = finished.get()
            cached[job.key] = futures[job.key].result()
            advance(job.label)
    return [StepRecord(job.step.stage, job.label, job.key, cached[job.key]) for job in jobs]


@contextmanager
def _running(runner: TaskRunner[Any], futures: Iterable[Any]) -> Iterator[None]:
    """A failure waits for the fits under way, so that they are kept. An interruption waits for nothing."""
    with ExitStack() as stack:
        stack.enter_context(runner)
        try:
            yield
        except BaseException as error:
            for future in futures:
                future.wrapped_future.cancel()
            if not isinstance(error, Exception):
                stack.pop_all()
                if deployment.id:
                    _exit_soon()
            raise


def _exit_soon() -> None:
    """A scheduled run has its process to itself, and Python would not leave it before the fits had ended."""
    timer = threading.Timer(SECONDS_TO_RECORD_A_STOP, os._exit, [1])
    timer.daemon = True
    timer.start()


def _end_with_parent() -> None:
    """A pool's worker would otherwise wait for ever on a parent that was killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
