"""A donor's arm means, standardised to the trial's covariates by TMLE (Rudolph and van der Laan 2017)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort
from halengine.estimation.overlap import MOST_EXTRAPOLATED, describe_group
from halengine.estimation.sample import Sample
from halengine.estimation.weights import (
    Chances,
    Group,
    Weights,
    default_bound,
    effective_size,
    seen_under_each_arm,
)
from halengine.inference.estimate import Estimate, Scale, contrast
from halengine.inference.variance import few_events_variance
from halengine.inference.working_model import LEAST_UNLEVERAGED
from halengine.nuisance.base import predictions
from halengine.nuisance.donor import Donor
from halengine.nuisance.external import (
    donor_propensity,
    enrolment_odds,
    outcome_needs,
    selection_needs,
)
from halengine.pipeline.steps import Inputs, Step

LEAST_CAP = 20
"""No weight is cut below this multiple of its arm's average."""
RIDGE_ROWS = 30
"""The update's slopes are shrunk as if by this many rows with no residual, which steadies a small donor."""
LEAST_UNCENSORED = 0.05
"""The truncation bound for a donor's chance of staying uncensored, relative to the average."""


class Transport(Step):
    """Gives what `Standardised.read` takes. The donor's rows leave only their covariance behind."""

    stage = "target"

    donor: Donor
    analysis: Any
    """The trial's `Analysis` of the same means."""

    @property
    def outcome(self) -> str:
        return self.analysis.outcome

    def label(self, cohort: Cohort) -> str:
        return f"standardise {self.outcome} ({self.donor.name})"

    def view(self, cohort: Cohort) -> Cohort:
        wanted = ["external", "arm", "weight", "cluster", "covariate."]
        outcome = [f"outcome.{self.outcome}", f"event.{self.outcome}"]
        return self.donor.beside_trial(cohort).select([*wanted, *outcome])

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {
            **outcome_needs(cohort, self.donor, self.outcome, self.analysis.learners, self.analysis.seed),
            **selection_needs(self.donor, self.analysis.learners, self.analysis.seed),
        }

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        trial, external = cohort.restrict("primary"), cohort.restrict("external")
        size, arms = len(trial), list(self.donor.arms)
        expected, y = self._outcomes(cohort, inputs)
        seen = (external.arm[:, None] == arms) & ~np.isnan(y[size:, None])
        reach, shortfall = self._reach(cohort, inputs, seen.sum(axis=0))
        extrapolated = trial.weights @ shortfall / size
        weights = seen * reach[size:] * external.weights[:, None]
        X, y = _standardised_design(cohort), np.nan_to_num(y[size:])
        parts = [_target(X, y, expected[:, k], weights[:, k], trial.weights) for k in range(len(arms))]
        fitted, residuals = (np.column_stack(part) for part in zip(*parts, strict=True))
        means, sizes = trial.weights @ fitted / size, effective_size(weights)
        influence = trial.weights[:, None] * (fitted - means)
        inference = self.analysis.inference(Cohort(external.frame.assign(external=False), external.layout))
        covariance = inference.covariance(residuals)
        if self.analysis.kind.event_size(cohort) and self.analysis.question.summary == "mean":
            means = np.clip(means, 0, 1)
            covariance += np.diag(few_events_variance(np.round(np.minimum(means, 1 - means) * sizes), sizes))
        summary = {
            "source": self.donor.name,
            "arm": arms,
            "mean": means,
            "rows": np.bincount(external.arm)[arms],
            "effective_size": sizes,
            "extrapolated": extrapolated,
            "whom": [
                describe_group(trial, lacking > 0, trial.weights > 0) if share > MOST_EXTRAPOLATED else ""
                for lacking, share in zip(shortfall.T, extrapolated, strict=True)
            ],
            "degrees_of_freedom": float(inference.degrees_of_freedom),
        }
        names = [str(arm) for arm in arms]
        return {
            "arms": pd.DataFrame(summary),
            "fits": pd.concat([tables["fits"][["fit", "converged"]] for tables in inputs.values()]),
            "covariance": pd.DataFrame(covariance, columns=names),
            "row_influence": pd.DataFrame(influence, columns=names),
        }

    def _outcomes(self, cohort: Cohort, inputs: Inputs) -> tuple[Floats, Floats]:
        """The regression under each of the donor's arms, and the outcome or what stands for it."""
        seen = seen_under_each_arm(cohort, self.outcome) & cohort.rows_of("external")[:, None]
        weights = Weights(
            Chances.ignored(cohort, seen, LEAST_UNCENSORED), Group(cohort.rows_of("all"), self.donor.arms)
        )
        return self.analysis.kind.pseudo_outcomes(Sample.read(self.analysis, cohort, inputs), weights)

    def _reach(self, cohort: Cohort, inputs: Inputs, counts: Floats) -> tuple[Floats, Floats]:
        """The trial patients that a row seen in each arm stands for, and the part of each that none does."""
        trial, chance = cohort.restrict("primary"), donor_propensity(cohort, self.donor, inputs)
        if "observed" in inputs:
            chance *= predictions(inputs["observed"])
        reach = enrolment_odds(cohort, predictions(inputs["enrolment"]))[:, None] / np.maximum(
            chance[:, self.donor.arms], 1e-12
        )
        capped = np.minimum(reach, np.maximum(1 / default_bound(trial), LEAST_CAP * len(trial) / counts))
        return capped, (1 - capped / reach)[: len(trial)]


