"""The names of things, as a reader would say them. A name that is not listed is shown as it is typed."""

from collections.abc import Sequence
from datetime import UTC, datetime

from halengine.report.analyses import POPULATIONS
from halengine.report.blocks import Cell, prose
from halengine.report.labels import capital
from halengine.report.numbers import count
from halengine.report.record import Record, Row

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


def with_units(text: str, given: str | None) -> str:
    return f"{text} ({given})" if given and not text.endswith(f"({given})") else text


def role(analysis: Row) -> str:
    return {"companion": "for comparison"}.get(analysis["role"], analysis["role"].replace("_", " "))


def level(analysis: Row) -> str:
    return f"{100 * (1 - analysis['alpha']):.4g}%"


def interval(analysis: Row) -> str:
    return f"{level(analysis)} {INTERVALS.get(analysis['interval'], 'confidence interval')}"


def source(record: Record, name: str) -> str:
    """A source in prose, or several that were modelled together."""
    labelled = record.labels.name(name)
    return labelled if labelled != name else f"“{' + '.join(map(record.labels.name, name.split(' + ')))}”"


def contrast(record: Record, row: Row) -> str:
    """A row's contrast and subgroup, without repeating the treatment's name."""
    units, prefix = record.study["treatment"]["units"], f"{record.labels.name(record.layout['treatment'])} = "
    if units and not record.layout["arms"]:
        return within(f"{row['contrast']} {units}", row)
    first, *others = record.sides(row["contrast"])
    others = [side.removeprefix(prefix) if first.startswith(prefix) else side for side in others]
    return within(" vs ".join([first, *others]), row)


def arm_heading(record: Record, label: str, source: str | None = None) -> str:
    """An arm at the head of a column. The data's own spelling is kept."""
    name = record.arm(label, source)
    return name if name.startswith((label, f"{record.layout['treatment']} = ")) else capital(name)


def within(text: str, row: Row) -> str:
    return f"{text}, where {row['subgroup']}" if row.get("subgroup") else text


def whom(record: Record, row: Row) -> str:
    """The population of a row about one arm, unless it is everyone or nothing was adjusted."""
    analysis = record.analyses[row["analysis"]]
    if analysis["estimator"] == "unadjusted" or record.single_arm:
        return ""
    if analysis["population"] == "treated":
        return f"among those with {record.arm(row.get('among') or record.layout['arms'][1])}"
    return POPULATIONS.get(analysis["population"], "")


def whose(record: Record, row: Row) -> Cell:
    """A row's analysis and, unless its title tells, its population."""
    analysis = record.analyses[row["analysis"]]
    told = POPULATIONS.get(analysis["population"], "") in analysis["title"] and "among" not in row
    return Cell(analysis["title"], "" if told else whom(record, row))


def in_brackets(record: Record, row: Row) -> str:
    """`whose`, to end a caption with."""
    cell = whose(record, row)
    return f"({'; '.join(filter(None, [cell.text, cell.detail]))})"


def subject(record: Record, row: Row) -> Cell:
    """What a row is about: its analysis and contrast, with any flag."""
    return Cell(record.title(row["analysis"]), contrast(record, row), record.flag(row))


def about_look(refresh: Row) -> str:
    """How this run stands to the study's earlier ones; nothing for its first look."""
    unchanged = "Neither the data nor the plan changed since the last run." * refresh["unchanged"]
    return prose(unchanged, refresh["reason"], refresh["advice"]) if refresh["advice"] else ""


def moment(stamp: str) -> str:
    time = datetime.fromisoformat(stamp).astimezone(UTC)
    return f"{time.day} {time:%B %Y, %H:%M} UTC"


def adjusted_for(record: Record, noun: str) -> str:
    """The number of covariates, and of any codes."""
    covariates = [counted(len(record.covariates), noun)] * bool(record.covariates or not record.codes)
    return " and ".join(covariates + [counted(record.codes, "code")] * bool(record.codes))
