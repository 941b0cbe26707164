"""The targeting step of TMLE: one coefficient that solves an influence curve's equation."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import expit, logit

from halengine.arrays import Floats

Fluctuation = Literal["logistic", "linear"]
FARTHEST_SHIFT = 50.0
"""A shift of the logit this large puts a probability at its bound, to rounding."""


@dataclass(frozen=True)
class Submodel:
    """A path through the initial predictions: linear, or logistic within the outcome's range."""

    fluctuation: Fluctuation
    low: float = 0.0
    high: float = 1.0
    margin: float = 1e-5
    """How near the range's ends, as a share of it, an initial prediction may lie."""

    def fit(self, y: Floats, initial: Floats, weights: Floats, covariate: Floats | float = 1.0) -> float:
        """The step at which the sum of weights x covariate x residual is zero."""
        pull = weights * covariate
        if self.fluctuation == "linear":
            curvature = np.sum(pull * covariate)
            return float(pull @ (y - initial) / curvature) if curvature > 0 else 0.0
        return _logistic_step((y - self.low) / (self.high - self.low), self._logit(initial), pull, covariate)

    def move(self, initial: Floats, step: float, covariate: Floats | float = 1.0) -> Floats:
        if self.fluctuation == "linear":
            return initial + step * covariate
        return self.low + (self.high - self.low) * expit(self._logit(initial) + step * covariate)

    def _logit(self, initial: Floats) -> Floats:
        return logit(np.clip((initial - self.low) / (self.high - self.low), self.margin, 1 - self.margin))


def _logistic_step(y: Floats, offset: Floats, pull: Floats, covariate: Floats | float) -> float:
    """Newton's method inside a bracket. The score falls as the step grows, so it cannot be lost."""
    if not pull.any():
        return 0.0
    if np.ndim(covariate) == 0 and (y.max() == 0 or y.min() == 1):
        return -np.inf if y.max() == 0 else np.inf
    reach = FARTHEST_SHIFT / float(np.sqrt(np.sum(np.abs(pull) * covariate**2) / np.abs(pull).sum()))
    step, below, above = 0.0, -reach, reach
    for _ in range(200):
        fitted = expit(offset + step * covariate)
        score, slope = pull @ (y - fitted), (pull * covariate) @ (fitted * (1 - fitted))
        if abs(score) <= 1e-13 * np.abs(pull).sum() or above - below < 1e-14 * reach:
            break
        below, above = (step, above) if score > 0 else (below, step)
        newton = step + score / slope if slope > 1e-300 else np.inf
        step = newton if below < newton < above else (below + above) / 2
    return float(step)
