"""The last step of a fit whose chances become weights: a shift of its log odds that balances the covariates.

A lasso keeps what helps it predict. With many weak confounders it drops the same ones from the weights as
from the outcome regression, and the estimate is biased. A ridge regression on every column puts them back.
It is fitted to the rows that it weights, since balance is a property of those very rows, and it reads no
outcome (compare Athey, Imbens and Wager 2018).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

from halengine.arrays import Floats
from halengine.learners.problem import Problem
from halengine.learners.scaling import Axis, Scaling, in_best_form

FEW_COLUMNS = 50
"""Of p columns' imbalance, about this many parts in p are left: with no more, the lasso alone does best."""
MOST_INFLATION = 1.5
"""The factor by which balance may raise the variance that the weights imply."""
LEAST_CHANCE = 0.01
"""Weights are judged as if truncated here."""
_EDGE = 1e-12


@dataclass(frozen=True)
class Shift:
    """A linear function of the scaled columns, to be added to log odds."""

    scaling: Scaling
    intercept: float
    slopes: Floats

    def at(self, X: Floats) -> Floats:
        return self.intercept + self.scaling.transform(X)[0] @ self.slopes


def shifted(chances: Floats, shift: Floats) -> Floats:
    return expit(logit(np.clip(chances, _EDGE, 1 - _EDGE)) + shift)


def inverse_chances(chances: Floats, response: Floats | int) -> Floats:
    """One over the chance of each row's response."""
    return 1 / np.maximum(np.where(response, chances, 1 - chances), LEAST_CHANCE)


class Balance:
    """Balances the rows of a binary regression, whose chances of the `inverted` responses become weights.

    `factors` of those chances multiply in one person's weight, as the periods of a hazard do.
    """

    def __init__(
        self, problem: Problem, axes: Sequence[Axis], inverted: Sequence[int], factors: float = 1.0
    ) -> None:
        X = in_best_form(problem.X)
        self._scaling = Scaling(tuple(axes), (), (), sparse=not isinstance(X, np.ndarray))
        self._inverted, self._factors, self._y = inverted, factors, problem.y
        weights = np.ones(len(problem.y)) if problem.weights is None else problem.weights
        self._shares = weights / weights.sum()
        self._columns = self._scaling.transform(X)[0]
        self._means = self._shares @ self._columns
        self._variances = np.maximum(self._shares @ self._columns**2 - self._means**2, _EDGE)
        # Indicators share one penalty, so that a rare code does not get a coefficient for a few people.
        binary = np.array([axis.binary for axis in axes])
        self._prices = np.where(
            binary, self._variances[binary].mean() if binary.any() else 0, self._variances
        )
        mean = self._shares @ self._y
        self._curvature = max(mean * (1 - mean), _EDGE)

    def shift(self, chances: Floats) -> Shift:
        """The shift of these chances with the least penalty that keeps the weights' variance in bounds."""
        count, offset = len(self._means), logit(np.clip(chances, _EDGE, 1 - _EDGE))
        least, limit = FEW_COLUMNS / (count - FEW_COLUMNS), MOST_INFLATION * self._variance(offset)
        columns_per_row = count * (self._shares @ self._shares) / (4 * self._curvature)
        penalty, kept = max(least, 2 * columns_per_row), np.zeros(count + 1)
        while True:
            bolder = self._ridge(offset, penalty, kept)
            if self._variance(offset + self._link(bolder)) > limit:
                return self._as_shift(self._furthest(offset, kept, bolder, limit))
            if penalty == least:
                return self._as_shift(bolder)
            penalty, kept = max(least, penalty / 2), bolder

    def _furthest(self, offset: Floats, within: Floats, beyond: Floats, limit: float) -> Floats:
        start, step = offset + self._link(within), self._link(beyond - within)
        return within + brentq(lambda t: self._variance(start + t * step) - limit, 0, 1) * (beyond - within)

    def _variance(self, link: Floats) -> float:
        inverses = sum(inverse_chances(expit(link), response) for response in self._inverted)
        return float(self._shares @ inverses) ** self._factors

    def _link(self, coefficients: Floats) -> Floats:
        return coefficients[0] - self._means @ coefficients[1:] + self._columns @ coefficients[1:]

    def _as_shift(self, coefficients: Floats) -> Shift:
        return Shift(self._scaling, coefficients[0] - self._means @ coefficients[1:], coefficients[1:])

    def _ridge(self, offset: Floats, penalty: float, start: Floats) -> Floats:
        """At a penalty of 1, half of a typical column's imbalance is removed."""
        rates = np.append(0, penalty * self._prices)
        units = np.sqrt(np.append(1, self._variances) + rates)
        shares = self._shares / self._curvature

        def objective(scaled: Floats) -> tuple[float, Floats]:
            coefficients = scaled / units
            link = offset + self._link(coefficients)
            errors = shares * (expit(link) - self._y)
            slopes = np.append(errors.sum(), errors @ self._columns - errors.sum() * self._means)
            loss = shares @ (np.logaddexp(0, link) - self._y * link) + rates @ coefficients**2 / 2
            return loss, (slopes + rates * coefficients) / units

        # Slopes are in units in which their sampling error is the root of the sum of squared shares.
        options = {"ftol": 1e-13, "gtol": 0.01 * np.linalg.norm(self._shares), "maxiter": 300}
        return minimize(objective, start * units, jac=True, method="L-BFGS-B", options=options).x / units
