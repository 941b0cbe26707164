"""Whether people were watched for long enough to answer at the horizon: a table, refusals and findings."""

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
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
    if not follow_up.event[counted].any():
        return [f"{horizon} comes before any event. Choose a later one, in the units of the times."]
    return []


def follow_up_table(cohort: Cohort, outcome: str) -> pd.DataFrame:
    """For each arm, how follow-up ended. The three counts add up to `n`."""
    follow_up, count = FollowUp.of(cohort, outcome), len(cohort.layout.arms)
    endings = {
        "n": np.ones(len(cohort), dtype=bool),
        "events": follow_up.event,
        "censored": follow_up.censored,
        "event_free_at_horizon": ~follow_up.event & ~follow_up.censored,
    }
    counts = {name: np.bincount(cohort.arm[rows], minlength=count) for name, rows in endings.items()}
    return pd.DataFrame({"arm": cohort.layout.arms, **counts})


def follow_up_findings(cohort: Cohort, table: pd.DataFrame) -> list[Finding]:
    findings = []
    for row in table.to_dict("records"):
        arm = f"{cohort.layout.treatment} = {row['arm']}"
        if row["events"] < FEW:
            message = f"Only {row['events']} with {arm} had the event by the horizon, so intervals are rough."
            findings.append(warning("few_events", message))
        if row["censored"] and row["event_free_at_horizon"] < FEW:
            message = (
                f"Only {row['event_free_at_horizon']} with {arm} were still at risk at the horizon, so "
                "intervals may be too narrow. Choose an earlier `horizon`."
            )
            findings.append(warning("few_at_risk", message))
    return findings


def censoring_findings(cohort: Cohort, arm: int, watched: Floats) -> list[Finding]:
    """Judge the chances of staying uncensored, as overlap is judged."""
    label, remedy = f"{cohort.layout.treatment} = {cohort.layout.arms[arm]}", "Choose an earlier `horizon`."
    never = np.mean(cohort.weights * (watched < NEVER_WATCHED * watched.mean()))
    seldom = np.mean(cohort.weights * (watched < SELDOM_WATCHED))
    if never > MOST_NEVER_WATCHED:
        message = (
            f"With {label}, about {never:.0%} of people have almost no chance of being followed to the "
            f"horizon. For them the result is an extrapolation. {remedy}"
        )
        return [unsupported("no_follow_up", message)]
    if seldom > MOST_SELDOM_WATCHED:
        message = (
            f"With {label}, {seldom:.0%} of people have under a {SELDOM_WATCHED:.0%} chance of staying "
            f"uncensored to the horizon, so a few rows carry large weights. {remedy}"
        )
        return [warning("heavy_censoring", message)]
    return []
