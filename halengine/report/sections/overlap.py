"""Whether the arms can be compared: propensities, weights and covariate balance."""

import math
from collections.abc import Iterator

from halengine.report import words
from halengine.report.blocks import Block, Cell, Figure, Paragraph, Table, capped, prose
from halengine.report.charts import Balance, Histograms, Strip
from halengine.report.numbers import count, number, percent
from halengine.report.record import Record, Row, distinct, grouped

MOST_FIGURES, MOST_COVARIATES, MOST_ROWS = 3, 30, 30
USUAL_LIMIT = 0.1


def overlap(record: Record) -> Iterator[Block]:
    histograms = [
        (name, own)
        for name, rows in distinct(record.rows("overlap"), ["low", "share"]).items()
        for own in grouped(rows, "propensity_of").values()
        # One chance for everyone, as in a simple trial, leaves nothing to draw.
        if len({row["low"] for row in own if row["share"]}) > 1
    ]
    shown, note = capped(histograms, MOST_FIGURES, "such figures", "overlap")
    for name, rows in shown:
        yield _histograms(record, name, rows, note)
    weights = [
        row for rows in distinct(record.rows("weights"), ["effective_size", "bound"]).values() for row in rows
    ]
    if not all(
        math.isclose(row["smallest"], row["largest"]) and not row["truncated_rows"] for row in weights
    ):
        yield _weights(record, weights)
    elif weights:
        yield Paragraph(
            "Everyone in an arm has the same weight, so weighting changes nothing and loses no precision."
        )
    balances = [
        own
        for rows in distinct(record.rows("balance"), ["smd_after"]).values()
        for own in grouped(rows, lambda row: (row["contrast"], row.get("subgroup"))).values()
        if any(row["smd_before"] is not None for row in own)
    ]
    chosen, note = capped(balances, MOST_FIGURES, "such figures", "balance")
    for rows in chosen:
        yield _balance(record, rows, note)


def _histograms(record: Record, name: str, rows: list[Row], left_out: str) -> Figure:
    strips = [
        Strip(f"Arm: {record.arm(arm)}", [(row["low"], row["high"], row["share"]) for row in own])
        for arm, own in grouped(rows, "arm").items()
    ]
    bounds = [row["bound"] for row in record.rows("weights", analysis=name)[:1]]
    bounds += [1 - bound for bound in bounds if len(strips) == 2]
    scored = record.arm(rows[0]["propensity_of"])
    chart = Histograms(strips, f"Chance of {scored}, given the covariates", bounds)
    note = "Where one arm has people and another has none, the comparison is an extrapolation."
    return Figure("overlap", f"Propensity scores by arm ({name}).", chart, prose(note, left_out))


def _weights(record: Record, weights: list[Row]) -> Table:
    shown, note = capped(weights, MOST_ROWS, "rows", "weights")
    rows = [
        [
            row["analysis"],
            words.within(record.arm(row["arm"]), row),
            count(row["rows"]),
            count(row["effective_size"]),
            f"{number(row['smallest'], 2)} to {number(row['largest'], 2)}",
            number(row["bound"], 2),
            Cell(
                count(row["truncated_rows"]), percent(row["truncated_share"]) * bool(row["truncated_share"])
            ),
        ]
        for row in shown
    ]
    header = ["Analysis", "Arm", "Rows", "Effective size", "Weights", "Bound", "Rows truncated"]
    explained = (
        "Weights are scaled to average 1 in each arm. A chance below the bound is raised to it. "
        "Analyses with the same weights are listed once."
    )
    return Table("Inverse-probability weights.", header, rows, prose(explained, note), words=2)


def _balance(record: Record, rows: list[Row], left_out: str) -> Figure:
    def size(row: Row, column: str) -> float:
        return abs(row[column] or 0)

    # Whatever remains unbalanced is kept first, so that a cap cannot hide it.
    ranked = sorted(
        (row for row in rows if row["smd_before"] is not None),
        key=lambda row: (
            size(row, "smd_after") > USUAL_LIMIT,
            max(size(row, "smd_before"), size(row, "smd_after")),
        ),
        reverse=True,
    )
    shown, note = capped(ranked, MOST_COVARIATES, "covariates and levels, the least balanced", "balance")
    shown.sort(key=lambda row: -size(row, "smd_before"))
    chart = Balance(
        [
            (words.feature(row["covariate"], row["level"]), row["smd_before"], row["smd_after"])
            for row in shown
        ],
        USUAL_LIMIT,
    )
    where = " in the trial" * bool(record.layout["trial"])
    caption = f"Covariate balance{where} for {words.contrast(record, rows[0])} ({rows[0]['analysis']})."
    return Figure("balance", caption, chart, prose(note, left_out))
