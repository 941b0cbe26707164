"""Conditional densities through hazards (Díaz and van der Laan 2011).

The values are cut into bins, and HAL fits the chance of stopping in each bin having reached it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from halengine.arrays import Floats, Ints
from halengine.errors import InputError
from halengine.learners.hal import fit_hal
from halengine.learners.hazards import bin_chances, bins_at_risk, by_period, hazard_problem
from halengine.learners.model import HalModel
from halengine.learners.problem import Feature
from halengine.spec.learners import Hal


@dataclass(frozen=True)
class Density:
    """A density that is constant within each bin and zero outside them all."""

    edges: Floats
    shares: Floats
    """The marginal chance of each bin."""
    model: HalModel
    """The log odds of each bin's hazard, less those of the marginal hazard."""
    cv_risk: float = np.nan
    """The mean of minus the held-out log density."""

    def masses(self, X: Floats, folds: Ints | None = None) -> Floats:
        """The chance of each bin, one row for each row of `X`. With `folds`, from the fits without them."""
        shifts = by_period(lambda rows: self.model.link(rows, folds), X, len(self.shares) - 1)
        return bin_chances(expit(shifts + _marginal_log_odds(self.shares)))

    def at(self, X: Floats, values: Floats, folds: Ints | None = None) -> Floats:
        """The density of each row's own value."""
        return self.masses(X, folds)[np.arange(len(X)), _bins(self.edges, values)] * self._heights(values)

    def _heights(self, values: Floats) -> Floats:
        inside = (values >= self.edges[0]) & (values <= self.edges[-1])
        return inside / np.diff(self.edges)[_bins(self.edges, values)]


def fit_density(
    settings: Hal,
    X: Floats,
    features: Sequence[Feature],
    values: Floats,
    folds: Ints,
    weights: Floats | None = None,
    grid: dict[str, Floats] | None = None,
    bins: Sequence[int] = (5, 10, 20),
) -> Density:
    """The density of `values` given `X`, with more bins for as long as held-out likelihood rises."""
    counted = np.ones(len(values), bool) if weights is None else weights > 0
    best = None
    for count in sorted(bins):
        edges = _edges(values[counted], count)
        reached = _bins(edges, values)
        shares = np.bincount(reached, weights, minlength=len(edges) - 1)
        shares = shares / shares.sum()
        problem = hazard_problem(X, features, *bins_at_risk(reached, len(shares)), folds, weights, grid)
        offset = _marginal_log_odds(shares)[problem.X[:, -1].astype(int)]
        density = Density(edges, shares, fit_hal(settings, replace(problem, offset=offset)).model)
        surprise = -np.log(np.maximum(density.at(X, values, folds), np.finfo(float).tiny))
        density = replace(density, cv_risk=float(np.average(surprise, weights=weights)))
        if best is not None and density.cv_risk >= best.cv_risk:
            break
        best = density
    assert best is not None
    return best


def _edges(values: Floats, count: int) -> Floats:
    """Edges at quantiles, each an observed value, so that no bin is empty."""
    edges = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="inverted_cdf"))
    if len(edges) < 3:
        distinct = np.unique(values)
        if len(distinct) < 3:
            raise InputError("A density needs at least three distinct values. Model two with a classifier.")
        edges = distinct[[0, len(distinct) // 2, -1]]
    return edges


def _bins(edges: Floats, values: Floats) -> Ints:
    return np.searchsorted(edges[1:-1], values, side="right")


def _marginal_log_odds(shares: Floats) -> Floats:
    return logit(shares / np.cumsum(shares[::-1])[::-1])[:-1]
