"""A simulation as a plan: batches of replicates, then their summary."""

from typing import TypeVar

import numpy as np

from halengine.cohort.cohort import Cohort
from halengine.errors import InputError, did_you_mean
from halengine.estimation.analysis import Analysis
from halengine.estimation.resolve import resolve_analyses
from halengine.pipeline.plan import Plan, schedule
from halengine.simulation.model import OutcomeModel
from halengine.simulation.replicates import draw_cohorts, with_folds
from halengine.simulation.summary import Summary
from halengine.spec.simulation import Simulation
from halengine.spec.study import Outcome, Study

DRAWS_CHECKED = 20
REPLICATED_KEYS = (
    "treatment",
    "covariates",
    "cluster",
    "trial",
    "design",
    "target",
    "learners",
    "folds",
    "repeats",
    "seed",
)

AnyStudy = TypeVar("AnyStudy", bound=Study)


def blinded(study: AnyStudy) -> AnyStudy:
    """The study with no outcomes. Read its data with this, and no outcome column is touched or needed."""
    _simulated_outcome(study, _settings(study))
    return study.model_copy(update={"outcome": (), "negative_control": ()})


def plan_simulation(study: Study, cohort: Cohort) -> Plan:
    """Check the simulation against the cohort, which was built from `blinded(study)`, and list its work."""
    settings = _settings(study)
    outcome = _simulated_outcome(study, settings)
    has_external = study.design or (cohort.rows_of("external").any() and not study.target)
    if not has_external and (any(settings.biases) or settings.external_shift):
        raise InputError("simulation: `biases` and `external_shift` need external data. Remove them.")
    if settings.cluster_sd and cohort.clusters is None:
        raise InputError("simulation: `cluster_sd` needs the study's `cluster`. Declare it, or remove this.")
    # The count is left out of the batches' keys, so that raising it keeps the replicates already run.
    counted = settings.model_copy(update={"replicates": 2})
    replicated = Study(
        outcome=(outcome,), simulation=counted, **{key: getattr(study, key) for key in REPLICATED_KEYS}
    )
    analyses = _resolve(study, replicated, OutcomeModel(settings, outcome, cohort))
    # As companions, they skip the sensitivity analyses, which no one would read.
    simulated = tuple(a.model_copy(update={"role": "companion"}) for a in analyses if not a.question.is_curve)
    if not simulated:
        raise InputError("simulation: curves are not simulated. Add an analysis that compares the arms.")
    skipped = tuple(analysis.name for analysis in analyses if analysis.question.is_curve)
    summary = Summary(study=replicated, analyses=simulated, replicates=settings.replicates, skipped=skipped)
    return Plan(study, analyses, schedule([summary], cohort))


def _settings(study: Study) -> Simulation:
    if study.simulation is None:
        raise InputError(
            "The study has no `simulation` table. Add one with the `effects` to try, and the outcome's `sd` "
            "or its `risk` under control."
        )
    if study.treatment.type == "dose":
        raise InputError("simulation: a dose cannot be simulated. Compare arms instead.")
    return study.simulation


def _simulated_outcome(study: Study, settings: Simulation) -> Outcome:
    """The outcome, with the type that the simulation implies: its values are not there to tell."""
    outcomes = {outcome.name: outcome for outcome in study.outcome}
    name = settings.outcome or study.outcome[0].name
    if name not in outcomes:
        hint = did_you_mean(name, outcomes) or f" Its outcomes: {', '.join(outcomes)}."
        raise InputError(f"simulation: the study has no outcome named {name!r}.{hint}")
    outcome = outcomes[name]
    is_event, is_count = (
        outcome.event is not None or outcome.type == "binary",
        outcome.exposure or outcome.type == "count",
    )
    given = "risk" if settings.risk else "rate" if settings.rate else "sd"
    wanted = "risk" if is_event else "rate" if is_count else "sd" if outcome.type or outcome.bounds else given
    if wanted != given:
        raise InputError(f"simulation: the outcome {name!r} takes `{wanted}`, not `{given}`. Replace it.")
    if bool(settings.competing_risk) != bool(outcome.competing):
        raise InputError(
            "simulation: `competing_risk` and the outcome's `competing` go together. Give both, or neither."
        )
    kind = {"sd": "continuous", "rate": "count", "risk": "time_to_event" if outcome.time else "binary"}[given]
    # Normal noise knows no bounds.
    return outcome.model_copy(update={"type": kind, "bounds": None})


def _resolve(study: Study, replicated: Study, model: OutcomeModel) -> tuple[Analysis, ...]:
    """The outcome's analyses, settled on a draw. One may be unlucky, so only a run of refusals counts."""
    name = model.outcome.name
    analyses = tuple(keys for keys in study.analyses if keys.get("outcome", name) == name)
    if study.analyses and not analyses:
        raise InputError(f"simulation: no analysis is of the outcome {name!r}. Name another with `outcome`.")
    narrowed = study.model_copy(
        update={"outcome": replicated.outcome, "negative_control": (), "analyses": analyses}
    )
    predictors = [model.predictors(model.scenarios[0], biased=True)]
    real_arms = np.eye(len(model.cohort.layout.arms))[model.cohort.arm]
    for draw in range(DRAWS_CHECKED):
        (drawn,) = draw_cohorts(model, predictors, real_arms, (study.seed, draw))
        try:
            return resolve_analyses(narrowed, with_folds(replicated, drawn))
        except InputError as error:
            refusal = error
    raise refusal
