"""What the study is, its answer in plain sentences, and the reasons to doubt it."""

from dataclasses import dataclass

from halengine.report import measures, regimes, words
from halengine.report.blocks import prose
from halengine.report.labels import capital
from halengine.report.numbers import count, number, stated_p
from halengine.report.record import Record, Row
from halengine.report.remarks import Remark, margin, remarks
from halengine.report.scales import is_ratio

MOST_ANSWERS, MOST_DOUBTS = 4, 5
NOT_RANDOMISED = "Nothing was randomised"


@dataclass(frozen=True)
class Opening:
    setting: str
    answers: list[str]
    context: str
    warnings: list[Remark]
    """Those that bear on the answer."""
    cautions: list[str]
    """What the answer rests on, and the data cannot check."""
    others: list[Remark]
    """Every other warning and note."""

    @property
    def doubts(self) -> list[str]:
        return [*(remark.text for remark in self.warnings), *self.cautions]

    @property
    def other_warnings(self) -> list[Remark]:
        return [remark for remark in self.others if remark.severity == "warning"]

    @property
    def more_warnings(self) -> str:
        return f"The run raised {'other ' * bool(self.warnings)}warnings: see Warnings and notes." * bool(
            self.other_warnings
        )


def opening(record: Record) -> Opening:
    rows = [
        _at_this_look(record, row) for row in record.rows("estimates") if row["analysis"] in record.primary
    ]
    left_out, alone = len(rows) - MOST_ANSWERS, len(rows) == 1 and rows[0]["supported"]
    context = prose(
        f"Results has {words.counted(left_out, 'more primary estimate')}." * (left_out > 0),
        "Each interval is for one estimate alone, with no allowance for there being several."
        * (len(rows) > 1),
        *([_in_each_arm(record, rows[0]), _comparison(record, rows[0])] if alone else []),
        *(
            stated_test(record, row)
            for table in ("subgroup_tests", "curve_tests")
            for row in record.rows(table, analysis=record.primary[0])[:MOST_ANSWERS]
        ),
    )
    found, refresh = remarks(record), record.manifest.get("refresh")
    found.sort(key=lambda remark: remark.code != "not_randomised")
    bearing = [remark for remark in found if _bears_on_answer(record, remark)][:MOST_DOUBTS]
    return Opening(
        _setting(record),
        [_answer(record, row, rows[0]) for row in rows[:MOST_ANSWERS]],
        context,
        bearing,
        list(
            filter(
                None, [refresh and words.about_look(refresh), _untestable(record, rows), _over_time(record)]
            )
        ),
        [remark for remark in found if remark not in bearing],
    )


def _bears_on_answer(record: Record, remark: Remark) -> bool:
    bears = not remark.analyses or any(
        name in record.primary or record.analyses[name]["role"] == "negative_control"
        for name in remark.analyses
    )
    return bears and (remark.severity == "warning" or remark.code in ("declared_bound", "unlike_target"))


def _setting(record: Record) -> str:
    """The design and the people, which a reader needs before any number."""
    trial, target = record.layout["trial"], record.study.get("target")
    sources = dict.fromkeys(row["source"] for row in record.rows("attrition"))
    others = words.listing([words.source(record, name) for name in sources if name not in (trial, target)], 3)
    if record.single_arm:
        design = f"A single-arm trial, compared with external controls from {others}. {NOT_RANDOMISED}."
    elif record.randomised:
        design = "A randomised trial" + f", with external data from {others}" * bool(trial and others) + "."
    else:
        design = "An observational study."
    carried = target and f"Its results are carried to the population of {words.source(record, target)}."
    population = record.study["protocol"]["population"]
    return prose(design, population and f"Population: {population.rstrip('.')}.", carried)


def _at_this_look(record: Record, row: Row) -> Row:
    """After a study's first look only the confidence sequence holds, so the answer quotes that."""
    refresh = record.manifest.get("refresh")
    if not refresh or refresh["look"] == 1:
        return row
    place = {"sequence": refresh["sequence"], "look": refresh["look"], "subgroup": row.get("subgroup") or ""}
    now = record.first("history", analysis=row["analysis"], contrast=row["contrast"], **place)
    if not now or now["sequence_lower"] is None:
        return row
    # A verdict on the margin holds only if it was reached with the sequence.
    verdict = row.get("non_inferior") if row["interval"] == "sequential" else None
    limits = {"lower": now["sequence_lower"], "upper": now["sequence_upper"]}
    return row | limits | {"interval": "sequential", "non_inferior": verdict}


