"""A run's entries as a bundle holds them: the analysed rows alone, with ids and row numbers replaced."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from halengine.arrays import Ints, Tables
from halengine.cohort.cells import as_text
from halengine.cohort.source import EXCLUDED, FILE, ROW
from halengine.errors import InputError
from halengine.ingest import fuse
from halengine.pipeline.failures import RunError
from halengine.results.manifest import Manifest, key_of
from halengine.results.tables import holds_patients
from halengine.spec.sources import StudyFile
from halengine.store.parquet import ParquetStore

ORIGIN = ["source", "source_row"]
REPLACED = ["id", "cluster_id", "source_row"]


class Pseudonymised:
    """Ids become their rank, because the order of ids decides the folds. Rows are numbered afresh."""

    def __init__(self, store: ParquetStore, record: Manifest) -> None:
        self._store, self._record = store, record
        self._cohort = store.read(key_of(record, "fuse"))["row_cohort"]
        if "id" in self._cohort:  # a patient who is in a target as well has another rank there
            self._cohort["id"] = self._cohort.groupby(["source", "id"], sort=False, observed=True).ngroup()
        self._sources = {source["key"]: source["source"] for source in record["inputs"]}

    def entries(self) -> Iterator[tuple[Manifest, Tables]]:
        """Each step that the store still has, with its tables."""
        self._check()
        for step in self._record["steps"]:
            if step["key"] in self._sources:
                yield step, self._snapshots[self._sources[step["key"]]]
            elif not self._store.is_absent(step["key"]):
                tables = self._store.read(step["key"])
                yield step, {name: self._renumbered(name, table) for name, table in tables.items()}

    @cached_property
    def _snapshots(self) -> dict[str, Tables]:
        return {
            source["source"]: self._snapshot(source["source"], self._store.read(source["key"]))
            for source in self._record["inputs"]
        }

    def _snapshot(self, source: str, tables: Tables) -> Tables:
        study, own = self._record["study"], (self._cohort["source"] == source).to_numpy()
        places, patients = self._cohort["source_row"][own].to_numpy(), np.flatnonzero(own)
        if study.get("period"):
            later, whose = _later_rows(tables["row_source"], study["id"], places)
            places, patients = np.append(places, later), np.append(patients, patients[whose])
        rows = tables["row_source"].take(places).reset_index(drop=True)
        rows = rows.drop(columns=[FILE, ROW, EXCLUDED], errors="ignore")
        replaced = {}
        # A cluster that is also a covariate, such as a site, is analysed by its name.
        if study["cluster"] and study["cluster"] not in (*study["covariates"], study["treatment"]["column"]):
            replaced[study["cluster"]] = _labels("cluster", self._cohort["cluster"].to_numpy())[patients]
        if study["id"]:
            replaced[study["id"]] = _labels("anon", pd.factorize(self._cohort["id"])[0])[patients]
        for name, values in replaced.items():
            rows[name] = values
        for name in rows.select_dtypes("category"):
            rows[name] = rows[name].cat.remove_unused_categories()
        kept = {name: table for name, table in tables.items() if not holds_patients(name)}
        if "labels" in kept:  # a statistical package's file may give each id a name
            labels = kept["labels"]
            kept["labels"] = labels[~labels["column"].isin(replaced)].reset_index(drop=True)
        return kept | {"row_source": rows}

    def _renumbered(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        if not holds_patients(name) or not set(ORIGIN) <= set(table.columns):
            return table
        places = pd.MultiIndex.from_frame(self._cohort[ORIGIN]).get_indexer(
            pd.MultiIndex.from_frame(table[ORIGIN])
        )
        numbers = self._cohort.groupby("source", observed=True).cumcount().to_numpy()
        hashes = [column for column in ("id", "cluster_id") if column in table]
        ranks = {column: pd.factorize(self._cohort[column])[0][places] + 1 for column in hashes}
        return table.assign(source_row=numbers[places], **ranks)

    def _check(self) -> None:
        """A bundle that would not verify must not be written."""
        whole = {source["source"]: self._store.read(source["key"]) for source in self._record["inputs"]}
        try:
            study = StudyFile.parse(self._record["study"] | {"plan_hash": None})
            original = fuse(study, whole).frame
        except InputError:
            return  # this release refuses the study, and `verify` will say why
        again = fuse(study, self._snapshots).frame
        if not original.drop(columns=REPLACED, errors="ignore").equals(
            again.drop(columns=REPLACED, errors="ignore")
        ):
            raise RunError(
                "This run cannot be exported: its analysed rows alone, with their ids replaced, do not give "
                "the same cohort. This is a fault in halengine. The run can still be verified in its store."
            )


def _later_rows(table: pd.DataFrame, column: str, firsts: Ints) -> tuple[Ints, Ints]:
    """With periods: the other eligible rows of these patients, and the place in `firsts` of each one's."""
    codes, distinct = pd.factorize(table[column], use_na_sentinel=False)
    ids = pd.factorize(np.array([as_text(value) for value in distinct]))[0][codes]
    whose = pd.Index(ids[firsts]).get_indexer(ids)
    whose[firsts] = -1
    rows = np.flatnonzero((whose >= 0) & (table[EXCLUDED].isna() if EXCLUDED in table else True))
    rows = rows[np.argsort(whose[rows], kind="stable")]
    return rows, whose[rows]


def _labels(prefix: str, codes: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """They sort as the codes do."""
    return pd.array(np.char.add(f"{prefix}-", np.char.zfill((codes + 1).astype(str), 9)), dtype="str")
