"""The lasso path of every training fold and of the full sample, solved as far as it is needed."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import scipy

from halengine.arrays import Floats, Ints
from halengine.errors import InputError, did_you_mean
from halengine.hal.basis import Basis
from halengine.hal.budget import UNLIMITED, Budget
from halengine.hal.design import Design
from halengine.hal.losses import LOSSES
from halengine.hal.objective import Objective
from halengine.hal.rows import Rows
from halengine.hal.solution import Solution
from halengine.hal.walk import LAST_PLACE, STEP, TOLERANCE, Curve, Walk
from halengine.hal.working_set import Point
from halengine.matrices import Matrix


class Path:
    """Minimises weighted mean loss (half the squared error) + alpha x the L1 norm of the terms' coefficients.

    `X` lies in [0, 1], and may be sparse. `folds` labels the rows from 0; lane v leaves fold v out, and the
    last is the full sample. The intercept and the `unpenalised` columns are not penalised. `penalties` scale
    alpha, by block or by lane and block; an infinite one bars the block. `y` may have a column for each
    lane. `tolerance` is the share of the penalty by which an optimality condition may be violated. No result
    depends on `n_jobs`.
    """

    def __init__(
        self,
        basis: Basis,
        X: Matrix,
        y: Floats,
        *,
        loss: str = "squared",
        folds: Ints | None = None,
        weights: Floats | None = None,
        offset: Floats | None = None,
        unpenalised: Floats | None = None,
        penalties: Floats | None = None,
        n_jobs: int = 1,
        tolerance: float = TOLERANCE,
    ) -> None:
        if loss not in LOSSES:
            raise InputError(f"Unknown loss {loss!r}.{did_you_mean(loss, LOSSES)}")
        labels = np.zeros(np.shape(X)[0], int) if folds is None else np.asarray(folds)
        if labels.shape != np.shape(X)[:1] or labels.dtype.kind not in "iu" or labels.min(initial=0) < 0:
            raise InputError("folds must give each row a whole number, counting from 0.")
        self.basis, self.n_folds = basis, 0 if folds is None else int(labels.max(initial=0)) + 1
        self._prices, self._n_jobs = _prices(penalties, self.n_folds + 1, len(basis.blocks)), max(n_jobs, 1)
        if np.ndim(y) == 2 and np.shape(y)[1] != self.n_folds + 1:
            raise InputError("y must be one column, or one for each fold and one for the full sample.")
        design = Design(basis, X, self.n_folds, self._n_jobs)
        self._rows = Rows(design, LOSSES[loss], y, weights, offset, unpenalised)
        self._n_free = self._rows.free.shape[1]
        objective = Objective(self._rows, labels.astype(int), self.n_folds, self._n_jobs)
        self._walk = Walk(objective, self._prices, tolerance)
        self.alpha_max = self._walk.alpha_max
        """The least penalty at which the full-sample fit has no terms."""

    @property
    def work(self) -> float:
        """The operations spent on all lanes so far, as counted from sizes."""
        return self._walk.meter.on_rows + self._walk.meter.on_terms

    def cross_validate(self, alphas: Floats | None = None, budget: Budget = UNLIMITED) -> Curve:
        """Held-out risks along the path.

        The default grid has twelve penalties a decade, from `alpha_max` down. It is sparser where the
        best is far off, and left two places past the best once the risk has clearly turned, or where the
        `budget` runs out. A grid that is given is used whole.
        """
        if not self.n_folds:
            raise InputError("Cross-validation needs folds.")
        if alphas is None:
            return self._walk.search(budget)
        if not len(alphas):
            raise InputError("The grid of penalties is empty.")
        return self._walk.follow(np.array([_checked_penalty(alpha) for alpha in alphas]))

    def solution(self, alpha: float, *, folds: bool = True) -> Solution:
        """The fit at any penalty; without `folds`, for the full sample alone, which is cheaper."""
        walk = self._walk if folds else self._full_walk()
        converged = walk.go_to(_checked_penalty(alpha))
        return self._solution(alpha, walk.descent.point, converged)

    def solution_at_norm(self, norm: float, *, folds: bool = True) -> Solution:
        """The fit whose full-sample variation norm is `norm`, or the least penalised if none is so large."""
        if not 0 <= norm < np.inf:
            raise InputError(f"The variation norm must be finite and not negative, not {norm}.")
        surplus = {self.alpha_max: -norm}

        def surplus_at(alpha: float) -> float:
            if alpha not in surplus:
                surplus[alpha] = self.solution(alpha, folds=False).norm - norm
            return surplus[alpha]

        above = alpha = self.alpha_max
        while self._walk.has_signal and surplus_at(alpha) < 0 and alpha > self.alpha_max * STEP**LAST_PLACE:
            above, alpha = alpha, alpha * STEP**3
        if surplus_at(alpha) > 0:
            alpha = scipy.optimize.brentq(surplus_at, alpha, above, xtol=1e-6 * alpha)
        return self.solution(alpha, folds=folds)

    def relax(self, solution: Solution) -> Solution:
        """Refit every lane without the penalty on its own terms, keeping any sign constraints."""
        walk = self._walk if len(solution.intercepts) > 1 else self._full_walk()
        start = self._point(solution)
        converged, separated = walk.relax(start, solution.alpha)
        point = Point(start.variables, walk.descent.point.on(start.variables))
        return replace(
            self._solution(solution.alpha, point, converged and solution.converged), separated=separated
        )

    @cached_property
    def _alone(self) -> Walk:
        objective = Objective(self._rows, np.zeros(len(self._rows.y), int), 0, self._n_jobs)
        return Walk(objective, self._prices[-1:], self._walk.tolerance)

    def _full_walk(self) -> Walk:
        """The walk of the full sample alone, knowing every point that the lanes together have reached."""
        if not self.n_folds:
            return self._walk
        for alpha, (variables, coefficients) in self._walk.visited.items():
            if alpha not in self._alone.visited:
                used = (coefficients[-1] != 0) | (variables < self._n_free)
                self._alone.visited[alpha] = Point(variables[used], coefficients[-1:, used])
        return self._alone

    def _solution(self, alpha: float, point: Point, converged: bool) -> Solution:
        order = np.argsort(point.variables)[self._n_free :]
        indices, coefficients = point.variables[order] - self._n_free, point.coefficients.take(order, axis=1)
        intercepts, slopes = self._rows.to_original(point.coefficients[:, : self._n_free])
        terms = self.basis.terms(indices)
        return Solution(float(alpha), terms, indices, coefficients, intercepts, slopes, converged)

    def _point(self, solution: Solution) -> Point:
        free = self._rows.to_free(solution.intercepts, solution.unpenalised)
        variables = np.concatenate([np.arange(self._n_free), self._n_free + solution.indices])
        return Point(variables, np.hstack([free, solution.coefficients]))


def _prices(penalties: Floats | None, n_lanes: int, n_blocks: int) -> Floats:
    prices = np.ones(n_blocks) if penalties is None else np.asarray(penalties, float)
    if prices.shape not in ((n_blocks,), (n_lanes, n_blocks)) or not (prices > 0).all():
        raise InputError("penalties must be positive, with one for each block or for each lane and block.")
    return np.broadcast_to(prices, (n_lanes, n_blocks)).copy()


def _checked_penalty(alpha: float) -> float:
    if not 0 < alpha < np.inf:
        raise InputError(f"A penalty must be positive and finite, not {alpha}.")
    return float(alpha)
