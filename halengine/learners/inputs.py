"""The checks that stand between a caller's arrays and a `Problem`."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv
from sklearn.utils import check_array, check_random_state, column_or_1d

from halengine.arrays import Floats, Ints, as_pandas, is_table
from halengine.errors import InputError
from halengine.learners.folds import make_folds
from halengine.matrices import Matrix, Sparse, as_sparse


def as_frame(X: Any) -> pd.DataFrame:
    """A DataFrame as it is, or an array of numbers with columns named x0, x1, ..."""
    if is_table(X):
        if not len(X):
            raise InputError("X has no rows. Give at least one.")
        return as_pandas(X)
    try:
        values = check_array(
            _unmasked(X), dtype=float, ensure_all_finite=False, ensure_2d=False, input_name="X"
        )
    except ValueError as failure:
        # scikit-learn goes on to quote the data, after a colon or on the next line.
        cause = str(failure).partition("\n")[0].partition(":")[0].rstrip(".")
        raise InputError(f"{cause}. Give a table of numbers, or a DataFrame for text.") from None
    if values.ndim != 2 or not values.shape[1]:
        raise InputError("X must have two dimensions. Reshape your data: one covariate is X.reshape(-1, 1).")
    return pd.DataFrame(values, columns=[f"x{j}" for j in range(values.shape[1])], copy=False)


def checked_sparse(X: Any) -> Sparse:
    if X.ndim != 2 or not all(X.shape):
        raise InputError("X must have two dimensions, with at least one row and one column.")
    X = as_sparse(X)
    if count := int((~np.isfinite(X.data)).sum()):
        raise InputError(f"X is missing (NaN) or infinite (inf) in {count} of its cells. Correct them.")
    return X


def _unmasked(given: Any) -> Any:
    """A masked cell is missing, whatever lies beneath the mask."""
    if not np.ma.is_masked(given):
        return given
    return np.ma.filled(given.astype(float if given.dtype.kind in "biuf" else object), np.nan)


def as_labels(given: Any, name: str, rows: int) -> np.ndarray:
    """One value of any type for each row, none missing."""
    if given is None:
        raise InputError(f"This estimator requires {name} to be passed, but the target {name} is None.")
    try:
        values = column_or_1d(_unmasked(given), warn=True)
    except ValueError as failure:
        raise InputError(f"{name}: " + str(failure).partition("\n")[0]) from None
    if len(values) != rows:
        raise InputError(f"X has {rows:,} rows and {name} has {len(values):,}. Give one value for each row.")
    if gaps := int(pd.isna(values).sum()):
        raise InputError(f"{name} is missing (NaN) in {gaps} of its rows. Fill them in or remove those rows.")
    return values


def as_numbers(given: Any, name: str, rows: int) -> Floats:
    """One finite number for each row."""
    labels = as_labels(given, name, rows)
    try:
        values = labels.astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{name} holds values that are not numbers. Convert it.") from None
    if count := int(np.isinf(values).sum()):
        raise InputError(f"{name} is infinite (inf) in {count} of its rows. Correct them.")
    return values


def as_weights(given: Any, rows: int) -> Floats | None:
    if given is None:
        return None
    weights = as_numbers(np.full(rows, given) if np.isscalar(given) else given, "sample_weight", rows)
    if weights.min() < 0 or weights.max() == 0:
        raise InputError("sample_weight is negative somewhere, or zero everywhere. Correct it.")
    return weights


def as_folds(cv: Any, random_state: Any, X: Matrix, strata: Ints, groups: Any) -> Ints:
    """Each row's fold, from a count, a scikit-learn splitter or a list of splits."""
    if groups is not None:
        groups = pd.factorize(as_labels(groups, "groups", len(strata)))[0]
        if groups.max() == 0:
            raise InputError("Every row is in one group, so none can be held out. Give two or more groups.")
    if isinstance(cv, Integral) and int(cv) >= 2:
        seed = check_random_state(random_state).randint(2**31 - 1)
        return make_folds(int(cv), seed, strata, groups)
    if np.isscalar(cv) or cv is None:
        raise InputError("cv must be a whole number of at least 2, a splitter or a list of splits.")
    folds, times_held_out = np.zeros(len(strata), int), np.zeros(len(strata), int)
    for fold, (train, test) in enumerate(check_cv(cv).split(X, strata, groups)):
        folds[test] = fold
        times_held_out[test] += 1 if len(train) + len(test) == len(strata) else 2
    if (times_held_out != 1).any():
        raise InputError("cv must hold each row out exactly once and train on all others, as KFold does.")
    return folds
