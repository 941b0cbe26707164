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


def anchored_values(
    factors: Factors, products: Ints, anchors: Ints, X: Sparse, rows: slice = slice(None)
) -> Sparse:
    """The values of terms that all have anchors, by row and term."""
    first, last, _ = rows.indices(X.shape[0])
    columns, spans = Lists.of(X), np.empty((X.shape[1], 2), int)
    _find_spans(columns, first, last, spans)
    room = int(np.diff(spans)[factors.column[anchors]].sum())
    out = Lists(np.zeros(len(anchors) + 1, int), np.empty(room, np.int32), np.empty(room))
    spread, loaded = np.zeros((products.shape[1], last - first)), np.full(products.shape[1], -1)
    _list_values(factors, products, anchors, columns, spans, first, spread, loaded, out)
    edges = out.edges.astype(np.int32) if room < 2**31 else out.edges
    return csc_array((out.values[: edges[-1]], out.rows[: edges[-1]], edges), (last - first, len(anchors)))


@kernel
def _find_spans(X: Lists, first: int, last: int, spans: Ints) -> None:
    """Where each column's entries in these rows start and stop."""
    for column in range(len(spans)):
        for side in range(2):
            low, high = X.edges[column], X.edges[column + 1]
            while low < high:
                middle = (low + high) // 2
                low, high = (middle + 1, high) if X.rows[middle] < (first, last)[side] else (low, middle)
            spans[column, side] = low


@kernel
def _list_values(
    factors: Factors,
    products: Ints,
    anchors: Ints,
    X: Lists,
    spans: Ints,
    first: int,
    spread: Floats,
    loaded: Ints,
    out: Lists,
) -> None:
    """The other factors' columns are `spread` over all rows, and stay `loaded` for the next term."""
    filled = 0
    for t in range(len(anchors)):
        anchor, column, alone = anchors[t], factors.column[anchors[t]], True
        for a in range(products.shape[1]):
            f = products[t, a]
            alone &= f < 0 or f == anchor
            if f >= 0 and f != anchor and loaded[a] != factors.column[f]:
                for e in range(spans[max(loaded[a], 0), 0], spans[max(loaded[a], 0), 1]):
                    spread[a, X.rows[e] - first] = 0.0
                loaded[a] = factors.column[f]
                for e in range(spans[loaded[a], 0], spans[loaded[a], 1]):
                    spread[a, X.rows[e] - first] = X.values[e]
        at_one = _factor_at(factors, anchor, 1.0)
        for e in range(spans[column, 0], spans[column, 1]):
            row, x = X.rows[e] - first, X.values[e]
            value = at_one if x == 1 else _factor_at(factors, anchor, x)
            for a in range(0 if alone else products.shape[1]):
                f = products[t, a]
                if f >= 0 and f != anchor:
                    value *= _factor_at(factors, f, spread[a, row])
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
