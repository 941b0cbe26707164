"""Terms that are zero on most rows, as those of a rare code are, kept as lists of their other rows.

Such a term has an *anchor*: a factor that is zero wherever its sparse column is. Only the anchor's rows are
ever visited, so a gradient is a short sum for all lanes at once, with no knots and no cells.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array

from halengine.arrays import Bools, Floats, Ints
from halengine.hal.compiler import Width, add_to, kernel, load, subroutine, zeros
from halengine.hal.factors import PIECES, Factors
from halengine.matrices import Sparse

MOST_FILLED = 0.25
"""The share of rows beyond which a column anchors nothing."""


class Lists(NamedTuple):
    """Columns as the kernels read them; or rows, whose `rows` are then columns."""

    edges: Ints
    rows: Ints
    values: Floats

    @classmethod
    def of(cls, X: Sparse) -> "Lists":
        return cls(X.indptr.astype(int), X.indices.astype(np.int32, copy=False), X.data)


def find_anchors(factors: Factors, products: Ints, X: Sparse) -> tuple[Ints, Ints]:
    """Each term's anchor with the fewest rows, or -1, and the number of rows on which it may not be zero."""
    at_zero = (factors.polynomials[:, :, 0] * (factors.thresholds <= 0)).sum(axis=1)
    counts = np.diff(X.indptr)[factors.column]
    counts = np.append(
        np.where((at_zero == 0) & (counts <= MOST_FILLED * X.shape[0]), counts, X.shape[0]), X.shape[0]
    )
    best = products[np.arange(len(products)), counts[products].argmin(axis=1)]
    return np.where(counts[best] < X.shape[0], best, -1), counts[best]


def anchored_values(factors: Factors, products: Ints, anchors: Ints, X: Sparse) -> Sparse:
    """The values of terms that all have anchors, by row and term."""
    room = int(np.diff(X.indptr)[factors.column[anchors]].sum())
    out = Lists(np.zeros(len(anchors) + 1, int), np.empty(room, np.int32), np.empty(room))
    spread, loaded = np.zeros((products.shape[1], X.shape[0])), np.full(products.shape[1], -1)
    _list_values(factors, products, anchors, Lists.of(X), spread, loaded, out)
    edges = out.edges.astype(np.int32) if room < 2**31 else out.edges
    return csc_array((out.values[: edges[-1]], out.rows[: edges[-1]], edges), (X.shape[0], len(anchors)))


@kernel
def _list_values(
    factors: Factors, products: Ints, anchors: Ints, X: Lists, spread: Floats, loaded: Ints, out: Lists
) -> None:
    """The other factors' columns are `spread` over all rows, and stay `loaded` for the next term."""
    filled = 0
    for t in range(len(anchors)):
        anchor, column = anchors[t], factors.column[anchors[t]]
        for a in range(products.shape[1]):
            f = products[t, a]
            if f >= 0 and f != anchor and loaded[a] != factors.column[f]:
                for e in range(X.edges[max(loaded[a], 0)], X.edges[loaded[a] + 1]):
                    spread[a, X.rows[e]] = 0.0
                loaded[a] = factors.column[f]
                for e in range(X.edges[loaded[a]], X.edges[loaded[a] + 1]):
                    spread[a, X.rows[e]] = X.values[e]
        for e in range(X.edges[column], X.edges[column + 1]):
            row, value = X.rows[e], 1.0
            for a in range(products.shape[1]):
                f = products[t, a]
                if f >= 0:
                    value *= _factor_at(factors, f, X.values[e] if f == anchor else spread[a, row])
            out.rows[filled], out.values[filled] = row, value
            filled += value != 0
        out.edges[t + 1] = filled


@subroutine
def _factor_at(factors: Factors, f: int, x: float) -> float:
    value, polynomials = 0.0, factors.polynomials
    for s in range(PIECES):
        if x >= factors.thresholds[f, s]:
            value += polynomials[f, s, 0] + x * (polynomials[f, s, 1] + x * polynomials[f, s, 2])
    return value


@kernel
def correlate(
    lists: Lists, terms: Ints, blocks: Ints, chosen: Bools, residuals: Floats, out: Floats, width: Width
) -> None:
    """Add to `out`, for the `terms` whose `blocks` are chosen, their inner products with each lane."""
    lanes = len(width)
    for t in range(len(terms)):
        if chosen[blocks[t]]:
            total = zeros(width)
            for e in range(np.uint64(lists.edges[t]), np.uint64(lists.edges[t + 1])):
                total += lists.values[e] * load(residuals, lists.rows[e] * lanes, width)
            add_to(out, terms[t] * lanes, total)


@kernel
def predict(
    lists: Lists, terms: Ints, blocks: Ints, chosen: Bools, coefficients: Floats, out: Floats, width: Width
) -> None:
    """Add to `out`, for each row and lane, the `terms` whose `blocks` are chosen times their coefficients."""
    lanes = len(width)
    for t in range(len(terms)):
        if chosen[blocks[t]]:
            coefficient = load(coefficients, terms[t] * lanes, width)
            for e in range(np.uint64(lists.edges[t]), np.uint64(lists.edges[t + 1])):
                add_to(out, lists.rows[e] * lanes, lists.values[e] * coefficient)


@kernel
def add_cross_products(
    by_row: Lists, places: Ints, dense: Floats, dense_places: Ints, weights: Floats, edges: Ints, out: Floats
) -> None:
    """As `Terms.add_cross_products`, for the pairs of which at least one term is listed.

    `places` and `dense_places` say where the listed terms and the columns of `dense` stand among them all.
    """
    first, old = len(places) + len(dense_places) - out.shape[1], 0
    for place in dense_places:
        old += place < first
    for g in range(len(edges) - 1):
        for i in range(edges[g], edges[g + 1]):
            for e in range(by_row.edges[i], by_row.edges[i + 1]):
                t, value = places[by_row.rows[e]], weights[i] * by_row.values[e]
                if t >= first:
                    sums = out[g, t - first]
                    for other in range(by_row.edges[i], e + 1):
                        sums[places[by_row.rows[other]]] += value * by_row.values[other]
                    for k in range(len(dense_places)):
                        sums[dense_places[k]] += value * dense[i, k]
                for k in range(old, len(dense_places)):
                    out[g, dense_places[k] - first, t] += value * dense[i, k]