def _standardised_design(cohort: Cohort) -> Floats:
    """A constant, then the covariates in standard deviations."""
    W = cohort.whole_design.X
    W = W - np.average(W, axis=0, weights=cohort.weights)
    spread = np.sqrt(np.average(W**2, axis=0, weights=cohort.weights))
    return np.column_stack([np.ones(len(W)), W / np.where(spread > 0, spread, 1)])


def _target(
    X: Floats, y: Floats, initial: Floats, weights: Floats, trial_weights: Floats
) -> tuple[Floats, Floats]:
    """One arm's targeted predictions for the trial's rows, and the influence of the donor's rows.

    The update has a slope for each covariate as well as a constant. A small trial's model of enrolment is
    heavily shrunk, so its weights alone would leave part of the covariates' shift, and a bias, behind.
    """
    size, shares = len(trial_weights), weights / weights.sum()
    in_trial, outside = X[:size], X[size:]
    ridge = np.append(0.0, np.full(X.shape[1] - 1, RIDGE_ROWS * (shares @ shares)))
    solved = outside @ np.linalg.inv((outside.T * shares) @ outside + np.diag(ridge))
    slopes = (shares * (y - initial[size:])) @ solved
    leverage = shares * np.einsum("ij,ij->i", solved, outside)
    calibrated = len(y) * shares * (solved @ (trial_weights @ in_trial / size))
    residuals = (y - initial[size:] - outside @ slopes) / np.maximum(1 - leverage, LEAST_UNLEVERAGED)
    return initial[:size] + in_trial @ slopes, calibrated * residuals


@dataclass(frozen=True)
class Standardised:
    """A donor's arm means in the trial population. Their error has two independent parts."""

    arms: pd.DataFrame
    influence: Floats
    """The part due to the trial's covariates: trial rows by the donor's arms."""
    covariance: Floats
    """The part due to the donor's outcomes."""

    @classmethod
    def read(cls, tables: Tables) -> Self:
        return cls(tables["arms"], tables["row_influence"].to_numpy(), tables["covariance"].to_numpy())

    @property
    def source(self) -> str:
        return self.arms["source"].iloc[0]

    @property
    def degrees_of_freedom(self) -> float:
        return self.arms["degrees_of_freedom"].iloc[0]

    def effect(self, trial_means: Estimate, scale: Scale) -> Estimate:
        """The contrasts, with the trial's mean for each arm that the donor lacks."""
        arms = self.arms["arm"].to_numpy()
        values, influence = trial_means.values.copy(), trial_means.influence.copy()
        covariance = np.zeros((len(values), len(values)))
        values[arms], influence[:, arms] = self.arms["mean"], self.influence
        covariance[np.ix_(arms, arms)] = self.covariance
        return contrast(
            replace(trial_means, values=values, influence=influence, added={"external": covariance}), scale
        )
