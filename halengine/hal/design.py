"""A basis on the training rows: the design matrix as an operator."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.errors import InputError
from halengine.hal import grid, sparse
from halengine.hal.basis import Basis
from halengine.hal.factors import POWERS
from halengine.hal.grid import Cells, Grid, Scratch
from halengine.hal.memory import aligned, check_budget
from halengine.hal.sweep import Sweep, can_sweep
from halengine.hal.threads import in_parallel
from halengine.matrices import Matrix, as_dense, as_matrix, stored

_CHUNK_ROWS = 2048
_SPARSE_CHUNK_ROWS = 4096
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
    lists: sparse.Lists | None
    """The values of the anchored terms."""

    @property
    def entries(self) -> int:
        """How many times a pass meets a row."""
        listed = 0 if self.lists is None else len(self.lists.rows)
        return int(self.cells.run_edges[self.cells.block_runs[-1]]) + listed


class Design:
    """Multiplies by the design matrix and its transpose, a chunk of rows and a vector of lanes at a time.

    A block is *listed* if its knots are points, *anchored* if a sparse column makes it zero on most rows,
    and otherwise *crossed*.
    """

    def __init__(self, basis: Basis, X: Matrix, n_folds: int = 0, n_jobs: int = 1) -> None:
        X = as_matrix(X)
        if X.ndim != 2 or not X.shape[0] or X.shape[1] <= basis.axis_columns.max(initial=-1):
            raise InputError(
                "X must be a matrix with at least one row, and the columns that the basis was made for."
            )
        if stored(X).size and not 0 <= stored(X).min() <= stored(X).max() <= 1:
            raise InputError("X must be scaled to [0, 1], with no missing values.")
        self.basis, self.X, n = basis, X if not basis.points else as_dense(X), X.shape[0]
        self._listed = np.zeros(len(basis.blocks), bool)
        self._listed[list(basis.points)] = True
        check_size(n, basis.size, n_folds)
        anchored = self._anchor()
        check_size(n, basis.size, n_folds, int((~anchored).sum()) + _SWEEP_BLOCKS * len(basis.points))
        self._crossed = ~self._listed & ~anchored
        self._grid, self._dense = _lay_out(basis, self.X, self._crossed)
        self._table_size = self._largest_table()
        check_budget(400.0 * self._table_size, "The largest block of the basis")

        listed = {b: basis.terms(np.arange(*basis.starts[b : b + 2])) for b in basis.points}
        self._swept = {b: terms for b, terms in listed.items() if can_sweep(terms)}
        unswept = {b: terms for b, terms in listed.items() if b not in self._swept}
        _check_work(n, sum(map(len, unswept.values())))
        self.chunk_rows = self._rows_in_a_chunk()
        self._unswept = {
            b: [(basis.starts[b] + part, terms[part]) for part in self._batches(np.arange(len(terms)))]
            for b, terms in unswept.items()
        }
        self._any_anchored = bool(anchored.any())
        self.chunks = in_parallel(self._sort, ceil(n / self.chunk_rows), n_jobs)
        self.entries = sum(chunk.entries for chunk in self.chunks)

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
        width = (0,) * out.shape[1]
        grid.predict(self._grid, chunk.cells, blocks, coefficients, out, scratch, width)
        if chunk.lists:
            sparse.predict(chunk.lists, self._terms, self._blocks, blocks, coefficients, out, width)
        if self.basis.points:
            used = np.flatnonzero(np.repeat(blocks & self._listed, np.diff(self.basis.starts)))
            for terms in self._batches(used[coefficients[used].any(axis=1)]):
                out += self.basis.terms(terms).evaluate(self.X[chunk.rows]) @ coefficients[terms]

    def correlate(
        self, chunk: Chunk, blocks: Bools, residuals: Floats, out: Floats, scratch: Scratch
    ) -> None:
        """Add to `out` (term, lane) the chosen blocks' inner products with `residuals` (row, lane)."""
        width = (0,) * out.shape[1]
        grid.correlate(self._grid, chunk.cells, blocks, residuals, out, scratch, width)
        if chunk.lists:
            sparse.correlate(chunk.lists, self._terms, self._blocks, blocks, residuals, out, width)
        for b, sweep in chunk.sweeps.items():
            if blocks[b]:
                sweep.correlate(residuals, out[self.basis.starts[b] :])
        for b, batches in self._unswept.items():
            for indices, terms in batches if blocks[b] else ():
                out[indices] += terms.evaluate(self.X[chunk.rows]).T @ residuals

    def _anchor(self) -> Bools:
        """Find the blocks whose terms all have anchors and are quicker listed than sorted into cells."""
        basis, n = self.basis, self.X.shape[0]
        if isinstance(self.X, np.ndarray):
            return np.zeros(len(basis.blocks), bool)
        anchors, counts = sparse.find_anchors(basis.factors, basis.products, self.X)
        blocks = basis.block_of(np.arange(basis.size))
        anchored = np.bincount(blocks, np.where(anchors < 0, np.inf, counts), len(basis.blocks)) <= n
        self._terms = np.flatnonzero(anchored[blocks])
        self._blocks, self._anchors = blocks[self._terms], anchors[self._terms]
        return anchored

    def _largest_table(self) -> int:
        """The most entries that a crossed block has at any stage between moments and terms."""
        widest = np.maximum(self.basis.axis_sizes, np.diff(self._grid.axis_cells) * self._grid.axis_powers)
        return int(np.append(widest, 1)[self.basis.block_axes[self._crossed]].prod(axis=1).max(initial=1))

    def _rows_in_a_chunk(self) -> int:
        """Every chunk pays for the suffix sums, so many knots call for long chunks."""
        entries = self._grid.table_sizes.sum() + sum(map(len, self._swept.values()))
        wanted = 8 * entries // max(len(self.basis.blocks), 1)
        least = _CHUNK_ROWS if isinstance(self.X, np.ndarray) else _SPARSE_CHUNK_ROWS
        count = ceil(self.X.shape[0] / min(max(least, wanted), _MOST_CHUNK_ROWS))
        count += count % 2 * (count > 1)  # so that two threads finish together
        return ceil(self.X.shape[0] / count)

    def _batches(self, terms: Ints) -> list[Ints]:
        """Terms in lots whose values on a chunk stay in cache."""
        size = max(16, _VALUES_AT_A_TIME // self.chunk_rows)
        return [terms[start : start + size] for start in range(0, len(terms), size)]

    def _sort(self, chunk: int) -> Chunk:
        rows = slice(chunk * self.chunk_rows, min((chunk + 1) * self.chunk_rows, self.X.shape[0]))
        X = self._dense[rows].T.copy()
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
        sweeps = {b: Sweep(terms, self.X[rows]) for b, terms in self._swept.items()}
        if not self._any_anchored:
            return Chunk(rows, cells, sweeps, None)
        products = self.basis.products[self._terms]
        values = sparse.anchored_values(self.basis.factors, products, self._anchors, self.X, rows)
        return Chunk(rows, cells, sweeps, sparse.Lists.of(values))


def _check_work(n_rows: int, n_terms: int) -> None:
    if n_rows * n_terms > _MOST_VALUES:
        raise InputError(
            f"With a knot at every point, {n_terms:,} terms would be computed on {n_rows:,} rows at every "
            f"step, and the limit is {_MOST_VALUES:,} values. Use knot_rule='quantile', or lower max_degree."
        )


def _lay_out(basis: Basis, X: Matrix, crossed: Bools) -> tuple[Grid, Floats]:
    """The crossed blocks, and dense columns for them to read."""
    columns = basis.axis_columns
    if not isinstance(X, np.ndarray):
        used = np.isin(np.arange(len(columns)), basis.block_axes[crossed])
        kept = np.unique(columns[used])
        X, columns = as_dense(X[:, kept]), np.where(used, np.searchsorted(kept, columns), -1)
    binary = np.append(((X == 0) | (X == 1)).all(axis=0), True)
    factors, sizes = basis.factors, basis.axis_sizes
    axis = np.repeat(np.arange(len(sizes)), sizes)
    polynomials = factors.polynomials.copy()
    # On a binary column, a piece that starts above 0 is a multiple of an indicator: one moment will do.
    steps = binary[columns[axis], None] & (factors.thresholds > 0)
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
        degrees=(basis.block_axes >= 0).sum(axis=1) * crossed,
        block_starts=basis.starts,
        table_sizes=np.append(np.diff(axis_cells) * powers, 1)[basis.block_axes].prod(axis=1) * crossed,
        counts=np.append(powers, 1)[basis.block_axes].prod(axis=1) * crossed,
        axis_columns=columns,
        axis_factors=np.append(basis.axis_starts, len(axis)),
        axis_cells=axis_cells,
        axis_powers=powers,
        thresholds=start[order][opens_cell],
        stencil_edges=np.searchsorted(factor, np.arange(len(axis) + 1)),
        stencil_places=(cell - axis_cells[owner]) * powers[owner] + power,
        stencil_weights=polynomials[factor, piece, power],
    ), X
