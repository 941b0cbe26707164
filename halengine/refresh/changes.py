"""How one cohort's rows differ from an earlier one's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Ints
from halengine.cohort.cohort import Cohort

BOOKKEEPING = {"source", "source_row", "external", "id", "cluster", "weight", "fold", "probability"}
"""Columns that may change with the other rows, though the patient's own data do not."""
KINDS = ("added", "removed", "matured", "revised")


@dataclass(frozen=True)
class RowChanges:
    counts: pd.DataFrame
    """By source: `before`, `after`, and each of `KINDS`. Only an id can show that a row was revised."""
    match: Ints
    """For each later row, its place in the earlier cohort, or -1."""
    revised: Bools
    clusters_grew: bool
    """A new row joined an old cluster, which revises an independent unit."""

    @property
    def added(self) -> Bools:
        return self.match < 0

    @property
    def moved(self) -> bool:
        return any(map(self.total, KINDS))

    def total(self, kind: str) -> int:
        return int(self.counts[kind].sum())


def compare_rows(before: Cohort, after: Cohort) -> RowChanges:
    """Rows are matched by id or, without one, by their values. Their order does not matter.

    A row has matured if its only changes are longer follow-up, or an outcome where there was none.
    """
    old, new = before.frame, after.frame
    measured = [name for name in new if name in old and name.partition(".")[0] not in BOOKKEEPING]
    has_id = "id" in old and "id" in new
    old_values = _hashes(old, measured)
    new_values = old_values if after is before else _hashes(new, measured)
    if has_id:
        match = _numbered(_hashes(old, ["id"])).get_indexer(_numbered(_hashes(new, ["id"])))
    else:
        match = _numbered(old_values).get_indexer(_numbered(new_values))
        _match_open_rows(old, new, match, measured)
    changed = (match >= 0) & (old_values[match] != new_values)
    matured = changed.copy()
    matured[changed] = _extends(old.iloc[match[changed]], new[changed], measured)
    revised = (changed & ~matured) | _reweighted(old, new, match)
    if not has_id:
        match[revised], revised = -1, np.zeros_like(revised)
    added = match < 0
    marked = {
        "before": old["source"],
        "after": new["source"],
        "added": new["source"][added],
        "removed": old["source"][_unmatched(old, match)],
        "matured": new["source"][matured & ~revised & ~added],
        "revised": new["source"][revised],
    }
    counts = pd.DataFrame({kind: rows.value_counts(sort=False).to_dict() for kind, rows in marked.items()})
    counts = counts.fillna(0).astype(int).rename_axis("source").reset_index()
    grew = "cluster_id" in measured and new["cluster_id"][added].isin(old["cluster_id"]).any()
    return RowChanges(counts if has_id else counts.assign(revised=np.nan), match, revised, bool(grew))


def _outcomes(columns: list[str]) -> list[list[str]]:
    """Each outcome's columns: its value, then a time's status or a count's exposure."""
    names = [name.removeprefix("outcome.") for name in columns if name.startswith("outcome.")]
    parts = ([f"{part}.{name}" for part in ("outcome", "event", "exposure")] for name in names)
    return [[column for column in outcome if column in columns] for outcome in parts]


def _is_open(rows: pd.DataFrame, outcome: list[str]) -> Bools:
    """Whether there may be more to learn: of a censored time, a count over time, or a missing outcome."""
    if outcome[-1].startswith("event."):
        return (rows[outcome[-1]] == 0).to_numpy()
    return rows[outcome[0]].isna().to_numpy() | outcome[-1].startswith("exposure.")


def _extends(old: pd.DataFrame, new: pd.DataFrame, measured: list[str]) -> Bools:
    """For pairs of rows, whether the later takes back nothing that the earlier said."""
    outcomes = _outcomes(measured)
    baseline = [name for name in measured if not any(name in outcome for outcome in outcomes)]
    extends = _hashes(old, baseline) == _hashes(new, baseline)
    for outcome in outcomes:
        then, now = old[outcome].to_numpy(), new[outcome].to_numpy()
        less = ((now < then) | (np.isnan(now) & ~np.isnan(then))).any(axis=1)
        extends &= (_hashes(old, outcome) == _hashes(new, outcome)) | (_is_open(old, outcome) & ~less)
    return extends


def _match_open_rows(old: pd.DataFrame, new: pd.DataFrame, match: Ints, measured: list[str]) -> None:
    """Pair the rows left over by all that cannot mature and, where that is alike, longest follow-up first."""
    sides = old[_unmatched(old, match)], new[match < 0]
    outcomes = [outcome for outcome in _outcomes(measured) if _is_open(sides[0], outcome).any()]
    if not outcomes:
        return
    settled = [name for name in measured if not any(name in outcome for outcome in outcomes)]
    earlier, later = (rows.sort_values([o[0] for o in outcomes], ascending=False) for rows in sides)
    found = _numbered(_hashes(earlier, settled)).get_indexer(_numbered(_hashes(later, settled)))
    match[later.index[found >= 0]] = earlier.index[found[found >= 0]]


def _reweighted(old: pd.DataFrame, new: pd.DataFrame, match: Ints) -> Bools:
    """Weights are scaled to a mean of 1, so new rows move all of a source's by one factor."""
    if "weight" not in old or "weight" not in new:
        return np.zeros(len(new), dtype=bool)
    earlier = pd.Series(np.where(match >= 0, old["weight"].to_numpy()[match], np.nan))
    factor = (new["weight"] / earlier).groupby(new["source"]).transform("median")
    return ((new["weight"] - factor * earlier).abs() > 1e-9 * new["weight"]).to_numpy()


def _unmatched(old: pd.DataFrame, match: Ints) -> Bools:
    return np.bincount(match[match >= 0], minlength=len(old)) == 0


def _hashes(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    return pd.util.hash_pandas_object(rows[["source", *columns]], index=False).to_numpy()


def _numbered(hashes: np.ndarray) -> pd.Index:
    """Equal rows are told apart by counting them, so that two copies never match one."""
    index = pd.Index(hashes)
    if index.is_unique:
        return index
    return pd.Index(hashes + pd.Series(hashes).groupby(hashes).cumcount().to_numpy(np.uint64))
