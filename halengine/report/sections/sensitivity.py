"""How the answer would move under unmeasured confounding, other bounds and other missing outcomes."""

import math
from collections.abc import Iterator

from halengine.report import words
from halengine.report.blocks import Block, Bullets, Cell, Heading, Paragraph, Rows, Table, capped, prose
from halengine.report.numbers import number, percent, plain, with_limits
from halengine.report.record import Record, Row

MOST_ROWS = 30


def sensitivity(record: Record) -> Iterator[Block]:
    def of_interest(table: str) -> list[Row]:
        roles = ("negative_control", "companion")
        return [row for row in record.rows(table) if record.analyses[row["analysis"]]["role"] not in roles]

    if rows := [row for row in of_interest("sensitivity") if row["tipping_point"] is not None]:
        yield Heading("Unmeasured bias")
        if record.randomised:
            yield Paragraph(
                "Randomisation rules out confounding in the trial. These figures bear on other biases, "
                "such as dropout."
            )
        yield _unmeasured(record, rows)
    if gaps := [row for row in rows if row.get("gap_lower") is not None]:
        yield _gaps(record, gaps)
    verdicts = [row for row in record.rows("findings") if row["code"].startswith("negative_control")]
    if verdicts:
        yield Heading("Negative controls")
        yield Paragraph(
            "Treatment cannot affect these outcomes, so an apparent effect on one is a sign of bias."
        )
        yield Bullets([(words.capital(record.flag(row)), row["message"]) for row in verdicts])
    if rows := [row for row in of_interest("missing_outcomes") if row["shift_to_tip"]]:
        yield Heading("Missing outcomes")
        yield _missing(record, rows)
    if rows := record.rows("truncation"):
        yield Heading("Truncation")
        yield _truncation(record, rows)


def _subject(record: Record, row: Row) -> Cell:
    return Cell(row["analysis"], words.contrast(record, row), record.flag(row))


def _unmeasured(record: Record, found: list[Row]) -> Table:
    shown, note = capped(found, MOST_ROWS, "rows", "sensitivity")
    rows: Rows = [
        [
            _subject(record, row),
            Cell(number(row["e_value"]), "approximate" * row["e_value_approximate"]),
            number(row["e_value_limit"]),
            Cell(
                number(row["tipping_point"]), "log scale" * words.is_ratio(record.analyses[row["analysis"]])
            ),
            number(row["tipping_point_in_se"], 2),
            number(row["tipping_point_in_adjustments"], 2),
        ]
        for row in shown
    ]
    header: list[str | Cell] = [
        "Analysis",
        Cell("E-value", "of the estimate"),
        Cell("E-value", "of the nearer limit"),
    ]
    header += [
        "Tipping point",
        Cell("Tipping point", "in standard errors"),
        Cell("Tipping point", "in adjustments"),
    ]
    explained = (
        "The E-value is the least risk ratio, with both treatment and outcome, by which an unmeasured "
        "confounder could explain the result away. The tipping point is the bias at which the interval "
        "reaches the null; it is 0 if it already does. One adjustment is the distance between the crude "
        "and adjusted estimates."
    )
    return Table("The bias that would overturn each result.", header, rows, prose(explained, note))


def _gaps(record: Record, gaps: list[Row]) -> Table:
    shown, note = capped(gaps, MOST_ROWS, "rows", "sensitivity")
    rows: Rows = []
    for row in shown:
        analysis = record.analyses[row["analysis"]]
        declared = " to ".join(map(plain, analysis["causal_gap"]))
        limits = with_limits(None, row["gap_lower"], row["gap_upper"], words.null(analysis))[1]
        rows.append([_subject(record, row), Cell(declared, "log scale" * words.is_ratio(analysis)), limits])
    header = ["Analysis", "Declared range of bias", "Interval allowing for it"]
    return Table("Intervals widened by the declared causal gap.", header, rows, note)


def _missing(record: Record, found: list[Row]) -> Table:
    shown, note = capped(found, MOST_ROWS, "rows", "missing_outcomes")
    rows: Rows = [
        [
            _subject(record, row),
            record.arm(row["arm"]),
            percent(row["missing_share"]),
            "none can" if math.isinf(row["shift_to_tip"]) else number(row["shift_to_tip"]),
        ]
        for row in shown
    ]
    explained = (
        "The shift is how far one arm's unobserved outcomes would have to lie from their predictions, on "
        "average and in the outcome's units, for the interval to reach the null."
    )
    header = ["Analysis", "Arm", "Expected to be missing", "Shift that tips the result"]
    return Table("If outcomes are not missing at random.", header, rows, prose(explained, note), words=2)


def _truncation(record: Record, found: list[Row]) -> Table:
    shown, note = capped(found, MOST_ROWS, "rows", "truncation")
    rows: Rows = [
        [
            Cell(row["analysis"], words.contrast(record, row)),
            number(row["bound"], 2) + " (used)" * row["used"],
            words.estimate(record, row, shown[0]),
        ]
        for row in shown
    ]
    header = ["Analysis", "Bound", "Estimate (interval)"]
    return Table("The estimate under other lower bounds on the chance of an arm.", header, rows, note)
