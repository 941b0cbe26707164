"""How much unmeasured bias would change the conclusion."""

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.inference.estimate import Estimate

LOG_RATIO_PER_SD = 0.91
"""Turns a standardised difference into an approximate log risk ratio (VanderWeele and Ding 2017)."""


def e_value(ratio: Floats) -> Floats:
    """The least association with both treatment and outcome by which a confounder could explain `ratio`."""
    with np.errstate(divide="ignore", over="ignore"):
        ratio = np.maximum(ratio, 1 / ratio)
        return ratio + np.sqrt(ratio * (ratio - 1))


def bias_table(
    effect: Estimate, estimates: pd.DataFrame, crude: Floats, causal_gap: tuple[float, float] | None
) -> pd.DataFrame:
    """Each contrast's tipping point, and its interval under the causal gap; on the log scale for ratios."""
    centre, lower, upper = _on_scale(estimates, effect.log_scale)
    tipping, adjustment = _nearer_limit(lower, upper), np.abs(crude - centre)
    with np.errstate(divide="ignore", invalid="ignore"):
        columns = {
            "contrast": estimates["contrast"].array,
            "tipping_point": tipping,
            "tipping_point_in_se": tipping / estimates["std_error"].to_numpy(),
            "tipping_point_in_adjustments": np.where(adjustment > 1e-12, tipping / adjustment, np.nan),
        }
    if causal_gap is not None:
        widened = np.clip([lower - max(causal_gap), upper - min(causal_gap)], *effect.limits)
        columns["gap_lower"], columns["gap_upper"] = np.exp(widened) if effect.log_scale else widened
    return pd.DataFrame(columns)


def e_values(log_ratio: Floats, reach: Floats, tipping: Floats) -> dict[str, Floats]:
    """Those of each log risk ratio and of the nearer limit of its interval, which is `reach` away."""
    # An interval that holds the null needs no confounder, on whichever scale it was formed.
    limit = np.where(tipping == 0, 0.0, _nearer_limit(log_ratio - reach, log_ratio + reach))
    with np.errstate(over="ignore", invalid="ignore"):
        return {"e_value": e_value(np.exp(log_ratio)), "e_value_limit": e_value(np.exp(limit))}


def _on_scale(estimates: pd.DataFrame, log_scale: bool) -> Floats:
    shown = estimates[["estimate", "lower", "upper"]].to_numpy().T
    with np.errstate(divide="ignore"):
        return np.log(shown) if log_scale else shown


def _nearer_limit(lower: Floats, upper: Floats) -> Floats:
    """The signed distance from zero to each interval."""
    return np.minimum(np.maximum(lower, 0.0), upper)
