"""Unpenalised refits of a fixed set of terms under resampling weights."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit

from halengine.arrays import Floats
from halengine.learners.problem import Loss

ANCHOR = 1e-4
"""A ridge towards the starting fit. It settles terms whose few rows a resample lacks, and separation."""
LONGEST_STEP = 4.0
NEWTON_STEPS = 12


@dataclass(frozen=True)
class FixedTerms:
    """A regression on orthonormal columns, which keeps every refit well conditioned."""

    design: Floats
    y: Floats
    loss: Loss
    start: Floats
    scenarios: list[Floats]

    @classmethod
    def of(cls, design: Floats, y: Floats, loss: Loss, link: Floats, scenarios: list[Floats]) -> Self:
        """`link` is a fit to start from, on the training rows; `scenarios` are designs to predict at."""
        scale = 1 / np.maximum(np.sqrt(np.mean(design**2, axis=0)), 1e-300)
        _, spread, axes = np.linalg.svd(design * scale / np.sqrt(len(y)), full_matrices=False)
        kept = spread > 1e-6 * spread[0]
        whitening = scale[:, None] * axes[kept].T / spread[kept]
        whitened = design @ whitening
        return cls(whitened, y, loss, link @ whitened / len(y), [X @ whitening for X in scenarios])

    def refit(self, weights: Floats) -> Floats:
        """The coefficients under `weights`, one for each training row."""
        used = weights > 0
        design, y, share = self.design[used], self.y[used], weights[used] / weights.sum()
        coefficients, factor = self.start, None
        for step in range(NEWTON_STEPS if self.loss == "logistic" else 1):
            fitted = self._mean(design @ coefficients)
            if factor is None or step % 3 == 0:
                curvature = share * (fitted * (1 - fitted) if self.loss == "logistic" else 1.0)
                rooted = design * np.sqrt(curvature)[:, None]
                factor = cho_factor(rooted.T @ rooted + ANCHOR * np.eye(len(self.start)), check_finite=False)
            gradient = (share * (y - fitted)) @ design - ANCHOR * (coefficients - self.start)
            change = cho_solve(factor, gradient, check_finite=False)
            if self.loss == "logistic":
                change *= LONGEST_STEP / max(np.abs(design @ change).max(), LONGEST_STEP)
            coefficients = coefficients + change
            if gradient @ change < 1e-3 / len(y):
                break
        return coefficients

    def predict(self, coefficients: Floats) -> Floats:
        """Rows by scenarios."""
        return self._mean(np.column_stack([X @ coefficients for X in self.scenarios]))

    def _mean(self, link: Floats) -> Floats:
        return expit(link) if self.loss == "logistic" else link
