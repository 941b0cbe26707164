"""Whether the arms are comparable in the population asked about: tables and findings."""

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Tables
from halengine.cohort.cohort import Cohort
from halengine.estimators.point.sample import Sample, Target, effective_size
from halengine.inference.estimate import unit_totals
from halengine.results.findings import Finding, note, unsupported, warning

WEAK_OVERLAP = 0.05
"""The share of a population that may have truncated weights before a warning."""
MOST_EXTRAPOLATED = 0.10
"""The share of a population for which an arm's mean may rest on the outcome regression alone."""
LEAST_EFFECTIVE_SIZE = 5
IMBALANCE = 0.1
HISTOGRAM_BINS = 25


def overlap_findings(sample: Sample, target: Target, *, extrapolates: bool = False) -> list[Finding]:
    """Judge overlap for this target. An estimator that `extrapolates` has declared that it needs less."""
    cohort, findings = sample.cohort, []
    share, within = target.share(cohort), f" in {target.subgroup}" if target.subgroup else ""
    shortfall, units = _shortfall(sample, target), "people" if cohort.clusters is None else "clusters"
    sizes = effective_size(unit_totals(target.weights(sample), cohort.clusters))
    for column, label in enumerate(target.labels(cohort)):
        arm = f"{cohort.layout.treatment} = {label}"
        lacking = shortfall[:, column] > 0
        if np.mean(share * shortfall[:, column]) > MOST_EXTRAPOLATED:
            message = (
                f"About {np.mean(share * lacking):.0%} of the population asked about{within} has almost "
                "no chance "
                f"of being observed with {arm}{describe_group(cohort, lacking, share > 0)}. "
                "For them the result is "
                "an extrapolation. Narrow the study with `where` to people who could have had either arm"
                + ("." if target.treated else ', or try `estimand = "att"`.')
            )
            findings.append((warning if extrapolates else unsupported)("no_overlap", message))
        elif sizes[column] < LEAST_EFFECTIVE_SIZE and not extrapolates:
            message = (
                f"After weighting, the rows with {arm}{within} are worth only {sizes[column]:.1f} {units}. "
                "Collect more, merge small arms, or narrow the study to people who could have had either arm."
            )
            findings.append(unsupported("tiny_effective_size", message))
    truncated = np.mean(share * (shortfall > 0).any(axis=1))
    if truncated > WEAK_OVERLAP and not findings:
        message = (
            f"Overlap is weak{within}: for {truncated:.0%} of people the chance of an arm is below "
            f"{sample.bound:.3g}, and was raised to it. Compare a narrower population"
            + ("." if extrapolates else ', or `estimator = "atmle"`.')
        )
        findings.append(warning("weak_overlap", message))
    return findings


def _shortfall(sample: Sample, target: Target) -> Floats:
    """The part of each row's outcome under each arm that truncated weights fail to stand for."""
    shortfall = 1 - sample.chance[:, target.arms] / sample.truncated[:, target.arms]
    if target.treated is not None:
        shortfall[:, 1] = np.maximum(1 - sample.observance[:, target.treated] / sample.bound, 0)
    return shortfall


