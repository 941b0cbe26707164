"""A study's long rows as further columns of a cohort that has one row for each patient.

| Column | Holds, for the period at place `t` from 0 |
|---|---|
| `period.<t>.arm` | The arm; one more than the last for another treatment, and -1 where there is no row |
| `period.<t>.covariate.<name>` | A time-varying covariate. Its first value is also `covariate.<name>` |
| `period.<t>.rule.<column>` | The arm that a rule gives |
| `visit.<outcome>.<t>` | A measured outcome. `outcome.<name>` is that at the horizon |

For a time to event, `outcome.<name>` is the patient's last period and `event.<name>` says how it ended.
"""

from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cells import fold
from halengine.cohort.cohort import Layout
from halengine.cohort.covariates import read_covariate
from halengine.cohort.outcomes import CENSORED, read_outcome, read_status, settle_type
from halengine.cohort.precision import without_roundoff
from halengine.cohort.screen import Columns
from halengine.cohort.source import Source
from halengine.cohort.splits import FEW
from halengine.cohort.timeline import NO_ROW, Timeline
from halengine.cohort.treatment import NO_ARM, arm_labels, match_arms, read_arms
from halengine.errors import InputError, refuse
from halengine.results.findings import note, warning
from halengine.spec.periods import StartStop, clock_columns, rule_columns
from halengine.spec.study import Outcome

FEWEST_FINAL_EVENTS = 5


@dataclass(frozen=True)
class Periods:
    layout: dict[str, Any]
    """What the cohort's layout says of them."""
    outcomes: tuple[Outcome, ...]
    """With their types settled."""
    columns: Columns
    """The outcomes', and those of each period."""
    first_values: Columns
    """The time-varying covariates in the first period."""

    @classmethod
    def read(cls, given: Source, settled: tuple[Outcome, ...] | None = None) -> Self:
        """It leaves the source with each patient's first row, from which the rest of the cohort is read.

        An external source takes the outcomes as they were `settled` for the trial.
        """
        if given.study.design or given.study.target:
            key = "design" if given.study.design else "target"
            raise InputError(
                f"A study with `period` cannot have a `{key}`. Remove it, and the other sources."
            )
        timeline = Timeline.read(given)
        source, study = timeline.source, timeline.source.study
        outcomes = settled or tuple(_settled(timeline, outcome) for outcome in study.outcomes)
        _check_fixed(timeline)
        varying = {
            name: read_covariate([source], name, name in study.categorical) for name in study.time_varying
        }
        results = {outcome.name: _read_results(source, outcome) for outcome in outcomes}
        _check_endings(timeline, outcomes, results)
        arm = _read_arms(timeline)
        blank = _is_blank(timeline, arm, outcomes, results, varying)
        source.require(study.treatment.column, (arm == NO_ARM) & ~blank)
        rules = {name: _read_rule(source, name, blank) for name in rule_columns(study)}
        refuse(source.problems)

        timeline.places[blank[timeline.places] | _barely_begun(timeline, results)] = NO_ROW
        taken = timeline.spread(arm, NO_ARM).astype(np.int16)
        columns = _by_period(taken, "period", ".arm")
        for name, wanted in rules.items():
            columns |= _by_period(timeline.spread(wanted, NO_ARM).astype(np.int16), "period", f".rule.{name}")
        for name, values in varying.items():
            for t, places in enumerate(timeline.places.T):
                columns[f"period.{t}.covariate.{name}"] = pd.api.extensions.take(
                    values, places, allow_fill=True
                )
        for outcome in outcomes:
            columns |= _outcome_columns(timeline, outcome, results[outcome.name])
        first_values = {name: columns[f"period.0.covariate.{name}"] for name in varying}
        layout: dict[str, Any] = {
            "period": clock_columns(study)[-1],
            "periods": tuple(timeline.periods.tolist()),
        }
        layout["switches"] = bool(((taken != taken[:, :1]) & (taken != NO_ARM)).any())
        return cls(layout, outcomes, columns, first_values)

    def of_external(self, source: Source) -> Columns:
        """An external source lends its outcomes at the horizon. In the trial's periods it has no rows."""
        own = Periods.read(source, self.outcomes).columns if len(source) else {}
        nowhere = np.full(len(source), NO_ROW)
        return {
            name: own[name]
            if own and name.startswith(("outcome.", "event."))
            else pd.api.extensions.take(
                values, nowhere, allow_fill=True, fill_value=NO_ARM if values.dtype.kind == "i" else None
            )
            for name, values in self.columns.items()
        }


