"""Singly robust estimators made efficient by lowering HAL's penalty until they solve the efficient score."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import tee
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer
from halengine.estimators.point.base import Fitted
from halengine.estimators.point.means import doubly_robust_means, plug_in_means, weighted_means
from halengine.estimators.point.overlap import overlap_findings
from halengine.estimators.point.sample import Sample, Target
from halengine.inference.estimate import Estimate, contrast
from halengine.learners.model import HalModel
from halengine.nuisance.base import Nuisance
from halengine.nuisance.knots import Knots
from halengine.nuisance.regressions import as_propensity
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import warning

PENALTY_FACTORS = 0.8 ** np.arange(25)
"""The walk ends near a two-hundredth of the cross-validated penalty."""
MOST_UNSOLVED = 0.5
"""The score, in standard errors, beyond which an interval would mislead."""
LEAST_CHANCE = 0.005


Path = Iterator[tuple[float, Sample]]
"""Falling shares of the cross-validated penalty, each with the sample that its fits give."""


class Undersmoothed(Fitted):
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

    def answers(self, sample: Sample, targets: Sequence[Target], inputs: Inputs) -> list[Answer]:
        # The targets share one path, which is fitted only as far as any of them walks.
        paths = tee(self._path(sample, inputs), len(targets))
        return [self._answer(sample, target, path) for target, path in zip(targets, paths, strict=True)]

    def has_interval(self, sample: Sample, target: Target) -> bool:
        return True

    def bound_for_walk(self, sample: Sample) -> float:
        return sample.bound

    def _answer(self, sample: Sample, target: Target, path: Path) -> Answer:
        cohort, efficient = sample.cohort, doubly_robust_means(sample, target)
        means, factor, score = self._walk(cohort, target, efficient, path)
        findings = []
        if score > 1 / np.log(len(cohort)):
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
        # Solving the score in-sample leaves some of the penalty's bias, which the cross-fitted, doubly
        # robust estimate reveals. So the interval is widened to hold that one's.
        weights, widening = (
            target.weights(sample),
            self._gap(means, efficient) / self.inference(cohort).critical,
        )
        answer = self.compare(
            cohort, target, means, weights, self.std_errors(cohort, means, weights) + widening
        )
        answer.tables["undersmoothing"] = pd.DataFrame({"penalty_factor": [factor], "score_in_se": [score]})
        return Answer(answer.tables, answer.findings + findings)

    def _walk(
        self, cohort: Cohort, target: Target, efficient: Estimate, path: Path
    ) -> tuple[Estimate, float, float]:
        """At the first penalty that solves the score: the means, its factor and the score over its error."""
        errors, tried = self.inference(cohort).std_errors(contrast(efficient, self.estimand)), []
        for factor, sample in path:
            means = replace(efficient, values=self.values(sample, target))
            with np.errstate(divide="ignore", invalid="ignore"):
                scores = self._gap(means, doubly_robust_means(sample, target)) / errors
            tried.append((means, factor, float(np.nan_to_num(scores).max())))
            if tried[-1][2] <= 1 / np.log(len(cohort)):
                break
        return min(tried, key=lambda attempt: attempt[2])

    def _gap(self, means: Estimate, others: Estimate) -> Floats:
        return np.abs(contrast(means, self.estimand).values - contrast(others, self.estimand).values)

    def _walked(self, cohort: Cohort) -> dict[str, Nuisance]:
        needs = self.needs(cohort).items()
        return {name: fit for name, fit in needs if name.startswith(self.walks) and isinstance(fit, Nuisance)}

    def _path(self, sample: Sample, inputs: Inputs) -> Path:
        cohort, walked = sample.cohort, self._walked(sample.cohort)
        fits = {name: step.hal_path(cohort, inputs) for name, step in walked.items()}
        scenarios = {name: list(step.scenarios(cohort, inputs)) for name, step in walked.items()}
        for factor in PENALTY_FACTORS.tolist():
            lowered = {
                name: _predicted(fit.full_at(fit.alpha * factor), scenarios[name])
                for name, fit in fits.items()
            }
            chances = [columns for name, columns in lowered.items() if name.startswith("propensity.")]
            expected, observance = (
                lowered.get("outcome", sample.expected),
                lowered.get("observed", sample.observance),
            )
            propensity = as_propensity(chances) if chances else sample.propensity
            yield (
                factor,
                Sample(cohort, self.outcome, expected, propensity, observance, self.bound_for_walk(sample)),
            )


def _predicted(model: HalModel, scenarios: list[tuple[str, Floats]]) -> Floats:
    return np.column_stack([model.predict(X) for _, X in scenarios])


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

    def bound_for_walk(self, sample: Sample) -> float:
        return self.truncation or min(LEAST_CHANCE, sample.bound)

    def has_interval(self, sample: Sample, target: Target) -> bool:
        return not overlap_findings(sample, target)
