"""Each quantity's one name, its units and its precision. Every section takes them from here."""

import math
import re
from collections.abc import Callable, Iterable, Sequence

from halengine.report import words
from halengine.report.analyses import POPULATIONS
from halengine.report.blocks import Cell, Rows, prose
from halengine.report.labels import capital
from halengine.report.numbers import ABSENT, decimals_for, fixed, plain, with_limits
from halengine.report.record import Record, Row, grouped
from halengine.report.scales import is_ratio

POINTS = "percentage points"
NOT_REACHED = "not reached"
YES = ("1", "1.0", "true", "y", "yes")
RATIOS = {
    "odds_ratio": "odds of {event}{by}",
    "hazard_ratio": "hazard of {event} up to {end}",
}
"""What a ratio compares, where that is not what is summarised in each arm."""

Figures = tuple[float | None, float | None, float | None]


def null(analysis: Row) -> float:
    return float(is_ratio(analysis))


def no_effect(analysis: Row) -> str:
    return "a ratio of 1" if is_ratio(analysis) else "zero"


def outcome_name(record: Record, outcome: Row) -> str:
    """Its label; else the name that it was given; else its column's label, less any units."""
    name = record.labels.name(outcome["name"])
    return name.removesuffix(f" ({outcome['units']})")


def event(record: Record, outcome: Row) -> str:
    """What is counted, for a binary or time-to-event outcome."""
    column, codes = outcome["status"] or outcome["column"], codes_of(outcome["event"]) or ["1"]
    if outcome["name"] not in (outcome["column"], outcome["time"]):
        return outcome_name(record, outcome)
    # Only a flag's label names its event. That of a censoring indicator would name the opposite.
    is_flag = len(codes) == 1 and codes[0].casefold() in YES and outcome.get("competing") is None
    label, worded = record.labels.name(column), _status(record, outcome, codes)
    if outcome["time"]:
        return worded or (label if is_flag and label != column else "the event")
    if is_flag and label != column:
        return label
    return worded or (label if is_flag else f"{label} = {' or '.join(codes)}")


def competing_event(record: Record, outcome: Row) -> str:
    return _status(record, outcome, codes_of(outcome["competing"])) or "a competing event"


def codes_of(given: object) -> list[str]:
    """A key that holds one value, several or none."""
    return [str(code) for code in (given if isinstance(given, list) else [given] * (given is not None))]


def _status(record: Record, outcome: Row, codes: list[str]) -> str | None:
    """The words for these values of the outcome's column, if they all have words."""
    column = outcome["status"] or outcome["column"]
    named = [record.labels.value(column, code) for code in codes]
    return None if any(" = " in name for name in named) else " or ".join(named)


def horizon(record: Record, outcome: Row) -> str:
    time = plain(outcome["horizon"])
    if isinstance(period := record.study.get("period"), str):
        return f"{record.labels.name(period)} {time}"
    return f"{time} {outcome['units']}" if outcome["units"] else f"time {time}"


def summarised(record: Record, outcome: Row, summary: str, what: str | None = None) -> str:
    """Such as "risk of death by 180 days". `what` stands in for the event."""
    name, end = outcome_name(record, outcome), "" if outcome["horizon"] is None else horizon(record, outcome)
    if summary in ("mean", "rate"):
        return f"{'mean' if summary == 'mean' else 'rate of'} {name}" + f" at {end}" * bool(end)
    what, by = (
        what or event(record, outcome),
        f" {'by' if outcome['type'] == 'time_to_event' else 'at'} {end}" * bool(end),
    )
    return {
        "risk": f"risk of {what}{by}",
        "time_free": f"mean time free of {what} up to {end}",
        "time_lost": f"mean time lost to {what} up to {end}",
        "median": f"median time to {what}",
    }.get(summary) or RATIOS[summary].format(event=what, by=by, end=end)


def quantity(record: Record, name: str) -> str:
    """What is summarised in each arm."""
    return summarised(record, record.outcome(name), record.analyses[name]["summarises"])


def compared(record: Record, name: str) -> str:
    """What the estimate is a difference or a ratio of."""
    estimand = record.analyses[name]["estimand"]
    return (
        summarised(record, record.outcome(name), estimand) if estimand in RATIOS else quantity(record, name)
    )


def units(record: Record, name: str, *, in_arm: bool = False) -> str:
    """Those of a difference, or of one arm's summary; empty if none were given."""
    analysis, outcome = record.analyses[name], record.outcome(name)
    if analysis["summarises"] == "risk":
        return "%" if in_arm or analysis["estimand"] == "arm_means" else POINTS
    if analysis["summarises"] == "rate":
        return _per(record, outcome)
    return outcome["units"] or ""


