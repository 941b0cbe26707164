"""The undersmoothed HAL working model of a pseudo-outcome (van der Laan 2023).

Cross-validation balances bias against variance, which leaves too much bias for an interval. So the curve
is the lasso at a fraction of that penalty, and its variance is that of an unpenalised fit on the same terms.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from halengine.arrays import Bools, Floats
from halengine.cohort.cohort import Cohort
from halengine.findings import Finding, warning
from halengine.inference import Inference
from halengine.learners.hal import HalFit, fit_hal
from halengine.learners.problem import Feature, Problem
from halengine.spec.learners import Hal
from halengine.working_model import WorkingModel

UNDERSMOOTHING = 10
MOST_KNOTS = 20
ROWS_PER_KNOT = 15
INTERACTION_KNOTS = 4


@dataclass(frozen=True)
class Smoother:
    fit: HalFit
    relaxed: HalFit
    influence: Floats
    """The influence curves of the coefficients of `gradient`, with a row for everyone in the cohort."""

    @classmethod
    def learn(cls, cohort: Cohort, names: Sequence[str], X: Floats, y: Floats, rows: Bools) -> Self:
        """Regress `y` on the columns of `X`, of which there may be none, among `rows`."""
        features = tuple(Feature(name, unpenalized=True) for name in names)
        problem = Problem(X[rows], features, y[rows], "squared", cohort.folds[0][rows], cohort.weights[rows])
        count = int(np.clip(rows.sum() // ROWS_PER_KNOT, 2, MOST_KNOTS))
        knots = (count, min(count, INTERACTION_KNOTS))
        fits = [fit_hal(Hal(order=order, max_degree=2, knots=knots), problem) for order in (1, 2)]
        fit = min(fits, key=lambda fit: fit.cv_risk)
        fit = fit.at(fit.alpha / UNDERSMOOTHING) if names else fit
        model = WorkingModel(fit.relaxed(), problem)
        influence = np.zeros((len(cohort), len(model.relaxed.coefficients)))
        influence[rows] = model.influence(np.eye(influence.shape[1])) / rows.mean()
        return cls(fit, model.relaxed, influence)

    def values(self, points: Floats) -> Floats:
        return self.fit.predict(points)

    def gradient(self, points: Floats) -> Floats:
        return self.relaxed.design(points)

    def influence_at(self, points: Floats) -> Floats:
        return self.influence @ self.gradient(points).T

    def std_errors(self, points: Floats, inference: Inference) -> Floats:
        """Those of `influence_at`, for more points than it has room for."""
        gradient = self.gradient(points)
        return np.sqrt(
            np.maximum((gradient @ inference.covariance(self.influence) * gradient).sum(axis=1), 0)
        )

    def summary(self) -> dict[str, Any]:
        return {"order": self.fit.settings.order, "terms": self.influence.shape[1], "penalty": self.fit.alpha}

    def findings(self) -> list[Finding]:
        message = "The curve's working model did not converge, so its shape is approximate."
        return [] if self.fit.converged else [warning("fit_not_converged", message)]
