"""The trial's outcome regression, helped by what each donor predicts for the trial's patients."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from pydantic import SerializeAsAny
from scipy.special import logit

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort
from halengine.learners.hazards import PERIOD
from halengine.learners.problem import Feature
from halengine.nuisance.base import Nuisance, Stack, predictions
from halengine.nuisance.training import Training
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.base import Settings
from halengine.spec.learners import Hal


class PrognosticScores(Settings):
    """Each donor's prediction, as an unpenalised term of the trial's regression (Schuler et al. 2022)."""

    fits: tuple[SerializeAsAny[Nuisance], ...]
    """The same regression, on each donor's rows."""
    alone: bool = False
    """Leave out the covariates."""

    @property
    def words(self) -> str:
        return " with external scores" + " alone" * self.alone

    @property
    def donors_fits(self) -> dict[str, Step]:
        return {f"score.{index}": fit for index, fit in enumerate(self.fits)}

    def needs(self, regression: Nuisance) -> Mapping[str, Step]:
        needs = self.donors_fits
        if self.alone or regression.member is not None:
            return needs
        alone = {"scores": self.model_copy(update={"alone": True}), "learner": Hal()}
        return needs | {
            "plain": regression.model_copy(update={"scores": None}),
            "alone": regression.model_copy(update=alone),
        }

    def columns(self, trial: Cohort, outcome: str, inputs: Inputs) -> tuple[list[Floats], list[Feature]]:
        """Each donor's prediction on the link scale, averaged over its arms and any periods."""
        assert trial.known_propensity is not None
        columns, features = [], []
        for index, fit in enumerate(self.fits):
            assert fit.donor is not None
            predicted = _by_arm(trial, predictions(inputs[f"score.{index}"], "full")[: len(trial)])[
                :, fit.donor.arms
            ]
            if trial.outcome(outcome).type != "continuous":
                predicted = logit(np.clip(predicted, 1e-4, 1 - 1e-4))
            # An error in an arm's prediction costs in inverse proportion to that arm's share of the trial.
            weights = 1 / trial.known_propensity[:, fit.donor.arms]
            columns.append(np.average(predicted.mean(axis=2), axis=1, weights=weights))
            features.append(Feature(f"score from {fit.donor.name}", unpenalized=True, splines=False))
        return columns, features


def averaged(regression: Nuisance, cohort: Cohort, inputs: Inputs, own: Tables) -> Tables:
    """The regression with scores, averaged with the one that has none and the one that has nothing else.

    The proportions are those of least held-out loss. So a perfect score is not diluted, and a useless one
    costs little.
    """
    members, training = [inputs["plain"], own, inputs["alone"]], regression.training(cohort, inputs)
    held_out = [_held_out(cohort, training, tables) for tables in members]
    stack = Stack.learn(members, held_out, training, cohort, "convex")
    listed = {
        "member": ["covariates", "covariates and external scores", "external scores"],
        "learner": [tables["fits"]["learner"].iloc[0] for tables in members],
        "cv_risk": stack.member_risks,
        "weight": stack.shares,
        "fit": f"{regression.subject(cohort)}, protected",
    }
    ensemble = pd.concat([own.get("ensemble"), pd.DataFrame(listed)], ignore_index=True)
    return own | {"row_predictions": stack.predictions, "ensemble": ensemble}


def _by_arm(trial: Cohort, predicted: Floats) -> Floats:
    """Rows by arms by periods, of which a measured outcome has one."""
    return predicted.reshape(len(trial), len(trial.layout.arms), -1)


def _held_out(trial: Cohort, training: Training, tables: Tables) -> Floats:
    """A fit's held-out prediction for each training row."""
    period = training.X[:, -1].astype(int) if training.features[-1] == PERIOD else 0
    return _by_arm(trial, predictions(tables))[training.person, trial.arm[training.person], period]
