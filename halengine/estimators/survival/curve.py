"""A survival curve's table, with intervals and a band that stay between 0 and 1."""

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimators.point.sample import effective_size
from halengine.estimators.survival.targeting import ArmSurvival
from halengine.inference.estimate import Estimate, Inference
from halengine.nuisance.hazard import FollowUp

CURVE_STEPS = 50


def curve_times(follow_up: FollowUp, at: tuple[float, ...]) -> Floats:
    """The times asked for, or even steps from zero; then the horizon. Whole days stay whole."""
    times = np.array(at) if at else np.linspace(0, follow_up.horizon, CURVE_STEPS + 1)[:-1]
    if not at and not np.mod(follow_up.time[follow_up.event], 1).any():
        times = np.floor(times)
    return np.union1d(times, follow_up.horizon)


def curve_table(
    cohort: Cohort, outcome: str, arm: int, times: Floats, targeted: ArmSurvival, inference: Inference
) -> pd.DataFrame:
    """Intervals are formed for log(-log S), which is nearer normal than S where events are few."""
    fitted, weights = targeted.fitted[:, :-1], cohort.weights
    # Summed in one order for every time, so that rounding cannot make the curve rise.
    survival = np.minimum.accumulate(np.clip(1 - weights @ (1 - fitted) / len(cohort), 0, 1))
    inside = (survival > 1e-12) & (survival < 1)
    level = np.where(inside, survival, 0.5)
    influence = weights[:, None] * (fitted - survival + targeted.residual[:, :-1]) * inside
    influence /= level * np.log(level)
    labels = (cohort.layout.arms[arm],) * len(times)
    hazard = inference.table(Estimate(labels, np.log(-np.log(level)), influence, log_scale=True))

    members = cohort.arm == arm
    time = np.sort(FollowUp.of(cohort, outcome, members).time)
    at_risk = len(time) - np.searchsorted(time, times)
    # Before the first event and after the last survivor there is no variance: use the exact binomial limit.
    watched = np.where(survival == 1, at_risk, at_risk[np.argmin(survival > 1e-12) - 1])
    size = np.maximum(watched * effective_size(weights[members]) / len(time), 1)
    reach = 1 - (inference.alpha / 2) ** (1 / size)
    lower, upper = np.maximum(survival - reach, 0), np.minimum(survival + reach, 1)
    return pd.DataFrame(
        {
            "estimand": "survival",
            "x": times,
            "estimate": survival,
            "lower": np.where(inside, np.exp(-hazard["upper"]), lower),
            "upper": np.where(inside, np.exp(-hazard["lower"]), upper),
            "band_lower": np.where(inside, np.exp(-hazard["band_upper"]), lower),
            "band_upper": np.where(inside, np.exp(-hazard["band_lower"]), upper),
            "std_error": hazard["std_error"] * -level * np.log(level),
            "contrast": hazard["contrast"],
            "variable": cohort.outcome(outcome).time,
            "at_risk": at_risk,
        }
    )
