"""Two sources' covariates at the precision of the coarser.

A trial may record whole units where a registry's converted values have decimals. A model of enrolment
would then tell the sources apart by their last digits, and find no overlap where there is plenty.
"""

import numpy as np

from halengine.arrays import Bools, Floats

FARTHEST_MOVE = 0.5
"""In standard deviations. A value further than this from any of the coarser source's is truly unlike them."""


def at_one_precision(X: Floats, in_trial: Bools) -> Floats:
    """`X`, with each column's values moved to the nearest of those that the coarser source uses."""
    return np.column_stack([_snapped(column, in_trial) for column in X.T]) if X.size else X


def _snapped(values: Floats, in_trial: Bools) -> Floats:
    sides = [values[in_trial], values[~in_trial]]
    grids = [grid for side in sides if 1 < len(grid := np.unique(side)) <= len(side) / 2]
    if not grids:
        return values
    grid = min(grids, key=len)
    nearest = grid[np.searchsorted((grid[1:] + grid[:-1]) / 2, values)]
    # Beyond the grid, only what would round to its ends is moved.
    half_step = np.median(np.diff(grid)) / 2
    inside = (values >= grid[0] - half_step) & (values <= grid[-1] + half_step)
    return np.where(inside & (np.abs(nearest - values) <= FARTHEST_MOVE * values.std()), nearest, values)
