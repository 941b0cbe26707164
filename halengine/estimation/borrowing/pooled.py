"""Adaptive TMLE of a trial with external data (van der Laan, Qiu and van der Laan 2024).

The trial's conditional effect, averaged over everyone's covariates, is the effect found by pooling less the
part of it that is due to enrolment. Each is estimated in a HAL working model.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from pydantic import SerializeAsAny

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort, Population
from halengine.estimation.methods.effect_model import EffectModel, linear_terms_free
from halengine.estimation.targeting import Submodel
from halengine.estimation.weights import default_bound, truncated
from halengine.inference.estimate import Estimate
from halengine.inference.variance import Inference
from halengine.learners.problem import Problem
from halengine.nuisance.base import predictions
from halengine.nuisance.donor import Donor
from halengine.nuisance.external import (
    donor_propensity,
    enrolment_odds,
    outcome_needs,
    selection_needs,
)
from halengine.nuisance.knots import Knots, read_grid
from halengine.nuisance.regressions import OutcomeRegression, missingness_needs, with_arms
from halengine.nuisance.training import Training
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.analysis import Learners
from halengine.spec.learners import Hal

KNOTS = 3
LEAST_CHANCE = 1e-9
UNLIKE_TRIAL = 0.05
"""A row is unlike the trial's if its chance of enrolment is under this multiple of the trial's share."""


class PooledOutcome(OutcomeRegression):
    """The outcome given arm and covariates, whatever the source, had none been missing."""

    population: Population = "all"
    observance: dict[str, SerializeAsAny[Step]]

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {**super().needs(cohort), **self.observance}

    def problem(self, cohort: Cohort, inputs: Inputs, training: Training) -> Problem:
        weights = _observation_weights(cohort, inputs)[training.person]
        return replace(super().problem(cohort, inputs, training), weights=weights)


class PooledEffect(Step):
    """Gives `estimates`, the `bias_model` and a `summary`."""

    stage = "target"

    donor: Donor
    outcome: str
    may_drop_treatment: bool
    learners: Learners
    alpha: float
    seed: int

    def label(self, cohort: Cohort) -> str:
        return f"bias model of {self.outcome}" + ", selected" * self.may_drop_treatment

    def view(self, cohort: Cohort) -> Cohort:
        wanted = ["external", "arm", "weight", "cluster", "covariate.", "fold.", "probability."]
        return self.donor.beside_trial(cohort).select([*wanted, f"outcome.{self.outcome}"])

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        sides = {
            "observed.trial": missingness_needs(cohort, self.outcome, self.learners.missingness, self.seed),
            "observed.donor": outcome_needs(cohort, self.donor, self.outcome, self.learners, self.seed),
        }
        observance = {name: needs["observed"] for name, needs in sides.items() if "observed" in needs}
        outcome = PooledOutcome(
            donor=self.donor,
            outcome=self.outcome,
            observance=observance,
            learner=self.learners.outcome,
            seed=self.seed,
        )
        selection = selection_needs(self.donor, self.learners, self.seed)
        return {"outcome": outcome, "knots": Knots(population="all"), **observance, **selection}

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        in_trial, outside = self._chances(cohort, inputs)
        propensity = in_trial + outside
        expected, (X, features) = predictions(inputs["outcome"]), cohort.whole_design
        y, weights = cohort.y(self.outcome), _observation_weights(cohort, inputs)
        problem = Problem(
            X, features, y, "squared", cohort.unseeded_folds, weights, grid=read_grid(inputs["knots"])
        )
        pooled = _pooled_effect(cohort, problem, expected, propensity)
        bias, model = self._bias(cohort, problem, expected, propensity, in_trial / propensity)
        control, treated = cohort.layout.arms
        effect = Estimate(
            (f"{treated} vs {control}",),
            np.array([pooled.mean() - bias.mean()]),
            (pooled - bias - cohort.weights * (pooled.mean() - bias.mean()))[:, None],
            limits=(-1.0, 1.0) if cohort.outcome(self.outcome).type == "binary" else (-np.inf, np.inf),
        )
        inference = Inference.of(cohort, self.alpha, self.seed)
        unlike = in_trial.sum(axis=1) < UNLIKE_TRIAL * cohort.rows_of("primary").mean()
        summary = {
            "pooled": pooled.mean(),
            "bias": bias.mean(),
            "unlike_trial": np.mean(cohort.weights * unlike),
        }
        return {
            "estimates": inference.table(effect),
            "bias_model": model.working.relaxed.tables()["terms"][["term", "coefficient", "size"]],
            "summary": pd.DataFrame([summary]),
        }

    def _chances(self, cohort: Cohort, inputs: Inputs) -> tuple[Floats, Floats]:
        """Given the covariates, the chance of being in each arm of the trial, and in each arm outside it."""
        odds, randomised = (
            enrolment_odds(cohort, predictions(inputs["enrolment"]))[:, None],
            cohort.restrict("primary").known_propensity,
        )
        assert randomised is not None
        outside = donor_propensity(cohort, self.donor, inputs)
        return odds / (1 + odds) * randomised[0], np.maximum(outside / (1 + odds), LEAST_CHANCE)

    def _bias(
        self, cohort: Cohort, problem: Problem, expected: Floats, propensity: Floats, enrolment: Floats
    ) -> tuple[Floats, EffectModel]:
        """Scores whose mean is what enrolment adds to the pooled effect, and the model of its effect."""
        own, enrolled = (np.arange(len(cohort)), cohort.arm), cohort.rows_of("primary").astype(float)
        shared = np.isin(cohort.arm, self.donor.arms)
        X, features = with_arms(cohort, cohort.arm, whole=True)
        if self.may_drop_treatment:
            features = tuple(replace(feature, unpenalized=False) for feature in features)
        residuals = replace(problem, X=X, features=features, y=problem.y - expected[own])
        rows = shared & ~np.isnan(problem.y)
        model = EffectModel.learn(residuals, enrolled - enrolment[own], rows, _bias_basis(cohort), 1)

        designs = [with_arms(cohort, np.full(len(cohort), arm), whole=True)[0] for arm in range(2)]
        signs = np.array([1.0, -1.0]) * np.isin([0, 1], self.donor.arms)
        effects = np.column_stack([model.working.relaxed.predict(design) for design in designs]) * signs
        clever = -effects / propensity
        submodel = Submodel("logistic", margin=LEAST_CHANCE)
        step = submodel.fit(enrolled, enrolment[own], cohort.weights * shared, clever[own])
        enrolment = submodel.move(enrolment, step, clever)
        shares = cohort.weights[:, None] * (1 - enrolment)
        scores = np.sum(shares * effects, axis=1) + cohort.weights * clever[own] * (enrolled - enrolment[own])
        fitting = sum(model.influence_of_mean(designs[a], signs[a] * shares[:, a]) for a in self.donor.arms)
        return scores + fitting - np.mean(fitting), model


def _pooled_effect(cohort: Cohort, problem: Problem, expected: Floats, propensity: Floats) -> Floats:
    """Scores whose mean is the effect found by ignoring the source."""
    without_arm = np.sum(propensity * expected, axis=1)
    residuals = replace(problem, features=linear_terms_free(problem.features), y=problem.y - without_arm)
    model = EffectModel.learn(residuals, cohort.arm - propensity[:, 1], ~np.isnan(problem.y))
    fitting = model.influence_of_mean(problem.X, cohort.weights)
    return cohort.weights * model.fit.predict(problem.X) + fitting - fitting.mean()


def _bias_basis(cohort: Cohort) -> Hal:
    """Each covariate's splines, and their products with the treatment."""
    pairs = {(cohort.layout.treatment, feature.covariate): None for feature in cohort.whole_design[1]}
    return Hal(order=1, max_degree=2, knots=(KNOTS, KNOTS), interactions=tuple(pairs))


def _observation_weights(cohort: Cohort, inputs: Inputs) -> Floats:
    """Sampling weights over the chance that the outcome is observed, which each side has its own fit of."""
    chance = np.ones(len(cohort))
    for name, rows in (("trial", cohort.rows_of("primary")), ("donor", cohort.rows_of("external"))):
        if tables := inputs.get(f"observed.{name}"):
            chance[rows] = predictions(tables)[np.flatnonzero(rows), cohort.arm[rows]]
    return cohort.weights / truncated(chance, default_bound(cohort.restrict("primary")))
