"""The shortest interval that covers whenever the external bias is within a bound.

A weight w on the external estimate lowers the variance and lets in a bias of up to w times the bound. The
critical value allows for that bias exactly (Armstrong and Kolesar 2018), and w minimises the width.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.inference.variance import Inference

WEIGHTS = np.linspace(0, 1, 201)
BIAS_RATIOS = np.concatenate([np.linspace(0, 2, 401), np.geomspace(2.01, 1000, 100)])
"""The ratios of bias to standard error at which the critical value is tabulated."""
SEARCHED_BOUNDS = np.concatenate([[0], np.geomspace(0.01, 1000, 100)])
"""Where the tipping point is looked for, in standard errors of the trial's estimate."""


@dataclass(frozen=True)
class Tradeoff:
    """Two estimates of one effect: the trial's, which is unbiased, and then the external one."""

    values: Floats
    covariance: Floats
    inference: Inference

    def at(self, bounds: Floats) -> pd.DataFrame:
        """The weight, estimate and interval under each bound."""
        weight, estimate, error, reach = self._shortest(bounds)
        with np.errstate(divide="ignore", invalid="ignore"):
            p_value = self._miss(np.abs(estimate) / error, weight * bounds / error)
        return pd.DataFrame(
            {
                "bias_bound": bounds,
                "external_weight": weight,
                "estimate": estimate,
                "std_error": error,
                "lower": estimate - reach,
                "upper": estimate + reach,
                "p_value": p_value,
            }
        )

    def tipping_bound(self) -> float:
        """The least bound at which the interval reaches zero; infinite if it never does."""
        bounds = SEARCHED_BOUNDS * np.sqrt(self.covariance[0, 0])
        for _ in range(4):
            _, estimate, _, reach = self._shortest(bounds)
            reached = np.flatnonzero(np.abs(estimate) <= reach)
            if not len(reached):
                return np.inf
            if reached[0] == 0:
                break
            bounds = np.linspace(bounds[reached[0] - 1], bounds[reached[0]], 32)
        return float(bounds[-1] if reached[0] else bounds[0])

    def _shortest(self, bounds: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        mixes = np.column_stack([1 - WEIGHTS, WEIGHTS])
        errors = np.sqrt(np.maximum(np.sum(mixes @ self.covariance * mixes, axis=1), np.finfo(float).tiny))
        biases = np.outer(bounds, WEIGHTS)
        reaches = biases + errors * np.interp(biases / errors, BIAS_RATIOS, self._margins)
        best = reaches.argmin(axis=1)
        return WEIGHTS[best], mixes[best] @ self.values, errors[best], reaches.min(axis=1)

    @cached_property
    def _margins(self) -> Floats:
        """The critical value less the bias: it falls from the two-sided quantile to the one-sided."""
        low, high = np.zeros(len(BIAS_RATIOS)), np.full(len(BIAS_RATIOS), self.inference.critical)
        for _ in range(30):
            middle = (low + high) / 2
            too_short = self._miss(middle + BIAS_RATIOS, BIAS_RATIOS) > self.inference.alpha
            low, high = np.where(too_short, middle, low), np.where(too_short, high, middle)
        return high

    def _miss(self, reach: Floats, bias: Floats) -> Floats:
        """The chance that an estimate with this bias errs by more than `reach`, both in standard errors."""
        near, far = (self.inference.p_values(reach + sign * bias) / 2 for sign in (-1, 1))
        return np.where(reach >= bias, near, 1 - near) + far
