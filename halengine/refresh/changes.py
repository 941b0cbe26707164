"""How one cohort differs from an earlier one: in its rows, and in its covariates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats
from halengine.cohort.baseline import FEWEST_TO_SUMMARISE
from halengine.cohort.cohort import Cohort

MEASURED = ("arm", "dose", "weight", "cluster_id")
MEASURED_PREFIXES = ("outcome.", "event.", "covariate.")
FEWEST_NEW_ROWS = 10
DRIFT_COLUMNS = ["kind", "name", "level", "before", "after", "difference", "new_rows"]


@dataclass(frozen=True)
class RowChanges:
    counts: pd.DataFrame
    """By source: `before`, `after`, `added`, `removed` and `revised`, which needs an id."""
    added: Bools
    """Marks the later cohort's new rows."""
    clusters_grew: bool
    """A new row joined an old cluster, which revises an independent unit."""

    def total(self, kind: str) -> int:
        return int(self.counts[kind].sum())


def compare_rows(before: Cohort, after: Cohort) -> RowChanges:
    """Rows are matched by id or, without one, by their values. Their order does not matter."""
    shared = [name for name in after.frame.columns if name in before.frame.columns]
    measured = [name for name in shared if name in MEASURED or name.startswith(MEASURED_PREFIXES)]
    old_values = _hashes(before, measured)
    new_values = old_values if after is before else _hashes(after, measured)
    has_id = "id" in shared
    old, new = (
        _numbered(_hashes(cohort, ["id"]) if has_id else values)
        for cohort, values in ((before, old_values), (after, new_values))
    )
    match = old.get_indexer(new)
    added = match < 0
    removed = np.ones(len(before), dtype=bool)
    removed[match[~added]] = False
    marked = {
        "before": before.frame["source"],
        "after": after.frame["source"],
        "added": after.frame["source"][added],
        "removed": before.frame["source"][removed],
        "revised": after.frame["source"][~added & (old_values[match] != new_values)],
    }
    counts = pd.DataFrame({kind: rows.value_counts(sort=False).to_dict() for kind, rows in marked.items()})
    counts = counts.fillna(0).astype(int).rename_axis("source").reset_index()
    grew = "cluster_id" in shared and after.frame["cluster_id"][added].isin(before.frame["cluster_id"]).any()
    return RowChanges(counts if has_id else counts.assign(revised=np.nan), added, bool(grew))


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


def _hashes(cohort: Cohort, columns: list[str]) -> np.ndarray:
    return pd.util.hash_pandas_object(cohort.frame[["source", *columns]], index=False).to_numpy()


def _numbered(hashes: np.ndarray) -> pd.Index:
    """Equal rows are told apart by counting them, so that two copies never match one."""
    index = pd.Index(hashes)
    if index.is_unique:
        return index
    return pd.Index(hashes + pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64))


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
