"""Three figures by which a comparison is judged before its result is read."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from halengine.estimation.sample import Result, Sample

PREFERENCE = (0.3, 0.7)
"""The preference scores of people who might well have had either arm (Walker et al. 2013)."""
POWER = 0.8


def diagnostics_table(sample: Sample, result: Result, balance: pd.DataFrame) -> pd.DataFrame:
    """For each contrast: equipoise, the worst balance after weighting, and the least detectable effect."""
    cohort, analysis, group = sample.cohort, sample.analysis, result.weights.group
    control, *treated = group.labels(cohort)
    rows = []
    for arm, label in zip(group.arms[1:], treated, strict=True):
        contrast = f"{label} vs {control}"
        sizes = balance["smd_after"][balance["contrast"] == contrast].abs()
        rows.append((contrast, _equipoise(sample, group.rows, arm), sizes.count(), sizes.max()))
    table = pd.DataFrame(rows, columns=["contrast", "equipoise", "compared", "worst_balance"])
    table["codes"] = len(cohort.codes.names) if cohort.codes else 0
    if analysis.question.scale == "none" or analysis.interval == "sequential":
        return table
    inference = analysis.inference(cohort).among(group.rows)
    least = (inference.critical + ndtri(POWER)) * inference.std_errors(result.effect)
    with np.errstate(over="ignore"):
        return table.assign(least_detectable=np.exp(least) if result.effect.log_scale else least)


def _equipoise(sample: Sample, among: np.ndarray, arm: int) -> float:
    """The preference score is the propensity that a person would have if the two arms were equally common."""
    cohort = sample.cohort
    rows = among & np.isin(cohort.arm, (0, arm))
    weights, propensity = cohort.weights[rows], sample.chances.propensity[rows]
    share = np.average(cohort.arm[rows] == arm, weights=weights)
    leaning = propensity[:, arm] * (1 - share)
    preference = leaning / (leaning + propensity[:, 0] * share)
    return float(np.average((preference >= PREFERENCE[0]) & (preference <= PREFERENCE[1]), weights=weights))
