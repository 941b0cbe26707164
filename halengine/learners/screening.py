"""Which interactions deserve a place in the next lasso, judged in one lane from its own training rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.hal import LOSSES, Solution
from halengine.learners.catalogue import Catalogue
from halengine.learners.training import Rows

Subset = tuple[int, ...]

_SCREENING_ROWS = 20_000
_CUTS = 5


class Screen:
    """Tries a few plain shapes of each interaction against residuals: one matrix product serves them all."""

    def __init__(self, catalogue: Catalogue, rows: Rows) -> None:
        self._catalogue, self._rows = catalogue, rows.sample(_SCREENING_ROWS)
        self._centred = self._rows.scaled - [axis.median for axis in catalogue.axes]

    def residuals(self, solution: Solution, lane: int) -> Floats:
        """Residuals times each row's share of the weight, which is none if the lane leaves the row out."""
        rows = self._rows
        return self._shares[lane] * (rows.y - LOSSES[rows.loss].mean(rows.link(solution, lane)))

    def products(self, residuals: Floats, lane: int, parents: Sequence[Subset]) -> tuple[Floats, Floats]:
        """For each parent times each axis: the size of the loss's slope, and the product's mean square."""
        centred = self._centred
        products = np.array([centred[:, parent].prod(axis=1) for parent in parents])
        return np.abs((products * residuals) @ centred), (products**2 * self._shares[lane]) @ centred**2

    def corners(self, residuals: Floats, axes: Ints) -> Floats:
        """For each two of `axes`, the residuals' greatest covariance with a product of two steps."""
        steps = self._steps[axes].reshape(-1, len(residuals))
        covariances = np.abs((steps * residuals.astype(np.float32)) @ steps.T)
        found = np.zeros((len(self._steps),) * 2)
        found[np.ix_(axes, axes)] = covariances.reshape(len(axes), _CUTS, len(axes), _CUTS).max(axis=(1, 3))
        return found

    def best(self, scores: Floats, parents: Sequence[Subset]) -> Iterator[tuple[Subset, tuple[int, int]]]:
        """The allowed subsets with a positive score, best first, each with its place in `scores`."""
        seen = set()
        for index in np.argsort(-scores, axis=None, kind="stable")[: np.count_nonzero(scores > 0)]:
            parent, axis = divmod(int(index), scores.shape[1])
            subset = tuple(sorted((*parents[parent], axis)))
            if subset not in seen and self._catalogue.allows(subset):
                seen.add(subset)
                yield subset, (parent, axis)

    @cached_property
    def _shares(self) -> Floats:
        rows = self._rows
        weights = (rows.folds != np.arange(rows.lanes)[:, None]) * (
            1.0 if rows.weights is None else rows.weights
        )
        return weights / weights.sum(axis=1, keepdims=True)

    @cached_property
    def _steps(self) -> np.ndarray:
        """By axis, cut and row: steps at a few quantiles, with mean 0 and variance at most 1."""
        steps = np.empty((len(self._catalogue.axes), _CUTS, len(self._rows)), np.float32)
        for a, axis in enumerate(self._catalogue.axes):
            cuts = axis.grid[np.arange(1, _CUTS + 1) * len(axis.grid) // (_CUTS + 1), None]
            cuts = np.minimum(cuts, np.nextafter(1, 0))
            share = (axis.grid > cuts).mean(axis=1, keepdims=True)
            steps[a] = ((self._rows.scaled[:, a] > cuts) - share) / np.sqrt(
                np.maximum(share * (1 - share), 0.1)
            )
        return steps
