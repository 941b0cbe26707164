"""The undersmoothed HAL working model of a pseudo-outcome (van der Laan 2023).

Cross-validation balances bias against variance, which leaves too much bias for an interval. So the curve
is the lasso at a fraction of that penalty, and its variance is that of an unpenalised fit on the same terms.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cohort import Cohort
from halengine.estimation.curves.axes import Axis
from halengine.inference.estimate import Splits
from halengine.inference.variance import Inference
from halengine.inference.working_model import WorkingModel
from halengine.learners.folds import make_folds
from halengine.learners.hal import HalFit, fit_hal
from halengine.learners.problem import Feature, Problem
from halengine.results.findings import Finding, warning
from halengine.spec.learners import Hal

UNDERSMOOTHING = 20
SPLITS = 5
CLEAR_MARGIN = 2
"""In standard errors of the difference in held-out loss."""
ROWS_PER_KNOT = 15
ADDED_EVENTS = 2
SHORTEST_SIDE = 0.05
"""The least share of a variable's central range that is taken to lie on either side of its median."""


@dataclass(frozen=True)
class PseudoOutcomes:
    """Their mean given a curve's variables is the curve."""

    values: Floats
    weights: Floats
    """What each row's residual is multiplied by."""
    event_size: float
    """How far an event would move a row's outcome; zero for a continuous one."""
    splits: Sequence[Sequence[Floats]] = ()
    """The values under each random split of the fits, in independent sets."""


@dataclass(frozen=True)
class Warp:
    """A shifted logarithm that puts a variable's median midway between its 5th and 95th percentiles.

    On a skewed variable's own scale, a bend where most rows lie would cost more than the lasso will pay.
    """

    median: float
    bend: float
    edge: float
    """The logarithm's argument, less 1, at the percentile on the short side. Beyond, the warp is straight."""

    @classmethod
    def learn(cls, values: Floats) -> Self:
        # A heap of rows at either end, such as those who took no dose, is not skewness.
        values = values[(values > values.min()) & (values < values.max())]
        if len(np.unique(values)) < 3:
            return cls(0.0, 0.0, 0.0)
        (low, high), median = Axis("", values).central, float(np.median(values))
        below, above = np.maximum([median - low, high - median], SHORTEST_SIDE * (high - low))
        bend = (above - below) / (above * below)
        return cls(median, bend, -abs(bend) * min(below, above))

    def __call__(self, values: Floats) -> Floats:
        if self.bend == 0:
            return values
        shifted = self.bend * (values - self.median)
        curved = np.maximum(shifted, self.edge)
        return (np.log1p(curved) + (shifted - curved) / (1 + self.edge)) / self.bend


def _warped(warps: Sequence[Warp], X: Floats) -> Floats:
    return np.array([warp(column) for warp, column in zip(warps, X.T, strict=True)]).reshape(X.T.shape).T


