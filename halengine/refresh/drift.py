"""How one cohort's covariates differ from an earlier one's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats
from halengine.cohort.baseline import FEWEST_TO_SUMMARISE
from halengine.cohort.cohort import Cohort

FEWEST_NEW_ROWS = 10
DRIFT_COLUMNS = ["kind", "name", "level", "before", "after", "difference", "new_rows"]


def covariate_drift(before: Cohort, after: Cohort, added: Bools) -> pd.DataFrame:
    """Each mean or share, with standardised differences from before: of all rows, and of the new ones."""
    rows: list[dict[str, Any]] = []
    for name in after.covariates.columns.intersection(before.covariates.columns):
        for level, old, new in _as_numbers(before.covariates[name], after.covariates[name]):
            fresh = new[added & ~np.isnan(new)]
            old, new = old[~np.isnan(old)], new[~np.isnan(new)]
            if min(len(old), len(new)) < FEWEST_TO_SUMMARISE:
                continue
            rows.append(
                {
                    "kind": "covariate",
                    "name": name,
                    "level": level,
                    "before": old.mean(),
                    "after": new.mean(),
                    "difference": _standardised(old, new),
                    "new_rows": _standardised(old, fresh) if len(fresh) >= FEWEST_NEW_ROWS else np.nan,
                }
            )
    return pd.DataFrame(rows, columns=DRIFT_COLUMNS)


def _as_numbers(old: pd.Series, new: pd.Series) -> Iterator[tuple[str, Floats, Floats]]:
    categorical = [isinstance(column.dtype, pd.CategoricalDtype) for column in (old, new)]
    if all(categorical):
        for level in new.cat.categories.union(old.cat.categories, sort=False):
            yield str(level), old.isin([level]).to_numpy(float), new.isin([level]).to_numpy(float)
    elif not any(categorical):
        yield "", old.to_numpy(), new.to_numpy()
    if old.hasnans or new.hasnans:
        yield "(missing)", old.isna().to_numpy(float), new.isna().to_numpy(float)


def _standardised(old: Floats, new: Floats) -> float:
    spread = np.sqrt((old.var() + new.var()) / 2)
    if spread == 0:
        return 0.0 if new.mean() == old.mean() else np.nan
    return float((new.mean() - old.mean()) / spread)
