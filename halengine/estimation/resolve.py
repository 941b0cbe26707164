"""From the analyses as written to analyses with every default settled."""

from collections.abc import Iterable, Iterator
from typing import Any

from halengine.cohort.cohort import Cohort
from halengine.cohort.splits import too_thin
from halengine.errors import InputError, did_you_mean, refuse
from halengine.estimation.analysis import Analysis
from halengine.estimation.catalogue import choices, part
from halengine.estimation.part import unless_covariate
from halengine.estimation.support import AXES, alternatives, refusal
from halengine.spec.study import Outcome, Study

INHERITED = ("learners", "alpha", "seed", "population")
"""What a companion or a negative control keeps of the analysis that it stands beside."""


def resolve_analyses(study: Study, cohort: Cohort) -> tuple[Analysis, ...]:
    """The declared analyses, then their companions, then the negative controls."""
    declared: list[Analysis] = []
    problems: list[str] = []
    given_names = {str(keys["name"]) for keys in study.analyses if "name" in keys}
    for index, keys in enumerate(study.analyses or [{}]):
        try:
            for outcome in _outcomes_of(keys, study):
                written = {"role": "secondary" if declared else "primary", **keys, "outcome": outcome}
                if "name" in keys and "outcome" not in keys and len(study.outcome) > 1:
                    written["name"] = f"{keys['name']}_{outcome}"
                declared.append(_resolve(written, study, cohort, declared, given_names))
        except InputError as error:
            problems.append(f"analyses[{index + 1}]: {error}" if study.analyses else str(error))
    refuse(problems)
    if all(analysis.too_thin for analysis in declared):
        refuse(list(dict.fromkeys(str(analysis.too_thin) for analysis in declared)))
    analyses = list(declared)
    for keys in _companions(declared, cohort):
        analyses.append(_resolve(keys, study, cohort, analyses, set()))
    for control in study.negative_control:
        analyses.append(_negative_control(cohort.outcome(control.name), study, cohort, analyses))
    return tuple(analyses)


def _outcomes_of(keys: dict[str, Any], study: Study) -> list[str]:
    names = [outcome.name for outcome in study.outcome]
    if "outcome" not in keys:
        return names
    if keys["outcome"] not in names:
        hint = did_you_mean(str(keys["outcome"]), names) or f" Its outcomes: {', '.join(names)}."
        raise InputError(f"The study has no outcome named {keys['outcome']!r}.{hint}")
    return [keys["outcome"]]


def _resolve(
    keys: dict[str, Any], study: Study, cohort: Cohort, earlier: list[Analysis], reserved: set[str]
) -> Analysis:
    keys = {key: value for key, value in keys.items() if value is not None}
    choice = _choose(keys, study, cohort)
    taken = {analysis.name for analysis in earlier}
    if str(keys.get("name")) in taken:
        raise InputError(f"Two analyses are named {keys['name']!r}. Give each its own name.")
    words = [choice["estimand"], choice["estimator"], *([keys["outcome"]] if len(study.outcomes) > 1 else [])]
    words += ["initial"] * (choice["adherence"] == "initial")
    name = next(
        n
        for n in _names("_".join(words), keys.get("by"), keys.get("population"))
        if n not in taken | reserved
    )
    inherited = {"name": name, "alpha": study.alpha, "seed": study.seed, "planned_size": study.planned_size}
    learners = keys.get("learners", {})
    if isinstance(learners, dict):
        learners = dict(study.learners) | learners
    settled = choice | {"outcome": keys["outcome"], "outcome_type": choice["outcome"], "learners": learners}
    analysis = Analysis.parse(inherited | keys | settled | {"testing": study.testing})
    analysis = analysis.but(too_thin=too_thin(cohort, analysis.outcome) or analysis.kind.too_thin(cohort))
    refuse([*_unknown_covariates(analysis, study, cohort), *analysis.problems(cohort)])
    return analysis


def _unknown_covariates(analysis: Analysis, study: Study, cohort: Cohort) -> list[str]:
    known = [*study.covariates, *study.time_varying, *cohort.covariates.columns, study.treatment.column]
    return [
        problem
        for role, learner in analysis.learners
        for name in sorted(learner.covariates)
        for problem in unless_covariate(f"learners.{role}", name, known)
    ]


def _names(stem: str, by: object, population: object) -> Iterable[str]:
    yield stem
    if isinstance(by, str):
        yield f"{stem}_by_{by}"
    if population is not None:
        yield f"{stem}_{population}"
    yield from (f"{stem}_{number}" for number in range(2, 10_000))


