"""A basis on the training rows: the design matrix as an operator."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.errors import InputError
from halengine.hal import grid
from halengine.hal.basis import Basis
from halengine.hal.factors import POWERS
from halengine.hal.grid import Cells, Grid, Scratch
from halengine.hal.memory import aligned, check_budget
from halengine.hal.sweep import Sweep, can_sweep
from halengine.hal.threads import in_parallel

_CHUNK_ROWS = 2048
_MOST_CHUNK_ROWS = 2**16
_VALUES_AT_A_TIME = 2**17
_MOST_VALUES = 10**10
"""Of listed terms that cannot be swept, on all rows: about half a minute a pass."""
_SWEEP_BLOCKS = 30
"""A row of a listed block takes as much memory as it does in this many crossed blocks."""


def check_size(n_rows: int, n_terms: int, n_folds: int, n_blocks: int = 0) -> None:
    """Refuse a basis that would not fit in memory."""
    size = 48.0 * n_terms * (n_folds + 4) + 2.0 * n_rows * n_blocks
    check_budget(size, f"A basis of {n_terms:,} terms on {n_rows:,} rows")


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows, few enough for their residuals to stay in cache."""

    rows: slice
    cells: Cells
    sweeps: dict[int, Sweep]
    """By block."""


class Design:
    """Multiplies by the design matrix and its transpose, a chunk of rows and a vector of lanes at a time."""

    def __init__(self, basis: Basis, X: Floats, n_folds: int = 0, n_jobs: int = 1) -> None:
        X = np.ascontiguousarray(X, float)
        if X.ndim != 2 or not len(X) or X.shape[1] <= basis.axis_columns.max(initial=-1):
            raise InputError(
                "X must be a matrix with at least one row, and the columns that the basis was made for."
            )
        if X.size and not 0 <= X.min() <= X.max() <= 1:
            raise InputError("X must be scaled to [0, 1], with no missing values.")
        check_size(len(X), basis.size, n_folds, len(basis.blocks) + _SWEEP_BLOCKS * len(basis.points))
        self.basis, self.X = basis, X
        self._listed = np.zeros(len(basis.blocks), bool)
        self._listed[list(basis.points)] = True
        self._grid = _lay_out(basis, ((X == 0) | (X == 1)).all(axis=0), self._listed)
        self._table_size = self._largest_table()
        check_budget(400.0 * self._table_size, "The largest block of the basis")

        listed = {b: basis.terms(np.arange(*basis.starts[b : b + 2])) for b in basis.points}
        self._swept = {b: terms for b, terms in listed.items() if can_sweep(terms)}
        unswept = {b: terms for b, terms in listed.items() if b not in self._swept}
        _check_work(len(X), sum(map(len, unswept.values())))
        self.chunk_rows = self._rows_in_a_chunk()
        self._unswept = {
            b: [(basis.starts[b] + part, terms[part]) for part in self._batches(np.arange(len(terms)))]
            for b, terms in unswept.items()
        }
        self.chunks = in_parallel(self._sort, ceil(len(X) / self.chunk_rows), n_jobs)
        self.entries = sum(int(chunk.cells.run_edges[chunk.cells.block_runs[-1]]) for chunk in self.chunks)
        """The pairs of a row and a crossed block that is not zero there."""

    def scratch(self, lanes: int) -> Scratch:
        """Working memory for one thread."""
        count = int(self._grid.counts.max(initial=1))
        monomials = aligned(count, self.chunk_rows + -self.chunk_rows % 16 + 8)
        monomials[0] = 1.0
        size = self._table_size * lanes
        return Scratch(aligned(size), aligned(size), monomials, np.zeros(count, int))

    def predict(
        self, chunk: Chunk, blocks: Bools, coefficients: Floats, out: Floats, scratch: Scratch
    ) -> None:
        """Add to `out` (row, lane) the chosen blocks' terms times `coefficients` (term, lane)."""
        grid.predict(self._grid, chunk.cells, blocks, coefficients, out, scratch, (0,) * out.shape[1])
        if self.basis.points:
            used = np.flatnonzero(np.repeat(blocks & self._listed, np.diff(self.basis.starts)))
            for terms in self._batches(used[coefficients[used].any(axis=1)]):
                out += self.basis.terms(terms).evaluate(self.X[chunk.rows]) @ coefficients[terms]

    def correlate(
        self, chunk: Chunk, blocks: Bools, residuals: Floats, out: Floats, scratch: Scratch
    ) -> None:
        """Add to `out` (term, lane) the chosen blocks' inner products with `residuals` (row, lane)."""
        grid.correlate(self._grid, chunk.cells, blocks, residuals, out, scratch, (0,) * out.shape[1])
        for b, sweep in chunk.sweeps.items():
            if blocks[b]:
                sweep.correlate(residuals, out[self.basis.starts[b] :])
        for b, batches in self._unswept.items():
            for indices, terms in batches if blocks[b] else ():
                out[indices] += terms.evaluate(self.X[chunk.rows]).T @ residuals

    def _largest_table(self) -> int:
        """The most entries that a crossed block has at any stage between moments and terms."""
        widest = np.maximum(self.basis.axis_sizes, np.diff(self._grid.axis_cells) * self._grid.axis_powers)
        return int(np.append(widest, 1)[self.basis.block_axes[~self._listed]].prod(axis=1).max(initial=1))

    def _rows_in_a_chunk(self) -> int:
        """Every chunk pays for the suffix sums, so many knots call for long chunks."""
        entries = self._grid.table_sizes.sum() + sum(map(len, self._swept.values()))
        wanted = 8 * entries // max(len(self.basis.blocks), 1)
        count = ceil(len(self.X) / min(max(_CHUNK_ROWS, wanted), _MOST_CHUNK_ROWS))
        count += count % 2 * (count > 1)  # so that two threads finish together
        return ceil(len(self.X) / count)

    def _batches(self, terms: Ints) -> list[Ints]:
        """Terms in lots whose values on a chunk stay in cache."""
        size = max(16, _VALUES_AT_A_TIME // self.chunk_rows)
        return [terms[start : start + size] for start in range(0, len(terms), size)]

    def _sort(self, chunk: int) -> Chunk:
        rows = slice(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, len(self.X)))
        X = self.X[rows].T.copy()
        n, sizes = X.shape[1], self._grid.table_sizes
        runs = np.minimum(sizes, n).sum()
        cells = Cells(
            X,
            np.empty(n * np.count_nonzero(sizes), np.uint16),
            np.zeros(runs + 1, int),
            np.empty(runs, np.int32),
            np.zeros(len(sizes) + 1, int),
        )
        bins = np.empty((len(self._grid.axis_columns), n), np.int32)
        grid.sort_into_cells(self._grid, cells, bins, np.empty(n, np.int32), np.empty(self._table_size, int))
        return Chunk(rows, cells, {b: Sweep(terms, self.X[rows]) for b, terms in self._swept.items()})


