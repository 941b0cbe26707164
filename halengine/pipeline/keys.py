"""Content hashes: of tables, of settings and of the engine itself."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from halengine.pipeline.code import engine_source, source_digest

NUMERICAL_PACKAGES = ("numba", "numpy", "scikit-learn", "scipy")
KEY_LENGTH = 32
SHORT_COLUMN = 1000
"""Below this, text is hashed faster than it is coded."""


def content_key(*parts: Any) -> str:
    """The key of a result that depends on `parts`, which are JSON values. Short, to name a folder."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:KEY_LENGTH]


def code_digest(*modules: str) -> str:
    """Changes with any code that these modules can reach, so that no cached result is stale."""
    return f"{source_digest(*modules)} {_numerical_versions()}"


@cache
def engine_fingerprint() -> str:
    """Changes with any of the engine's source, or its numerical libraries."""
    return hashlib.sha256(json.dumps([_numerical_versions(), engine_source()]).encode()).hexdigest()


@cache
def _numerical_versions() -> str:
    return " ".join(map(version, NUMERICAL_PACKAGES))


def column_digest(column: pd.Series) -> str:
    """A hash of the values, which a round trip through Parquet leaves unchanged."""
    digest = hashlib.sha256()
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        values = column.to_numpy()
        if values.dtype.kind == "f" and np.isnan(values).any():
            values = np.where(np.isnan(values), np.nan, values)  # NaNs differ in their sign bit
    elif len(column) < SHORT_COLUMN and not isinstance(column.dtype, pd.CategoricalDtype):
        values = np.array(
            [json.dumps(column.to_numpy(dtype=object, na_value=None).tolist(), default=str)], "S"
        )
    else:
        coded = column.astype("category").array
        digest.update(json.dumps([str(level) for level in coded.categories]).encode())
        values = coded.codes
    digest.update(values.dtype.str.encode())
    digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def table_digest(table: pd.DataFrame) -> str:
    digests = [(str(name), column_digest(column)) for name, column in table.items()]
    return hashlib.sha256(json.dumps(digests).encode()).hexdigest()
