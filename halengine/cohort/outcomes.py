"""Outcomes: their type, and their values as numbers."""

from collections.abc import Sequence

import numpy as np

from halengine.arrays import Bools, Floats
from halengine.cohort.cells import Cells, as_text
from halengine.cohort.precision import with_ties, without_roundoff
from halengine.cohort.screen import likely_missing_codes
from halengine.cohort.source import Source
from halengine.errors import did_you_mean
from halengine.spec.study import Label, Outcome

CENSORED, EVENT, COMPETING = 0, 1, 2
"""The codes of the cohort's `event.<name>`."""


def settle_type(outcome: Outcome, primary: Source) -> Outcome:
    """The outcome with its `type`, judged where need be from the trial or the only source."""
    if outcome.column is None:
        return outcome.model_copy(update={"type": "time_to_event"})
    if outcome.type is not None:
        return outcome
    if outcome.exposure is not None:
        return outcome.model_copy(update={"type": "count"})
    binary = outcome.event is not None
    if not binary and outcome.bounds is None:
        cells = primary.cells(outcome.column)
        numbers = cells.numbers[~np.isnan(cells.numbers)]
        binary = bool(((numbers == 0) | (numbers == 1)).all())
    return outcome.model_copy(update={"type": "binary" if binary else "continuous"})


def read_outcome(source: Source, outcome: Outcome) -> dict[str, Floats]:
    """The cohort's columns for an outcome whose type is settled."""
    name = outcome.name
    if outcome.column is None:
        assert outcome.horizon is not None
        status = read_status(source, str(outcome.status), outcome)
        times = _read_lengths(source, str(outcome.time), "time", required=True)
        return {f"outcome.{name}": with_ties(times, outcome.horizon), f"event.{name}": status}
    if outcome.type == "count":
        counts = _read_counts(source, outcome.column, outcome)
        return {f"outcome.{name}": counts, f"exposure.{name}": _read_exposure(source, outcome, counts)}
    reader = _read_binary if outcome.type == "binary" else _read_continuous
    return {f"outcome.{name}": reader(source, outcome.column, outcome)}


def _read_continuous(source: Source, name: str, outcome: Outcome) -> Floats:
    values = source.numbers(name)
    if outcome.bounds:
        outside = (values < outcome.bounds[0]) | (values > outcome.bounds[1])
        source.complain(name, outside, "the outcome is outside its `bounds`", "Correct one or the other")
    elif codes := likely_missing_codes(values):
        coded = np.isin(values, codes)
        shared = [as_text(code) for code in codes if source.is_shared(values == code)]
        problem = f"{' or '.join(shared) or 'the value'} lies far from the others and looks like a "
        problem += "missing-value code" if shared else "missing-value code, such as 99 or 999"
        remedy = f"If it is one, {source.advice.as_missing}; if it is real, give the outcome's `bounds`"
        source.complain(name, coded, problem, remedy)
    return values


def _read_counts(source: Source, name: str, outcome: Outcome) -> Floats:
    counts = without_roundoff(_read_continuous(source, name, outcome))
    remedy = f"Correct it or, if it means missing, {source.advice.as_missing}"
    source.complain(name, counts < 0, "the count is negative", remedy)
    remedy = "Give the number of events, not their rate, and the time at risk as `exposure`"
    source.complain(name, np.floor(counts) < counts, "the count is not a whole number", remedy)
    return counts


def _read_exposure(source: Source, outcome: Outcome, counts: Floats) -> Floats:
    if outcome.exposure is None:
        return np.ones(len(source))
    name = outcome.exposure
    exposure = _read_lengths(source, name, "exposure", required=False)
    source.require(name, source.cells(name).missing & ~np.isnan(counts))
    remedy = f"Correct it, or leave the row out {source.advice.by_filter}"
    source.complain(name, (exposure == 0) & (counts > 0), "there are events in no time at risk", remedy)
    return exposure


def _read_lengths(source: Source, name: str, noun: str, *, required: bool) -> Floats:
    lengths = source.numbers(name, required=required)
    if source.cells(name).dates:
        remedy = f"Give the time since follow-up began, as in {source.advice.for_elapsed}"
        source.complain(name, ~np.isnan(lengths), "there are dates where a length of time is needed", remedy)
    else:
        remedy = f"Correct it, or leave the row out {source.advice.by_filter}"
        source.complain(name, lengths < 0, f"the {noun} is negative", remedy)
    return lengths


