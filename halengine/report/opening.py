"""The answer in plain sentences, and the reasons to doubt it."""

from dataclasses import dataclass

from halengine.report import words
from halengine.report.blocks import prose
from halengine.report.numbers import count, number, p_value, plain, with_limits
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
    rows = [
        _at_this_look(record, row) for row in record.rows("estimates") if row["analysis"] in record.primary
    ]
    left_out = len(rows) - MOST_ANSWERS
    context = prose(
        f"Results has {words.counted(left_out, 'more primary estimate')}." * (left_out > 0),
        "Each interval is for one estimate alone, with no allowance for there being several."
        * (len(rows) > 1),
        _comparison(record, rows[0]) if len(rows) == 1 and rows[0]["supported"] else "",
        *(
            stated_test(record, row)
            for table in ("subgroup_tests", "curve_tests")
            for row in record.rows(table, analysis=record.primary[0])[:MOST_ANSWERS]
        ),
    )
    doubts = _doubts(record, rows)
    others = {row["message"] for row in record.rows("findings", severity="warning")} - set(doubts)
    return Opening(
        [_answer(record, row, rows[0]) for row in rows[:MOST_ANSWERS]], context, doubts, len(others)
    )


def _at_this_look(record: Record, row: Row) -> Row:
    """After a study's first look only the confidence sequence holds, so the answer quotes that."""
    refresh = record.manifest.get("refresh")
    if not refresh or refresh["look"] == 1:
        return row
    place = {"sequence": refresh["sequence"], "look": refresh["look"], "subgroup": row.get("subgroup") or ""}
    now = record.first("history", analysis=row["analysis"], contrast=row["contrast"], **place)
    if not now or now["sequence_lower"] is None:
        return row
    return row | {"lower": now["sequence_lower"], "upper": now["sequence_upper"], "interval": "sequential"}


def _answer(record: Record, row: Row, first: Row) -> str:
    """One estimate in words. Its population is not repeated from the `first`."""
    analysis = record.analyses[row["analysis"]]
    what, where = f"the {words.quantity(record, row['analysis'])}", words.within(row["population"], row)
    sides = record.sides(row["contrast"])
    subject = f"{what} with {' against '.join(sides)}"
    if row["estimate"] is None:
        return f"An estimate of {subject} in {where} is not supported by the data, and none is given."
    size, limits = _size(record, row)
    stated = f"{words.interval(analysis | row)} {limits}" if limits else "this estimator gives no interval"
    stated += ", not valid" * bool(row.get("caveat"))
    if not row["supported"]:
        return (
            f"The data cannot carry an estimate of {subject} in {where}. "
            f"The number computed, {size} ({stated}), is not supported and should not be quoted as a result."
        )
    claim = (
        _claim(record, row, size, stated)
        if len(sides) == 2
        else f"{subject} is an estimated {size} ({stated})."
    )
    if analysis["estimator"] == "unadjusted":
        return f"Among {where}, without adjustment, {claim}"
    if row["estimand"] == "att":
        # Each treated arm is its own population.
        return f"Among {where.replace('the treated', f'those with {sides[0]}', 1)}, {claim}"
    if row is not first and first["supported"] and where == words.within(first["population"], first):
        return words.capital(claim)
    return f"In {where} ({_sample(record, row)}), {claim}"


def _claim(record: Record, row: Row, size: str, stated: str) -> str:
    name, (treated, control) = row["analysis"], record.sides(row["contrast"])
    what = words.quantity(record, name)
    if row["estimand"] == "odds_ratio":
        event = words.event(record.outcome(name))
        claim = f"the odds of {event} with {treated} are an estimated {size} times those with {control}"
    elif words.is_ratio(row):
        claim = f"the {what} with {treated} is an estimated {size} times that with {control}"
    elif not size.split()[0].strip("0."):
        claim = f"the difference in {what} between {treated} and {control} is an estimated {size}"
    else:
        change = f"{size.removeprefix('-')} {'lower' if row['estimate'] < 0 else 'higher'}"
        claim = f"the {what} is an estimated {change} with {treated} than with {control}"
        if row["estimate"] < 0 and row["lower"] is not None:
            # The limits keep their signs, so a fall needs its own beside them.
            stated = f"difference {size.split()[0]}, {stated}"
    holds_null = row["lower"] is not None and row["lower"] <= words.null(row) <= row["upper"]
    return prose(f"{claim} ({stated}).", "The data are also compatible with no difference." * holds_null)


