"""The trial's outcome regression, helped by what each donor predicts for the trial's patients."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from pydantic import SerializeAsAny
from scipy.special import logit

from halengine.arrays import Floats, Ints, Tables
from halengine.cohort.cohort import Cohort
from halengine.estimation.borrowing.fits import OfDonor
from halengine.learners.hazards import PERIOD
from halengine.learners.problem import Feature
from halengine.nuisance.base import Stack, Training, predictions
from halengine.nuisance.hazard import Hazard
from halengine.nuisance.regressions import ArmRegression, OutcomeRegression
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.learners import Hal


class Scored(ArmRegression):
    """A regression with each donor's prognostic score as an unpenalised term (Schuler et al. 2022).

    It is averaged with the regression that has no scores and the one that has nothing else, in the
    proportions of least held-out loss. So a perfect score is not diluted, and a useless one costs little.
    """

    plain: SerializeAsAny[ArmRegression]
    scores: tuple[SerializeAsAny[OfDonor], ...]
    scores_alone: bool = False
    """Leave out the covariates."""

    def subject(self, cohort: Cohort) -> str:
        return f"{self.plain.subject(cohort)} with external scores{' alone' * self.scores_alone}"

    def reads(self) -> Sequence[str]:
        return [*self.plain.reads(), "probability."]

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        needs = {**super().needs(cohort), **{f"score.{index}": fit for index, fit in enumerate(self.scores)}}
        if self.scores_alone or self.member is not None:
            return needs
        alone = self.model_copy(update={"scores_alone": True, "learner": Hal()})
        return needs | {"plain": self.plain, "alone": alone}

    def design(self, cohort: Cohort, inputs: Inputs, arm: Ints) -> tuple[Floats, tuple[Feature, ...]]:
        X, features = super().design(cohort.select(["arm"]) if self.scores_alone else cohort, inputs, arm)
        columns = [
            self._score(cohort, fit, inputs[f"score.{index}"]) for index, fit in enumerate(self.scores)
        ]
        named = (
            Feature(f"score from {fit.donor.name}", unpenalized=True, splines=False) for fit in self.scores
        )
        return np.column_stack([X, *columns]), (*features, *named)

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        own = super().compute(cohort, inputs)
        if "plain" not in inputs:
            return own
        members, training = [inputs["plain"], own, inputs["alone"]], self.training(cohort, inputs)
        held_out = [_held_out(cohort, training, tables) for tables in members]
        stack = Stack.learn(members, held_out, training, cohort, "convex")
        listed = {
            "member": ["covariates", "covariates and external scores", "external scores"],
            "learner": [tables["fits"]["learner"].iloc[0] for tables in members],
            "cv_risk": stack.member_risks,
            "weight": stack.shares,
            "fit": f"{self.plain.subject(cohort)}, protected",
        }
        return own | {
            "row_predictions": stack.predictions,
            "ensemble": pd.concat([own.get("ensemble"), pd.DataFrame(listed)], ignore_index=True),
        }

    def _score(self, trial: Cohort, fit: OfDonor, tables: Tables) -> Floats:
        """The donor's prediction on the link scale, averaged over its arms and any periods."""
        predicted = _by_arm(trial, predictions(tables, "full")[: len(trial)])[:, fit.donor.arms]
        if trial.outcome(self.outcome).type != "continuous":
            predicted = logit(np.clip(predicted, 1e-4, 1 - 1e-4))
        # An error in an arm's prediction costs in inverse proportion to that arm's share of the trial.
        assert trial.known_propensity is not None
        return np.average(
            predicted.mean(axis=2), axis=1, weights=1 / trial.known_propensity[:, fit.donor.arms]
        )


class ScoredOutcome(Scored, OutcomeRegression):
    pass


class ScoredHazard(Scored, Hazard):
    pass


def with_scores(plain: Step, scores: Sequence[Step]) -> Scored:
    """The trial's regression or event hazard `plain`, given the same fit of each donor."""
    kind = ScoredHazard if isinstance(plain, Hazard) else ScoredOutcome
    return kind.model_validate({**dict(plain), "plain": plain, "scores": scores})


def _by_arm(trial: Cohort, predicted: Floats) -> Floats:
    """Rows by arms by periods, of which a measured outcome has one."""
    return predicted.reshape(len(trial), len(trial.layout.arms), -1)


def _held_out(trial: Cohort, training: Training, tables: Tables) -> Floats:
    """A fit's held-out prediction for each training row."""
    period = training.X[:, -1].astype(int) if training.features[-1] == PERIOD else 0
    return _by_arm(trial, predictions(tables))[training.person, trial.arm[training.person], period]
