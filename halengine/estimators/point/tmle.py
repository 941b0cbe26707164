"""Targeted maximum likelihood: cross-validated (the default), on full-sample fits, and on two halves."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer
from halengine.estimators.point.base import Adjusted
from halengine.estimators.point.means import Form, doubly_robust_means, targeted
from halengine.estimators.point.sample import Sample, Target
from halengine.inference import Estimate
from halengine.nuisance.regressions import in_first_half
from halengine.steps import Inputs, Step
from halengine.targeting import Fluctuation


class Targeted(Adjusted):
    fluctuation: Fluctuation = "logistic"
    """The logistic update keeps predictions within the outcome's range; the linear one may leave it."""
    form: Form = "weighted"
    """Whether inverse probabilities weight the update or are its covariate."""

    def means(self, sample: Sample, target: Target, inputs: Inputs) -> Estimate:
        return doubly_robust_means(sample, target, targeted(sample, target, self.fluctuation, self.form))

    def on_full_fits(self, sample: Sample, target: Target, inputs: Inputs) -> Estimate:
        """Full-sample residuals are too small, so the influence curve still comes from held-out ones."""
        in_sample = Sample.read(sample.cohort, self.outcome, inputs, sample.bound, held_out=False)
        values = Targeted.means(self, in_sample, target, inputs).values
        return replace(Targeted.means(self, sample, target, inputs), values=values)

    def answer_for(self, sample: Sample, target: Target, inputs: Inputs) -> Answer:
        answer = super().answer_for(sample, target, inputs)
        arm_means = answer.tables["arm_means"]
        left = target.weights(sample) * (
            sample.y[:, None] - targeted(sample, target, self.fluctuation, self.form)
        )
        arm_means["score_in_se"] = np.abs(left.mean(axis=0)) / arm_means["std_error"]
        answer.tables |= self.under_other_bounds(sample, target, inputs)
        return answer

    def as_negative_control(self) -> dict[str, Any]:
        return super().as_negative_control() | {"truncation": self.truncation}


class CvTmle(Targeted):
    """Targets held-out predictions, pooled over the folds (Zheng and van der Laan 2010)."""

    estimator: Literal["cv_tmle"]
    interval: Literal["wald", "sequential"] = "wald"


class TrialOnly(Targeted):
    """CV-TMLE on the trial's rows, to stand beside a fused estimate."""

    estimator: Literal["trial_only"]
    interval: Literal["wald", "sequential"] = "wald"

    def problems(self, cohort: Cohort) -> list[str]:
        if cohort.layout.trial is None:
            return [
                "'trial_only' needs the study's `trial` key. Name the randomised source, or use 'cv_tmle'."
            ]
        return super().problems(cohort)


class Tmle(Targeted):
    """Targets the full-sample fits."""

    estimator: Literal["tmle"]
    interval: Literal["wald", "sequential"] = "wald"

    def means(self, sample: Sample, target: Target, inputs: Inputs) -> Estimate:
        return self.on_full_fits(sample, target, inputs)


class SplitTmle(Targeted):
    """Fits on one half of the rows and targets on the other, at about twice the variance."""

    estimator: Literal["split_tmle"]
    interval: Literal["wald"] = "wald"

    def problems(self, cohort: Cohort) -> list[str]:
        if self.view(cohort).folds[0].max() < 3:
            return [
                "'split_tmle' needs at least 4 folds, two for each half. Raise `folds`, or use 'cv_tmle'."
            ]
        return super().problems(cohort)

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {name: fit.model_copy(update={"half": True}) for name, fit in super().needs(cohort).items()}

    def sample(self, cohort: Cohort, inputs: Inputs) -> Sample:
        return Sample.read(cohort, self.outcome, inputs, self.truncation, held_out=False)

    def targets(self, cohort: Cohort) -> list[Target]:
        return [
            replace(target, rows=target.rows & ~in_first_half(cohort)) for target in super().targets(cohort)
        ]
