"""A study's history as tables, from the manifests of its runs."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from halengine.arrays import Tables
from halengine.results.manifest import Manifest


def refresh_tables(manifest: Manifest, earlier: Iterable[Manifest]) -> Tables:
    """`history`, `changes` and `drift`, for a run and the looks before it, given newest first."""
    refresh = manifest["refresh"]
    history = pd.DataFrame([row for run in [*reversed(list(earlier)), manifest] for row in look_rows(run)])
    tables = {"history": history, "changes": _frame(refresh["changes"]), "drift": _frame(refresh["drift"])}
    return {name: table for name, table in tables.items() if len(table)}


def look_rows(manifest: Manifest) -> list[dict[str, Any]]:
    refresh = manifest["refresh"]
    place = {"run_id": manifest["run_id"], "sequence": refresh["sequence"], "look": refresh["look"]}
    return [place | refresh["first_seen"] | _with_nan(row) for row in refresh["estimates"]]


def _with_nan(row: dict[str, Any]) -> dict[str, Any]:
    return {name: np.nan if value is None else value for name, value in row.items()}


def _frame(records: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame([_with_nan(row) for row in records])