def for_folds(layout: Layout, populations: list[Columns]) -> list[Columns]:
    """Where almost no one starts in an arm, as with a transplant, folds are balanced on the arm reached."""
    if not layout.periods:
        return populations
    (columns, *external), count = populations, len(layout.arms)
    if np.bincount(columns["arm"], minlength=count).min() >= FEW:
        return populations
    taken = np.column_stack([columns[f"period.{t}.arm"] for t in range(len(layout.periods))])
    reached = np.where(taken < count, taken, 0).max(axis=1)
    is_better = (
        np.bincount(reached, minlength=count).min() > np.bincount(columns["arm"], minlength=count).min()
    )
    return [{**columns, "arm": reached}, *external] if is_better else populations


def _by_period(matrix: Floats | Ints, prefix: str, suffix: str = "") -> dict[str, Any]:
    return {f"{prefix}.{t}{suffix}": column.copy() for t, column in enumerate(matrix.T)}


def _settled(timeline: Timeline, outcome: Outcome) -> Outcome:
    source, name = timeline.source, str(outcome.column)
    settled = settle_type(outcome, source)
    if outcome.type is None and settled.type == "binary":
        happened = _read_results(source, settled) == 1
        early = happened & (timeline.ends_in < len(timeline.periods) - 1)
        if early.sum() >= FEWEST_FINAL_EVENTS and timeline.is_last[happened].all():
            remedy = 'Give the outcome type = "time_to_event" or, if it is a state at a visit, "binary"'
            source.complain(name, early, "a patient's rows always end with this event", remedy)
    horizon = float(without_roundoff(np.array([outcome.horizon]))[0])
    event = outcome.event or ((1,) if outcome.type == "time_to_event" else None)
    return settled.model_copy(update={"horizon": horizon, "event": event})


def _read_results(source: Source, outcome: Outcome) -> Floats:
    """Each row's outcome, or how it ended."""
    if outcome.type == "time_to_event":
        return read_status(source, str(outcome.column), outcome)
    return read_outcome(source, outcome)[f"outcome.{outcome.name}"]


def _check_fixed(timeline: Timeline) -> None:
    """A later row may leave a baseline value blank, and may not contradict it."""
    source, study = timeline.source, timeline.source.study
    chances = [name for name in study.treatment.probability if isinstance(name, str)]
    remedies = dict.fromkeys(
        filter(None, [study.weights, study.cluster, *chances, *study.treatment.strata]),
        "Give each patient their first row's value",
    ) | dict.fromkeys(study.covariates, "Correct it, or move the column from `covariates` to `time_varying`")
    for name, remedy in remedies.items():
        cells = source.cells(name)
        values = cells.numbers
        if cells.text.any():
            codes, labels = cells.labelled()
            values = np.where(cells.missing, np.nan, pd.factorize(np.array([*map(fold, labels)]))[0][codes])
        first = pd.Series(values).groupby(timeline.patient).transform("first").to_numpy()
        changed = np.abs(values - first) > 0
        source.complain(name, changed, "a baseline value changes within a patient", remedy)


def _check_endings(timeline: Timeline, outcomes: tuple[Outcome, ...], results: dict[str, Floats]) -> None:
    """Rows may go on after an event only while another outcome needs them."""
    if all(outcome.type == "time_to_event" for outcome in outcomes):
        over = np.all([_earlier(timeline, own != CENSORED) for own in results.values()], axis=0)
        remedy = "End each patient's rows with the period of the event"
        timeline.source.complain(str(outcomes[0].column), over, "there are rows after an event", remedy)


def _earlier(timeline: Timeline, marked: Bools) -> Bools:
    """Whether an earlier row of the same patient is marked."""
    before: Ints = np.cumsum(marked) - marked
    return before > before[timeline.is_first][timeline.patient]


