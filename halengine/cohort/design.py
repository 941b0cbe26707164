"""Covariates as matrices: a dense one and, where indicators are many, a sparse one for those."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.learners.encoding import Encoding
from halengine.learners.problem import Feature

if TYPE_CHECKING:
    from scipy.sparse import csc_array

MANY_INDICATORS = 200
RARE = 0.25
"""The largest share of rows that a sparse indicator may mark, on average over a category's levels."""


class Dense(NamedTuple):
    X: Floats
    features: tuple[Feature, ...]


class Indicators(NamedTuple):
    X: "csc_array"
    features: tuple[Feature, ...]


def encode(covariates: pd.DataFrame, *, may_be_sparse: bool) -> tuple[Dense, Indicators | None]:
    filled = fill_gaps(covariates)
    levels, counts = Encoding.learn(filled).levels, {}
    for name, own in levels.items():
        if own is None:
            values = filled[name].to_numpy()
            counts[name] = int(np.count_nonzero(values) == np.sum(values == 1) <= RARE * len(values))
        else:
            counts[name] = len(own) * (len(own) * RARE >= 1)
    apart = {name: levels[name] for name in levels if counts[name]}
    if not may_be_sparse or sum(counts.values()) < MANY_INDICATORS:
        apart = {}
    dense, sparse = Encoding({name: levels[name] for name in levels if name not in apart}), Encoding(apart)
    indicators = Indicators(sparse.transform_sparsely(filled), sparse.features) if apart else None
    return Dense(dense.transform(filled), dense.features), indicators


def fill_gaps(covariates: pd.DataFrame) -> pd.DataFrame:
    """Give a categorical gap its own level, and a numeric gap the median and an indicator."""
    filled = {}
    for name, column in covariates.items():
        gaps = column.isna()
        if not gaps.any():
            filled[name] = column
        elif isinstance(column.dtype, pd.CategoricalDtype):
            filled[name] = column.cat.set_categories([*dict.fromkeys([*column.cat.categories, "(missing)"])])
            filled[name] = filled[name].fillna("(missing)")
        else:
            filled[name] = column.fillna(0.0 if gaps.all() else column.median())
            filled[f"{name} (missing)"] = gaps.astype(float)
    return pd.DataFrame(filled, index=covariates.index, copy=False)
