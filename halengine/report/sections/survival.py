"""Times to an event, as journals print them: steps, the numbers at risk, and a table of values."""

import re
from collections.abc import Iterator
from dataclasses import replace

from halengine.report import measures, words
from halengine.report.blocks import Block, Cell, Figure, Rows, Table, prose
from halengine.report.charts import Lines, Series
from halengine.report.labels import capital
from halengine.report.numbers import ABSENT, alike, count
from halengine.report.record import Record, Row, distinct, grouped
from halengine.report.sections.causes import cause_name, method, of_each_method
from halengine.results.small_counts import landmarks

DEATH = re.compile(r"(all.cause )?(death|died|dead|mortality)( from any cause)?", re.IGNORECASE)


def survival(record: Record) -> Iterator[Block]:
    found = (row for row in record.rows("curves") if row["estimand"] in ("survival", "incidence"))
    for rows in grouped((row for row in found if row["role"] != "negative_control"), "outcome").values():
        parts = [
            own
            for whole in of_each_method(record, rows, ["estimand", "group", "contrast", "x"])
            for own in grouped(whole, lambda row: (row.get("subgroup"), row.get("among"))).values()
        ]
        crude = [own for own in parts if own[0]["estimator"] == "unadjusted"]
        for own in [own for own in parts if own[0]["estimator"] != "unadjusted"] or crude:
            alongside = (
                other
                for other in crude
                if other is not own and other[0].get("subgroup") == own[0].get("subgroup")
            )
            yield from _comparison(record, own, next(alongside, []))
        if not record.disclosure.described_at:
            yield from _follow_up(record, rows[0]["analysis"])
    for rows in distinct(record.rows("curves", estimand="rmst"), ["estimate"]).values():
        if rows[0]["role"] not in ("companion", "negative_control") and len(grouped(rows, "x")) > 1:
            yield from _areas(record, rows)


def _comparison(record: Record, rows: list[Row], crude: list[Row]) -> Iterator[Block]:
    """Survival or, with a competing event, each cause's cumulative incidence."""
    counted = [row for row in rows if row["estimand"] == "survival"]
    by_cause = grouped((row for row in rows if row["estimand"] == "incidence"), "group") or {None: counted}
    for cause, own in by_cause.items():
        beside = [
            r for r in crude if r["estimand"] == own[0]["estimand"] and (not cause or r["group"] == cause)
        ]
        yield _figure(record, own, beside, counted)
        yield _values(record, own)


def _what(record: Record, row: Row) -> str:
    outcome = record.outcome(row["analysis"])
    if row["estimand"] == "incidence":
        return f"Risk of {cause_name(record, outcome, row['group'])}"
    event = measures.event(record, outcome)
    return "Survival" if DEATH.fullmatch(event) else f"Survival free of {event}"


def _about(record: Record, row: Row) -> str:
    return f"{words.within('', row)} {words.in_brackets(record, row)}."


def _time(record: Record, name: str) -> str:
    outcome = record.outcome(name)
    return (
        words.with_units("Time", outcome["units"])
        if outcome["units"]
        else record.labels.heading(outcome["time"])
    )


def _ticks(rows: list[Row]) -> list[tuple[float, str]]:
    times = landmarks(row["x"] for row in rows)
    return list(zip(times, alike(times), strict=True))


def _figure(record: Record, rows: list[Row], crude: list[Row], counted: list[Row]) -> Figure:
    first, arms, observed = rows[0], grouped(rows, "contrast"), grouped(crude, "contrast")
    is_risk, style = first["estimand"] == "incidence", {arm: k for k, arm in enumerate(record.layout["arms"])}
    crudely, banded, bare = "Aalen-Johansen" if is_risk else "Kaplan-Meier", len(arms) <= 2, ((), ())
    lines = [
        replace(Series.of(record.arm(arm), own), interval=bare, style=style[arm]) for arm, own in arms.items()
    ]
    # More than two arms' bands would hide one another.
    lines = [line if banded else replace(line, band=bare) for line in lines]
    lines += [
        replace(
            Series.of(f"{record.arm(arm)}, unadjusted", own),
            interval=bare,
            band=bare,
            style=style[arm],
            faint=True,
        )
        for arm, own in observed.items()
        if arm in arms
    ]
    ticks = _ticks(rows)
    at_risk = {
        record.arm(arm): [count(row.get("at_risk")) for time, _ in ticks for row in own if row["x"] == time]
        for arm, own in grouped(counted, "contrast").items()
        if not record.disclosure.described_at
    }
    chart = Lines(
        lines,
        _time(record, first["analysis"]),
        f"{_what(record, first)} (%)",
        band_label=f"{words.level(record.analyses[first['analysis']])} simultaneous band",
        reach=[0 if is_risk else 100],
        flagged=[row["x"] for row in rows if record.flag(row)],
        flag=record.flag(first),
        x_names=ticks,
        steps=True,
        at_risk=at_risk,
    )
    note = prose(
        f"These are {crudely} estimates."
        if first["estimator"] == "unadjusted"
        else "Each curve is what the population would show if everyone had that arm.",
        f"Thin lines are {crudely} estimates, with no adjustment." * bool(observed),
        "A band holds along the whole curve at once." * banded,
        "A dash hides a count from which a small one could be had by subtraction."
        * any(ABSENT in counts for counts in at_risk.values()),
    )
    caption = f"{_what(record, first)}{', as cumulative incidence' * is_risk}{_about(record, first)}"
    return Figure(first["estimand"], caption, chart, note)


