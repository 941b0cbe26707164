"""Plain versions of what the solver computes, on explicit matrices, and problems to try it on."""

from itertools import combinations, pairwise, product

import numpy as np

from halengine.hal import LINEAR, LOSSES, Basis, Block


def covariates(rng, n, d=4):
    """Uniform, skewed, tied and binary columns in [0, 1], in turn."""
    u = rng.random((n, d))
    shapes = [lambda x: x, lambda x: x**3, lambda x: np.round(4 * x) / 4, lambda x: (x < 0.3) * 1.0]
    return np.column_stack([shapes[j % 4](u[:, j]) for j in range(d)])


def outcome(rng, X, loss, offset=0.0):
    eta = np.sin(5 * X[:, 0]) + 2 * X[:, 1] * X[:, 2] - X[:, 3] * X[:, 0] + offset
    if loss == "squared":
        return eta + 0.5 * rng.normal(size=len(X))
    mean = LOSSES[loss].mean(eta)
    return 1.0 * (rng.random(len(X)) < mean if loss == "logistic" else rng.poisson(mean))


def make_basis(X, order, counts=(6, 3), crossed=True, increasing=()):
    def knots(x, count):
        if np.isin(x, (0, 1)).all():
            return np.array([LINEAR])
        found = np.unique(np.quantile(x, np.arange(count) / count, method="inverted_cdf"))
        return np.append(LINEAR, found) if order == 2 else found

    blocks = []
    for degree, count in enumerate(counts, 1):
        for columns in combinations(range(X.shape[1]), degree):
            if crossed:
                blocks.append(Block(columns, tuple(knots(X[:, j], count) for j in columns)))
            else:
                points = np.unique(np.vstack([np.zeros(degree), X[:count, columns]]), axis=0)
                blocks.append(Block(columns, tuple(points.T), crossed=False))
    return Basis(blocks, order, increasing)


def spline(x, knot, order, centre=0.0):
    if knot == LINEAR:
        return x - centre
    if order == 0:
        return 1.0 * (x < knot if centre > 0 and knot <= centre else x >= knot)
    return np.maximum(knot - x if knot < centre else x - knot, 0) ** order / order


def rising_spline(x, knot, order, knots):
    """The integral from 0 of a box (order 1) or a hat (order 2) that starts at the knot."""
    if order == 0:
        return spline(x, knot, order)
    ahead = [*knots[knots > knot], 1.0, 1.0]
    if order == 1:
        return np.clip(x, max(knot, 0), ahead[0]) - max(knot, 0)
    corners = [(0.0, 1.0) if knot == LINEAR else (knot, 0.0), (ahead[0], 1.0), (ahead[1], 0.0)]
    area = np.zeros(len(x))
    for (left, low), (right, high) in pairwise(corners):
        if right > left:
            run = np.clip(x, left, right) - left
            area += low * run + (high - low) * run**2 / (2 * (right - left))
    return area


def matrix(basis, X, increasing=()):
    """The design matrix, and which of its columns may not have a negative coefficient."""
    columns, nonnegative = [], []
    for block in basis.blocks:
        order = basis.order if block.order is None else block.order
        centres = block.centres or (0.0,) * len(block.columns)
        for point in product(*block.knots) if block.crossed else zip(*block.knots, strict=True):
            values = np.ones(len(X))
            for j, knot, knots, centre in zip(block.columns, point, block.knots, centres, strict=True):
                if j in increasing:
                    values = values * rising_spline(X[:, j], knot, order, np.unique(knots))
                else:
                    values = values * spline(X[:, j], knot, order, centre)
            columns.append(values)
            nonnegative.append(any(j in increasing for j in block.columns))
    return np.column_stack(columns), np.array(nonnegative)


def dense_coefficients(solution, size):
    beta = np.zeros((len(solution.intercepts), size))
    beta[:, solution.indices] = solution.coefficients
    return beta


def worst_violation(
    solution,
    basis,
    X,
    y,
    loss,
    folds=None,
    weights=None,
    offset=None,
    unpenalised=None,
    penalties=1.0,
    increasing=(),
):
    """The largest violation of an optimality condition in any lane, as a share of the penalty."""
    n = len(y)
    design, nonnegative = matrix(basis, X, increasing)
    extra = np.empty((n, 0)) if unpenalised is None else unpenalised
    worst, alpha, lanes = 0.0, solution.alpha, len(solution.intercepts)
    for lane, beta in enumerate(dense_coefficients(solution, basis.size)):
        share = (np.ones(n) if weights is None else weights) * (folds != lane if lane < lanes - 1 else 1)
        eta = solution.intercepts[lane] + extra @ solution.unpenalised[lane] + design @ beta
        residual = share / share.sum() * (y - LOSSES[loss].mean(eta + (0 if offset is None else offset)))
        gradient = design.T @ residual
        gradient /= np.repeat(
            np.broadcast_to(penalties, (lanes, len(basis.blocks)))[lane], np.diff(basis.starts)
        )
        outside = np.where(nonnegative, gradient, abs(gradient)) - alpha
        terms = np.where(beta != 0, abs(gradient - alpha * np.sign(beta)), outside)
        assert (beta[nonnegative] >= 0).all()
        worst = max(worst, terms.max(), abs(residual.sum()), abs(extra.T @ residual).max(initial=0))
    return worst / alpha
