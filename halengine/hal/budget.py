"""What a search of the path may spend. Work is counted from sizes, never timed, so that results reproduce."""

from math import inf
from typing import NamedTuple

from halengine.hal.objective import Objective


class Budget(NamedTuple):
    """A search that would pass either limit stops, and keeps the best fit so far."""

    terms: float = inf
    """In the working set at once."""
    work: float = inf
    """On the terms' Hessians and their factors, whose cost grows faster than the data."""


UNLIMITED = Budget()


class OverBudget(Exception):
    """The working set may not take the terms that the next penalty needs."""


class Meter:
    """Adds up the work of each penalty solved.

    The rates were fitted to timings of ten folds, where a unit is about a nanosecond.
    """

    def __init__(self, objective: Objective) -> None:
        design, quadratic = objective.rows.design, objective.rows.loss.quadratic
        rows, self._lanes = design.X.shape[0], objective.n_lanes / 11
        self._per_penalty = 10 * design.entries + (40 if quadratic else 200) * rows + 400 * design.basis.size
        self._per_square = (0.03 if quadratic else 0.08) * min(rows, max(20_000, rows / 10))
        self._per_cube = 0.05 if quadratic else 0.2
        self.on_rows = self.on_terms = 0.0

    def add(self, terms: int) -> None:
        self.on_rows += self._lanes * self._per_penalty
        self.on_terms += self._per_square * terms**2 + self._lanes * self._per_cube * terms**3
