"""What a plan will need of the machine, judged from sizes alone.

The rates are those of the default learner, fitted to the timings in docs/benchmarks.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from math import ceil, inf
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from halengine.cohort.cohort import Cohort
from halengine.errors import InputError
from halengine.learners.training import PILOT_ROWS
from halengine.nuisance.base import Nuisance
from halengine.nuisance.hazard import Hazard
from halengine.nuisance.periods import Continuation, OnHistory

if TYPE_CHECKING:
    from halengine.pipeline.plan import Job

MEMORY_VARIABLE = "HALENGINE_MEMORY_GB"
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Rates(NamedTuple):
    fixed: float
    row: float
    cell: float
    """For each row and dense column."""
    code: float
    """For each code that a row has."""

    def of(self, rows: float, columns: int, codes: float) -> float:
        return self.fixed + rows * (self.row + self.cell * columns + self.code * codes)


BYTES = Rates(3e8, 700, 50, 110)
SECONDS = Rates(0.4, 3e-5, 1e-6, 2e-6)


class Forecast(NamedTuple):
    size: float
    """Bytes at the peak, with one fit running at a time."""
    seconds: float
    """Of CPU, with nothing cached."""

    def __str__(self) -> str:
        count, unit = (
            (ceil(self.seconds), "second") if self.seconds < 100 else (round(self.seconds / 60), "minute")
        )
        return f"roughly {self.size / 1e9:,.1f} GB and {count:,} CPU {unit}{'s' * (count != 1)}"


def forecast(jobs: Sequence["Job"], cohort: Cohort) -> Forecast:
    columns = len(cohort.design.features) + 3 * sum(".0.covariate." in name for name in cohort.frame)
    codes = (cohort.codes.matrix.nnz if cohort.codes else 0) / len(cohort)
    codes += (cohort.indicators.X.nnz if cohort.indicators else 0) / len(cohort)
    rows = [_rows(job.step, cohort) for job in jobs if isinstance(job.step, Nuisance)]
    return Forecast(
        BYTES.of(max(rows), columns, codes) if rows else BYTES.fixed,
        sum(SECONDS.of(min(own, 1.5 * max(len(cohort), PILOT_ROWS)), columns, codes) for own in rows),
    )


def _rows(fit: Nuisance, cohort: Cohort) -> int:
    seen = fit.view(cohort)
    if isinstance(fit, OnHistory):
        present = fit.history(seen).present
        return int(present[:, fit.period].sum() / 2 if isinstance(fit, Continuation) else present.sum())
    return int(fit.periods_at_risk(seen).sum()) if isinstance(fit, Hazard) else len(seen)


def check_capacity(jobs: Sequence["Job"], cohort: Cohort) -> None:
    """Refuse now a study that would run out of memory later."""
    needed, present = forecast(jobs, cohort).size, memory()
    if needed > present:
        raise InputError(
            f"This study would need about {needed / 1e9:,.1f} GB of memory, "
            f"and there is {present / 1e9:,.1f} GB. "
            "Use a larger machine, fewer rows or covariates, or `codes` in place of many 0/1 columns. "
            f"If the fits will have more memory than this, give it in {MEMORY_VARIABLE}."
        )


def memory() -> float:
    """In bytes: what the user states, or else the least of the machine's and its container's."""
    if stated := os.environ.get(MEMORY_VARIABLE):
        with suppress(ValueError):
            if float(stated) > 0:
                return float(stated) * 1e9
        raise InputError(f"{MEMORY_VARIABLE} must be a number of gigabytes, such as 16. Correct it.")
    limits = [inf]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_bytes()))
    return min(limits)
