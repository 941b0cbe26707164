"""Empirical calibration (Schuemie et al. 2014): the systematic error that negative controls reveal."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import ndtr, ndtri

from halengine.arrays import Floats

GRID_POINTS = 200


@dataclass(frozen=True)
class SystematicError:
    """The normal distribution of an analysis's bias, on the log scale."""

    mean: float
    sd: float

    @classmethod
    def fit(cls, estimates: Floats, errors: Floats) -> Self:
        """By maximum likelihood, each null estimate being normal with variance sd² + its own error²."""

        def mean_at(sd: float) -> float:
            return float(np.average(estimates, weights=1 / (sd**2 + errors**2)))

        def deviance(sd: float) -> float:
            variances = sd**2 + errors**2
            return float(np.sum(np.log(variances) + (estimates - mean_at(sd)) ** 2 / variances))

        # The likelihood may have a second peak, so a grid finds the highest before it is climbed.
        grid = np.ptp(estimates) * np.linspace(0, 1, GRID_POINTS) ** 2
        best = int(np.argmin([deviance(sd) for sd in grid]))
        bounds = grid[max(best - 1, 0)], grid[min(best + 1, GRID_POINTS - 1)]
        peak = minimize_scalar(deviance, bounds=bounds, method="bounded", options={"xatol": 1e-10}).x
        sd = float(min(grid[best], peak, key=deviance))
        return cls(mean_at(sd), sd)

    @property
    def mean_absolute(self) -> float:
        """The expected size of the bias."""
        if not self.sd:
            return abs(self.mean)
        z = self.mean / self.sd
        return float(self.sd * np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2) + self.mean * (2 * ndtr(z) - 1))

    def calibrate(self, estimates: Floats, errors: Floats, alpha: Floats | float) -> dict[str, Floats]:
        """From log estimates: ratios with their limits and p-values, shifted and widened for the bias."""
        centre, spread = estimates - self.mean, np.hypot(errors, self.sd)
        reach = ndtri(1 - alpha / 2) * spread
        return {
            "estimate": np.exp(centre),
            "lower": np.exp(centre - reach),
            "upper": np.exp(centre + reach),
            "p_value": 2 * ndtr(-np.abs(centre) / spread),
        }
