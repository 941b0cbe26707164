"""From original units to the unit interval, on which the splines live."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from halengine.arrays import Floats
from halengine.learners.knots import quantile_grid
from halengine.learners.problem import Feature, Problem
from halengine.matrices import Matrix, Sparse, as_dense, as_sparse, column_of, distinct_rows, from_columns

# Scaled values are rounded to multiples of this, so that a change of units gives the very same numbers.
_RESOLUTION = 2.0**-32
_OUTLYING_GAP = 2.0
_OUTLYING_SHARE = 0.05
_OUTLIER_MARGIN = 0.25
_WIDE, _MOSTLY_ZERO = 200, 0.15
"""From this many columns, with at most this share of cells filled, sparse matrices are the quicker."""


@dataclass(frozen=True)
class Axis:
    """One feature, mapped so that `origin` goes to 0 and `origin + span` to 1."""

    column: int
    feature: Feature
    origin: float
    span: float
    """Negative if the fit must fall with this feature: the solver knows only how to rise."""
    quantiles: Floats
    """The feature's grid of quantiles, in original units."""
    monotone: bool

    def scale(self, values: Floats) -> Floats:
        scaled = np.rint((values - self.origin) / self.span / _RESOLUTION) * _RESOLUTION
        clamped = self.feature.splines or not self.feature.unpenalized
        return np.clip(scaled, 0, 1, out=scaled) if clamped else scaled

    def unscale(self, position: float) -> float:
        return self.origin + self.span * position

    @cached_property
    def grid(self) -> Floats:
        return np.sort(self.scale(self.quantiles))

    @cached_property
    def median(self) -> float:
        return float(self.grid[len(self.grid) // 2])

    @cached_property
    def spread(self) -> float:
        """The standard deviation; that of a fair coin for an indicator, so that rare ones are not cheap."""
        return 0.5 if self.binary else float(self.grid.std())

    @cached_property
    def side_spreads(self) -> tuple[float, float]:
        """The spread below the median and that above it: each the standard deviation, but for skew."""
        gaps = self.grid - self.median
        below, above = (float(np.sqrt(2 * np.mean(side**2))) for side in (gaps.clip(max=0), gaps.clip(min=0)))
        return below, above

    def on_short_side(self, knots: Floats) -> Floats:
        below, above = self.side_spreads
        return knots[(knots < self.median) == (below < above)]

    @cached_property
    def binary(self) -> bool:
        return not ((self.grid > 0) & (self.grid < 1)).any()


class Flag(Axis):
    """An axis of zeros and ones. There may be thousands, and they need no arithmetic."""

    binary, spread = True, 0.5

    def scale(self, values: Floats) -> Floats:
        return values.clip(0, 1) if self.feature.splines or not self.feature.unpenalized else values

    @cached_property
    def grid(self) -> Floats:
        return self.quantiles


@dataclass(frozen=True)
class Scaling:
    """The features that a fit uses: those that carry splines, and those with an unpenalised term."""

    splines: tuple[Axis, ...]
    linear: tuple[Axis, ...]
    notes: tuple[str, ...]
    """Why each other feature was left out."""

    sparse: bool = False

    def transform(self, X: Matrix, used: set[int] | None = None) -> tuple[Matrix, Floats]:
        """The scaled columns of `splines`, and those of `linear`. Sparse ones not `used` are left empty."""
        X = as_sparse(X) if self.sparse else as_dense(X)
        splines = self._sparse_splines(X, used) if self.sparse else _columns(self.splines, X)
        return splines, _columns(self.linear, X)

    def _sparse_splines(self, X: Sparse, used: set[int] | None) -> Sparse:
        rows, values = [X.indices[:0]] * len(self.splines), [X.data[:0]] * len(self.splines)
        for a in range(len(self.splines)) if used is None else used:
            axis = self.splines[a]
            if axis.origin == 0:
                at = slice(X.indptr[axis.column], X.indptr[axis.column + 1])
                rows[a], values[a] = (
                    X.indices[at],
                    X.data[at] if type(axis) is Flag else axis.scale(X.data[at]),
                )
            else:
                rows[a], values[a] = np.arange(X.shape[0]), axis.scale(column_of(X, axis.column))
        scaled = from_columns(rows, values, X.shape[0])
        scaled.data.clip(0, 1, out=scaled.data)
        return scaled


def in_best_form(X: Matrix) -> Matrix:
    """Sparse if the columns are many and mostly zero, as codes and a category's levels are; else dense."""
    rows, columns = X.shape
    if (
        columns >= _WIDE
        and (np.count_nonzero(X) if isinstance(X, np.ndarray) else X.nnz) <= _MOSTLY_ZERO * rows * columns
    ):
        return as_sparse(X)
    return as_dense(X)


def learn_scaling(problem: Problem, features: Sequence[Feature], monotone: Mapping[str, int]) -> Scaling:
    """Scale each feature to its range less any outliers, and leave out constants and copies."""
    X = problem.X
    probe = np.random.default_rng(0).standard_normal(len(problem.y))
    probe -= probe.mean()
    kept: list[Axis] = []
    marks = np.empty(len(features))
    notes = []
    grid = problem.grid or {}
    if not all(feature.name in grid for feature in features):
        grid = quantile_grid(X, features, problem.weights) | grid
    # Of two copies the first is kept, so those with a special role go first.
    for j in sorted(range(len(features)), key=lambda j: _rank(features[j], monotone)):
        feature = features[j]
        axis = _axis(grid[feature.name], j, feature, monotone.get(feature.covariate, 0))
        values, probed = distinct_rows(X, j, probe, 0.0)
        scaled = None if axis is None else axis.scale(values)
        if axis is None or scaled is None or scaled.min() == scaled.max():
            notes.append(f"{feature.name!r} is constant and was left out.")
            continue
        marks[len(kept)] = abs(probed @ scaled)
        alike = np.flatnonzero(np.abs(marks[: len(kept)] - marks[len(kept)]) < 1e-5)
        if original := next((kept[k] for k in alike if _copies(axis, kept[k], X)), None):
            notes.append(f"{feature.name!r} is a copy of {original.feature.name!r} and was left out.")
        else:
            kept.append(axis)
    kept.sort(key=lambda axis: axis.column)
    splines = tuple(axis for axis in kept if axis.feature.splines or not axis.feature.unpenalized)
    linear = _independent([axis for axis in kept if axis.feature.unpenalized], X)
    return Scaling(splines, linear, tuple(notes), sparse=not isinstance(X, np.ndarray))


def _rank(feature: Feature, monotone: Mapping[str, int]) -> tuple[bool, bool, bool]:
    return feature.covariate not in monotone, not feature.unpenalized, not feature.splines


def _axis(quantiles: Floats, column: int, feature: Feature, direction: int) -> Axis | None:
    if (
        direction == 0
        and quantiles[0] == 0
        and quantiles[-1] == 1 == quantiles[quantiles.searchsorted(0, "right")]
    ):
        return Flag(column, feature, 0.0, 1.0, quantiles, monotone=False)
    low, high = -_fence(-quantiles[::-1]), _fence(quantiles)
    # Values that differ by rounding alone are a constant.
    if high - low <= 1e-14 * max(abs(low), abs(high)):
        return None
    origin, span = (high, low - high) if direction < 0 else (low, high - low)
    return Axis(column, feature, float(origin), float(span), quantiles, monotone=direction != 0)


def _fence(quantiles: Floats) -> float:
    """The greatest value or, if a few lie beyond a gap much wider than all the rest, a point in that gap.

    Outliers are clamped there. They stay apart from the other rows, but cannot squash or lever them.
    """
    values = quantiles[np.append(True, quantiles[1:] > quantiles[:-1])]
    if len(values) <= 2:
        return values[-1]
    ends = max(1, len(values) // 10)
    tail = int(_OUTLYING_SHARE * len(quantiles))
    bottom = min(quantiles[tail], values[min(ends, len(values) - 1)])
    outer = values[values >= max(quantiles[-1 - tail], values[max(len(values) - 1 - ends, 0)])]
    spans = outer[:-1] - bottom
    gaps = np.flatnonzero((np.diff(outer) > _OUTLYING_GAP * (1 + 1e-9) * spans) & (spans > 0))
    return outer[gaps[0]] + _OUTLIER_MARGIN * spans[gaps[0]] if len(gaps) else values[-1]


def _copies(axis: Axis, original: Axis, X: Matrix) -> bool:
    scaled, other = _columns([axis, original], X).T
    return bool(min(np.ptp(scaled - other), np.ptp(scaled + other)) < 1e-8)


def _independent(axes: Sequence[Axis], X: Matrix) -> tuple[Axis, ...]:
    """Those not spanned by a constant and the ones before, as the last level of a category is."""
    columns = _columns(axes, X)
    columns -= columns.mean(axis=0)
    gram = columns.T @ columns
    sizes = np.diag(gram).copy()
    kept = []
    for k, axis in enumerate(axes):
        if gram[k, k] > 1e-10 * sizes[k]:
            kept.append(axis)
            gram = gram - np.outer(gram[k], gram[k]) / gram[k, k]
    return tuple(kept)


def _columns(axes: Sequence[Axis], X: Matrix) -> Floats:
    scaled = np.empty((X.shape[0], len(axes)))
    for k, axis in enumerate(axes):
        scaled[:, k] = axis.scale(column_of(X, axis.column))
    return scaled
