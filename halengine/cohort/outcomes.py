"""Outcomes: their type, and their values as numbers."""

import numpy as np

from halengine.arrays import Floats
from halengine.cohort.cells import Cells, as_text
from halengine.cohort.screen import likely_missing_codes
from halengine.cohort.source import Source, name_labels
from halengine.errors import did_you_mean
from halengine.spec.study import Label, Outcome


def settle_type(outcome: Outcome, primary: Source) -> Outcome:
    """The outcome with its `type`, judged where need be from the trial or the only source."""
    if outcome.column is None:
        return outcome.model_copy(update={"type": "time_to_event"})
    if outcome.type is not None:
        return outcome
    binary = outcome.event is not None
    if not binary and outcome.bounds is None:
        cells = primary.cells(outcome.column)
        numbers = cells.numbers[~np.isnan(cells.numbers)]
        binary = bool(((numbers == 0) | (numbers == 1)).all())
    return outcome.model_copy(update={"type": "binary" if binary else "continuous"})


def read_outcome(source: Source, outcome: Outcome) -> dict[str, Floats]:
    """The cohort's columns for an outcome whose type is settled."""
    if outcome.column is not None:
        reader = _read_binary if outcome.type == "binary" else _read_continuous
        return {f"outcome.{outcome.name}": reader(source, outcome.column, outcome)}
    time, status = str(outcome.time), str(outcome.status)
    assert outcome.event is not None
    event = _read_events(source, status, outcome.event, "status code")
    source.require(status, np.isnan(event))
    return {f"outcome.{outcome.name}": _read_times(source, time), f"event.{outcome.name}": event}


def _read_continuous(source: Source, name: str, outcome: Outcome) -> Floats:
    values = source.numbers(name)
    if outcome.bounds:
        outside = (values < outcome.bounds[0]) | (values > outcome.bounds[1])
        source.complain(name, outside, "the outcome is outside its `bounds`", "Correct one or the other")
    elif codes := likely_missing_codes(values):
        problem = f"{as_text(codes[0])} lies far from every other value and looks like a missing-value code"
        remedy = "Declare it under `missing` or leave it blank; if it is real, give the outcome's `bounds`"
        source.complain(name, np.isin(values, codes), problem, remedy)
    return values


def _read_binary(source: Source, name: str, outcome: Outcome) -> Floats:
    if outcome.event is not None:
        return _read_events(source, name, outcome.event, "value")
    cells = source.cells(name)
    other = ~cells.missing & (cells.numbers != 0) & (cells.numbers != 1)
    if other.any() and np.isin(cells.numbers, (0, 1)).any() and cells.text.any():
        source.check_numbers(name, cells)
    elif other.any():
        remedy = f'Name the event, as in outcome = {{ column = "{name}", type = "binary", event = "..." }}'
        source.complain(name, other, f"the outcome holds {name_labels(cells, other)}, not 0 and 1", remedy)
    return cells.numbers


def _read_events(source: Source, name: str, event: Label, noun: str) -> Floats:
    """1 for the event, 0 for the one other value, and NaN for gaps."""
    cells = source.cells(name)
    happened = cells.equal(event)
    other = ~happened & ~cells.missing
    if other.any() and (other & ~_commonest(cells, other)).any():
        held = name_labels(cells, other)
        if happened.any():
            problem = f"there is a third {noun}: besides the event {event!r}, the column holds {held}"
            remedy = "Say which of them count as the event and which do not, with `recode`"
            source.complain(name, other & ~_commonest(cells, other), problem, remedy)
        else:
            hint = did_you_mean(
                as_text(event), [label for label in cells.labelled()[1] if repr(label) in held]
            )
            problem = f"no row has the event {event!r}; the column holds {held}"
            source.complain(name, other, problem, f"{hint} Correct `event`, or map it with `recode`".strip())
    return np.where(happened | other, happened, np.nan)


def _commonest(cells: Cells, among: np.ndarray) -> np.ndarray:
    codes, labels = cells.labelled()
    return cells.equal(labels[np.bincount(codes[among]).argmax()])


def _read_times(source: Source, name: str) -> Floats:
    times = source.numbers(name, required=True)
    if source.cells(name).dates:
        remedy = (
            "Give the time since follow-up began, as in query = 'SELECT *, ended - began AS days FROM data'"
        )
        source.complain(name, ~np.isnan(times), "there are dates where a length of time is needed", remedy)
    else:
        source.complain(
            name, times < 0, "the time is negative", "Correct it, or leave the row out with `where`"
        )
    return times
