"""Who was analysed: attrition, baseline characteristics and missing values."""

from collections.abc import Iterator

from halengine.report import measures, words
from halengine.report.blocks import Aside, Block, Cell, Flow, Paragraph, Rows, Stage, Table, capped, prose
from halengine.report.labels import CODE, capital
from halengine.report.numbers import ABSENT, count, decimals_for, fixed, percent
from halengine.report.record import Record, Row, grouped

MOST_SOURCES, MOST_GAPS = 8, 20
MOST_TABLES, MOST_COLUMNS, MOST_ROWS, MOST_LEVELS = 3, 6, 80, 10


def people(record: Record) -> Iterator[Block]:
    sources, note = capped(
        grouped(record.rows("attrition"), "source").items(), MOST_SOURCES, "sources", "attrition"
    )
    if earlier := record.disclosure.described_at:
        yield Paragraph(
            f"The people, their weights and their balance are shown as they were on "
            f"{words.moment(earlier['finished'])}, and other counts are left out. So few people have changed "
            "since then, in all or in one arm, that a comparison of the two reports could single them out. "
            "The estimates use all the current data; unadjusted ones may be rounded."
        )
    if sources:
        columns = [
            (_title(record, name) * (len(sources) > 1), _stages(record, rows)) for name, rows in sources
        ]
        yield Flow(f"From the {record.people} in the data to those analysed.", columns, note)
    groups = grouped(record.rows("baseline"), lambda row: (row["source"], row["arm"]))
    shown, note = capped(groups.values(), MOST_COLUMNS * MOST_TABLES, "groups by source and arm", "baseline")
    for start in range(0, len(shown), MOST_COLUMNS):
        yield _baseline(record, shown[start : start + MOST_COLUMNS])
    if note:
        yield Aside(note)
    if gaps := [row for row in record.rows("missingness") if row["missing"]]:
        yield _missing(record, gaps)
    elif record.rows("missingness"):
        yield Paragraph("No outcome or covariate is missing among those analysed.")
    if any(map(_hides_counts, [record.rows(name) for name in ("attrition", "baseline", "missingness")])):
        yield Aside(
            f"Outside a trial, a count under {record.disclosure.least} is hidden. So is any figure that "
            "would give it back: that is shown as a lower limit or a dash, or left out of the balance plot."
        )


def _hides_counts(rows: list[Row]) -> bool:
    return any(isinstance(row.get(key), str) for row in rows for key in ("rows", "n", "count", "missing"))


def _title(record: Record, source: str) -> str:
    kinds = {record.layout["trial"]: "Trial", record.study.get("target"): "Target population"}
    kind, name = (
        kinds.get(source, "External" if record.layout["trial"] else "Source"),
        record.labels.name(source),
    )
    return capital(name) if kind.casefold() in name.casefold() else f"{kind}: {name}"


def _stages(record: Record, rows: list[Row]) -> list[Stage]:
    """Each step's first row is its total."""

    def by_arm(own: list[Row]) -> str:
        names = {arm: f"with {record.arm(arm, own[0]['source'])}" for arm in record.layout["arms"]}
        return "; ".join(
            f"{count(row['rows'])} {names.get(row['arm'], 'in no named arm')}"
            for row in own[1:]
            if names and row["rows"] is not None and row["source"] != record.study.get("target")
        )

    steps = grouped(rows, lambda row: (row["step"], row["reason"]))
    read, kept = steps.pop(("read", "")), steps.pop(("analysed", ""))
    excluded = [
        (
            count(own[0]["rows"]),
            f"did not meet: {record.labels.criterion(reason)}"
            if step == "eligibility"
            else f"left out: {reason}",
            by_arm(own),
        )
        for (step, reason), own in steps.items()
    ]
    label = "analysed" if excluded else "analysed; none left out"
    return [
        Stage(f"{record.people} in the data", count(read[0]["rows"]), by_arm(read)),
        Stage(label, count(kept[0]["rows"]), by_arm(kept), excluded),
        *_with_outcome(record, kept[0]["source"]),
    ]


def _with_outcome(record: Record, source: str) -> Iterator[Stage]:
    """Those with no primary outcome stay in the analysis, but a reader must see how many they are."""
    outcome = record.outcome(record.primary[0])
    gap = record.first("missingness", source=source, variable=outcome["name"])
    if gap and gap["missing"] and source != record.study.get("target"):
        exact = not any(isinstance(gap[key], str) for key in ("rows", "missing"))
        kept = "Adjusted analyses keep them, and allow for the gap"
        yield Stage(
            f"with {measures.outcome_name(record, outcome)} recorded",
            count(gap["rows"] - gap["missing"]) if exact else "The rest",
            excluded=[(count(gap["missing"]), "with no outcome recorded", kept)],
        )


