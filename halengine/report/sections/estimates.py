"""Every estimate, as forest plots and a table, and what was estimated for each arm."""

from collections.abc import Iterator
from dataclasses import replace

from halengine.report import measures, words
from halengine.report.blocks import Block, Cell, Figure, Rows, Table, capped, prose
from halengine.report.charts import Forest, Interval
from halengine.report.labels import capital
from halengine.report.numbers import ABSENT, count, p_value
from halengine.report.opening import doubt_on_test
from halengine.report.record import Record, Row, fingerprint, grouped
from halengine.report.sections.causes import causes

MOST_FORESTS, MOST_IN_FOREST, MOST_ROWS, MOST_TESTS = 8, 20, 120, 30
TESTING = {"holm": "by Holm's method", "in_order": "by testing them in the planned order"}


def estimates(record: Record) -> Iterator[Block]:
    rows = listed_estimates(record)
    if not rows:
        return
    drawn = (row for row in rows if row["role"] != "negative_control" and row["estimate"] is not None)
    by_measure = grouped(drawn, lambda row: measures.measure(record, row["analysis"]))
    shown, note = capped(by_measure.items(), MOST_FORESTS, "such figures", "estimates")
    for measure, own in shown:
        yield _forest(record, measure, own, note)
    yield estimates_table(record)
    if record.rows("subgroup_tests"):
        yield tests_table(record, "subgroup_tests", "Tests of interaction.", "the subgroups are alike")
    if means := record.rows("arm_means"):
        yield _arm_means(record, means)
    yield from causes(record)


def listed_estimates(record: Record) -> list[Row]:
    """Less those that only repeat another: a companion of two analyses, or a curve's average effect."""

    listed, seen = [], set()
    for row in record.rows("estimates"):
        analysis, measure = record.analyses[row["analysis"]], measures.measure(record, row["analysis"])
        asked = (measure, row["contrast"], row.get("subgroup"), row["estimator"], analysis["borrowing"])
        question, answer = (
            (*asked, analysis["population"]),
            (*asked, fingerprint([row], ["estimate", "lower"])),
        )
        is_incidental = _is_average(record, row) and row["analysis"] not in record.primary
        if not (question in seen if is_incidental else row["role"] == "companion" and answer in seen):
            listed.append(row)
        seen |= {question, answer}
    return listed


def _is_average(record: Record, row: Row) -> bool:
    return record.analyses[row["analysis"]]["estimand"] == "cate"


def _named(record: Record, row: Row) -> Cell:
    analysis = record.analyses[row["analysis"]]
    whose, role = words.whose(record, row), words.role(analysis)
    title, details = (
        whose.text,
        [
            role * (role not in ("secondary", whose.text.lower())),
            "the average over everyone" * _is_average(record, row),
            whose.detail,
        ],
    )
    return Cell(title, "; ".join(filter(None, details)))


def _forest(record: Record, measure: str, rows: list[Row], left_out: str) -> Figure:
    shown, note = capped(rows, MOST_IN_FOREST, "estimates", "estimates")
    analysis = record.analyses[rows[0]["analysis"]]
    several = len({row["contrast"] for row in shown}) > 1
    intervals = [_interval(record, row, name_contrast=several) for row in shown]
    null = None if analysis["estimand"] == "arm_means" else measures.null(analysis)
    contrast = words.contrast(record, {"contrast": rows[0]["contrast"]})
    names = dict.fromkeys(
        f"{words.interval(record.analyses[r['analysis']])}s" for r in shown if r["lower"] is not None
    )
    margins = {record.analyses[row["analysis"]]["margin"] for row in shown} - {None}
    note = prose(
        f"Lines are {words.listing(list(names))}." * bool(names),
        "The dashed line marks no effect." * (null is not None),
        "The dotted line marks the non-inferiority margin." * bool(margins),
        note,
        left_out,
    )
    chart = Forest(intervals, measure + ", log scale" * (null == 1), null)
    return Figure("forest", f"{measure}{f': {contrast}' * (not several)}.", chart, note)


def _interval(record: Record, row: Row, name_contrast: bool) -> Interval:
    named, analysis = _named(record, row), record.analyses[row["analysis"]]
    label, detail = named.text, named.detail
    if name_contrast or row.get("subgroup"):
        label = words.contrast(record, row) if name_contrast else row["subgroup"]
        detail = "; ".join(filter(None, [named.text, named.detail]))
    return Interval(
        label,
        measures.estimate(record, row),
        detail,
        leading=analysis["name"] in record.primary,
        for_comparison=analysis["role"] == "companion",
        margin=analysis["margin"],
    )


