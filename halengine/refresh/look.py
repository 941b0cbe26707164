"""A run's place in its study's history.

A confidence sequence holds over looks at data that only grow, under one plan. Anything else starts a new one.
"""

from dataclasses import dataclass, field, replace

import pandas as pd

from halengine.cohort.cohort import Cohort
from halengine.estimation.analysis import Analysis
from halengine.inference.sequence import PLANNED_GROWTH
from halengine.pipeline.plan import Plan, schedule
from halengine.refresh.changes import RowChanges, compare_rows, covariate_drift
from halengine.results.gather import Gather
from halengine.results.manifest import Manifest, key_of
from halengine.store.base import DamagedError, Store


@dataclass(frozen=True)
class Look:
    planned_sizes: dict[str, int]
    """By analysis, for those that have a confidence sequence. They are fixed at a sequence's first look."""
    sequence: int = 1
    number: int = 1
    reason: str = ""
    """Why this look began a new sequence, if it did."""
    unchanged: bool = False
    """The previous run had the same data and plan, so this is the same look again."""
    previous: Manifest | None = None
    changes: pd.DataFrame = field(default_factory=pd.DataFrame)
    drift: pd.DataFrame = field(default_factory=pd.DataFrame)


def next_look(plan: Plan, cohort: Cohort, previous: Manifest | None, store: Store) -> Look:
    """Where a run of this plan on this cohort stands, after the study's previous run."""
    first = Look({a.name: _planned_size(a, cohort) for a in plan.analyses if _has_sequence(a)})
    if previous is None:
        return first
    earlier = previous["refresh"]
    restart = replace(first, sequence=earlier["sequence"] + 1, previous=previous)
    try:
        same = previous["cohort_hash"] == cohort.key
        before = cohort if same else Cohort.from_tables(store.read(key_of(previous, "fuse")))
    except DamagedError:
        return replace(restart, reason=_because("the previous run's rows could not be read for comparison"))
    rows = compare_rows(before, cohort)
    moved = any(rows.total(kind) for kind in ("added", "removed", "revised"))
    drift = covariate_drift(before, cohort, rows.added) if moved else pd.DataFrame()
    restart = replace(restart, changes=rows.counts, drift=drift)
    if previous["plan_hash"] != plan.study.fingerprint():
        return replace(restart, reason=_because("the plan has changed"))
    if cause := _break_in_data(before, cohort, rows):
        return replace(restart, reason=_because(cause))
    return replace(
        restart,
        planned_sizes=first.planned_sizes | earlier["planned_sizes"],
        sequence=earlier["sequence"],
        number=earlier["look"] + moved,
        unchanged=not moved,
    )


def with_planned_sizes(plan: Plan, cohort: Cohort, sizes: dict[str, int]) -> Plan:
    """Hold sequential intervals to these sizes. Left alone, they would be tuned afresh at every look."""
    analyses = tuple(
        a.model_copy(update={"planned_size": sizes[a.name]}) if a.interval == "sequential" else a
        for a in plan.analyses
    )
    if analyses == plan.analyses:
        return plan
    return Plan(plan.study, analyses, schedule([Gather(analyses=analyses)], cohort))


def as_recorded(plan: Plan, cohort: Cohort, record: Manifest) -> Plan:
    """The plan with its confidence sequences tuned as they were in a past run."""
    return with_planned_sizes(plan, cohort, record["refresh"]["planned_sizes"])


def _has_sequence(analysis: Analysis) -> bool:
    return analysis.allows(interval="sequential")


def _planned_size(analysis: Analysis, cohort: Cohort) -> int:
    return analysis.planned_size or PLANNED_GROWTH * analysis.inference(analysis.view(cohort)).units


def _break_in_data(before: Cohort, after: Cohort, rows: RowChanges) -> str:
    if before.layout != after.layout:
        return "the arms or the type of an outcome have changed"
    edits = [f"{rows.total(kind):,} {kind}" for kind in ("removed", "revised") if rows.total(kind)]
    if edits:
        return f"earlier rows have changed ({' and '.join(edits)})"
    return "rows were added to earlier clusters" if rows.clusters_grew else ""


def _because(cause: str) -> str:
    return f"A new confidence sequence starts here, because {cause}."
