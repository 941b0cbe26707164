"""Independent tasks on several cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

WORTH_THREADS = 10**7
"""Multiplications that repay the start of threads."""


def in_parallel(function: Callable[[int], T], count: int, n_jobs: int) -> list[T]:
    """`function` of 0 to `count - 1`. Callers never divide a sum by `n_jobs`, so no result depends on it."""
    if min(count, n_jobs) <= 1:
        return [function(task) for task in range(count)]
    with ThreadPoolExecutor(min(count, n_jobs)) as pool:
        return list(pool.map(function, range(count)))
