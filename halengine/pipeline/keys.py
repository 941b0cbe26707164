"""Content hashes: of tables, of settings and of the engine itself."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

NUMERICAL_PACKAGES = ("numba", "numpy", "scikit-learn", "scipy")
SHORT_COLUMN = 1000
"""Below this, text is hashed faster than it is coded."""


def content_key(*parts: Any) -> str:
    """The key of a result that depends on `parts`, which are JSON values, and on the engine."""
    return hashlib.sha256(json.dumps([engine_fingerprint(), *parts], sort_keys=True).encode()).hexdigest()


@cache
def engine_fingerprint() -> str:
    """Changes with the engine's source or its numerical libraries, so that no cached result is stale."""
    digest = hashlib.sha256(" ".join(version(name) for name in NUMERICAL_PACKAGES).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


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
