"""Tests of a plan as a whole: non-inferiority, and multiplicity over the primary and secondary analyses."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from halengine.arrays import Floats
from halengine.inference.multiplicity import holm, in_order

if TYPE_CHECKING:
    from halengine.estimation.analysis import Analysis


def non_inferior(analysis: "Analysis", estimates: pd.DataFrame) -> pd.Series:
    """Whether each interval clears the margin; missing where the data can carry none."""
    lower, upper = estimates["lower"], estimates["upper"]
    clears = upper < analysis.margin if analysis.better == "lower" else lower > analysis.margin
    return clears.astype("boolean").where(lower.notna() & estimates["supported"])


def adjusted(estimates: pd.DataFrame, analyses: Sequence["Analysis"]) -> pd.DataFrame:
    """With `p_adjusted`. An analysis with a margin is tested against it, and must pass that test too."""
    tested = [
        own for own in analyses if own.role in ("primary", "secondary") and own.question.scale != "none"
    ]
    if not tested or tested[0].testing is None:
        return estimates
    rows = [estimates[estimates["analysis"] == own.name] for own in tested]
    families = [_p_values(own, table) for own, table in zip(tested, rows, strict=True)]
    p_values = holm(np.concatenate(families)) if tested[0].testing == "holm" else in_order(families)
    estimates = estimates.assign(p_adjusted=pd.Series(p_values, pd.concat(rows).index))
    failed = estimates["non_inferior"].notna() & (estimates["p_adjusted"] >= 1 - estimates["level"])
    return estimates.assign(non_inferior=estimates["non_inferior"].mask(failed, False))


def _p_values(analysis: "Analysis", rows: pd.DataFrame) -> Floats:
    """Against a margin: twice the one-sided p-value that the interval's own width implies."""
    if analysis.margin is None:
        return rows["p_value"].where(rows["supported"]).to_numpy()
    scale = np.log if analysis.question.is_ratio else np.asarray
    estimate, limit = scale(rows["estimate"]), scale(rows["upper" if analysis.better == "lower" else "lower"])
    statistic = (scale(analysis.margin) - estimate) / (limit - estimate) * ndtri(1 - analysis.alpha / 2)
    return np.where(rows["supported"], np.minimum(2 * ndtr(-statistic), 1), np.nan)
