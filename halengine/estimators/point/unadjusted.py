"""The crude contrast of the observed outcomes."""

from typing import Literal

from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer
from halengine.estimators.point.comparison import ArmComparison
from halengine.estimators.point.means import crude_means, crude_weights
from halengine.estimators.point.sample import Target
from halengine.pipeline.steps import Inputs


class Unadjusted(ArmComparison):
    estimator: Literal["unadjusted"]
    interval: Literal["wald", "sequential"] = "wald"

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        return self.join(cohort, [(target, self._crude(cohort, target)) for target in self.targets(cohort)])

    def population(self, cohort: Cohort) -> str:
        return "each arm's own patients with an observed outcome"

    def _crude(self, cohort: Cohort, target: Target) -> Answer:
        means = crude_means(cohort, self.outcome, target)
        return self.compare(cohort, target, means, crude_weights(cohort, self.outcome, target))
