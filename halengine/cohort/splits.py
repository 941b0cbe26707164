"""Cross-fitting folds for a cohort, and which outcomes have too little data to be fitted on them.

Folds are shared by every outcome, so they are drawn without a look at any.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Ints
from halengine.cohort.cohort import Cohort, Layout
from halengine.cohort.screen import Columns
from halengine.errors import InputError, refuse
from halengine.learners.folds import make_folds, most_splits
from halengine.results.findings import Finding, note, warning
from halengine.spec.study import Outcome, Study

FEWEST_IN_ARM = 3
FEWEST_EVENTS = 2
FEW = 10
DOSE_GROUPS = 5
DRAWS = 50


@dataclass(frozen=True)
class Group:
    """Rows of which a fit needs some."""

    name: str
    rows: Bools
    size: int
    """In independent units: rows, or clusters."""
    unit: str
    place: str
    code: str

    @classmethod
    def of(cls, name: str, rows: Bools, columns: Columns, code: str, external: bool) -> "Group":
        clustered = "cluster" in columns
        size = int(np.count_nonzero(np.bincount(columns["cluster"][rows]) if clustered else rows))
        return cls(
            name, rows, size, "clusters" if clustered else "rows", " in the external data" * external, code
        )

    @property
    def fewest(self) -> int:
        return FEWEST_IN_ARM if self.code == "small_arm" else FEWEST_EVENTS

    @property
    def counts(self) -> bool:
        """An external arm that is too small to use is no obstacle: fusion sets it aside."""
        return not (self.place and self.code == "small_arm" and self.size < FEW)


def draw_folds(study: Study, layout: Layout, parts: list[Columns], findings: list[Finding]) -> list[Ints]:
    """Folds for each split. `parts` holds the primary rows' columns, then any external rows'."""
    arms = [
        [arm for arm in _arms(layout, part, external=bool(place)) if arm.counts]
        for place, part in enumerate(parts)
    ]
    refuse(_shortages(arms[0]))
    by_outcome = [_outcome_groups(layout, outcome, parts) for outcome in layout.outcomes]
    shortages = [_shortages(groups) for groups in by_outcome[: len(study.outcome)]]
    if all(shortages):
        refuse([shortage for listed in shortages for shortage in listed])
    findings += [
        warning(g.code, f"There are only {g.size} {g.unit} {g.name}{g.place}: intervals may mislead.")
        for groups in (arms[0], *by_outcome)
        for g in groups
        if g.size < FEW and not _shortages(groups)
    ]
    smallest = min(arms[0], key=lambda group: group.size)
    count = min(study.folds, smallest.size)
    if count < study.folds:
        reason = f"there are only {smallest.size} {smallest.unit} {smallest.name}"
        findings.append(
            note("fewer_folds", f"Cross-fitting uses {count} folds, not {study.folds}: {reason}.")
        )
    strata = [_strata(layout, part) for part in parts]
    return [
        np.concatenate(
            [
                _draw(count, (study.seed, repeat, place), strata[place], part.get("cluster"), arms[place])
                for place, part in enumerate(parts)
            ]
        )
        for repeat in range(study.repeats or most_splits(len(strata[0])))
    ]


def with_new_folds(study: Study, cohort: Cohort) -> Cohort:
    """The cohort with folds drawn afresh, as they must be once its arms or outcomes have been simulated."""
    frame = cohort.frame.drop(columns=[name for name in cohort.frame if name.startswith("fold.")])
    folds = draw_folds(study, cohort.layout, _parts(cohort), [])
    return Cohort(frame.assign(**{f"fold.{r}": labels for r, labels in enumerate(folds)}), cohort.layout)


def too_thin(cohort: Cohort, outcome: str) -> str | None:
    """Why the outcome has too few events or observed values to be estimated; None if it has enough."""
    groups = _outcome_groups(cohort.layout, cohort.outcome(outcome), _parts(cohort))
    return " ".join(_shortages(groups)) or None


def _parts(cohort: Cohort) -> list[Columns]:
    frame, read = cohort.frame, ("arm", "dose", "cluster", "outcome", "event")
    columns = {name: frame[name].to_numpy() for name in frame if name.partition(".")[0] in read}
    columns["source"] = pd.factorize(frame["source"])[0]
    populations = [rows for rows in (cohort.rows_of("primary"), cohort.rows_of("external")) if rows.any()]
    if len(populations) == 1:
        return [columns]
    return [{name: values[rows] for name, values in columns.items()} for rows in populations]


def _arms(layout: Layout, columns: Columns, *, external: bool) -> list[Group]:
    arms = {f"in the arm {label!r}": columns["arm"] == code for code, label in enumerate(layout.arms)}
    arms = arms or {"in all": np.ones(len(columns["dose"]), dtype=bool)}
    return [Group.of(name, rows, columns, "small_arm", external) for name, rows in arms.items()]


def _outcome_groups(layout: Layout, outcome: Outcome, parts: list[Columns]) -> list[Group]:
    groups = (_groups_in(layout, outcome, part, external=bool(place)) for place, part in enumerate(parts))
    return [group for found in groups for group in found if group.counts]


def _groups_in(layout: Layout, outcome: Outcome, columns: Columns, *, external: bool) -> Iterator[Group]:
    name, values = outcome.name, columns[f"outcome.{outcome.name}"]
    observed = ~np.isnan(values)
    if external and not observed.any():  # External data may lack a negative control.
        return
    for arm in _arms(layout, columns, external=external):
        if not observed[arm.rows].all():
            yield Group.of(
                f"{arm.name} with {name!r} observed", arm.rows & observed, columns, arm.code, external
            )
    if outcome.type in ("binary", "time_to_event"):
        events = values if outcome.type == "binary" else columns[f"event.{name}"]
        yield Group.of(f"with the event {name!r}", events == 1, columns, "few_events", external)
    if outcome.type == "binary":
        yield Group.of(f"without the event {name!r}", values == 0, columns, "few_events", external)


def _shortages(groups: list[Group]) -> list[str]:
    return [_too_small(group, groups) for group in groups if group.size < group.fewest]


def _too_small(group: Group, groups: list[Group]) -> str:
    kin = [g for g in groups if (g.code, g.place) == (group.code, group.place) and g is not group]
    counts = "".join(f", and {other.size:,} {other.name}" for other in kin)
    if group.size:
        need = f"Cross-fitting needs at least {group.fewest}"
    elif group.code == "small_arm":
        need = "No effect can be estimated from one arm only"
    else:
        need = "No effect can be estimated with no events, or with nothing else"
    return (
        f"Too few {group.unit}{group.place}: {group.size} {group.name}{counts}. {need}. "
        "Check how the treatment and the outcome are coded, and any filter."
    )


def _strata(layout: Layout, columns: Columns) -> Ints:
    if layout.arms:
        level = columns["arm"]
    else:
        cuts = np.quantile(columns["dose"], np.arange(1, DOSE_GROUPS) / DOSE_GROUPS, method="lower")
        level = np.searchsorted(cuts, columns["dose"])
    return level.astype(np.int64) * (columns["source"].max() + 1) + columns["source"]


def _draw(count: int, seed: tuple[int, ...], strata: Ints, clusters: Ints | None, arms: list[Group]) -> Ints:
    for draw in range(DRAWS):
        folds = make_folds(count, [*seed, draw], strata, clusters)
        gathered = [arm for arm in arms if np.ptp(folds[arm.rows]) == 0]
        if not gathered:
            return folds
    raise InputError(
        f"No split leaves every training set some of the {gathered[0].size} {gathered[0].unit} "
        f"{gathered[0].name}. Use more `folds`."
    )
