"""Erasing one patient from a store."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from halengine.arrays import Bools, Tables
from halengine.cohort.cells import as_text
from halengine.errors import InputError, did_you_mean
from halengine.results.manifest import Manifest, key_of
from halengine.results.tables import holds_patients
from halengine.store.base import DamagedError
from halengine.store.collect import every_run, free_all_but, is_fit, keys_of
from halengine.store.leases import sweep
from halengine.store.parquet import GROWING_STAGES, ParquetStore

POSITION = "(position)"
"""Where each remaining row of a snapshot once stood, which is how a cohort refers to it."""


@dataclass
class Erasure:
    dry_run: bool
    runs: list[Manifest] = field(default_factory=list)
    """Those that held the patient, and so can no longer be verified."""
    unsearched: list[str] = field(default_factory=list)
    """The studies that have rows in the store and no `id`."""
    unrecorded: int = 0

    def __str__(self) -> str:
        lines = ["No recorded run holds that id."]
        if self.runs:
            start = "Would erase the patient. These runs could" if self.dry_run else "Erased. These runs can"
            lines = [f"{start} no longer be verified or exported:"]
            lines += [f"- {run['run_id']} ({run['study']['name']})" for run in reversed(self.runs)]
        if self.unrecorded:
            verb = "Would free" if self.dry_run else "Freed"
            lines.append(
                f"{verb} {self.unrecorded:,} entries of no recorded run, which may hold the patient."
            )
        if self.unsearched:
            lines.append(f"NOT searched, as they have no `id`: {', '.join(map(repr, self.unsearched))}.")
        lines.append("Remove the patient from the sources, and from any bundle or backup, as well.")
        return "\n".join(lines)


def erase_patient(
    store: ParquetStore, patient: str, *, study: str | None = None, dry_run: bool = False, force: bool = False
) -> Erasure:
    """Remove the patient's rows from snapshots and cohorts, and delete the fits that used them.

    The other patients' rows stay, so that the next refresh has something to be compared with.
    """
    if not patient.strip():
        raise InputError("Give the patient's id, as it is in the study's `id` column.")
    with sweep(store.files, dry_run=dry_run) as held:
        if held.leased() and not force:
            raise InputError(
                "A run is using this store, and could write the patient back. Wait for it to end or, if it "
                "was killed, add --force."
            )
        runs = list(every_run(store, held))
        names = sorted({run["study"]["name"] for run in runs})
        if study is not None and study not in names:
            raise InputError(f"This store has no run of a study named {study!r}.{did_you_mean(study, names)}")
        search, erasure = _Search(store, patient, force), Erasure(dry_run)
        for run in runs:
            search.check(run)
            held.renew()
        for run in (run for run in runs if study in (None, run["study"]["name"])):
            held.renew()
            search.through(run)
        recorded = set().union(*map(keys_of, runs))
        changed = search.remains.keys() | search.dropped
        erasure.runs = [run for run in runs if any(source["key"] in changed for source in run["inputs"])]
        erasure.unsearched = sorted(search.unsearched)
        erasure.unrecorded = free_all_but(store, held, recorded, set(), dry_run=True).entries
        if not (changed or search.erased_before or erasure.unrecorded):
            raise InputError(f"Nothing was erased. {erasure}".rpartition("\n")[0])
        if not dry_run:
            # In this order, an erasure that is cut short still finds the patient when it is run again.
            free_all_but(store, held, recorded - search.dropped, set())
            for stage in reversed(GROWING_STAGES):
                for key, (its_stage, rows) in search.remains.items():
                    if its_stage == stage:
                        held.renew()
                        store.write(
                            key, stage, _without(store.read(key), stage, rows), altered="erased", swept=True
                        )
            free_all_but(store, held, recorded - search.dropped, set())
    return erasure


class _Search:
    def __init__(self, store: ParquetStore, patient: str, force: bool) -> None:
        self._store, self._patient, self._force = store, patient, force
        self.remains: dict[str, tuple[str, Bools]] = {}
        """The snapshots and cohorts that hold the patient: the stage of each, and the patient's rows."""
        self.dropped: set[str] = set()
        self.unsearched: set[str] = set()
        self.erased_before = False
        self._checked: set[str] = set()
        self._positions: dict[str, np.ndarray] = {}

    def check(self, run: Manifest) -> None:
        """What cannot be read cannot be searched, nor told apart from the files that are to go."""
        for step in (step for step in run["steps"] if step["key"] not in self._checked):
            key = step["key"]
            self._checked.add(key)
            try:
                self._store.index(key)
                damage = self._store.damage(key) if step["stage"] in GROWING_STAGES else None
            except DamagedError as error:
                damage = None if self._store.is_absent(key) else str(error)
            if damage and not self._force:
                raise DamagedError(f"{damage} Restore it, or add --force to delete it. Nothing was erased.")
            if damage:
                self.dropped.add(key)

    def through(self, run: Manifest) -> None:
        column, cohort = run["study"]["id"], key_of(run, "fuse")
        sources = [source for source in run["inputs"] if self._is_readable(source["key"])]
        if not column:
            self.unsearched |= {run["study"]["name"]} if sources else set()
            return
        found = {source["source"]: self._in_snapshot(source["key"], column) for source in sources}
        whole = len(sources) == len(run["inputs"])
        if whole and not any(map(len, found.values())):
            return
        if whole and self._is_readable(cohort):
            frame = self._store.read(cohort)["row_cohort"]
            rows = np.zeros(len(frame), dtype=bool)
            for source, positions in found.items():
                rows |= ((frame["source"] == source) & frame["source_row"].isin(positions)).to_numpy()
            if not rows.any():
                return  # the patient was read, and left out
            self.remains[cohort] = ("fuse", rows)
        elif self._is_readable(cohort):
            self.dropped.add(cohort)
        elif not any(map(len, found.values())) and not self.dropped & keys_of(run):
            return  # its rows were freed, and any fit that is left belongs to another run
        self.dropped |= {step["key"] for step in run["steps"] if is_fit(step)}

    def _is_readable(self, key: str) -> bool:
        return key not in self.dropped and not self._store.is_absent(key)

    def _in_snapshot(self, key: str, column: str) -> np.ndarray:
        if key not in self._positions:
            self.erased_before |= self._store.alteration(key) == "erased"
            frame = self._store.read(key)["row_source"]
            rows = _is_patient(frame[column], self._patient)
            if rows.any():
                self.remains[key] = ("ingest", rows)
            self._positions[key] = np.asarray(frame.get(POSITION, frame.index))[rows]
        return self._positions[key]


def _is_patient(ids: pd.Series, patient: str) -> Bools:
    """An id that was read as a number has lost any leading zeros."""
    wanted = as_text(patient)
    if is_numeric_dtype(ids) and wanted.isdecimal():
        wanted = str(int(wanted))
    codes, distinct = pd.factorize(ids)
    return np.isin(codes, [code for code, value in enumerate(distinct) if as_text(value) == wanted])


def _without(tables: Tables, stage: str, rows: Bools) -> Tables:
    name = "row_source" if stage == "ingest" else "row_cohort"
    frame = tables[name]
    if stage == "ingest" and POSITION not in frame:
        frame = frame.assign(**{POSITION: np.arange(len(frame))})
    frame = frame[~rows].reset_index(drop=True)
    for column in frame.select_dtypes("category").columns.difference(["source"]):
        frame[column] = frame[column].cat.remove_unused_categories()
    # A file's value labels may give each id a name, and nothing is computed from these rows again.
    kept = {
        other: table for other, table in tables.items() if not holds_patients(other) and other != "labels"
    }
    return kept | {name: frame}