def _per(record: Record, outcome: Row) -> str:
    """A count's `units` are those of its time at risk, unless they are a rate's already."""
    if units := outcome["units"]:
        return units if re.search(r"\bper\b|/", units) else f"per {units.removesuffix('s')}"
    return f"per unit of {record.labels.name(outcome['exposure'])}" if outcome["exposure"] else "per person"


def arm_measure(record: Record, name: str) -> str:
    return words.with_units(quantity(record, name), units(record, name, in_arm=True))


def measure(record: Record, name: str) -> str:
    """The scale of an analysis's estimates, such as "Difference in mean weight (kg)"."""
    analysis = record.analyses[name]
    if is_ratio(analysis):
        kind, _, of = compared(record, name).partition(" of ")
        is_of_means = analysis["summarises"] == "mean" and analysis["estimand"] not in RATIOS
        return f"Ratio of the {quantity(record, name)}" if is_of_means else f"{kind.title()} ratio for {of}"
    difference = "difference in " * (analysis["estimand"] != "arm_means")
    return capital(difference + words.with_units(quantity(record, name), units(record, name)))


def question(record: Record, name: str) -> str:
    """`measure`, and among whom or along what."""
    analysis = record.analyses[name]
    by = words.listing([record.labels.name(column) for column in analysis["by"]])
    parts = [
        measure(record, name),
        "across doses" * (analysis["estimand"] == "dose_response"),
        f"by {by}" * bool(by),
        "" if analysis["estimator"] == "unadjusted" else POPULATIONS.get(analysis["population"], ""),
    ]
    return ", ".join(filter(None, parts))


def limits(row: Row, prefix: str = "") -> Figures:
    return row[f"{prefix}estimate"], row[f"{prefix}lower"], row[f"{prefix}upper"]


def texts(record: Record, name: str, figures: Figures, summary: str | None = None) -> tuple[str, str]:
    """An estimate and its interval, to the quantity's precision. A median may be beyond follow-up.

    With `summary`, such as "risk", the figures are of that, and not on the scale of the analysis's estimand.
    """
    analysis, decimals = record.analyses[name], record.decimals(name, summary)
    centre, interval = with_limits(*figures, 0.0 if summary else null(analysis), decimals)
    if (summary or analysis["summarises"]) != "median":
        return centre, interval
    if not summary and analysis["estimand"] == "median":
        return centre.replace(ABSENT, NOT_REACHED), re.sub("-?infinity", "no limit", interval)
    return centre.replace(ABSENT, NOT_REACHED), re.sub("-?infinity", NOT_REACHED, interval)


def cell(record: Record, name: str, figures: Figures, flag: str = "", summary: str | None = None) -> Cell:
    centre, interval = texts(record, name, figures, summary)
    detail = "no interval" * (not interval and figures[0] is not None)
    return Cell(f"{centre} ({interval})" if interval else centre, detail, flag, figures=figures)


def estimate(record: Record, row: Row, summary: str | None = None) -> Cell:
    """A stored estimate with its interval and any flag."""
    return cell(record, row["analysis"], limits(row), record.flag(row), summary or of_arm(record, row))


def of_arm(record: Record, row: Row) -> str | None:
    """The `summary` for a row that is about one arm."""
    return record.analyses[row["analysis"]]["summarises"] if row.get("arm") else None


def amount(text: str, unit: str) -> str:
    return f"{text}%" if unit == "%" else prose(text, unit)


def shift(record: Record, name: str, value: float) -> str:
    """A bias or a bound, with its units. That of a ratio is stored as a logarithm, and shown as a factor."""
    if is_ratio(record.analyses[name]):
        return f"a factor of {fixed(math.exp(value), max(2, decimals_for(value, 1)))}"
    decimals = max(record.decimals(name) or decimals_for(value, 2), decimals_for(value, 1))
    return amount(fixed(value, decimals), units(record, name).replace("%", POINTS))


def declared(record: Record, name: str, value: float) -> str:
    """A bound that the study chose, which is never rounded."""
    if is_ratio(record.analyses[name]):
        return shift(record, name, value)
    return amount(plain(value), units(record, name).replace("%", POINTS))


def under_measures(
    record: Record,
    rows: Iterable[Row],
    cells: Callable[[Row], Sequence[str | Cell]],
    heading: Callable[[Record, str], str] = measure,
) -> Rows:
    """A table's rows, each run headed by the quantity that it is about."""
    body: Rows = []
    for title, own in grouped(rows, lambda row: heading(record, row["analysis"])).items():
        body += [[capital(title)], *(list(cells(row)) for row in own)]
    return body
