"""Inference within the terms that HAL selected, by the delta method (van der Laan 2023)."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from halengine.arrays import Floats
from halengine.learners.hal import HalFit
from halengine.learners.problem import Problem

ROWS_AT_ONCE = 20_000
LEAST_UNLEVERAGED = 0.05


@dataclass(frozen=True)
class WorkingModel:
    """A fit's terms, refitted without a penalty and treated as a parametric model."""

    relaxed: HalFit
    problem: Problem

    def influence(self, gradients: Floats) -> Floats:
        """Influence curves, rows by quantities, given each quantity's gradient in the coefficients.

        `gradients` is quantities by the columns of `relaxed.design`. Leverage inflates the residuals.
        """
        directions = self._whitening.T @ gradients.T
        parts = []
        for design, curvature, score in self._chunks():
            whitened = design @ self._whitening
            leverage = curvature * np.einsum("ij,ij->i", whitened, whitened)
            parts.append(
                whitened @ directions * (score / np.maximum(1 - leverage, LEAST_UNLEVERAGED))[:, None]
            )
        return np.concatenate(parts) * len(self.problem.y)

    def mean_design(self, X: Floats, weights: Floats) -> Floats:
        """The mean over rows of `weights` times the design at `X`: the gradient of such an average."""
        totals = sum(weights[rows] @ self.relaxed.design(X[rows]) for rows in _slices(len(X)))
        return np.asarray(totals) / len(X)

    @cached_property
    def _whitening(self) -> Floats:
        """A square root of the information's pseudo-inverse."""
        information = np.sum(
            [(design.T * curvature) @ design for design, curvature, _ in self._chunks()], axis=0
        )
        scale = 1 / np.sqrt(np.maximum(np.diag(information), 1e-300))
        variances, axes = np.linalg.eigh(information * np.outer(scale, scale))
        kept = variances > 1e-11 * variances.max()
        return scale[:, None] * axes[:, kept] / np.sqrt(variances[kept])

    def _chunks(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        problem = self.problem
        for rows in _slices(len(problem.y)):
            fitted = self.relaxed.predict(problem.X[rows])
            weights = np.ones(len(fitted)) if problem.weights is None else problem.weights[rows]
            variance = fitted * (1 - fitted) if problem.loss == "logistic" else 1.0
            yield (
                self.relaxed.design(problem.X[rows]),
                weights * variance,
                weights * (problem.y[rows] - fitted),
            )


def _slices(count: int) -> list[slice]:
    return [slice(start, start + ROWS_AT_ONCE) for start in range(0, count, ROWS_AT_ONCE)]
