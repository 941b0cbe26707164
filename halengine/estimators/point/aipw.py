"""Augmented inverse-probability weighting on cross-fitted predictions."""

from typing import Literal

from halengine.estimators.point.base import Adjusted
from halengine.estimators.point.means import doubly_robust_means
from halengine.estimators.point.sample import Sample, Target
from halengine.inference.estimate import Estimate
from halengine.pipeline.steps import Inputs


class Aipw(Adjusted):
    estimator: Literal["aipw"]
    interval: Literal["wald", "sequential"] = "wald"

    def means(self, sample: Sample, target: Target, inputs: Inputs) -> Estimate:
        return doubly_robust_means(sample, target)
