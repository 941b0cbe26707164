"""Scores: what every outcome kind and method gives, and from which means, subgroups and curves are read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from halengine.arrays import Floats
from halengine.estimation.weights import Weights
from halengine.inference.estimate import UNBOUNDED, Estimate
from halengine.inference.variance import clustering_excess

ROWS_PER_BAND = 100
MOST_BANDS = 100


@dataclass(frozen=True)
class Scores:
    """Matrices are rows by the group's arms. A row's `fitted` plus its `residuals` is a pseudo-outcome."""

    weights: Weights
    fitted: Floats
    """The prediction under each arm."""
    residuals: Floats
    """The residual times the clever covariate; zero unless the row was seen under that arm."""
    limits: tuple[float, float] = UNBOUNDED
    initial: Floats | None = None
    """`fitted` as it was before targeting, if that differs."""
    bernoulli: bool = False
    """Whether a prediction fixes its residual's variance."""
    noisiness: Floats | None = None
    """What each residual's variance is proportional to, if that differs much from row to row."""
    level: Floats | float = 0.0
    """Added to the means. Scores that stand for a smooth function of others are centred on its value."""
    beside: Mapping[str, "Scores"] = field(default_factory=dict)
    """Other summaries of the same fit. If one is named `effect`, the contrast is its difference."""
    detail: Any = None
    """Whatever else the outcome kind keeps for its own tables."""

    @cached_property
    def values(self) -> Floats:
        return np.asarray(self.level + self._centre)

    @cached_property
    def _centre(self) -> Floats:
        """The plug-in plus its weighted residuals. After targeting, the plug-in alone remains."""
        weights = self.weights
        means = (weights.share @ self.fitted + weights.cohort.weights @ self.residuals) / len(self.fitted)
        # Rounding must not leave a trace of risk in an arm that has no events.
        for limit in self.limits:
            means[np.abs(means - limit) < 1e-10 * np.abs(self.fitted).max()] = limit
        return means

    @cached_property
    def influence(self) -> Floats:
        sampling, share = self.weights.cohort.weights[:, None], self.weights.share[:, None]
        return sampling * self.residuals + share * (self.fitted - self._centre)

    def means(self, *, floor: bool = True) -> Estimate:
        """Each arm's mean in the population."""
        cohort = self.weights.cohort
        implied = self._implied_covariance() + clustering_excess(cohort, self.influence) if floor else None
        return Estimate(self.weights.group.labels(cohort), self.values, self.influence, implied, self.limits)

    def linearised(self, fitted: Floats, residuals: Floats, values: Floats) -> Self:
        """The scores of a smooth function with these `values`, given its gradient times other scores."""
        centred = replace(self, fitted=fitted, residuals=residuals, limits=UNBOUNDED, initial=None)
        return replace(centred, bernoulli=False, level=values - centred._centre, beside={})

    def _implied_covariance(self) -> Floats:
        """The covariance that the fits imply for independent rows."""
        weights, cohort = self.weights, self.weights.cohort
        initial = self.fitted if self.initial is None else self.initial
        rows = weights.group.rows & (cohort.weights > 0) & (cohort.arm >= 0)
        sampling, clever, chance = cohort.weights[rows, None], weights.clever[rows], weights.chance_used[rows]
        # Unequal weights may follow the outcome, as in a case-control sample, so they stay with residuals.
        if self.bernoulli and np.ptp(sampling) == 0:
            noise = sampling * initial[rows] * (1 - initial[rows])
        else:
            errors = self.residuals[rows] / clever + (self.fitted - initial)[rows]
            shape = np.ones(errors.shape) if self.noisiness is None else self.noisiness[rows]
            seen = weights.seen[rows] * sampling * shape
            arms = zip((sampling * errors**2 / shape).T, seen.T, chance.T, strict=True)
            noise = shape * np.column_stack([_local_mean(*arm) for arm in arms])
        from_residuals = np.sum(sampling * clever**2 * chance * noise, axis=0)
        spread = weights.share[:, None] * (initial - np.average(initial, axis=0, weights=weights.share))
        return (np.diag(from_residuals) + spread.T @ spread) / len(cohort) ** 2


def _local_mean(values: Floats, weights: Floats, chance: Floats) -> Floats:
    """For each row, the weighted mean among rows of similar chance.

    One variance for all would overstate the error wherever the heavily weighted rows are the quiet ones.
    """
    counted = chance[weights > 0]
    count = int(np.clip(len(counted) // ROWS_PER_BAND, 1, MOST_BANDS))
    edges = np.unique(np.quantile(counted, np.arange(count) / count, method="lower"))[1:]
    band = np.searchsorted(edges, chance, side="right")
    return (np.bincount(band, weights * values) / np.bincount(band, weights))[band]
