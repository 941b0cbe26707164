"""Adaptive TMLE for weak overlap (L. van der Laan et al. 2023): a model of the effect replaces weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from halengine.arrays import Bools, Floats
from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer
from halengine.estimators.point.base import Adjusted
from halengine.estimators.point.overlap import overlap_findings
from halengine.estimators.point.sample import Sample, Target
from halengine.inference.estimate import Estimate
from halengine.inference.working_model import WorkingModel
from halengine.learners.hal import HalFit, fit_hal
from halengine.learners.problem import Feature, Problem
from halengine.nuisance.knots import Knots, read_grid
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding, note, unsupported, warning
from halengine.spec.learners import Hal

EFFECT_BASIS = Hal(order=1, max_degree=1, knots=(3,))
UNDERSMOOTHING = 10
LEAST_SHARED = 0.05
"""The share of people who must have had a real chance of either arm."""


@dataclass(frozen=True)
class EffectModel:
    """A HAL model of a 0/1 exposure's effect, from residuals of the outcome and of the exposure."""

    fit: HalFit
    working: WorkingModel
    rows: Bools

    @classmethod
    def learn(
        cls,
        residuals: Problem,
        exposure_residual: Floats,
        rows: Bools,
        basis: Hal = EFFECT_BASIS,
        undersmoothing: float = UNDERSMOOTHING,
    ) -> Self:
        """`residuals.y` is the outcome less its prediction without the exposure. Only `rows` are used."""
        exposure = exposure_residual[rows]
        # Regressing on exposure x basis is a weighted regression of the ratio on the basis itself.
        weights = exposure**2 * (1.0 if residuals.weights is None else residuals.weights[rows])
        problem = replace(
            residuals,
            X=residuals.X[rows],
            y=residuals.y[rows] / exposure,
            folds=residuals.folds[rows],
            weights=weights,
        )
        fit = fit_hal(basis, problem)
        if undersmoothing != 1:
            fit = fit.at(fit.alpha / undersmoothing)
        return cls(fit, WorkingModel(fit.relaxed(), problem), rows)

    def influence_of_mean(self, X: Floats, share: Floats) -> Floats:
        """What fitting the model adds to the influence curve of the mean of `share` times its predictions."""
        influence = np.zeros(len(self.rows))
        influence[self.rows] = self.working.influence(self.working.mean_design(X, share)[None])[:, 0]
        return influence / self.rows.mean()


class AdaptiveTmle(Adjusted):
    estimator: Literal["atmle"]
    estimand: Literal["ate", "att"]
    interval: Literal["wald"] = "wald"

    def problems(self, cohort: Cohort) -> list[str]:
        if len(cohort.layout.arms) > 2:
            return ["'atmle' compares two arms. Keep two with `where`, or use 'cv_tmle'."]
        return super().problems(cohort)

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {**super().needs(cohort), "knots": Knots()}

    def companions(self, cohort: Cohort) -> Sequence[dict[str, Any]]:
        return [{"estimator": "cv_tmle", "by": self.by}, *super().companions(cohort)]

    def as_negative_control(self) -> dict[str, Any]:
        return super().as_negative_control() | {"estimator": "atmle"}

    def means(self, sample: Sample, target: Target, inputs: Inputs) -> Estimate:
        """The effect in the treated arm's place and zero in the control's: the model has no arm means."""
        cohort, (X, features) = sample.cohort, sample.cohort.design
        chance = np.clip(sample.propensity[:, 1], 0.001, 0.999)
        without_arm = chance * sample.expected[:, 1] + (1 - chance) * sample.expected[:, 0]
        observance = np.maximum(sample.observance[np.arange(len(cohort)), cohort.arm], sample.bound)
        residuals = Problem(
            X,
            linear_terms_free(features),
            sample.y - without_arm,
            "squared",
            cohort.folds[0],
            cohort.weights / observance,
            grid=read_grid(inputs["knots"]),
        )
        model = EffectModel.learn(residuals, cohort.arm - chance, ~np.isnan(cohort.y(self.outcome)))
        share, relaxed = target.share(cohort), model.working.relaxed.predict(X)
        influence = share * (relaxed - np.mean(share * relaxed)) + model.influence_of_mean(X, share)
        values = np.array([0.0, np.mean(share * model.fit.predict(X))])
        return Estimate(
            target.labels(cohort),
            values,
            np.column_stack([np.zeros(len(cohort)), influence]),
            None,
            sample.limits,
        )

    def answer_for(self, sample: Sample, target: Target, inputs: Inputs) -> Answer:
        effect = self.means(sample, target, inputs)
        # The risk ratio behind an E-value needs a level: that of the outcome regression under control.
        level = np.mean(target.share(sample.cohort) * sample.expected[:, 0])
        answer = self.compare(
            sample.cohort, target, replace(effect, values=effect.values + level), target.weights(sample)
        )
        del answer.tables["arm_means"]
        message = (
            "Adaptive TMLE assumes that an additive model of the effect, learned where the arms overlap, "
            "also holds where one arm is rare. Compare it with CV-TMLE, which does not."
        )
        answer.findings.append(note("working_model", message))
        if sample.is_binary and abs(effect.values[1]) > 1:
            answer.findings.append(
                warning(
                    "effect_out_of_range", "The working model's risk difference exceeds 1. Use 'cv_tmle'."
                )
            )
        return answer

    def judge_overlap(self, sample: Sample, target: Target) -> list[Finding]:
        findings = overlap_findings(sample, target, extrapolates=True)
        smaller_arm = np.bincount(sample.cohort.arm, sample.cohort.weights).min() / len(sample.y)
        # With a step in the propensity, only the rows at the step look as if they had a choice.
        if np.mean(np.abs(sample.cohort.arm - sample.propensity[:, 1]) ** 2) < LEAST_SHARED * 2 * smaller_arm:
            message = (
                "The covariates all but decide the arm, so no model of the effect can be learned. "
                "Study a population in which both arms occur."
            )
            findings.append(unsupported("arms_separated", message))
        return findings


def linear_terms_free(features: tuple[Feature, ...]) -> tuple[Feature, ...]:
    return tuple(replace(feature, unpenalized=True) for feature in features)
