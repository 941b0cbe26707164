"""Whether a recomputed table agrees with the original."""

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype


def table_differences(name: str, original: pd.DataFrame, again: pd.DataFrame, tolerance: float) -> list[str]:
    """A sentence for each column that differs. A later release may add columns, and those are passed over.

    Numbers agree within `tolerance` times their column's scale. No sentence quotes a value.
    """
    if len(original) != len(again):
        return [f"{name} had {len(original):,} rows and now has {len(again):,}."]
    differences = []
    for column in original.columns if len(original) else ():
        if column not in again:
            differences.append(f"{name} no longer has the column {column!r}.")
        elif _is_number(original[column]) and _is_number(again[column]):
            gaps = _gaps(original, again, column)
            if gaps.max() > tolerance:
                differences.append(
                    f"{name}.{column} differs in {(gaps > tolerance).sum():,} of {len(gaps):,} rows, "
                    f"by up to {gaps.max():.2g} of its scale."
                )
        elif unequal := (_as_text(original[column]) != _as_text(again[column])).sum():
            differences.append(f"{name}.{column} differs in {unequal:,} of {len(original):,} rows.")
    return differences


def _is_number(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def _as_text(column: pd.Series) -> np.ndarray:
    return column.astype("str").fillna("").to_numpy()


def _gaps(original: pd.DataFrame, again: pd.DataFrame, column: str) -> np.ndarray:
    old, new = (table[column].to_numpy(float, na_value=np.nan) for table in (original, again))
    with np.errstate(divide="ignore", invalid="ignore"):
        gaps = np.nan_to_num(np.abs(new - old) / _scale(original, column), nan=np.inf, posinf=np.inf)
    return np.where((old == new) | (np.isnan(old) & np.isnan(new)), 0.0, gaps)


def _scale(table: pd.DataFrame, column: str) -> float:
    """The column's largest value or, since an estimate may be nearly zero, the widest interval."""
    if column == "p_value":
        return 1.0
    sizes = table[column].to_numpy(float, na_value=np.nan)
    if {"lower", "upper"} <= set(table.columns):
        sizes = np.append(sizes, table["upper"] - table["lower"])
    return float(np.abs(sizes[np.isfinite(sizes)]).max(initial=0))
