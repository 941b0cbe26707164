"""The few variables that may be non-zero, with every lane's quadratic model of the loss on them."""

from typing import NamedTuple

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.hal.active_set import PADDING, Models, Penalty, minimise
from halengine.hal.compiler import kernel
from halengine.hal.factors import LINEAR, PIECES, POWERS, Factors
from halengine.hal.memory import aligned, check_budget
from halengine.hal.objective import Objective
from halengine.hal.terms import Terms, add_cross_products
from halengine.hal.threads import in_parallel

_FIRST_SAMPLE = 20_000
_PARALLEL_WORK = 10**7
"""Multiplications that repay starting threads."""


class Point(NamedTuple):
    """Coefficients by lane, for the free columns and then the terms that some lane uses."""

    variables: Ints
    coefficients: Floats

    def on(self, variables: Ints) -> Floats:
        """The coefficients of other variables, which must include these."""
        coefficients, order = np.zeros((len(self.coefficients), len(variables))), np.argsort(variables)
        coefficients[:, order[np.searchsorted(variables, self.variables, sorter=order)]] = self.coefficients
        return coefficients


class WorkingSet:
    """Variables in order of admission, the free columns first.

    The Hessians only steer: gradients are exact, so a rough Hessian costs passes but no accuracy. They start
    as cheap as can be, from a sample of the rows and with the full-sample lane's curvature in every lane (a
    training fold's Hessian is then the total less that fold's share), and are sharpened on request.
    """

    def __init__(self, objective: Objective, start: Point) -> None:
        self._objective, self._rows = objective, objective.rows
        self._all = _variables_as_terms(objective)
        self._apart = np.zeros(objective.n_lanes, bool)
        """The lanes that have a curvature of their own."""
        self._draw_sample(max(_FIRST_SAMPLE, len(self._rows.y) // 10))
        self.models = _allocate(objective.n_lanes)
        self.variables, self.age = start.variables[:0], 0
        """`age` counts the steps taken with the present Hessians."""
        self._curvatures: list[tuple[Ints, Floats]] = []
        """Lanes, and the rows' weights in their Hessians; empty while new Hessians are due."""
        self.move_to(start)

    @property
    def coefficients(self) -> Floats:
        """By lane and variable; a view."""
        return self.models.coefficients[:, : len(self.variables)]

    def renew(self) -> None:
        """Take new Hessians before the next step."""
        self._curvatures, self.models.n_active[:], self.age = [], 0, 0

    def move_to(self, point: Point) -> None:
        """Jump to other coefficients, keeping the Hessians if they do not depend on them."""
        if self._curvatures and self._rows.loss.quadratic:
            self.admit(np.setdiff1d(point.variables, self.variables, assume_unique=True))
        else:
            self.renew()
            self.variables = self.variables[:0]
            self.admit(point.variables)
        self.coefficients[:], self.models.n_active[:] = point.on(self.variables), 0

    def furthest_shift(self, change: Point) -> Floats:
        """By lane, the most that a change moves the linear predictor of a sampled training row."""
        terms, shifts = self._terms(change.variables), []
        for lane, coefficients in enumerate(change.coefficients):
            shift = abs(terms.combine(self._X, coefficients)) * (self._weights > 0)
            shift[self._edges[lane] : self._edges[lane + 1]] *= lane == self._objective.n_lanes - 1
            shifts.append(shift.max())
        return np.array(shifts)

    def sharpen(self, lanes: Bools) -> None:
        """Take more care over these lanes' Hessians when they are renewed."""
        if self.sampled:
            self._draw_sample(3 * len(self._X))
        elif not self._rows.loss.quadratic:
            self._apart[:-1] |= lanes[:-1]

    @property
    def sampled(self) -> bool:
        return len(self._X) < len(self._rows.y)

    def admit(self, variables: Ints) -> None:
        """Add variables, at zero."""
        old, new = len(self.variables), len(variables)
        if old + new + PADDING > self.models.coefficients.shape[1]:
            hessians = _enlarge(self.models.hessians, old, old + new)
            coefficients = np.zeros(hessians.shape[:2])
            coefficients[:, :old] = self.coefficients
            self.models = self.models._replace(hessians=hessians, coefficients=coefficients)
        self.variables = np.concatenate([self.variables, variables])
        self.models.coefficients[:, old:] = 0.0
        if self._curvatures and new:
            self._extend_hessians(self._terms(self.variables), old)

    def keep(self, wanted: Bools) -> None:
        """Drop the variables that are not wanted, nor active in any lane."""
        self.variables = self.variables[
            : _compact(self.models, self.variables, wanted, np.empty((2, len(wanted)), int))
        ]

    def minimise(self, lanes: Ints, slopes: Floats, penalty: Penalty) -> bool:
        """Move `lanes` to the minima of their penalised models; say whether all had room to get there."""
        if not self._curvatures:
            self._take_hessians()
        capacity, active = self.models.coefficients.shape[1], int(self.models.n_active.max())
        needed = (
            5 * (active or np.count_nonzero(self.coefficients, axis=1).max()) // 4 + self._objective.n_free
        )
        if needed + 3 * PADDING > len(self.models.factors[0]):
            factors = _enlarge(self.models.factors, active, needed + 2 * PADDING)
            places = np.zeros(factors.shape[:2], int)
            places[:, :active] = self.models.active[:, :active]
            self.models = self.models._replace(factors=factors, active=places)
        n_jobs = self._objective.n_jobs if len(self.variables) ** 3 > _PARALLEL_WORK else 1
        groups = lanes[:, None] if n_jobs > 1 else lanes[None]

        def solve(group: int) -> None:
            minimise(
                self.models, groups[group], slopes, penalty, aligned(5, capacity), np.empty(capacity, int)
            )

        in_parallel(solve, len(groups), n_jobs)
        self.age += 1
        return bool(self.models.n_active.max() + PADDING < len(self.models.factors[0]))

    def _draw_sample(self, size: int) -> None:
        rows, folds = self._rows, self._objective.folds
        sample = np.arange(len(folds))
        if 1.5 * size < len(folds):
            sample = np.sort(np.random.default_rng(0).choice(len(folds), size, replace=False))
        sample = sample[np.argsort(folds[sample], kind="stable")]
        self._edges = np.searchsorted(folds[sample], np.arange(self._objective.n_lanes + 1))
        self._X = np.hstack([rows.design.X[sample], rows.free[sample]])
        self._weights, self._offset = rows.weights[sample] * (len(folds) / len(sample)), rows.offset[sample]

    def _terms(self, variables: Ints) -> Terms:
        return Terms.of(self._all.factors, self._all.products.take(variables, axis=0))

    def _take_hessians(self) -> None:
        terms, lanes = self._terms(self.variables), np.arange(len(self._apart))
        self._curvatures = [(lanes[~self._apart], self._curvature(terms, lanes[-1]))]
        self._curvatures += [(np.array([lane]), self._curvature(terms, lane)) for lane in lanes[self._apart]]
        self._extend_hessians(terms, 0)

    def _extend_hessians(self, terms: Terms, old: int) -> None:
        for lanes, weights in self._curvatures:
            shares = self._cross_products(terms, weights, len(terms) - old)
            _fill_hessians(shares, lanes, self._objective.lane_weights, old, self.models.hessians)

    def _curvature(self, terms: Terms, lane: int) -> Floats:
        """Each sampled row's weight in a lane's Hessian."""
        loss = self._rows.loss
        if loss.quadratic:
            return self._weights
        variance = loss.variance(loss.mean(terms.combine(self._X, self.coefficients[lane]) + self._offset))
        weights = self._weights * np.maximum(variance, 1e-12 * self._rows.scale)
        if self._apart[lane]:
            weights[self._edges[lane] : self._edges[lane + 1]] = 0.0
        return weights

    def _cross_products(self, terms: Terms, weights: Floats, new: int) -> Floats:
        """Each fold's share of the last `new` rows of the Hessian."""
        shares = np.zeros((self._objective.n_lanes, new, len(terms) + 1))
        n_jobs = self._objective.n_jobs if len(self._X) * new * len(terms) > _PARALLEL_WORK else 1
        step = 1 if n_jobs > 1 else len(shares)

        def add(first: int) -> None:
            edges, out = self._edges[first : first + step + 1], shares[first : first + step]
            add_cross_products(terms.factors, terms.products, self._X, weights, edges, out, terms.scratch())

        in_parallel(add, len(shares) // step, n_jobs)
        return shares


@kernel
def _fill_hessians(shares: Floats, lanes: Ints, scales: Floats, old: int, hessians: Floats) -> None:
    """Write the new rows and columns of these lanes. The last share belongs to no fold."""
    folds, new = len(shares) - 1, shares.shape[1]
    for s in range(new):
        whole, count = shares[folds, s], old + s + 1
        for fold in range(folds):
            share = shares[fold, s]
            for t in range(count):
                whole[t] += share[t]
        for lane in lanes:
            row, share = hessians[lane, old + s], shares[lane, s]
            scale, left_out = 1 / scales[lane], 1.0 if lane < folds else 0.0
            for t in range(count):
                row[t] = (whole[t] - left_out * share[t]) * scale
            # What the subtraction leaves of a term that lives in one fold is rounding error.
            row[old + s] += 1e-14 * whole[old + s] * scale
    for lane in lanes:
        for t in range(old + new):
            for s in range(max(old, t + 1), old + new):
                hessians[lane, t, s] = hessians[lane, s, t]


@kernel
def _compact(models: Models, variables: Ints, wanted: Bools, work: Ints) -> int:
    """Fill the places of unwanted variables with wanted ones from the end; return how many are left."""
    for lane in range(len(models.active)):
        for a in range(models.n_active[lane]):
            wanted[models.active[lane, a]] = True
    holes, place, size, moves = work[0], work[1], 0, 0
    for j in range(len(variables)):
        place[j], holes[j - size] = j, j
        size += wanted[j]
    for j in range(size, len(variables)):
        if wanted[j]:
            place[j], variables[holes[moves]] = holes[moves], variables[j]
            holes[moves] = j
            moves += 1
    for lane in range(len(models.active)):
        H, beta, active = models.hessians[lane], models.coefficients[lane], models.active[lane]
        for a in range(models.n_active[lane]):
            active[a] = place[active[a]]
        for j in holes[:moves]:
            beta[place[j]], source, target = beta[j], H[j], H[place[j]]
            for t in range(len(variables)):
                target[t] = source[t]
        for t in range(size):
            for j in holes[:moves]:
                H[t, place[j]] = H[t, j]
    return size


def _allocate(lanes: int) -> Models:
    hessians, factors = aligned(lanes, 152, 152), aligned(lanes, 88, 88)
    return Models(hessians, factors, np.zeros((lanes, 88), int), np.zeros(lanes, int), np.zeros((lanes, 152)))


def _enlarge(squares: Floats, used: int, needed: int) -> Floats:
    """Each lane's square matrix, with room to grow."""
    # An odd number of cache lines in a row keeps a column from falling into one cache set.
    side = 3 * needed // 2 // 16 * 16 + 24
    check_budget(8.0 * len(squares) * side**2, f"A fit with {needed:,} terms in play")
    larger = aligned(len(squares), side, side)
    larger[:, :used, :used] = squares[:, :used, :used]
    return larger


def _variables_as_terms(objective: Objective) -> Terms:
    """The free columns, as if they followed the columns of X, and then the basis."""
    design, count = objective.rows.design, objective.n_free
    thresholds, polynomials = np.full((count, PIECES), np.inf), np.zeros((count, PIECES, POWERS))
    thresholds[:, 0], polynomials[:, 0, 1] = -np.inf, 1.0
    columns = design.X.shape[1] + np.arange(count)
    knots, orders, centres = np.full(count, LINEAR), np.ones(count, int), np.zeros(count)
    free = Factors(columns, knots, orders, centres, np.zeros(count, bool), thresholds, polynomials)
    products = np.full((count, design.basis.degree), -1)
    products[:, 0] = len(design.basis.factors.column) + np.arange(count)
    factors = Factors._make(map(np.concatenate, zip(design.basis.factors, free, strict=True)))
    return Terms(factors, np.concatenate([products, design.basis.products]))
