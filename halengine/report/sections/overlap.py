"""Whether the arms can be compared: propensities, weights and covariate balance."""

import math
from collections.abc import Iterator
from dataclasses import replace

from halengine.report import words
from halengine.report.blocks import Block, Cell, Figure, Paragraph, Rows, Table, capped, prose
from halengine.report.charts import Balance, Histograms, Strip
from halengine.report.labels import capital
from halengine.report.numbers import count, fixed, percent
from halengine.report.record import Record, Row, distinct, grouped

MOST_FIGURES, MOST_COVARIATES, MOST_ROWS, MOST_NAMED = 3, 30, 30, 8
USUAL_LIMIT = 0.1


def overlap(record: Record) -> Iterator[Block]:
    if record.study.get("period") and record.rows("weights"):
        yield Paragraph("This section is about the first period alone.")
    if verdict := _verdict(record):
        yield Paragraph(verdict)
    histograms = [
        (name, own)
        for name, rows in distinct(_of_interest(record, "overlap"), ["low", "share"]).items()
        for own in grouped(rows, "propensity_of").values()
        # One chance for everyone, as in a simple trial, leaves nothing to draw.
        if len({row["low"] for row in own if row["share"]}) > 1
    ]
    shown, note = capped(histograms, MOST_FIGURES, "such figures", "overlap")
    for name, rows in shown:
        yield _histograms(record, name, rows, note)
    weights = [
        row
        for rows in distinct(_of_interest(record, "weights"), ["effective_size", "bound"]).values()
        for row in rows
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
        for rows in distinct(_of_interest(record, "balance"), ["smd_after"]).values()
        for own in grouped(rows, lambda row: (row["contrast"], row.get("subgroup"))).values()
        if any(row["smd_before"] is not None for row in own)
    ]
    chosen, note = capped(balances, MOST_FIGURES, "such figures", "balance")
    for rows in chosen:
        yield _balance(record, rows, note)
    unlike = distinct(record.rows("target_balance"), ["smd_after"]).values()
    parts = (own for rows in unlike for own in grouped(rows, "subgroup").values())
    chosen, note = capped(
        (own for own in parts if any(row["smd_before"] for row in own)),
        MOST_FIGURES,
        "such figures",
        "target_balance",
    )
    for rows in chosen:
        caption = f"{words.within('How far those studied are from the target population', rows[0])}."
        yield replace(_balance(record, rows, note), kind="target", caption=caption)


def _of_interest(record: Record, table: str) -> list[Row]:
    return [
        row for row in record.rows(table) if record.analyses[row["analysis"]]["role"] != "negative_control"
    ]


def _verdict(record: Record) -> str:
    """A sentence on the first analysis's balance."""
    rows = [row for row in record.rows("balance", analysis=record.primary[0]) if row["smd_after"] is not None]
    if not rows:
        return ""
    over = [row for row in rows if abs(row["smd_after"]) > USUAL_LIMIT]
    largest = fixed(max(abs(row["smd_after"]) for row in rows), 2)
    start = "In the trial" if record.randomised else "After weighting"
    if not over:
        return (
            f"{start} the arms are balanced: no standardised difference is over the usual limit of "
            f"{USUAL_LIMIT}, and the largest is {largest}."
        )
    names = list(
        dict.fromkeys(record.labels.name(row["covariate"].removesuffix(" (missing)")) for row in over)
    )
    return prose(
        f"{start} the arms differ in {words.listing(names, MOST_NAMED)}, by more than the usual limit of "
        f"{USUAL_LIMIT} in standardised difference. The largest is {largest}.",
        "As the arms were randomised this is chance, and the intervals allow for it."
        if record.randomised and not record.study.get("target")
        else "There the result leans on the model of the outcome, and not on the weights alone.",
    )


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
    return Figure(
        "overlap", f"Propensity scores by arm ({record.title(name)}).", chart, prose(note, left_out)
    )


def _weights(record: Record, weights: list[Row]) -> Table:
    shown, note = capped(weights, MOST_ROWS, "rows", "weights")
    rows: Rows = [
        [
            words.whose(record, row),
            words.within(record.arm(row["arm"]), row),
            count(row["rows"]),
            count(row["effective_size"]),
            f"{fixed(row['smallest'], 2)} to {fixed(row['largest'], 2)}",
            Cell(count(row["truncated_rows"]), f"chance under {percent(row['bound'])}"),
        ]
        for row in shown
    ]
    header = ["Analysis", "Arm", capital(record.people), "Effective size", "Weights", "Weights limited"]
    explained = (
        "Weights average 1 in each arm. The effective size is how many unweighted people would give the same "
        "precision. A very low chance of an arm is raised, which limits the weight. "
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
        [(_feature(record, row), row["smd_before"], row["smd_after"]) for row in shown],
        USUAL_LIMIT,
    )
    where = " in the trial" * (record.randomised and bool(record.layout["trial"]))
    caption = (
        f"Covariate balance{where} for {words.contrast(record, rows[0])} "
        f"({record.title(rows[0]['analysis'])})."
    )
    return Figure("balance", caption, chart, prose(note, left_out))


def _feature(record: Record, row: Row) -> str:
    """A 0/1 number is balanced under no level, and is named as the baseline table names it."""
    column = row["covariate"]
    counted = record.labels.level(column, "1") != "1" and record.first(
        "baseline", covariate=column, level="1"
    )
    return record.labels.feature(column, row["level"] or ("1" if counted else None))
