"""From a table of named columns to a matrix of numbers, the same way at fit and at predict time."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from halengine.arrays import Floats
from halengine.errors import InputError, did_you_mean, refuse
from halengine.learners.problem import Feature
from halengine.matrices import Sparse, from_columns

MAX_LEVELS = 1000


@dataclass(frozen=True)
class Encoding:
    """Numbers pass through; a category becomes an indicator for each level, or one if it has two."""

    levels: dict[Hashable, tuple[Any, ...] | None]
    """For each column, in order, the levels seen in training; None if it holds numbers."""

    @classmethod
    def learn(cls, frame: pd.DataFrame | Sparse) -> Self:
        if not isinstance(frame, pd.DataFrame):
            return cls({f"x{j}": None for j in range(frame.shape[1])})
        _refuse_repeated(frame, frame.columns)
        return cls({name: _levels(frame[name]) for name in frame.columns})

    @property
    def is_numeric(self) -> bool:
        return all(levels is None for levels in self.levels.values())

    @property
    def features(self) -> tuple[Feature, ...]:
        return tuple(
            Feature(covariate_name(name), level)
            for name, levels in self.levels.items()
            for level in ([None] if levels is None else [str(levels[code]) for code in _indicated(levels)])
        )

    def transform(self, frame: pd.DataFrame) -> Floats:
        """The matrix of `features`, column-major. Columns are found by name, and others are passed over."""
        present = [str(name) for name in frame.columns if name not in self.levels]
        refuse(
            [
                f"Column {name!r} was used in the fit and is absent."
                + (did_you_mean(str(name), present) or " Add it.")
                for name in self.levels
                if name not in frame.columns
            ]
        )
        _refuse_repeated(frame, pd.Index(list(self.levels)))
        X = np.empty((len(frame), len(self.features)), order="F")
        columns = iter(X.T)
        for name, levels in self.levels.items():
            column = frame[name]
            if gaps := int(pd.isna(column.array).sum()):
                raise InputError(
                    f"Column {name!r} is missing (NaN) in {gaps} of its rows. Fill them in first."
                )
            if levels is None:
                next(columns)[:] = _numbers(column)
            else:
                codes = _codes(column, levels)
                for code in _indicated(levels):
                    next(columns)[:] = codes == code
        return X

    def transform_sparsely(self, frame: pd.DataFrame) -> Sparse:
        """The same for the frame that was learned from, if it has only flags and categories of 3 or more."""
        rows = []
        for name, levels in self.levels.items():
            if levels is None:
                rows.append(np.flatnonzero(frame[name]))
            else:
                codes = _codes(frame[name], levels)
                rows += np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return from_columns(rows, [np.ones(len(own)) for own in rows], len(frame))


def covariate_name(label: Hashable) -> str:
    """A column's label as text. A bare number would read as a number in a rule."""
    return label if isinstance(label, str) else f"x{label}"


def _indicated(levels: tuple[Any, ...]) -> range:
    return range(len(levels)) if len(levels) > 2 else range(1, len(levels))


def _refuse_repeated(frame: pd.DataFrame, used: pd.Index) -> None:
    if not frame.columns.is_unique:
        repeated = frame.columns[frame.columns.duplicated()].intersection(used)
        refuse([f"Two columns are named {name!r}. Rename or remove one." for name in repeated])


def _levels(column: pd.Series) -> tuple[Any, ...] | None:
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = column.cat.remove_unused_categories().cat.categories.tolist()
    elif _holds_numbers(column):
        return None
    elif types.infer_dtype(column, skipna=True) == "string":
        levels = sorted(column.dropna().unique())
    else:
        raise InputError(
            f"Column {column.name!r} holds {types.infer_dtype(column, skipna=True)} values."
            " Convert it to numbers or to text."
        )
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"Column {column.name!r} has {len(levels):,} levels and the limit is {MAX_LEVELS:,}."
            " Group its levels, convert it to numbers or leave it out."
        )
    return tuple(levels)


def _holds_numbers(column: pd.Series) -> bool:
    kinds = ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty")
    return types.infer_dtype(column, skipna=True) in kinds


def _numbers(column: pd.Series) -> Floats:
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype)
    if not _holds_numbers(column):
        raise InputError(f"Column {column.name!r} held numbers in the fit and does not here. Convert it.")
    values = column.to_numpy(dtype=float)
    if count := int(np.isinf(values).sum()):
        raise InputError(f"Column {column.name!r} is infinite (inf) in {count} of its rows. Correct them.")
    return values


def _codes(column: pd.Series, levels: tuple[Any, ...]) -> np.ndarray:
    found, values = pd.factorize(column)
    known = {level: code for code, level in enumerate(levels)}
    if unseen := [code for code, value in enumerate(values.tolist()) if value not in known]:
        rows = ", ".join(map(str, np.flatnonzero(np.isin(found, unseen))[:3]))
        raise InputError(
            f"Column {column.name!r} has levels that the fit never saw, first at positions {rows}."
            " Recode those rows, or fit again with them."
        )
    return np.array([known[value] for value in values.tolist()], dtype=np.int16)[found]
