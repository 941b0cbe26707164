"""Singly robust estimators made efficient by lowering HAL's penalty until they solve the efficient score."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import tee
from typing import ClassVar

import numpy as np
import pandas as pd
import scipy
from scipy.special import logsumexp

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.methods.method import Method
from halengine.estimation.methods.singly_robust import ONE_FIT
from halengine.estimation.part import Answer
from halengine.estimation.sample import Result, Sample
from halengine.estimation.scores import Scores
from halengine.estimation.weights import Group
from halengine.inference.estimate import contrast
from halengine.nuisance.base import Nuisance
from halengine.nuisance.knots import Knots
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import warning

PENALTY_FACTORS = 0.8 ** np.arange(25)
"""The walk ends near a two-hundredth of the cross-validated penalty."""
MOST_TERMS = 1000
"""It also ends past this many terms, as a fit's memory grows with their square."""
MOST_UNSOLVED = 0.5
"""The score, in standard errors, beyond which an interval would mislead."""

Path = Iterator[tuple[float, Sample]]
"""Falling shares of the cross-validated penalty, each with the sample that its fits give."""


class Undersmoothed(Method):
    only: ClassVar = ONE_FIT
    walks: ClassVar[tuple[str, ...]]
    """The starts of the names of the fits whose penalty is lowered."""

    def values(self, scores: Scores) -> Floats:
        """The singly robust arm means."""
        raise NotImplementedError

    def problems(self, cohort: Cohort) -> list[str]:
        if not (walked := self._walked(cohort)):
            return [
                f"{self.name!r} has no fit to undersmooth, as the weights are known. Use 'iptw' or 'cv_tmle'."
            ]
        return [problem for fit in walked.values() for problem in fit.unless_hal(cohort, repr(self.name))]

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {**self.fits(cohort), "knots": Knots()}

    def results(self, sample: Sample, groups: Sequence[Group], inputs: Inputs) -> list[Result]:
        # The groups share one path, which is fitted only as far as any of them walks.
        paths = tee(self._path(sample, inputs), len(groups))
        efficient = super().results(sample, groups, inputs)
        return [self._walk(result, path) for result, path in zip(efficient, paths, strict=True)]

    def _walk(self, efficient: Result, path: Path) -> Result:
        """The estimate at the first penalty that solves the score. Its variance is the efficient one."""
        cohort, scale, tried = efficient.weights.cohort, self.analysis.question.scale, []
        errors = self.analysis.inference(cohort).std_errors(efficient.effect)
        for factor, sample in path:
            scores = sample.scores(sample.weights(efficient.weights.group), None)
            values = self.values(scores)
            own, corrected = (
                contrast(replace(efficient.means, values=v), scale) for v in (values, scores.values)
            )
            with np.errstate(divide="ignore", invalid="ignore"):
                tried.append(
                    (
                        float(np.nan_to_num(np.abs(own.values - corrected.values) / errors).max()),
                        factor,
                        values,
                    )
                )
            if tried[-1][0] <= 1 / np.log(len(cohort)):
                break
        score, factor, values = min(tried, key=lambda attempt: attempt[0])
        findings = []
        if score > 1 / np.log(len(cohort)):
            message = (
                f"No penalty solved the efficient score; the best left {score:.2f} standard errors of it"
                + ", so there is no interval" * (score > MOST_UNSOLVED)
                + ". Use 'cv_tmle'."
            )
            findings.append(warning("undersmoothing_incomplete", message))
        table = pd.DataFrame({"penalty_factor": [factor], "score_in_se": [score]})
        result = efficient.with_means(scale, values=values, has_interval=score <= MOST_UNSOLVED)
        return result.noting(Answer({"undersmoothing": table}, findings))

    def _walked(self, cohort: Cohort) -> dict[str, Nuisance]:
        fits = self.fits(cohort).items()
        return {name: fit for name, fit in fits if name.startswith(self.walks) and isinstance(fit, Nuisance)}

    def _path(self, sample: Sample, inputs: Inputs) -> Path:
        cohort, walked = sample.cohort, self._walked(sample.cohort)
        fits = {name: step.hal_path(cohort, inputs) for name, step in walked.items()}
        scenarios = {name: [X for _, X in step.matrices(cohort, inputs)] for name, step in walked.items()}
        for factor in PENALTY_FACTORS.tolist():
            models = {name: fit.full_at(fit.alpha * factor) for name, fit in fits.items()}
            lowered = {
                name: np.column_stack([models[name].predict(X) for X in scenarios[name]]) for name in fits
            }
            yield factor, sample.with_predictions(lowered)
            if max(len(model.coefficients) for model in models.values()) > MOST_TERMS:
                return


class UndersmoothedPlugIn(Undersmoothed):
    """Van der Laan, Benkeser and Cai (2023)."""

    name = "undersmoothed_plugin"
    walks = ("outcome",)
    words = "The estimator averages the predictions of an undersmoothed HAL outcome regression."

    def values(self, scores: Scores) -> Floats:
        return scores.weights.share @ scores.fitted / len(scores.fitted)


class UndersmoothedIptw(Undersmoothed):
    """Ertefaie, Hejazi and van der Laan (2023), with weights calibrated as by Deville and Särndal (1992).

    The lasso seldom selects the one direction that the efficient score needs, the outcome regression itself.
    So each arm's weights are raked until they balance it.
    """

    name = "undersmoothed_iptw"
    walks = ("propensity.", "observed")
    words = (
        "The estimator is inverse-probability weighting, with an undersmoothed HAL propensity score and "
        "weights raked to balance the predicted outcome."
    )

    def values(self, scores: Scores) -> Floats:
        weights, y = scores.weights, scores.weights.cohort.y(self.analysis.outcome)
        wanted, means = weights.share @ scores.fitted / len(y), []
        for applied, fitted, mean in zip(weights.applied.T, scores.fitted.T, wanted, strict=True):
            rows = applied > 0
            means.append(np.average(y[rows], weights=raked(applied[rows], fitted[rows] - mean)))
        return np.array(means)


def raked(weights: Floats, gaps: Floats) -> Floats:
    """The weights, tilted exponentially until the mean of `gaps` is zero; unchanged if none can do that."""
    if not gaps.min() < -1e-12 < 1e-12 < gaps.max():
        return weights
    gaps = gaps / np.abs(gaps).max()
    slope = scipy.optimize.minimize_scalar(lambda slope: logsumexp(slope * gaps, b=weights), tol=1e-12).x
    return weights * np.exp(slope * gaps - np.max(slope * gaps))
