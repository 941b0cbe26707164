"""Standard errors, intervals, bands and tests, all from influence curves."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import fdtrc, ndtr, ndtri, stdtr, stdtrit

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cohort import Cohort
from halengine.inference.estimate import Estimate

BAND_DRAWS = 10_000
FEW_EVENTS = 20


@dataclass(frozen=True)
class Inference:
    """How rows were sampled, and the confidence wanted."""

    alpha: float
    seed: int
    units: int
    """Independent units: rows, or clusters."""
    clusters: Ints | None = None
    degrees_of_freedom: float = np.inf
    spent: int = 1
    """The degrees of freedom that the means take from the clusters."""

    @classmethod
    def of(cls, cohort: Cohort, alpha: float, seed: int) -> Self:
        if cohort.clusters is None:
            return cls(alpha, seed, len(cohort))
        # The study's own clusters carry an estimate, whatever stands beside them.
        own = cohort.restrict("primary")
        spent = 1 + is_assigned_by_cluster(own)
        freedom = max(own.frame["cluster"].nunique() - spent, 1)
        return cls(alpha, seed, int(cohort.clusters.max()) + 1, cohort.clusters, freedom, spent)

    def among(self, rows: Bools) -> Self:
        """For an estimate that rests on these rows alone, and so on their clusters."""
        if self.clusters is None:
            return self
        count = len(np.unique(self.clusters[rows]))
        return replace(
            self, units=count, degrees_of_freedom=max(min(self.degrees_of_freedom, count - self.spent), 1)
        )

    def covariance(self, influence: Floats) -> Floats:
        return _covariance(influence, self.clusters, None if self.clusters is None else self.units)

    def variances(self, estimate: Estimate) -> dict[str, Floats]:
        """The parts of each quantity's variance, by name. They add up."""
        parts = {"influence_curve": np.diag(self.covariance(estimate.influence))}
        if estimate.floor is not None:
            parts["floor"] = np.maximum(np.diag(estimate.floor) - parts["influence_curve"], 0)
        if estimate.splits is not None:
            parts["splits"] = estimate.splits.variances
        return parts | {name: np.diag(part) for name, part in estimate.added.items()}

    def std_errors(self, estimate: Estimate) -> Floats:
        errors = np.sqrt(np.sum(list(self.variances(estimate).values()), axis=0))
        return np.where(np.isnan(estimate.values) | (not estimate.has_interval), np.nan, errors)

    @property
    def critical(self) -> float:
        """The standard errors on each side of a pointwise interval."""
        level = 1 - self.alpha / 2
        return float(ndtri(level) if self.clusters is None else stdtrit(self.degrees_of_freedom, level))

    def joint_critical(self, covariance: Floats) -> float:
        """The standard errors on each side of intervals that hold together: a quantile of max |t|."""
        spread = np.sqrt(np.diag(covariance))
        varies = spread > 0
        if varies.sum() < 2:
            return self.critical
        variances, axes = np.linalg.eigh(
            covariance[np.ix_(varies, varies)] / np.outer(spread[varies], spread[varies])
        )
        # The symmetric root is unique, so the draws do not depend on the signs of the eigenvectors.
        root = (axes * np.sqrt(np.maximum(variances, 0))) @ axes.T
        generator = np.random.default_rng(self.seed)
        largest = np.abs(generator.standard_normal((BAND_DRAWS, len(root))) @ root).max(axis=1)
        if self.clusters is not None:
            largest /= np.sqrt(
                generator.chisquare(self.degrees_of_freedom, BAND_DRAWS) / self.degrees_of_freedom
            )
        return max(float(np.quantile(largest, 1 - self.alpha)), self.critical)

    def p_values(self, statistics: Floats) -> Floats:
        tail = -np.abs(statistics)
        return 2 * (ndtr(tail) if self.clusters is None else stdtr(self.degrees_of_freedom, tail))

    def joint_test(self, values: Floats, covariance: Floats) -> dict[str, Any]:
        """Hotelling's test that all of `values` estimate zero."""
        variances, axes = np.linalg.eigh(covariance)
        kept = variances > 1e-10 * variances.max()
        statistic = float(np.sum((values @ axes[:, kept]) ** 2 / variances[kept]))
        count, units, p_value = int(kept.sum()), self.units, np.nan
        if 0 < count < units - 1:
            p_value = fdtrc(count, units - count, statistic * (units - count) / (count * (units - 1)))
        return {"statistic": statistic, "degrees_of_freedom": count, "p_value": p_value}

    def table(self, estimate: Estimate, critical: Floats | None = None) -> pd.DataFrame:
        """A row for each quantity; `band_lower` and `band_upper` hold for all of them at once."""
        errors, covariance = self.std_errors(estimate), self.covariance(estimate.influence)
        pointwise = self.critical if critical is None else critical
        joint = self.joint_critical(covariance) * pointwise / self.critical

        def shown(multiple: Floats | float) -> Floats:
            limit = np.clip(estimate.values + multiple * errors, *estimate.limits)
            with np.errstate(over="ignore"):
                return np.exp(limit) if estimate.log_scale else limit

        with np.errstate(divide="ignore", invalid="ignore"):
            p_values = self.p_values((estimate.values - estimate.null) / errors)
        noise = np.nan if estimate.splits is None else np.sqrt(estimate.splits.mc_variances)
        centre = np.clip(estimate.values, *estimate.limits)
        return pd.DataFrame(
            {
                "contrast": estimate.labels,
                "estimate": np.exp(centre) if estimate.log_scale else centre,
                "std_error": errors,
                "lower": shown(-pointwise),
                "upper": shown(pointwise),
                "p_value": p_values,
                "band_lower": shown(-joint),
                "band_upper": shown(joint),
                "plain_std_error": np.where(np.isnan(errors), np.nan, np.sqrt(np.diag(covariance))),
                "mc_error": np.where(np.isnan(centre), np.nan, noise),
            }
        )


def few_events_variance(rarer: Floats, effective_sizes: Floats) -> Floats:
    """That of one more event (Agresti and Caffo 2000); with none, enough for the rule of three.

    `rarer` counts, for each risk, the events or the non-events, whichever are fewer.
    """
    return np.select([rarer == 0, rarer < FEW_EVENTS], [2.5, 1.0]) / effective_sizes**2


def unit_totals(columns: Floats, clusters: Ints | None) -> Floats:
    """Sums within each independent unit: each cluster, or else each row."""
    if clusters is None:
        return columns
    return np.column_stack([np.bincount(clusters, column) for column in columns.T])


def clustering_excess(cohort: Cohort, influence: Floats) -> Floats | float:
    """What clusters add to the covariance that these rows would have if they were independent."""
    if cohort.clusters is None:
        return 0.0
    return _covariance(influence, cohort.clusters) - _covariance(influence, None)


def _covariance(influence: Floats, clusters: Ints | None, units: int | None = None) -> Floats:
    totals = unit_totals(influence, clusters)
    totals = totals - totals.mean(axis=0)
    units = units or len(totals)
    return totals.T @ totals * (units / max(units - 1, 1) / len(influence) ** 2)


def is_assigned_by_cluster(cohort: Cohort) -> bool:
    """Whether everyone in a cluster has the same treatment."""
    if cohort.clusters is None:
        return False
    treatment = cohort.frame["arm" if cohort.layout.arms else "dose"].to_numpy()
    of_cluster = np.empty(cohort.clusters.max() + 1, dtype=treatment.dtype)
    of_cluster[cohort.clusters] = treatment
    return bool((of_cluster[cohort.clusters] == treatment).all())
