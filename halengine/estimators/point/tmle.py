"""Targeted maximum likelihood: cross-validated (the default), on full-sample fits, and on two halves."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer
from halengine.estimators.point.base import Adjusted
from halengine.estimators.point.means import Form, doubly_robust_means, targeted
from halengine.estimators.point.sample import Sample, Target
from halengine.estimators.targeting import Fluctuation
from halengine.inference.estimate import Estimate, contrast
from halengine.nuisance.regressions import in_first_half
from halengine.pipeline.steps import Inputs, Step

OTHER_BOUNDS = (0.005, 0.025, 0.05)


class Targeted(Adjusted):
    fluctuation: Fluctuation = "logistic"
    """The logistic update keeps predictions within the outcome's range; the linear one may leave it."""
    form: Form = "weighted"
    """Whether inverse probabilities weight the update or are its covariate."""

    def means(self, sample: Sample, target: Target, inputs: Inputs) -> Estimate:
        return self._solve(sample, target, inputs)[0]

    def answer_for(self, sample: Sample, target: Target, inputs: Inputs) -> Answer:
        means, score = self._solve(sample, target, inputs)
        answer = self.compare(sample.cohort, target, means, target.weights(sample))
        answer.tables["arm_means"]["score_in_se"] = np.abs(score) / answer.tables["arm_means"]["std_error"]
        answer.tables |= self._under_other_bounds(sample, target, inputs, means)
        return answer

    def as_negative_control(self) -> dict[str, Any]:
        return super().as_negative_control() | {"truncation": self.truncation}

    def _solve(self, sample: Sample, target: Target, inputs: Inputs) -> tuple[Estimate, Floats]:
        """The arms' means, and what targeting left of their scores."""
        expected = targeted(sample, target, self.fluctuation, self.form)
        means = doubly_robust_means(sample, target, expected)
        if self.estimator == "tmle":
            # Full-sample residuals are too small, so the influence curve stays that of the held-out ones.
            sample = Sample.read(sample.cohort, self.outcome, inputs, sample.bound, "full")
            expected = targeted(sample, target, self.fluctuation, self.form)
            means = replace(means, values=doubly_robust_means(sample, target, expected).values)
        return means, np.mean(target.weights(sample) * (sample.y[:, None] - expected), axis=0)

    def _under_other_bounds(self, sample: Sample, target: Target, inputs: Inputs, used: Estimate) -> Tables:
        """The estimate at other truncation bounds, where they would change any weight."""
        if (
            self.role != "primary"
            or sample.cohort.known_propensity is not None
            or sample.chance.min() >= max(*OTHER_BOUNDS, sample.bound)
        ):
            return {}
        bounds = sorted({sample.bound, *OTHER_BOUNDS})
        means = [
            used if bound == sample.bound else self.means(sample.with_bound(bound), target, inputs)
            for bound in bounds
        ]
        effects = [contrast(own, self.estimand) for own in means]
        rows = [
            self.intervals(sample.cohort, effect)[["contrast", "estimate", "lower", "upper"]]
            for effect in effects
        ]
        table = pd.concat(rows, ignore_index=True).assign(bound=np.repeat(bounds, len(rows[0])))
        return {"truncation": table.assign(used=table["bound"] == sample.bound)}


class Tmle(Targeted):
    """Targets held-out predictions, pooled over the folds (Zheng and van der Laan 2010), or full fits.

    `trial_only` is `cv_tmle` under the name that it has beside a fused estimate.
    """

    estimator: Literal["cv_tmle", "tmle", "trial_only"]
    interval: Literal["wald", "sequential"] = "wald"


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
        return Sample.read(cohort, self.outcome, inputs, self.truncation, "full")

    def targets(self, cohort: Cohort) -> list[Target]:
        return [
            replace(target, rows=target.rows & ~in_first_half(cohort)) for target in super().targets(cohort)
        ]