def _check_work(n_rows: int, n_terms: int) -> None:
    if n_rows * n_terms > _MOST_VALUES:
        raise InputError(
            f"With a knot at every point, {n_terms:,} terms would be computed on {n_rows:,} rows at every "
            f"step, and the limit is {_MOST_VALUES:,} values. Use knot_rule='quantile', or lower max_degree."
        )


def _lay_out(basis: Basis, binary: Bools, listed: Bools) -> Grid:
    factors, sizes = basis.factors, basis.axis_sizes
    axis = np.repeat(np.arange(len(sizes)), sizes)
    polynomials = factors.polynomials.copy()
    # On a binary column, a piece that starts above 0 is a multiple of an indicator: one moment will do.
    steps = binary[factors.column, None] & (factors.thresholds > 0)
    polynomials[steps] = polynomials[steps].sum(axis=1, keepdims=True) * (np.arange(POWERS) == 0)

    factor, piece, power = np.nonzero(polynomials)
    owner, start = axis[factor], factors.thresholds[factor, piece]
    powers = np.ones(len(sizes), int)
    np.maximum.at(powers, owner, power + 1)
    order = np.lexsort((start, owner))
    opens_cell = np.ones(len(order), bool)
    opens_cell[1:] = (owner[order[1:]] != owner[order[:-1]]) | (start[order[1:]] != start[order[:-1]])
    axis_cells = np.searchsorted(owner[order][opens_cell], np.arange(len(sizes) + 1))
    cell = np.empty_like(order)
    cell[order] = np.cumsum(opens_cell) - 1
    return Grid(
        block_axes=basis.block_axes,
        degrees=(basis.block_axes >= 0).sum(axis=1) * ~listed,
        block_starts=basis.starts,
        table_sizes=np.append(np.diff(axis_cells) * powers, 1)[basis.block_axes].prod(axis=1) * ~listed,
        counts=np.append(powers, 1)[basis.block_axes].prod(axis=1) * ~listed,
        axis_columns=basis.axis_columns,
        axis_factors=np.append(basis.axis_starts, len(axis)),
        axis_cells=axis_cells,
        axis_powers=powers,
        thresholds=start[order][opens_cell],
        stencil_edges=np.searchsorted(factor, np.arange(len(axis) + 1)),
        stencil_places=(cell - axis_cells[owner]) * powers[owner] + power,
        stencil_weights=polynomials[factor, piece, power],
    )
