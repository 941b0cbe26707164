"""Which external rows are fused with the trial."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Tables
from halengine.cohort.cohort import Cohort
from halengine.nuisance.donor import Donor
from halengine.nuisance.hazard import CASES_PER_PERIOD, FollowUp
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import findings_table, warning

FEWEST_IN_ARM = 20
"""Observed outcomes that a source needs in an arm for that arm to be used."""
FEWEST_CLUSTERS = 5
FEWEST_EVENTS = 5


class Screening(Step):
    """Gives `findings`: why external rows were set aside."""

    stage = "target"

    outcome: str

    def label(self, cohort: Cohort) -> str:
        return f"screen external {self.outcome}"

    def view(self, cohort: Cohort) -> Cohort:
        outcome = [f"outcome.{self.outcome}", f"event.{self.outcome}"]
        return cohort.select(["source", "external", "arm", "weight", "cluster", *outcome])

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        screened = list(_screen(cohort, self.outcome))
        findings = [warning("external_rows_unused", reason) for _, reasons in screened for reason in reasons]
        if not any(donor.arms for donor, _ in screened):
            message = f"No external rows can be used for {self.outcome!r}, so this is the trial-only result."
            findings.append(warning("no_external_data", message))
        return {"findings": findings_table(findings)}


def find_donors(cohort: Cohort, outcome: str | None) -> tuple[Donor, ...]:
    """A donor for each external source with enough to learn from. With no `outcome`, every row counts."""
    return tuple(donor for donor, _ in _screen(cohort, outcome) if donor.arms)


def pool(donors: tuple[Donor, ...]) -> Donor:
    arms = sorted({arm for donor in donors for arm in donor.arms})
    return Donor(sources=tuple(source for donor in donors for source in donor.sources), arms=tuple(arms))


def _screen(cohort: Cohort, outcome: str | None) -> Iterator[tuple[Donor, list[str]]]:
    """Each external source as a donor, perhaps of no arms, with the reasons for what it lacks."""
    external = cohort.rows_of("external") & (cohort.layout.target is None)
    counted = (cohort.weights > 0) & (True if outcome is None else ~np.isnan(cohort.y(outcome)))
    for source in pd.unique(cohort.frame["source"][external]):
        rows, arms, reasons = (cohort.frame["source"] == source).to_numpy(), [], []
        for arm in np.flatnonzero(np.bincount(cohort.arm[rows])).tolist():
            if lack := _shortage(cohort, outcome, rows & counted & (cohort.arm == arm)):
                label = cohort.layout.arms[arm]
                reasons.append(f"Arm {label!r} of {source!r} is not used for {outcome!r}: it has {lack}.")
            else:
                arms.append(arm)
        if arms and outcome and not _varies(cohort, outcome, rows & counted & np.isin(cohort.arm, arms)):
            arms = []
            reasons.append(
                f"{source!r} is not used for {outcome!r}: it has too few events or distinct values."
            )
        yield Donor(sources=(source,), arms=tuple(arms)), reasons


def _shortage(cohort: Cohort, outcome: str | None, rows: Bools) -> str | None:
    if (count := int(rows.sum())) < FEWEST_IN_ARM:
        return f"{count} observed outcomes, and needs {FEWEST_IN_ARM}"
    if cohort.clusters is not None and (count := len(np.unique(cohort.clusters[rows]))) < FEWEST_CLUSTERS:
        return f"{count} clusters, and needs {FEWEST_CLUSTERS}"
    if outcome and cohort.outcome(outcome).type == "time_to_event":
        follow_up = FollowUp.of(cohort, outcome, rows)
        if (
            follow_up.censored.any()
            and (count := int(np.sum(follow_up.time >= follow_up.horizon))) < FEWEST_EVENTS
        ):
            return f"{count} patients followed to the horizon, and needs {FEWEST_EVENTS}"
    return None


def _varies(cohort: Cohort, outcome: str, rows: Bools) -> bool:
    if cohort.outcome(outcome).type == "time_to_event":
        return bool(FollowUp.of(cohort, outcome, rows).event.sum() >= CASES_PER_PERIOD)
    y = cohort.y(outcome)[rows]
    return bool(min(np.sum(y > y.min()), np.sum(y < y.max())) >= FEWEST_EVENTS)
