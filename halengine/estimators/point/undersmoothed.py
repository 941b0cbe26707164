"""Singly robust estimators made efficient by lowering HAL's penalty until they solve the efficient score."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer
from halengine.estimators.point.base import Adjusted
from halengine.estimators.point.means import doubly_robust_means, plug_in_means, weighted_means
from halengine.estimators.point.overlap import overlap_findings
from halengine.estimators.point.sample import Sample, Target
from halengine.findings import warning
from halengine.inference import Estimate, contrast
from halengine.nuisance.base import Nuisance
from halengine.nuisance.knots import Knots
from halengine.steps import Inputs, Step

PENALTY_FACTORS = 0.8 ** np.arange(25)
"""The walk ends near a two-hundredth of the cross-validated penalty."""
MOST_UNSOLVED = 0.5
"""The score, in standard errors, beyond which an interval would mislead."""
LEAST_CHANCE = 0.005


class Undersmoothed(Adjusted):
    interval: Literal["wald"] = "wald"

    walks: ClassVar[tuple[str, ...]]
    """The starts of the names of the fits whose penalty is lowered."""

    @abstractmethod
    def values(self, sample: Sample, target: Target) -> Floats:
        """The singly robust arm means."""

    def problems(self, cohort: Cohort) -> list[str]:
        if not self._walked(cohort):
            return [
                f"{self.estimator!r} has no fit to undersmooth, as the weights are known. "
                "Use 'iptw' or 'cv_tmle'."
            ]
        return [
            *(
                problem
                for fit in self._walked(cohort).values()
                for problem in fit.unless_hal(cohort, repr(self.estimator))
            ),
            *super().problems(cohort),
        ]

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {**super().needs(cohort), "knots": Knots()}

    def means(self, sample: Sample, target: Target, inputs: Inputs) -> Estimate:
        return self._walk(sample, target, inputs)[0]

    def answer_for(self, sample: Sample, target: Target, inputs: Inputs) -> Answer:
        means, factor, score = self._walk(sample, target, inputs)
        findings = []
        if score > 1 / np.log(len(sample.y)):
            message = (
                f"No penalty solved the efficient score; the best left {score:.2f} standard errors of it. "
                "Use 'cv_tmle'."
            )
            findings.append(warning("undersmoothing_incomplete", message))
        if score > MOST_UNSOLVED or not self.has_interval(sample, target):
            message = (
                "Undersmoothing cannot be trusted with these weights, so there is no interval. Use 'cv_tmle'."
            )
            findings.append(warning("no_interval", message))
            means = means.without_errors()
        answer = self.compare(
            sample.cohort, target, means, target.weights(sample), self._errors(sample, target, means)
        )
        answer.tables["undersmoothing"] = pd.DataFrame({"penalty_factor": [factor], "score_in_se": [score]})
        return Answer(answer.tables, answer.findings + findings)

    def has_interval(self, sample: Sample, target: Target) -> bool:
        return True

    def _errors(self, sample: Sample, target: Target, means: Estimate) -> Floats:
        """Standard errors large enough that the interval holds the cross-fitted, doubly robust one.

        Solving the score in-sample leaves some of the penalty's bias, which that estimate reveals.
        """
        cohort, efficient = sample.cohort, doubly_robust_means(sample, target)
        plain = self.compare(cohort, target, means, target.weights(sample)).tables["estimates"]
        gap = contrast(means, self.estimand).values - contrast(efficient, self.estimand).values
        return plain["std_error"].to_numpy() + np.abs(gap) / self.inference(cohort).critical

    def _walked(self, cohort: Cohort) -> dict[str, Nuisance]:
        needs = self.needs(cohort).items()
        return {name: fit for name, fit in needs if name.startswith(self.walks) and isinstance(fit, Nuisance)}

    def _walk(self, sample: Sample, target: Target, inputs: Inputs) -> tuple[Estimate, float, float]:
        """At the first penalty that solves the score: the means, its factor and the score over its error."""
        efficient = doubly_robust_means(sample, target)
        errors = self.inference(sample.cohort).std_errors(contrast(efficient, self.estimand))
        tried = []
        for factor, refitted in self._path(sample.cohort, inputs):
            current = self.truncated_for_walk(
                Sample.read(sample.cohort, self.outcome, {**inputs, **refitted}, sample.bound)
            )
            means = replace(efficient, values=self.values(current, target))
            gap = (
                contrast(doubly_robust_means(current, target), self.estimand).values
                - contrast(means, self.estimand).values
            )
            with np.errstate(divide="ignore", invalid="ignore"):
                tried.append((means, factor, float(np.nan_to_num(np.abs(gap) / errors).max())))
            if tried[-1][2] <= 1 / np.log(len(sample.y)):
                break
        return min(tried, key=lambda attempt: attempt[2])

    def truncated_for_walk(self, sample: Sample) -> Sample:
        return sample

    def _path(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[float, dict[str, Tables]]]:
        """Full-sample predictions at falling penalties, in the place of the held-out ones."""
        walked = self._walked(cohort)
        fits = {name: step.hal_path(cohort, inputs) for name, step in walked.items()}
        scenarios = {name: list(step.scenarios(cohort, inputs)) for name, step in walked.items()}
        for factor in PENALTY_FACTORS:
            lowered = {name: fit.at(fit.alpha * factor) for name, fit in fits.items()}
            yield (
                float(factor),
                {
                    name: {
                        "row_predictions": pd.DataFrame(
                            {f"held_out.{arm}": fit.predict(X) for arm, X in scenarios[name]}
                        )
                    }
                    for name, fit in lowered.items()
                },
            )


class UndersmoothedPlugIn(Undersmoothed):
    """G-computation from an undersmoothed outcome regression (van der Laan, Benkeser and Cai 2023)."""

    estimator: Literal["undersmoothed_plugin"]
    walks = ("outcome",)

    def values(self, sample: Sample, target: Target) -> Floats:
        return plug_in_means(sample, target)


class UndersmoothedIptw(Undersmoothed):
    """Weighting by undersmoothed chances (Ertefaie, Hejazi and van der Laan 2023)."""

    estimator: Literal["undersmoothed_iptw"]
    walks = ("propensity.", "observed")

    def values(self, sample: Sample, target: Target) -> Floats:
        return weighted_means(sample, target).values

    def truncated_for_walk(self, sample: Sample) -> Sample:
        return replace(sample, bound=self.truncation or min(LEAST_CHANCE, sample.bound))

    def has_interval(self, sample: Sample, target: Target) -> bool:
        return not overlap_findings(sample, target)
