"""Contrasts, standard errors, intervals and bands, all from influence curves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import fdtrc, ndtr, ndtri, stdtr, stdtrit

from halengine.arrays import Floats, Ints
from halengine.cohort.cohort import Cohort

BAND_DRAWS = 10_000
FEW_EVENTS = 20
UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True)
class Estimate:
    """Several quantities estimated together. Their error is about the mean of `influence`."""

    labels: tuple[str, ...]
    values: Floats
    influence: Floats
    """Rows by quantities, already multiplied by the sampling weights."""
    floor: Floats | None = None
    """A model-based covariance, which counts rare large weights that the sample happened to miss."""
    limits: tuple[float, float] = UNBOUNDED
    """The range that the quantities can take."""
    log_scale: bool = False
    null: float = 0.0
    """The value that a p-value tests; NaN if there is none."""
    between_splits: Floats | None = None
    """The covariance over random splits: error in the fits, which an influence curve leaves out."""

    def transformed(self, labels: Sequence[str], values: Floats, jacobian: Floats) -> Self:
        """A smooth function of these quantities, by the delta method."""
        floor, between = (
            None if c is None else jacobian @ c @ jacobian.T for c in (self.floor, self.between_splits)
        )
        influence = self.influence @ jacobian.T
        return replace(
            self,
            labels=tuple(labels),
            values=values,
            influence=influence,
            floor=floor,
            between_splits=between,
        )

    def without_errors(self) -> Self:
        """The same values, for an estimator whose error the influence curve does not describe."""
        return replace(self, floor=np.full((len(self.values),) * 2, np.nan))


def contrast(means: Estimate, estimand: str) -> Estimate:
    """Each treated arm against control, which comes first. Anything but a ratio is a difference."""
    if estimand == "arm_means":
        return replace(means, null=np.nan)
    mu, (low, high) = means.values, means.limits
    with np.errstate(divide="ignore", invalid="ignore"):
        if estimand == "risk_ratio":
            scaled, slope = np.log(mu), 1 / mu
        elif estimand == "odds_ratio":
            scaled, slope = np.log(mu / (1 - mu)), 1 / (mu * (1 - mu))
        else:
            scaled, slope = mu, np.ones(len(mu))
        against_control = np.column_stack([-np.ones(len(mu) - 1), np.eye(len(mu) - 1)])
        labels = [f"{label} vs {means.labels[0]}" for label in means.labels[1:]]
        # An arm with no events has no ratio, and must not spoil the other arms' contrasts.
        usable = np.isfinite(scaled)
        values = np.where(usable[1:] & usable[0], scaled[1:] - scaled[0], np.nan)
        result = means.transformed(labels, values, against_control * np.where(usable, slope, 0.0))
    is_ratio = estimand.endswith("_ratio")
    return replace(result, log_scale=is_ratio, limits=UNBOUNDED if is_ratio else (low - high, high - low))


@dataclass(frozen=True)
class Inference:
    """How rows were sampled, and the confidence wanted."""

    alpha: float
    seed: int
    units: int
    """Independent units: rows, or clusters."""
    clusters: Ints | None = None
    degrees_of_freedom: float = np.inf

    @classmethod
    def of(cls, cohort: Cohort, alpha: float, seed: int) -> Self:
        if cohort.clusters is None:
            return cls(alpha, seed, len(cohort))
        count = int(cohort.clusters.max()) + 1
        return cls(alpha, seed, count, cohort.clusters, max(count - 1 - is_assigned_by_cluster(cohort), 1))

    def covariance(self, influence: Floats) -> Floats:
        return _covariance(influence, self.clusters)

    def std_errors(self, estimate: Estimate) -> Floats:
        variance = np.diag(self.covariance(estimate.influence))
        if estimate.floor is not None:
            variance = np.maximum(variance, np.diag(estimate.floor))
        return np.sqrt(
            variance + (0 if estimate.between_splits is None else np.diag(estimate.between_splits))
        )

    def allow_for_few_events(self, risks: Estimate, rarer: Floats, effective_sizes: Floats) -> Estimate:
        """Add the variance of one more event (Agresti and Caffo 2000); with none, of the rule of three.

        `rarer` counts, for each risk, the events or the non-events, whichever are fewer.
        """
        if rarer.min() >= FEW_EVENTS:
            return risks
        added = np.select([rarer == 0, rarer < FEW_EVENTS], [2.5, 1.0]) / effective_sizes**2
        base = self.covariance(risks.influence) if risks.floor is None else risks.floor
        return replace(risks, floor=base + np.diag(added))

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

    def table(
        self, estimate: Estimate, std_errors: Floats | None = None, critical: Floats | float | None = None
    ) -> pd.DataFrame:
        """A row for each quantity; `band_lower` and `band_upper` hold for all of them at once."""
        errors = self.std_errors(estimate) if std_errors is None else std_errors
        errors = np.where(np.isnan(estimate.values), np.nan, errors)
        pointwise = self.critical if critical is None else critical
        joint = self.joint_critical(self.covariance(estimate.influence)) * pointwise / self.critical

        def shown(multiple: Floats | float) -> Floats:
            limit = np.clip(estimate.values + multiple * errors, *estimate.limits)
            with np.errstate(over="ignore"):
                return np.exp(limit) if estimate.log_scale else limit

        with np.errstate(divide="ignore", invalid="ignore"):
            p_values = self.p_values((estimate.values - estimate.null) / errors)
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
            }
        )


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


def _covariance(influence: Floats, clusters: Ints | None) -> Floats:
    totals = unit_totals(influence, clusters)
    totals = totals - totals.mean(axis=0)
    return totals.T @ totals * (len(totals) / max(len(totals) - 1, 1) / len(influence) ** 2)


def is_assigned_by_cluster(cohort: Cohort) -> bool:
    """Whether everyone in a cluster has the same treatment."""
    if cohort.clusters is None:
        return False
    treatment = cohort.frame["arm" if cohort.layout.arms else "dose"].to_numpy()
    of_cluster = np.empty(cohort.clusters.max() + 1, dtype=treatment.dtype)
    of_cluster[cohort.clusters] = treatment
    return bool((of_cluster[cohort.clusters] == treatment).all())
