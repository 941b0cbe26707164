"""Where knots go."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.learners.problem import Feature
from halengine.matrices import Matrix, distinct_rows

GRID_STEPS = 1024
_LEVELS = np.linspace(0, 1, GRID_STEPS + 1)
_DISTANCE_SHARE = 0.3
_SLACK = 1 - 1e-10
"""Stops rounding in the weights from moving a knot that falls exactly between two rows."""


def quantile_grid(X: Matrix, features: Sequence[Feature], weights: Floats | None = None) -> dict[str, Floats]:
    """Each feature's quantiles at levels 0, 1/1024, ..., 1: observed values, ascending, ties kept."""
    if isinstance(X, np.ndarray):
        return {feature.name: _quantiles(X[:, j], weights) for j, feature in enumerate(features)}
    weights = np.ones(X.shape[0]) if weights is None else weights
    total, grid = weights.sum(), {}
    # Sparse columns are mostly of zeros and ones, whose grid follows from their share of zeros.
    others = set((np.searchsorted(X.indptr, np.flatnonzero(X.data != 1), side="right") - 1).tolist())
    ones = weights @ X
    zeros = np.searchsorted(_LEVELS * total * _SLACK, total - ones, side="right").clip(max=GRID_STEPS)
    for j, feature in enumerate(features):
        is_flag = j not in others and 0 < ones[j] < total * _SLACK
        grid[feature.name] = _flag(zeros[j]) if is_flag else _quantiles(*distinct_rows(X, j, weights, total))
    return grid


@cache
def _flag(zeros: int) -> Floats:
    return (np.arange(GRID_STEPS + 1) >= zeros).astype(float)


def _quantiles(values: Floats, weights: Floats | None) -> Floats:
    if weights is None:
        ordered, mass = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.argsort(values)
        order = order[weights[order] > 0]
        ordered, mass = values[order], np.cumsum(weights[order])
    grid = ordered[np.searchsorted(mass, _LEVELS * mass[-1] * _SLACK)]
    grid[-1] = ordered[-1]
    return grid


def knot_count(rows: int, order: int, degree: int) -> int:
    """Knots per covariate by default. They grow with the rows, and steps need more than hinges."""
    if degree == 1:
        return min(round(2.5 * rows ** (1 / 2)), 256) if order == 0 else min(round(2 * rows ** (1 / 3)), 64)
    per_axis = rows ** (1 / 7) * (1.6 if degree == 2 else 3 / degree)
    return max(round(per_axis * (2 if order == 0 else 1)), 1)


def inner_knots(grid: Floats, count: int, rule: str, tails: bool = False) -> Floats:
    """At most `count` distinct knots above the least value of an ascending grid of quantiles.

    With `tails`, knots are spread partly by distance: quantiles leave long tails as one straight piece.
    """
    values, ties = np.unique(grid, return_counts=True)
    if len(values) <= count + 1:
        return values[1:]
    # A value shared by many rows, such as a zero cost, needs one knot and not most of them.
    mass = np.minimum(ties, ties.sum() / (count + 1))
    for _ in range(3):
        mass = np.minimum(mass, mass.sum() / (count + 1))
    levels = np.arange(1, count + 1) / (count + 1)
    if tails:
        mass = mass ** (1 - _DISTANCE_SHARE) * np.gradient(values) ** _DISTANCE_SHARE
    knots = np.unique(values[np.maximum(np.searchsorted(np.cumsum(mass), levels * mass.sum()), 1)])
    return _centroids(values, ties, knots) if rule == "kmeans" and count else knots


def _centroids(values: Floats, mass: Ints, centres: Floats) -> Floats:
    """Lloyd's algorithm on a line, from the given centres."""
    for _ in range(100):
        nearest = np.searchsorted((centres[1:] + centres[:-1]) / 2, values)
        sizes = np.bincount(nearest, mass)
        moved = np.bincount(nearest, mass * values)[sizes > 0] / sizes[sizes > 0]
        if np.array_equal(moved, centres):
            break
        centres = moved
    return centres[centres > values[0]]
