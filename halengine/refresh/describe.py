"""What a run's manifest says of its look: estimates with their confidence sequences, and advice."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from halengine.arrays import Tables
from halengine.inference.sequence import FEWEST_FOR_SEQUENCE, information_fractions, sequence_critical
from halengine.refresh.look import Look, PlannedErrors
from halengine.results.manifest import Manifest, environment

ESTIMATE_COLUMNS = (
    "analysis role estimand contrast subgroup n independent_units "
    "estimate std_error lower upper interval supported caveat"
)
SAME_NUMBER = 1e-9
"""Estimates that agree to this share of their standard error differ by rounding alone."""


def describe_look(look: Look, results: Tables, finished: str) -> dict[str, Any]:
    """The manifest's `refresh` section."""
    planned = planned_std_errors(results, look)
    estimates = with_sequence(results["estimates"], look.planned_sizes, planned)
    if look.unchanged and look.previous and _have_moved(look.previous["refresh"]["estimates"], estimates):
        look = replace(look, unchanged=False, number=look.number + 1, reason=_why_moved(look.previous))
    earlier = look.previous["refresh"] if look.previous else {}
    previous_run = look.previous["run_id"] if look.previous else None
    overlap = _overlap(results)
    drift = _records(look.drift) + (_overlap_drift(earlier["overlap"], overlap) if len(look.drift) else [])
    return {
        "sequence": look.sequence,
        "look": look.number,
        "reason": look.reason,
        "unchanged": look.unchanged,
        "advice": _advice(look, estimates),
        "previous_run": previous_run,
        "previous_look": earlier["previous_look"] if look.unchanged else previous_run,
        "first_seen": earlier["first_seen"]
        if look.unchanged
        else {"finished": finished, "reason": look.reason},
        "accepted": [reason.message for reason in look.doubts],
        "planned_sizes": look.planned_sizes,
        "planned_std_errors": planned,
        "estimates": _records(estimates),
        "overlap": overlap,
        "changes": _records(look.changes),
        "drift": drift,
    }


def planned_std_errors(results: Tables, look: Look) -> dict[str, dict[str, float]]:
    """Each contrast's and arm's standard error at the planned size, from the first look that has one."""
    estimates = results["estimates"]
    arms = results.get("arm_means", estimates[:0]).drop(columns="contrast", errors="ignore")
    rows = pd.concat([estimates, arms.rename(columns={"arm": "contrast"})])
    rows = rows[np.isfinite(rows["std_error"]) & (rows["std_error"] > 0)]
    planned = {}
    for name, own in estimates[estimates["analysis"].isin(look.planned_sizes)].groupby("analysis"):
        errors = rows[rows["analysis"] == name].groupby("contrast")["std_error"].median()
        errors *= np.sqrt(own["independent_units"].iloc[0] / look.planned_sizes[name])
        planned[name] = errors.to_dict() | (look.planned_std_errors.get(name) or {})
    return planned


def with_sequence(
    estimates: pd.DataFrame, planned_sizes: dict[str, int], planned: PlannedErrors
) -> pd.DataFrame:
    """Add each estimate's confidence sequence, where its estimator has one and the data are enough."""
    table = estimates.reindex(columns=[*ESTIMATE_COLUMNS.split(), "level"])
    table[["subgroup", "caveat"]] = table[["subgroup", "caveat"]].astype("str").fillna("")
    table["planned_size"] = [planned_sizes.get(name, np.nan) for name in table["analysis"]]
    limits = np.array([_sequence_limits(row, planned) for row in table.itertuples()]).reshape(-1, 2)
    return table.drop(columns="level").assign(sequence_lower=limits[:, 0], sequence_upper=limits[:, 1])


def _sequence_limits(row: Any, planned: PlannedErrors) -> tuple[float, float]:
    if np.isnan(row.planned_size) or row.independent_units < FEWEST_FOR_SEQUENCE:
        return np.nan, np.nan
    if row.interval == "sequential":
        return row.lower, row.upper
    fractions = information_fractions(
        [row.contrast],
        np.array([row.std_error]),
        planned.get(row.analysis),
        row.independent_units,
        row.planned_size,
    )
    reach = row.std_error * sequence_critical(fractions, 1 - row.level)[0]
    if row.estimand.endswith("_ratio"):
        with np.errstate(over="ignore"):
            return row.estimate * np.exp(-reach), row.estimate * np.exp(reach)
    return row.estimate - reach, row.estimate + reach


def _have_moved(earlier: list[dict[str, Any]], estimates: pd.DataFrame) -> bool:
    if [row["analysis"] for row in earlier] != estimates["analysis"].tolist():
        return True
    numbers = ["estimate", "std_error", "lower", "upper"]
    then, now = (pd.DataFrame(rows)[numbers].to_numpy(float) for rows in (earlier, _records(estimates)))
    return not np.isclose(
        then, now, SAME_NUMBER, SAME_NUMBER * np.nan_to_num(now[:, [1]]), equal_nan=True
    ).all()


def _why_moved(previous: Manifest) -> str:
    today = environment()
    was, now = previous["software"]["halengine"], today["software"]["halengine"]
    if was != now:
        cause = f"halengine was {was} and is now {now}"
    elif any(previous[key] != today[key] for key in ("engine_hash", "software")):
        cause = "halengine's code or its libraries have changed"
    else:
        cause = "the order of the rows, or the processor, has changed"
    return f"The data and the plan are the same, but the estimates have moved, because {cause}."


def _advice(look: Look, estimates: pd.DataFrame) -> str:
    if look.number == 1 and look.sequence == 1:
        return ""
    if look.number == 1:
        return (
            "This is the first look of a new sequence. Its intervals do not allow for the earlier looks, "
            "so they hold only if the change was not prompted by earlier results."
        )
    opening = f"This is look {look.number} of this sequence."
    ordinary = "The ordinary interval holds only at one look chosen in advance."
    if np.isnan(estimates["sequence_lower"].iloc[0]):
        return (
            f"{opening} No confidence sequence is available for the first analysis: it needs an estimator "
            f"that has one, and {FEWEST_FOR_SEQUENCE} independent units. {ordinary}"
        )
    if estimates["interval"].iloc[0] == "sequential":
        return f"{opening} Its interval is a confidence sequence, which holds at every look at once."
    return f"{opening} Use the confidence sequence, which holds at every look at once. {ordinary}"


def _overlap(results: Tables) -> dict[str, float]:
    """How well the arms overlap in the first analysis that weights them."""
    if "weights" not in results:
        return {}
    weights = results["weights"]
    statistics = {}
    for arm in weights[weights["analysis"] == weights["analysis"].iloc[0]].itertuples():
        group = f", {arm.subgroup}" if isinstance(getattr(arm, "subgroup", None), str) else ""
        statistics[f"Effective share of arm {arm.arm}{group}"] = arm.effective_size / max(arm.rows, 1)
        statistics[f"Truncated share of arm {arm.arm}{group}"] = arm.truncated_share
    return {name: float(value) for name, value in statistics.items() if np.isfinite(value)}


def _overlap_drift(before: dict[str, float], after: dict[str, float]) -> list[dict[str, Any]]:
    blank = {"kind": "overlap", "level": "", "difference": None, "new_rows": None}
    return [
        blank | {"name": name, "before": before[name], "after": after[name]}
        for name in after
        if name in before
    ]


def _records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """JSON has no NaN or infinity."""
    finite = table.replace([np.inf, -np.inf], np.nan)
    return finite.astype(object).where(finite.notna(), None).to_dict("records")
