"""Gradients for a pair of covariates with a knot at every point, in n log n time instead of n squared.

A line sweeps down the first covariate. The rows that it has passed go into a Fenwick tree over the second,
which gives each term, when the line reaches its knot, the moments of the rows above and to the right of it.
"""

from typing import NamedTuple

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.hal.compiler import QUAD, add_to, kernel, load, store, zeros
from halengine.hal.memory import aligned
from halengine.hal.terms import Terms


class _Stops(NamedTuple):
    """Rows or terms, in the order in which the line meets them."""

    number: Ints
    height: Floats
    """On the first covariate."""
    node: Ints
    """The place on the second, counted from 1 at the greatest knot."""
    weights: Floats
    """For each moment: a row's monomial, or a term's coefficient on it."""


def can_sweep(terms: Terms) -> bool:
    """Whether a block's terms are pairs of factors that are one polynomial from their knots upwards."""
    pairs = len(terms) > 0 and np.count_nonzero(terms.products[0] >= 0) == 2
    return pairs and not terms.factors.polynomials[:, 1:].any()


class Sweep:
    """One block on one chunk of rows."""

    def __init__(self, terms: Terms, X: Floats) -> None:
        factors, (first, second) = terms.factors, terms.products.T[:2]
        heights, starts = factors.thresholds[first, 0], factors.thresholds[second, 0]
        powers = 1 + int(np.nonzero(factors.polynomials[:, 0])[1].max(initial=0))
        knots = np.unique(starts)
        self._size = len(knots) + 1

        def stops(height: Floats, across: Floats, left: Floats, right: Floats) -> _Stops:
            order = np.argsort(-height, kind="stable")
            nodes = self._size - np.searchsorted(knots, across, side="right")
            weights = (left[:, :powers, None] * right[:, None, :powers]).reshape(len(height), -1)
            return _Stops(order, height[order], nodes[order], weights[order])

        self._terms = stops(heights, starts, factors.polynomials[first, 0], factors.polynomials[second, 0])
        x, z = X[:, factors.column[first[0]]], X[:, factors.column[second[0]]]
        self._rows = stops(x, z, np.vander(x, powers, increasing=True), np.vander(z, powers, increasing=True))

    def correlate(self, residuals: Floats, out: Floats) -> None:
        """Add to `out` (term, lane) the terms' inner products with `residuals` (row, lane)."""
        tree = aligned(self._size, self._rows.weights.shape[1], residuals.shape[1])
        _sweep(self._rows, self._terms, residuals, tree, out)


@kernel
def _sweep(rows: _Stops, terms: _Stops, residuals: Floats, tree: Floats, out: Floats) -> None:
    size, moments, lanes = tree.shape
    passed = 0
    for t in range(len(terms.number)):
        while passed < len(rows.number) and rows.height[passed] >= terms.height[t]:
            # Node 0 is in no sum, so it holds the moments on their way in.
            for m in range(moments):
                for lane in range(0, lanes, 4):
                    residual = load(residuals, rows.number[passed] * lanes + lane, QUAD)
                    store(tree, m * lanes + lane, rows.weights[passed, m] * residual)
            node = rows.node[passed]
            while node < size:
                for j in range(0, moments * lanes, 4):
                    add_to(tree, node * moments * lanes + j, load(tree, j, QUAD))
                node += node & -node
            passed += 1
        for lane in range(0, lanes, 4):
            node, gradient = terms.node[t], zeros(QUAD)
            while node:
                for m in range(moments):
                    gradient += terms.weights[t, m] * load(tree, (node * moments + m) * lanes + lane, QUAD)
                node -= node & -node
            add_to(out, terms.number[t] * lanes + lane, gradient)
