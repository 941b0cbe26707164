"""Long rows put in order: which row describes each patient in each period."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cells import Cells
from halengine.cohort.people import order_by_id
from halengine.cohort.precision import without_roundoff
from halengine.cohort.source import Source
from halengine.errors import InputError, refuse
from halengine.spec.periods import StartStop, clock_columns

MOST_PERIODS = 100
NO_ROW = -1


@dataclass(frozen=True)
class Timeline:
    source: Source
    """With every row in use, by patient and then by time."""
    patient: Ints
    """Each row's, from 0."""
    periods: Floats
    """Their values, up to the last horizon."""
    ends_in: Ints
    """The period in which each row ends, from 0. It may lie beyond `periods`."""
    places: Ints
    """Patients by periods: the row in force at the period's start, or `NO_ROW`."""

    @classmethod
    def read(cls, given: Source) -> Self:
        """It leaves `given` with each patient's first row, and with patients as its exclusions."""
        study, source = given.study, copy(given)
        ids = order_by_id(source, str(study.id), may_repeat=True)
        clock = [_read_times(source, name) for name in clock_columns(study)]
        refuse(source.problems)
        patient = pd.factorize(ids)[0]
        order = np.lexsort([*clock[::-1], patient])
        source.rows, patient, clock = source.rows[order], patient[order], [own[order] for own in clock]
        given.rows = source.rows[_is_first(patient)]
        given.exclusions = _patients_left_out(source, clock[0])
        if isinstance(study.period, StartStop):
            return cls(source, patient, *_cut(source, study.period, patient, *clock))
        return cls(source, patient, *_placed(source, patient, clock[0]))

    @cached_property
    def is_first(self) -> Bools:
        return _is_first(self.patient)

    @cached_property
    def is_last(self) -> Bools:
        return np.roll(self.is_first, -1)

    def spread(self, values: Floats | Ints, absent: float) -> Floats:
        """A value for each row, as patients by periods."""
        return np.where(self.places == NO_ROW, absent, values[self.places])


def _is_first(patient: Ints) -> Bools:
    return np.diff(patient, prepend=-1) > 0


def _read_times(source: Source, name: str) -> Floats:
    times = source.numbers(name, required=True)
    if source.cells(name).dates:
        remedy = f"Give the time since follow-up began, as in {source.advice.for_elapsed}"
        source.complain(name, ~np.isnan(times), "there are dates where a period is needed", remedy)
    return without_roundoff(times)


def _placed(source: Source, patient: Ints, times: Floats) -> tuple[Floats, Ints, Ints]:
    """For rows that each are one period."""
    name, first = str(source.study.period), _is_first(patient)
    values, index = np.unique(times, return_inverse=True)
    step = np.where(first, 1, np.diff(index, prepend=0))
    remedy = "Keep one row for each patient and period"
    source.complain(name, (step == 0) | np.roll(step == 0, -1), "there are duplicate periods", remedy)
    remedy = "Count periods from each patient's own time zero, and give everyone a row for the first"
    source.complain(name, first & (index > 0), "the patient's rows start after the first period", remedy)
    periods = _up_to_horizons(source, values)
    if any(outcome.type == "time_to_event" for outcome in source.study.outcomes):
        problem = "the period before this row is missing, and a time to event needs every one"
        remedy = "Add its row, with the treatment taken and any covariate that was not measured left blank"
        source.complain(name, (step > 1) & (index < len(periods)), problem, remedy)
    refuse(source.problems)
    places, kept = np.full((patient[-1] + 1, len(periods)), NO_ROW), np.flatnonzero(index < len(periods))
    places[patient[kept], index[kept]] = kept
    return periods, index, places


def _cut(
    source: Source, clock: StartStop, patient: Ints, start: Floats, stop: Floats
) -> tuple[Floats, Ints, Ints]:
    """For start-stop rows. A change within a period takes effect in the next, so it never precedes a row."""
    first, problem = _is_first(patient), "the row does not start where the patient's last one stopped"
    source.complain(clock.stop, stop <= start, "the row stops no later than it starts", "Correct it")
    remedy = "Count time from each patient's own time zero"
    source.complain(clock.start, first & (start != 0), "the patient's first row does not start at 0", remedy)
    remedy = "Let each patient's rows follow one another, with no gap or overlap"
    source.complain(clock.start, ~first & (start != np.roll(stop, 1)), problem, remedy)
    begins, ends = (np.ceil(without_roundoff(own / clock.length)).astype(int) for own in (start, stop))
    count = np.clip(ends.max(), 1, 1000 * MOST_PERIODS)
    periods = _up_to_horizons(source, without_roundoff(clock.length * np.arange(1.0, count + 1)))
    refuse(source.problems)
    places = np.full((patient[-1] + 1, len(periods)), NO_ROW)
    for period in range(len(periods)):
        rows = np.flatnonzero((begins <= period) & (period < ends))
        places[patient[rows], period] = rows
    return periods, ends - 1, places


def _up_to_horizons(source: Source, values: Floats) -> Floats:
    study = source.study
    horizons = without_roundoff(np.array([outcome.horizon for outcome in study.outcomes], dtype=float))
    periods = values[values <= horizons.max()]
    if len(periods) > MOST_PERIODS:
        raise InputError(
            f"There are {len(periods):,} periods up to the horizon, and the limit is {MOST_PERIODS}. "
            "Use longer periods, which are the same for every patient."
        )
    meaning = "a multiple of `length`" if isinstance(study.period, StartStop) else "a value of `period`"
    source.problems += [
        f"The `horizon` of {outcome.name!r}, {horizon:g}, is not a period that anyone reached. Give {meaning}"
        + (f", such as {earlier[-1]:g}." if len(earlier := values[values < horizon]) else ".")
        for outcome, horizon in zip(study.outcomes, horizons, strict=True)
        if horizon not in values
    ]
    return periods


def _patients_left_out(source: Source, times: Floats) -> list[tuple[str, str, Ints]]:
    """Each by their first row. A filter may also drop whole periods, and rows that cannot be analysed."""
    if not source.exclusions:
        return []
    study, name = source.study, clock_columns(source.study)[0]
    who = pd.factorize(source.column(str(study.id)), use_na_sentinel=False)[0]
    when = without_roundoff(Cells.of(source.column(name)).numbers)
    out = np.concatenate([rows for _, _, rows in source.exclusions])
    out = out[np.argsort(when[out], kind="stable")]
    stays = np.isin(who[out], who[source.rows])

    def blank(column: str | None) -> Bools:
        return Cells.of(source.column(str(column)), out).missing

    unusable = blank(study.treatment.column) | np.all([blank(own.column) for own in study.outcomes], axis=0)
    partial = copy(source)
    partial.rows = out
    remedy = (
        "Choosing rows by how patients fared biases the result. Decide eligibility by columns that are "
        "the same in all of a patient's rows, and leave stopping treatment to `adherence`"
    )
    chosen = stays & ~unusable & (np.isin(when[out], times) | isinstance(study.period, StartStop))
    partial.complain(name, chosen, "the row is left out, and others of the same patient are not", remedy)
    firsts = out[~stays][np.unique(who[out[~stays]], return_index=True)[1]]
    counted = [(step, reason, rows[np.isin(rows, firsts)]) for step, reason, rows in source.exclusions]
    return [exclusion for exclusion in counted if len(exclusion[2])]