def _baseline(record: Record, groups: list[list[Row]]) -> Table:
    """Sources and arms side by side, since how they differ is the point."""
    names, differences = _differences(record) if len(groups) == 2 else ({}, {})
    body: Rows = []
    crowded = False
    for name, own in grouped((row for rows in groups for row in rows), "covariate").items():
        levels = grouped(own, "level")
        common = sorted(levels, key=lambda level: -sum(_size(row["count"]) for row in levels[level]))[
            :MOST_LEVELS
        ]
        crowded |= len(levels) > MOST_LEVELS
        if len(levels) > 1:
            body.append([record.labels.heading(name), *[""] * (len(groups) + len(names))])
        for level in (level for level in levels if level in common):
            # A 0/1 number is counted here under the level "1", and is balanced under no level.
            found = differences.get((name, level)) or (len(levels) == 1 and differences.get((name, None)))
            shifts = [fixed(found[column], 2) if found else "" for column in names]
            label = _level(record, name, level) if len(levels) > 1 else record.labels.feature(name, level)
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
    return Table("Baseline characteristics.", header, shown, note, grid=True, name="baseline")


def _level(record: Record, column: str, code: str) -> Cell:
    """A bare code says whose it is, as a page may begin with it."""
    level = record.labels.level(column, code)
    return Cell(
        record.labels.feature(column, code) if level[-1:].isdigit() and CODE.fullmatch(level) else level,
        indented=True,
    )


def _size(people: int | str | None) -> int:
    """For ranking: a lower limit stands for itself, and any other hidden count for nothing."""
    if isinstance(people, str):
        return int(people[1:].replace(",", "")) if people.startswith(">") else 0
    return people or 0


def _with_share(shown: str, share: float | None) -> str:
    return shown if share is None else f"{shown} ({percent(share)})"


def _group(record: Record, row: Row) -> Cell:
    source, size = row["source"], f"n = {count(row['n'])}"
    arm = words.arm_heading(record, row["arm"], source) if row["arm"] in record.layout["arms"] else "Everyone"
    if len(grouped(record.rows("baseline"), "source")) > 1:
        return Cell(record.labels.heading(source), f"{arm}\n{size}")
    return Cell(arm, size)


def _differences(record: Record) -> tuple[dict[str, Cell], dict[tuple[str, str | None], Row]]:
    """The headings and rows of the first analysis's balance, if it has any for the whole population."""
    rows = record.rows("balance", analysis=record.primary[0], subgroup=None)
    headings = {"smd_before": Cell("SMD", "unweighted"), "smd_after": Cell("SMD", "weighted")}
    return headings if rows else {}, {(row["covariate"], row["level"]): row for row in rows}


def _summaries(rows: list[Row]) -> list[str]:
    """One covariate or level in each arm, all to the same decimal places."""
    if rows[0]["level"] is not None:
        return [_with_share(count(row["count"]), row["share"]) for row in rows]
    decimals = decimals_for(max(row["sd"] or abs(row["mean"] or 0) for row in rows), 3)
    return [
        ABSENT if row["mean"] is None else f"{fixed(row['mean'], decimals)} ({fixed(row['sd'], decimals)})"
        for row in rows
    ]


def _missing(record: Record, gaps: list[Row]) -> Table:
    outcomes = {outcome["name"] for outcome in record.layout["outcomes"]}
    ranked = sorted(gaps, key=lambda row: (row["variable"] not in outcomes, -_size(row["missing"])))
    shown, note = capped(ranked, MOST_GAPS, "variables with gaps", "missingness")
    several = len(grouped(record.rows("missingness"), "source")) > 1
    rows = [
        [
            Cell(
                record.labels.heading(row["variable"]), f"in {words.source(record, row['source'])}" * several
            ),
            "Outcome" if row["variable"] in outcomes else "Covariate",
            _with_share(
                f"{count(row['missing'])} of {count(row['rows'])}",
                None if isinstance(row["missing"], str) else row["missing"] / row["rows"],
            ),
        ]
        for row in shown
    ]
    note = prose(
        "No one was dropped for these gaps; Methods says how they were handled.",
        note or "Other variables are complete.",
    )
    return Table(
        "Missing values among those analysed.",
        ["Variable", "Role", "Missing"],
        rows,
        note,
        words=2,
        name="missing",
    )
