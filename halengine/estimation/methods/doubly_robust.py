"""AIPW, and targeted maximum likelihood: cross-validated (the default), on full fits, and on two halves."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from halengine.cohort.cohort import Cohort
from halengine.estimation.methods.method import Method
from halengine.estimation.part import MEASURED, Answer
from halengine.estimation.sample import Result, Sample
from halengine.estimation.targeting import Update
from halengine.estimation.weights import Group
from halengine.nuisance.base import in_first_half
from halengine.pipeline.steps import Inputs, Step

OTHER_BOUNDS = (0.005, 0.025, 0.05)


class Aipw(Method):
    name = "aipw"
    words = "The estimator is augmented inverse-probability weighting (AIPW) on held-out predictions."


class CvTmle(Method):
    """Targets held-out predictions, pooled over the folds (Zheng and van der Laan 2010)."""

    name = "cv_tmle"
    keys = ("truncation", "fluctuation", "form")
    kept_for_controls: ClassVar[tuple[str, ...]] = ("truncation",)
    words = (
        "The estimator is cross-validated targeted maximum likelihood (CV-TMLE), which updates held-out "
        "predictions of the outcome so that they solve the estimand's efficient score equation."
    )

    @property
    def update(self) -> Update:
        return Update(self.analysis.fluctuation, self.analysis.form)

    def annotate(self, sample: Sample, result: Result, answer: Answer) -> Answer:
        means, scores = answer.tables["arm_means"], result.scores
        left = np.abs(sample.cohort.weights @ scores.residuals) / len(sample.cohort)
        means["score_in_se"] = left / means["std_error"]
        return super().annotate(sample, result, answer | self._under_other_bounds(sample, result))

    def _under_other_bounds(self, sample: Sample, used: Result) -> Answer:
        """The estimate at other truncation bounds, where they would change any weight."""
        analysis, chances, group = self.analysis, sample.chances, used.weights.group
        bounds = sorted({sample.bound, *OTHER_BOUNDS})
        if (
            analysis.role != "primary"
            or sample.cohort.known_propensity is not None
            or (chances.propensity * chances.observance).min() >= bounds[-1]
        ):
            return Answer()
        inference, rows = analysis.inference(sample.cohort).among(group.rows), []
        for bound in bounds:
            effect = used.effect
            if bound != sample.bound:
                other = self.result(replace(sample, bound=bound, averaged=False), group, sample.inputs)
                effect = replace(other.effect, splits=effect.splits, has_interval=effect.has_interval)
            table = analysis.bounds.table(inference, effect)[["contrast", "estimate", "lower", "upper"]]
            rows.append(table.assign(bound=bound, used=bound == sample.bound))
        return Answer({"truncation": pd.concat(rows, ignore_index=True)})


class TrialOnly(CvTmle):
    """CV-TMLE under the name that it has beside a fused estimate."""

    name = "trial_only"
    only: ClassVar = {"design": ("trial",)}
    words = (
        "The estimator is cross-validated targeted maximum likelihood (CV-TMLE) on the trial's rows alone."
    )


class Fusion(CvTmle):
    """The analysis's way of borrowing does the rest."""

    name = "fusion"
    only: ClassVar = {
        "design": ("trial",),
        "outcome": (*MEASURED, "time_to_event"),
        "interval": ("wald", "sequential"),
    }
    words = ""

    def companions(self, cohort: Cohort) -> list[dict[str, Any]]:
        return [{"estimator": "trial_only"}, *super().companions(cohort)]


class FullSampleTmle(CvTmle):
    name = "tmle"
    only: ClassVar = {"outcome": MEASURED}
    words = "The estimator is targeted maximum likelihood (TMLE) on regressions fitted to all rows."

    def result(self, sample: Sample, group: Group, inputs: Inputs) -> Result:
        # Full-sample residuals are too small, so the influence curve stays that of the held-out ones.
        full = replace(Sample.read(self.analysis, sample.cohort, inputs, "full"), bound=sample.bound)
        values = full.scores(full.weights(group), self.update).values
        return super().result(sample, group, inputs).with_means(self.analysis.question.scale, values=values)


class SplitTmle(CvTmle):
    name = "split_tmle"
    only: ClassVar = {"outcome": MEASURED, "interval": ("wald",)}
    predictions = "full"
    words = (
        "The estimator is targeted maximum likelihood, with regressions fitted on one half of the rows and "
        "targeted on the other."
    )

    def problems(self, cohort: Cohort) -> list[str]:
        if self.analysis.view(cohort).folds[0].max() >= 3:
            return []
        return ["'split_tmle' needs at least 4 folds, two for each half. Use 'cv_tmle'."]

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {name: fit.model_copy(update={"half": True}) for name, fit in self.fits(cohort).items()}

    def groups(self, cohort: Cohort) -> list[Group]:
        return [replace(group, rows=group.rows & ~in_first_half(cohort)) for group in super().groups(cohort)]
