"""A basis of tensor-product splines, described by its knots and never built."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.errors import InputError
from halengine.hal.factors import Factors, spline_factors
from halengine.hal.terms import Terms


@dataclass(frozen=True, eq=False)
class Block:
    """The terms of one subset of covariates."""

    columns: tuple[int, ...]
    knots: tuple[Floats, ...]
    """For each column, knots in [0, 1] or `LINEAR`."""
    crossed: bool = True
    """A term for every combination of the (ascending) knots; otherwise term m has each column's m-th."""
    order: int | None = None
    """The spline order, if it is not the basis's."""
    centres: tuple[float, ...] | None = None
    """For each column, a point that its factors face away from.

    `LINEAR` becomes x - centre, and a knot u left of the centre gives (u - x)+ or, at order 0, I(x < u).
    """

    @property
    def size(self) -> int:
        return prod(map(len, self.knots)) if self.crossed else len(self.knots[0])


class _Axis(NamedTuple):
    column: int
    knots: bytes
    order: int
    centre: float
    increasing: bool


class Basis:
    """Blocks of terms, numbered block by block, the last column's knot changing fastest.

    A term that holds an `increasing` column may only have a non-negative coefficient. An *axis* is one column
    with one set of knots; blocks share axes, and each knot of an axis is a row of `factors`.
    """

    def __init__(self, blocks: Sequence[Block], order: int, increasing: Collection[int] = ()) -> None:
        self.blocks, self.order = tuple(blocks), order
        self.starts = np.cumsum([0, *(block.size for block in blocks)])
        self.size = int(self.starts[-1])
        self.degree = max((len(block.columns) for block in blocks), default=1)

        axes: dict[_Axis, int] = {}
        self.block_axes = np.full((len(blocks), self.degree), -1)
        # Where a block is a list of points: each term's position on each axis.
        self.points: dict[int, Ints] = {}
        for b, block in enumerate(blocks):
            knots = block.knots
            if not block.crossed:
                knots, positions = zip(*(np.unique(u, return_inverse=True) for u in knots), strict=True)
                self.points[b] = np.column_stack(positions)
            for a, column in enumerate(block.columns):
                axis = _Axis(
                    column,
                    np.asarray(knots[a], float).tobytes(),
                    order if block.order is None else block.order,
                    0.0 if block.centres is None else float(block.centres[a]),
                    column in increasing,
                )
                self.block_axes[b, a] = axes.setdefault(axis, len(axes))
        self.axis_columns = np.array([axis.column for axis in axes], int)
        self.axis_sizes = np.array([len(axis.knots) // 8 for axis in axes], int)
        self.axis_starts = np.cumsum(self.axis_sizes) - self.axis_sizes
        self.factors = _factors(list(axes), self.axis_sizes)
        rising = np.array([*(axis.increasing for axis in axes), False])
        self.nonnegative_blocks = rising[self.block_axes].any(axis=1)

    def block_of(self, indices: Ints) -> Ints:
        """The block that holds each term."""
        return np.searchsorted(self.starts, indices, side="right") - 1

    def terms(self, indices: Ints | None = None) -> Terms:
        """Some of the terms, or all."""
        indices = np.arange(self.size) if indices is None else np.asarray(indices, int)
        return Terms.of(self.factors, self.products[indices])

    def steepest(self, gradient: Floats) -> Floats:
        """For each block, the largest gradient of a term in a direction that its coefficient may take."""
        padded, filled = np.append(gradient, 0.0), np.diff(self.starts) > 0
        rise, fall = (np.maximum.reduceat(sign * padded, self.starts[:-1]) for sign in (1, -1))
        return np.maximum(rise, fall * ~self.nonnegative_blocks) * filled

    @cached_property
    def products(self) -> Ints:
        """For each term, its rows of `factors`, padded with -1."""
        counts = np.diff(self.starts)
        axes = np.repeat(self.block_axes, counts, axis=0)
        sizes, positions = np.append(self.axis_sizes, 1)[axes], np.empty_like(axes)
        rest = np.arange(self.size) - np.repeat(self.starts[:-1], counts)
        for a in reversed(range(self.degree)):
            rest, positions[:, a] = np.divmod(rest, sizes[:, a])
        for b, points in self.points.items():
            positions[self.starts[b] : self.starts[b + 1], : points.shape[1]] = points
        return np.append(self.axis_starts, -1)[axes] + positions


def _factors(axes: list[_Axis], sizes: Ints) -> Factors:
    owner = np.repeat(np.arange(len(axes)), sizes)
    knot = np.frombuffer(b"".join(axis.knots for axis in axes)).copy()
    if not np.isfinite(knot).all() or (np.diff(knot)[np.diff(owner) == 0] <= 0).any():
        raise InputError("The knots of a crossed block must be finite, distinct and ascending.")
    if any(axis.order not in (0, 1, 2) for axis in axes):
        raise InputError("The spline order must be 0, 1 or 2.")
    if any(axis.increasing and axis.centre for axis in axes):
        raise InputError("An increasing column cannot have a centre.")
    settings = np.array([(axis.column, axis.order, axis.centre, axis.increasing) for axis in axes])
    column, order, centre, increasing = settings.reshape(-1, 4)[owner].T.copy()
    return spline_factors(owner, column.astype(int), knot, order.astype(int), centre, increasing.astype(bool))
