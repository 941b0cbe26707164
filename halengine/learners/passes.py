"""One lasso of an adaptive fit: what each block costs in it, and how much each block then does."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from halengine.arrays import Floats
from halengine.hal import Budget
from halengine.hal.walk import TOLERANCE
from halengine.learners.catalogue import Catalogue, Key, Subset
from halengine.learners.training import PILOT_ROWS, Lasso, Rows, run_lasso

ByBlock = dict[Key, Floats]
"""For each block, a number for each lane."""

# These and the other constants of the adaptive fit were set on simulated designs.
_REACH = (0.29, 0.055, 0.03)
_STEP_PRICES = (12.0, 15.0)
_BUDGET = Budget(terms=1500, work=5e9)
_TOLERANCE_IF_LARGE = 0.01
"""The penalty is about two standard errors of a term's gradient, so this is a fiftieth of one."""


@dataclass(frozen=True)
class Pass:
    catalogue: Catalogue
    rows: Rows
    markups: ByBlock
    """What multiplies each block's price: infinite where the lane may not use it."""

    @cached_property
    def lasso(self) -> Lasso:
        markups = np.array(list(self.markups.values())).T
        basis, tolerance = self.catalogue.basis(self.markups), TOLERANCE
        if self.catalogue.rare.any() or len(self.rows) > PILOT_ROWS / 2:
            tolerance = _TOLERANCE_IF_LARGE
        return run_lasso(self.rows, basis, self._prices * markups, budget=_BUDGET, tolerance=tolerance)

    @property
    def risk(self) -> float:
        return self.lasso.risk

    @cached_property
    def strengths(self) -> ByBlock:
        """The priced norm of each block that any lane uses."""
        solution, keys = self.lasso.solution, list(self.markups)
        blocks = self.lasso.basis.block_of(solution.indices)
        sizes = np.abs(solution.coefficients.T) * self._prices[blocks, None]
        used = {keys[b]: sizes[blocks == b] for b in np.unique(blocks[sizes.any(axis=1)])}
        strengths = {key: terms.sum(axis=0) for key, terms in used.items()}
        # Many small steps are imitating a curve: all but about two steps' worth goes to the hinges.
        for key, terms in used.items():
            if key.order == 0 and len(key.axes) == 1 and (hinges := Key(key.axes, 1)) in self.markups:
                total = strengths[key]
                strengths[key] = np.minimum(total, 2 * (terms**2).sum(axis=0) / np.where(total > 0, total, 1))
                strengths[hinges] = strengths.get(hinges, 0) + total - strengths[key]
        return strengths

    @cached_property
    def activity(self) -> Floats:
        """By lane, how much each axis does. An unpenalised one does as much as any."""
        activity = np.zeros((len(self.catalogue.axes), self.rows.lanes))
        for key, norms in self.strengths.items():
            for a in key.axes:
                activity[a] += norms
        activity[[axis.feature.unpenalized for axis in self.catalogue.axes]] = activity.max(axis=0)
        return activity.T

    @cached_property
    def _prices(self) -> Floats:
        known = self.catalogue.prices
        known |= {key: price(self.catalogue, key) for key in self.markups if key not in known}
        return np.array([known[key] for key in self.markups])


def blocks_of(catalogue: Catalogue, subset: Subset) -> list[Key]:
    """A subset's blocks: hinges first, then steps, unless the order is stated or would change nothing."""
    axes = [catalogue.axes[a] for a in subset]
    if catalogue.settings.order != "auto":
        return [Key(subset, catalogue.settings.order)]
    if all(axis.binary or not axis.feature.splines for axis in axes):
        return [Key(subset, 1)]
    keys = [Key(subset, 1), Key(subset, 0)]
    if len(axes) > 1:
        return keys
    # A line is dear when built from a monotone covariate's ramps, and so is a bend where rows are crowded.
    if axes[0].monotone:
        return [*keys, Key(subset, 1, "line")]
    short, skewed = Key(subset, 1, "short side"), 0 < min(axes[0].side_spreads) < axes[0].spread / 2
    return [*keys, short] if skewed and catalogue.block(short).size else keys


def price(catalogue: Catalogue, key: Key) -> float:
    """A block's penalty before any markup. It follows each covariate's spread, not its range."""
    axes = [catalogue.axes[a] for a in key.axes]
    if key.part == "short side":
        return min(axes[0].side_spreads) / (2 * reach(1))
    if key.order == 0 and not all(axis.binary for axis in axes):
        return _STEP_PRICES[len(axes) > 1]
    return prod(axis.spread for axis in axes) / reach(len(axes))


def reach(degree: int) -> float:
    """The standard deviation that prices leave a plain product with, for each unit of penalty."""
    return _REACH[min(degree, len(_REACH)) - 1]
