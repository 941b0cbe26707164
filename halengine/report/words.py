"""The names of things, as a reader would say them. A name that is not listed is shown as it is typed."""

from collections.abc import Sequence
from datetime import UTC, datetime

from halengine.report.blocks import Cell, prose
from halengine.report.numbers import count, estimate_text, plain, precision
from halengine.report.record import Record, Row

ESTIMATORS = {
    "cv_tmle": "CV-TMLE",
    "tmle": "TMLE",
    "split_tmle": "Two-split TMLE",
    "aipw": "AIPW",
    "iptw": "IPTW",
    "gcomp": "G-computation",
    "undersmoothed_plugin": "Undersmoothed HAL",
    "undersmoothed_iptw": "Undersmoothed IPTW",
    "atmle": "Adaptive TMLE",
    "fusion": "Trial with external data",
    "trial_only": "Trial alone",
    "unadjusted": "Unadjusted",
}
INTERVALS = {
    "sequential": "confidence sequence",
    "bootstrap": "bootstrap interval",
    "bias_aware": "bias-aware interval",
}


def listing(items: Sequence[str], most: int = 12) -> str:
    if len(items) > most:
        return f"{', '.join(items[:most])} and {len(items) - most:,} more"
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(number: float, one: str, several: str = "") -> str:
    return f"{count(number)} {one if number == 1 else several or one + 's'}"


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def estimator(analysis: Row) -> str:
    name = ESTIMATORS.get(analysis["estimator"]) or analysis["estimator"]
    return f"{name} ({analysis['borrowing']})" if analysis.get("borrowing") else name


def role(analysis: Row) -> str:
    return {"companion": "for comparison"}.get(analysis["role"], analysis["role"].replace("_", " "))


def title(analysis: Row) -> str:
    """Its name or, for one that the study did not declare and so did not name, what it is."""
    if analysis["role"] == "companion":
        return estimator(analysis)
    return "Negative control" if analysis["role"] == "negative_control" else analysis["name"]


def level(analysis: Row) -> str:
    return f"{100 * (1 - analysis['alpha']):.4g}%"


def interval(analysis: Row) -> str:
    return f"{level(analysis)} {INTERVALS.get(analysis['interval'], 'confidence interval')}"


def is_ratio(analysis: Row) -> bool:
    return analysis["estimand"].endswith("_ratio")


def null(analysis: Row) -> float:
    return float(is_ratio(analysis))


def is_risk(record: Record, name: str) -> bool:
    return record.outcome(name)["type"] != "continuous" and record.analyses[name]["estimand"] != "rmst"


def units(record: Record, name: str) -> str:
    """The units of an arm's mean, and of a difference; empty if there are none or none were given."""
    return "" if is_risk(record, name) else record.outcome(name)["units"] or ""


def with_units(text: str, given: str | None) -> str:
    return f"{text} ({given})" if given else text


def event(outcome: Row) -> str:
    """What is counted, for a binary or time-to-event outcome."""
    if outcome["type"] == "time_to_event":
        return outcome["name"] if outcome["name"] != outcome["time"] else "the event"
    if outcome["event"] in (None, 1) or outcome["name"] != outcome["column"]:
        return outcome["name"]
    return f"{outcome['name']} = {outcome['event']}"


def horizon(outcome: Row) -> str:
    time = plain(outcome["horizon"])
    return f"{time} {outcome['units']}" if outcome["units"] else f"time {time}"


def quantity(record: Record, name: str) -> str:
    """What is summarised in each arm, such as "risk of death by 180 days"."""
    outcome = record.outcome(name)
    if outcome["type"] == "continuous":
        return f"mean {outcome['name']}"
    if record.analyses[name]["estimand"] == "rmst":
        return f"mean time free of {event(outcome)} up to {horizon(outcome)}"
    return f"risk of {event(outcome)}" + (f" by {horizon(outcome)}" if outcome["horizon"] else "")


def arm_measure(record: Record, name: str) -> str:
    """`quantity` with its units, which a restricted mean's horizon already gives."""
    is_time = record.analyses[name]["estimand"] == "rmst"
    return with_units(quantity(record, name), "" if is_time else units(record, name))


def measure(record: Record, name: str) -> str:
    """The scale of an analysis's estimates, such as "Difference in mean weight (kg)"."""
    estimand = record.analyses[name]["estimand"]
    if estimand == "odds_ratio":
        return f"Odds ratio for {event(record.outcome(name))}"
    if estimand == "risk_ratio":
        return f"Ratio of the {quantity(record, name)}"
    return capital("difference in " * (estimand != "arm_means") + arm_measure(record, name))


def question(record: Record, name: str) -> str:
    """`measure`, and among whom or along what."""
    analysis, asked = record.analyses[name], measure(record, name)
    asked += {"att": ", among the treated", "dose_response": ", across doses"}.get(analysis["estimand"], "")
    by = analysis.get("by")
    return f"{asked}, by {by if isinstance(by, str) else listing(by)}" if by else asked


def feature(covariate: str, level: str | None) -> str:
    return f"{covariate} = {level}" if level else covariate


def contrast(record: Record, row: Row) -> str:
    """A row's contrast and subgroup, without repeating the treatment's name."""
    text = row["contrast"]
    if record.sides(text)[0].startswith(prefix := f"{record.layout['treatment']} = "):
        text = prefix + text
    return within(text, row)


def within(text: str, row: Row) -> str:
    return f"{text}, where {row['subgroup']}" if row.get("subgroup") else text


def estimate(record: Record, row: Row, first: Row) -> Cell:
    """A stored estimate with its interval and any flag, to the precision of the `first` in its column."""
    value = null(record.analyses[row["analysis"]])
    text = estimate_text(*limits(row), value, precision(*limits(first), value))
    return Cell(
        text, "no interval" * (row["lower"] is None and row["estimate"] is not None), record.flag(row)
    )


def limits(row: Row) -> tuple[float | None, float | None, float | None]:
    return row["estimate"], row["lower"], row["upper"]


def about_look(refresh: Row) -> str:
    """How this run stands to the study's earlier ones; nothing for its first look."""
    unchanged = "Neither the data nor the plan changed since the last run." * refresh["unchanged"]
    return prose(unchanged, refresh["reason"], refresh["advice"]) if refresh["advice"] else ""


def moment(stamp: str) -> str:
    time = datetime.fromisoformat(stamp).astimezone(UTC)
    return f"{time.day} {time:%B %Y, %H:%M} UTC"