def _sample(record: Record, row: Row) -> str:
    fused = record.first("fusion", analysis=row["analysis"], subgroup=row.get("subgroup"))
    if fused and fused["n_external"]:
        return f"{count(fused['n_trial'])} in the trial, with {count(fused['n_external'])} external"
    if record.study["cluster"] and not row.get("subgroup"):
        return f"{count(row['n'])} rows in {count(row['independent_units'])} clusters"
    return f"n = {count(row['n'])}"


def _size(record: Record, row: Row) -> tuple[str, str]:
    """The estimate with its units, and its limits. Risks read best as percentages."""
    name = row["analysis"]
    if words.is_ratio(row):
        return with_limits(*words.limits(row), 1.0)
    if words.is_risk(record, name):
        estimate, lower, upper = (None if value is None else 100 * value for value in words.limits(row))
        centre, limits = with_limits(estimate, lower, upper)
        return centre + ("%" if row["estimand"] == "arm_means" else " percentage points"), limits
    centre, limits = with_limits(*words.limits(row))
    return prose(centre, words.units(record, name)), limits


def _comparison(record: Record, row: Row) -> str:
    """The number that the reader will ask for next: the trial's own, or the crude one."""
    question = {key: row.get(key) for key in ("outcome", "estimand", "contrast", "subgroup")}
    for estimator, start in (("trial_only", "The trial alone"), ("unadjusted", "The unadjusted comparison")):
        other = record.first("estimates", estimator=estimator, **question)
        if other and other["analysis"] != row["analysis"] and other["lower"] is not None:
            size, limits = _size(record, other)
            return f"{start} gives {size} ({'; '.join(filter(None, [limits, record.flag(other)]))})."
    return ""


def stated_test(record: Record, row: Row) -> str:
    among = f" for {row['contrast']}" * (len(record.layout["arms"]) > 2)
    value = p_value(row["p_value"]).replace("<", "less than ")
    stated = f"A test that {row['hypothesis']}{among} gives a p-value of {value}"
    return f"{words.with_units(stated, record.flag(row))}."


def _doubts(record: Record, rows: list[Row]) -> list[str]:
    """Warnings that bear on the answer, then what it rests on and the data cannot check."""
    controls = [name for name, analysis in record.analyses.items() if analysis["role"] == "negative_control"]
    warnings = grouped(record.rows("findings", severity="warning"), "analysis")
    bearing = [row["message"] for name in [*record.primary, *controls, ""] for row in warnings.get(name, [])]
    refresh = record.manifest.get("refresh", {})
    advice = words.about_look(refresh) if refresh else ""
    shown = list(dict.fromkeys(bearing))[:MOST_DOUBTS]
    return list(filter(None, [*shown, advice, _untestable(record, rows)]))


def _untestable(record: Record, rows: list[Row]) -> str:
    analysis = record.analyses[record.primary[0]]
    if bounded := next((row for row in rows if row["interval"] == "bias_aware"), None):
        bound = plain(record.analyses[bounded["analysis"]]["bias_bound"])
        bound += " on the log scale" * words.is_ratio(bounded)
        return (
            f"The bias-aware interval holds only if the external data are biased by at most {bound}, as "
            "declared. The data cannot confirm that."
        )
    if record.randomised:
        return ""
    start = "Treatment is not declared to be randomised"
    if analysis["estimator"] == "unadjusted" or not record.covariates:
        return f"{start} and nothing is adjusted for, so this is only an association."
    doubt = (
        f"{start}. The result is an effect of treatment only if the covariates account for all confounding, "
        "which the data cannot show."
    )
    found = record.first("sensitivity", analysis=analysis["name"])
    quoted = [row["interval"] for row in rows] == [analysis["interval"]]
    if not quoted or not found or record.flag(found) or (found["e_value_limit"] or 0) <= 1:
        return doubt
    strength = "about " * found["e_value_approximate"] + number(found["e_value_limit"])
    return (
        f"{doubt} A confounder tied to both treatment and outcome by a risk ratio of {strength} "
        "could move the interval as far as the null."
    )
