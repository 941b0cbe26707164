"""Estimators that lean on one fit. A penalised fit biases them at first order, so they give no interval."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer
from halengine.estimators.point.base import Adjusted
from halengine.estimators.point.means import plug_in_means, weighted_means
from halengine.estimators.point.sample import Sample, Target
from halengine.inference.estimate import Estimate
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import note


class GComputation(Adjusted):
    """The mean of the full-sample outcome regression. The propensity serves only to judge overlap."""

    estimator: Literal["gcomp"]
    interval: Literal["wald"] = "wald"

    def sample(self, cohort: Cohort, inputs: Inputs) -> Sample:
        return Sample.read(cohort, self.outcome, inputs, self.truncation, "full")

    def means(self, sample: Sample, target: Target, inputs: Inputs) -> Estimate:
        return replace(weighted_means(sample, target), values=plug_in_means(sample, target)).without_errors()

    def answer_for(self, sample: Sample, target: Target, inputs: Inputs) -> Answer:
        answer = super().answer_for(sample, target, inputs)
        message = (
            "G-computation keeps the bias of the penalised fit, so it has no interval. For one, "
            "use 'cv_tmle'."
        )
        answer.findings.append(note("no_interval", message))
        return answer


class Iptw(Adjusted):
    """Normalised inverse-probability weighting."""

    estimator: Literal["iptw"]
    interval: Literal["wald"] = "wald"

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {name: fit for name, fit in super().needs(cohort).items() if name != "outcome"}

    def sample(self, cohort: Cohort, inputs: Inputs) -> Sample:
        return Sample.read(cohort, self.outcome, inputs, self.truncation, "full")

    def means(self, sample: Sample, target: Target, inputs: Inputs) -> Estimate:
        means = weighted_means(sample, target)
        return means.without_errors() if inputs else means

    def answer_for(self, sample: Sample, target: Target, inputs: Inputs) -> Answer:
        answer = super().answer_for(sample, target, inputs)
        if inputs:
            message = (
                "With fitted weights, IPTW keeps the bias of the penalised fit, so it has no interval. "
                "For one, use 'cv_tmle' or 'undersmoothed_iptw'."
            )
            answer.findings.append(note("no_interval", message))
        return answer
