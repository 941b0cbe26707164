"""The run's findings in the report's words and units: each once, and less the analyst's remedies."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass

from halengine.report import measures, words
from halengine.report.blocks import prose
from halengine.report.labels import capital
from halengine.report.numbers import alike, plain
from halengine.report.record import Record, Row, grouped
from halengine.report.scales import is_ratio

SENTENCE_END = re.compile(r"(?<=[.?]) (?=[A-Z`'])")
REMEDY = re.compile(
    r"(Add|Apply|Ask|Check|Choose|Collect|Compare|Give|Leave|Look|Merge|Narrow|Rely|Remove|Set|Study|Try|Use"
    r"|For one|If so|If it is|If they are)\b|.*(`|estimand ')"
)
ROWS = re.compile(r"\brows\b(?! \d)")
UNDER_BIAS = {
    "protected": "The protected estimate does not inherit it.",
    "bounded": "The bounded estimate holds only if the gap in the effect is within its declared bound.",
    "atmle": "A model of the bias removes it only as far as that model is right.",
    "atmle_select": "A selected model of the bias may miss it.",
}
MOST_NAMED = 5


@dataclass(frozen=True)
class Remark:
    severity: str
    code: str
    text: str
    for_analyst: str
    """With its remedy, and with columns under their own names."""
    analyses: list[str]
    """Empty if it is about the data."""


def remarks(record: Record) -> list[Remark]:
    """Warnings first."""
    found = sorted(record.rows("findings"), key=lambda row: row["severity"] != "warning")
    return [_remark(record, text, rows) for text, rows in grouped(found, lambda r: _text(record, r)).items()]


def _remark(record: Record, text: str, rows: list[Row]) -> Remark:
    first, names = rows[0], [name for name in grouped(rows, "analysis") if name]
    remedies = _parted(first)[1]
    keeps_message = first["code"] == "too_thin" or not _reworded(record, first)
    for_analyst = first["message"] if keeps_message else prose(text, *remedies)
    return Remark(first["severity"], first["code"], text, for_analyst, names)


def _parted(finding: Row) -> tuple[list[str], list[str]]:
    """The sentences that say what was found, and those that say what to do."""
    first, *rest = SENTENCE_END.split(finding["message"])
    return [first, *(s for s in rest if not REMEDY.match(s))], [s for s in rest if REMEDY.match(s)]


def _text(record: Record, finding: Row) -> str:
    if text := _reworded(record, finding):
        return text
    text = ROWS.sub(record.people, prose(*_parted(finding)[0]).replace("`", ""))
    treatment = record.layout["treatment"]
    for arm in sorted(record.layout["arms"], key=len, reverse=True):
        if record.arm(arm) != f"{treatment} = {arm}":
            pattern = rf"\b{re.escape(treatment)} = {re.escape(arm)}(?!\w)|(?<=\barm ){re.escape(repr(arm))}"
            text = record.arm(arm).join(re.split(pattern, text))
    for arm in record.layout["arms"][1:]:
        contrast = f"{arm} vs {record.layout['arms'][0]}"
        worded = words.contrast(record, {"contrast": contrast})
        text = worded.join(re.split(rf"(?:(?<=of )|(?<=for )){re.escape(contrast)}(?!\w)", text))
    return capital(record.labels.in_sentence(text))


def _reworded(record: Record, finding: Row) -> str:
    """A finding that quotes figures is told again from the tables, so that it agrees with them."""
    write = WRITERS.get(finding["code"])
    return write(record, finding) if write else ""


def _named_source(record: Record, table: str, finding: Row) -> list[Row]:
    """Every way of borrowing finds the same gaps, so those of the first serve for all."""
    outcome = record.analyses[finding["analysis"]]["outcome"]
    rows = [
        row
        for row in record.rows(table)
        if repr(row["source"]) in finding["message"].partition(":")[0]
        and record.analyses[row["analysis"]]["outcome"] == outcome
    ]
    own = [row for row in rows if _alike(record, row["analysis"], finding["analysis"])]
    return next(iter(grouped(own, "analysis").values()), [])


def _alike(record: Record, name: str, other: str) -> bool:
    return measures.measure(record, name) == measures.measure(record, other)


def gap_figures(record: Record, row: Row) -> measures.Figures:
    """A source's gap from the trial. That in a ratio is stored as a logarithm, and shown as a ratio."""
    figures = row["bias"], row["bias_lower"], row["bias_upper"]
    if "arm" in row or not is_ratio(record.analyses[row["analysis"]]):
        return figures
    first, second, third = (None if value is None else math.exp(min(value, 700)) for value in figures)
    return first, second, third


def _gap(record: Record, row: Row) -> str:
    name, of_arm = row["analysis"], measures.of_arm(record, row)
    centre, interval = measures.texts(record, name, gap_figures(record, row), of_arm)
    if is_ratio(record.analyses[name]) and not of_arm:
        return f"a factor of {centre} ({interval})"
    return (
        f"{measures.amount(centre, measures.units(record, name).replace('%', measures.POINTS))} ({interval})"
    )


def _consequences(record: Record, finding: Row) -> list[str]:
    ways = (
        record.analyses[row["analysis"]]["borrowing"] for row in record.rows("findings", code=finding["code"])
    )
    return [UNDER_BIAS[way] for way in dict.fromkeys(ways) if way in UNDER_BIAS]


