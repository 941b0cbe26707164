"""What external data added to a trial, and how far the two disagree."""

import math
from collections.abc import Iterator

from halengine.report import words
from halengine.report.blocks import Block, Cell, Figure, Heading, Paragraph, Rows, Table, capped, prose
from halengine.report.charts import Forest, Interval, Lines
from halengine.report.numbers import count, estimate_text, fixed, number, p_value, percent, plain, precision
from halengine.report.record import Record, Row, grouped
from halengine.report.sections.curves import series

MOST_FIGURES, MOST_ROWS, MOST_TERMS = 4, 30, 12


def external_data(record: Record) -> Iterator[Block]:
    fused = [
        row for row in record.rows("fusion") if record.analyses[row["analysis"]]["role"] != "negative_control"
    ]
    if not fused:
        return
    yield Paragraph(_gain(record, fused[0]))
    questions = grouped(
        (row for row in fused if record.analyses[row["analysis"]]["estimand"] != "arm_means"),
        lambda row: (words.question(record, row["analysis"]), words.contrast(record, row)),
    )
    shown, note = capped(questions.values(), MOST_FIGURES, "such figures", "fusion")
    for rows in shown:
        yield _comparison(record, rows, note)
    yield _gains(record, fused)
    if biases := record.rows("external_bias"):
        yield _biases(record, biases)
    if arms := record.rows("external_arms", analysis=fused[0]["analysis"]):
        yield _arms(record, arms)
    yield from _bounds(record, fused)
    models, note = capped(
        grouped(record.rows("bias_model"), "analysis").items(), MOST_FIGURES, "models", "bias_model"
    )
    for name, terms in models:
        yield _bias_model(record, name, terms, note)


def _bounds(record: Record, fused: list[Row]) -> Iterator[Block]:
    bounded = (
        row for row in fused if record.rows("bias_bounds", analysis=row["analysis"], contrast=row["contrast"])
    )
    shown, note = capped(bounded, MOST_FIGURES, "such figures", "bias_bounds")
    if shown:
        yield Heading("How much bias the conclusion can bear")
    for row in shown:
        yield Paragraph(_tipping(record, row))
        yield _across_bounds(record, row, note)


def _gain(record: Record, row: Row) -> str:
    sizes = f"The trial has {count(row['n_trial'])} rows and the external data {count(row['n_external'])}."
    if row["width_ratio"] is None or record.flag(row):
        return sizes
    change, gained = 1 - row["width_ratio"], row["patients_gained"]
    return prose(
        sizes,
        f"In “{row['analysis']}” ({words.contrast(record, row)}) the interval is "
        f"{percent(abs(change))} {'narrower' if change >= 0 else 'wider'} than the trial's own"
        + (f", which is worth about {count(gained)} more trial patients." if (gained or 0) >= 1 else "."),
    )


def _comparison(record: Record, rows: list[Row], left_out: str) -> Figure:
    first = rows[0]
    intervals = [
        Interval("Trial alone", *_alone(first), flag=_trial_flag(record, first), for_comparison=True)
    ]
    intervals += [
        Interval(
            f"Combined ({row['borrowing']})",
            *words.limits(row),
            row["analysis"] * (row["analysis"] != row["borrowing"]),
            record.flag(row),
            leading=row["analysis"] in record.primary,
        )
        for row in rows[:MOST_ROWS]
    ]
    sources = record.rows(
        "external_bias",
        analysis=first["analysis"],
        contrast=first["contrast"],
        subgroup=first.get("subgroup"),
    )[:MOST_ROWS]
    intervals += [
        Interval(
            f"External: {s['source']}",
            *words.limits(s),
            f"arms: {s['arms']}",
            for_comparison=True,
        )
        for s in sources
    ]
    note = "An external source's estimate is standardised to the trial's population, and may be confounded."
    chart = Forest(
        intervals, words.question(record, first["analysis"]), words.null(record.analyses[first["analysis"]])
    )
    caption = f"The trial, the combined result and each external source: {words.contrast(record, first)}."
    return Figure("fusion", caption, chart, prose(note * bool(sources), left_out))


def _alone(row: Row) -> tuple[float | None, float | None, float | None]:
    return row["trial_estimate"], row["trial_lower"], row["trial_upper"]


def _trial_flag(record: Record, row: Row) -> str:
    question = {key: record.analyses[row["analysis"]][key] for key in ("outcome", "estimand")}
    alone = record.first(
        "estimates",
        estimator="trial_only",
        contrast=row["contrast"],
        subgroup=row.get("subgroup"),
        **question,
    )
    return record.flag(alone) if alone else ""


def _gains(record: Record, fused: list[Row]) -> Table:
    shown, note = capped(fused, MOST_ROWS, "rows", "fusion")
    rows: Rows = [
        [
            Cell(row["analysis"], words.contrast(record, row)),
            Cell(
                estimate_text(*_alone(row), words.null(record.analyses[row["analysis"]])),
                flag=_trial_flag(record, row),
            ),
            words.estimate(record, row, row),
            percent(row["width_ratio"], 0),
            count(row["patients_gained"]),
        ]
        for row in shown
    ]
    header = ["Analysis", "Trial alone", "Combined", "Relative width", "Patients gained"]
    explained = "Patients gained: how many more the trial alone would need for an interval as narrow."
    return Table("What borrowing gained.", header, rows, prose(explained, note))


