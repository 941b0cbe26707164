"""What external data added to a trial, and how far the two disagree."""

import math
from collections.abc import Iterator

from halengine.report import measures, words
from halengine.report.blocks import Block, Cell, Figure, Heading, Paragraph, Rows, Table, capped, prose
from halengine.report.charts import Forest, Interval, Lines, Series
from halengine.report.labels import capital
from halengine.report.numbers import count, p_value, percent
from halengine.report.record import Record, Row, distinct, grouped
from halengine.report.remarks import gap_figures
from halengine.report.scales import is_ratio

MOST_FIGURES, MOST_ROWS = 4, 30


def external_data(record: Record) -> Iterator[Block]:
    fused = [row for row in record.rows("fusion") if not _is_control(record, row)]
    if not fused:
        return
    yield Paragraph(_gain(record, fused[0]))
    questions = grouped(
        (row for row in fused if record.analyses[row["analysis"]]["estimand"] != "arm_means"),
        lambda row: (measures.question(record, row["analysis"]), words.contrast(record, row)),
    )
    shown, note = capped(questions.values(), MOST_FIGURES, "such figures", "fusion")
    for rows in shown:
        yield _comparison(record, rows, note)
    yield _gains(record, fused)
    if gaps := _gap_rows(record):
        yield _gaps(record, gaps)
    bounded = (r for r in fused if record.rows("bias_bounds", analysis=r["analysis"], contrast=r["contrast"]))
    chosen, note = capped(bounded, MOST_FIGURES, "such figures", "bias_bounds")
    if chosen:
        yield Heading("How much bias the conclusion can bear")
    for row in chosen:
        yield Paragraph(_tipping(record, row))
        yield _across_bounds(record, row, note)


def _is_control(record: Record, row: Row) -> bool:
    return record.analyses[row["analysis"]]["role"] == "negative_control"


def _gain(record: Record, row: Row) -> str:
    sizes = (
        f"The trial has {count(row['n_trial'])} {record.people} and the external data "
        f"{count(row['n_external'])}."
    )
    if row["width_ratio"] is None or record.flag(row):
        return sizes
    change, gained = 1 - row["width_ratio"], row["patients_gained"]
    return prose(
        sizes,
        f"In “{record.title(row['analysis'])}” ({words.contrast(record, row)}) the interval is "
        f"{percent(abs(change), 0)} {'narrower' if change >= 0 else 'wider'} than the trial's own"
        + (f", which is worth about {count(gained)} more trial patients." if (gained or 0) >= 1 else "."),
    )


def _comparison(record: Record, rows: list[Row], left_out: str) -> Figure:
    first, name = rows[0], rows[0]["analysis"]
    intervals = [Interval("Trial alone", _alone(record, first), for_comparison=True)]
    intervals += [
        Interval(
            record.title(r["analysis"]), measures.estimate(record, r), leading=r["analysis"] in record.primary
        )
        for r in rows[:MOST_ROWS]
    ]
    place = {"contrast": first["contrast"], "subgroup": first.get("subgroup")}
    sources = record.rows("external_bias", analysis=name, **place)[:MOST_ROWS]
    for row in sources:
        lacks_arms = row["arms"] != ", ".join(record.layout["arms"])
        intervals.append(
            Interval(
                f"{record.labels.heading(row['source'])} alone",
                measures.cell(record, name, measures.limits(row)),
                "with the trial's own for an arm that it lacks" * lacks_arms,
                for_comparison=True,
            )
        )
    note = "An external source's estimate is standardised to the trial's population, and may be confounded."
    chart = Forest(intervals, measures.measure(record, name), measures.null(record.analyses[name]))
    caption = f"The trial, the combined result and each external source: {words.contrast(record, first)}."
    return Figure("fusion", caption, chart, prose(note * bool(sources), left_out))


def _alone(record: Record, row: Row) -> Cell:
    asked = measures.question(record, row["analysis"])
    place = {"contrast": row["contrast"], "subgroup": row.get("subgroup")}
    alone = record.rows("estimates", estimator="trial_only", **place)
    flags = (record.flag(own) for own in alone if measures.question(record, own["analysis"]) == asked)
    return measures.cell(record, row["analysis"], measures.limits(row, "trial_"), next(flags, ""))


def _gains(record: Record, fused: list[Row]) -> Table:
    shown, note = capped(fused, MOST_ROWS, "rows", "fusion")

    def cells(row: Row) -> list[str | Cell]:
        return [
            Cell(record.title(row["analysis"]), words.contrast(record, row)),
            _alone(record, row),
            measures.estimate(record, row),
            percent(row["width_ratio"], 0),
            count(row["patients_gained"]),
        ]

    header = ["Analysis", "Trial alone", "Combined", "Relative width", "Patients gained"]
    explained = "Patients gained: how many more the trial alone would need for an interval as narrow."
    rows = measures.under_measures(record, shown, cells)
    return Table("What borrowing gained.", header, rows, prose(explained, note), name="borrowing")


