"""A run's place in its study's history.

A confidence sequence holds over looks at data that only grow, under one plan. Anything else starts a new one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import pandas as pd

from halengine.cohort.cohort import Cohort
from halengine.estimation.analysis import Analysis
from halengine.inference.sequence import PLANNED_GROWTH
from halengine.pipeline.plan import Plan, schedule
from halengine.refresh.changes import RowChanges, compare_rows
from halengine.refresh.drift import covariate_drift
from halengine.refresh.gates import Endings, Reason, fewer_rows, reasons_to_hold
from halengine.results.gather import Gather
from halengine.results.manifest import Manifest, key_of
from halengine.store.base import DamagedError, Store
from halengine.store.parquet import ParquetStore

PlannedErrors = Mapping[str, dict[str, float] | None]


@dataclass(frozen=True)
class Look:
    planned_sizes: dict[str, int]
    """By analysis, for those that have a confidence sequence. They are fixed at a sequence's first look."""
    planned_std_errors: PlannedErrors = field(default_factory=dict)
    """By analysis and contrast, the standard errors that earlier looks have projected to those sizes."""
    sequence: int = 1
    number: int = 1
    reason: str = ""
    """Why this is a new sequence, or a new look at the same data, if it is."""
    unchanged: bool = False
    """The previous run had the same data and plan, so this is the same look again."""
    previous: Manifest | None = None
    changes: pd.DataFrame = field(default_factory=pd.DataFrame)
    drift: pd.DataFrame = field(default_factory=pd.DataFrame)
    doubts: list[Reason] = field(default_factory=list)
    """Why it should be held, unless it is accepted."""


def next_look(
    plan: Plan,
    cohort: Cohort,
    previous: Manifest | None,
    store: Store,
    endings: Mapping[str, Endings] | None = None,
) -> Look:
    """Where a run of this plan on this cohort stands, after the study's last published run."""
    first = Look({a.name: _planned_size(a, cohort) for a in plan.analyses if _has_sequence(a)})
    if previous is None:
        return first
    earlier, before = previous["refresh"], cohort_of(previous, store, cohort)
    look = replace(first, sequence=earlier["sequence"] + 1, previous=previous)
    if before is not None:
        rows = compare_rows(before, cohort)
        drift = covariate_drift(before, cohort, rows.added) if rows.moved else pd.DataFrame()
        look = replace(look, changes=rows.counts, drift=drift)
    if previous["plan_hash"] != plan.study.fingerprint():
        return replace(look, reason=_because("the plan has changed"))
    # Rows that are lost may come back, so a new sequence is never planned for fewer than the last.
    sizes = {
        name: max(size, earlier["planned_sizes"].get(name, 0)) for name, size in first.planned_sizes.items()
    }
    look = replace(look, planned_sizes=sizes)
    if before is None:
        doubts = fewer_rows(plan.study, max(row["n"] or 0 for row in earlier["estimates"]), len(cohort))
        cause = "the previous run's rows could not be read for comparison"
        return replace(look, doubts=doubts, reason=_because(cause))
    look = replace(look, doubts=reasons_to_hold(plan.study, before, cohort, rows, endings or {}))
    erased = before is not cohort and _had_patients_erased(previous, store)
    if cause := "a patient has been erased" * erased or _break_in_data(before, cohort, rows):
        return replace(look, reason=_because(cause))
    return replace(
        look,
        planned_sizes=first.planned_sizes | earlier["planned_sizes"],
        planned_std_errors=earlier.get("planned_std_errors", {}),
        sequence=earlier["sequence"],
        number=earlier["look"] + rows.moved,
        unchanged=not rows.moved,
    )


def cohort_of(record: Manifest, store: Store, in_hand: Cohort) -> Cohort | None:
    """A past run's rows, if the store still has them."""
    if record["cohort_hash"] == in_hand.key:
        return in_hand
    try:
        return Cohort.from_tables(store.read(key_of(record, "fuse")))
    except DamagedError:
        return None


def tuned(plan: Plan, cohort: Cohort, look: Look) -> Plan:
    """The plan with its sequential intervals held to one boundary, which each look would otherwise retune."""
    if look.unchanged and look.previous:
        return as_recorded(plan, cohort, look.previous)
    return _with_boundary(plan, cohort, look.planned_sizes, look.planned_std_errors)


def as_recorded(plan: Plan, cohort: Cohort, record: Manifest) -> Plan:
    """The plan with its confidence sequences tuned as they were in a past run."""
    errors = {keys["name"]: keys.get("planned_std_errors") for keys in record["analyses"]}
    return _with_boundary(plan, cohort, record["refresh"]["planned_sizes"], errors)


def _with_boundary(plan: Plan, cohort: Cohort, sizes: Mapping[str, int], errors: PlannedErrors) -> Plan:
    analyses = tuple(
        a.model_copy(update={"planned_size": sizes.get(a.name), "planned_std_errors": errors.get(a.name)})
        if a.interval == "sequential"
        else a
        for a in plan.analyses
    )
    if analyses == plan.analyses:
        return plan
    return Plan(plan.study, analyses, schedule([Gather(analyses=analyses)], cohort))


def _has_sequence(analysis: Analysis) -> bool:
    return analysis.allows(interval="sequential")


def _planned_size(analysis: Analysis, cohort: Cohort) -> int:
    return analysis.planned_size or PLANNED_GROWTH * analysis.inference(analysis.view(cohort)).units


def _had_patients_erased(record: Manifest, store: Store) -> bool:
    return isinstance(store, ParquetStore) and store.alteration(key_of(record, "fuse")) == "erased"


def _break_in_data(before: Cohort, after: Cohort, rows: RowChanges) -> str:
    then, now = ((c.layout.arms, [outcome.type for outcome in c.layout.outcomes]) for c in (before, after))
    if then != now:
        return "the arms or the type of an outcome have changed"
    edits = [f"{rows.total(kind):,} {kind}" for kind in ("removed", "revised") if rows.total(kind)]
    if edits:
        return f"earlier rows have changed ({' and '.join(edits)})"
    return "rows were added to earlier clusters" if rows.clusters_grew else ""


def _because(cause: str) -> str:
    return f"A new confidence sequence starts here, because {cause}."
