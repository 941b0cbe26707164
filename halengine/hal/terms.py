"""A short list of terms, computed outright: their values, linear combinations and cross products."""

from dataclasses import dataclass

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.errors import InputError
from halengine.hal import sparse
from halengine.hal.compiler import QUAD, add_to, kernel, load, store, subroutine, transpose, zeros
from halengine.hal.factors import PIECES, Factors
from halengine.hal.memory import aligned
from halengine.matrices import Matrix, Sparse, as_dense, as_matrix

TILE = 128
"""Rows evaluated at a time, so that the values stay in cache."""
PANEL = 32
"""Terms whose cross products with another are summed at a time: enough to hide the latency of a sum."""
_WIDE = (0,) * PANEL


@dataclass(frozen=True, eq=False)
class Terms:
    """Products of factors."""

    factors: Factors
    products: Ints
    """For each term, its rows of `factors`, padded with -1."""

    @classmethod
    def of(cls, factors: Factors, products: Ints) -> "Terms":
        """The terms with only the factors that they use."""
        used = np.zeros(len(factors.column) + 1, bool)
        used[products] = True
        places = used.cumsum() - 1
        places[-1] = -1
        return cls(factors.take(used[:-1].nonzero()[0]), places[products])

    def __len__(self) -> int:
        return len(self.products)

    def __getitem__(self, which: Ints | Bools | slice) -> "Terms":
        return Terms.of(self.factors, self.products[which])

    @property
    def columns(self) -> Ints:
        """Each term's columns, padded with -1."""
        return np.append(self.factors.column, -1)[self.products]

    @property
    def knots(self) -> Floats:
        """Each term's knots, padded with NaN."""
        return np.append(self.factors.knot, np.nan)[self.products]

    @property
    def orders(self) -> Ints:
        """The spline order of each term's factors, padded with -1."""
        return np.append(self.factors.order, -1)[self.products]

    @property
    def centres(self) -> Floats:
        """The centre of each term's factors, padded with NaN."""
        return np.append(self.factors.centre, np.nan)[self.products]

    @property
    def nonnegative(self) -> Bools:
        """Whether each term holds an increasing column."""
        return np.append(self.factors.increasing, False)[self.products].max(axis=1)

    def evaluate(self, X: Matrix) -> Floats:
        """The terms' values, one row for each row of `X`."""
        X = self._checked(X)
        if not isinstance(X, np.ndarray):
            return Terms.evaluate(*self.densely(X))
        values = np.empty((len(self), len(X)))
        _evaluate(self.factors, self.products, X, values, self._scratch())
        return values.T

    def combine(self, X: Matrix, coefficients: Floats, lanes: Ints | None = None) -> Floats:
        """`evaluate(X) @ coefficients`, without the matrix. With `lanes`, each row takes that row of them."""
        X, by_lane = self._checked(X), np.atleast_2d(coefficients)
        used = np.flatnonzero(by_lane.any(axis=0))
        if not isinstance(X, np.ndarray):
            return self[used]._combine_sparse(X, by_lane[:, used], lanes)
        sums, own = aligned(len(X) + 4), by_lane.take(used, axis=1)
        lanes = np.empty(0, int) if lanes is None else np.asarray(lanes, int) % len(own)
        _combine(self.factors, self.products[used], X, own, lanes, sums, self._scratch())
        return sums[: len(X)]

    def add_cross_products(self, X: Floats, weights: Floats, edges: Ints, out: Floats) -> None:
        """Add to `out[g, s, t]` the weighted sum over rows `edges[g]:edges[g + 1]` of new term s x term t.

        The new terms are the last `out.shape[1]`. Only entries with t up to s's own place are complete, and
        rows of `out` must be `PANEL` longer than that.
        """
        nonzero, panel = np.empty((out.shape[1], TILE + 1), np.uint32), aligned(TILE, PANEL)
        _add_cross_products(
            self.factors, self.products, X, weights, edges, out, nonzero, panel, self._scratch(out.shape[1])
        )

    def densely(self, X: Sparse) -> tuple["Terms", Floats]:
        """The same terms on a dense matrix of only the columns that they use."""
        columns, renumbered = np.unique(self.factors.column, return_inverse=True)
        return Terms(self.factors._replace(column=renumbered), self.products), as_dense(X[:, columns])

    def _combine_sparse(self, X: Sparse, coefficients: Floats, lanes: Ints | None) -> Floats:
        anchors, _ = sparse.find_anchors(self.factors, self.products, X)
        listed = anchors >= 0
        values = sparse.anchored_values(self.factors, self.products[listed], anchors[listed], X)
        entries = np.repeat(listed.nonzero()[0], np.diff(values.indptr))
        slopes = coefficients[0 if lanes is None else lanes[values.indices], entries]
        rest, columns = self[~listed].densely(X)
        sums = np.bincount(values.indices, values.data * slopes, X.shape[0])
        return sums + rest.combine(columns, coefficients[:, ~listed], lanes)

    def _checked(self, X: Matrix) -> Matrix:
        X = as_matrix(X)
        if X.ndim != 2 or X.shape[1] <= self.factors.column.max(initial=-1):
            raise InputError("X must be a matrix with the columns that the basis was made for.")
        return X

    def _scratch(self, more: int = 0) -> Floats:
        """Room for a tile of each term and each factor, and a panel more."""
        return aligned(len(self) + len(self.factors.column) + PANEL + more, TILE, zeroed=False)


