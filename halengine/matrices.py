"""What is done alike to a dense matrix and to a sparse one, which is always held by column."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from halengine.arrays import Bools, Floats, Ints

Sparse: TypeAlias = sparse.csc_array
Matrix: TypeAlias = Floats | Sparse


def as_matrix(X: Any) -> Matrix:
    """Floats: row by row if dense, and if sparse with each column's rows in order, once each."""
    if not sparse.issparse(X):
        return np.ascontiguousarray(X, float)
    return as_sparse(X)


def as_sparse(X: Any) -> Sparse:
    if not sparse.issparse(X):
        # Far quicker than SciPy's own way, through coordinates.
        rows = [np.flatnonzero(column) for column in X.T != 0]
        values = [column[own] for column, own in zip(X.T, rows, strict=True)]
        return from_columns(rows, values, len(X))
    X = X if isinstance(X, sparse.csc_array) and X.dtype == float else sparse.csc_array(X, dtype=float)
    if X.indices.dtype != np.int32 and max(X.nnz, *X.shape) < 2**31:
        X = sparse.csc_array((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def as_dense(X: Matrix) -> Floats:
    return X if isinstance(X, np.ndarray) else X.toarray(order="C")


def from_columns(rows: Sequence[Ints], values: Sequence[Floats], n_rows: int) -> Sparse:
    edges = np.cumsum([0, *map(len, rows)])
    index = np.int32 if edges[-1] < 2**31 else np.int64
    parts = (
        np.concatenate([[], *values]),
        np.concatenate([edges[:0], *rows], dtype=index),
        edges.astype(index),
    )
    return sparse.csc_array(parts, (n_rows, len(rows)))


def stored(X: Matrix) -> Floats:
    """The values that are held: all, or those that are not zero."""
    return X if isinstance(X, np.ndarray) else X.data


def take_rows(X: Matrix, rows: Ints | Bools) -> Matrix:
    if isinstance(X, np.ndarray) or rows.dtype == bool or (rows[1:] >= rows[:-1]).all():
        return as_sparse(X[rows]) if sparse.issparse(X) else X[rows]
    # Only by way of rows does each column stay in order.
    wanted, places = np.unique(rows, return_inverse=True)
    return (X if len(wanted) == X.shape[0] else X[wanted]).tocsr()[places].tocsc()


def column_of(X: Matrix, j: int) -> Floats:
    if isinstance(X, np.ndarray):
        return X[:, j]
    column, at = np.zeros(X.shape[0]), slice(X.indptr[j], X.indptr[j + 1])
    column[X.indices[at]] = X.data[at]
    return column


def side_by_side(left: Matrix, right: Floats) -> Matrix:
    if isinstance(left, np.ndarray):
        return np.hstack([left, right])
    return sparse.hstack([left, as_sparse(right)], format="csc")


def less_by_column(X: Sparse, amounts: Floats) -> Sparse:
    """`X - amounts`, which stays sparse where an amount is zero."""
    return as_sparse(X - sparse.csc_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(amounts[None]))


def distinct_rows(X: Matrix, j: int, weights: Floats, total: float) -> tuple[Floats, Floats]:
    """A column's values and their rows' `weights`, which add up to `total`. Sparse zeros come as one row."""
    if isinstance(X, np.ndarray):
        return X[:, j], weights
    at = slice(X.indptr[j], X.indptr[j + 1])
    values, own = X.data[at], weights[X.indices[at]]
    return (
        (values, own)
        if len(own) == len(weights)
        else (np.append(values, 0), np.append(own, total - own.sum()))
    )
