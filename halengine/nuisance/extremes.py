"""Percentile truncation of the few most extreme propensities (Cole and Hernán 2008; Lee et al. 2011).

A flexible fit can extrapolate a held-out outlier to a chance of 0 or 1, and its weight alone would then
decide the estimate. A real lack of overlap concerns more rows than these, and still shows.
"""

from math import ceil

import numpy as np
import pandas as pd

ROWS_PER_RANK = 1000
DEEPEST_RANK = 5


def without_extremes(predictions: pd.DataFrame, name: str) -> pd.DataFrame:
    """One scenario's predictions, held between their k-th least and k-th greatest."""
    rank, limited = min(ceil(len(predictions) / ROWS_PER_RANK), DEEPEST_RANK), predictions.copy()
    for kind in ("held_out", "full"):
        values = predictions[f"{kind}.{name}"].to_numpy()
        limited[f"{kind}.{name}"] = np.clip(values, *np.sort(values)[[rank - 1, -rank]])
    # The splits follow, so that the held-out prediction stays their mean.
    held_out = limited[f"held_out.{name}"]
    moved = held_out != predictions[f"held_out.{name}"]
    for column in predictions.filter(regex=r"^split\."):
        limited[column] = predictions[column].mask(moved, held_out)
    return limited
