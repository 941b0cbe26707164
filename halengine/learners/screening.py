"""Which interactions deserve a place in the next lasso, judged in one lane from its own training rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from halengine.arrays import Floats
from halengine.hal import LOSSES, Solution
from halengine.learners.catalogue import Catalogue
from halengine.learners.training import Rows

Subset = tuple[int, ...]

_SCREENING_ROWS = 20_000


class Screen:
    """Tries plain products of covariates against a fit's residuals: a matrix product serves them all."""

    def __init__(self, catalogue: Catalogue, rows: Rows) -> None:
        self._catalogue, self._rows = catalogue, rows.sample(_SCREENING_ROWS)
        self._centred = self._rows.scaled - [axis.median for axis in catalogue.axes]

    def slopes(self, solution: Solution, lane: int, parents: Sequence[Subset]) -> tuple[Floats, Floats]:
        """For each parent times each axis: the size of the loss's slope, and the product's mean square."""
        rows, centred = self._rows, self._centred
        weights = (rows.folds != lane) * (1.0 if rows.weights is None else rows.weights)
        weights /= weights.sum()
        residuals = weights * (rows.y - LOSSES[rows.loss].mean(rows.link(solution, lane)))
        products = np.array([centred[:, parent].prod(axis=1) for parent in parents])
        return np.abs((products * residuals) @ centred), (products**2 * weights) @ centred**2

    def best(self, scores: Floats, parents: Sequence[Subset]) -> Iterator[tuple[Subset, tuple[int, int]]]:
        """The allowed subsets with a positive score, best first, each with its place in `scores`."""
        seen = set()
        for index in np.argsort(-scores, axis=None, kind="stable")[: np.count_nonzero(scores > 0)]:
            parent, axis = divmod(int(index), scores.shape[1])
            subset = tuple(sorted((*parents[parent], axis)))
            if subset not in seen and self._catalogue.allows(subset):
                seen.add(subset)
                yield subset, (parent, axis)
