"""Products of crossed blocks with vectors, at a cost that hardly depends on the number of knots.

The knots of a block cut its covariates' space into cells, and within a cell every term is a polynomial. So
the sums of residual x monomial by cell (the *moments*) give every term's gradient, through suffix sums along
each axis. Prediction is the same in reverse. Rows are sorted by cell once, so that a cell's sums stay in
registers; rows on which the whole block is zero are left out.

A table of moments is indexed by (cell, power) of each axis in turn, and last by lane.
"""

from typing import NamedTuple

from halengine.arrays import Bools, Floats, Ints
from halengine.hal.compiler import Width, add_to, kernel, load, store, subroutine, zeros

_BILINEAR = 4
"""A block with this many monomials has 1, z, x and xz, which are quicker to compute than to fetch."""


class Grid(NamedTuple):
    """The crossed blocks of a basis, as the kernels read them."""

    block_axes: Ints
    degrees: Ints
    block_starts: Ints
    table_sizes: Ints
    counts: Ints
    """Each block's number of monomials."""
    axis_columns: Ints
    """Among the columns of `Cells.X`; -1 for an axis that no crossed block has."""
    axis_factors: Ints
    """Where each axis starts among the factors, and last their number."""
    axis_cells: Ints
    """The same, among the thresholds."""
    axis_powers: Ints
    """How many powers of x, from the zeroth, the factors of each axis have."""
    thresholds: Floats
    """Where each cell starts."""
    stencil_edges: Ints
    stencil_places: Ints
    stencil_weights: Floats
    """A factor is a weighted sum of its axis's suffix sums, at a few (cell, power) places."""


class Cells(NamedTuple):
    """Some rows, sorted for each block into *runs* that share a cell."""

    X: Floats
    """By column and row."""
    rows: Ints
    run_edges: Ints
    run_places: Ints
    """Where each run's cell starts in its block's table."""
    block_runs: Ints


class Scratch(NamedTuple):
    """One thread's working memory."""

    table: Floats
    spare: Floats
    monomials: Floats
    places: Ints


class _Monomials(NamedTuple):
    """A block's monomials, of which the first is always 1."""

    number: int
    places: Ints
    """Where each one's moment lies, from the start of a cell."""
    values: Floats
    """By monomial and row, unless the block is bilinear in `x` and `z`."""
    x: Floats
    z: Floats


@kernel
def sort_into_cells(grid: Grid, cells: Cells, bins: Ints, places: Ints, counts: Ints) -> None:
    """Fill in `cells` from its `X`, by a counting sort for each block."""
    n = cells.X.shape[1]
    for axis in range(len(grid.axis_columns)):
        thresholds = grid.thresholds[grid.axis_cells[axis] : grid.axis_cells[axis + 1]]
        if grid.axis_columns[axis] >= 0:
            _bin(cells.X[grid.axis_columns[axis]], thresholds, bins[axis])
    run = 0
    for b in range(len(grid.degrees)):
        size = grid.table_sizes[b]
        cells.block_runs[b + 1] = run
        if not size:
            continue
        for i in range(n):
            places[i] = 0
        for a in range(grid.degrees[b]):
            axis = grid.block_axes[b, a]
            (_, n_cells, powers), cell = _shape(grid, axis), bins[axis]
            for i in range(n):
                places[i] = -1 if min(places[i], cell[i]) < 0 else (places[i] * n_cells + cell[i]) * powers
        for place in range(size):
            counts[place] = 0
        for i in range(n):
            if places[i] >= 0:
                counts[places[i]] += 1
        for place in range(size):
            if counts[place]:
                cells.run_places[run] = place
                cells.run_edges[run + 1] = cells.run_edges[run] + counts[place]
                counts[place] = cells.run_edges[run]
                run += 1
        for i in range(n):
            if places[i] >= 0:
                cells.rows[counts[places[i]]] = i
                counts[places[i]] += 1
        cells.block_runs[b + 1] = run


@subroutine
def _shape(grid: Grid, axis: int) -> tuple[int, int, int]:
    """An axis's numbers of factors, cells and powers."""
    factors, cells = grid.axis_factors, grid.axis_cells
    return factors[axis + 1] - factors[axis], cells[axis + 1] - cells[axis], grid.axis_powers[axis]


