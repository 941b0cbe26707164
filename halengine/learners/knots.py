"""Where knots go."""

from collections.abc import Sequence

import numpy as np

from halengine.arrays import Floats
from halengine.learners.problem import Feature

GRID_STEPS = 1024


def quantile_grid(X: Floats, features: Sequence[Feature], weights: Floats | None = None) -> dict[str, Floats]:
    """Each feature's quantiles at levels 0, 1/1024, ..., 1: observed values, ascending, ties kept."""
    return {feature.name: _quantiles(X[:, j], weights) for j, feature in enumerate(features)}


def _quantiles(values: Floats, weights: Floats | None) -> Floats:
    levels = np.linspace(0, 1, GRID_STEPS + 1)
    if weights is None:
        ordered, mass = np.sort(values), np.arange(1.0, len(values) + 1)
    else:
        order = np.argsort(values)
        order = order[weights[order] > 0]
        ordered, mass = values[order], np.cumsum(weights[order])
    # The slack stops rounding in the weights from moving a knot that falls exactly between two rows.
    grid = ordered[np.searchsorted(mass, levels * mass[-1] * (1 - 1e-10))]
    grid[-1] = ordered[-1]
    return grid
