"""The lasso path of every training fold and of the full sample, solved as far as it is needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.errors import InputError, did_you_mean
from halengine.hal.basis import Basis
from halengine.hal.descent import Descent, Point
from halengine.hal.design import Design
from halengine.hal.losses import LOSSES
from halengine.hal.objective import Objective, Rows
from halengine.hal.solution import Solution

STEP = 1e-4 ** (1 / 49)
"""The ratio of successive penalties on the default grid."""
PATIENCE = 5
"""Penalties tried past the best."""
CURVE_TOLERANCE = 2e-2
TOLERANCE = 1e-4
"""How far, as a share of the penalty, an optimality condition may be violated in a `Solution`."""

_MOST_PENALTIES = 99


@dataclass(frozen=True, eq=False)
class Curve:
    """Held-out weighted mean loss along the path."""

    alphas: Floats
    risks: Floats
    fold_risks: Floats
    """By penalty and fold; NaN for an empty fold."""
    converged: bool

    @property
    def best(self) -> int:
        """The place of the least risk; ties go to the larger penalty."""
        tied = self.risks <= self.risks.min() + 1e-12 * abs(self.risks.min())
        return int(np.argmax(np.where(tied, self.alphas, -np.inf)))

    @property
    def alpha(self) -> float:
        return float(self.alphas[self.best])

    @property
    def risk(self) -> float:
        return float(self.risks[self.best])

    @property
    def exhausted(self) -> bool:
        """Whether the smallest of several penalties was the best."""
        return len(self.alphas) > 1 and self.alpha == self.alphas.min()


class Path:
    """Minimises weighted mean loss (half the squared error) + alpha x the L1 norm of the terms' coefficients.

    `X` lies in [0, 1]. `folds` labels the rows from 0; lane v leaves fold v out, and the last lane is the full
    sample. The intercept and the `unpenalised` columns are not penalised. `penalties` multiply alpha, by block
    or by lane and block; an infinite one bars the block.
    """

    def __init__(
        self,
        basis: Basis,
        X: Floats,
        y: Floats,
        *,
        loss: str = "squared",
        folds: Ints | None = None,
        weights: Floats | None = None,
        offset: Floats | None = None,
        unpenalised: Floats | None = None,
        penalties: Floats | None = None,
        n_jobs: int = 1,
    ) -> None:
        if loss not in LOSSES:
            raise InputError(f"Unknown loss {loss!r}.{did_you_mean(loss, LOSSES)}")
        n = len(X)
        y, offset = _by_row("y", y, n), _by_row("offset", np.zeros(n) if offset is None else offset, n)
        weights = _by_row("weights", np.ones(n) if weights is None else weights, n)
        extra = _by_row("unpenalised", np.empty((n, 0)) if unpenalised is None else unpenalised, n, ndim=2)
        if not n or weights.min() < 0 or weights.max() == 0:
            raise InputError("Weights must not be negative, and at least one row must have weight.")
        lowest, highest = LOSSES[loss].bounds
        if y.min() < lowest or y.max() > highest:
            raise InputError(f"With {loss} loss, y must lie between {lowest} and {highest}.")
        labels = np.zeros(n, int) if folds is None else np.asarray(folds)
        if labels.shape != (n,) or labels.dtype.kind not in "iu" or labels.min() < 0:
            raise InputError("folds must give each row a whole number, counting from 0.")
        self.basis, self.n_folds = basis, 0 if folds is None else int(labels.max()) + 1

        weights = weights / weights.sum()
        self._centres = (weights[:, None] * extra).sum(axis=0)
        spreads = np.sqrt((weights[:, None] * (extra - self._centres) ** 2).sum(axis=0))
        self._spreads = np.where(spreads > 1e-12 * abs(self._centres), spreads, np.inf)
        free = np.hstack([np.ones((n, 1)), (extra - self._centres) / self._spreads])
        # Centring keeps the rounding error of a squared loss in proportion to the outcome's spread.
        self._shift = float((weights * (y - offset)).sum()) if loss == "squared" else 0.0
        if loss == "squared":
            y, offset = y - offset - self._shift, np.zeros(n)
        design = Design(basis, np.ascontiguousarray(X, float), self.n_folds)
        self._rows = Rows(design, free, y, weights, offset, LOSSES[loss], n_jobs)
        self._scale = float(np.sqrt((weights * y**2).sum())) + 1e-4 * abs(self._shift) or 1.0

        self._penalties = np.ones((self.n_folds + 1, len(basis.blocks)))
        if penalties is not None:
            if np.shape(penalties) not in (self._penalties.shape, (len(basis.blocks),)) or not np.all(
                penalties > 0
            ):
                raise InputError(
                    "penalties must be positive, with one for each block or each lane and block."
                )
            self._penalties[:] = penalties
        objective = Objective(self._rows, labels.astype(int), self.n_folds)
        self._walk = _Walk(objective, self._penalties, self._null(), self._scale)
        self.alpha_max = self._walk.alpha_max
        """The least penalty at which the full-sample fit has no terms."""

    def cross_validate(self, alphas: Floats | None = None, *, patience: int | None = None) -> Curve:
        """Held-out risks. The default grid falls from `alpha_max` until `patience` penalties bring no gain.

        A grid that is given is used whole, unless `patience` is given too.
        """
        if not self.n_folds:
            raise InputError("Cross-validation needs folds.")
        if alphas is None:
            grid = self.alpha_max * STEP ** np.arange(_MOST_PENALTIES if self._walk.has_signal else 1)
            patience = PATIENCE if patience is None else patience
        else:
            grid = np.array([_checked_penalty(alpha) for alpha in alphas])
            if not len(grid):
                raise InputError("The grid of penalties is empty.")
        losses, converged = np.full((len(grid), self.n_folds), np.nan), True
        least, since_least = np.inf, 0
        for place in np.argsort(-grid, kind="stable"):
            converged &= self._walk.go_to(grid[place], CURVE_TOLERANCE)
            losses[place] = self._walk.descent.state.held_out_loss[:-1]
            risk = losses[place].sum()
            least, since_least = (risk, 0) if risk < least else (least, since_least + 1)
            if patience is not None and since_least >= patience:
                break
        tried = ~np.isnan(losses[:, 0])
        losses = losses[tried] * (2 if self._rows.loss.quadratic else 1)
        shares = self._walk.descent.objective.fold_weights[:-1]
        return Curve(
            grid[tried], losses.sum(axis=1), losses / np.where(shares > 0, shares, np.nan), converged
        )

    def solution(self, alpha: float, *, folds: bool = True) -> Solution:
        """The fit at any penalty; without `folds`, for the full sample alone, which is cheaper."""
        walk = self._walk if folds else self._full_walk()
        converged = walk.go_to(_checked_penalty(alpha), TOLERANCE)
        return self._solution(alpha, walk.descent.point, converged)

    def solution_at_norm(self, norm: float, *, folds: bool = True) -> Solution:
        """The fit whose full-sample variation norm is `norm`, or the least penalised if none is so large."""
        if not 0 <= norm < np.inf:
            raise InputError(f"The variation norm must be finite and not negative, not {norm}.")
        alpha, reached = self.alpha_max, 0.0
        for _ in range(_MOST_PENALTIES if self._walk.has_signal else 0):
            if reached >= norm:
                break
            above, alpha = (alpha, reached), alpha * STEP**2
            reached = self.solution(alpha, folds=False).norm
            if alpha < self.alpha_max * STEP**_MOST_PENALTIES:
                break
        if reached > norm:
            from scipy.optimize import brentq  # slow to import, and seldom needed

            known = dict([above, (alpha, reached)])
            alpha = brentq(
                lambda a: (known[a] if a in known else self.solution(a, folds=False).norm) - norm,
                alpha,
                above[0],
                xtol=1e-6 * alpha,
            )
        return self.solution(alpha, folds=folds)

    def relax(self, solution: Solution) -> Solution:
        """Refit every lane without the penalty on its own terms, keeping any sign constraints."""
        walk = self._walk if len(solution.intercepts) > 1 else self._full_walk()
        start = self._point(solution)
        converged = walk.relax(start, TOLERANCE * min(solution.alpha, self.alpha_max))
        return self._solution(
            solution.alpha, walk.descent.point, converged and solution.converged, solution.indices
        )

    def residuals(self, solution: Solution) -> Floats:
        """The full-sample lane's residuals times the rows' shares of weight, as `score_blocks` takes them."""
        rows, free = self._rows, self._point(solution).coefficients[-1, : self._rows.free.shape[1]]
        eta = (
            rows.offset + rows.free @ free + solution.terms.combine(rows.design.X, solution.coefficients[-1])
        )
        return rows.weights * (rows.y - rows.loss.mean(eta))

    def _null(self) -> Point:
        rows = self._rows
        coefficients = np.zeros((self.n_folds + 1, rows.free.shape[1]))
        if not rows.loss.quadratic:
            mean = np.clip((rows.weights * rows.y).sum(), 1e-10, rows.loss.bounds[1] - 1e-10)
            coefficients[:, 0] = rows.loss.link(mean) - (rows.weights * rows.offset).sum()
        return Point(np.arange(rows.free.shape[1]), coefficients)

    @cached_property
    def _alone(self) -> "_Walk":
        variables, coefficients = self._null()
        objective = Objective(self._rows, np.zeros(len(self._rows.y), int), 0)
        return _Walk(objective, self._penalties[-1:], Point(variables, coefficients[-1:]), self._scale)

    def _full_walk(self) -> "_Walk":
        if not self.n_folds:
            return self._walk
        for alpha, (variables, coefficients) in self._walk.visited.items():
            if alpha not in self._alone.visited:
                used = (coefficients[-1] != 0) | (variables < self._rows.free.shape[1])
                self._alone.visited[alpha] = Point(variables[used], coefficients[-1:, used])
        return self._alone

    def _solution(self, alpha: float, point: Point, converged: bool, indices: Ints | None = None) -> Solution:
        n_free = self._rows.free.shape[1]
        used = point.variables[n_free:] - n_free
        indices = np.sort(used) if indices is None else indices
        coefficients = np.zeros((len(point.coefficients), len(indices)))
        coefficients[:, np.searchsorted(indices, used)] = point.coefficients[:, n_free:]
        slopes = point.coefficients[:, 1:n_free] / self._spreads
        intercepts = point.coefficients[:, 0] + self._shift - slopes @ self._centres
        terms = self.basis.terms(indices)
        return Solution(float(alpha), terms, indices, coefficients, intercepts, slopes, converged)

    def _point(self, solution: Solution) -> Point:
        n_free = self._rows.free.shape[1]
        intercepts = solution.intercepts - self._shift + solution.unpenalised @ self._centres
        slopes = solution.unpenalised * np.where(np.isinf(self._spreads), 0.0, self._spreads)
        variables = np.concatenate([np.arange(n_free), n_free + solution.indices])
        return Point(variables, np.column_stack([intercepts, slopes, solution.coefficients]))


class _Walk:
    """A descent that remembers where it has been, and reaches a penalty in short steps from the nearest."""

    def __init__(self, objective: Objective, penalties: Floats, null: Point, scale: float) -> None:
        self.descent = Descent(objective, penalties, null, finest=1e-13 * scale)
        self.descent.refit(null, 1e-9 * scale)
        gradients = self.descent.steepest_gradients()
        self.has_signal = bool((gradients > 1e-8 * scale)[penalties[-1] < np.inf].any())
        self.alpha_max = float((gradients / penalties[-1]).max()) if self.has_signal else 1e-4 * scale
        self.visited = {self.alpha_max: self.descent.point}
        self._alpha: float | None = self.alpha_max

    def go_to(self, alpha: float, tolerance: float) -> bool:
        nearest = min(self.visited, key=lambda known: abs(np.log(known / alpha)))
        if nearest != self._alpha:
            self.descent.move_to(self.visited[nearest])
        while alpha < nearest * STEP**2.5:
            nearest *= STEP**2
            self._solve(nearest, CURVE_TOLERANCE)
        return self._solve(alpha, tolerance)

    def relax(self, start: Point, slack: float) -> bool:
        self.descent.move_to(start)
        self._alpha = None
        return self.descent.refit(start, slack)

    def _solve(self, alpha: float, tolerance: float) -> bool:
        converged = self.descent.solve(alpha, tolerance * min(alpha, self.alpha_max))
        self.visited[alpha], self._alpha = self.descent.point, alpha
        return converged


def _by_row(name: str, values: Floats, n: int, ndim: int = 1) -> Floats:
    values = np.array(values, float, order="C")
    if values.ndim != ndim or len(values) != n or not np.isfinite(values).all():
        raise InputError(f"{name} must have one finite {'value' if ndim == 1 else 'row'} for each row of X.")
    return values


def _checked_penalty(alpha: float) -> float:
    if not 0 < alpha < np.inf:
        raise InputError(f"A penalty must be positive and finite, not {alpha}.")
    return float(alpha)
