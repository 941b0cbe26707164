"""Outcomes that are one number for each person, which may be missing."""

from collections.abc import Mapping

import numpy as np

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.outcomes.kind import OutcomeKind
from halengine.estimation.sample import Result, Sample
from halengine.estimation.scores import Scores
from halengine.estimation.targeting import Submodel, Update
from halengine.estimation.weights import Weights, effective_size
from halengine.inference.estimate import UNBOUNDED
from halengine.inference.sensitivity import LOG_RATIO_PER_SD
from halengine.inference.variance import Inference, few_events_variance
from halengine.nuisance.regressions import OutcomeRegression, missingness_needs
from halengine.pipeline.steps import Step


class Continuous(OutcomeKind):
    name = "continuous"
    bernoulli = False

    def limits(self, cohort: Cohort) -> tuple[float, float]:
        """The range that the outcome can take."""
        return cohort.outcome(self.analysis.outcome).bounds or UNBOUNDED

    def fits(self, cohort: Cohort) -> Mapping[str, Step]:
        outcome, learners, seed = self.analysis.outcome, self.analysis.learners, self.analysis.seed
        regression = OutcomeRegression(outcome=outcome, learner=learners.outcome, seed=seed)
        return {"outcome": regression, **missingness_needs(cohort, outcome, learners.missingness, seed)}

    def scores(self, sample: Sample, weights: Weights, update: Update | None) -> Scores:
        y, limits = sample.cohort.y(self.analysis.outcome), self.limits(sample.cohort)
        return measured_scores(y, sample.predicted.get("outcome"), weights, update, limits, self.bernoulli)

    def pseudo_outcomes(self, sample: Sample, weights: Weights) -> tuple[Floats, Floats]:
        return sample.predicted["outcome"][:, weights.group.arms], sample.cohort.y(self.analysis.outcome)

    def log_risk_ratios(
        self, result: Result, inference: Inference, tipping: Floats
    ) -> tuple[Floats, Floats, bool]:
        if self.bernoulli or self.analysis.question.is_ratio:
            return super().log_risk_ratios(result, inference, tipping)
        cohort = result.weights.cohort
        y = cohort.y(self.analysis.outcome)
        seen = ~np.isnan(y)
        scale = LOG_RATIO_PER_SD / np.sqrt(np.cov(y[seen], aweights=cohort.weights[seen], ddof=0))
        effect = result.effect.values
        return scale * effect, scale * np.abs(effect - tipping), True

    def unobserved(self, sample: Sample, result: Result) -> tuple[Floats, Floats] | None:
        if "observed" not in sample.predicted:
            return None
        weights, scores = result.weights, result.scores
        unseen = weights.share[:, None] * (1 - sample.chances.observance[:, weights.group.arms])
        predicted = scores.fitted if scores.initial is None else scores.initial
        return unseen.mean(axis=0), np.sum(unseen * predicted, axis=0) / np.maximum(
            unseen.sum(axis=0), 1e-300
        )

    def used(self, sample: Sample) -> dict[str, Floats]:
        return {"outcome": sample.predicted.get("outcome", np.zeros(sample.chances.seen.shape))}


class Binary(Continuous):
    name = "binary"
    bernoulli = True

    def limits(self, cohort: Cohort) -> tuple[float, float]:
        return (0.0, 1.0)

    def event_size(self, cohort: Cohort) -> float:
        return 1.0

    def counts(self, weights: Weights) -> dict[str, Floats]:
        events = np.nan_to_num(weights.cohort.y(self.analysis.outcome)) @ (weights.applied > 0)
        return super().counts(weights) | {"events": events}

    def few_events_variance(self, weights: Weights) -> Floats:
        counts = self.counts(weights)
        rarer = np.minimum(counts["events"], counts["observed"] - counts["events"])
        return few_events_variance(rarer, effective_size(weights.applied))


def measured_scores(
    y: Floats,
    expected: Floats | None,
    weights: Weights,
    update: Update | None,
    limits: tuple[float, float] = UNBOUNDED,
    bernoulli: bool = False,
) -> Scores:
    """From a regression, rows by all arms; with none, each arm's weighted mean stands in for it."""
    observed, y = y[~np.isnan(y)], np.nan_to_num(y)
    if expected is None:
        initial = np.broadcast_to(y @ weights.applied / weights.applied.sum(axis=0), weights.seen.shape)
    else:
        initial = expected[:, weights.group.arms]
    fitted = initial
    if update is not None:
        low, high = limits if np.isfinite(limits).all() else (observed.min(), observed.max())
        submodel = Submodel(update.fluctuation if high > low else "linear", low, high)
        arms = zip(initial.T, weights.clever.T, weights.seen.T, strict=True)
        fitted = np.column_stack([update.apply(submodel, y, weights.cohort.weights, *arm) for arm in arms])
    return Scores(
        weights, fitted, weights.clever * weights.seen * (y[:, None] - fitted), limits, initial, bernoulli
    )
