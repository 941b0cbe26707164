"""A donor's arm means, standardised to the trial's covariates by TMLE (Rudolph and van der Laan 2017)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort
from halengine.estimators.fusion.donors import Donor
from halengine.estimators.fusion.fits import donor_propensity, enrolment_odds, outcome_needs, selection_needs
from halengine.estimators.point.sample import default_bound, effective_size
from halengine.estimators.survival import conditional_means
from halengine.inference import Estimate, Inference, contrast
from halengine.nuisance.base import predictions
from halengine.spec.analysis import Learners
from halengine.steps import Inputs, Step
from halengine.targeting import Submodel

LEAST_CAP = 20
"""No weight is cut below this multiple of its arm's average."""


class Transport(Step):
    """Gives what `Standardised.read` takes. The donor's rows leave only their covariance behind."""

    stage = "target"

    donor: Donor
    outcome: str
    rmst: bool
    learners: Learners
    seed: int

    def label(self, cohort: Cohort) -> str:
        return f"standardise {self.outcome} ({self.donor.name})"

    def view(self, cohort: Cohort) -> Cohort:
        outcome = [f"outcome.{self.outcome}", f"event.{self.outcome}"]
        return self.donor.beside_trial(cohort).select(["external", "arm", "weight", "cluster", *outcome])

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {
            **outcome_needs(cohort, self.donor, self.outcome, self.learners, self.seed),
            **selection_needs(self.donor, self.learners, self.seed),
        }

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        trial, external = cohort.restrict("primary"), cohort.restrict("external")
        size, arms = len(trial), list(self.donor.arms)
        expected, y = self._outcomes(cohort, inputs)
        seen = (external.arm[:, None] == arms) & ~np.isnan(y[size:, None])
        reach, extrapolated = self._reach(cohort, inputs, seen.sum(axis=0))
        weights = seen * reach[size:] * external.weights[:, None]
        weights /= weights.mean(axis=0)
        expected, y = self._targeted(cohort, expected[:, arms], np.nan_to_num(y), weights), np.nan_to_num(y)
        means = trial.weights @ expected[:size] / size
        inference = Inference.of(external, alpha=0.05, seed=self.seed)
        residuals, sizes = weights * (y[size:, None] - expected[size:]), effective_size(weights)
        covariance = inference.covariance(residuals)
        if cohort.outcome(self.outcome).type != "continuous" and not self.rmst:
            rarer = np.round(np.minimum(means, 1 - means) * sizes)
            risks = inference.allow_for_few_events(Estimate((), means, residuals, covariance), rarer, sizes)
            covariance = np.asarray(risks.floor)
        summary = {
            "source": self.donor.name,
            "arm": arms,
            "mean": means,
            "rows": np.bincount(external.arm)[arms],
            "effective_size": sizes,
            "extrapolated": extrapolated,
            "degrees_of_freedom": float(inference.degrees_of_freedom),
        }
        names = [str(arm) for arm in arms]
        return {
            "arms": pd.DataFrame(summary),
            "fits": pd.concat([tables["fits"][["fit", "converged"]] for tables in inputs.values()]),
            "covariance": pd.DataFrame(covariance, columns=names),
            "row_influence": pd.DataFrame(trial.weights[:, None] * (expected[:size] - means), columns=names),
        }

    def _outcomes(self, cohort: Cohort, inputs: Inputs) -> tuple[Floats, Floats]:
        """The regression under each arm, and the outcome or, for censored times, a pseudo-outcome."""
        if cohort.outcome(self.outcome).type != "time_to_event":
            return predictions(inputs["outcome"]), cohort.y(self.outcome)
        estimand = "rmst" if self.rmst else "ate"
        expected, residual = conditional_means(cohort, inputs, self.outcome, estimand, "external")
        return expected, expected[np.arange(len(cohort)), cohort.arm] + residual

    def _reach(self, cohort: Cohort, inputs: Inputs, counts: Floats) -> tuple[Floats, Floats]:
        """The trial patients that a row seen in each arm stands for, and the share that none stands for."""
        trial, chance = cohort.restrict("primary"), donor_propensity(cohort, self.donor, inputs)
        if "observed" in inputs:
            chance *= predictions(inputs["observed"])
        reach = enrolment_odds(cohort, inputs)[:, None] / np.maximum(chance[:, self.donor.arms], 1e-12)
        capped = np.minimum(reach, np.maximum(1 / default_bound(trial), LEAST_CAP * len(trial) / counts))
        return capped, trial.weights @ (1 - capped / reach)[: len(trial)] / len(trial)

    def _targeted(self, cohort: Cohort, expected: Floats, y: Floats, weights: Floats) -> Floats:
        submodel = Submodel("logistic" if cohort.outcome(self.outcome).type == "binary" else "linear")
        rows = cohort.rows_of("external")
        return np.column_stack(
            [
                submodel.move(initial, submodel.fit(y[rows], initial[rows], weight))
                for initial, weight in zip(expected.T, weights.T, strict=True)
            ]
        )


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

    def effect(self, trial_means: Estimate, estimand: str) -> Estimate:
        """The contrasts, with the trial's mean for each arm that the donor lacks.

        The donor's own covariance travels in `floor`, and is to be added to that of `influence`.
        """
        arms = self.arms["arm"].to_numpy()
        values, influence = trial_means.values.copy(), trial_means.influence.copy()
        covariance = np.zeros((len(values), len(values)))
        values[arms], influence[:, arms] = self.arms["mean"], self.influence
        covariance[np.ix_(arms, arms)] = self.covariance
        return contrast(replace(trial_means, values=values, influence=influence, floor=covariance), estimand)