def _choose(keys: dict[str, Any], study: Study, cohort: Cohort) -> dict[str, Any]:
    """A part's name for each axis."""
    design = next(name for name in choices("design") if part("design", name).suits(cohort))
    given = {"design": design, "outcome": cohort.outcome(keys["outcome"]).type}
    choice: dict[str, Any] = {axis: keys.get(axis) for axis in AXES} | given
    if study.period:
        choice["adherence"] = choice["adherence"] or "sustained"
    elif choice["adherence"]:
        raise InputError("`adherence` needs the study's `period`. Add that, or remove `adherence`.")
    offered = alternatives(given | ({"adherence": "sustained"} if study.period else {}), "estimand")
    for axis, name in choice.items():
        if name is not None and (not isinstance(name, str) or name not in choices(axis)):
            # A near spelling of an estimand may be another question altogether.
            listed = f" Choose from {', '.join(offered if axis == 'estimand' else choices(axis))}."
            hint = did_you_mean(str(name), choices(axis)) * (axis != "estimand")
            raise InputError(f"There is no {axis} {name!r}.{hint or listed}")
    if not offered or choice["estimand"] not in (None, *offered):
        setting = f"a {str(choice['outcome']).replace('_', '-')} outcome" + " and a dose" * (
            not cohort.layout.arms
        )
        setting += " with `period`" * bool(study.period)
        remedy = f"Choose from {', '.join(offered)}." if offered else "Compare arms instead."
        asked = choice["estimand"] or "dose_response"
        raise InputError(f"The estimand {asked!r} is not available for {setting}. {remedy}")
    choice["estimand"] = choice["estimand"] or offered[0]
    choice["population"] = choice["population"] or (
        "treated" if choice["estimand"] == "att" else part("design", design).population
    )
    choice["interval"] = choice["interval"] or "wald"
    if choice["estimator"] is None:
        fused = {**choice, "estimator": "fusion", "borrowing": "protected", "interval": "wald"}
        suits = not part("estimand", choice["estimand"]).is_curve and not refusal(fused)
        suits &= not (keys.get("rules") or keys.get("grace", 1) != 1)
        choice["estimator"] = "fusion" if choice["borrowing"] or suits else "cv_tmle"
    if choice["estimator"] == "fusion":
        choice["borrowing"] = choice["borrowing"] or "protected"
    if keys.get("borrowing") and design != "trial":
        raise InputError("`borrowing` needs a randomised `trial` and external data. Remove `borrowing`.")
    if reason := refusal(choice, keys):
        raise InputError(reason)
    return choice


def _companions(declared: list[Analysis], cohort: Cohort) -> list[dict[str, Any]]:
    """Each companion once, and none that a declared analysis already is."""
    companions: list[dict[str, Any]] = []
    for analysis in declared:
        question = {key: getattr(analysis, key) for key in ("outcome", "estimand", "population", "by", "at")}
        question |= {
            key: getattr(analysis, key) for key in ("summary", "adherence", "grace", "rules", "history")
        }
        for changes in _beside(analysis, cohort):
            asked = question | changes
            others = [*(dict(other) for other in declared), *companions]
            if not any(_same_question(asked, other) for other in others):
                companions.append(_inherited(analysis) | asked | {"role": "companion"})
    companions.sort(key=lambda keys: keys["estimator"] == "unadjusted")
    return [_as_written(keys) for keys in companions]


def _beside(analysis: Analysis, cohort: Cohort) -> Iterator[dict[str, Any]]:
    for own in () if analysis.too_thin else analysis.parts:
        yield from own.companions(cohort)


def _same_question(question: dict[str, Any], other: dict[str, Any]) -> bool:
    return all(other[key] == value for key, value in question.items() if key != "at" or value)


def _inherited(analysis: Analysis) -> dict[str, Any]:
    return {key: getattr(analysis, key) for key in INHERITED}


def _as_written(keys: dict[str, Any]) -> dict[str, Any]:
    """Without the keys that are at their defaults, and with one subgroup variable as a name."""
    written = {
        key: value
        for key, value in keys.items()
        if key in AXES or value != Analysis.model_fields[key].get_default(call_default_factory=True)
    }
    return written | ({"by": written["by"][0]} if len(written.get("by", ())) == 1 else {})


def _negative_control(outcome: Outcome, study: Study, cohort: Cohort, earlier: list[Analysis]) -> Analysis:
    """The first analysis again, with a Wald interval, on its own scale if the control's outcome allows."""
    first = earlier[0]
    kept = {
        key: getattr(first, key)
        for key in (*first.method.kept_for_controls, *first.question.kept_for_controls)
    }
    keys = _inherited(first) | _as_written(kept) | {"outcome": outcome.name, "role": "negative_control"}
    for estimand in first.question.on_controls:
        # An estimator that is kept may not suit this outcome; the default always does.
        for attempt in (keys, {key: value for key, value in keys.items() if key != "estimator"}):
            try:
                control = _resolve(attempt | {"estimand": estimand}, study, cohort, earlier, set())
            except InputError as error:
                failure = error
                continue
            if control.question.is_ratio and outcome.margin is not None and outcome.margin <= 1:
                raise InputError(
                    f"The negative control {outcome.name!r} is judged as a ratio, as the first analysis is. "
                    "Give it a `margin` above 1, such as 1.25 for ratios from 0.8 to 1.25."
                )
            return control
    raise InputError(f"In the negative control {outcome.name!r}: {failure}")