def _gap_rows(record: Record) -> list[Row]:
    """Each arm's gap, then each effect's. Every way of borrowing finds the same ones."""
    rows = []
    for table in ("external_arms", "external_bias"):
        own = (row for row in record.rows(table) if not _is_control(record, row))
        rows += [row for found in distinct(own, ["source", "bias"]).values() for row in found]
    return rows


def _gaps(record: Record, found: list[Row]) -> Table:
    def heading(row: Row) -> str:
        return (measures.arm_measure if "arm" in row else measures.measure)(record, row["analysis"])

    shown, note = capped(found, MOST_ROWS, "rows", "external_bias")
    rows: Rows = []
    for title, own in grouped(shown, heading).items():
        rows += [[capital(title)], *(_gap_cells(record, row) for row in own)]
    level = f"{words.level(record.analyses[shown[0]['analysis']])} interval"
    header: list[str | Cell] = [
        "Source",
        "In the trial",
        Cell("In the source", level),
        Cell("Gap", level),
        "p-value",
    ]
    ratios = any("arm" not in row and is_ratio(record.analyses[row["analysis"]]) for row in shown)
    note = prose(
        "The gap is the source's figure less the trial's, at the trial's covariates.",
        "That in a ratio is the source's ratio divided by the trial's." * ratios,
        "A gap that the arms share cancels from a difference, so outcomes can be biased where the effect is "
        "not. An interval that includes no gap does not rule one out.",
        note,
    )
    return Table("The gap between each external source and the trial.", header, rows, note, name="gaps")


def _gap_cells(record: Record, row: Row) -> list[str | Cell]:
    name, summary, gap = row["analysis"], measures.of_arm(record, row), gap_figures(record, row)
    if summary:
        about, in_trial = record.arm(row["arm"], row["source"]), row["trial_estimate"]
    else:
        about = (
            f"{words.contrast(record, row)}; {count(row['n'])} {record.people}, "
            f"worth {count(row['effective_n'])}"
        )
        alone = record.first("fusion", analysis=name, contrast=row["contrast"], subgroup=None)
        in_trial = alone["trial_estimate"] if alone and record.analyses[name]["population"] == "all" else None
    return [
        Cell(record.labels.heading(row["source"]), about),
        measures.texts(record, name, (in_trial, *measures.limits(row)[1:]), summary)[0],
        measures.cell(record, name, measures.limits(row), summary=summary),
        measures.cell(record, name, gap, summary=summary),
        p_value(row["bias_p_value"]),
    ]


def _tipping(record: Record, row: Row) -> str:
    name, tipping = row["analysis"], row["tipping_bound"]
    null = measures.no_effect(record.analyses[name])
    declared = (
        f"In “{record.title(name)}” ({words.contrast(record, row)}) the gap was declared to be at most "
        f"{measures.declared(record, name, row['bias_bound'])}. That gives the external data's own estimate "
        f"{percent(row['external_weight'], 0)} of the weight, and the protected estimate the rest."
    )
    if tipping is None:
        return declared
    if tipping == 0:
        return f"{declared} The interval includes {null} even if the external data are taken to be unbiased."
    if math.isinf(tipping):
        return f"{declared} The conclusion holds at every bound: the interval never reaches {null}."
    return (
        f"{declared} The interval first reaches {null} at a bound of {measures.shift(record, name, tipping)}."
    )


def _across_bounds(record: Record, row: Row, left_out: str) -> Figure:
    name, flag = row["analysis"], record.flag(row)
    analysis = record.analyses[name]
    shown = math.exp if is_ratio(analysis) else float
    found = record.rows("bias_bounds", analysis=name, contrast=row["contrast"])
    points = [point | {"x": shown(point["bias_bound"])} for point in found]
    marks = [(shown(row["bias_bound"]), "declared")]
    if 0 < (row["tipping_bound"] or 0) < math.inf:
        marks.append((shown(row["tipping_bound"]), "tipping point"))
    units = "a factor" if is_ratio(analysis) else measures.units(record, name).replace("%", measures.POINTS)
    chart = Lines(
        [Series.of("", points)],
        words.with_units("Bound on the gap", units),
        measures.measure(record, name),
        words.interval(analysis),
        reference=None if analysis["estimand"] == "arm_means" else measures.null(analysis),
        marks=marks,
        flagged=[point["x"] for point in points if flag],
        flag=flag,
        log_y=is_ratio(analysis),
    )
    note = "The larger the gap allowed for, the less is borrowed, until only the protected estimate is left."
    caption = (
        f"The result under other bounds on the gap: {words.contrast(record, row)} ({record.title(name)})."
    )
    return Figure("tipping", caption, chart, prose(note, left_out))
