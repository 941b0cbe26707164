"""Whether people were watched for long enough to answer at the horizon: a table, refusals and findings."""

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.outcomes.risks import Risks
from halengine.estimation.weights import Weights
from halengine.nuisance.hazard import FollowUp
from halengine.results.findings import Finding, unsupported, warning

FEW = 10
"""Fewer events than this in an arm, or fewer people left at the horizon, earn a warning."""
SELDOM_WATCHED = 0.1
MOST_SELDOM_WATCHED = 0.05
"""The share of people whose chance of staying uncensored may be below `SELDOM_WATCHED` before a warning."""
NEVER_WATCHED = 0.05
MOST_NEVER_WATCHED = 0.10
"""The share of people whose chance may be below `NEVER_WATCHED` times the average, and the answer stand."""


def horizon_problems(cohort: Cohort, outcome: str) -> list[str]:
    """Reasons why nothing can be said at the outcome's horizon."""
    follow_up, counted = FollowUp.of(cohort, outcome), cohort.weights > 0
    horizon = f"The `horizon` of {outcome!r}, {follow_up.horizon:g},"
    longest = {
        label: follow_up.time[counted & (cohort.arm == arm)].max(initial=0)
        for arm, label in enumerate(cohort.layout.arms)
    }
    label = min(longest, key=lambda label: longest[label])
    if longest[label] < follow_up.horizon:
        # Rounded down, so that it is no one's own time.
        unit = 10 ** (np.floor(np.log10(longest[label] or 1)) - 1)
        return [
            f"{horizon} is beyond follow-up: no one with {cohort.layout.treatment} = {label} is still at "
            f"risk then. Choose one of at most {longest[label] // unit * unit:g}, in the units of the times."
        ]
    return []


def no_events(cohort: Cohort, outcome: str) -> str | None:
    follow_up = FollowUp.of(cohort, outcome)
    if follow_up.event[cohort.weights > 0].any():
        return None
    return (
        f"The `horizon` of {outcome!r}, {follow_up.horizon:g}, comes before any event. "
        "Choose a later one, in the units of the times."
    )


def follow_up_table(follow_up: FollowUp, weights: Weights) -> pd.DataFrame:
    """For each arm, how follow-up ended. The counts add up to `n`."""
    endings = {
        "n": np.ones(len(follow_up.time), dtype=bool),
        "events": follow_up.event,
        "competing": follow_up.competing,
        "censored": follow_up.censored,
        "event_free_at_horizon": ~follow_up.cases("any") & ~follow_up.censored,
    }
    counts = {name: weights.seen[rows].sum(axis=0) for name, rows in endings.items()}
    return pd.DataFrame({"arm": weights.group.labels(weights.cohort), **counts})


def follow_up_findings(risks: Risks, table: pd.DataFrame) -> list[Finding]:
    weights, findings = risks.weights, []
    for row, own in zip(table.to_dict("records"), risks.arms, strict=True):
        arm = f"{weights.cohort.layout.treatment} = {row['arm']}{weights.group.within}"
        if row["events"] < FEW:
            message = (
                f"Only {row['events']} people with {arm} had the event by the horizon, "
                "so intervals are rough."
            )
            findings.append(warning("few_events", message))
        if row["censored"] and row["event_free_at_horizon"] < FEW:
            message = (
                f"Only {row['event_free_at_horizon']} people with {arm} were still at risk at the horizon, "
                "so "
                "intervals may be too narrow. Choose an earlier `horizon`."
            )
            findings.append(
                (warning if row["event_free_at_horizon"] else unsupported)("few_at_risk", message)
            )
        findings += _censoring_findings(arm, weights, own.uncensored)
    return findings


def _censoring_findings(arm: str, weights: Weights, uncensored: Floats) -> list[Finding]:
    """Judge the chances of staying uncensored, as overlap is judged."""
    remedy = "Choose an earlier `horizon`."
    never = np.mean(weights.share * (uncensored < NEVER_WATCHED * uncensored[weights.group.rows].mean()))
    seldom = np.mean(weights.share * (uncensored < SELDOM_WATCHED))
    if never > MOST_NEVER_WATCHED:
        message = (
            f"With {arm}, about {never:.0%} of people have almost no chance of being followed to the "
            f"horizon. For them the result is an extrapolation. {remedy}"
        )
        return [unsupported("no_follow_up", message)]
    if seldom > MOST_SELDOM_WATCHED:
        message = (
            f"With {arm}, {seldom:.0%} of people have under a {SELDOM_WATCHED:.0%} chance of staying "
            f"uncensored to the horizon, so a few rows carry large weights. {remedy}"
        )
        return [warning("heavy_censoring", message)]
    return []
