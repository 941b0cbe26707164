"""A single-arm trial's external controls: how many count, and whether their sources agree."""

from collections.abc import Iterator

from halengine.report import measures, words
from halengine.report.blocks import Block, Cell, Figure, Paragraph, Table, capped, prose
from halengine.report.charts import Forest, Interval
from halengine.report.numbers import count
from halengine.report.record import Record, Row, grouped
from halengine.report.sections.estimates import tests_table

MOST_FIGURES, MOST_ROWS = 4, 30


def external_controls(record: Record) -> Iterator[Block]:
    if not record.single_arm:
        return
    controls = record.first(
        "weights", analysis=record.primary[0], arm=record.layout["arms"][0], subgroup=None
    )
    worth = controls and (
        f"Weighted to resemble the trial's patients, the {count(controls['rows'])} controls count as "
        f"{count(controls['effective_size'])}."
    )
    yield Paragraph(
        prose("Every control comes from outside the trial, and none was randomised.", worth or None)
    )
    rows = record.rows("control_sources")
    questions = grouped(rows, lambda row: (row["analysis"], row["contrast"])).values()
    shown, note = capped(questions, MOST_FIGURES, "such figures", "control_sources")
    for own in shown:
        yield _forest(record, own, note)
    if rows:
        yield _table(record, rows)
    if record.rows("source_tests"):
        yield tests_table(
            record, "source_tests", "Whether the sources of controls agree.", "they are unbiased"
        )


def _forest(record: Record, rows: list[Row], left_out: str) -> Figure:
    name = rows[0]["analysis"]
    pooled = record.rows("estimates", analysis=name, contrast=rows[0]["contrast"])
    intervals = [Interval("All controls", measures.estimate(record, row), leading=True) for row in pooled]
    intervals += [
        Interval(
            f"{record.labels.heading(row['source'])} alone",
            measures.estimate(record, row),
            for_comparison=True,
        )
        for row in rows[:MOST_ROWS]
    ]
    chart = Forest(intervals, measures.measure(record, name), measures.null(record.analyses[name]))
    caption = (
        f"The result with each source of controls: {words.contrast(record, rows[0])} ({record.title(name)})."
    )
    return Figure("controls", caption, chart, prose("Each is for the same trial patients.", left_out))


def _table(record: Record, found: list[Row]) -> Table:
    shown, note = capped(found, MOST_ROWS, "rows", "control_sources")

    def cells(row: Row) -> list[str | Cell]:
        return [
            Cell(record.labels.heading(row["source"]), record.title(row["analysis"])),
            count(row["controls"]),
            count(row["effective_controls"]),
            measures.estimate(record, row),
        ]

    header: list[str | Cell] = ["Source", "Controls", "Effective size"]
    header.append(Cell("Estimate", words.interval(record.analyses[shown[0]["analysis"]])))
    rows = measures.under_measures(record, shown, cells)
    return Table("Each source of controls.", header, rows, note, name="controls")
