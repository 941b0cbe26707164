"""Survival, dose-response and conditional-effect curves."""

from collections.abc import Iterator
from dataclasses import replace

from halengine.report import words
from halengine.report.blocks import Aside, Block, Figure, Table, capped, prose
from halengine.report.charts import Forest, Interval, Lines, Series
from halengine.report.numbers import ABSENT, count, plain
from halengine.report.record import Record, Row, distinct, grouped
from halengine.report.sections.estimates import tests_table
from halengine.results.small_counts import landmarks

MOST_FIGURES, MOST_ROWS = 12, 30
BANDS = "The interval holds at each point singly; the band holds along the whole curve at once."


def curves(record: Record) -> Iterator[Block]:
    blocks = [*_survival(record), *_doses(record), *_effects(record)]
    shown, note = capped(blocks, MOST_FIGURES, "figures and tables of curves", "curves")
    yield from shown
    if note:
        yield Aside(note)
    if record.rows("curve_tests"):
        yield tests_table(record, "curve_tests", "Tests of the curves' shapes.", "a curve is flat")


def series(label: str, rows: list[Row], x: str = "x") -> Series:
    """A curve from rows that have an estimate, an interval and perhaps a band."""
    rows = sorted(rows, key=lambda row: row[x])
    estimate, lower, upper, band_lower, band_upper = (
        [row.get(name) for row in rows] for name in ("estimate", "lower", "upper", "band_lower", "band_upper")
    )
    return Series(label, [row[x] for row in rows], estimate, (lower, upper), (band_lower, band_upper))


def _chart(
    record: Record, rows: list[Row], lines: list[Series], x: str, y: str, null: float | None = None
) -> Lines:
    analysis = record.analyses[rows[0]["analysis"]]
    flagged = [row for row in rows if record.flag(row)]
    return Lines(
        lines,
        x,
        y,
        words.interval(analysis),
        f"{words.level(analysis)} simultaneous band",
        reference=null,
        flagged=[row["x"] for row in flagged],
        flag=record.flag(flagged[0]) if flagged else "",
    )


def _survival(record: Record) -> Iterator[Block]:
    for own in grouped(record.rows("curves", estimand="survival"), "outcome").values():
        analyses = distinct(own, ["contrast", "estimate"])
        crude = next((rows for rows in analyses.values() if rows[0]["estimator"] == "unadjusted"), [])
        for rows in [rows for rows in analyses.values() if rows is not crude] or [crude]:
            # More than two arms' bands would hide one another, so each arm has a figure with control.
            for treated in record.layout["arms"][1:]:
                yield _survival_figure(record, rows, [] if rows is crude else crude, treated)
        if not record.disclosure.described_at:
            yield _at_risk(record, crude or next(iter(analyses.values())))


def _survival_figure(record: Record, rows: list[Row], crude: list[Row], treated: str) -> Figure:
    name, arms = rows[0]["analysis"], [record.layout["arms"][0], treated]
    outcome, adjusted, observed = record.outcome(name), grouped(rows, "contrast"), grouped(crude, "contrast")
    bare = ((), ())
    lines = [
        replace(series(record.arm(arm), adjusted[arm]), interval=bare, style=k) for k, arm in enumerate(arms)
    ]
    lines += [
        replace(
            series(f"Kaplan-Meier, {record.arm(arm)}", observed[arm]),
            interval=bare,
            band=bare,
            style=k,
            faint=True,
        )
        for k, arm in enumerate(arms)
        if crude
    ]
    time = words.with_units("Time", outcome["units"] or outcome["time"])
    chart = _chart(record, rows, lines, time, f"Chance of escaping {words.event(outcome)}")
    kind = "Kaplan-Meier" if rows[0]["estimator"] == "unadjusted" else "Adjusted"
    caption = f"{kind} survival curves for {record.arm(treated)} and {record.arm(arms[0])} ({name})."
    return Figure("survival", caption, chart, "A band holds along the whole curve at once.")


def _at_risk(record: Record, rows: list[Row]) -> Table:
    name, arms = rows[0]["analysis"], grouped(rows, "contrast")
    chosen = landmarks(row["x"] for row in rows)
    follow_up = {row["arm"]: row for row in record.rows("follow_up", analysis=name)}
    body = []
    for arm, own in arms.items():
        at_risk, totals = {row["x"]: row.get("at_risk") for row in own}, follow_up.get(arm, {})
        numbers = [totals.get("events"), totals.get("censored"), *(at_risk.get(time) for time in chosen)]
        body.append([record.arm(arm), *map(count, numbers)])
    header = ["Arm", "Events", "Censored", *(f"At {plain(time)}" for time in chosen)]
    caption = (
        f"Events and censoring up to {words.horizon(record.outcome(name))}, and the number still at risk."
    )
    note = "A dash hides a count from which a small one could be had by subtraction."
    return Table(caption, header, body, note * any(ABSENT in cells for cells in body))


def _doses(record: Record) -> Iterator[Figure]:
    for name, rows in distinct(record.rows("curves", estimand="dose_response"), ["x", "estimate"]).items():
        dose = words.with_units(record.layout["treatment"], record.study["treatment"]["units"])
        what = words.capital(words.arm_measure(record, name))
        chart = _chart(record, rows, [series("", rows)], dose, what)
        yield Figure("dose_response", f"{what} if everyone had each dose ({name}).", chart, BANDS)


def _effects(record: Record) -> Iterator[Figure]:
    for name, rows in distinct(record.rows("curves", estimand="cate"), ["x", "estimate"]).items():
        measure = words.measure(record, name)
        for own in grouped(rows, "contrast").values():
            contrast = words.contrast(record, own[0])
            if not own[0]["variable"]:
                yield _effects_by_group(
                    record, own, measure, f"The effect of {contrast} in each group ({name})."
                )
                continue
            reach = [row[limit] for row in own for limit in ("band_lower", "band_upper")]
            for group, points in grouped(own, "group").items():
                chart = _chart(record, points, [series("", points)], points[0]["variable"], measure, 0.0)
                along = words.within(
                    f"The effect of {contrast} by {points[0]['variable']}", {"subgroup": group}
                )
                note = f"{BANDS} The dashed line marks no effect."
                yield Figure("effect", f"{along} ({name}).", replace(chart, reach=reach), note)


def _effects_by_group(record: Record, rows: list[Row], measure: str, caption: str) -> Figure:
    shown, note = capped(rows, MOST_ROWS, "groups", "curves")
    intervals = [
        Interval(r["group"], r["estimate"], r["lower"], r["upper"], flag=record.flag(r)) for r in shown
    ]
    lines = f"Lines are {words.interval(record.analyses[rows[0]['analysis']])}s, each for its group alone."
    return Figure("effect", caption, Forest(intervals, measure), prose(lines, note))
