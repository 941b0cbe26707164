"""Which interactions deserve a place in the next lasso, judged in each lane from its own training rows.

A few plain shapes of each interaction are tried against the residuals: one matrix product serves them all.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from itertools import combinations, islice

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.hal import LOSSES
from halengine.learners.catalogue import MAX_AUTO_DEGREE, Catalogue, Key, Subset
from halengine.learners.passes import ByBlock, Pass, blocks_of, price, reach
from halengine.learners.training import Rows
from halengine.matrices import as_dense, column_of, less_by_column

_LEAST_ROWS, _MOST_ROWS, _MOST_CELLS = 2000, 20_000, 4_000_000
_MOST_PAIRED = 200
_PAIRS_TAKEN = 30
_OTHERS_TAKEN = 10
_BUSIEST_AXES = 12
_CUTS = 5
# The standard errors by which a product of two steps, or any other product, must stand out.
_CORNER_SCORE = 3.2
_PRODUCT_SCORE = 4.0

Found = Iterator[tuple[Key, float]]


class Screen:
    def __init__(self, catalogue: Catalogue, rows: Rows) -> None:
        self._catalogue, self._has_pairs = catalogue, catalogue.has_more_pairs_than(0)
        width = min(len(catalogue.axes), int((~catalogue.rare).sum()) + 2 * _MOST_PAIRED)
        self._rows = rows.sample(min(max(_MOST_CELLS // width, _LEAST_ROWS), _MOST_ROWS))
        self._spreads = np.array([axis.spread for axis in catalogue.axes])
        scaled, medians = self._rows.scaled, np.array([axis.median for axis in catalogue.axes])
        # Columns are sparse only if most of their medians are zero.
        dense = isinstance(scaled, np.ndarray)
        self._centred = np.asfortranarray(scaled - medians) if dense else less_by_column(scaled, medians)
        self._steps: dict[int, np.ndarray] = {}

    def pairs(self, last: Pass) -> ByBlock:
        """Markups that let each lane try the pairs its residuals point to, and those of its busiest axes."""
        markups: ByBlock = {}
        for lane, residuals in enumerate(self._residuals(last)):
            activity = last.activity[lane]
            axes = self._worth_pairing(activity)
            centred, spreads, activity = as_dense(self._centred[:, axes]), self._spreads[axes], activity[axes]
            slopes = (centred.T * residuals) @ centred
            for scores in (abs(slopes) / np.outer(spreads, spreads), np.outer(activity, activity)):
                for pair, _ in islice(self._best(scores, [(a,) for a in axes.tolist()], axes), _PAIRS_TAKEN):
                    if (key := blocks_of(self._catalogue, pair)[0]) not in last.markups:
                        markups.setdefault(key, np.full(self._rows.lanes, np.inf))[lane] = 1
        return markups

    def additions(self, last: Pass, alpha: float) -> ByBlock:
        """Interactions that the last pass lacked or left idle, each with a guess at its strength."""
        strengths: ByBlock = {}
        for lane, residuals in enumerate(self._residuals(last) if self._has_pairs else ()):
            busiest = tuple(np.argsort(-last.activity[lane], kind="stable")[:_BUSIEST_AXES].tolist())
            found = *self._products(last, lane, residuals, busiest, alpha), *self._corners(residuals, busiest)
            for key, strength in found:
                if key not in last.strengths or not last.strengths[key][lane]:
                    own = strengths.setdefault(key, np.zeros(self._rows.lanes))
                    own[lane] = strength / last.rows.curvature
        return strengths

    def _worth_pairing(self, activity: Floats) -> Ints:
        """Every axis or, where they are many, those that do most."""
        if len(activity) <= _MOST_PAIRED:
            return np.arange(len(activity))
        return np.sort(np.argsort(-activity, kind="stable")[: min(_MOST_PAIRED, np.count_nonzero(activity))])

    def _products(self, last: Pass, lane: int, residuals: Floats, busiest: Subset, alpha: float) -> Found:
        """Products that stand out and, if the lasso would take them, working ones times one more axis."""
        limit = self._catalogue.settings.max_degree
        limit = MAX_AUTO_DEGREE if limit == "auto" else limit
        working = [key for key, norms in last.strengths.items() if 1 < len(key.axes) < limit and norms[lane]]
        working.sort(key=lambda key: -last.strengths[key][lane])
        favoured = [key.axes for key in working[:_OTHERS_TAKEN]]
        parents = [*favoured, *((a,) for a in busiest), *(combinations(busiest, 2) if limit > 2 else ())]
        axes = np.arange(len(self._spreads))
        if self._catalogue.rare.any():
            axes = np.union1d(axes[~self._catalogue.rare], self._worth_pairing(last.activity[lane]))
        others = self._centred if len(axes) == len(self._spreads) else self._centred[:, axes]
        products, spreads = self._multiplied(parents)
        slopes = abs((products * residuals) @ others)
        squares = (np.square(products, out=products) * self._shares[lane]) @ others**2
        prices = np.outer(spreads, self._spreads[axes])
        hurdles = np.where(np.arange(len(parents)) < len(favoured), alpha, np.inf)[:, None]
        stands_out = slopes > _PRODUCT_SCORE * np.linalg.norm(residuals) * np.sqrt(squares)
        excess = slopes / prices - np.where(stands_out, 0, hurdles)
        for subset, place in islice(self._best(excess, parents, axes), _OTHERS_TAKEN):
            yield blocks_of(self._catalogue, subset)[0], excess[place] * prices[place] ** 2 / squares[place]

    def _multiplied(self, parents: Sequence[Subset]) -> tuple[Floats, Floats]:
        """Each parent's product by row, and its part of the price of a product with one more axis."""
        degree, used = max(map(len, parents)), sorted({a for axes in parents for a in axes})
        slots = {a: slot for slot, a in enumerate(used)}
        places = np.array([[*map(slots.get, axes), *[-1] * (degree - len(axes))] for axes in parents])
        columns = np.ones((len(used) + 1, len(self._rows)))
        columns[:-1] = as_dense(self._centred[:, used]).T
        spreads = np.append(self._spreads[used], 1)[places].prod(axis=1)
        products = columns[places[:, 0]]
        for later in places.T[1:]:
            products *= columns[later]
        return products, spreads / [reach(len(axes) + 1) for axes in parents]

    def _corners(self, residuals: Floats, busiest: Subset) -> Found:
        """Products of two steps. Those of two flags are their plain product."""
        if all(self._catalogue.axes[a].binary for a in busiest):
            return
        steps = np.vstack([self._standard_steps(a) for a in busiest])
        by_cut = abs((steps * residuals.astype(np.float32)) @ steps.T)
        covariances = by_cut.reshape(len(busiest), _CUTS, -1).max(axis=1)
        covariances = reduce(np.maximum, (covariances[:, cut::_CUTS] for cut in range(_CUTS))).astype(float)
        excess = covariances - _CORNER_SCORE * np.linalg.norm(residuals)
        for pair, place in islice(
            self._best(excess, [(a,) for a in busiest], np.array(busiest)), _OTHERS_TAKEN
        ):
            for key in blocks_of(self._catalogue, pair)[1:]:
                # A step's standard deviation is about a half, so the corner is about four covariances high.
                yield key, 4 * covariances[place] * price(self._catalogue, key)

    def _best(
        self, scores: Floats, parents: Sequence[Subset], axes: Ints
    ) -> Iterator[tuple[Subset, tuple[int, int]]]:
        """Each allowed parent and axis with a positive score, best first, and its place in `scores`."""
        if not (positive := scores > 0).any():
            return
        allowed = self._catalogue.may_pair(np.array([parent[0] for parent in parents], int), axes)
        places, seen = np.nonzero(positive & allowed), set()
        for place in np.argsort(-scores[places], kind="stable"):
            parent, axis = int(places[0][place]), int(places[1][place])
            subset = tuple(sorted((*parents[parent], int(axes[axis]))))
            if subset not in seen and self._catalogue.allows(subset):
                seen.add(subset)
                yield subset, (parent, axis)

    def _residuals(self, last: Pass) -> Floats:
        """By lane and row, times the row's share."""
        rows, solution = self._rows, last.lasso.solution
        links = solution.coefficients @ solution.terms.evaluate(rows.scaled).T + solution.intercepts[:, None]
        links += solution.unpenalised @ rows.linear.T + (0 if rows.offset is None else rows.offset)
        responses = rows.y if rows.responses is None else rows.responses.T
        return self._shares * (responses - LOSSES[rows.loss].mean(links))

    @cached_property
    def _shares(self) -> Floats:
        """By lane, each row's share of the weight: none if the lane leaves it out."""
        rows = self._rows
        trains = rows.folds != np.arange(rows.lanes)[:, None]
        weights = trains * (1.0 if rows.weights is None else rows.weights)
        return weights / weights.sum(axis=1, keepdims=True)

    def _standard_steps(self, a: int) -> np.ndarray:
        """By cut and row: steps at a few quantiles, with mean 0 and variance at most 1."""
        if a not in self._steps:
            grid = self._catalogue.axes[a].grid
            cuts = np.minimum(
                grid[np.arange(1, _CUTS + 1) * len(grid) // (_CUTS + 1), None], np.nextafter(1, 0)
            )
            share = (grid > cuts).mean(axis=1, keepdims=True)
            spread = np.sqrt(np.maximum(share * (1 - share), 0.1))
            self._steps[a] = (((column_of(self._rows.scaled, a) > cuts) - share) / spread).astype(np.float32)
        return self._steps[a]