def _biases(record: Record, biases: list[Row]) -> Table:
    by_question = grouped(biases, lambda row: (_scale(record, row), row["source"], row["contrast"]))
    shown, note = capped((rows[0] for rows in by_question.values()), MOST_ROWS, "rows", "external_bias")
    rows: Rows = []
    for scale, own in grouped(shown, lambda row: _scale(record, row)).items():
        rows.append([scale])
        rows += [
            [
                Cell(row["source"], words.contrast(record, row)),
                count(row["n"]),
                count(row["effective_n"]),
                estimate_text(row["bias"], row["bias_lower"], row["bias_upper"]),
                p_value(row["bias_p_value"]),
            ]
            for row in own
        ]
    header = ["Source", "Rows", "Effective size", "Estimated bias (interval)", "p-value"]
    explained = (
        "Bias is the source's estimate less the trial's. An interval that includes zero does not rule out "
        "bias."
    )
    return Table("How far each external source is from the trial.", header, rows, prose(explained, note))


def _scale(record: Record, row: Row) -> str:
    """What a bias is measured in: the log of a ratio, and otherwise a difference."""
    name = row["analysis"]
    if words.is_ratio(record.analyses[name]):
        return f"{words.measure(record, name)}, as a logarithm"
    control = " (negative control)" * (record.analyses[name]["role"] == "negative_control")
    return f"Difference in {words.arm_measure(record, name)}{control}"


def _arms(record: Record, arms: list[Row]) -> Table:
    shown, note = capped(arms, MOST_ROWS, "rows", "external_arms")
    digits = precision(*words.limits(shown[0]))
    rows: Rows = [
        [
            Cell(row["source"], record.arm(row["arm"])),
            fixed(row["trial_estimate"], digits),
            estimate_text(*words.limits(row), beside=digits),
            estimate_text(row["bias"], row["bias_lower"], row["bias_upper"], beside=digits),
            p_value(row["bias_p_value"]),
        ]
        for row in shown
    ]
    header = ["Source and arm", "In the trial", "In the source (interval)", "Gap (interval)", "p-value"]
    caption = f"{words.capital(words.arm_measure(record, arms[0]['analysis']))}, arm by arm."
    explained = (
        "Each source is standardised to the trial's covariates. A gap common to both arms cancels from a "
        "difference."
    )
    return Table(caption, header, rows, prose(explained, note))


def _tipping(record: Record, row: Row) -> str:
    tipping, start = row["tipping_bound"], f"In “{row['analysis']}” ({words.contrast(record, row)})"
    declared = (
        f"{start} the bias was declared to be at most {plain(row['bias_bound'])}, "
        f"which gives the external data {percent(row['external_weight'], 0)} of the weight."
    )
    if tipping is None:
        return declared
    if tipping == 0:
        return f"{declared} The interval includes the null even if they are taken to be unbiased."
    if math.isinf(tipping):
        return f"{declared} The interval excludes the null at every bound."
    return f"{declared} The interval first reaches the null at a bound of {number(tipping)}."


def _across_bounds(record: Record, row: Row, left_out: str) -> Figure:
    name, flag = row["analysis"], record.flag(row)
    analysis = record.analyses[name]
    points = record.rows("bias_bounds", analysis=name, contrast=row["contrast"])
    marks = [(row["bias_bound"], "declared")]
    if 0 < (row["tipping_bound"] or 0) < math.inf:
        marks.append((row["tipping_bound"], "tipping point"))
    chart = Lines(
        [series("", points, "bias_bound")],
        words.with_units(
            "Bound on the bias", "in the log ratio" if words.is_ratio(analysis) else words.units(record, name)
        ),
        words.measure(record, name),
        words.interval(analysis),
        reference=words.null(analysis),
        marks=marks,
        flagged=[point["bias_bound"] for point in points if flag],
        flag=flag,
        log_y=words.is_ratio(analysis),
    )
    note = "The larger the bias allowed for, the less is borrowed, until only the trial's answer is left."
    caption = f"The result under other bounds on the bias: {words.contrast(record, row)} ({name})."
    return Figure("tipping", caption, chart, prose(note, left_out))


def _bias_model(record: Record, name: str, terms: list[Row], left_out: str) -> Table:
    shown, note = capped(terms, MOST_TERMS, "terms", "bias_model")
    rows: Rows = [
        [Cell(row["term"], code=True), number(row["coefficient"]), number(row["size"], 2)] for row in shown
    ]
    explained = (
        "The terms add up to the mean outcome in the trial less that outside it, at the same arm and "
        "covariates. Size is the standard deviation of what a term adds."
    )
    caption = words.with_units(f"The learned model of bias in “{name}”", record.flag(terms[0]))
    return Table(f"{caption}.", ["Term", "Coefficient", "Size"], rows, prose(explained, note, left_out))
