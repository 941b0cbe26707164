"""Every estimate, as forest plots and a table, and what was estimated for each arm."""

from collections.abc import Iterator

from halengine.report import words
from halengine.report.blocks import Block, Cell, Figure, Rows, Table, capped, prose
from halengine.report.charts import Forest, Interval
from halengine.report.numbers import count, estimate_text, number, p_value, precision, with_limits
from halengine.report.record import Record, Row, distinct, grouped

MOST_FORESTS, MOST_IN_FOREST, MOST_ROWS, MOST_TESTS = 8, 20, 120, 30


def estimates(record: Record) -> Iterator[Block]:
    rows = record.rows("estimates")
    if not rows:
        return
    # A conditional effect's row is the average effect, which is drawn once.
    others = {row["estimate"] for row in rows if record.analyses[row["analysis"]]["estimand"] != "cate"}
    drawn = [
        row
        for row in rows
        if record.analyses[row["analysis"]]["estimand"] != "cate" or row["estimate"] not in others
    ]
    by_measure = grouped(drawn, lambda row: words.measure(record, row["analysis"]))
    measures, note = capped(by_measure.items(), MOST_FORESTS, "such figures", "estimates")
    for measure, own in measures:
        yield _forest(record, measure, own, note)
    yield estimates_table(record)
    if record.rows("subgroup_tests"):
        yield tests_table(record, "subgroup_tests", "Tests of interaction.", "the subgroups are alike")
    if means := record.rows("arm_means"):
        yield _arm_means(record, means)


def _forest(record: Record, measure: str, rows: list[Row], left_out: str) -> Figure:
    shown, note = capped(rows, MOST_IN_FOREST, "estimates", "estimates")
    analysis = record.analyses[rows[0]["analysis"]]
    several = len({row["contrast"] for row in shown}) > 1
    intervals = [_interval(record, row, name_contrast=several) for row in shown]
    null = None if analysis["estimand"] == "arm_means" else words.null(analysis)
    caption = (
        f"{measure}."
        if several
        else f"{measure}: {words.contrast(record, {'contrast': rows[0]['contrast']})}."
    )
    names = [f"{name}s" for name in _interval_names(record, shown)]
    note = prose(
        f"Lines are {words.listing(names)}." * bool(names),
        "The dashed line marks no effect." * (null is not None),
        note,
        left_out,
    )
    return Figure("forest", caption, Forest(intervals, measure + ", log scale" * (null == 1), null), note)


def _interval(record: Record, row: Row, name_contrast: bool) -> Interval:
    analysis = record.analyses[row["analysis"]]
    method = words.estimator(analysis) + ", among the treated" * (analysis["estimand"] == "att")
    label = words.contrast(record, row) if name_contrast else words.within(method, row)
    details = [
        method if name_contrast else "",
        analysis["name"] * (analysis["role"] not in ("companion", "negative_control")),
        words.role(analysis) * (analysis["role"] != "secondary"),
    ]
    return Interval(
        label,
        *words.limits(row),
        ", ".join(dict.fromkeys(filter(None, details))),
        record.flag(row),
        leading=analysis["name"] in record.primary,
        for_comparison=analysis["role"] == "companion",
    )


def _interval_names(record: Record, rows: list[Row]) -> list[str]:
    names = (words.interval(record.analyses[row["analysis"]]) for row in rows if row["lower"] is not None)
    return list(dict.fromkeys(names))


def estimates_table(record: Record) -> Table:
    shown, left_out = capped(record.rows("estimates"), MOST_ROWS, "estimates", "estimates")
    usual = words.interval(record.analyses[record.primary[0]])
    rows: Rows = []
    for measure, own in grouped(shown, lambda row: words.measure(record, row["analysis"])).items():
        rows += [[measure], *(_cells(record, row, own[0], usual) for row in own)]
    header: list[str | Cell] = [
        "Analysis",
        "Contrast",
        Cell("Estimate", usual),
        "Standard error",
        "p-value",
        "Rows",
    ]
    note = prose(
        "A contrast is the first-named against the second.",
        "A ratio's standard error is on the log scale." * any(map(words.is_ratio, shown)),
        "Joint intervals hold together for all the rows of one analysis." * any(map(_joint, shown)),
        "No p-value is adjusted for the number of comparisons." * (len(shown) > 2),
        "“Not supported” means that the data cannot carry the estimate."
        * (not all(r["supported"] for r in shown)),
        *dict.fromkeys(f"{words.capital(row['caveat'])}." for row in shown if row.get("caveat")),
        left_out,
    )
    return Table("All estimates.", header, rows, note, words=2)