def _external_shift(record: Record, finding: Row) -> str:
    if not (rows := _named_source(record, "external_arms", finding)):
        return ""
    name, source = rows[0]["analysis"], rows[0]["source"]
    gaps = words.listing([f"{_gap(record, row)} with {record.arm(row['arm'], source)}" for row in rows])
    effects = [_gap(record, row) for row in record.rows("external_bias", analysis=name, source=source)]
    return prose(
        f"Bias detected in the outcomes of {words.source(record, source)}. At the same covariates, its gap "
        f"from the trial in {measures.quantity(record, name)} is {gaps}.",
        f"What the arms share cancels from the effect, in which the gap is {words.listing(effects)}."
        * bool(effects),
        *_consequences(record, finding),
    )


def _external_bias(record: Record, finding: Row) -> str:
    rows = _named_source(record, "external_bias", finding)
    if not (rows := [row for row in rows if f"({row['contrast']})" in finding["message"]]):
        return ""
    row, bound = rows[0], record.analyses[finding["analysis"]]["bias_bound"]
    gap = (
        f"Bias detected in {words.source(record, row['source'])}: for "
        f"{measures.quantity(record, row['analysis'])}, the gap between its effect "
        f"({words.contrast(record, row)}) and the trial's is {_gap(record, row)}."
    )
    if finding["code"] == "external_bias":
        return prose(gap, *_consequences(record, finding))
    stated = measures.declared(record, finding["analysis"], bound)
    return f"{gap} That lies beyond the declared bound of {stated}, on which the bounded estimate rests."


def _declared_bound(record: Record, finding: Row) -> str:
    name = finding["analysis"]
    what = "mean in each arm" if record.analyses[name]["estimand"] == "arm_means" else "effect"
    return prose(
        f"The bias-aware interval holds only if each external source's {what} is within "
        f"{measures.declared(record, name, record.analyses[name]['bias_bound'])} of the trial's, "
        "as declared. "
        "The data cannot confirm that.",
        *(sentence for sentence in _parted(finding)[0] if sentence.startswith("Where")),
    )


def _pooled_population(record: Record, finding: Row) -> str:
    return prose(*_parted(finding)[0][1:])


def _assumed_bias(record: Record, finding: Row) -> str:
    return capital(finding["message"].removeprefix("atmle_select: "))


def _too_thin(record: Record, finding: Row) -> str:
    what = measures.quantity(record, finding["analysis"])
    return f"The {what} is not estimated, as the data hold too few such outcomes or events."


def _negative_controls(record: Record, finding: Row) -> str:
    """One verdict on them all. A run of format 1 has one for each, and no table."""
    if not (rows := record.rows("negative_controls")):
        return ""
    count = len(grouped(rows, "outcome"))
    subject = "The negative control" if count == 1 else f"The {count} negative controls"
    if biased := [row for row in rows if row["verdict"] == "bias"]:
        names = [
            measures.quantity(record, row["analysis"])
            + (f" in {words.source(record, row['source'])}" if row["source"] else "")
            for row in biased
        ]
        return (
            f"{subject}: bias detected. Treatment appears to change the "
            f"{words.listing(list(dict.fromkeys(names)), MOST_NAMED)}, which it cannot. "
            "The same bias may be in the other results."
        )
    if finding["code"] == "negative_control_inconclusive":
        return f"{subject}: inconclusive, as no bias is shown and none is ruled out."
    margins = list(dict.fromkeys(margin(record, row) for row in rows))
    return f"{subject}: within the margin of {words.listing(margins, MOST_NAMED)}."


def margin(record: Record, row: Row) -> str:
    """That of a row or an analysis, with its units."""
    name = row.get("analysis") or row["name"]
    units = "" if is_ratio(record.analyses[name]) else measures.units(record, name)
    return measures.amount(plain(row["margin"]), units)


def _dose_support(record: Record, finding: Row) -> str:
    name, dose = finding["analysis"], record.labels.name(record.layout["treatment"])
    curves = grouped(record.rows("curves", analysis=name), "subgroup")
    stretches = [words.within(text, rows[0]) for rows in curves.values() if (text := _poor_doses(rows))]
    compared = [words.contrast(record, r) for r in record.rows("estimates", analysis=name, supported=False)]
    return prose(
        f"The data cannot carry the curve where {dose} is {'; or '.join(stretches)}." * bool(stretches),
        f"The comparison of {words.listing(compared, MOST_NAMED)} is not supported." * bool(compared),
        "Few had such a dose, or some people had almost no chance of it.",
    )


def _poor_doses(rows: list[Row]) -> str:
    rows = sorted(rows, key=lambda row: row["x"])
    runs: list[list[str]] = [[]]
    for row, dose in zip(rows, alike([row["x"] for row in rows]), strict=True):
        if row["supported"]:
            runs.append([])
        else:
            runs[-1].append(dose)
    return " or ".join(" to ".join(dict.fromkeys([run[0], run[-1]])) for run in runs if run)


WRITERS: dict[str, Callable[[Record, Row], str]] = {
    "external_shift": _external_shift,
    "external_bias": _external_bias,
    "bias_beyond_bound": _external_bias,
    "declared_bound": _declared_bound,
    "pooled_population": _pooled_population,
    "assumed_bias": _assumed_bias,
    "too_thin": _too_thin,
    "poor_dose_support": _dose_support,
    "negative_control_bias": _negative_controls,
    "negative_control_inconclusive": _negative_controls,
    "negative_control_within_margin": _negative_controls,
}
