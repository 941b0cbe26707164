"""The blocks of terms that a fit may use, given its settings."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations, islice
from math import comb, prod
from typing import Literal, NamedTuple

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.errors import InputError
from halengine.hal import LINEAR, Basis, Block, check_size
from halengine.hal.sparse import MOST_FILLED
from halengine.learners.knots import inner_knots, knot_count
from halengine.learners.scaling import Axis
from halengine.matrices import Matrix, as_dense, column_of
from halengine.spec.learners import Hal

Subset = tuple[int, ...]

MAX_AUTO_DEGREE = 3
MAX_SUBSETS = 200_000


class Key(NamedTuple):
    """Names a block: every product of one spline from each of these axes."""

    axes: Subset
    order: int
    part: Literal["whole", "line", "short side"] = "whole"
    """For one axis: only its linear term, or only the knots on the short side of its median."""


class Catalogue:
    """Makes blocks on demand. With `centred`, splines face away from each covariate's median."""

    def __init__(self, settings: Hal, axes: Sequence[Axis], scaled: Matrix, centred: bool) -> None:
        self.settings, self.axes, self._scaled, self._centred = settings, axes, scaled, centred
        self._knots: dict[tuple[int, int, int, bool], Floats] = {}
        self._blocks: dict[Key, Block] = {}
        self.prices: dict[Key, float] = {}

    def allows(self, subset: Subset) -> bool:
        """Whether these axes may share a term."""
        if len(subset) == 1:
            return True
        if self.settings.max_degree != "auto" and len(subset) > self.settings.max_degree:
            return False
        # Two levels of one category are never both 1.
        if len({self.axes[a].feature.covariate for a in subset}) < len(subset):
            return False
        return any(group.issuperset(subset) for group in self.groups)

    @cached_property
    def groups(self) -> list[frozenset[int]]:
        """Sets of axes that may interact. What the study itself adds, such as treatment, is in each."""
        features = {a: axis.feature for a, axis in enumerate(self.axes) if axis.feature.splines}
        if self.settings.interactions is None:
            return [frozenset(features)]
        own = {a for a, feature in features.items() if feature.unpenalized}
        own -= {a for a in own if features[a].covariate in self.settings.unpenalized}
        return [
            frozenset(own | {a for a, feature in features.items() if feature.covariate in names})
            for names in self.settings.interactions
        ]

    def count(self, degree: int) -> int:
        """An upper bound on the number of subsets of this size, found without listing them."""
        return len(self.axes) if degree == 1 else sum(comb(len(group), degree) for group in self.groups)

    def subsets(self, degree: int) -> Iterator[Subset]:
        if degree == 1:
            return ((a,) for a in range(len(self.axes)))
        listed = (subset for group in self.groups for subset in combinations(sorted(group), degree))
        return filter(self.allows, dict.fromkeys(listed))

    def may_pair(self, left: Ints, right: Ints) -> Bools:
        """`allows` for each of the left axes with each of the right ones."""
        members, covariates = self._pairing
        together = members.take(left, axis=1).T @ members.take(right, axis=1)
        return together & (covariates[left, None] != covariates[right])

    @cached_property
    def _pairing(self) -> tuple[Bools, Ints]:
        """By group, the axes in it; and a number for each axis's covariate."""
        groups = self.groups if self.settings.max_degree != 1 else []
        members = np.zeros((len(groups), len(self.axes)), bool)
        for row, group in zip(members, groups, strict=True):
            row[list(group)] = True
        return members, np.unique([axis.feature.covariate for axis in self.axes], return_inverse=True)[1]

    @cached_property
    def rare(self) -> Bools:
        """The flags that keep a matrix sparse. They are paired only once a lasso has selected them."""
        if isinstance(self._scaled, np.ndarray):
            return np.zeros(len(self.axes), bool)
        few = np.diff(self._scaled.indptr) <= MOST_FILLED * self._scaled.shape[0]
        return few & [axis.binary and not axis.feature.unpenalized for axis in self.axes]

    def pairs(self, unpenalized_only: bool, among: Bools | None = None) -> Iterator[Subset]:
        """The allowed pairs, or just those with an unpenalised feature: in a study, treatment by the rest."""
        axes: Ints = np.arange(len(self.axes)) if among is None else among.nonzero()[0]
        wanted = np.array([self.axes[a].feature.unpenalized or not unpenalized_only for a in axes.tolist()])
        for place, a in enumerate(axes.tolist() if wanted.any() and self._pairing[0].any() else []):
            later = axes[place + 1 :] if wanted[place] else axes[place + 1 :][wanted[place + 1 :]]
            if len(later):
                yield from ((a, b) for b in later[self.may_pair(axes[place : place + 1], later)[0]].tolist())

    def has_more_pairs_than(self, count: int, among: Bools | None = None) -> bool:
        return next(islice(self.pairs(False, among), count, None), None) is not None

    def complete(self, order: int, degree: int, folds: int) -> list[Key]:
        """Every block up to `degree`. Refuses, before any is made, a basis that is too large."""
        degrees = range(1, min(degree, len(self.axes)) + 1)
        if (subsets := sum(map(self.count, degrees))) > MAX_SUBSETS:
            raise InputError(
                f"max_degree {degree} gives {subsets:,} sets of covariates and the limit is {MAX_SUBSETS:,}."
                " Lower max_degree, leave it 'auto', or name fewer covariates in interactions."
            )
        keys = [Key(subset, order) for size in degrees for subset in self.subsets(size)]
        # Built from a monotone covariate's ramps, a straight line would pay once for each knot.
        keys += [Key((a,), order, "line") for a, axis in enumerate(self.axes) if axis.monotone and order > 0]
        if self.settings.knot_rule == "all":
            sizes = [len(self._values(a)) for a in range(len(self.axes))]
            rows = self._scaled.shape[0]
            check_size(rows, sum(min(rows, prod(sizes[a] for a in key.axes)) for key in keys), folds)
        return keys

    def basis(self, keys: Iterable[Key]) -> Basis:
        rising = [a for a, axis in enumerate(self.axes) if axis.monotone]
        return Basis([self.block(key) for key in keys], order=1, increasing=rising)

    def block(self, key: Key) -> Block:
        if key not in self._blocks:
            if self.settings.knot_rule == "all" and len(key.axes) > 1:
                self._blocks[key] = Block(key.axes, self._points(key), crossed=False, order=key.order)
            else:
                # A monotone term must not change sign with the other covariates in it.
                centred = self._centred and not any(self.axes[a].monotone for a in key.axes)
                knots = tuple(self._axis_knots(a, key.order, len(key.axes), centred) for a in key.axes)
                if key.part == "line":
                    knots = (knots[0][:1],)
                elif key.part == "short side":
                    knots = (self.axes[key.axes[0]].on_short_side(knots[0][1:]),)
                centres = tuple(self.axes[a].median for a in key.axes) if centred else None
                self._blocks[key] = Block(key.axes, knots, order=key.order, centres=centres)
        return self._blocks[key]

    def _axis_knots(self, a: int, order: int, degree: int, centred: bool) -> Floats:
        if (a, order, degree, centred) not in self._knots:
            axis = self.axes[a]
            if axis.binary or not axis.feature.splines:
                knots = np.array([LINEAR])
            elif order == 0:
                knots = self._inner(a, order, degree)
            else:
                inner = self._inner(a, order, degree)
                first = [LINEAR, 0.0] if order == 2 else [LINEAR if centred else 0.0]
                knots = np.concatenate([first, inner[inner < 1]])
            self._knots[a, order, degree, centred] = knots
        return self._knots[a, order, degree, centred]

    def _inner(self, a: int, order: int, degree: int) -> Floats:
        if self.settings.knot_rule == "all":
            return self._values(a)[1:]
        if self.settings.knots != "auto":
            count = self.settings.knots[min(degree, len(self.settings.knots)) - 1]
        elif self._centred and (order, degree) == (0, 2) and self.settings.order == "auto":
            # Such blocks are few, and each is there on evidence: a step that is slightly off leaves bias.
            count = min(knot_count(self._scaled.shape[0], 0, 1) // 2, 64)
        else:
            count = knot_count(self._scaled.shape[0], order, degree)
        grid = self.axes[a].grid
        if order > 0:
            # One knot is the least value, and one at the greatest would give an empty term.
            grid, count = grid[grid < 1], count - 1
        return inner_knots(grid, count, self.settings.knot_rule, tails=self._centred and order > 0)

    def _values(self, a: int) -> Floats:
        return np.unique(column_of(self._scaled, a))

    def _points(self, key: Key) -> tuple[Floats, ...]:
        """A knot at every observed point, less those whose terms are empty or of a lower degree."""
        binary = np.array([self.axes[a].binary for a in key.axes])
        points = as_dense(self._scaled[:, list(key.axes)])
        useful = points > 0 if key.order == 0 else (points < 1) | binary
        polynomial = np.outer([0.0, LINEAR][: key.order], np.ones(len(key.axes)))
        points = np.vstack([polynomial, points[useful.all(axis=1)]])
        points[:, binary] = LINEAR
        return tuple(np.unique(points, axis=0).T.copy())
