"""A problem's rows as the solver takes them, and one cross-validated lasso on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.errors import InputError
from halengine.hal import UNLIMITED, Basis, Budget, Curve, Path, Solution
from halengine.hal.walk import TOLERANCE
from halengine.learners.problem import Loss, Problem
from halengine.learners.sampling import case_control
from halengine.matrices import Matrix, as_dense, take_rows

# Settings are chosen on a sample of this many rows; the final fit uses all.
PILOT_ROWS = 40_000


@dataclass(frozen=True)
class Rows:
    scaled: Matrix
    linear: Floats
    y: Floats
    loss: Loss
    folds: Ints
    """Numbered from 0 with none empty. Lane v leaves out fold v, and the last lane nothing."""
    weights: Floats | None
    offset: Floats | None
    n_jobs: int
    observations: float
    """How many these rows stand for, however they are merged or sampled."""
    responses: Floats | None = None
    """By lane, if each has its own. `y` is then that of the lane which leaves the row out."""

    @classmethod
    def of(cls, problem: Problem, scaled: Matrix, linear: Floats, n_jobs: int = 1) -> tuple[Self, Ints]:
        """The problem's rows with these columns, and the lane that serves each fold."""
        filled = np.append(np.bincount(problem.folds) > 0, False)
        if filled.sum() < 2:
            raise InputError(
                f"Too few rows to cross-validate ({len(problem.y)} samples, all in one fold)."
                " Give more rows or groups."
            )
        lanes = np.where(filled, np.cumsum(filled) - 1, filled.sum())
        folds, weights = lanes[problem.folds], problem.weights
        observations = max(len(folds), 0.0 if weights is None else float(weights.sum()))
        rows = cls(
            scaled, linear, problem.y, problem.loss, folds, weights, problem.offset, n_jobs, observations
        )
        if problem.responses is not None:
            return replace(rows, responses=problem.responses[:, [*np.flatnonzero(filled), -1]]), lanes
        return rows.merged(), lanes

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def lanes(self) -> int:
        return int(self.folds.max()) + 2

    @cached_property
    def curvature(self) -> float:
        """The loss's second derivative at the mean, which turns a slope into a coefficient."""
        mean = float(np.average(self.y, weights=self.weights))
        return {"squared": 1.0, "logistic": mean * (1 - mean), "poisson": mean}[self.loss] or 1.0

    def merged(self) -> Self:
        """Equal rows as one, in a fixed order: a weight of 2 and a repeated row then give the same fit."""
        keys = [self.folds, self.y, *([] if self.offset is None else [self.offset])]
        count, dense = self.scaled.shape[1], isinstance(self.scaled, np.ndarray)
        keys_of_columns = np.sqrt(np.pi + np.arange(count + self.linear.shape[1]))
        # Column by column, since BLAS might give equal rows sums that differ in their last bit.
        marks = np.zeros(len(self)) if dense else self.scaled @ keys_of_columns[:count]
        columns = [*self.scaled.T, *self.linear.T] if dense else list(self.linear.T)
        for key, column in zip(keys_of_columns[0 if dense else count :], columns, strict=True):
            marks += key * column
        order = np.lexsort([*keys, marks])
        differs = np.zeros(len(self) - 1, bool)
        for values in (marks, *keys, *([self.scaled, self.linear] if dense else [])):
            if not differs.all():
                ordered = values[order]
                differs |= (ordered[1:] != ordered[:-1]).any(axis=1 if values.ndim > 1 else ())
        firsts = np.flatnonzero(np.append(True, differs))
        # Sparse rows are dear to move, so they keep the order in which they came.
        places = np.arange(len(firsts)) if dense else np.argsort(order[firsts])
        rows = self if differs.all() and not dense else self._take(order[firsts][places])
        if differs.all():
            return rows
        weights = np.ones(len(self)) if self.weights is None else self.weights[order]
        return replace(rows, weights=np.add.reduceat(weights, firsts)[places])

    def sample(self, size: int) -> Self:
        """About `size` rows, weighted to stand for all. Rare outcomes and heavy rows are favoured."""
        if len(self) <= 1.5 * size:
            return self
        weights = np.ones(len(self)) if self.weights is None else self.weights
        one_in_each_fold = np.unique(self.folds, return_index=True)[1]
        taken, chances = case_control(self.y, weights, size, self.loss != "squared", one_in_each_fold)
        return replace(self._take(taken), weights=weights[taken] / chances)

    def _take(self, rows: Ints) -> Self:
        arrays: dict[str, Any] = {
            name: values for name, values in vars(self).items() if isinstance(values, np.ndarray)
        }
        taken = {name: values[rows] for name, values in arrays.items() if name != "scaled"}
        return replace(self, scaled=take_rows(self.scaled, rows), **taken)

    def dense(self) -> Self:
        return replace(self, scaled=as_dense(self.scaled))

    def link(self, solution: Solution, lanes: Ints | int) -> Floats:
        link = solution.predict(self.scaled, self.linear, lanes)
        return link if self.offset is None else link + self.offset


@dataclass(frozen=True)
class Lasso:
    """A path of penalties on one basis, with the held-out loss along it."""

    basis: Basis
    path: Path
    curve: Curve
    floor: float
    """Held-out losses below this count as equal."""

    @property
    def risk(self) -> float:
        return max(self.curve.risk, self.floor)

    @property
    def alpha(self) -> float:
        """The greatest penalty with the least held-out loss."""
        good_enough = self.curve.alphas[self.curve.risks <= self.floor]
        return float(good_enough.max(initial=self.curve.alpha))

    @cached_property
    def solution(self) -> Solution:
        return self.path.solution(self.alpha)


@dataclass(frozen=True)
class Choice:
    """The lasso that a fit settled on, of the several that it tried."""

    lasso: Lasso
    work: float
    """Spent on them all."""
    rivals: tuple[Solution, ...] = ()
    """Others, on the same rows, that predict about as well."""


def run_lasso(
    rows: Rows,
    basis: Basis,
    penalties: Floats | None = None,
    alphas: Floats | None = None,
    budget: Budget = UNLIMITED,
    tolerance: float = TOLERANCE,
) -> Lasso:
    path = Path(
        basis,
        rows.scaled,
        rows.y if rows.responses is None else rows.responses,
        loss=rows.loss,
        folds=rows.folds,
        weights=rows.weights,
        offset=rows.offset,
        unpenalised=rows.linear,
        penalties=penalties,
        n_jobs=rows.n_jobs,
        tolerance=tolerance,
    )
    # Where classes are separable the loss falls for ever, but n rows cannot vouch for odds beyond n to 1.
    floor = 1 / rows.observations if rows.loss == "logistic" else -np.inf
    return Lasso(basis, path, path.cross_validate(alphas, budget), floor)
