"""Cross-fitting folds for a cohort, drawn so that every training set can be fitted."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Ints
from halengine.cohort.cohort import Cohort, Layout
from halengine.cohort.screen import Columns
from halengine.errors import InputError, refuse
from halengine.learners.folds import default_repeats, make_folds
from halengine.results.findings import Finding, note, warning
from halengine.spec.study import Outcome, Study

FEWEST_IN_ARM = 3
FEWEST_EVENTS = 2
FEW = 10
DOSE_GROUPS = 5
OUTCOMES_STRATIFIED = 8
DRAWS = 50


@dataclass(frozen=True)
class Group:
    """Rows of which every training set needs some."""

    name: str
    rows: Bools
    size: int
    """In independent units: rows, or clusters."""
    fewest: int
    code: str
    limits_folds: bool = True


def draw_folds(study: Study, layout: Layout, parts: list[Columns], findings: list[Finding]) -> list[Ints]:
    """Folds for each repeat. `parts` holds the primary rows' columns, then any external rows'."""
    groups = [list(_groups(study, layout, part, external=bool(place))) for place, part in enumerate(parts)]
    # An external arm that is too small to use is no obstacle: fusion sets it aside.
    groups[1:] = [[g for g in part if g.code != "small_arm" or g.size >= FEW] for part in groups[1:]]
    unit = "clusters" if study.cluster else "rows"
    for place, part in enumerate(groups):
        _check_sizes(part, unit, " in the external data" if place else "", findings)
    smallest = min((group for group in groups[0] if group.limits_folds), key=lambda group: group.size)
    count = min(study.folds, max(smallest.size, FEWEST_IN_ARM))
    if count < study.folds:
        reason = f"there are only {smallest.size} {unit} {smallest.name}"
        findings.append(
            note("fewer_folds", f"Cross-fitting uses {count} folds, not {study.folds}: {reason}.")
        )
    randomised = bool(study.trial or study.treatment.probability)
    strata = [_strata(study, layout, part) for part in parts]
    return [
        np.concatenate(
            [
                _draw(count, (study.seed, repeat, place), strata[place], part.get("cluster"), groups[place])
                for place, part in enumerate(parts)
            ]
        )
        for repeat in range(study.repeats or default_repeats(len(strata[0]), randomised=randomised))
    ]


def with_new_folds(study: Study, cohort: Cohort) -> Cohort:
    """The cohort with folds drawn afresh, as they must be once its arms or outcomes have been simulated."""
    frame = cohort.frame.drop(columns=[name for name in cohort.frame if name.startswith("fold.")])
    read = ("arm", "dose", "cluster", "outcome", "event")
    columns = {name: frame[name].to_numpy() for name in frame if name.partition(".")[0] in read}
    columns["source"] = pd.factorize(frame["source"])[0]
    populations = [rows for rows in (cohort.rows_of("primary"), cohort.rows_of("external")) if rows.any()]
    parts: list[Columns] = [{name: values[rows] for name, values in columns.items()} for rows in populations]
    folds = draw_folds(study, cohort.layout, parts, [])
    return Cohort(frame.assign(**{f"fold.{r}": labels for r, labels in enumerate(folds)}), cohort.layout)


def _events(outcome: Outcome, columns: Columns) -> np.ndarray | None:
    prefix = {"binary": "outcome", "time_to_event": "event"}.get(str(outcome.type))
    return columns[f"{prefix}.{outcome.name}"] if prefix else None


def _groups(study: Study, layout: Layout, columns: Columns, *, external: bool) -> Iterator[Group]:
    def group(name: str, rows: Bools, fewest: int, code: str, limits_folds: bool = True) -> Group:
        size = np.count_nonzero(np.bincount(columns["cluster"][rows]) if study.cluster else rows)
        return Group(name, rows, int(size), fewest, code, limits_folds)

    arms = {f"in the arm {label!r}": columns["arm"] == code for code, label in enumerate(layout.arms)}
    arms = arms or {"in all": np.ones(len(columns["dose"]), dtype=bool)}
    outcomes = list(layout.outcomes)
    if external:  # External data may lack a negative control.
        lacking = [o for o in outcomes[len(study.outcome) :] if np.isnan(columns[f"outcome.{o.name}"]).all()]
        outcomes = [outcome for outcome in outcomes if outcome not in lacking]
    for name, rows in arms.items():
        yield group(name, rows, FEWEST_IN_ARM, "small_arm")
        for outcome in outcomes:
            seen = rows & ~np.isnan(columns[f"outcome.{outcome.name}"])
            if (seen != rows).any():
                yield group(f"{name} with {outcome.name!r} observed", seen, FEWEST_IN_ARM, "small_arm", False)
    for place, outcome in enumerate(outcomes):
        if (events := _events(outcome, columns)) is not None:
            limits = place < len(study.outcome)
            yield group(f"with the event {outcome.name!r}", events == 1, FEWEST_EVENTS, "few_events", limits)
            if outcome.type == "binary":
                name = f"without the event {outcome.name!r}"
                yield group(name, events == 0, FEWEST_EVENTS, "few_events", limits)


def _check_sizes(groups: list[Group], unit: str, place: str, findings: list[Finding]) -> None:
    refuse([_too_small(group, groups, unit, place) for group in groups if group.size < group.fewest])
    findings += [
        warning(group.code, f"There are only {group.size} {unit} {group.name}{place}: intervals may mislead.")
        for group in groups
        if group.size < FEW
    ]


def _too_small(group: Group, groups: list[Group], unit: str, place: str) -> str:
    kin = [
        other for other in groups if other.code == group.code and other.limits_folds and other is not group
    ]
    counts = "".join(f", and {other.size:,} {other.name}" for other in kin)
    if group.size:
        need = f"Cross-fitting needs at least {group.fewest}"
    elif group.code == "small_arm":
        need = "No effect can be estimated from one arm only"
    else:
        need = "No effect can be estimated with no events, or with nothing else"
    return (
        f"Too few {unit}{place}: {group.size} {group.name}{counts}. {need}. "
        "Check how the treatment and the outcome are coded, and any `where`."
    )


def _strata(study: Study, layout: Layout, columns: Columns) -> Ints:
    if layout.arms:
        level = columns["arm"]
    else:
        cuts = np.quantile(columns["dose"], np.arange(1, DOSE_GROUPS) / DOSE_GROUPS, method="lower")
        level = np.searchsorted(cuts, columns["dose"])
    strata = level.astype(np.int64)
    for outcome in layout.outcomes[: min(len(study.outcome), OUTCOMES_STRATIFIED)]:
        if (events := _events(outcome, columns)) is not None:
            # Alternate strata run backwards, which puts two arms' events side by side as they are dealt.
            strata = 2 * strata + ((events == 1) ^ (strata % 2 == 1))
    return strata * (columns["source"].max() + 1) + columns["source"]


def _draw(
    count: int, seed: tuple[int, ...], strata: Ints, clusters: Ints | None, groups: list[Group]
) -> Ints:
    for draw in range(DRAWS):
        folds = make_folds(count, [*seed, draw], strata, clusters)
        gathered = [group for group in groups if np.ptp(folds[group.rows]) == 0]
        if not gathered:
            return folds
    raise InputError(
        f"No split leaves every training set some of the {gathered[0].size} units {gathered[0].name}. "
        "Use more `folds`, or fewer outcomes in one study."
    )
