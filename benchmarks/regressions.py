"""Simulated regressions, and textbook bases for them, shared by the solver's benchmarks."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import expit, ndtr

from halengine.arrays import Floats, Ints
from halengine.hal import LINEAR, Basis, Block, Curve, Path

KNOTS = {0: (20, 10, 5), 1: (10, 5, 2), 2: (10, 5, 2)}
"""By order, then degree."""


@dataclass(frozen=True)
class Case:
    rows: int
    columns: int
    loss: str
    order: int
    degree: int
    covariates: str = "uniform"
    """Or correlated: "mixed" (symmetric, skewed and binary in turn) or "claims" (mostly rare flags)."""
    all_knots: bool = False
    increasing: tuple[int, ...] = ()

    @property
    def label(self) -> dict[str, object]:
        shape = f"{self.rows:,} x {self.columns} {self.covariates}"
        return {"data": shape, "loss": self.loss, "order": self.order, "degree": self.degree}

    @property
    def folds(self) -> Ints:
        return np.arange(self.rows) % 10

    def simulate(self) -> tuple[Floats, Floats]:
        rng = np.random.default_rng(0)
        X = rng.normal(size=(self.rows, self.columns))
        if self.covariates != "uniform":
            X = np.sqrt(0.6) * X + np.sqrt(0.4) * rng.normal(size=(self.rows, 1))
        X = ndtr(X)
        if self.covariates == "mixed":
            X[:, 1::3], X[:, 2::3] = X[:, 1::3] ** 3, X[:, 2::3] > 0.7
        elif self.covariates == "claims":
            X[:, 10:] = X[:, 10:] < rng.uniform(0.01, 0.2, self.columns - 10)
        z = 4 * X[:, :6].T - 2
        signal = np.sin(2 * z[0]) + z[1] * z[2] / 2 + abs(z[3]) - 1 + 0.8 * (z[4] > 0.5) - 0.4 * z[5]
        if self.loss == "squared":
            return X, signal + rng.normal(size=self.rows)
        if self.loss == "poisson":
            return X, 1.0 * rng.poisson(np.exp(signal / 2))
        return X, 1.0 * (rng.random(self.rows) < expit(signal))

    def basis(self, X: Floats) -> Basis:
        blocks = []
        for degree, count in enumerate(KNOTS[self.order][: self.degree], 1):
            knots = [self._knots(x, count) for x in X.T]
            for columns in combinations(range(self.columns), degree):
                if self.all_knots:
                    points = np.unique(np.vstack([np.zeros(degree), X[:, columns]]), axis=0)
                    blocks.append(Block(columns, tuple(points.T), crossed=degree == 1))
                else:
                    blocks.append(Block(columns, tuple(knots[j] for j in columns)))
        return Basis(blocks, self.order, self.increasing)

    def fit(self, X: Floats, y: Floats, n_jobs: int = 1) -> Curve:
        """Everything that a user waits for: knots, 10-fold cross-validation and the chosen fit."""
        path = Path(self.basis(X), X, y, loss=self.loss, folds=self.folds, n_jobs=n_jobs)
        curve = path.cross_validate()
        if not (curve.converged and path.solution(curve.alpha).converged):
            raise RuntimeError(f"{self} did not converge.")
        return curve

    def _knots(self, x: Floats, count: int) -> Floats:
        if ((x == 0) | (x == 1)).all():
            return np.array([LINEAR])
        knots = np.unique(np.sort(x)[np.arange(self.order == 0, count) * len(x) // count])
        return np.append(LINEAR, knots) if self.order == 2 else knots