def _joint(row: Row) -> str:
    limits = (row.get("band_lower"), row.get("band_upper"))
    if None in limits or limits == (row["lower"], row["upper"]):
        return ""
    return f"jointly {with_limits(row['estimate'], *limits, words.null(row))[1]}"


def _cells(record: Record, row: Row, first: Row, usual: str) -> list[str | Cell]:
    analysis, cell = record.analyses[row["analysis"]], words.estimate(record, row, first)
    kind = words.interval(analysis)
    detail = cell.detail or "; ".join(filter(None, [kind * (kind != usual), _joint(row)]))
    return [
        Cell(
            words.title(analysis),
            (words.role if analysis["role"] == "companion" else words.estimator)(analysis),
        ),
        Cell(words.contrast(record, row), _other_population(row)),
        Cell(cell.text, detail, cell.flag),
        number(row["std_error"], 2),
        p_value(row["p_value"]),
        count(row["n"]),
    ]


def _other_population(row: Row) -> str:
    """The row's population, unless it is the usual one or no adjustment was made."""
    usual = row["population"] in ("the study population", "the trial population")
    return "" if usual or row["estimator"] == "unadjusted" else f"in {row['population']}"


def tests_table(record: Record, table: str, caption: str, hypothesis: str) -> Table:
    shown, left_out = capped(record.rows(table), MOST_TESTS, "tests", table)
    rows: Rows = [
        [
            row["analysis"],
            Cell(
                words.capital(row["hypothesis"]), words.contrast(record, row) if record.layout["arms"] else ""
            ),
            number(row["statistic"]),
            count(row["degrees_of_freedom"]),
            Cell(p_value(row["p_value"]), flag=record.flag(row)),
        ]
        for row in shown
    ]
    header = ["Analysis", "Hypothesis", "Statistic", "Degrees of freedom", "p-value"]
    note = prose(f"A large p-value does not show that {hypothesis}.", left_out)
    return Table(caption, header, rows, note, words=2)


def _arm_means(record: Record, means: list[Row]) -> Table:
    """Absolute risks or means, since a contrast alone does not say how common the outcome is."""
    of_interest = (row for row in means if record.analyses[row["analysis"]]["role"] != "negative_control")
    means = [row for own in distinct(of_interest, ["arm", "estimate", "lower"]).values() for row in own]
    shown, note = capped(means, MOST_ROWS // 2, "rows", "arm_means")
    counts = {"observed": "Outcomes observed", "events": "Events"}
    counts = {key: name for key, name in counts.items() if any(row.get(key) is not None for row in shown)}
    rows: Rows = []
    for what, own in grouped(shown, lambda row: words.arm_measure(record, row["analysis"])).items():
        rows.append([words.capital(what)])
        for row in own:
            analysis = record.analyses[row["analysis"]]
            rows.append(
                [
                    Cell(words.title(analysis), "among the treated" * (analysis["estimand"] == "att")),
                    words.within(record.arm(row["arm"]), row),
                    Cell(
                        estimate_text(*words.limits(row), beside=precision(*words.limits(own[0]))),
                        flag=record.flag(row),
                    ),
                    *("" if row.get(key) is None else count(row[key]) for key in counts),
                ]
            )
    header = ["Analysis", "Arm", "Estimate (interval)", *counts.values()]
    explained = (
        "An adjusted estimate is what the population would show if everyone had that arm. "
        "Analyses with the same figures are listed once."
    )
    return Table("The outcome in each arm.", header, rows, prose(explained, note), words=2)
