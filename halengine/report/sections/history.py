"""A refreshed study: the estimate over time, and what changed since the last run."""

from collections.abc import Iterator

from halengine.report import measures, words
from halengine.report.blocks import Block, Cell, Figure, Paragraph, Rows, Table, capped, prose
from halengine.report.charts import Lines, Series
from halengine.report.labels import capital
from halengine.report.numbers import count, fixed, number, with_limits
from halengine.report.record import Record, Row, grouped
from halengine.report.scales import is_ratio

MOST_FIGURES, MOST_LOOKS, MOST_ROWS = 3, 12, 12


def history(record: Record) -> Iterator[Block]:
    looks = record.rows("history")
    if len({(row["sequence"], row["look"]) for row in looks}) < 2:
        return
    refresh = record.manifest["refresh"]
    yield Paragraph(words.about_look(refresh))
    if accepted := refresh.get("accepted"):
        yield Paragraph(prose("This refresh would have been held, but was accepted.", *accepted))
    primary = [row for row in looks if row["role"] == "primary" or row["analysis"] in record.primary]
    if refresh["look"] > 1:
        # An earlier sequence may have asked another question, on another scale.
        current = (row for row in primary if row["sequence"] == refresh["sequence"])
        lines = grouped(current, lambda row: (row["analysis"], row["contrast"], row["subgroup"]))
        shown, note = capped(lines.values(), MOST_FIGURES, "such figures", "history")
        for rows in shown:
            yield _over_time(record, rows, note)
    yield _looks(record, primary)
    if changes := record.rows("changes"):
        yield _changes(record, changes)
    if drift := record.rows("drift"):
        yield _drift(record, drift)


def _over_time(record: Record, rows: list[Row], left_out: str) -> Figure:
    def column(name: str) -> list[float | None]:
        return [row[name] for row in rows]

    name, looks = rows[0]["analysis"], [row["look"] for row in rows]
    analysis = record.analyses[name]
    band = column("sequence_lower"), column("sequence_upper")
    chart = Lines(
        [Series("", looks, column("estimate"), (column("lower"), column("upper")), band)],
        "Look",
        measures.measure(record, name),
        words.interval(analysis),
        f"{words.level(analysis)} confidence sequence" * (analysis["interval"] != "sequential"),
        reference=None if analysis["estimand"] == "arm_means" else measures.null(analysis),
        flagged=[row["look"] for row in rows if _flag(row)],
        flag=words.listing(list(dict.fromkeys(_flag(row) for row in rows if _flag(row)))),
        x_names=[(look, str(look)) for look in looks[:: -(-len(looks) // 8)]],
        log_y=is_ratio(analysis),
    )
    note = (
        "A confidence sequence holds at all looks together. An ordinary interval holds only at one "
        "planned look."
    )
    return Figure(
        "history",
        f"The estimate at each look: {words.contrast(record, rows[0])} ({record.title(name)}).",
        chart,
        prose(note, left_out),
    )


def _flag(row: Row) -> str:
    return ", ".join(["not supported"] * (not row["supported"]) + ["not valid"] * bool(row.get("caveat")))


def _cells(record: Record, row: Row) -> list[str | Cell]:
    """An earlier sequence may have asked another question, so its numbers are shown as they were stored."""
    name = row["analysis"]
    sequence: measures.Figures = (row["estimate"], row["sequence_lower"], row["sequence_upper"])
    if record.is_current(row):
        asked = Cell(record.title(name), f"{measures.measure(record, name)}: {words.contrast(record, row)}")
        (centre, ordinary), (_, always) = (
            measures.texts(record, name, own) for own in (measures.limits(row), sequence)
        )
    else:
        asked = Cell(name, words.within(f"{row['estimand']}, {row['contrast']}", row))
        (centre, ordinary), (_, always) = (
            with_limits(own[0], own[1], own[2], measures.null(row))
            for own in (measures.limits(row), sequence)
        )
    # The interval is not repeated where it is the confidence sequence beside it.
    shown = f"{centre} ({ordinary})" if ordinary and row["interval"] != "sequential" else centre
    return [asked, count(row["n"]), Cell(shown, flag=_flag(row)), always or "none"]


def _when(row: Row) -> str:
    """A first look's reason stands above its sequence."""
    return ". ".join(filter(None, [words.moment(row["finished"]), row["look"] > 1 and row["reason"]]))


def _looks(record: Record, looks: list[Row]) -> Table:
    shown, note = capped(reversed(looks), MOST_LOOKS, "rows, the latest", "history")
    reasons = {row["sequence"]: row["reason"] for row in looks if row["look"] == 1}
    rows: Rows = []
    for sequence, own in grouped(shown, "sequence").items():
        rows.append([Cell(f"Sequence {sequence}", reasons.get(sequence) or "")])
        rows += [[Cell(f"Look {row['look']}", _when(row)), *_cells(record, row)] for row in own]
    earlier = "Earlier sequences are shown as they were stored, with any risk out of 1."
    note = prose(earlier * (not all(map(record.is_current, shown))), note)
    estimate = "Estimate" + " (interval)" * any(row["interval"] != "sequential" for row in shown)
    header = ["Look", "Analysis", capital(record.people), estimate, "Confidence sequence"]
    return Table(
        "The primary estimate at each look, latest first.", header, rows, note, words=2, name="looks"
    )


def _changes(record: Record, changes: list[Row]) -> Table:
    columns = ["before", "added", "removed", "revised", "after"]
    if any(row.get("matured") for row in changes):
        columns.insert(3, "matured")
    rows = [
        [record.labels.heading(row["source"]), *(count(row[column]) for column in columns)] for row in changes
    ]
    note = "Without an id, a revised record counts as one removed and one added."
    unknown = any(row["revised"] is None for row in changes)
    matured = "A record has matured if its follow-up is longer or its outcome has arrived."
    note = prose(matured * ("matured" in columns), note * unknown)
    return Table("Records changed since the last run.", ["Source", *map(capital, columns)], rows, note)


def _drift(record: Record, drift: list[Row]) -> Table:
    def size(row: Row) -> tuple[bool, float]:
        return row["kind"] == "overlap", max(abs(row["difference"] or 0), abs(row["new_rows"] or 0))

    shown, note = capped(sorted(drift, key=size, reverse=True), MOST_ROWS, "rows, the most changed", "drift")
    rows = [
        [
            record.labels.feature(row["name"], row["level"]),
            number(row["before"]),
            number(row["after"]),
            fixed(row["difference"], 2),
            fixed(row["new_rows"], 2),
        ]
        for row in shown
    ]
    header: list[str | Cell] = ["Measure", "Last run", "This run"]
    header += [
        Cell("All records", "standardised difference"),
        Cell("Added records", "standardised difference"),
    ]
    note = prose("Covariates are shown as means or shares.", note)
    return Table("Drift in overlap and covariates since the last run.", header, rows, note)