def _knots(rows: int) -> tuple[int, int]:
    """For main effects and for products: 20 and 4 at a thousand rows, growing as the fifth root."""
    count = max(min(rows // ROWS_PER_KNOT, round(20 * (rows / 1000) ** 0.2)), 2)
    return count, max(count // 5, 2)


def _cross_validated(problem: Problem) -> HalFit:
    """Quadratic splines, unless linear ones clearly predict better.

    The two are seldom far apart, so the plain minimum would turn on the split, and
    linear splines give jagged bands.
    """
    X, y, knots = problem.X, problem.y, _knots(len(problem.y))
    linear, quadratic = (fit_hal(Hal(order=order, max_degree=2, knots=knots), problem) for order in (1, 2))
    gains = (y - quadratic.predict(X, problem.folds)) ** 2 - (y - linear.predict(X, problem.folds)) ** 2
    gains *= 1.0 if problem.weights is None else problem.weights
    return linear if gains.mean() > CLEAR_MARGIN * gains.std() / np.sqrt(len(y)) else quadratic


def _other_splits(cohort: Cohort, rows: Bools) -> list[Ints]:
    """Further folds for `rows`, which keep clusters whole."""
    count, alike = int(cohort.folds[0].max()) + 1, np.zeros(rows.sum(), int)
    clusters = None if cohort.clusters is None else cohort.clusters[rows]
    return [make_folds(count, split, alike, clusters) for split in range(1, SPLITS)]


def _steady_penalty(fit: HalFit, problem: Problem, splits: Sequence[Ints]) -> float:
    """The geometric mean of several splits' choices.

    Held-out loss often has two dips of nearly equal depth, one for a smooth curve and one for a wavy one.
    """
    others = [fit_hal(fit.settings, replace(problem, folds=folds)).alpha for folds in splits]
    return float(np.exp(np.mean(np.log([fit.alpha, *others]))))


@dataclass(frozen=True)
class Smoother:
    warps: tuple[Warp, ...]
    chosen: HalFit
    """The fit at the cross-validated penalty."""
    fit: HalFit
    relaxed: HalFit
    influence: Floats
    """The influence curves of the coefficients of `gradient`, with a row for everyone in the cohort."""
    unit_covariance: Floats
    """Their covariance if each row's outcome were out by 1."""
    event_size: float
    splits: Splits | None
    """How they would vary with the splits behind the pseudo-outcomes."""

    @classmethod
    def learn(
        cls, cohort: Cohort, names: Sequence[str], X: Floats, scores: PseudoOutcomes, rows: Bools
    ) -> Self:
        """Regress the scores on the columns of `X`, of which there may be none, among `rows`."""
        warps = tuple(Warp.learn(column) for column in X[rows].T)
        features = tuple(Feature(name, unpenalized=True) for name in names)
        folds, weights = cohort.unseeded_folds[rows], cohort.weights[rows]
        problem = Problem(_warped(warps, X[rows]), features, scores.values[rows], "squared", folds, weights)
        chosen = _cross_validated(problem)
        if names:
            chosen = chosen.at(_steady_penalty(chosen, problem, _other_splits(cohort, rows)))
        fit = chosen.at(chosen.alpha / UNDERSMOOTHING) if names else chosen
        model = WorkingModel(fit.relaxed(), problem)
        influence = np.zeros((len(cohort), len(model.relaxed.coefficients)))
        influence[rows] = model.influence(np.eye(influence.shape[1])) / rows.mean()
        moved = replace(problem, y=model.relaxed.predict(problem.X) + scores.weights[rows])
        unit = WorkingModel(model.relaxed, moved).influence(np.eye(influence.shape[1])) / len(folds)
        # Each row's pull on the coefficients is its influence when its residual is 1.
        pull = WorkingModel(model.relaxed, replace(moved, y=model.relaxed.predict(problem.X) + 1))
        pulls = pull.influence(np.eye(influence.shape[1])) / len(folds) if scores.splits else np.empty(0)
        by_split = [[own[rows] @ pulls for own in alike] for alike in scores.splits]
        splits = Splits.of(by_split, influence.shape[1]) if by_split else None
        return cls(warps, chosen, fit, model.relaxed, influence, unit.T @ unit, scores.event_size, splits)

    def values(self, points: Floats) -> Floats:
        return self.fit.predict(_warped(self.warps, points))

    def smoothed(self, points: Floats) -> Floats:
        """Nearer the truth on average than `values`, but too biased to centre an interval on."""
        return self.chosen.predict(_warped(self.warps, points))

    def gradient(self, points: Floats) -> Floats:
        return self.relaxed.design(_warped(self.warps, points))

    def influence_at(self, points: Floats) -> Floats:
        return self.influence @ self.gradient(points).T

    def unseen_variance(self, points: Floats) -> Floats:
        """The variance of a few more events near each point (after Agresti and Caffo 2000).

        Residuals alone would give a stretch with no events an interval of no width.
        """
        return ADDED_EVENTS * (self.event_size * self._variances(points, self.unit_covariance)) ** 2

    def mc_errors(self, points: Floats) -> Floats:
        if self.splits is None:
            return np.full(len(points), np.nan)
        return np.sqrt(self.splits.times(self.gradient(points)).mc_variances)

    def std_errors(self, points: Floats, inference: Inference) -> Floats:
        return np.sqrt(
            self._variances(points, inference.covariance(self.influence)) + self.unseen_variance(points)
        )

    def _variances(self, points: Floats, covariance: Floats) -> Floats:
        gradient = self.gradient(points)
        return np.maximum((gradient @ covariance * gradient).sum(axis=1), 0)

    def summary(self) -> dict[str, Any]:
        return {"order": self.fit.settings.order, "terms": self.influence.shape[1], "penalty": self.fit.alpha}

    def findings(self) -> list[Finding]:
        message = "The curve's working model did not converge, so its shape is approximate."
        return [] if self.fit.converged else [warning("fit_not_converged", message)]
