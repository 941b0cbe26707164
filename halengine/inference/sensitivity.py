"""How much unmeasured bias would change the conclusion."""

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.inference.estimate import Estimate, Inference, contrast
from halengine.results.findings import Finding, note, warning
from halengine.spec.analysis import Analysis

LOG_RATIO_PER_SD = 0.91
"""Turns a standardised difference into an approximate log risk ratio (VanderWeele and Ding 2017)."""


def e_value(ratio: Floats) -> Floats:
    """The least association with both treatment and outcome by which a confounder could explain `ratio`."""
    with np.errstate(divide="ignore", over="ignore"):
        ratio = np.maximum(ratio, 1 / ratio)
        return ratio + np.sqrt(ratio * (ratio - 1))


def sensitivity_table(
    analysis: Analysis, cohort: Cohort, estimates: pd.DataFrame, means: Estimate, crude: Estimate | None
) -> pd.DataFrame:
    """E-values and the causal gap for each contrast. Gaps of ratios are on the log scale."""
    is_ratio = analysis.estimand.endswith("_ratio")
    shown = [estimates[name].to_numpy() for name in ("estimate", "lower", "upper")]
    with np.errstate(divide="ignore", invalid="ignore"):
        effect, lower, upper = np.log(shown) if is_ratio else shown
        tipping = _nearer_limit(lower, upper)
        log_ratio, log_limit, approximate = _log_risk_ratio(analysis, cohort, means, effect, tipping)
        adjustment = np.nan if crude is None else np.abs(contrast(crude, analysis.estimand).values - effect)
        columns = {
            "contrast": estimates["contrast"].array,
            "e_value": e_value(np.exp(log_ratio)),
            "e_value_limit": e_value(np.exp(log_limit)),
            "e_value_approximate": approximate,
            "tipping_point": tipping,
            "tipping_point_in_se": tipping / estimates["std_error"].to_numpy(),
            "tipping_point_in_adjustments": np.where(adjustment > 1e-12, tipping / adjustment, np.nan),
        }
    if analysis.causal_gap is not None:
        widened = np.clip(
            [lower - max(analysis.causal_gap), upper - min(analysis.causal_gap)],
            *contrast(means, analysis.estimand).limits,
        )
        columns["gap_lower"], columns["gap_upper"] = np.exp(widened) if is_ratio else widened
    return pd.DataFrame(columns)


def _nearer_limit(lower: Floats, upper: Floats) -> Floats:
    """The signed distance from zero to each interval."""
    return np.minimum(np.maximum(lower, 0.0), upper)


def _log_risk_ratio(
    analysis: Analysis, cohort: Cohort, means: Estimate, effect: Floats, tipping: Floats
) -> tuple[Floats, Floats, bool]:
    """The log risk ratio, its limit nearer the null, and whether they are an approximation."""
    outcome = cohort.outcome(analysis.outcome)
    if analysis.estimand == "rmst":
        return np.full_like(effect, np.nan), np.full_like(effect, np.nan), False
    if outcome.type == "continuous" and not analysis.estimand.endswith("_ratio"):
        y = cohort.y(outcome.name)
        seen = ~np.isnan(y)
        scale = LOG_RATIO_PER_SD / np.sqrt(np.cov(y[seen], aweights=cohort.weights[seen], ddof=0))
        return scale * effect, scale * tipping, True
    ratio = contrast(means, "risk_ratio")
    inference = Inference.of(cohort, analysis.alpha, analysis.seed)
    reach = inference.critical * inference.std_errors(ratio)
    # An interval that holds the null needs no confounder, on whichever scale it was formed.
    limit = np.where(tipping == 0, 0.0, _nearer_limit(ratio.values - reach, ratio.values + reach))
    return ratio.values, np.where(np.isnan(tipping), np.nan, limit), False


def judge_negative_control(subject: str, lower: float, upper: float, margin: float | None) -> Finding:
    """The verdict on an interval for a difference that should be zero."""
    interval = f"The negative control {subject} has the interval {lower:.3g} to {upper:.3g}"
    if lower > 0 or upper < 0:
        advice = "Look for a confounder or a selection effect that the analysis misses."
        return warning("negative_control_bias", f"{interval}, which excludes zero: bias detected. {advice}")
    if margin is not None and -margin <= lower and upper <= margin:
        return note("negative_control_within_margin", f"{interval}, within the margin of {margin:g}.")
    return note(
        "negative_control_inconclusive", f"{interval}: inconclusive, as it shows no bias and rules none out."
    )