def describe_group(cohort: Cohort, lacking: Bools, among: Bools) -> str:
    """A clause that gives the one split of a covariate that best picks out the `lacking` rows."""
    X, features = cohort.design
    rows = np.flatnonzero(among)[:: max(int(among.sum()) // 20_000, 1)]
    marked, best, clause = lacking[rows] - lacking[rows].mean(), 0.0, ""
    for feature, values in zip(features, X[rows].T, strict=True):
        # Rounded quantiles, so that no cut is one patient's value.
        for cut in {float(f"{value:.2g}") for value in np.quantile(values, np.linspace(0.02, 0.98, 49))}:
            above = values > cut
            if above.any() and not above.all():
                lean = marked @ above
                if (gain := lean**2 / (above.sum() * (~above).sum())) > best * (1 + 1e-9):
                    side = f"{feature.covariate} {'above' if lean > 0 else 'up to'} {cut:g}"
                    level = f"{feature.covariate} {'=' if lean > 0 else 'other than'} {feature.level}"
                    best, clause = gain, f", mostly those with {side if feature.level is None else level}"
    return clause


def weight_tables(sample: Sample, target: Target) -> Tables:
    """The weights by arm, and each covariate's standardised difference before and after them."""
    cohort, weights = sample.cohort, target.weights(sample)
    used, changed = weights > 0, (_shortfall(sample, target) > 0) & target.rows[:, None]
    relative = weights / (weights.sum(axis=0) / used.sum(axis=0))
    summary = {
        "arm": target.labels(cohort),
        "rows": used.sum(axis=0),
        "effective_size": effective_size(weights),
        "smallest": np.where(used, relative, np.inf).min(axis=0),
        "largest": relative.max(axis=0),
        "bound": sample.bound,
        "truncated_rows": changed.sum(axis=0),
        "truncated_share": target.share(cohort) @ changed / len(cohort),
    }
    return {"weights": pd.DataFrame(summary), "balance": balance_table(cohort, target, weights)}


def balance_table(cohort: Cohort, target: Target, weights: Floats) -> pd.DataFrame:
    """Standardised differences from control. Before and after share one yardstick, the unweighted spread."""
    X, features = cohort.design
    before = (cohort.arm[:, None] == np.array(target.arms)) * (target.rows * cohort.weights)[:, None]
    before, after = before / before.sum(axis=0), weights / weights.sum(axis=0)
    centred = X - X.mean(axis=0)
    mean_before, mean_after = before.T @ centred, after.T @ centred
    variance = np.maximum(before.T @ np.square(centred, out=centred) - mean_before**2, 0)
    pooled = (variance[1:] + variance[0]) / 2
    spread = np.where(pooled > 1e-12 * centred.mean(axis=0), np.sqrt(pooled), np.nan)
    control, *treated = target.labels(cohort)
    return pd.DataFrame(
        {
            "contrast": np.repeat([f"{arm} vs {control}" for arm in treated], len(features)),
            "covariate": [feature.covariate for feature in features] * len(treated),
            "level": pd.array([feature.level for feature in features] * len(treated), dtype="str"),
            "smd_before": ((mean_before[1:] - mean_before[0]) / spread).ravel(),
            "smd_after": ((mean_after[1:] - mean_after[0]) / spread).ravel(),
        }
    )


def balance_findings(cohort: Cohort, balance: pd.DataFrame) -> list[Finding]:
    """None for a trial, where any imbalance is chance and the interval allows for it."""
    names = list(
        dict.fromkeys(balance["covariate"].to_numpy()[np.abs(balance["smd_after"].to_numpy()) > IMBALANCE])
    )
    if not names or cohort.known_propensity is not None:
        return []
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    return [
        note("imbalance", f"After weighting, the standardised difference exceeds {IMBALANCE} for {listed}.")
    ]


def propensity_histogram(cohort: Cohort, propensity: Floats) -> pd.DataFrame:
    """For each treated arm's propensity, the share of each arm's rows in each bin."""
    arms, parts = cohort.layout.arms, []
    for scored in range(1, len(arms)):
        top = min(np.ceil(propensity[:, scored].max() * 10) / 10, 1.0)
        edges = np.linspace(0, top, HISTOGRAM_BINS + 1)
        bins = np.minimum((propensity[:, scored] / top * HISTOGRAM_BINS).astype(int), HISTOGRAM_BINS - 1)
        counts = np.bincount(
            cohort.arm.astype(int) * HISTOGRAM_BINS + bins, minlength=len(arms) * HISTOGRAM_BINS
        )
        counts = counts.reshape(len(arms), -1)
        columns = {
            "propensity_of": arms[scored],
            "arm": np.repeat(arms, HISTOGRAM_BINS),
            "low": np.tile(edges[:-1], len(arms)),
            "high": np.tile(edges[1:], len(arms)),
            "share": (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).ravel(),
        }
        parts.append(pd.DataFrame(columns))
    return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