def _answer(record: Record, row: Row, first: Row) -> str:
    """One estimate in words. Its population is not repeated from the `first`."""
    name, analysis = row["analysis"], record.analyses[row["analysis"]]
    sides, where = record.sides(row["contrast"]), words.within(row["population"], row)
    subject = f"the {measures.compared(record, name)} with {' against '.join(sides)}"
    if row["estimate"] is None and analysis["summarises"] == "median":
        return (
            f"In {where}, the {measures.quantity(record, name)} is not reached in every arm: "
            "no difference is given."
        )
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
        _claim(record, row, stated) if len(sides) == 2 else f"{subject} is an estimated {size} ({stated})."
    )
    claim = prose(claim, non_inferiority(record, row))
    if analysis["estimator"] == "unadjusted":
        return f"Among {where}, without adjustment, {claim}"
    if where.startswith("the treated") and not record.single_arm:
        # Each treated arm is its own population.
        return f"Among {where.replace('the treated', f'those with {sides[0]}', 1)}, {claim}"
    if row is not first and first["supported"] and where == words.within(first["population"], first):
        return capital(claim)
    return f"In {where} ({_sample(record, row)}), {claim}"


def _claim(record: Record, row: Row, stated: str) -> str:
    (treated, control), what = record.sides(row["contrast"]), measures.compared(record, row["analysis"])
    size, _ = _size(record, row)
    if is_ratio(row):
        verb, them = ("are", "those") if row["estimand"] == "odds_ratio" else ("is", "that")
        claim = f"the {what} with {treated} {verb} an estimated {size} times {them} with {control}"
    elif not size.split()[0].strip("0."):
        claim = f"the difference in {what} between {treated} and {control} is an estimated {size}"
    else:
        claim = f"the {what} is an estimated {_directed(size)} with {treated} than with {control}"
        stated = _signed(row, size) + stated
    holds_null = None not in measures.limits(row) and row["lower"] <= measures.null(row) <= row["upper"]
    return prose(f"{claim} ({stated}).", "The data are also compatible with no difference." * holds_null)


def _directed(size: str) -> str:
    return f"{size[1:]} lower" if size.startswith("-") else f"{size} higher"


def _signed(row: Row, size: str) -> str:
    """The limits keep their signs, so a fall needs its own beside them."""
    return f"difference {size.split()[0]}, " * (size.startswith("-") and row["lower"] is not None)


def non_inferiority(record: Record, row: Row) -> str:
    if row.get("non_inferior") is None:
        return ""
    stated = margin(record, record.analyses[row["analysis"]])
    if row["non_inferior"]:
        return f"Non-inferiority is shown: the interval excludes the margin of {stated}."
    return f"Non-inferiority is not shown: the interval does not rule out the margin of {stated}."


def _sample(record: Record, row: Row) -> str:
    fused = record.first("fusion", analysis=row["analysis"], subgroup=row.get("subgroup"))
    if fused and fused["n_external"]:
        return f"{count(fused['n_trial'])} in the trial, with {count(fused['n_external'])} external"
    if record.study["cluster"] and not row.get("subgroup"):
        return f"{count(row['n'])} records in {count(row['independent_units'])} clusters"
    if record.single_arm and not row.get("subgroup") and not record.disclosure.described_at:
        trial = record.rows("attrition", source=record.layout["trial"], step="analysed")[0]
        return f"{count(trial['rows'])} of the {count(row['n'])} {record.people} studied"
    whole = record.analyses[row["analysis"]]["population"] == "all" and not record.single_arm
    return f"n = {count(row['n'])}" if whole else f"from {count(row['n'])} {record.people} studied"


def _size(record: Record, row: Row) -> tuple[str, str]:
    """The estimate with its units, and its limits."""
    centre, limits = measures.texts(record, row["analysis"], measures.limits(row))
    return measures.amount(centre, "" if is_ratio(row) else measures.units(record, row["analysis"])), limits


