"""The rows on which Hessians are computed, dense or sparse, sorted by fold."""

import numpy as np
from scipy.sparse import csc_array, hstack

from halengine.arrays import Floats, Ints
from halengine.hal.compiler import QUAD, add_to, kernel, load
from halengine.hal.memory import aligned
from halengine.hal.sparse import Lists, anchored_values, find_anchors
from halengine.hal.terms import PANEL, Terms
from halengine.hal.threads import WORTH_THREADS, in_parallel
from halengine.matrices import Sparse


class DenseSample:
    """Any of a list of `terms`, named by their places in it, on rows whose folds start at `edges`."""

    def __init__(self, terms: Terms, X: Floats, edges: Ints, n_jobs: int) -> None:
        self._terms, self._X, self._edges, self._n_jobs = terms, X, edges, n_jobs

    def evaluate(self, variables: Ints) -> Floats:
        return self._terms[variables].evaluate(self._X)

    def combine(self, variables: Ints, coefficients: Floats) -> Floats:
        return self._terms[variables].combine(self._X, coefficients)

    def shares(self, variables: Ints, weights: Floats, new: int) -> Floats:
        """Each fold's weighted cross products of the last `new` variables with those up to them."""
        terms, shares = self._terms[variables], np.zeros((len(self._edges) - 1, new, len(variables) + PANEL))
        n_jobs = self._n_jobs if len(weights) * new * len(terms) > WORTH_THREADS else 1
        step = 1 if n_jobs > 1 else len(shares)

        def add(first: int) -> None:
            edges = self._edges[first : first + step + 1]
            terms.add_cross_products(self._X, weights, edges, shares[first : first + step])

        in_parallel(add, len(shares) // step, n_jobs)
        return shares


class SparseSample:
    """The same, where most terms have anchors. Each of those is listed once, when it is first wanted."""

    def __init__(self, terms: Terms, X: Sparse, edges: Ints, n_jobs: int) -> None:
        self._terms, self._X = terms, X
        self._anchors = find_anchors(terms.factors, terms.products, X)[0]
        self._rest = DenseSample(*terms[self._anchors < 0].densely(X), edges, n_jobs)
        self._folds = np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))
        self._values, self._n_folds = csc_array((X.shape[0], 0)), len(edges) - 1
        self._places = np.where(self._anchors < 0, np.cumsum(self._anchors < 0) - 1, -1)
        """Among the rest or, once it is listed, in `_values`."""

    def combine(self, variables: Ints, coefficients: Floats) -> Floats:
        listed, rest = self._divide(variables)
        spread = np.bincount(self._places[variables[listed]], coefficients[listed], self._values.shape[1])
        return self._values @ spread + self._rest.combine(self._places[variables[rest]], coefficients[rest])

    def shares(self, variables: Ints, weights: Floats, new: int) -> Floats:
        (listed, rest), old = self._divide(variables), len(variables) - new
        shares = np.zeros((self._n_folds, new, len(variables) + PANEL))
        places, lists = self._places[variables], Lists.of(self._values)
        fresh, fresh_rest = listed[listed >= old], rest[rest >= old]
        by_row = Lists.of(self._values[:, places[fresh]].tocsr())
        _add_listed_pairs(lists, places[listed], listed, by_row, fresh, weights, self._folds, old, shares)

        mixed = self._with_rest(lists, places[fresh], places[rest], weights)
        shares[:, fresh[:, None] - old, rest] = mixed.transpose(1, 0, 2)
        if len(fresh_rest):
            earlier = self._with_rest(lists, places[listed[listed < old]], places[fresh_rest], weights)
            mixed = np.concatenate([earlier, mixed[:, :, len(rest) - len(fresh_rest) :]])
            shares[:, fresh_rest[:, None] - old, listed] = mixed.transpose(1, 2, 0)
            among_rest = self._rest.shares(places[rest], weights, len(fresh_rest))
            shares[:, fresh_rest[:, None] - old, rest] = among_rest[:, :, : len(rest)]
        return shares

    def _divide(self, variables: Ints) -> tuple[Ints, Ints]:
        """The positions of the listed variables, and of the rest."""
        if len(unlisted := variables[self._places[variables] < 0]):
            terms, anchors = self._terms, self._anchors[unlisted]
            values = anchored_values(terms.factors, terms.products[unlisted], anchors, self._X)
            self._places[unlisted] = self._values.shape[1] + np.arange(len(unlisted))
            self._values = hstack([self._values, values], format="csc")
        anchored = self._anchors[variables] >= 0
        return anchored.nonzero()[0], (~anchored).nonzero()[0]

    def _with_rest(self, lists: Lists, listed: Ints, rest: Ints, weights: Floats) -> Floats:
        """Cross products by listed term, fold and term of the rest."""
        dense = aligned(len(weights), len(rest) + -len(rest) % 4)
        dense[:, : len(rest)] = self._rest.evaluate(rest)
        sums = np.zeros((len(listed), self._n_folds, dense.shape[1]))
        _add_mixed_pairs(lists, listed, dense, weights, self._folds, sums)
        return sums[:, :, : len(rest)]


@kernel
def _add_listed_pairs(
    lists: Lists,
    columns: Ints,
    positions: Ints,
    new: Lists,
    new_positions: Ints,
    weights: Floats,
    folds: Ints,
    old: int,
    out: Floats,
) -> None:
    """Each of the `columns` of `lists`, with the `new` terms that share its rows."""
    for t in range(len(columns)):
        own = positions[t]
        for e in range(np.uint64(lists.edges[columns[t]]), np.uint64(lists.edges[columns[t] + 1])):
            row = np.uint64(lists.rows[e])
            value, sums = weights[row] * lists.values[e], out[np.uint64(folds[row])]
            for f in range(np.uint64(new.edges[row]), np.uint64(new.edges[row + np.uint64(1)])):
                other = new_positions[np.uint64(new.rows[f])]
                if own < old:
                    sums[np.uint64(other - old), np.uint64(own)] += value * new.values[f]
                elif other <= own:
                    sums[np.uint64(own - old), np.uint64(other)] += value * new.values[f]
                else:
                    break


@kernel
def _add_mixed_pairs(
    lists: Lists, columns: Ints, dense: Floats, weights: Floats, folds: Ints, out: Floats
) -> None:
    width = dense.shape[1]
    for t in range(len(columns)):
        for e in range(np.uint64(lists.edges[columns[t]]), np.uint64(lists.edges[columns[t] + 1])):
            row = np.uint64(lists.rows[e])
            value, at = weights[row] * lists.values[e], (t * out.shape[1] + folds[row]) * width
            for j in range(0, width, 4):
                add_to(out, at + j, value * load(dense, lists.rows[e] * width + j, QUAD))
