"""For a study of claims: whether the comparison is sound, and its results allowing for systematic error."""

import math
from collections.abc import Iterator
from statistics import NormalDist

from halengine.report import measures, words
from halengine.report.blocks import Block, Cell, Figure, Paragraph, Rows, Table, capped, prose
from halengine.report.charts import Funnel
from halengine.report.numbers import ABSENT, fixed, number, p_value, percent
from halengine.report.record import Record, Row
from halengine.report.sections.overlap import USUAL_LIMIT

MOST_FIGURES, MOST_ROWS = 3, 30
LEAST_EQUIPOISE = 0.2


def calibration(record: Record) -> Iterator[Block]:
    errors = record.rows("systematic_error")
    if (errors or record.codes) and not record.randomised and record.rows("diagnostics"):
        yield _diagnostics(record)
    shown, note = capped(errors, MOST_FIGURES, "contrasts", "calibration")
    for error in shown:
        rows = record.rows("calibration", contrast=error["contrast"])
        asked = [row for row in rows if row["role"] != "negative_control"]
        yield Paragraph(
            f"Treatment should have no effect on the {error['controls']} negative controls. For "
            f"{words.contrast(record, error)}, their ratios centre on {fixed(math.exp(error['mean']), 2)}, "
            "and "
            f"their logarithms vary by {fixed(error['sd'], 2)} (standard deviation) beyond chance. "
            "Calibration "
            "assumes that the result's bias is one more draw from this distribution."
        )
        if asked:
            yield _results(record, asked)
        yield _plot(record, error, rows, note)


def _diagnostics(record: Record) -> Table:
    shown, note = capped(record.rows("diagnostics"), MOST_ROWS, "rows", "diagnostics")
    rows: Rows = [
        [
            Cell(words.within(words.contrast(record, row), row), record.title(row["analysis"])),
            Cell(percent(row["equipoise"], 0), flag="too low" * (row["equipoise"] < LEAST_EQUIPOISE)),
            Cell(
                fixed(row["worst_balance"], 2),
                f"of {row['compared']:,}",
                "too high" * ((row["worst_balance"] or 0) > USUAL_LIMIT),
            ),
            _detectable(record, row),
        ]
        for row in shown
    ]
    explained = (
        "Equipoise is the share of people whose preference score is from 0.3 to 0.7; "
        f"{LEAST_EQUIPOISE:.0%} or more is usual. The worst balance is the largest standardised difference "
        f"after weighting, over all covariates and codes; the usual limit is {USUAL_LIMIT}, "
        "which a small study "
        "may pass by chance. The least detectable effect is that which the plain test finds 80% of the time."
    )
    header = ["Comparison", "Equipoise", "Worst balance", "Least detectable effect"]
    return Table("Whether the comparison is sound.", header, rows, prose(explained, note), name="diagnostics")


def _detectable(record: Record, row: Row) -> str:
    name, least = row["analysis"], row["least_detectable"]
    if not least:
        return ABSENT
    if measures.is_ratio(record.analyses[name]):
        return f"A ratio of {fixed(least, 2)} or {fixed(1 / least, 2)}"
    return measures.amount(number(least, 2), measures.units(record, name))


def _results(record: Record, found: list[Row]) -> Table:
    def cells(row: Row) -> list[str | Cell]:
        figures = row["calibrated_estimate"], row["calibrated_lower"], row["calibrated_upper"]
        return [
            record.title(row["analysis"]),
            measures.estimate(record, row),
            p_value(row["p_value"]),
            measures.cell(record, row["analysis"], figures),
            p_value(row["calibrated_p_value"]),
        ]

    shown, note = capped(found, MOST_ROWS, "rows", "calibration")
    interval = words.interval(record.analyses[shown[0]["analysis"]])
    header: list[str | Cell] = ["Analysis", Cell("Plain", interval), "p", Cell("Calibrated", interval), "p"]
    caption = f"Plain and calibrated results for {words.contrast(record, shown[0])}."
    return Table(caption, header, measures.under_measures(record, shown, cells), note, name="calibrated")


def _plot(record: Record, error: Row, rows: list[Row], left_out: str) -> Figure:
    controls, outcomes = (
        [(row["estimate"], row["std_error"]) for row in rows if (row["role"] == "negative_control") == wanted]
        for wanted in (True, False)
    )
    critical = NormalDist().inv_cdf((1 + rows[0]["level"]) / 2)
    scale = record.analyses[error["analysis"]]["estimand"].replace("_", " ").capitalize()
    chart = Funnel(controls, outcomes, error["mean"], error["sd"], critical, scale)
    note = "A result outside the shaded funnel is more than the bias seen in the controls can explain."
    caption = f"The negative controls and the result, for {words.contrast(record, error)}."
    return Figure("calibration", caption, chart, prose(note, left_out))
