"""Adaptive TMLE for weak overlap (L. van der Laan et al. 2023): a model of the effect replaces weights."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from halengine.arrays import Bools, Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.methods.method import Method
from halengine.estimation.methods.singly_robust import ONE_FIT
from halengine.estimation.overlap import overlap_findings
from halengine.estimation.part import Answer
from halengine.estimation.populations import separation_findings
from halengine.estimation.sample import Result, Sample
from halengine.estimation.weights import Group, Weights, truncated
from halengine.inference.working_model import WorkingModel
from halengine.learners.hal import HalFit, fit_hal
from halengine.learners.problem import Feature, Problem
from halengine.nuisance.knots import Knots, read_grid
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding, note, warning
from halengine.spec.learners import Hal

EFFECT_BASIS = Hal(order=1, max_degree=1, knots=(3,))
UNDERSMOOTHING = 10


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


class AdaptiveTmle(Method):
    name = "atmle"
    only: ClassVar = {**ONE_FIT, "estimand": ("ate", "att")}
    kept_for_controls = ("estimator",)
    words = (
        "The estimator is adaptive TMLE, which learns a model of the effect in place of inverting chances."
    )

    def problems(self, cohort: Cohort) -> list[str]:
        return ["'atmle' compares two arms. Keep two with `where`, or use 'cv_tmle'."] * (
            len(cohort.layout.arms) > 2
        )

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {**self.fits(cohort), "knots": Knots()}

    def companions(self, cohort: Cohort) -> list[dict[str, Any]]:
        return [{"estimator": "cv_tmle"}, *super().companions(cohort)]

    def result(self, sample: Sample, group: Group, inputs: Inputs) -> Result:
        cohort, (X, features), chances = sample.cohort, sample.cohort.whole_design, sample.chances
        y, expected = cohort.y(self.analysis.outcome), sample.predicted["outcome"]
        chance = np.clip(chances.propensity[:, 1], 0.001, 0.999)
        without_arm = chance * expected[:, 1] + (1 - chance) * expected[:, 0]
        observance = truncated(chances.observance[np.arange(len(cohort)), cohort.arm], sample.bound)
        residuals = Problem(
            X,
            linear_terms_free(features),
            np.nan_to_num(y) - without_arm,
            "squared",
            cohort.unseeded_folds,
            cohort.weights / observance,
            grid=read_grid(inputs["knots"]),
        )
        model = EffectModel.learn(residuals, cohort.arm - chance, ~np.isnan(y))
        result = replace(sample, averaged=False).result(sample.weights(group), None)
        share, relaxed = result.weights.share, model.working.relaxed.predict(X)
        influence = share * (relaxed - np.mean(share * relaxed)) + model.influence_of_mean(X, share)
        # The model has no arm means. The risk ratio behind an E-value takes its level from the regression.
        values = np.mean(share * expected[:, 0]) + np.array([0.0, np.mean(share * model.fit.predict(X))])
        influence = np.column_stack([np.zeros(len(cohort)), influence])
        return result.with_means("difference", values=values, influence=influence, floor=None)

    def annotate(self, sample: Sample, result: Result, answer: Answer) -> Answer:
        del answer.tables["arm_means"]
        message = (
            "Adaptive TMLE assumes that an additive model of the effect, learned where the arms overlap, "
            "also holds where one arm is rare. Compare it with CV-TMLE, which does not."
        )
        answer.findings.append(note("working_model", message))
        if self.analysis.outcome_type == "binary" and abs(result.effect.values[0]) > 1:
            message = "The working model's risk difference exceeds 1. Use 'cv_tmle'."
            answer.findings.append(warning("effect_out_of_range", message))
        return super().annotate(sample, result, answer)

    def judge_overlap(self, sample: Sample, weights: Weights) -> list[Finding]:
        everyone = replace(weights.group, rows=sample.cohort.rows_of("all"), subgroup=None)
        return overlap_findings(sample, weights, extrapolates=True) + separation_findings(
            weights.chances, everyone
        )


def linear_terms_free(features: tuple[Feature, ...]) -> tuple[Feature, ...]:
    return tuple(replace(feature, unpenalized=True) for feature in features)