def estimates_table(record: Record) -> Table:
    shown, left_out = capped(listed_estimates(record), MOST_ROWS, "estimates", "estimates")
    usual = words.interval(record.analyses[record.primary[0]])
    adjusted = any(row.get("p_adjusted") is not None for row in shown)
    header: list[str | Cell] = ["Analysis", "Comparison", Cell("Estimate", usual), "p-value"]
    header += [*[Cell("p-value", "adjusted")] * adjusted, capital(record.people)]

    def cells(row: Row) -> list[str | Cell]:
        return [
            _named(record, row),
            words.contrast(record, row),
            _estimate(record, row, usual),
            *map(p_value, [row["p_value"], *[row.get("p_adjusted")] * adjusted]),
            _people(record, row),
        ]

    how = TESTING.get(record.study.get("testing") or "", "")
    note = prose(
        "Each compares the first-named with the second.",
        "Joint intervals hold together for all the rows of one analysis."
        * any(_joint(record, r) for r in shown),
        f"Adjusted p-values allow for the primary and secondary analyses, {how}." * adjusted,
        "No p-value is adjusted for the number of comparisons." * (len(shown) > 2 and not adjusted),
        "“Not supported” means that the data cannot carry the estimate."
        * (not all(row["supported"] for row in shown)),
        *dict.fromkeys(f"{capital(row['caveat'])}." for row in shown if row.get("caveat")),
        left_out,
    )
    rows = measures.under_measures(record, shown, cells)
    return Table("All estimates.", header, rows, note, words=2, name="estimates")


def _joint(record: Record, row: Row) -> str:
    band = (row.get("band_lower"), row.get("band_upper"))
    if None in band or band == (row["lower"], row["upper"]):
        return ""
    return f"jointly {measures.texts(record, row['analysis'], (row['estimate'], *band))[1]}"


def _estimate(record: Record, row: Row, usual: str) -> Cell:
    cell, kind = measures.estimate(record, row), words.interval(record.analyses[row["analysis"]])
    verdict = {True: "non-inferior", False: "not shown non-inferior", None: ""}[row.get("non_inferior")]
    details = [cell.detail or kind * (kind != usual), _joint(record, row), verdict]
    return replace(cell, detail="; ".join(filter(None, details)))


def _people(record: Record, row: Row) -> str:
    """An unadjusted estimate uses only those whose outcome was observed."""
    means = record.rows("arm_means", analysis=row["analysis"], subgroup=row.get("subgroup"))
    gaps = any(own["missing"] for own in record.rows("missingness", variable=row["outcome"]))
    if row["estimator"] != "unadjusted" or not gaps or not means:
        return count(row["n"])
    observed = list({own["arm"]: own["observed"] for own in means}.values())
    return count(sum(observed)) if all(isinstance(own, int | float) for own in observed) else ABSENT


def tests_table(record: Record, table: str, caption: str, hypothesis: str) -> Table:
    shown, left_out = capped(record.rows(table), MOST_TESTS, "tests", table)
    rows: Rows = [
        [
            Cell(record.title(row["analysis"]), measures.compared(record, row["analysis"])),
            Cell(
                capital(record.labels.in_sentence(row["hypothesis"])),
                words.contrast(record, row) if record.layout["arms"] else row.get("subgroup") or "",
                doubt_on_test(record, row),
            ),
            p_value(row["p_value"]),
        ]
        for row in shown
    ]
    note = prose(f"A large p-value does not show that {hypothesis}.", left_out)
    return Table(caption, ["Analysis", "Hypothesis", "p-value"], rows, note, words=2)


def _arm_means(record: Record, means: list[Row]) -> Table:
    """Absolute risks or means, since a contrast alone does not say how common the outcome is."""
    listed = {row["analysis"] for row in listed_estimates(record) if row["role"] != "negative_control"}
    once = grouped(
        (row for row in means if row["analysis"] in listed),
        lambda row: (
            measures.quantity(record, row["analysis"]),
            row.get("among"),
            record.flag(row),
            fingerprint([row], ["arm", "subgroup", "estimate", "lower"]),
        ),
    )
    shown, note = capped((rows[0] for rows in once.values()), MOST_ROWS // 2, "rows", "arm_means")
    counts = {"observed": "Outcomes observed", "events": "Events"}
    counts = {key: name for key, name in counts.items() if any(row.get(key) is not None for row in shown)}

    def cells(row: Row) -> list[str | Cell]:
        return [
            words.whose(record, row),
            words.within(record.arm(row["arm"]), row),
            measures.estimate(record, row),
            *("" if row.get(key) is None else count(row[key]) for key in counts),
        ]

    usual = Cell("Estimate", f"{words.level(record.analyses[record.primary[0]])} interval")
    bounded = any(
        own["borrowing"] == "bounded" and own["estimand"] != "arm_means" for own in record.analyses.values()
    )
    note = prose(
        "An adjusted estimate is what the population would show if everyone had that arm.",
        "Analyses with the same figures are listed once.",
        "A bound on the bias bears on the effect alone, so a bounded analysis has the protected one's arms."
        * bounded,
        note,
    )
    rows = measures.under_measures(record, shown, cells, measures.arm_measure)
    header: list[str | Cell] = ["Analysis", "Arm", usual, *counts.values()]
    return Table("The outcome in each arm.", header, rows, note, words=2, name="arms")