@subroutine
def _bin(x: Floats, thresholds: Floats, out: Ints) -> None:
    """The last threshold that each value reaches, or -1, by a branchless search."""
    size = len(thresholds)
    for i in range(len(x)):
        out[i] = -1
    while size:
        half = (size + 1) // 2
        for i in range(len(x)):
            out[i] += half * (x[i] >= thresholds[out[i] + half])
        size -= half


@subroutine
def _find_monomials(grid: Grid, b: int, X: Floats, scratch: Scratch) -> _Monomials:
    count = stride = 1
    x = z = X[0]
    for a in range(grid.degrees[b] - 1, -1, -1):
        axis = grid.block_axes[b, a]
        _, n_cells, powers = _shape(grid, axis)
        if powers > 1:
            x, z = X[grid.axis_columns[axis]], x
        for m in range(count, count * powers):
            scratch.places[m] = scratch.places[m - count] + stride
            lower, higher = scratch.monomials[m - count], scratch.monomials[m]
            for i in range(0 if grid.counts[b] == _BILINEAR else len(x)):
                higher[i] = lower[i] * x[i]
        count *= powers
        stride *= powers * n_cells
    return _Monomials(count, scratch.places, scratch.monomials, x, z)


@kernel
def correlate(
    grid: Grid, cells: Cells, chosen: Bools, residuals: Floats, out: Floats, scratch: Scratch, width: Width
) -> None:
    """Add to `out`, for each term of the chosen blocks, its inner product with each lane of `residuals`."""
    lanes = len(width)
    for b in range(len(chosen)):
        if not chosen[b] or cells.block_runs[b] == cells.block_runs[b + 1]:
            continue
        table, spare, size = scratch.table, scratch.spare, grid.table_sizes[b]
        for place in range(size):
            store(table, place * lanes, zeros(width))
        monomials = _find_monomials(grid, b, cells.X, scratch)
        _sum_cells(cells, b, monomials, residuals, table, width)
        outer = 1
        for a in range(grid.degrees[b]):
            axis = grid.block_axes[b, a]
            n_factors, n_cells, powers = _shape(grid, axis)
            size //= n_cells * powers
            _moments_to_factors(grid, axis, outer, size, table, spare, width)
            table, spare, outer = spare, table, outer * n_factors
        for t in range(outer):
            add_to(out, (grid.block_starts[b] + t) * lanes, load(table, t * lanes, width))


@kernel
def predict(
    grid: Grid, cells: Cells, chosen: Bools, coefficients: Floats, out: Floats, scratch: Scratch, width: Width
) -> None:
    """Add to `out`, for each row and lane, the chosen blocks' terms times their `coefficients`."""
    lanes = len(width)
    for b in range(len(chosen)):
        if not chosen[b] or cells.block_runs[b] == cells.block_runs[b + 1]:
            continue
        table, spare, outer, size = scratch.table, scratch.spare, 1, 1
        for a in range(grid.degrees[b]):
            outer *= _shape(grid, grid.block_axes[b, a])[0]
        for t in range(outer):
            store(table, t * lanes, load(coefficients, (grid.block_starts[b] + t) * lanes, width))
        for a in range(grid.degrees[b] - 1, -1, -1):
            axis = grid.block_axes[b, a]
            n_factors, n_cells, powers = _shape(grid, axis)
            outer //= n_factors
            _factors_to_polynomials(grid, axis, outer, size, table, spare, width)
            table, spare, size = spare, table, size * n_cells * powers
        monomials = _find_monomials(grid, b, cells.X, scratch)
        _spread_cells(cells, b, monomials, table, out, width)


