"""Ways to estimate each arm's mean outcome in a target population, each with its influence curve."""

from typing import Literal

import numpy as np

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimators.point.sample import Sample, Target, outcome_limits, seen_under_each_arm
from halengine.estimators.targeting import Fluctuation, Submodel
from halengine.inference.estimate import Estimate, clustering_excess

Form = Literal["weighted", "covariate"]
ROWS_PER_BAND = 100
MOST_BANDS = 100


def targeted(
    sample: Sample, target: Target, fluctuation: Fluctuation = "logistic", form: Form = "weighted"
) -> Floats:
    """The outcome regression, moved so that each arm's weighted residuals add up to zero."""
    observed = sample.y[sample.seen.any(axis=1)]
    low, high = sample.limits if np.isfinite(sample.limits[0]) else (observed.min(), observed.max())
    submodel = Submodel(fluctuation if high > low else "linear", low, high)
    reach, moved = target.reach(sample), []
    for column, arm in enumerate(target.arms):
        rows = sample.seen[:, arm] & target.rows
        y, initial, weights = sample.y[rows], sample.expected[:, arm], sample.cohort.weights[rows]
        if form == "weighted":
            moved.append(
                submodel.move(initial, submodel.fit(y, initial[rows], weights * reach[rows, column]))
            )
        else:
            step = submodel.fit(y, initial[rows], weights, reach[rows, column])
            moved.append(submodel.move(initial, step, reach[:, column]))
    return np.column_stack(moved)


def doubly_robust_means(sample: Sample, target: Target, expected: Floats | None = None) -> Estimate:
    """The plug-in plus its weighted residuals. For a `targeted` regression, the plug-in alone remains."""
    expected = sample.expected[:, target.arms] if expected is None else expected
    share = target.share(sample.cohort)[:, None]
    residuals = target.weights(sample) * (sample.y[:, None] - expected)
    plug_in, correction = np.mean(share * expected, axis=0), residuals.mean(axis=0)
    # Rounding must not leave a trace of risk in an arm that has no events.
    values = plug_in + np.where(np.abs(correction) > 1e-10 * np.abs(sample.y).max(), correction, 0.0)
    influence = residuals + share * (expected - values)
    floor = _implied_covariance(sample, target) + clustering_excess(sample.cohort, influence)
    by_split = [plug_in_means(split, target, targeted(split, target)) for split in sample.splits]
    between = np.cov(by_split, rowvar=False) if by_split else None
    return Estimate(
        target.labels(sample.cohort), values, influence, floor, sample.limits, between_splits=between
    )


def plug_in_means(sample: Sample, target: Target, expected: Floats | None = None) -> Floats:
    """The mean of the outcome regression, or of its `targeted` form."""
    expected = sample.expected[:, target.arms] if expected is None else expected
    return target.share(sample.cohort) @ expected / len(sample.y)


def weighted_means(sample: Sample, target: Target) -> Estimate:
    """Inverse-probability weighting, with the weights taken as known."""
    return _hajek(sample.cohort, sample.outcome, target, target.weights(sample))


def crude_means(cohort: Cohort, outcome: str, target: Target) -> Estimate:
    """The means of each arm's observed rows."""
    return _hajek(cohort, outcome, target, crude_weights(cohort, outcome, target))


def crude_weights(cohort: Cohort, outcome: str, target: Target) -> Floats:
    return seen_under_each_arm(cohort, outcome)[:, target.arms] * (target.rows * cohort.weights)[:, None]


def doubly_robust_scores(sample: Sample) -> Floats:
    """Rows by arms: pseudo-outcomes whose mean given the covariates is the outcome under that arm."""
    return sample.expected + sample.seen / sample.truncated * (sample.y[:, None] - sample.expected)


def _hajek(cohort: Cohort, outcome: str, target: Target, weights: Floats) -> Estimate:
    y, weights = np.nan_to_num(cohort.y(outcome)), weights / weights.mean(axis=0)
    values = y @ weights / weights.sum(axis=0)
    return Estimate(
        target.labels(cohort), values, weights * (y[:, None] - values), None, outcome_limits(cohort, outcome)
    )


def _implied_covariance(sample: Sample, target: Target) -> Floats:
    """The covariance that the fits imply for independent rows."""
    cohort = sample.cohort
    rows = target.rows & (cohort.weights > 0)
    expected, seen, chance = (
        m[rows][:, target.arms] for m in (sample.expected, sample.seen, sample.truncated)
    )
    weights, share = cohort.weights[rows, None], target.share(cohort)[rows]
    # Unequal weights may follow the outcome, as in a case-control sample, so they stay with its residuals.
    if sample.is_binary and np.ptp(weights) == 0:
        noise = weights * expected * (1 - expected)
    else:
        squared = weights * (sample.y[rows, None] - expected) ** 2
        arms = zip(squared.T, (seen * weights).T, chance.T, strict=True)
        noise = np.column_stack([_local_mean(*arm) for arm in arms])
    from_residuals = np.sum(weights * target.reach(sample)[rows] ** 2 * chance * noise, axis=0)
    spread = share[:, None] * (expected - np.average(expected, axis=0, weights=share))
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
