"""A basis of tensor-product splines, described by its knots and never built."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.errors import InputError
from halengine.hal.factors import spline_factors
from halengine.hal.terms import Terms


@dataclass(frozen=True, eq=False)
class Block:
    """The terms of one subset of covariates."""

    columns: tuple[int, ...]
    knots: tuple[Floats, ...]
    """For each column, knots in [0, 1] or `LINEAR`."""
    crossed: bool = True
    """A term for every combination of the (ascending) knots; otherwise term m has each column's m-th."""

    @property
    def size(self) -> int:
        return prod(map(len, self.knots)) if self.crossed else len(self.knots[0])


class Basis:
    """Blocks of terms, numbered block by block, the last column's knot changing fastest.

    A term that holds an `increasing` column may only have a non-negative coefficient. An *axis* is one column
    with one set of knots; blocks share axes, and each knot of an axis is a row of `factors`.
    """

    def __init__(self, blocks: Sequence[Block], order: int, increasing: Collection[int] = ()) -> None:
        if order not in (0, 1, 2):
            raise InputError(f"The spline order must be 0, 1 or 2, not {order!r}.")
        self.blocks, self.order = tuple(blocks), order
        self.starts = np.cumsum([0, *(block.size for block in blocks)])
        self.size = int(self.starts[-1])
        self.degree = max((len(block.columns) for block in blocks), default=1)

        axes: dict[tuple[int, bytes], int] = {}
        self.block_axes = np.full((len(blocks), self.degree), -1)
        # Where a block is a list of points: each term's position on each axis.
        self.points: dict[int, Ints] = {}
        for b, block in enumerate(blocks):
            knots = block.knots
            if not block.crossed:
                knots, positions = zip(*(np.unique(u, return_inverse=True) for u in knots), strict=True)
                self.points[b] = np.column_stack(positions)
            for a, (column, values) in enumerate(zip(block.columns, knots, strict=True)):
                key = column, np.asarray(values, float).tobytes()
                self.block_axes[b, a] = axes.setdefault(key, len(axes))

        self.axis_columns = np.array([column for column, _ in axes], int)
        self.axis_sizes = np.array([len(values) // 8 for _, values in axes], int)
        self.axis_starts = np.cumsum(self.axis_sizes) - self.axis_sizes
        axis = np.repeat(np.arange(len(axes)), self.axis_sizes)
        knot = np.frombuffer(b"".join(values for _, values in axes)).copy()
        if not np.isfinite(knot).all() or (np.diff(knot)[np.diff(axis) == 0] <= 0).any():
            raise InputError("The knots of a crossed block must be finite, distinct and ascending.")
        rising = np.array([column in increasing for column, _ in axes], bool)
        self.factors = spline_factors(self.axis_columns[axis], knot, axis, rising[axis], order)
        self.nonnegative_blocks = np.append(rising, False)[self.block_axes].any(axis=1)

    def block_of(self, indices: Ints) -> Ints:
        """The block that holds each term."""
        return np.searchsorted(self.starts, indices, side="right") - 1

    def terms(self, indices: Ints | None = None) -> Terms:
        """Some of the terms, or all."""
        indices = np.arange(self.size) if indices is None else np.asarray(indices, int)
        return Terms.of(self.factors, self.factors_of(indices), self.order)

    def factors_of(self, indices: Ints) -> Ints:
        """For each term, its rows of `factors`, padded with -1."""
        blocks = self.block_of(indices)
        axes, within = self.block_axes[blocks], indices - self.starts[blocks]
        sizes = np.where(axes < 0, 1, self.axis_sizes[axes])
        positions, rest = np.empty_like(axes), within
        for a in reversed(range(self.degree)):
            rest, positions[:, a] = np.divmod(rest, sizes[:, a])
        for b in self.points.keys() & set(blocks.tolist()) if self.points else ():
            points, listed = self.points[b], blocks == b
            positions[listed, : points.shape[1]] = points[within[listed]]
        return np.where(axes < 0, -1, self.axis_starts[axes] + positions)
