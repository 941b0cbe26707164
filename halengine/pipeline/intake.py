"""From a study file to its cohort and plan. Nothing here writes to the store."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from halengine.arrays import Tables
from halengine.cohort.cells import level_name
from halengine.cohort.cohort import Cohort
from halengine.cohort.source import ROW
from halengine.ingest import fuse, load_study, open_source
from halengine.pipeline.keys import code_digest, content_key, table_digest
from halengine.pipeline.plan import Plan, make_plan
from halengine.refresh.endings import unterminated
from halengine.results.manifest import instant
from halengine.results.outputs import check_folder
from halengine.simulation.plan import blinded, plan_simulation
from halengine.store.base import DamagedError
from halengine.store.parquet import ParquetStore, open_store

NO_BEARING_ON_COHORT = {
    "name",
    "protocol",
    "labels",
    "plan_hash",
    "simulation",
    "sources",
    "min_cell",
    "gates",
}
"""What a source's settings change is in its snapshot's key already."""
CHECK_RETRY_SECONDS = (1, 3)
"""Short, because someone may be waiting. A scheduled run retries for longer."""


@dataclass(frozen=True)
class Input:
    key: str
    """Of its snapshot. It follows from the content, so a changed source has a new key."""
    files: dict[str, str]
    """The SHA-256 of each file."""
    read: Callable[[], Tables]
    unterminated: list[str]
    """The files that stop in the middle of a line."""


class Intake:
    """Each part is worked out on first use, or taken from the store, and then remembered.

    With `blind`, outcomes are never read and the plan is that of the study's simulation.
    """

    def __init__(self, path: Path, store: ParquetStore, *, blind: bool = False) -> None:
        self.store, self._blind = store, blind
        self.started = self.read_at = instant()
        self.study = load_study(path)
        self.path = path.absolute()
        self._reading = blinded(self.study) if blind else self.study
        self._inputs: dict[str, Input] = {}
        self._snapshots: dict[str, Tables] = {}

    def check(self) -> Plan:
        """Raise whatever is wrong with the input."""
        for seconds in CHECK_RETRY_SECONDS:
            with suppress(ConnectionError):
                return self.plan
            self._inputs.clear()
            time.sleep(seconds)
        return self.plan

    def input(self, name: str) -> Input:
        if name not in self._inputs:
            self.read_at = instant()
            source = open_source(self._reading, name, self.path.parent)
            key, cut = source.key, unterminated(chain.from_iterable(source.files.values()))
            if key is None:
                # Only reading a database shows whether it has changed. The order of its rows is no change.
                self._snapshots[name] = tables = source.read()
                digests = [
                    table_digest(table.drop(columns=ROW, errors="ignore")) for table in tables.values()
                ]
                key = content_key("ingest", digests)
            files = dict(zip(source.inputs["file"], source.inputs["sha256"], strict=True))
            self._inputs[name] = Input(key, files, source.read, cut)
        return self._inputs[name]

    def snapshot(self, name: str) -> Tables:
        found = self.input(name)
        if name not in self._snapshots:
            try:
                self._snapshots[name] = self._stored(found.key) or found.read()
            except ConnectionError:
                del self._inputs[name]  # a file that was changing has another key by now
                raise
        return self._snapshots[name]

    def release_snapshots(self) -> None:
        """Once they are stored, the fits have better use for their memory."""
        self._snapshots.clear()

    @property
    def cohort_key(self) -> str:
        settings = self._reading.model_dump(mode="json", exclude=NO_BEARING_ON_COHORT)
        snapshots = [(name, self.input(name).key) for name in self.study.sources]
        return content_key("fuse", code_digest(fuse.__module__), settings, snapshots)

    @cached_property
    def cohort(self) -> Cohort:
        if stored := self._stored(self.cohort_key):
            return Cohort.from_tables(stored)
        return fuse(self._reading, {name: self.snapshot(name) for name in self.study.sources})

    @cached_property
    def plan(self) -> Plan:
        if self._blind:
            return plan_simulation(self.study, self.cohort)
        return make_plan(self.study, self.cohort)

    def provenance(self) -> dict[str, Any]:
        """The manifest's account of where the data came from."""
        inputs = [
            {"source": name, "key": found.key, "files": found.files, "unterminated": found.unterminated}
            for name in self.study.sources
            for found in [self.input(name)]
        ]
        return {"study_file": str(self.path), "data_read": self.read_at, "inputs": inputs}

    def file_labels(self) -> dict[str, dict[str, str]]:
        """The labels in the sources' own files, as a study would write them. The trial's come first."""
        found: dict[str, dict[str, str]] = {}
        for name in sorted(self.study.sources, key=lambda name: name != self.study.trial):
            for table in self.store.read_some(self.input(name).key, lambda own: own == "labels").values():
                for column, rows in table.fillna({"code": "label"}).groupby("column", sort=False):
                    shown = rows[rows["code"].isin(["label", *self._shown_codes(str(column), rows["code"])])]
                    found[str(column)] = dict(zip(shown["code"], shown["label"], strict=True)) | found.get(
                        str(column), {}
                    )
        return found

    def _shown_codes(self, column: str, codes: Iterable[str]) -> Iterable[str]:
        """The label of a level that one person alone has may be anything, even a name."""
        if column in self.cohort.covariates:
            counts = self.cohort.covariates[column].value_counts()
            return map(level_name, counts.index[counts > 1])
        return codes if column in (self.study.treatment.column, *self.study.outcome_columns) else ()

    def _stored(self, key: str) -> Tables | None:
        with suppress(DamagedError):
            return None if self.store.alteration(key) else self.store.read(key)
        return None


def writable_store(address: str) -> ParquetStore:
    store = open_store(address)
    if store.files.is_local:
        check_folder(store.address, "--store")
    return store


checked_intake: ContextVar[Intake | None] = ContextVar("checked_intake", default=None)
"""How the command line hands what it has read to a flow, whose parameters Prefect would store."""
