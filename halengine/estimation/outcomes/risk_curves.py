"""The tables of a time to event: curves that stay between 0 and 1, and each cause's share."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.cohort.precision import without_roundoff
from halengine.estimation.outcomes.risks import CAUSES
from halengine.estimation.sample import Result
from halengine.estimation.weights import effective_size
from halengine.inference.estimate import Estimate, Splits, contrast
from halengine.inference.variance import Inference
from halengine.nuisance.hazard import FollowUp

CURVE_STEPS = 50
LIMITS = [("lower", "upper"), ("band_lower", "band_upper")]


def curve_times(follow_up: FollowUp, at: tuple[float, ...]) -> Floats:
    """The times asked for, or even steps from zero; then the horizon. Whole days stay whole."""
    times = np.array(at) if at else np.linspace(0, follow_up.horizon, CURVE_STEPS + 1)[:-1]
    if not at and not np.mod(follow_up.time[follow_up.event], 1).any():
        times = np.floor(times)
    return np.union1d(np.minimum(without_roundoff(times), follow_up.horizon), follow_up.horizon)


def curve_table(result: Result, inference: Inference) -> pd.DataFrame:
    return pd.concat(_curves(result, inference), ignore_index=True)


def cause_table(result: Result, inference: Inference) -> pd.DataFrame:
    """Each cause's risk and the time lost to it: in each arm, and as differences."""
    parts = []
    for cause in CAUSES:
        for measure in (own for own in ("risk", "time_lost") if f"{cause}.{own}" in result.scores.beside):
            means = result.beside(f"{cause}.{measure}", floor=not result.weights.normalised)
            if cause == "event" and np.array_equal(means.values, result.means.values):
                means = result.means
            means = replace(means, has_interval=result.means.has_interval)
            arms, differences = (inference.table(contrast(means, scale)) for scale in ("none", "difference"))
            both = pd.concat([arms.rename(columns={"contrast": "arm"}), differences])
            shown = both[["arm", "contrast", "estimate", "std_error", "lower", "upper", "p_value"]]
            parts.append(shown.assign(cause=cause, measure=measure))
    return pd.concat(parts, ignore_index=True)


def survival_intervals(curve: Estimate, inference: Inference) -> pd.DataFrame:
    """Formed for log(-log S), which is nearer normal than S where events are few. NaN where S is 0 or 1."""
    survival = np.minimum.accumulate(np.clip(curve.values, 0, 1))
    inside = (survival > 1e-12) & (survival < 1)
    level = np.where(inside, survival, 0.5)
    slope = inside / (level * np.log(level))
    hazard = curve.transformed([""] * len(level), np.log(-np.log(level)), np.diag(slope))
    table = inference.table(replace(hazard, limits=(-np.inf, np.inf), log_scale=True))
    columns = {
        name: table[name] * -level * np.log(level) for name in ("std_error", "plain_std_error", "mc_error")
    }
    for low, high in LIMITS:
        columns |= {low: np.exp(-table[high]).where(inside), high: np.exp(-table[low]).where(inside)}
    return pd.DataFrame({"estimate": survival, **columns})


def _curves(result: Result, inference: Inference) -> Iterator[pd.DataFrame]:
    risks, weights = result.scores.detail, result.weights
    labels, times = weights.group.labels(weights.cohort), risks.shown

    def curve(name: str) -> Estimate:
        return replace(result.beside(name, floor=False), has_interval=result.means.has_interval)

    def floored(name: str, column: int, cause: int) -> Estimate:
        """Widened throughout in the proportion in which the variance floor widens the risk at the horizon."""
        own = curve(f"{name}.{column}")
        if weights.normalised or (name == "survival" and risks.competes):
            return own
        parts = inference.variances(risks.risk(cause).means())
        share = parts["floor"][column] / max(parts["influence_curve"][column], 1e-300)
        return own.plus("horizon's floor", share * np.diag(inference.covariance(own.influence)))

    for column, label in enumerate(labels):
        members = weights.seen[:, column]
        at_risk = members.sum() - np.searchsorted(np.sort(risks.follow_up.time[members]), times)
        size = effective_size(weights.cohort.weights[members]) / members.sum()
        described = {"x": times, "contrast": label}
        survival = with_exact_ends(
            survival_intervals(floored("survival", column, 0), inference), at_risk * size, inference
        )
        yield survival.assign(estimand="survival", at_risk=at_risk, **described)
        for place, cause in enumerate(CAUSES if risks.competes else ()):
            risk = floored(cause, column, place)
            spared = survival_intervals(replace(risk, values=1 - risk.values), inference)
            table = with_exact_ends(spared, at_risk * size, inference)
            flipped = {new: 1 - table[old] for pair in LIMITS for new, old in (pair, pair[::-1])}
            yield table.assign(
                estimate=1 - table["estimate"], **flipped, estimand="incidence", group=cause, **described
            )
        if column and f"areas.{column}" in result.scores.beside:
            difference = _difference(curve(f"areas.{column}"), curve("areas.0"), 1 if risks.competes else -1)
            table = inference.table(difference).drop(columns="p_value")
            yield table.assign(estimand="rmst", x=times, contrast=f"{label} vs {labels[0]}")


def with_exact_ends(table: pd.DataFrame, at_risk: Floats, inference: Inference) -> pd.DataFrame:
    """Where the curve is at 0 or 1 it has no variance, so the exact binomial limit is used."""
    survival = table["estimate"].to_numpy()
    size = np.maximum(np.where(survival == 1, at_risk, at_risk[np.argmin(survival > 1e-12) - 1]), 1)
    reach, at_end = 1 - (inference.alpha / 2) ** (1 / size), (survival <= 1e-12) | (survival == 1)
    for low, high in LIMITS:
        table[low] = np.where(at_end, np.maximum(survival - reach, 0), table[low])
        table[high] = np.where(at_end, np.minimum(survival + reach, 1), table[high])
    return table


def _difference(treated: Estimate, control: Estimate, sign: int) -> Estimate:
    splits = None
    if treated.splits and control.splits:
        splits = Splits(treated.splits.deviations - control.splits.deviations, treated.splits.counts)
    values, influence = (
        sign * (treated.values - control.values),
        sign * (treated.influence - control.influence),
    )
    return replace(
        treated, labels=("",) * len(values), values=values + 0.0, influence=influence, splits=splits
    )
