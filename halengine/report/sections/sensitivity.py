"""How the answer would move under unmeasured bias, other bounds on the weights and other missing outcomes."""

import math
from collections.abc import Iterator

from halengine.report import measures, words
from halengine.report.blocks import Block, Cell, Heading, Paragraph, Table, capped, prose
from halengine.report.numbers import alike, number, p_value, percent
from halengine.report.record import Record, Row, distinct, grouped
from halengine.report.remarks import margin, remarks
from halengine.report.scales import is_ratio
from halengine.report.sections.estimates import listed_estimates

MOST_ROWS = 30
VERDICTS = {"bias": "Bias detected", "within_margin": "Within the margin", "inconclusive": "Inconclusive"}


def sensitivity(record: Record) -> Iterator[Block]:
    if rows := [row for row in _of_interest(record, "sensitivity") if row["tipping_point"] is not None]:
        yield Heading("Unmeasured bias")
        if told := _bias_that_tips(record, rows[0]):
            yield Paragraph(told)
        yield _unmeasured(record, rows)
    if gaps := [row for row in rows if row.get("gap_lower") is not None]:
        yield _gaps(record, gaps)
    if verdicts := [remark for remark in remarks(record) if remark.code.startswith("negative_control")]:
        yield Heading("Negative controls")
        told = "Treatment cannot affect these outcomes, so an apparent effect on one is a sign of bias."
        yield Paragraph(prose(told, *(remark.text for remark in verdicts if remark.severity == "note")))
        if controls := record.rows("negative_controls"):
            yield _controls(record, controls)
    if rows := [row for row in _of_interest(record, "missing_outcomes") if row["shift_to_tip"]]:
        yield Heading("Outcomes that were not seen")
        yield _missing(record, rows)
    if rows := record.rows("truncation"):
        yield Heading("Large weights")
        yield _truncation(record, rows)


def _of_interest(record: Record, table: str) -> list[Row]:
    """Each once: a curve's average effect repeats another analysis."""
    roles = ("negative_control", "companion")
    listed = {row["analysis"] for row in listed_estimates(record) if row["role"] not in roles}
    rows = (row for row in record.rows(table) if row["analysis"] in listed)
    told = distinct(rows, ["contrast", "tipping_point", "e_value", "gap_lower", "shift_to_tip"])
    return [row for own in told.values() for row in own]


def _bias_that_tips(record: Record, row: Row) -> str:
    name = row["analysis"]
    start = f"In “{record.title(name)}” ({words.contrast(record, row)})"
    null = measures.no_effect(record.analyses[name])
    tips = f"{start} the interval includes {null} already, so no bias is needed to explain the result."
    if row["tipping_point"]:
        size = (
            f"{'by' if is_ratio(record.analyses[name]) else 'of'} "
            f"{measures.shift(record, name, abs(row['tipping_point']))}"
        )
        tips = f"{start} a bias {size} would bring the interval to {null}."
    return prose(
        "Randomisation rules out confounding in the trial. These figures bear on other biases, "
        "such as dropout." * record.randomised,
        "With no randomisation, any difference between the trial and its controls that the covariates miss "
        "is such a bias, as is one in how outcomes were recorded." * record.single_arm,
        "" if record.flag(row) else tips,
    )


def _unmeasured(record: Record, found: list[Row]) -> Table:
    shown, note = capped(found, MOST_ROWS, "rows", "sensitivity")

    def cells(row: Row) -> list[str | Cell]:
        tipping = abs(row["tipping_point"])
        times = row["tipping_point_in_adjustments"] if not record.randomised else None
        return [
            words.subject(record, row),
            Cell(
                measures.shift(record, row["analysis"], tipping) if tipping else "none needed",
                f"{number(abs(times), 2)} times the adjustment" if times else "",
            ),
            Cell(number(row["e_value"]), "approximate" * row["e_value_approximate"]),
            number(row["e_value"] and row["e_value_limit"]),
        ]

    header: list[str | Cell] = ["Analysis", "Tipping point", Cell("E-value", "of the estimate")]
    header.append(Cell("E-value", "of the interval"))
    note = prose(
        "The tipping point is the bias at which the interval reaches the value of no effect.",
        "The adjustment is the distance between the unadjusted and adjusted estimates."
        * (not record.randomised),
        "The E-value is the least risk ratio, with both treatment and outcome, by which an unmeasured "
        "confounder could explain the result away.",
        note,
    )
    rows = measures.under_measures(record, shown, cells)
    return Table("The bias that would overturn each result.", header, rows, note, name="sensitivity")


