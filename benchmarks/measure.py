"""CPU time, wall time and peak memory of a piece of work."""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any, NamedTuple


class Cost(NamedTuple):
    cpu_seconds: float
    """Of this process and the children it waited for."""
    wall_seconds: float
    peak_gb: float
    """The process's high-water mark, which is the work's own only under `in_new_process`."""


def cost(work: Callable[[], object], repeats: int = 1) -> Cost:
    """The least of `repeats` runs, by CPU time."""
    costs = []
    for _ in range(repeats):
        cpu, wall = _cpu(), time.perf_counter()
        work()
        costs.append(Cost(_cpu() - cpu, time.perf_counter() - wall, _peak_gb()))
    return min(costs)


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a module-level function in a fresh interpreter, so that peak memory is its own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _cpu() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )
