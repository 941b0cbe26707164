"""Who was analysed: attrition, baseline characteristics and missing values."""

from collections.abc import Iterator

from halengine.report import words
from halengine.report.blocks import Aside, Block, Cell, Flow, Paragraph, Rows, Stage, Table, capped, prose
from halengine.report.numbers import ABSENT, count, decimals_for, fixed, percent
from halengine.report.record import Record, Row, grouped

MOST_SOURCES, MOST_GAPS = 8, 20
MOST_TABLES, MOST_COLUMNS, MOST_ROWS, MOST_LEVELS = 3, 6, 80, 10


def people(record: Record) -> Iterator[Block]:
    sources, note = capped(
        grouped(record.rows("attrition"), "source").items(), MOST_SOURCES, "sources", "attrition"
    )
    if sources:
        columns = [
            (_title(record, name) * (len(sources) > 1), _stages(record, rows)) for name, rows in sources
        ]
        yield Flow("From the rows read to the rows analysed.", columns, note)
    groups = grouped(record.rows("baseline"), lambda row: (row["source"], row["arm"]))
    shown, note = capped(groups.values(), MOST_COLUMNS * MOST_TABLES, "groups by source and arm", "baseline")
    for start in range(0, len(shown), MOST_COLUMNS):
        yield _baseline(record, shown[start : start + MOST_COLUMNS])
    if note:
        yield Aside(note)
    if gaps := [row for row in record.rows("missingness") if row["missing"]]:
        yield _missing(record, gaps)
    elif record.rows("missingness"):
        yield Paragraph("No outcome or covariate is missing among the rows analysed.")


def _title(record: Record, source: str) -> str:
    kind = "trial" if source == record.layout["trial"] else "external"
    return words.capital(kind) + f": {source}" * (source != kind)


def _stages(record: Record, rows: list[Row]) -> list[Stage]:
    def total(own: list[Row]) -> str:
        return count(sum(row["rows"] for row in own))

    def by_arm(own: list[Row]) -> str:
        if not record.layout["arms"]:
            return ""
        names = {arm: f"with {record.arm(arm)}" for arm in record.layout["arms"]}
        return "; ".join(
            f"{total(part)} {names.get(arm, 'in no named arm')}" for arm, part in grouped(own, "arm").items()
        )

    kept = [row for row in rows if row["step"] == "analysed"]
    left = grouped(
        (row for row in rows if row["step"] != "analysed"), lambda row: (row["step"], row["reason"])
    )
    excluded = [
        (
            total(own),
            f"did not meet {reason}" if step == "eligibility" else f"left out: {reason}",
            by_arm(own),
        )
        for (step, reason), own in left.items()
    ]
    return [
        Stage("rows read", total(rows), by_arm(rows)),
        Stage("analysed" if excluded else "analysed; none left out", total(kept), by_arm(kept), excluded),
    ]


def _baseline(record: Record, groups: list[list[Row]]) -> Table:
    """Sources and arms side by side, since how they differ is the point."""
    names, differences = _differences(record) if len(groups) == 2 else ({}, {})
    body: Rows = []
    crowded = False
    for name, own in grouped((row for rows in groups for row in rows), "covariate").items():
        levels = grouped(own, "level")
        common = sorted(levels, key=lambda level: -sum(row["count"] or 0 for row in levels[level]))[
            :MOST_LEVELS
        ]
        crowded |= len(levels) > MOST_LEVELS
        if len(levels) > 1:
            body.append([name, *[""] * (len(groups) + len(names))])
        for level in (level for level in levels if level in common):
            # A 0/1 number is counted here under the level "1", and is balanced under no level.
            found = differences.get((name, level)) or (len(levels) == 1 and differences.get((name, None)))
            shifts = [fixed(found[column], 2) if found else "" for column in names]
            label = Cell(level, indented=True) if len(levels) > 1 else words.feature(name, level)
            body.append([label, *_summaries(levels[level]), *shifts])
    shown, left_out = capped(body, MOST_ROWS, "covariates and levels", "baseline")
    note = prose(
        "Mean (standard deviation) or count (percentage) of the values recorded, without weights.",
        "SMD is the standardised mean difference from control; over 0.1 is usually called imbalance."
        * bool(names),
        f"Only a covariate's {MOST_LEVELS} most common levels are shown." * crowded,
        left_out,
    )
    header: list[str | Cell] = ["Covariate", *(_group(record, rows[0]) for rows in groups), *names.values()]
    return Table("Baseline characteristics.", header, shown, note, grid=True)


def _group(record: Record, row: Row) -> Cell:
    arm, size = record.arm(row["arm"]) if record.layout["arms"] else "Everyone", f"n = {count(row['n'])}"
    return Cell(row["source"], f"{arm}\n{size}") if record.layout["trial"] else Cell(arm, size)


def _differences(record: Record) -> tuple[dict[str, Cell], dict[tuple[str, str | None], Row]]:
    """The headings and rows of the first analysis's balance, if it has any for the whole population."""
    rows = record.rows("balance", analysis=record.primary[0], subgroup=None)
    headings = {"smd_before": Cell("SMD", "unweighted"), "smd_after": Cell("SMD", "weighted")}
    return headings if rows else {}, {(row["covariate"], row["level"]): row for row in rows}


def _summaries(rows: list[Row]) -> list[str]:
    """One covariate or level in each arm, all to the same decimal places."""
    if rows[0]["level"] is not None:
        return [f"{count(row['count'])} ({percent(row['share'])})" for row in rows]
    decimals = decimals_for(max(row["sd"] or abs(row["mean"] or 0) for row in rows), 3)
    return [
        ABSENT if row["mean"] is None else f"{fixed(row['mean'], decimals)} ({fixed(row['sd'], decimals)})"
        for row in rows
    ]


def _missing(record: Record, gaps: list[Row]) -> Table:
    outcomes = {outcome["name"] for outcome in record.layout["outcomes"]}
    ranked = sorted(gaps, key=lambda row: (row["variable"] not in outcomes, -row["missing"]))
    shown, note = capped(ranked, MOST_GAPS, "variables with gaps", "missingness")
    several = record.layout["trial"] is not None
    rows = [
        [
            Cell(row["variable"], f"in {row['source']}" * several),
            "Outcome" if row["variable"] in outcomes else "Covariate",
            f"{count(row['missing'])} of {count(row['rows'])} ({percent(row['missing'] / row['rows'])})",
        ]
        for row in shown
    ]
    note = prose(
        "No row was dropped for these gaps; Methods says how they were handled.",
        note or "Other variables are complete.",
    )
    return Table(
        "Missing values among the rows analysed.", ["Variable", "Role", "Missing"], rows, note, words=2
    )