def _values(record: Record, rows: list[Row]) -> Table:
    first, arms = rows[0], grouped(rows, "contrast")
    body: Rows = [
        [
            text,
            *(
                measures.estimate(record, _as_tabulated(record, row), summary="risk")
                for own in arms.values()
                for row in own
                if row["x"] == time
            ),
        ]
        for time, text in _ticks(rows)
        if time > 0
    ]
    level = f"{words.level(record.analyses[first['analysis']])} interval"
    header: list[str | Cell] = [
        _time(record, first["analysis"]),
        *(Cell(words.arm_heading(record, arm), level) for arm in arms),
    ]
    caption = f"{_what(record, first)} (%) at each time{_about(record, first)}"
    return Table(caption, header, body, "Each interval holds at its own time alone.", name=first["estimand"])


def _as_tabulated(record: Record, row: Row) -> Row:
    """The risk at the horizon is in Results too. It is one quantity, and so takes its interval from there."""
    if row["x"] != record.outcome(row["analysis"])["horizon"]:
        return row
    place = {"arm": row["contrast"], "subgroup": row.get("subgroup"), "among": row.get("among")}
    tabulated = record.rows("causes", measure="risk", cause=row.get("group"), **place)
    if row["estimand"] == "survival":
        tabulated = [
            own
            for own in record.rows("arm_means", **place)
            if record.analyses[own["analysis"]]["summarises"] == "risk"
        ]
    for own in tabulated:
        if method(record, own) == method(record, row) and None not in measures.limits(own):
            if row["estimand"] == "incidence":
                return row | {key: own[key] for key in ("estimate", "lower", "upper")}
            return row | {
                "estimate": 100 - own["estimate"],
                "lower": 100 - own["upper"],
                "upper": 100 - own["lower"],
            }
    return row


def _follow_up(record: Record, name: str) -> Iterator[Table]:
    found = {(row.get("subgroup"), row["arm"]): row for row in record.rows("follow_up", analysis=name)}
    outcome = record.outcome(name)
    endings = {"n": capital(record.people), "events": capital(measures.event(record, outcome))}
    if outcome.get("competing") is not None:
        endings["competing"] = capital(measures.competing_event(record, outcome))
    endings |= {"censored": "Censored", "event_free_at_horizon": "Followed to the end"}
    rows: Rows = [
        [words.within(record.arm(row["arm"]), row), *(count(row.get(key)) for key in endings)]
        for row in found.values()
    ]
    note = prose(
        "Those censored left follow-up before the end, with no event.",
        "A dash hides a count from which a small one could be had by subtraction."
        * any(ABSENT in row for row in rows),
    )
    if rows:
        caption = f"How follow-up ended, up to {measures.horizon(record, outcome)}."
        yield Table(caption, ["Arm", *endings.values()], rows, note, grid=True, name="follow-up")


def _areas(record: Record, rows: list[Row]) -> Iterator[Block]:
    """How the difference in restricted means builds up."""
    name = rows[0]["analysis"]
    analysis, outcome = record.analyses[name], record.outcome(name)
    what = measures.quantity(record, name).removesuffix(f" up to {measures.horizon(record, outcome)}")
    axis = words.with_units(f"Difference in {what}", outcome["units"])
    for own in grouped(rows, lambda row: (row["contrast"], row.get("subgroup"))).values():
        chart = Lines(
            [Series.of("", own)],
            _time(record, name),
            axis,
            words.interval(analysis),
            f"{words.level(analysis)} simultaneous band",
            reference=0.0,
            flagged=[row["x"] for row in own if record.flag(row)],
            flag=record.flag(own[0]),
            x_names=_ticks(own),
        )
        about = f"up to each time: {words.contrast(record, own[0])} ({record.title(name)})."
        better = "More time lost is worse." * (analysis["summarises"] == "time_lost")
        yield Figure(
            "rmst", f"Difference in {what}, {about}", chart, prose("The dashed line marks no effect.", better)
        )
        final = record.first(
            "estimates", analysis=name, contrast=own[0]["contrast"], subgroup=own[0].get("subgroup")
        )
        at = {row["x"]: row for row in own} | {outcome["horizon"]: final or own[-1]}
        body: Rows = [[text, measures.estimate(record, at[time])] for time, text in _ticks(own) if time > 0]
        header: list[str | Cell] = [_time(record, name), Cell("Difference", words.interval(analysis))]
        yield Table(f"{axis}, {about}", header, body, name="rmst")
