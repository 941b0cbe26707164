"""The answer in plain sentences, and the reasons to doubt it."""

from dataclasses import dataclass

from halengine.report import words
from halengine.report.blocks import prose
from halengine.report.numbers import number, p_value, plain, with_limits
from halengine.report.record import Record, Row, grouped

MOST_ANSWERS, MOST_DOUBTS = 4, 5


@dataclass(frozen=True)
class Opening:
    answers: list[str]
    context: str
    doubts: list[str]
    other_warnings: int
    """How many warnings are not among the doubts."""


def opening(record: Record) -> Opening:
    rows = [row for row in record.rows("estimates") if row["analysis"] in record.primary]
    left_out = len(rows) - MOST_ANSWERS
    context = prose(
        f"The other {words.counted(left_out, 'primary estimate')} can be found under Results."
        * (left_out > 0),
        _comparison(record, rows[0]) if len(rows) == 1 else "",
        *(_curve_test(row) for row in record.rows("curve_tests", analysis=record.primary[0])[:2]),
    )
    doubts = _doubts(record, rows)
    others = {row["message"] for row in record.rows("findings", severity="warning")} - set(doubts)
    return Opening([answer(record, row) for row in rows[:MOST_ANSWERS]], context, doubts, len(others))


def answer(record: Record, row: Row) -> str:
    """One estimate in words: population, contrast, units and interval."""
    analysis, sides = record.analyses[row["analysis"]], record.sides(row["contrast"])
    what = f"the {words.quantity(record, row['analysis'])}"
    where = words.within(row["population"], row)
    compared = f"with {' against '.join(sides)}"
    if row["estimate"] is None:
        return f"No estimate can be given for {what} {compared} in {where}: it is not supported by the data."
    size, limits = _size(record, row)
    stated = f"{words.interval(analysis)} {limits}" if limits else "this estimator gives no interval"
    if not row["supported"]:
        return (
            f"The data cannot carry an estimate of {what} {compared} in {where}. "
            f"The number computed, {size} ({stated}), is not supported and should not be quoted as a result."
        )
    if row.get("caveat"):
        stated += ", not valid"
    start = f"In {where} ({words.counted(row['n'], 'person', 'people') if _is_people(row) else _rows(row)}),"
    if analysis["estimator"] == "unadjusted":
        start = words.within("Without adjustment", row) + ","
    if len(sides) != 2:
        return f"{start} {what} {compared} is an estimated {size} ({stated})."
    if analysis["estimand"] == "odds_ratio":
        event = words.event(record.outcome(row["analysis"]))
        claim = f"the odds of {event} with {sides[0]} are an estimated {size} times those with {sides[1]}"
    elif words.is_ratio(analysis):
        claim = f"{what} with {sides[0]} is an estimated {size} times that with {sides[1]}"
    else:
        direction = "lower" if row["estimate"] < 0 else "higher"
        claim = f"{what} is an estimated {size.removeprefix('-')} {direction} with {sides[0]} than with {sides[1]}"
        stated = f"difference {size.split()[0]}, {stated}" if row["estimate"] < 0 else stated
    holds_null = limits and row["lower"] <= words.null(analysis) <= row["upper"]
    return prose(
        f"{start} {claim} ({stated}).", "The data are also compatible with no effect." if holds_null else ""
    )


def _is_people(row: Row) -> bool:
    return row.get("subgroup") is None and row["independent_units"] == row["n"] and row["estimand"] != "att"


def _rows(row: Row) -> str:
    clusters = row.get("subgroup") is None and row["independent_units"] < row["n"]
    return words.counted(row["n"], "row") + (
        f" in {row['independent_units']:,} clusters" if clusters else " analysed"
    )


def _size(record: Record, row: Row) -> tuple[str, str]:
    """The estimate with its units, and its limits. Risks read best as percentages."""
    name, values = row["analysis"], [row["estimate"], row["lower"], row["upper"]]
    analysis = record.analyses[name]
    if words.is_ratio(analysis):
        return with_limits(*values, 1.0)
    if words.is_risk(record, name):
        centre, limits = with_limits(*(None if value is None else 100 * value for value in values))
        return centre + ("%" if analysis["estimand"] == "arm_means" else " percentage points"), limits
    centre, limits = with_limits(*values)
    return prose(centre, words.units(record, name)), limits


def _comparison(record: Record, row: Row) -> str:
    """The number that the reader will ask for next: the trial's own, or the crude one."""
    for estimator, start in (
        ("trial_only", "The trial alone gives"),
        ("unadjusted", "Without adjustment it is"),
    ):
        question = {key: row.get(key) for key in ("outcome", "estimand", "contrast", "subgroup")}
        other = record.first("estimates", estimator=estimator, **question)
        if other and other is not row and other["lower"] is not None:
            size, limits = _size(record, other)
            start = start.replace("it is", f"the {'ratio' if words.is_ratio(row) else 'difference'} is")
            return f"{start} {size} ({'; '.join(filter(None, [limits, record.flag(other)]))})."
    return ""


def _curve_test(row: Row) -> str:
    return (
        f"A test that {row['hypothesis']} ({row['contrast']}) gives a p-value of {p_value(row['p_value'])}."
    )


def _doubts(record: Record, rows: list[Row]) -> list[str]:
    """Warnings that bear on the answer, then what it rests on and the data cannot check."""
    controls = [name for name, analysis in record.analyses.items() if analysis["role"] == "negative_control"]
    warnings = grouped(record.rows("findings", severity="warning"), "analysis")
    bearing = [row["message"] for name in [*record.primary, *controls, ""] for row in warnings.get(name, [])]
    caveats = [row["caveat"] for row in rows if row.get("caveat")]
    advice = record.manifest.get("refresh", {}).get("advice")
    shown = list(dict.fromkeys([*caveats, *bearing]))[:MOST_DOUBTS]
    return [*shown, *([advice] if advice else []), *_untestable(record, rows)]


def _untestable(record: Record, rows: list[Row]) -> list[str]:
    analysis, doubts = record.analyses[record.primary[0]], []
    if analysis.get("borrowing") == "bounded":
        scale = " on the log scale" if words.is_ratio(analysis) else ""
        doubts.append(
            f"The interval holds only if the external data are biased by at most {plain(analysis['bias_bound'])}"
            f"{scale}, as declared. The data cannot confirm that."
        )
    if record.randomised:
        return doubts
    if analysis["estimator"] == "unadjusted" or not record.study["covariates"]:
        return [
            "Treatment is not declared to be randomised and nothing is adjusted for, so this is an association."
        ]
    doubt = (
        "Treatment is not declared to be randomised. The result is an effect of treatment only if the covariates "
        "account for all confounding, which the data cannot show."
    )
    found = record.first("sensitivity", analysis=analysis["name"])
    if len(rows) == 1 and found and not record.flag(found) and (found["e_value_limit"] or 0) > 1:
        doubt += (
            " A confounder tied to both treatment and outcome by a risk ratio of "
            f"{'about ' * found['e_value_approximate']}{number(found['e_value_limit'])} could move the interval "
            "as far as the null."
        )
    return [doubt]