def _gaps(record: Record, gaps: list[Row]) -> Table:
    shown, note = capped(gaps, MOST_ROWS, "rows", "sensitivity")

    def cells(row: Row) -> list[str | Cell]:
        name, analysis = row["analysis"], record.analyses[row["analysis"]]
        declared = measures.amount(
            " to ".join(alike(analysis["causal_gap"], exact=True)), measures.units(record, name)
        )
        if is_ratio(analysis):
            declared = " to ".join(measures.shift(record, name, end) for end in analysis["causal_gap"])
        limits = measures.texts(record, name, (row["gap_lower"], row["gap_lower"], row["gap_upper"]))[1]
        return [words.subject(record, row), declared, limits]

    header = ["Analysis", "Declared range of bias", "Interval allowing for it"]
    rows = measures.under_measures(record, shown, cells)
    return Table("Intervals widened by the declared range of bias.", header, rows, note, words=2)


def _controls(record: Record, found: list[Row]) -> Table:
    ranked = sorted(found, key=lambda row: row["verdict"] != "bias")
    shown, note = capped(ranked, MOST_ROWS, "rows", "negative_controls")

    def cells(row: Row) -> list[str | Cell]:
        gap = f"gap between {words.source(record, row['source'])} and the trial" if row["source"] else ""
        return [
            Cell(words.contrast(record, row), gap),
            Cell(VERDICTS[row["verdict"]], "" if row["margin"] is None else f"margin {margin(record, row)}"),
            measures.estimate(record, row),
            p_value(row["p_adjusted"]),
        ]

    level = words.level(record.analyses[shown[0]["analysis"]])
    header: list[str | Cell] = ["Comparison", "Verdict", Cell("Estimate", f"{level} interval")]
    header.append(Cell("p-value", "adjusted" * (len(found) > 1)))
    note = prose("The p-values allow for the number of tests; the intervals do not." * (len(found) > 1), note)
    rows = measures.under_measures(record, shown, cells)
    return Table(
        "The apparent effect on each negative control.", header, rows, note, words=2, name="negative-controls"
    )


def _missing(record: Record, found: list[Row]) -> Table:
    shown, note = capped(found, MOST_ROWS, "rows", "missing_outcomes")

    def cells(row: Row) -> list[str | Cell]:
        shift, side = row["shift_to_tip"], "higher" if row["shift_to_tip"] > 0 else "lower"
        size = (
            "none can"
            if math.isinf(shift)
            else f"{measures.shift(record, row['analysis'], abs(shift))} {side}"
        )
        return [words.subject(record, row), record.arm(row["arm"]), percent(row["missing_share"]), size]

    kinds = grouped(
        shown,
        lambda row: "censored" if record.outcome(row["analysis"])["type"] == "time_to_event" else "missing",
    )
    note = prose(
        "The shift is how far the outcomes that were not seen in one arm would have to lie from their "
        "predictions, on average, for the interval to reach zero.",
        "For those censored, it is a shift in what would have happened to them after they left."
        * ("censored" in kinds),
        note,
    )
    header = ["Analysis", "Arm", f"Share {' or '.join(kinds)}", "Shift that tips the result"]
    unlike = " or ".join(
        {"missing": "with no outcome", "censored": "who were censored"}[kind] for kind in kinds
    )
    rows = measures.under_measures(record, shown, cells)
    return Table(
        f"If those {unlike} were unlike the rest.", header, rows, note, words=2, name="unseen-outcomes"
    )


def _truncation(record: Record, found: list[Row]) -> Table:
    shown, note = capped(
        (r for own in distinct(found, ["bound", "estimate"]).values() for r in own),
        MOST_ROWS,
        "rows",
        "truncation",
    )

    def cells(row: Row) -> list[str | Cell]:
        bound = Cell(percent(row["bound"]), "as analysed" * row["used"])
        return [
            Cell(record.title(row["analysis"]), words.contrast(record, row)),
            bound,
            measures.estimate(record, row),
        ]

    explained = (
        "Someone's chance of their arm is raised to the bound if it is lower, which limits their weight."
    )
    header = ["Analysis", "Bound", "Estimate (interval)"]
    rows = measures.under_measures(record, shown, cells)
    return Table(
        "The estimate under other bounds on the chance of an arm.", header, rows, prose(explained, note)
    )
