"""The few variables that may be non-zero, with every lane's quadratic model of the loss on them."""

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.hal.active_set import Models, minimise
from halengine.hal.compiler import kernel
from halengine.hal.factors import LINEAR, PIECES, POWERS, Factors
from halengine.hal.memory import aligned, check_budget
from halengine.hal.objective import Objective, in_parallel
from halengine.hal.terms import TILE, Terms, add_cross_products, tile_scratch

_PADDING = 8
_FIRST_SAMPLE = 20_000
_PARALLEL_WORK = 10**7
"""Multiplications that repay starting threads."""


class WorkingSet:
    """Variables in order of admission, the free columns first.

    The Hessians only steer: gradients are exact, so a rough Hessian costs passes but no accuracy. They start
    as cheap as can be, from a sample of the rows and with the full-sample lane's curvature in every lane (a
    training fold's Hessian is then the total less that fold's share), and are sharpened on request.
    """

    def __init__(self, objective: Objective, variables: Ints, coefficients: Floats) -> None:
        self._objective, self._rows = objective, objective.rows
        self._factors = _with_free_columns(objective)
        self._own_curvature = False
        self._draw_sample(max(_FIRST_SAMPLE, len(self._rows.y) // 10))
        self.models = _allocate(objective.n_lanes, 120)
        self.restart(variables, coefficients)

    @property
    def coefficients(self) -> Floats:
        """By lane and variable; a view."""
        return self.models.coefficients[:, : len(self.variables)]

    def restart(self, variables: Ints, coefficients: Floats) -> None:
        """Start afresh from these variables, with Hessians at these coefficients."""
        products = self._products_of(variables)
        weights, loss = self._weights[None], self._rows.loss
        if not loss.quadratic:
            terms = Terms.of(self._factors, products)
            lanes = coefficients if self._own_curvature else coefficients[-1:]
            eta = np.array([terms.combine(self._X, lane) for lane in lanes]) + self._offset
            variance = loss.variance(loss.mean(eta))
            weights = weights * np.maximum(variance, 1e-10 * max(variance.mean(), 1e-10))
        self._curvature = weights
        self.variables, self._products = variables[:0], products[:0]
        self.models.n_active[:] = 0
        self._extend(variables, products)
        self.coefficients[:] = coefficients

    def move_to(self, variables: Ints, coefficients: Floats) -> None:
        """Jump to other coefficients, keeping the Hessians if they do not depend on them."""
        if not self._rows.loss.quadratic or not np.isin(variables, self.variables).all():
            self.restart(variables, coefficients)
            return
        order = np.argsort(self.variables)
        self.coefficients[:], self.models.n_active[:] = 0.0, 0
        self.coefficients[:, order[np.searchsorted(self.variables[order], variables)]] = coefficients

    def sharpen(self) -> None:
        """Take more care over the Hessians from the next restart on."""
        if len(self._X) < len(self._rows.y):
            self._draw_sample(3 * len(self._X))
        else:
            self._own_curvature = True

    @property
    def exact(self) -> bool:
        """Whether the models are the loss itself."""
        return self._rows.loss.quadratic and len(self._X) == len(self._rows.y)

    def admit(self, variables: Ints) -> None:
        """Add variables, at zero."""
        self._extend(variables, self._products_of(variables))

    def minimise(self, lanes: Ints, gradient: Floats, upper: Floats, lower: Floats, slack: Floats) -> None:
        """Move `lanes` to the minima of their penalised models. Arrays are by lane and variable."""
        capacity = self.models.coefficients.shape[1]
        n_jobs = self._rows.n_jobs if len(self.variables) ** 3 > _PARALLEL_WORK else 1
        groups = lanes[:, None] if n_jobs > 1 else lanes[None]

        def solve(group: int) -> None:
            work, shortlist = aligned(5, capacity), np.empty(capacity, int)
            minimise(self.models, groups[group], gradient, upper, lower, slack, work, shortlist)

        in_parallel(solve, len(groups), n_jobs)

    def _draw_sample(self, size: int) -> None:
        rows, folds = self._rows, self._objective.folds
        sample = np.arange(len(folds))
        if 1.5 * size < len(folds):
            sample = np.sort(np.random.default_rng(0).choice(len(folds), size, replace=False))
        sample = sample[np.argsort(folds[sample], kind="stable")]
        self._edges = np.searchsorted(folds[sample], np.arange(self._objective.n_lanes + 1))
        self._X = np.hstack([rows.design.X[sample], rows.free[sample]])
        self._weights, self._offset = rows.weights[sample] * (len(folds) / len(sample)), rows.offset[sample]

    def _products_of(self, variables: Ints) -> Ints:
        basis, n_free = self._rows.design.basis, self._objective.n_free
        products, free = np.full((len(variables), basis.degree), -1), variables < n_free
        products[free, 0] = len(basis.factors.column) + variables[free]
        products[~free] = basis.factors_of(variables[~free] - n_free)
        return products

    def _extend(self, variables: Ints, products: Ints) -> None:
        old, new = len(self.variables), len(variables)
        if old + new + _PADDING > self.models.coefficients.shape[1]:
            self.models = _enlarge(self.models, old, old + new)
        self.variables = np.concatenate([self.variables, variables])
        self._products = np.concatenate([self._products, products])
        self.models.coefficients[:, old:] = 0.0
        terms = Terms.of(self._factors, self._products)
        for lane, weights in enumerate(self._curvature):
            shares = self._cross_products(terms, weights, new)
            lanes = (lane, lane + 1) if len(self._curvature) > 1 else (0, len(shares))
            _fill_hessians(shares, *lanes, self._objective.lane_weights, old, self.models.hessians)

    def _cross_products(self, terms: Terms, weights: Floats, new: int) -> Floats:
        """Each fold's share of the last `new` rows of the Hessian."""
        shares = np.zeros((self._objective.n_lanes, new, len(terms) + 1))
        n_jobs = self._rows.n_jobs if len(self._X) * new * len(terms) > _PARALLEL_WORK else 1
        step = 1 if n_jobs > 1 else len(shares)

        def add(first: int) -> None:
            edges, out = self._edges[first : first + step + 1], shares[first : first + step]
            scratch = aligned(4, TILE), *tile_scratch(terms.factors, len(terms))
            add_cross_products(terms.factors, terms.products, self._X, weights, edges, out, *scratch)

        in_parallel(add, len(shares) // step, n_jobs)
        return shares


@kernel
def _fill_hessians(shares: Floats, first: int, last: int, scales: Floats, old: int, hessians: Floats) -> None:
    """Write the new rows and columns of lanes `first` to `last - 1`. The last share belongs to no fold."""
    folds, new = len(shares) - 1, shares.shape[1]
    for s in range(new):
        whole, count = shares[folds, s], old + s + 1
        for fold in range(folds):
            share = shares[fold, s]
            for t in range(count):
                whole[t] += share[t]
        for lane in range(first, last):
            row, share = hessians[lane, old + s], shares[lane, s]
            scale, left_out = 1 / scales[lane], 1.0 if lane < folds else 0.0
            for t in range(count):
                row[t] = (whole[t] - left_out * share[t]) * scale
            # What the subtraction leaves of a term that lives in one fold is rounding error.
            row[old + s] += 1e-14 * whole[old + s] * scale
    for lane in range(first, last):
        for t in range(old + new):
            for s in range(max(old, t + 1), old + new):
                hessians[lane, t, s] = hessians[lane, s, t]


def _allocate(lanes: int, capacity: int) -> Models:
    check_budget(16.0 * lanes * capacity**2, f"A fit with {capacity:,} terms in play")
    square = lanes, capacity, capacity
    active, n_active = np.zeros((lanes, capacity), int), np.zeros(lanes, int)
    return Models(aligned(*square), aligned(*square), active, n_active, np.zeros((lanes, capacity)))


def _enlarge(models: Models, used: int, needed: int) -> Models:
    # An odd number of cache lines in a row keeps a column from falling into one cache set.
    larger = _allocate(len(models.active), (needed * 3 // 2 + _PADDING) // 16 * 16 + 24)
    k = models.n_active.max()
    larger.hessians[:, :used, :used] = models.hessians[:, :used, :used]
    larger.factors[:, :k, :k] = models.factors[:, :k, :k]
    larger.active[:, :k], larger.n_active[:] = models.active[:, :k], models.n_active
    larger.coefficients[:, :used] = models.coefficients[:, :used]
    return larger


def _with_free_columns(objective: Objective) -> Factors:
    """The basis's factors, then the identity on each free column, as if those followed the columns of X."""
    design, count = objective.rows.design, objective.n_free
    thresholds, polynomials = np.full((count, PIECES), np.inf), np.zeros((count, PIECES, POWERS))
    thresholds[:, 0], polynomials[:, 0, 1] = -np.inf, 1.0
    columns = design.X.shape[1] + np.arange(count)
    knots, orders, centres = np.full(count, LINEAR), np.ones(count, int), np.zeros(count)
    free = Factors(columns, knots, orders, centres, np.zeros(count, bool), thresholds, polynomials)
    return Factors(*map(np.concatenate, zip(design.basis.factors, free, strict=True)))
