"""From the analyses as written to estimators with every default settled."""

from collections.abc import Iterable
from typing import Any

from halengine.cohort.cohort import Cohort
from halengine.errors import InputError, did_you_mean, refuse
from halengine.estimators.base import Estimator, unless_covariate
from halengine.estimators.registry import ESTIMATORS
from halengine.spec.study import Study


def resolve_analyses(study: Study, cohort: Cohort) -> tuple[Estimator, ...]:
    """The declared analyses, then their companions, then the negative controls."""
    declared: list[Estimator] = []
    problems: list[str] = []
    for index, keys in enumerate(study.analyses or [{}]):
        try:
            for outcome in _outcomes_of(keys, study):
                written = {"role": "secondary" if declared else "primary", **keys, "outcome": outcome}
                if "name" in keys and "outcome" not in keys and len(study.outcome) > 1:
                    written["name"] = f"{keys['name']}_{outcome}"
                declared.append(_resolve(written, study, cohort, declared, _given_names(study)))
        except InputError as error:
            problems.append(f"analyses[{index + 1}]: {error}" if study.analyses else str(error))
    refuse(problems)
    analyses = list(declared)
    for keys in [*_companions(declared, cohort), *_negative_controls(study, declared)]:
        try:
            analyses.append(_resolve(keys, study, cohort, analyses, set()))
        except InputError as error:
            added = f"the {keys['role'].replace('_', ' ')} for {keys['outcome']!r}"
            raise InputError(f"In {added}: {error}") from None
    return tuple(analyses)


def _given_names(study: Study) -> set[str]:
    return {str(keys["name"]) for keys in study.analyses if "name" in keys}


def _outcomes_of(keys: dict[str, Any], study: Study) -> list[str]:
    names = [outcome.name for outcome in study.outcome]
    if "outcome" not in keys:
        return names
    if keys["outcome"] not in names:
        hint = did_you_mean(str(keys["outcome"]), names) or f" Its outcomes: {', '.join(names)}."
        raise InputError(f"The study has no outcome named {keys['outcome']!r}.{hint}")
    return [keys["outcome"]]


def _resolve(
    keys: dict[str, Any], study: Study, cohort: Cohort, earlier: list[Estimator], reserved: set[str]
) -> Estimator:
    kind, estimator, estimand = _choose(keys, study, cohort)
    taken = {analysis.name for analysis in earlier}
    if str(keys.get("name")) in taken:
        raise InputError(f"Two analyses are named {keys['name']!r}. Give each its own name.")
    stem = "_".join([estimand, estimator, *([keys["outcome"]] if len(study.outcomes) > 1 else [])])
    name = next(n for n in _names(stem, keys.get("by")) if n not in taken and n not in reserved)
    inherited = {"name": name, "alpha": study.alpha, "seed": study.seed, "planned_size": study.planned_size}
    learners = keys.get("learners", {})
    if isinstance(learners, dict):
        learners = dict(study.learners) | learners
    analysis = kind.parse(
        inherited | keys | {"estimator": estimator, "estimand": estimand, "learners": learners}
    )
    refuse([*_unknown_covariates(analysis, study), *analysis.problems(cohort)])
    return analysis


def _unknown_covariates(analysis: Estimator, study: Study) -> list[str]:
    known = [*study.covariates, study.treatment.column]
    return [
        problem
        for role, learner in analysis.learners
        for name in sorted(learner.covariates)
        for problem in unless_covariate(f"learners.{role}", name, known)
    ]


def _names(stem: str, by: object) -> Iterable[str]:
    yield stem
    if isinstance(by, str):
        yield f"{stem}_by_{by}"
    yield from (f"{stem}_{number}" for number in range(2, 10_000))


def _choose(keys: dict[str, Any], study: Study, cohort: Cohort) -> tuple[type[Estimator], str, str]:
    """The class that answers this question, with the estimator's and the estimand's names."""
    estimand = keys.get("estimand", "dose_response" if study.treatment.type == "dose" else "ate")
    estimator = keys.get("estimator")
    for key, value in (("estimand", estimand), ("estimator", estimator)):
        known = _all_choices(ESTIMATORS, key)
        if value is not None and value not in known:
            hint = did_you_mean(str(value), known) or f" Choose from {', '.join(known)}."
            raise InputError(f"There is no {key} {value!r}.{hint}")
    outcome_type = cohort.outcome(keys["outcome"]).type
    able = [
        k for k in ESTIMATORS if k.treatment_type == study.treatment.type and outcome_type in k.outcome_types
    ]
    setting = f"a {str(outcome_type).replace('_', '-')} outcome" + (
        " and a dose" if not cohort.layout.arms else ""
    )
    offered = [kind for kind in able if estimand in kind.choices("estimand")]
    if not offered:
        remedy = (
            f"Choose from {', '.join(_all_choices(able, 'estimand'))}." if able else "Compare arms instead."
        )
        raise InputError(f"The estimand {estimand!r} is not available for {setting}. {remedy}")
    names = _all_choices(offered, "estimator")
    if estimator in ("fusion", "trial_only") and not study.trial:
        raise InputError(
            f"{estimator!r} needs the study's `trial` key. Name the randomised source, or use 'cv_tmle'."
        )
    if estimator is None:
        estimator = "fusion" if study.trial and "fusion" in names else names[0]
    named = [kind for kind in offered if estimator in kind.choices("estimator")]
    if not named:
        raise InputError(
            f"The estimator {estimator!r} does not give {estimand!r} for {setting}. "
            f"Choose from {', '.join(names)}."
        )
    # One name may cover several classes, told apart by a further key such as `borrowing`.
    return next((kind for kind in named if kind.suits(keys)), named[0]), estimator, estimand


def _all_choices(kinds: Iterable[type[Estimator]], key: str) -> list[str]:
    return list(dict.fromkeys(choice for kind in kinds for choice in kind.choices(key)))


def _companions(declared: list[Estimator], cohort: Cohort) -> list[dict[str, Any]]:
    """Each companion once, and none that a declared analysis already is."""
    companions: list[dict[str, Any]] = []
    for analysis in declared:
        for keys in analysis.companions(cohort):
            question = {"outcome": analysis.outcome, "estimand": analysis.estimand, **keys}
            asked = [*(dict(other) for other in declared), *companions]
            if not any(_same_question(question, other) for other in asked):
                inherited = {"learners": analysis.learners, "alpha": analysis.alpha, "seed": analysis.seed}
                companions.append(question | inherited | {"role": "companion"})
    return sorted(companions, key=lambda keys: keys["estimator"] == "unadjusted")


def _same_question(question: dict[str, Any], other: dict[str, Any]) -> bool:
    return all(other.get(key) == value for key, value in {"by": None, **question}.items())


def _negative_controls(study: Study, declared: list[Estimator]) -> list[dict[str, Any]]:
    """The first analysis again, as a difference, on each negative control."""
    return [
        {**declared[0].as_negative_control(), "outcome": outcome.name, "role": "negative_control"}
        for outcome in study.negative_control
    ]
