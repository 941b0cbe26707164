"""Who was analysed: attrition, baseline characteristics and missing values."""

from collections.abc import Iterator, Sequence

from halengine.report import words
from halengine.report.blocks import Aside, Block, Cell, Flow, Paragraph, Stage, Table, capped, prose
from halengine.report.numbers import ABSENT, count, decimals_for, fixed, percent
from halengine.report.record import Record, Row, grouped

MOST_SOURCES, MOST_COVARIATES, MOST_LEVELS, MOST_GAPS = 6, 40, 8, 20


def people(record: Record) -> Iterator[Block]:
    sources, note = capped(
        grouped(record.rows("attrition"), "source").items(), MOST_SOURCES, "sources", "attrition"
    )
    if sources:
        columns = [
            (_title(record, name) * (len(sources) > 1), _stages(record, rows)) for name, rows in sources
        ]
        yield Flow("From the rows read to the rows analysed.", columns, note)
    described, note = capped(
        grouped(record.rows("baseline"), "source").items(), MOST_SOURCES, "sources", "baseline"
    )
    for name, rows in described:
        yield _baseline(record, name, rows, named=len(described) > 1)
    if note:
        yield Aside(note)
    if gaps := [row for row in record.rows("missingness") if row["missing"]]:
        yield _missing(record, gaps)
    elif record.rows("missingness"):
        yield Paragraph("No outcome or covariate is missing among the rows analysed.")


def _title(record: Record, source: str) -> str:
    return words.with_units(source, "trial" if source == record.layout["trial"] else "external")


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


def _baseline(record: Record, source: str, rows: list[Row], named: bool) -> Table:
    arms = {arm: own[0]["n"] for arm, own in grouped(rows, "arm").items()}
    differences = _differences(record) if len(arms) == 2 and record.layout["trial"] in (None, source) else {}
    covariates, left_out = capped(
        grouped(rows, "covariate").items(), MOST_COVARIATES, "covariates", "baseline"
    )
    body: list[Sequence[str | Cell]] = []
    crowded = False
    for name, own in covariates:
        levels = grouped(own, "level")
        common = sorted(levels, key=lambda level: -sum(row["count"] or 0 for row in levels[level]))[
            :MOST_LEVELS
        ]
        crowded |= len(levels) > MOST_LEVELS
        for level in (level for level in levels if level in common):
            found = differences.get((name, level)) or (
                differences.get((name, None)) if len(levels) == 1 else None
            )
            shifts = [fixed(found[key], 2) if found else "" for key in ("smd_before", "smd_after")]
            label = name if level is None else f"{name} = {level}"
            body.append([label, *_summaries(levels[level]), *(shifts if differences else [])])
    header: list[str | Cell] = ["Covariate"]
    header += [
        Cell(record.arm(arm) if record.layout["arms"] else "Everyone", f"n = {count(n)}")
        for arm, n in arms.items()
    ]
    if differences:
        header += [Cell("SMD before", "weighting"), Cell("SMD after", "weighting")]
    note = prose(
        "Mean (standard deviation) or count (percentage) of the values recorded, without weights.",
        "SMD is the standardised mean difference from control; above 0.1 in size is usually called imbalance."
        * bool(differences),
        f"Only a covariate’s {MOST_LEVELS} most common levels are shown." * crowded,
        left_out,
    )
    return Table(
        f"Baseline characteristics{f' in {_title(record, source)}' * named}.", header, body, note, grid=True
    )


def _differences(record: Record) -> dict[tuple[str, str | None], Row]:
    """The first analysis's balance, if it is of the whole population and of one contrast."""
    if len(record.layout["arms"]) != 2:
        return {}
    rows = record.rows("balance", analysis=record.primary[0], subgroup=None)
    return {(row["covariate"], row["level"]): row for row in rows}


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
        "No row was dropped for a gap; Methods says how gaps were handled.",
        note or "Other variables are complete.",
    )
    return Table(
        "Missing values among the rows analysed.", ["Variable", "Role", "Missing"], rows, note, words=2
    )
