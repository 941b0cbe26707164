"""The plain lasso on standardised columns, by HAL's solver: one path serves every fold."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Ints, Tables
from halengine.hal import LINEAR, LOSSES, Basis, Block, Budget
from halengine.learners.losses import mean_loss
from halengine.learners.problem import Loss, Problem
from halengine.learners.scaling import in_best_form
from halengine.learners.training import Rows, run_lasso

_BUDGET = Budget(terms=2500)


@dataclass(frozen=True)
class LinearModel:
    intercept: float
    slopes: Floats
    loss: Loss

    def predict(self, X: Floats, offset: Floats | None = None) -> Floats:
        return LOSSES[self.loss].mean(self.intercept + X @ self.slopes + (0 if offset is None else offset))


class LassoFit:
    """The fits without each fold and to the full sample, at the penalty of least held-out loss."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem = problem.counted()
        X, low, span = problem.X, problem.X.min(axis=0), np.ptp(problem.X, axis=0)
        unpenalised = np.array([feature.unpenalized for feature in problem.features], bool)
        free, priced = np.flatnonzero(unpenalised & (span > 0)), np.flatnonzero(~unpenalised & (span > 0))
        scaled = (X[:, priced] - low[priced]) / span[priced]
        weights = np.ones(len(X)) if problem.weights is None else problem.weights
        shares = weights / weights.sum()
        spreads = np.sqrt(shares @ (scaled - shares @ scaled) ** 2)
        rows, self._lanes = Rows.of(problem, in_best_form(scaled), X[:, free])
        lasso = run_lasso(rows, linear_basis(len(priced)), spreads, budget=_BUDGET)
        self.work, solution = lasso.path.work, lasso.solution
        self._summary = {"alpha": solution.alpha, "converged": solution.converged}

        slopes, selected = np.zeros((rows.lanes, X.shape[1])), priced[solution.indices]
        slopes[:, free], slopes[:, selected] = solution.unpenalised, solution.coefficients / span[selected]
        intercepts = solution.intercepts - slopes[:, selected] @ low[selected]
        self._models = [LinearModel(*own, problem.loss) for own in zip(intercepts, slopes, strict=True)]
        self.model = self._models[-1]

    def predict(self, X: Floats, folds: Ints | None = None, offset: Floats | None = None) -> Floats:
        """Predicted means: from the full-sample fit, or for each row from the fit without its fold."""
        if folds is None:
            return self.model.predict(X, offset)
        means, lanes = np.empty(len(X)), self._lanes[np.minimum(folds, len(self._lanes) - 1)]
        for lane, model in enumerate(self._models):
            rows = lanes == lane
            means[rows] = model.predict(X[rows], None if offset is None else offset[rows])
        return means

    def tables(self) -> Tables:
        problem = self._problem
        held_out = self.predict(problem.X, problem.folds, problem.offset)
        risk = mean_loss(problem.y, held_out, problem.weights, problem.loss)
        return {"fits": pd.DataFrame([{"learner": "lasso", "cv_risk": risk, **self._summary}])}


def linear_basis(columns: int) -> Basis:
    """One term for each column: the column itself."""
    return Basis([Block((column,), (np.array([LINEAR]),)) for column in range(columns)], order=1)
