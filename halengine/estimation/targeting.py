"""The targeting step of TMLE: one coefficient that solves an influence curve's equation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from halengine.arrays import Bools, Floats
from halengine.hal.compiler import kernel
from halengine.spec.analysis import Fluctuation, Form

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
        scaled = (y - self.low) / (self.high - self.low)
        if not pull.any():
            return 0.0
        if np.ndim(covariate) == 0 and (scaled.max() == 0 or scaled.min() == 1):
            return -np.inf if scaled.max() == 0 else np.inf
        return logit_shift(np.exp(self._logit(initial)), pull, float(pull @ scaled), np.atleast_1d(covariate))

    def move(self, initial: Floats, step: float, covariate: Floats | float = 1.0) -> Floats:
        if self.fluctuation == "linear":
            return initial + step * covariate
        return self.low + (self.high - self.low) * expit(self._logit(initial) + step * covariate)

    def _logit(self, initial: Floats) -> Floats:
        return logit(np.clip((initial - self.low) / (self.high - self.low), self.margin, 1 - self.margin))


@dataclass(frozen=True)
class Update:
    """How TMLE moves the outcome regression."""

    fluctuation: Fluctuation = "logistic"
    form: Form = "weighted"

    def apply(
        self, submodel: Submodel, y: Floats, sampling: Floats, initial: Floats, clever: Floats, seen: Bools
    ) -> Floats:
        """One arm's predictions, moved so that its weighted residuals add up to zero."""
        if self.form == "weighted":
            return submodel.move(initial, submodel.fit(y[seen], initial[seen], (sampling * clever)[seen]))
        return submodel.move(
            initial, submodel.fit(y[seen], initial[seen], sampling[seen], clever[seen]), clever
        )


@kernel
def logit_shift(odds: Floats, pull: Floats, total: float, covariate: Floats) -> float:
    """The multiple of `covariate`, added to each logit, at which the chances times `pull` sum to `total`.

    A `covariate` of one value stands for all rows. Newton's method runs inside a bracket: the sum rises with
    the step, so the root cannot be lost.
    """
    size, spread, varies = 0.0, 0.0, len(covariate) > 1
    for row in range(len(odds)):
        size += abs(pull[row])
        spread += abs(pull[row]) * covariate[row * varies] ** 2
    reach = FARTHEST_SHIFT / np.sqrt(spread / size)
    step, below, above = 0.0, -reach, reach
    for _ in range(200):
        score, slope, factor = total, 0.0, np.exp(-step * covariate[0])
        for row in range(len(odds)):
            if varies:
                factor = np.exp(-step * covariate[row])
            chance = odds[row] / (odds[row] + factor)
            score -= pull[row] * chance
            slope += pull[row] * covariate[row * varies] * chance * (1 - chance)
        if abs(score) <= 1e-13 * size or above - below < 1e-14 * reach:
            break
        below, above = (step, above) if score > 0 else (below, step)
        newton = step + score / slope if slope > 1e-300 else np.inf
        step = newton if below < newton < above else (below + above) / 2
    return step