def _in_each_arm(record: Record, row: Row) -> str:
    """A contrast alone does not say how common the outcome is. A bounded one is not that of its arms."""
    name = row["analysis"]
    means = record.rows("arm_means", analysis=name)
    if len(means) != 2 or record.analyses[name]["borrowing"] == "bounded":
        return ""
    units, stated = measures.units(record, name, in_arm=True), []
    for mean in reversed(means):
        centre, _ = measures.texts(record, name, measures.limits(mean), measures.of_arm(record, mean))
        size = centre if mean["estimate"] is None else measures.amount(centre, units)
        stated.append(f"{size} with {record.arm(mean['arm'])}")
    return f"The {measures.quantity(record, name)} is {words.listing(stated)}."


def _comparison(record: Record, row: Row) -> str:
    """The number that the reader will ask for next: the trial's own, or the crude one."""
    asked = measures.measure(record, row["analysis"])
    for estimator, start in (("trial_only", "In the trial alone"), ("unadjusted", "Without adjustment")):
        others = record.rows(
            "estimates", estimator=estimator, contrast=row["contrast"], subgroup=row.get("subgroup")
        )
        analysis = record.analyses[row["analysis"]]
        others = [own for own in others if regimes.same_regimes(record.analyses[own["analysis"]], analysis)]
        other = next((own for own in others if measures.measure(record, own["analysis"]) == asked), None)
        if not other or other["analysis"] == row["analysis"] or None in measures.limits(other):
            continue
        size, limits = _size(record, other)
        stated = "; ".join(filter(None, [limits, record.flag(other)]))
        told = f"the ratio is {size} ({stated})"
        if not is_ratio(row):
            told = (
                f"it is {_directed(size)} with {record.sides(row['contrast'])[0]} "
                f"({_signed(other, size)}{stated})"
            )
        null = measures.null(row)
        reverses = estimator == "unadjusted" and (other["estimate"] - null) * (row["estimate"] - null) < 0
        return f"{start} {told}{', so adjustment reverses the direction' * reverses}."
    return ""


def stated_test(record: Record, row: Row) -> str:
    among = f" for {words.contrast(record, row)}" if len(record.layout["arms"]) > 2 else words.within("", row)
    hypothesis = record.labels.in_sentence(row["hypothesis"])
    caution = doubt_on_test(record, row)
    return prose(
        f"A test that {hypothesis}{among} gives {stated_p(row['p_value'])}.", caution and f"It {caution}."
    )


def doubt_on_test(record: Record, row: Row) -> str:
    """A test takes in a whole curve or every subgroup, so it has no one estimate's flag."""
    is_curve = record.analyses[row["analysis"]]["estimand"] in ("cate", "dose_response")
    behind = record.rows("curves" if is_curve else "estimates", analysis=row["analysis"])
    behind = [own for own in behind if not row.get("subgroup") or own["subgroup"] == row["subgroup"]]
    behind = [own for own in behind if own.get("contrast") == row["contrast"]] or behind
    sound = sum(not record.flag(own) for own in behind)
    if sound == len(behind):
        return ""
    return f"rests {'partly ' * bool(sound)}on estimates that the data cannot carry"


def _over_time(record: Record) -> str:
    analysis = record.analyses[record.primary[0]]
    if not (supposed := regimes.supposing(analysis)) or analysis["estimator"] == "unadjusted":
        return ""
    switching = "changed treatment or " * regimes.enforces(analysis)
    return prose(
        f"The result is the effect {supposed}. It holds only if the recorded history explains who "
        f"{switching}dropped out, which the data cannot show.",
        "Randomisation does not protect against that." * record.randomised,
    )


def _untestable(record: Record, rows: list[Row]) -> str:
    analysis = record.analyses[record.primary[0]]
    if record.randomised:
        return ""
    start = NOT_RANDOMISED if record.single_arm else "Treatment is not declared to be randomised"
    if analysis["estimator"] == "unadjusted" or not record.adjusts:
        return f"{start} and nothing is adjusted for, so this is only an association."
    # A single-arm trial has a warning that says as much.
    doubt = (
        f"{start}. The result is an effect of treatment only if the covariates account for all confounding, "
        "which the data cannot show."
    ) * (not record.single_arm)
    found = record.first("sensitivity", analysis=analysis["name"])
    quoted = [row["interval"] for row in rows] == [analysis["interval"]]
    if not quoted or not found or record.flag(found) or (found["e_value_limit"] or 0) <= 1:
        return doubt
    strength = "about " * found["e_value_approximate"] + number(found["e_value_limit"])
    return prose(
        doubt,
        f"A confounder tied to both treatment and outcome by a risk ratio of {strength} "
        "could make the result compatible with no effect.",
    )
