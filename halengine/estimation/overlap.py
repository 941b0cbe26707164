"""Whether the arms are comparable in the population asked about: tables and findings."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Tables
from halengine.cohort.codes import CODE
from halengine.cohort.cohort import Cohort
from halengine.estimation.sample import Sample
from halengine.estimation.weights import Group, Weights, effective_size, in_each_arm
from halengine.inference.variance import unit_totals
from halengine.learners.problem import Feature
from halengine.matrices import column_of
from halengine.results.findings import Finding, note, unsupported, warning

WEAK_OVERLAP = 0.05
"""The share of a population that may have truncated weights before a warning."""
MOST_EXTRAPOLATED = 0.10
"""The share of a population for which an arm's mean may rest on the outcome regression alone."""
LEAST_EFFECTIVE_SIZE = 5
IMBALANCE = 0.1
HISTOGRAM_BINS = 25


def overlap_findings(sample: Sample, weights: Weights, *, extrapolates: bool = False) -> list[Finding]:
    """Judge overlap for this group. An estimator that `extrapolates` has declared that it needs less."""
    cohort, group, share, shortfall = sample.cohort, weights.group, weights.share, weights.shortfall
    findings = sample.analysis.people.findings(weights.chances, group)
    units = "people" if cohort.clusters is None else "clusters"
    sizes = effective_size(unit_totals(weights.applied, cohort.clusters))
    for column, label in enumerate(group.labels(cohort)):
        arm, lacking = f"{cohort.layout.treatment} = {label}", shortfall[:, column] > 0
        if np.mean(share * shortfall[:, column]) > MOST_EXTRAPOLATED:
            message = (
                f"About {np.mean(share * lacking):.0%} of the population asked about{group.within} has "
                f"almost no chance of being observed with {arm}"
                f"{describe_group(cohort, lacking, share > 0)}. "
                "For them the result is an extrapolation. Narrow the study with `where` to people who "
                f"could have been observed with either arm.{_other_populations(sample, group)}"
            )
            findings.append((warning if extrapolates else unsupported)("no_overlap", message))
        elif sizes[column] < LEAST_EFFECTIVE_SIZE and not extrapolates:
            message = (
                f"After weighting, the rows with {arm}{group.within} are worth only {sizes[column]:.1f} "
                f"{units}. Collect more, merge small arms, or narrow the study to people who could have had "
                "either arm."
            )
            findings.append(unsupported("tiny_effective_size", message))
    if (truncated := _truncated_share(weights)) > WEAK_OVERLAP and not findings:
        message = (
            f"Overlap is weak{group.within}: for {truncated:.0%} of people the chance of being observed with "
            f"an arm is below {sample.bound:.3g}, and was raised to it.{_other_populations(sample, group)}"
        )
        findings.append(warning("weak_overlap", message))
    return findings


def _truncated_share(weights: Weights) -> float:
    return float(np.mean(weights.share * (weights.shortfall > 0).any(axis=1)))


def _other_populations(sample: Sample, group: Group) -> str:
    """A sentence that offers the populations which this analysis accepts and these data can carry."""
    offered = [f'`population = "{name}"`' for name in _carried_populations(sample, group)]
    return f" The data can carry a different question: {' or '.join(offered)}." * bool(offered)


def _carried_populations(sample: Sample, group: Group) -> Iterator[str]:
    for analysis in sample.analysis.in_other_populations():
        other, people = replace(sample, analysis=analysis), analysis.people
        pairs = [replace(group, arms=(0, arm)) for arm in range(1, len(sample.cohort.layout.arms))]
        groups = pairs if people.paired else [group]
        if not any(
            _truncated_share(other.weights(own)) > WEAK_OVERLAP or people.findings(other.chances, own)
            for own in groups
        ):
            yield analysis.population


def describe_group(cohort: Cohort, lacking: Bools, among: Bools) -> str:
    """A clause that gives the one split of a covariate that best picks out the `lacking` rows."""
    X, features = cohort.design
    rows = np.flatnonzero(among)[:: max(int(among.sum()) // 20_000, 1)]
    marked, best, clause = lacking[rows] - lacking[rows].mean(), 0.0, ""
    columns: Iterator[tuple[Feature, Floats]] = zip(features, X[rows].T, strict=True)
    if more := cohort.indicators:
        own = more.X[rows]
        leading = int(np.argmax((marked @ own) ** 2 / np.maximum(own.sum(axis=0), 1)))
        columns = chain(columns, [(more.features[leading], column_of(own, leading))])
    for feature, values in columns:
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


def weight_tables(weights: Weights) -> Tables:
    """The weights by arm, and each covariate's standardised difference before and after them."""
    cohort, applied, changed = weights.cohort, weights.applied, weights.shortfall > 0
    used = applied > 0
    relative = applied / (applied.sum(axis=0) / used.sum(axis=0))
    summary = {
        "arm": weights.group.labels(cohort),
        "rows": used.sum(axis=0),
        "effective_size": effective_size(applied),
        "smallest": np.where(used, relative, np.inf).min(axis=0),
        "largest": relative.max(axis=0),
        "bound": weights.chances.bound,
        "truncated_rows": (changed & used).sum(axis=0),
        "truncated_share": weights.share @ changed / len(cohort),
    }
    before = in_each_arm(cohort)[:, weights.group.arms] * (weights.group.rows * cohort.weights)[:, None]
    balance = balance_table(cohort, weights.group.labels(cohort), before, applied)
    return {"weights": pd.DataFrame(summary), "balance": balance}


def balance_table(cohort: Cohort, labels: tuple[str, ...], before: Floats, after: Floats) -> pd.DataFrame:
    """Standardised differences from the first column of weights. Both share the yardstick of `before`."""
    X, features = cohort.design
    before, after = before / before.sum(axis=0), after / after.sum(axis=0)
    centred = X - X.mean(axis=0)
    mean_before, mean_after = before.T @ centred, after.T @ centred
    squares, size = before.T @ np.square(centred, out=centred), centred.mean(axis=0)
    if more := cohort.indicators:
        features, shares = features + more.features, before.T @ more.X
        mean_before, mean_after = np.hstack([mean_before, shares]), np.hstack([mean_after, after.T @ more.X])
        squares, size = np.hstack([squares, shares]), np.append(size, shares.max(axis=0))
    variance = np.maximum(squares - mean_before**2, 0)
    pooled = (variance[1:] + variance[0]) / 2
    spread = np.where(pooled > 1e-12 * size, np.sqrt(pooled), np.nan)
    control, *treated = labels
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
    uneven = balance["covariate"].to_numpy()[np.abs(balance["smd_after"].to_numpy()) > IMBALANCE].tolist()
    if codes := uneven.count(CODE) * bool(cohort.codes):
        uneven = [f"{codes:,} of the codes", *(name for name in uneven if name != CODE)]
    names = list(dict.fromkeys(uneven))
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
