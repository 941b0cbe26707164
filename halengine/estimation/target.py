"""An effect carried to a target population, of which only covariates are known (Dahabreh et al. 2020)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from halengine.cohort.cohort import Cohort
from halengine.cohort.treatment import NO_ARM
from halengine.estimation.designs import Design
from halengine.estimation.overlap import IMBALANCE, balance_table
from halengine.estimation.part import Answer
from halengine.estimation.populations import Population
from halengine.estimation.weights import Chances, Group, Predictions, Tilt, Weights
from halengine.nuisance.donor import Donor
from halengine.nuisance.external import Enrolment, enrolment_odds
from halengine.pipeline.steps import Step
from halengine.results.findings import note


class WithTarget(Design):
    name = "target"
    noun = "a study that has a `target`"
    population = "target"

    @classmethod
    def suits(cls, cohort: Cohort) -> bool:
        return cohort.layout.target is not None


class Target(Population):
    name = "target"
    only: ClassVar = {"design": ("target",), "estimator": ("cv_tmle", "aipw")}
    fitted_on: ClassVar = {"population": "all", "train_on": "primary"}
    words = (
        "The effect is averaged over the target population, and the study's residuals are weighted by the "
        "odds of being in the target."
    )

    def whom(self, cohort: Cohort) -> str:
        return "the target population"

    def view(self, cohort: Cohort) -> Cohort:
        return cohort

    def problems(self, cohort: Cohort) -> list[str]:
        if not len(cohort.covariates.columns):
            return ["An effect is carried to a `target` through `covariates`. List some."]
        in_target = cohort.rows_of("external")
        return [
            f"The target has no one in the subgroup {group.subgroup}. Merge it with another, or leave it out."
            for group in self.analysis.question.groups(cohort)
            if not (group.rows & in_target).any()
        ]

    def companions(self, cohort: Cohort) -> list[dict[str, Any]]:
        return [{"estimator": self.analysis.estimator, "population": "all"}]

    def fits(self, cohort: Cohort) -> Mapping[str, Step]:
        target = Donor(sources=(str(cohort.layout.target),), arms=(NO_ARM,))
        return {
            "enrolment": Enrolment(
                donor=target, learner=self.analysis.learners.propensity, seed=self.analysis.seed
            )
        }

    def tilt(self, chances: Chances, group: Group, predicted: Predictions) -> Tilt:
        in_target = chances.cohort.rows_of("external")
        sizes = in_target.sum() / (~in_target).sum()
        return Tilt(
            in_target.astype(float),
            sizes,
            coverage=enrolment_odds(chances.cohort, predicted["enrolment"]) * sizes,
        )

    def true_weights(self, chances: Chances, group: Group) -> Any:
        return chances.cohort.rows_of("external")

    def annotate(self, weights: Weights) -> Answer:
        """How unlike the target the study is, before and after weighting."""
        cohort = weights.cohort
        own = cohort.weights * weights.group.rows * cohort.rows_of("primary")
        before, after = (
            np.column_stack([weights.share, study]) for study in (own, weights.applied.sum(axis=1))
        )
        table = balance_table(cohort, ("target", "study"), before, after)
        names = ", ".join(table["covariate"][table["smd_after"].abs() > IMBALANCE].unique()[:5])
        message = (
            f"After weighting, the study still differs from the target by over {IMBALANCE} standard "
            f"deviations in {names}."
        )
        return Answer({"target_balance": table}, [note("unlike_target", message)] * bool(names))