def _read_arms(timeline: Timeline) -> Ints:
    """Where the arms are named, a later row may hold any other treatment, or none of them."""
    source, treatment = timeline.source, timeline.source.study.treatment
    cells = source.cells(treatment.column)
    arm = match_arms(cells, treatment)
    other = (arm == NO_ARM) & ~cells.missing
    if other.any() and (treatment.control is None or other[timeline.is_first].any()):
        strict = copy(source)
        strict.rows = source.rows[~cells.missing & (timeline.is_first | (treatment.control is None))]
        read_arms(strict, treatment)
    elif other.any():
        message = (
            f"{source.locate(treatment.column, other)}: the study names no arm for "
            f"{source.name_values(cells, other)}. These rows count as having left the patient's arm."
        )
        source.findings.append(warning("other_treatment", message))
    return np.where(other, len(arm_labels(treatment)), arm)


def _read_rule(source: Source, name: str, blank: Bools) -> Ints:
    cells = source.cells(name)
    arm = match_arms(cells, source.study.treatment)
    source.require(name, cells.missing & (arm == NO_ARM) & ~blank)
    remedy = "Code the rule as the treatment is coded"
    source.complain(name, ~cells.missing & (arm == NO_ARM), "the rule names no arm of the study", remedy)
    return arm


def _is_blank(
    timeline: Timeline,
    arm: Ints,
    outcomes: tuple[Outcome, ...],
    results: dict[str, Floats],
    varying: dict[str, Any],
) -> Bools:
    """Rows that only hold the place of a visit that did not happen. They count as absent."""
    if any(outcome.type == "time_to_event" for outcome in outcomes):
        return np.zeros(len(arm), dtype=bool)
    unmeasured = np.all([np.isnan(values) for values in results.values()], axis=0)
    was_due = np.isin(timeline.ends_in, timeline.ends_in[~unmeasured])
    no_news = (arm == NO_ARM) | ((arm == np.roll(arm, 1)) & was_due)
    gaps = [pd.isna(values) for values in varying.values()]
    return np.all([unmeasured, no_news, ~timeline.is_first, *gaps], axis=0)


def _barely_begun(timeline: Timeline, results: dict[str, Floats]) -> Bools:
    """Of start-stop rows: the last period of someone censored in its first half, as in a life table."""
    clock, period = timeline.source.study.period, np.arange(len(timeline.periods))
    if not isinstance(clock, StartStop):
        return np.zeros(timeline.places.shape, dtype=bool)
    last = timeline.is_last
    stop = without_roundoff(timeline.source.cells(clock.stop).numbers[last] / clock.length)
    eventful = np.any([own != CENSORED for own in results.values()], axis=0)
    eventful &= timeline.ends_in == timeline.ends_in[last][timeline.patient]
    quiet = np.bincount(timeline.patient, eventful) == 0
    return quiet[:, None] & (period > 0) & (stop[:, None] < period + 0.5)


def _outcome_columns(timeline: Timeline, outcome: Outcome, results: Floats) -> dict[str, Any]:
    name, horizon = outcome.name, timeline.periods.tolist().index(outcome.horizon)
    if outcome.type != "time_to_event":
        visits = timeline.spread(results, np.nan)[:, : horizon + 1]
        if horizon and timeline.periods[0] <= 0 and not np.isnan(visits[:, 0]).all():
            message = (
                f"{name!r} in period {timeline.periods[0]:g} is read as following that period's treatment. "
                "If it was measured before, also give it as a column of its own in `covariates`."
            )
            timeline.source.findings.append(note("outcome_at_baseline", message))
        return {f"outcome.{name}": visits[:, -1].copy()} | _by_period(visits, f"visit.{name}")
    last = np.minimum((timeline.places != NO_ROW).sum(axis=1) - 1, horizon)
    status = np.full(len(last), float(CENSORED))
    ended = results != CENSORED
    rows = np.flatnonzero(ended & ~_earlier(timeline, ended) & (timeline.ends_in <= horizon))
    last[timeline.patient[rows]], status[timeline.patient[rows]] = timeline.ends_in[rows], results[rows]
    return {f"outcome.{name}": timeline.periods[last], f"event.{name}": status}
