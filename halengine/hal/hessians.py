"""Every lane's Hessian on the working set, as cheaply as will do."""

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.hal.compiler import kernel
from halengine.hal.factors import LINEAR, PIECES, POWERS, Factors
from halengine.hal.objective import Objective
from halengine.hal.samples import DenseSample, SparseSample
from halengine.hal.terms import Terms
from halengine.matrices import side_by_side, take_rows

_LEAST_SAMPLE = 20_000


class Hessians:
    """Computes rows of the Hessians on demand.

    They only steer: gradients are exact, so a rough Hessian costs passes but no accuracy. They start from a
    sample of the rows, with the full sample's curvature in every lane (a training fold's Hessian is then the
    total less that fold's share), and are sharpened on request.
    """

    def __init__(self, objective: Objective) -> None:
        self._objective, self._rows = objective, objective.rows
        self._variables = _variables_as_terms(objective)
        self._apart = np.zeros(objective.n_lanes, bool)
        """The lanes that have a curvature of their own."""
        self._curvatures: list[tuple[Ints, Floats]] = []
        """Lanes, and the sampled rows' weights in their Hessians."""
        self._draw_sample(max(_LEAST_SAMPLE, len(self._rows.y) // 10))

    @property
    def exact(self) -> bool:
        """Whether a quadratic model with these Hessians is the loss itself."""
        return self._rows.loss.quadratic and len(self._weights) == len(self._rows.y)

    def sharpen(self, lanes: Bools) -> None:
        """From the next `take` on, use more rows or, if all are in use, these lanes' own curvatures."""
        if len(self._weights) < len(self._rows.y):
            self._draw_sample(3 * len(self._weights))
        else:
            self._apart[:-1] |= lanes[:-1]

    def take(self, variables: Ints, coefficients: Floats, out: Floats) -> None:
        """Write the Hessians at these coefficients to `out`, by lane."""
        lanes = np.arange(len(self._apart))
        groups = [lanes[~self._apart], *lanes[self._apart, None]]
        self._curvatures = [(group, self._curvature(variables, coefficients, group[-1])) for group in groups]
        self.extend(variables, 0, out)

    def extend(self, variables: Ints, old: int, out: Floats) -> None:
        """Add the rows and columns of the variables after the first `old`, at the last `take`'s curvature."""
        for lanes, weights in self._curvatures:
            shares = self._sample.shares(variables, weights, len(variables) - old)
            _fill(shares, lanes, self._objective.lane_weights, old, out)

    def furthest_shift(self, variables: Ints, changes: Floats) -> Floats:
        """By lane, the most that a change of coefficients moves a sampled training row's linear predictor."""
        shifts = (abs(self._sample.combine(variables, change)) for change in changes)
        return np.array([shift[self._training(lane) > 0].max(initial=0) for lane, shift in enumerate(shifts)])

    def _draw_sample(self, size: int) -> None:
        rows, folds = self._rows, self._objective.folds
        sample = np.arange(len(folds))
        if 1.5 * size < len(folds):
            sample = np.sort(np.random.default_rng(0).choice(len(folds), size, replace=False))
        sample = sample[np.argsort(folds[sample], kind="stable")]
        self._edges = np.searchsorted(folds[sample], np.arange(self._objective.n_lanes + 1))
        X = side_by_side(take_rows(rows.design.X, sample), rows.free[sample])
        kind = DenseSample if isinstance(X, np.ndarray) else SparseSample
        self._sample = kind(self._variables, X, self._edges, self._objective.n_jobs)
        self._weights, self._offset = rows.weights[sample] * (len(folds) / len(sample)), rows.offset[sample]

    def _training(self, lane: int) -> Floats:
        """The sampled rows' weights, but zero where the lane holds them out."""
        weights = self._weights.copy()
        if lane < len(self._apart) - 1:
            weights[self._edges[lane] : self._edges[lane + 1]] = 0.0
        return weights

    def _curvature(self, variables: Ints, coefficients: Floats, lane: int) -> Floats:
        loss = self._rows.loss
        if loss.quadratic:
            return self._weights
        link = self._sample.combine(variables, coefficients[lane]) + self._offset
        variance = loss.variance(loss.mean(link))
        return self._training(lane) * np.maximum(variance, 1e-12 * self._rows.scale)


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


@kernel
def _fill(shares: Floats, lanes: Ints, lane_weights: Floats, old: int, hessians: Floats) -> None:
    """Write these lanes' new rows and columns. The last share becomes the total."""
    folds, new = len(shares) - 1, shares.shape[1]
    for s in range(new):
        whole = shares[folds, s]
        for fold in range(folds):
            share = shares[fold, s]
            for t in range(old + s + 1):
                whole[t] += share[t]
    for lane in lanes:
        H, scale, left_out = hessians[lane], 1 / lane_weights[lane], 1.0 if lane < folds else 0.0
        for s in range(new):
            row, whole, share = H[old + s], shares[folds, s], shares[lane, s]
            for t in range(old + s + 1):
                row[t] = (whole[t] - left_out * share[t]) * scale
            # What the subtraction leaves of a term that lives in one fold is rounding error.
            row[old + s] += 1e-14 * whole[old + s] * scale
        for t in range(old + new):
            for s in range(max(old, t + 1), old + new):
                H[t, np.uint64(s)] = H[np.uint64(s), t]
