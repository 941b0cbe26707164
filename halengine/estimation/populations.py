"""The people over whom an effect is averaged."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.part import Answer, Part
from halengine.estimation.weights import Chances, Group, Predictions, Tilt, Weights, in_each_arm
from halengine.pipeline.steps import Step
from halengine.results.findings import Finding, unsupported

LEAST_SHARED = 0.05
"""The share of people who must have had a real chance of either arm."""


class Population(Part):
    axis = "population"
    paired: ClassVar[bool] = False
    """Whether each treated arm is compared with control in a population of its own."""
    fitted_on: ClassVar[Mapping[str, Any]] = {}
    """The keys that every fit needs in order to predict for this population."""

    def tilt(self, chances: Chances, group: Group, predicted: Predictions) -> Tilt:
        return Tilt()

    def true_weights(self, chances: Chances, group: Group) -> Floats | float:
        """For a simulation: each row's part in the population, given the true chances."""
        return self.tilt(chances, group, {}).ratio

    def annotate(self, weights: Weights) -> Answer:
        return Answer()

    def whom(self, cohort: Cohort) -> str:
        """Its name in the results."""
        return "the trial population" if cohort.layout.has_randomised_source else "the study population"

    def view(self, cohort: Cohort) -> Cohort:
        return cohort.restrict("primary")

    def fits(self, cohort: Cohort) -> Mapping[str, Step]:
        """Its own, beyond the propensity."""
        return {}

    def findings(self, chances: Chances, group: Group) -> list[Finding]:
        return []


class Everyone(Population):
    name = "all"


class Treated(Population):
    name = "treated"
    paired = True
    words = "The effect is averaged over the treated, and controls are weighted by their odds of treatment."

    def tilt(self, chances: Chances, group: Group, predicted: Predictions) -> Tilt:
        arm = group.arms[1]
        return Tilt((chances.cohort.arm == arm) * 1.0, chances.propensity[:, arm], cancels=(arm,))

    def whom(self, cohort: Cohort) -> str:
        return "the trial's patients" if cohort.layout.design else f"the treated in {super().whom(cohort)}"


class Overlap(Population):
    """Li, Morgan and Zaslavsky (2018); with several arms, Li and Li (2019)."""

    name = "overlap"
    only: ClassVar = {"estimator": ("cv_tmle", "trial_only", "aipw", "unadjusted", "fusion")}
    words = "The effect is averaged with overlap weights, which favour people who could have had either arm."

    def tilt(self, chances: Chances, group: Group, predicted: Predictions) -> Tilt:
        ratio = 1 / np.sum(1 / chances.propensity, axis=1)
        # With two arms this is (A - g)^2. Its mean given the covariates is `ratio`, and averaging by it
        # allows for g being fitted.
        members = np.sum(in_each_arm(chances.cohort) * (ratio[:, None] / chances.propensity) ** 2, axis=1)
        return Tilt(members, ratio, cancels=group.arms)

    def whom(self, cohort: Cohort) -> str:
        return f"the part of {super().whom(cohort)} in which the arms overlap"

    def findings(self, chances: Chances, group: Group) -> list[Finding]:
        return separation_findings(chances, group)


def separation_findings(chances: Chances, group: Group) -> list[Finding]:
    """For estimates that rest on the people who had a choice of arm: whether there are any."""
    weights, had = chances.cohort.weights * group.rows, in_each_arm(chances.cohort)
    shares = weights @ had
    # With a step in the propensity, only the rows at the step look as if they had a choice.
    if np.all(weights @ (had - chances.propensity) ** 2 >= LEAST_SHARED * 2 * shares.min()):
        return []
    message = (
        f"The covariates all but decide the arm{group.within}, so almost no one could have had either. "
        "Study a population in which both arms occur."
    )
    return [unsupported("arms_separated", message)]
