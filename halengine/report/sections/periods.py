"""Treatment over time: the outcome period by period, who still follows each regime, and their balance."""

from collections.abc import Iterator
from dataclasses import replace

from halengine.report import measures, words
from halengine.report.blocks import Aside, Block, Cell, Figure, Rows, Table, capped, prose
from halengine.report.charts import Lines, Series
from halengine.report.labels import capital
from halengine.report.numbers import ABSENT, count, fixed, percent, plain
from halengine.report.record import Record, Row, distinct, grouped
from halengine.report.sections.causes import cause_name

MOST_BLOCKS, MOST_ROWS = 24, 40
OF_ARMS = ("survival", "incidence", "mean")
LEAVING = {"treatment": "Following the regime", "study": "Staying in the study", "visit": "Being measured"}


def over_time(record: Record) -> Iterator[Block]:
    if not record.study.get("period"):
        return
    asked = [
        name for name, own in record.analyses.items() if own["role"] not in ("companion", "negative_control")
    ]
    shown, note = capped(
        (block for name in asked for block in _curves(record, name)),
        MOST_BLOCKS,
        "figures and tables",
        "curves",
    )
    yield from shown
    if note:
        yield Aside(note)
    followers = (row for row in record.rows("periods") if row["analysis"] in asked)
    for name, rows in distinct(followers, ["arm", "period", "effective_size"]).items():
        yield _followers(record, name, rows)
        if balance := [
            row for row in record.rows("period_balance", analysis=name) if row["smd_after"] is not None
        ]:
            yield _balance(record, name, balance)


def _period(record: Record) -> str:
    period = record.study["period"]
    return record.labels.heading(period) if isinstance(period, str) else "Time"


def _outcome(record: Record, name: str) -> str:
    return measures.outcome_name(record, record.outcome(name))


def _curves(record: Record, name: str) -> Iterator[Block]:
    analysis = record.analyses[name]
    for rows in grouped(record.rows("curves", analysis=name), "subgroup").values():
        if len(grouped(rows, "x")) == 1:
            continue
        competes = any(row["estimand"] == "incidence" for row in rows)
        for (estimand, _), own in grouped(rows, lambda row: (row["estimand"], row["group"])).items():
            if estimand in OF_ARMS and not (competes and estimand == "survival"):
                yield from _of_arms(record, own)
            elif estimand == analysis["estimand"]:
                yield _contrasts(record, own)


def _what(record: Record, row: Row) -> str:
    outcome = record.outcome(row["analysis"])
    if row["estimand"] == "survival":
        return f"Survival free of {measures.event(record, outcome)} (%)"
    if outcome["type"] != "continuous":
        return f"Risk of {cause_name(record, outcome, row['group'] or 'event')} (%)"
    return words.with_units(f"Mean {measures.outcome_name(record, outcome)}", outcome["units"])


def _of_arms(record: Record, rows: list[Row]) -> Iterator[Block]:
    first, arms = rows[0], grouped(rows, "contrast")
    analysis, what, bare = record.analyses[first["analysis"]], _what(record, first), ((), ())
    lines = [
        replace(Series.of(record.arm(arm), own), interval=bare, style=style)
        for style, (arm, own) in enumerate(arms.items())
    ]
    flagged = [row for row in rows if record.flag(row)]
    chart = Lines(
        lines if len(lines) <= 2 else [replace(line, band=bare) for line in lines],
        _period(record),
        what,
        band_label=f"{words.level(analysis)} simultaneous band",
        flagged=[row["x"] for row in flagged],
        flag=record.flag(flagged[0]) if flagged else "",
    )
    caption = f"{words.within(f'{what}, period by period', first)} ({record.title(first['analysis'])})."
    yield Figure(
        first["estimand"], caption, chart, "A band holds for all periods at once." * (len(lines) <= 2)
    )
    summary = "mean" if analysis["summarises"] == "mean" else "risk"
    body: Rows = [
        [plain(period), *(measures.estimate(record, row, summary) for row in own)]
        for period, own in grouped(rows, "x").items()
    ]
    level = f"{words.level(analysis)} interval"
    header: list[str | Cell] = [
        _period(record),
        *(Cell(words.arm_heading(record, arm), level) for arm in arms),
    ]
    yield Table(
        caption, header, body, "Each interval holds for its own period alone.", name=first["estimand"]
    )


def _contrasts(record: Record, rows: list[Row]) -> Table:
    name = rows[0]["analysis"]
    measure = measures.measure(record, name).replace(
        measures.horizon(record, record.outcome(name)), "each period"
    )
    body: Rows = [
        [plain(period), *(measures.estimate(record, row) for row in own)]
        for period, own in grouped(rows, "x").items()
    ]
    contrasts = [words.contrast(record, {"contrast": contrast}) for contrast in grouped(rows, "contrast")]
    header: list[str | Cell] = [
        _period(record),
        *(Cell(own, words.interval(record.analyses[name])) for own in contrasts),
    ]
    return Table(
        f"{words.within(measure, rows[0])} ({record.title(name)}).", header, body, name="effect-by-period"
    )


def _followers(record: Record, name: str, found: list[Row]) -> Table:
    shown, left_out = capped(found, MOST_ROWS, "rows", "periods")
    rows: Rows = []
    for own in grouped(shown, lambda row: (row["subgroup"], row["arm"])).values():
        rows.append([words.within(words.arm_heading(record, own[0]["arm"]), own[0])])
        rows += [
            [
                Cell(plain(row["period"]), flag="" if row["supported"] else "not supported"),
                count(row["following"]),
                count(row["effective_size"]),
                fixed(row["largest_weight"], 1),
                percent(row["extrapolated_share"]),
            ]
            for row in own
        ]
    note = prose(
        "Followers have kept to the regime and are still observed. Weights average 1, and the effective size "
        "is how many unweighted people would give the same precision. The share extrapolated is that of the "
        "population for which no follower can stand.",
        "A dash hides a count from which a small one could be had by subtraction."
        * any(ABSENT in row for row in rows),
        left_out,
    )
    header = [_period(record), "Followers", "Effective size", "Largest weight", "Extrapolated"]
    return Table(
        f"Who still follows each regime, for {_outcome(record, name)} ({record.title(name)}).",
        header,
        rows,
        note,
        name="followers",
    )


def _balance(record: Record, name: str, found: list[Row]) -> Table:
    def largest(rows: list[Row], column: str) -> float:
        return max(abs(row[column]) for row in rows)

    parts = grouped(found, lambda row: (row["leaving"], row["covariate"], row["level"])).values()
    ranked = sorted(parts, key=lambda own: -largest(own, "smd_after"))
    shown, left_out = capped(ranked, MOST_ROWS, "rows, the least balanced", "period_balance")
    rows: Rows = [
        [
            capital(record.labels.feature(own[0]["covariate"], own[0]["level"])),
            LEAVING[own[0]["leaving"]],
            *(fixed(largest(own, column), 2) for column in ("smd_before", "smd_after")),
        ]
        for own in shown
    ]
    note = (
        "Those who went on are compared with all who could have. Each figure is the largest standardised "
        "difference in any period and regime."
    )
    header = ["Covariate", "Step", "Before its weight", "After"]
    caption = f"Balance on what changes over time, for {_outcome(record, name)} ({record.title(name)})."
    return Table(caption, header, rows, prose(note, left_out), words=2, name="balance-over-time")
