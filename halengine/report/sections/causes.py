"""An event beside the one that competes with it: a treatment can lower one risk by raising the other."""

from collections.abc import Iterator

from halengine.report import measures, regimes, words
from halengine.report.blocks import Cell, Rows, Table, capped, prose
from halengine.report.labels import capital
from halengine.report.numbers import p_value
from halengine.report.record import Record, Row, fingerprint, grouped

MOST_TABLES = 4


def causes(record: Record) -> Iterator[Table]:
    parts = [
        own
        for rows in of_each_method(record, record.rows("causes"), ["arm", "contrast", "cause", "measure"])
        for own in grouped(rows, lambda row: (row["subgroup"], row.get("among"))).values()
    ]
    shown, note = capped(parts, MOST_TABLES, "such tables", "causes")
    for rows in shown:
        yield _table(record, rows, note)


def method(record: Record, row: Row) -> str:
    """Analyses that differ only in their estimand share their curves and their table of causes."""
    analysis = record.analyses[row["analysis"]]
    keys = ["outcome", "estimator", "by", *(key for key in regimes.KEYS if key in analysis)]
    return str(
        [
            analysis[key]
            for key in keys + ["population", "learners", "seed"] * (analysis["estimator"] != "unadjusted")
        ]
    )


def of_each_method(record: Record, rows: list[Row], columns: list[str]) -> Iterator[list[Row]]:
    """The rows of each method's first analysis. Where arms were taken in pairs, control is kept once."""
    of_interest = (row for row in rows if record.analyses[row["analysis"]]["role"] != "negative_control")
    for alike in grouped(of_interest, lambda row: method(record, row)).values():
        own = (row for row in alike if row["analysis"] == alike[0]["analysis"])
        once = grouped(own, lambda row: fingerprint([row], ["subgroup", "among", *columns]))
        yield [same[0] for same in once.values()]


def cause_name(record: Record, outcome: Row, cause: str) -> str:
    return (measures.event if cause == "event" else measures.competing_event)(record, outcome)


def _table(record: Record, found: list[Row], left_out: str) -> Table:
    name, outcome = found[0]["analysis"], record.outcome(found[0]["analysis"])
    rows: Rows = []
    for (summary, cause), own in grouped(found, lambda row: (row["measure"], row["cause"])).items():
        what = measures.summarised(record, outcome, summary, cause_name(record, outcome, cause))
        units = "%; differences in percentage points" if summary == "risk" else outcome["units"]
        rows.append([capital(words.with_units(what, units))])
        rows += [
            [
                record.arm(row["arm"])
                if row["arm"]
                else f"Difference: {words.contrast(record, row | {'subgroup': None})}",
                measures.estimate(record, row, summary=summary),
                "" if row["arm"] else p_value(row["p_value"]),
            ]
            for row in own
        ]
    header: list[str | Cell] = [
        "Arm",
        Cell("Estimate", f"{words.level(record.analyses[name])} interval"),
        "p-value",
    ]
    note = prose(
        "A treatment can lower one risk by raising the other, so read them together.",
        "More time lost is worse.",
        left_out,
    )
    caption = f"{words.within('Each cause', found[0])} {words.in_brackets(record, found[0])}."
    return Table(caption, header, rows, note, name="causes")
