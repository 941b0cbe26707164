"""Counts with a time at risk. An arm's rate is its mean count over its mean time, each adjusted.

The influence curve assumes nothing of the counts' distribution, so overdispersion needs no special case.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.estimands import Estimand
from halengine.estimation.outcomes.measured import Continuous, measured_scores
from halengine.estimation.sample import Result, Sample
from halengine.estimation.scores import Scores
from halengine.estimation.targeting import Update
from halengine.estimation.weights import Weights, effective_size
from halengine.inference.variance import Inference, few_events_variance
from halengine.pipeline.steps import Step

NOT_NEGATIVE = (0.0, np.inf)


class RateRatio(Estimand):
    name = "rate_ratio"
    scale = "ratio"
    only: ClassVar = {"outcome": ("count",)}
    on_controls = ("rate_ratio", "risk_ratio", "ate")


class Count(Continuous):
    name = "count"
    words = (
        "A rate is the mean count over the mean time at risk, with no assumption of a Poisson distribution."
    )

    def fits(self, cohort: Cohort) -> Mapping[str, Step]:
        fits, exposure = super().fits(cohort), self._exposure(cohort.restrict("primary"))
        if np.nanmin(exposure) == np.nanmax(exposure):
            return fits
        return {**fits, "exposure": fits["outcome"].model_copy(update={"response": "exposure"})}

    def too_thin(self, cohort: Cohort) -> str | None:
        if np.nansum(cohort.restrict("primary").y(self.analysis.outcome) > 0) > 1:
            return None
        return f"Fewer than two people have an event of {self.analysis.outcome!r}. Check the column."

    def scores(self, sample: Sample, weights: Weights, update: Update | None) -> Scores:
        cohort, predicted = sample.cohort, sample.predicted
        counts = measured_scores(
            cohort.y(self.analysis.outcome), predicted.get("outcome"), weights, update, NOT_NEGATIVE
        )
        times = measured_scores(
            self._exposure(cohort), predicted.get("exposure"), weights, update, NOT_NEGATIVE
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            rates = counts.values / times.values
            fitted = np.nan_to_num((counts.fitted - rates * times.fitted) / times.values)
            residuals = np.nan_to_num((counts.residuals - rates * times.residuals) / times.values)
        noisiness = _negative_binomial_variance(cohort.y(self.analysis.outcome), counts.fitted, weights)
        return replace(counts.linearised(fitted, residuals, rates), limits=NOT_NEGATIVE, noisiness=noisiness)

    def counts(self, weights: Weights) -> dict[str, Floats]:
        events = np.nan_to_num(weights.cohort.y(self.analysis.outcome)) @ (weights.applied > 0)
        return super().counts(weights) | {"events": events}

    def few_events_variance(self, weights: Weights) -> Floats:
        """Events may crowd into a few people, so it is the people with any who are counted."""
        applied = weights.applied
        struck = (weights.cohort.y(self.analysis.outcome) > 0) @ (applied > 0).astype(float)
        mean_time = np.nan_to_num(self._exposure(weights.cohort)) @ applied / applied.sum(axis=0)
        return few_events_variance(struck, np.maximum(effective_size(applied) * mean_time, 1e-100))

    def log_risk_ratios(
        self, result: Result, inference: Inference, tipping: Floats
    ) -> tuple[Floats, Floats, bool]:
        """A rate ratio serves as a risk ratio does."""
        return super(Continuous, self).log_risk_ratios(result, inference, tipping)

    def unobserved(self, sample: Sample, result: Result) -> tuple[Floats, Floats] | None:
        found = super().unobserved(sample, result)
        return found and (found[0], found[1] + result.means.values)

    def _exposure(self, cohort: Cohort) -> Floats:
        """Missing where the count is."""
        name = self.analysis.outcome
        return np.where(np.isnan(cohort.y(name)), np.nan, cohort.frame[f"exposure.{name}"].to_numpy())


def _negative_binomial_variance(y: Floats, expected: Floats, weights: Weights) -> Floats:
    """Mean + dispersion x mean², with one dispersion for all arms by the method of moments.

    The variance floor needs it: the sickest have the most variable counts, and an arm may have few of them.
    """
    expected, counted = np.maximum(expected, 1e-6 * expected.max() + 1e-100), weights.applied > 0
    excess = ((y[:, None] - expected) ** 2 - expected)[counted].sum()
    return expected + max(excess / np.sum(expected[counted] ** 2), 0.0) * expected**2
