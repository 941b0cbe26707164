"""Borrowing that cannot bias: external data improve the trial's outcome regression, and nothing else."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import BeforeValidator

from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer
from halengine.estimators.fusion.base import Fusion
from halengine.estimators.fusion.donors import Donor
from halengine.estimators.fusion.fits import outcome_needs
from halengine.estimators.fusion.score import with_scores
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.base import listed


class Protecting(Fusion):
    """The trial's CV-TMLE, which randomisation keeps valid whatever its outcome regression is."""

    under_bias = "The protected estimate does not inherit it."

    def borrowing_needs(self, cohort: Cohort, donors: tuple[Donor, ...]) -> Mapping[str, Step]:
        plain = self.trial_only.needs(cohort).get("outcome")
        fits = [outcome_needs(cohort, donor, self.outcome, self.learners, self.seed) for donor in donors]
        scores = [needs["outcome"] for needs in fits if "outcome" in needs]
        return {"scored": with_scores(plain, scores)} if plain and scores else {}

    def borrow(self, trial: Cohort, inputs: Inputs) -> Answer:
        return self.trial_only.answer(trial, scored_inputs(inputs))


class Protected(Protecting):
    borrowing: Literal["protected"] = "protected"
    estimand: Literal["ate", "att", "risk_ratio", "odds_ratio", "arm_means"]
    interval: Literal["wald", "sequential"] = "wald"
    by: str | None = None
    """A covariate whose levels are subgroups."""


class ProtectedSurvival(Protecting):
    outcome_types = ("time_to_event",)

    borrowing: Literal["protected"] = "protected"
    estimand: Literal["ate", "risk_ratio", "odds_ratio", "arm_means", "rmst"]
    interval: Literal["wald", "sequential"] = "wald"
    at: Annotated[tuple[float, ...], BeforeValidator(listed)] = ()
    """The times at which the curves are given, besides the horizon."""


def scored_inputs(inputs: Inputs) -> Inputs:
    """The inputs of the trial-only analysis, with the scored regression in place of its own."""
    return {**inputs, "outcome": inputs["scored"]} if "scored" in inputs else inputs