def _read_binary(source: Source, name: str, outcome: Outcome) -> Floats:
    cells = source.cells(name)
    if outcome.event is not None:
        happened = _any_of(cells, outcome.event)
        other = ~happened & ~cells.missing
        remedy = (
            "List every value that means the event under `event`, and give the rest one value "
            + source.advice.by_recoding
        )
        _allow_one_other(source, name, outcome.event, other, "value", remedy)
        return np.where(happened | other, happened, np.nan)
    other = ~cells.missing & (cells.numbers != 0) & (cells.numbers != 1)
    if other.any() and np.isin(cells.numbers, (0, 1)).any() and cells.text.any():
        source.check_numbers(name, cells)
    elif other.any():
        remedy = f'Name the event, as in outcome = {{ column = "{name}", type = "binary", event = "..." }}'
        problem = f"the outcome holds {source.name_values(cells, other)}, not 0 and 1"
        source.complain(name, other, problem, remedy)
    return cells.numbers


def read_status(source: Source, name: str, outcome: Outcome) -> Floats:
    """How each row's follow-up ended: `CENSORED`, `EVENT` or `COMPETING`."""
    assert outcome.event is not None
    cells = source.cells(name)
    happened, competed, censored = (
        _any_of(cells, codes or ()) for codes in (outcome.event, outcome.competing, outcome.censored)
    )
    twice = np.sum([happened, competed, censored], axis=0) > 1
    problem = "the status is in two of `event`, `competing` and `censored`"
    source.complain(name, twice, problem, "List it once")
    other = ~(happened | competed | censored)
    source.require(name, other & cells.missing)
    other &= ~cells.missing
    remedy = (
        "List the codes of follow-up that was cut short under `censored`, and those of events that rule "
        "this one out, such as death from another cause, under `competing`"
    )
    if outcome.censored:
        problem = f"the status is {source.name_values(cells, other)}, which the outcome does not list"
        source.complain(name, other, problem, remedy)
    elif _is_adam_censoring(source, name, cells):
        _check_adam_event(source, name, cells, happened)
    else:
        _allow_one_other(source, name, outcome.event, other, "status code", remedy)
    return np.select([happened, competed], [EVENT, COMPETING], CENSORED).astype(float)


def _is_adam_censoring(source: Source, name: str, cells: Cells) -> bool:
    """In CDISC ADaM, CNSR is 0 for the event, and each reason for censoring has a positive whole number."""
    codes = cells.numbers[~cells.missing]
    named = "cnsr" in source.study.stored_name(source.name, name).casefold()
    return named and bool(((codes >= 0) & (np.floor(codes) == codes)).all())


def _check_adam_event(source: Source, name: str, cells: Cells, happened: Bools) -> None:
    remedy = "Set event = 0 or, if this column is coded the other way, add censored = 0"
    problem = "the study counts these as events, but in ADaM a positive CNSR means censored"
    source.complain(name, happened & (cells.numbers > 0), problem, remedy)
    if not happened.any():
        source.complain(name, cells.numbers == 0, "in ADaM a CNSR of 0 is the event", "Set event = 0")


def _any_of(cells: Cells, labels: Sequence[Label]) -> Bools:
    return np.any([np.zeros(len(cells.numbers), dtype=bool), *map(cells.equal, labels)], axis=0)


def _allow_one_other(
    source: Source, name: str, event: Sequence[Label], other: Bools, noun: str, remedy: str
) -> None:
    """One value that the study does not name can only mean that there was no event. Two are ambiguous."""
    if not other.any():
        return
    cells = source.cells(name)
    codes, labels = cells.labelled()
    third = other & ~cells.equal(labels[np.bincount(codes[other]).argmax()])
    if not third.any():
        return
    held, named = source.name_values(cells, other), " or ".join(map(repr, event))
    if _any_of(cells, event).any():
        problem = f"there is a third {noun}: besides the event {named}, the column holds {held}"
        source.complain(name, third, problem, remedy)
    else:
        hint = did_you_mean(as_text(event[0]), source.shared_values(cells, other))
        problem = f"no row has the event {named}; the column holds {held}"
        source.complain(name, other, problem, f"{hint} Correct `event`".strip())
