"""Estimators that lean on one fit, or none. A penalised fit biases them at first order: no interval holds."""

from collections.abc import Mapping
from typing import Any, ClassVar

from halengine.cohort.cohort import Cohort
from halengine.estimation.methods.method import Method
from halengine.estimation.part import MEASURED, Answer
from halengine.estimation.sample import Result, Sample
from halengine.estimation.weights import Group
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import note

ONE_FIT = {"outcome": MEASURED, "interval": ("wald",)}


class GComputation(Method):
    """The propensity serves only to judge overlap."""

    name = "gcomp"
    only: ClassVar = ONE_FIT
    predictions = "full"
    words = "The estimator is g-computation: the mean of the outcome regression's predictions under each arm."

    def result(self, sample: Sample, group: Group, inputs: Inputs) -> Result:
        result = super().result(sample, group, inputs)
        values = result.weights.share @ result.scores.fitted / len(sample.cohort)
        message = (
            "G-computation keeps the bias of the penalised fit, so it has no interval. For one, "
            "use 'cv_tmle'."
        )
        result = result.with_means(self.analysis.question.scale, values=values, has_interval=False)
        return result.noting(Answer({}, [note("no_interval", message)]))


class Iptw(Method):
    name = "iptw"
    only: ClassVar = ONE_FIT
    predictions = "full"
    words = "The estimator is normalised inverse-probability weighting (IPTW)."

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {name: fit for name, fit in self.fits(cohort).items() if name != "outcome"}

    def result(self, sample: Sample, group: Group, inputs: Inputs) -> Result:
        result = sample.result(sample.weights(group, normalised=True), None)
        if not sample.predicted:
            return result
        message = (
            "With fitted weights, IPTW keeps the bias of the penalised fit, so it has no interval. "
            "For one, use 'cv_tmle'."
        )
        result = result.with_means(self.analysis.question.scale, has_interval=False)
        return result.noting(Answer({}, [note("no_interval", message)]))


class Unadjusted(Method):
    """Means of the observed outcomes; for a time to event, Kaplan-Meier's or Aalen-Johansen's estimate."""

    name = "unadjusted"
    keys = ()
    words = "Each arm's observed outcomes are compared with no adjustment."

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {}

    def companions(self, cohort: Cohort) -> list[dict[str, Any]]:
        return []

    def whom(self, cohort: Cohort) -> str:
        return "each arm's own patients" + " with an observed outcome" * (
            self.analysis.outcome_type in MEASURED
        )

    def sample(self, cohort: Cohort, inputs: Inputs) -> Sample:
        return super().sample(cohort, inputs).unadjusted()

    def annotate(self, sample: Sample, result: Result, answer: Answer) -> Answer:
        return answer

    def overview(self, sample: Sample) -> Answer:
        return Answer()
