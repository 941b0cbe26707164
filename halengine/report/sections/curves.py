"""Curves, each with a table of its values: of survival, of a dose's response, and of a conditional effect."""

from collections.abc import Iterator
from dataclasses import replace

from halengine.report import measures, words
from halengine.report.blocks import Aside, Block, Cell, Figure, Rows, Table, capped, prose
from halengine.report.charts import Forest, Interval, Lines, Series
from halengine.report.labels import capital
from halengine.report.numbers import alike
from halengine.report.record import Record, Row, distinct, grouped
from halengine.report.sections.estimates import tests_table
from halengine.report.sections.survival import survival

MOST_BLOCKS, MOST_GROUPS, MOST_VALUES = 32, 30, 8
BANDS = "The interval holds at each point singly; the band holds along the whole curve at once."


def curves(record: Record) -> Iterator[Block]:
    blocks = [*(() if record.study.get("period") else survival(record)), *_doses(record), *_effects(record)]
    shown, note = capped(blocks, MOST_BLOCKS, "figures and tables of curves", "curves")
    yield from shown
    if note:
        yield Aside(note)
    if record.rows("curve_tests"):
        yield tests_table(record, "curve_tests", "Tests of the curves' shapes.", "the hypothesis is true")


def _chart(record: Record, rows: list[Row], x: str, y: str, null: float | None = None) -> Lines:
    analysis = record.analyses[rows[0]["analysis"]]
    flagged = [row for row in rows if record.flag(row)]
    return Lines(
        [Series.of("", rows)],
        x,
        y,
        words.interval(analysis),
        f"{words.level(analysis)} simultaneous band",
        reference=null,
        flagged=[row["x"] for row in flagged],
        flag=record.flag(flagged[0]) if flagged else "",
    )


def _values(record: Record, rows: list[Row], chart: Lines, caption: str, name: str) -> Table:
    rows = sorted(rows, key=lambda row: row["x"])
    places = sorted({round(k * (len(rows) - 1) / (MOST_VALUES - 1)) for k in range(MOST_VALUES)})
    texts = alike([row["x"] for row in rows])
    body: Rows = [[texts[place], measures.estimate(record, rows[place])] for place in places]
    header: list[str | Cell] = [chart.x_label, Cell(chart.y_label, chart.interval_label)]
    return Table(f"Values of the curve: {caption[:1].lower()}{caption[1:]}", header, body, name=name)


def _doses(record: Record) -> Iterator[Block]:
    dose = words.with_units(
        record.labels.heading(record.layout["treatment"]), record.study["treatment"]["units"]
    )
    for name, whole in distinct(record.rows("curves", estimand="dose_response"), ["x", "estimate"]).items():
        what = capital(measures.arm_measure(record, name))
        reach = [row[limit] for row in whole for limit in ("band_lower", "band_upper")]
        for rows in grouped(whole, "subgroup").values():
            rows = _with_compared_doses(record, rows)
            chart = replace(_chart(record, rows, dose, what), reach=reach)
            caption = f"{words.within(f'{what} if everyone had each value', rows[0])} ({record.title(name)})."
            yield Figure("dose_response", caption, chart, BANDS)
            yield _values(record, rows, chart, caption, "dose-response")


def _with_compared_doses(record: Record, rows: list[Row]) -> list[Row]:
    """A compared dose may fall between the curve's points. The figure must flag it all the same."""
    found = record.rows("estimates", analysis=rows[0]["analysis"], subgroup=rows[0].get("subgroup"))
    pairs = [([float(dose) for dose in row["contrast"].split(" vs ")], row["supported"]) for row in found]
    sound = {dose for doses, supported in pairs if supported for dose in doses}
    doubted = set()
    for doses, supported in pairs:
        nearest = [min(rows, key=lambda row: abs(row["x"] - dose)) for dose in doses if dose not in sound]
        if not supported and all(row["supported"] for row in nearest):
            doubted |= {row["x"] for row in nearest}
    return [row | {"supported": False} if row["x"] in doubted else row for row in rows]


def _effects(record: Record) -> Iterator[Block]:
    for name, rows in distinct(record.rows("curves", estimand="cate"), ["x", "estimate"]).items():
        measure = measures.measure(record, name)
        for own in grouped(rows, "contrast").values():
            effect = f"The effect of {words.contrast(record, own[0])}"
            if not own[0]["variable"]:
                yield from _effects_by_group(record, own, f"{effect} in each group ({record.title(name)}).")
                continue
            reach = [row[limit] for row in own for limit in ("band_lower", "band_upper")]
            along = own[0]["variable"]
            for group, points in grouped(own, "group").items():
                chart = replace(
                    _chart(record, points, record.labels.heading(along), measure, 0.0), reach=reach
                )
                caption = words.within(f"{effect} by {record.labels.name(along)}", {"subgroup": group}) + "."
                yield Figure("effect", caption, chart, f"{BANDS} The dashed line marks no effect.")
                yield _values(record, points, chart, caption, "effect")


def _effects_by_group(record: Record, rows: list[Row], caption: str) -> Iterator[Block]:
    shown, note = capped(rows, MOST_GROUPS, "groups", "curves")
    name, cells = rows[0]["analysis"], [(row["group"], measures.estimate(record, row)) for row in shown]
    interval, measure = words.interval(record.analyses[name]), measures.measure(record, name)
    chart = Forest([Interval(*pair) for pair in cells], measure)
    yield Figure("effect", caption, chart, prose(f"Lines are {interval}s, each for its group alone.", note))
    yield Table(caption, ["Group", Cell(measure, interval)], cells, note, name="effect")