@subroutine
def _fill_tile(factors: Factors, products: Ints, X: Floats, tile: Floats) -> None:
    """Put the terms' values on the first rows of `X` at the top of `tile`; below go the factors' values."""
    x, levels = tile[len(products)], tile[len(products) + 1 :]
    rows, column = min(TILE, len(X)), -1
    for f in range(len(factors.column)):
        if factors.column[f] != column:
            column = factors.column[f]
            for i in range(rows):
                x[i] = X[i, column]
        level = levels[f]
        for i in range(0, rows, 4):
            store(level, i, zeros(QUAD))
        for s in range(PIECES):
            threshold, polynomial = factors.thresholds[f, s], factors.polynomials[f, s]
            constant, linear, square = polynomial[0], polynomial[1], polynomial[2]
            for i in range(rows if threshold < np.inf else 0):
                value = constant + x[i] * (linear + x[i] * square)
                level[i] += value if x[i] >= threshold else 0.0
    for i in range(TILE):
        levels[-1, i] = 1.0
    for t in range(len(products)):
        values, first = tile[t], levels[products[t, 0]]
        for a in range(1, max(2, products.shape[1])):
            other = levels[products[t, a] if a < products.shape[1] else -1]
            for i in range(0, rows, 4):
                store(values, i, load(first, i, QUAD) * load(other, i, QUAD))
            first = values


@kernel
def _evaluate(factors: Factors, products: Ints, X: Floats, out: Floats, tile: Floats) -> None:
    for start in range(0, len(X), TILE):
        _fill_tile(factors, products, X[start:], tile)
        for t in range(len(products)):
            values = out[t, start:]
            for i in range(min(TILE, len(values))):
                values[i] = tile[t, i]


@kernel
def _combine(
    factors: Factors, products: Ints, X: Floats, coefficients: Floats, lanes: Ints, sums: Floats, tile: Floats
) -> None:
    """With no `lanes`, every row takes the first."""
    for start in range(0, len(X), TILE):
        _fill_tile(factors, products, X[start:], tile)
        rows = min(TILE, len(X) - start)
        for t in range(len(products)):
            for i in range(rows if len(lanes) else 0):
                sums[start + i] += coefficients[np.uint64(lanes[start + i]), t] * tile[t, i]
            for i in range(0, 0 if len(lanes) else rows, 4):
                add_to(sums, start + i, coefficients[0, t] * load(tile, t * TILE + i, QUAD))


@kernel
def _add_cross_products(
    factors: Factors,
    products: Ints,
    X: Floats,
    weights: Floats,
    edges: Ints,
    out: Floats,
    nonzero: Ints,
    panel: Floats,
    scratch: Floats,
) -> None:
    """Splines are zero on most rows, so each new term lists its other rows, and last their number."""
    count, new = len(products), out.shape[1]
    weighted, tile = scratch[:new], scratch[new:]
    for g in range(len(edges) - 1):
        for start in range(edges[g], edges[g + 1], TILE):
            rows = min(TILE, edges[g + 1] - start)
            _fill_tile(factors, products, X[start : start + rows], tile)
            for s in range(new):
                values, row_weights, found = tile[count - new + s], weights[start:], np.uint64(0)
                for i in range(rows):
                    nonzero[s, found], weighted[s, found] = i * PANEL, values[i] * row_weights[i]
                    found += np.uint64(values[i] != 0)
                nonzero[s, TILE] = found
            for t in range(0, count, PANEL):
                for c in range(0, min(PANEL, count - t), 4):
                    for i in range(0, rows, 4):
                        transpose(tile, (t + c) * TILE + i, panel, i * PANEL + c)
                for s in range(max(0, t - count + new), new):
                    sums, places, values = zeros(_WIDE), nonzero[s], weighted[s]
                    for e in range(places[TILE]):
                        sums += values[e] * load(panel, places[e], _WIDE)
                    add_to(out, (g * new + s) * out.shape[2] + t, sums)
