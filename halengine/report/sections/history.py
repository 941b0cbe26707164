"""A refreshed study: the estimate over time, and what changed since the last run."""

from collections.abc import Iterator

from halengine.report import words
from halengine.report.blocks import Block, Cell, Figure, Paragraph, Rows, Table, capped, prose
from halengine.report.charts import Lines, Series
from halengine.report.numbers import count, estimate_text, fixed, number, with_limits
from halengine.report.record import Record, Row, grouped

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
    yield _looks(primary)
    if changes := record.rows("changes"):
        yield _changes(changes)
    if drift := record.rows("drift"):
        yield _drift(drift)


def _over_time(record: Record, rows: list[Row], left_out: str) -> Figure:
    def column(name: str) -> list[float | None]:
        return [row[name] for row in rows]

    name, looks = rows[0]["analysis"], [row["look"] for row in rows]
    analysis = record.analyses[name]
    band = column("sequence_lower"), column("sequence_upper")
    chart = Lines(
        [Series("", looks, column("estimate"), (column("lower"), column("upper")), band)],
        "Look",
        words.measure(record, name),
        words.interval(analysis),
        f"{words.level(analysis)} confidence sequence" * (analysis["interval"] != "sequential"),
        reference=None if analysis["estimand"] == "arm_means" else words.null(analysis),
        flagged=[row["look"] for row in rows if _flag(row)],
        flag=words.listing(list(dict.fromkeys(_flag(row) for row in rows if _flag(row)))),
        x_names=[(look, str(look)) for look in looks[:: -(-len(looks) // 8)]],
        log_y=words.is_ratio(analysis),
    )
    note = (
        "A confidence sequence holds at all looks together. An ordinary interval holds only at one "
        "planned look."
    )
    return Figure(
        "history",
        f"The estimate at each look: {words.contrast(record, rows[0])} ({name}).",
        chart,
        prose(note, left_out),
    )


def _flag(row: Row) -> str:
    return ", ".join(["not supported"] * (not row["supported"]) + ["not valid"] * bool(row.get("caveat")))


def _ordinary(row: Row) -> str:
    """The estimate, with its interval unless that is the confidence sequence beside it."""
    numbers = (*words.limits(row), words.null(row))
    return with_limits(*numbers)[0] if row["interval"] == "sequential" else estimate_text(*numbers)


def _when(row: Row) -> str:
    """A first look's reason stands above its sequence."""
    return ". ".join(filter(None, [words.moment(row["finished"]), row["look"] > 1 and row["reason"]]))


def _looks(looks: list[Row]) -> Table:
    shown, note = capped(reversed(looks), MOST_LOOKS, "rows, the latest", "history")
    reasons = {row["sequence"]: row["reason"] for row in looks if row["look"] == 1}
    rows: Rows = []
    for sequence, own in grouped(shown, "sequence").items():
        rows.append([Cell(f"Sequence {sequence}", reasons.get(sequence) or "")])
        rows += [
            [
                Cell(f"Look {row['look']}", _when(row)),
                Cell(row["analysis"], words.within(f"{row['estimand']}, {row['contrast']}", row)),
                count(row["n"]),
                Cell(_ordinary(row), flag=_flag(row)),
                with_limits(row["estimate"], row["sequence_lower"], row["sequence_upper"], words.null(row))[1]
                or "none",
            ]
            for row in own
        ]
    estimate = "Estimate" + " (interval)" * any(row["interval"] != "sequential" for row in shown)
    header = ["Look", "Analysis", "Rows", estimate, "Confidence sequence"]
    return Table("The primary estimate at each look, latest first.", header, rows, note, words=2)


def _changes(changes: list[Row]) -> Table:
    columns = ["before", "added", "removed", "revised", "after"]
    if any(row.get("matured") for row in changes):
        columns.insert(3, "matured")
    rows = [[row["source"], *(count(row[column]) for column in columns)] for row in changes]
    note = "Without an id, a revised row counts as one removed and one added."
    unknown = any(row["revised"] is None for row in changes)
    matured = "A row has matured if its follow-up is longer or its outcome has arrived."
    note = prose(matured * ("matured" in columns), note * unknown)
    return Table("Rows changed since the last run.", ["Source", *map(words.capital, columns)], rows, note)


def _drift(drift: list[Row]) -> Table:
    def size(row: Row) -> tuple[bool, float]:
        return row["kind"] == "overlap", max(abs(row["difference"] or 0), abs(row["new_rows"] or 0))

    shown, note = capped(sorted(drift, key=size, reverse=True), MOST_ROWS, "rows, the most changed", "drift")
    rows = [
        [
            words.feature(row["name"], row["level"]),
            number(row["before"]),
            number(row["after"]),
            fixed(row["difference"], 2),
            fixed(row["new_rows"], 2),
        ]
        for row in shown
    ]
    header: list[str | Cell] = ["Measure", "Last run", "This run"]
    header += [Cell("All rows", "standardised difference"), Cell("Added rows", "standardised difference")]
    note = prose("Covariates are shown as means or shares.", note)
    return Table("Drift in overlap and covariates since the last run.", header, rows, note)
