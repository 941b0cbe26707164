"""Every estimate, as forest plots and a table, and what was estimated for each arm."""

from collections.abc import Iterator, Sequence

from halengine.report import words
from halengine.report.blocks import Block, Cell, Figure, Table, capped, prose
from halengine.report.charts import Forest, Interval
from halengine.report.numbers import count, estimate_text, number, p_value, with_limits
from halengine.report.record import Record, Row, grouped

MOST_FORESTS, MOST_IN_FOREST, MOST_ROWS = 8, 20, 120


def estimates(record: Record) -> Iterator[Block]:
    rows = record.rows("estimates")
    if not rows:
        return
    by_measure = grouped(rows, lambda row: words.measure(record, row["analysis"]))
    for measure, own in list(by_measure.items())[:MOST_FORESTS]:
        yield _forest(record, measure, own)
    yield estimates_table(record)
    if means := record.rows("arm_means"):
        yield _arm_means(record, means)


def _forest(record: Record, measure: str, rows: list[Row]) -> Figure:
    shown, note = capped(rows, MOST_IN_FOREST, "estimates", "estimates")
    analysis = record.analyses[rows[0]["analysis"]]
    contrasts = {words.contrast(record, row) for row in shown}
    intervals = [_interval(record, row, name_contrast=len(contrasts) > 1) for row in shown]
    null = None if analysis["estimand"] == "arm_means" else words.null(analysis)
    caption = f"{measure}: {contrasts.pop()}." if len(contrasts) == 1 else f"{measure}."
    note = prose(
        f"Lines are {words.listing(_interval_names(record, shown))}s."
        if _interval_names(record, shown)
        else "",
        "" if null is None else "The dashed line marks no effect.",
        note,
    )
    return Figure("forest", caption, Forest(intervals, measure + ", log scale" * (null == 1), null), note)


def _interval(record: Record, row: Row, name_contrast: bool) -> Interval:
    analysis = record.analyses[row["analysis"]]
    label, detail = words.estimator(analysis), words.role(analysis)
    if analysis["role"] != "companion" and analysis["name"] != detail:
        detail = f"{analysis['name']}, {detail}"
    if analysis["estimand"] == "att":
        label += ", among the treated"
    if name_contrast:
        label, detail = words.contrast(record, row), f"{label}; {detail}"
    return Interval(
        label,
        row["estimate"],
        row["lower"],
        row["upper"],
        detail,
        record.flag(row),
        leading=analysis["name"] in record.primary,
        for_comparison=analysis["role"] == "companion",
    )


def _interval_names(record: Record, rows: list[Row]) -> list[str]:
    names = (words.interval(record.analyses[row["analysis"]]) for row in rows if row["lower"] is not None)
    return list(dict.fromkeys(names))


def estimates_table(record: Record) -> Table:
    shown, left_out = capped(record.rows("estimates"), MOST_ROWS, "estimates", "estimates")
    names = _interval_names(record, shown)
    joint = [len(own) > 1 for own in grouped(shown, "analysis").values()]
    has_joint = any(joint) and any(row.get("band_lower") not in (None, row["lower"]) for row in shown)
    rows: list[Sequence[str | Cell]] = []
    for measure, own in grouped(shown, lambda row: words.measure(record, row["analysis"])).items():
        rows += [[measure], *(_cells(record, row, len(names) > 1, has_joint) for row in own)]
    header: list[str | Cell] = [
        "Analysis",
        "Contrast",
        Cell("Estimate", names[0] if len(names) == 1 else "interval"),
    ]
    header += [*["Joint interval"] * has_joint, "Standard error", "p-value", "Rows"]
    note = prose(
        "A difference is the first-named less the second; a ratio is the first over the second.",
        "A ratio’s standard error is on the log scale." * any(words.is_ratio(row) for row in shown),
        "Joint intervals hold together for all the rows of one analysis." * has_joint,
        "p-values are not adjusted for the number of comparisons." * (len(shown) > 2),
        "“Not supported” means that the data cannot carry the estimate."
        * any(not r["supported"] for r in shown),
        *dict.fromkeys(row.get("caveat") for row in shown),
        left_out,
    )
    return Table("All estimates.", header, rows, note, words=2)


def _cells(record: Record, row: Row, name_interval: bool, has_joint: bool) -> list[str | Cell]:
    analysis, cell = record.analyses[row["analysis"]], words.estimate(record, row)
    if name_interval and row["lower"] is not None:
        cell = Cell(cell.text, words.interval(analysis), cell.flag)
    band = (row.get("band_lower"), row.get("band_upper"))
    joint = "" if band[0] == row["lower"] else with_limits(row["estimate"], *band, words.null(analysis))[1]
    return [
        Cell(row["analysis"], words.estimator(analysis)),
        Cell(words.contrast(record, row), "among the treated" * (row["estimand"] == "att")),
        cell,
        *[joint] * has_joint,
        number(row["std_error"], 2),
        p_value(row["p_value"]),
        count(row["n"]),
    ]


def _arm_means(record: Record, means: list[Row]) -> Table:
    """Absolute risks or means, since a contrast alone does not say how common the outcome is."""
    means = [row for row in means if record.analyses[row["analysis"]]["role"] != "negative_control"]
    shown, note = capped(means, MOST_ROWS // 2, "rows", "arm_means")
    counts = {"observed": "Outcomes observed", "events": "Events"}
    counts = {key: name for key, name in counts.items() if any(row.get(key) is not None for row in shown)}
    rows: list[Sequence[str | Cell]] = []
    for what, own in grouped(shown, lambda row: _arm_quantity(record, row["analysis"])).items():
        rows.append([what])
        for row in own:
            analysis = record.analyses[row["analysis"]]
            rows.append(
                [
                    Cell(row["analysis"], "among the treated" * (analysis["estimand"] == "att")),
                    words.within(record.arm(row["arm"]), row),
                    Cell(estimate_text(row["estimate"], row["lower"], row["upper"]), flag=record.flag(row)),
                    *("" if row.get(key) is None else count(row[key]) for key in counts),
                ]
            )
    header = ["Analysis", "Arm", "Estimate (interval)", *counts.values()]
    explained = "An adjusted estimate is what the whole population would show if everyone had that arm."
    return Table("The outcome in each arm.", header, rows, prose(explained, note), words=2)


def _arm_quantity(record: Record, name: str) -> str:
    return words.with_units(words.capital(words.quantity(record, name)), words.units(record, name))