@subroutine
def _sum_cells(
    cells: Cells, b: int, monomials: _Monomials, residuals: Floats, table: Floats, width: Width
) -> None:
    (count, places, values, x, z), lanes = monomials, len(width)
    for run in range(cells.block_runs[b], cells.block_runs[b + 1]):
        rows, cell = cells.rows[cells.run_edges[run] : cells.run_edges[run + 1]], cells.run_places[run]
        for m in range(0, count - 3, 4):
            s0 = s1 = s2 = s3 = zeros(width)
            if count == _BILINEAR:
                for i in rows:
                    r = load(residuals, i * lanes, width)
                    s0, s1, s2, s3 = s0 + r, s1 + z[i] * r, s2 + x[i] * r, s3 + x[i] * z[i] * r
            else:
                for i in rows:
                    r = load(residuals, i * lanes, width)
                    s0, s1 = s0 + values[m, i] * r, s1 + values[m + 1, i] * r
                    s2, s3 = s2 + values[m + 2, i] * r, s3 + values[m + 3, i] * r
            store(table, (cell + places[m]) * lanes, s0)
            store(table, (cell + places[m + 1]) * lanes, s1)
            store(table, (cell + places[m + 2]) * lanes, s2)
            store(table, (cell + places[m + 3]) * lanes, s3)
        for m in range(count & -4, count):
            s0 = zeros(width)
            for i in rows:
                s0 += (values[m, i] if m else 1.0) * load(residuals, i * lanes, width)
            store(table, (cell + places[m]) * lanes, s0)


@subroutine
def _spread_cells(
    cells: Cells, b: int, monomials: _Monomials, table: Floats, out: Floats, width: Width
) -> None:
    (count, places, values, x, z), lanes = monomials, len(width)
    for run in range(cells.block_runs[b], cells.block_runs[b + 1]):
        rows, cell = cells.rows[cells.run_edges[run] : cells.run_edges[run + 1]], cells.run_places[run]
        for m in range(0, count - 3, 4):
            c0 = load(table, (cell + places[m]) * lanes, width)
            c1 = load(table, (cell + places[m + 1]) * lanes, width)
            c2 = load(table, (cell + places[m + 2]) * lanes, width)
            c3 = load(table, (cell + places[m + 3]) * lanes, width)
            if count == _BILINEAR:
                for i in rows:
                    value = load(out, i * lanes, width) + c0 + z[i] * c1
                    store(out, i * lanes, value + x[i] * c2 + x[i] * z[i] * c3)
            else:
                for i in rows:
                    value = load(out, i * lanes, width) + values[m, i] * c0 + values[m + 1, i] * c1
                    store(out, i * lanes, value + values[m + 2, i] * c2 + values[m + 3, i] * c3)
        for m in range(count & -4, count):
            c0 = load(table, (cell + places[m]) * lanes, width)
            for i in rows:
                add_to(out, i * lanes, (values[m, i] if m else 1.0) * c0)


@subroutine
def _moments_to_factors(
    grid: Grid, axis: int, outer: int, inner: int, moments: Floats, out: Floats, width: Width
) -> None:
    """Turn a table by (outer, cell, power, inner) into one by (outer, factor, inner)."""
    (n_factors, n_cells, powers), first, lanes = _shape(grid, axis), grid.axis_factors[axis], len(width)
    step = powers * inner
    for o in range(outer):
        start = o * n_cells * step
        for j in range(start + (n_cells - 1) * step - 1, start - 1, -1):
            add_to(moments, j * lanes, load(moments, (j + step) * lanes, width))
        for f in range(n_factors):
            target = (o * n_factors + f) * inner
            for j in range(inner):
                value = zeros(width)
                for s in range(grid.stencil_edges[first + f], grid.stencil_edges[first + f + 1]):
                    source = start + grid.stencil_places[s] * inner + j
                    value += grid.stencil_weights[s] * load(moments, source * lanes, width)
                store(out, (target + j) * lanes, value)


@subroutine
def _factors_to_polynomials(
    grid: Grid, axis: int, outer: int, inner: int, coefficients: Floats, out: Floats, width: Width
) -> None:
    """The transpose of `_moments_to_factors`."""
    (n_factors, n_cells, powers), first, lanes = _shape(grid, axis), grid.axis_factors[axis], len(width)
    step = powers * inner
    for o in range(outer):
        start = o * n_cells * step
        for j in range(start, start + n_cells * step):
            store(out, j * lanes, zeros(width))
        for f in range(n_factors):
            source = (o * n_factors + f) * inner
            for s in range(grid.stencil_edges[first + f], grid.stencil_edges[first + f + 1]):
                target, weight = start + grid.stencil_places[s] * inner, grid.stencil_weights[s]
                for j in range(inner):
                    add_to(
                        out, (target + j) * lanes, weight * load(coefficients, (source + j) * lanes, width)
                    )
        for j in range(start + step, start + n_cells * step):
            add_to(out, j * lanes, load(out, (j - step) * lanes, width))
