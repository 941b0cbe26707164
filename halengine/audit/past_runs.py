"""Finding a past run, and what the store still has of it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from halengine.errors import InputError
from halengine.results.manifest import Manifest
from halengine.results.outputs import read_manifest
from halengine.store.bundle import bundled_files
from halengine.store.collect import is_fit
from halengine.store.parquet import ParquetStore
from halengine.store.runs import history_of, read_run, runs_of

RUN_ID = re.compile(r"\d{8}T\d{12}Z-[0-9a-f]+")


@dataclass(frozen=True)
class Loss:
    """An entry of a run that is not as the run left it."""

    step: Manifest
    kind: Literal["damaged entry", "freed", "erased"]
    text: str


def find_run(run: str, store: ParquetStore) -> tuple[Manifest, Path | None]:
    """The store's record of a run, named by its id or by its output folder, which is returned too."""
    if Path(run).is_dir():
        return read_run(store, str(read_manifest(Path(run))["run_id"])), Path(run)
    if RUN_ID.fullmatch(run):
        return read_run(store, run), None
    raise InputError(
        f"{run} is neither a run's folder nor a run's id. To list ids: halengine query 'select * from runs'."
    )


def losses(store: ParquetStore, record: Manifest) -> list[Loss]:
    """An erasure is the only one named, as it explains the rest. A freed fit is no loss: it is recomputed."""
    damaged = [(step, text) for step in record["steps"] if (text := store.damage(step["key"]))]
    for step in record["steps"]:
        if all(step is not other for other, _ in damaged) and store.alteration(step["key"]) == "erased":
            return [Loss(step, "erased", "a patient has been erased from its rows, with `halengine erase`.")]
    found = []
    # A bundle leaves out freed fits, and a look that is restored after a retraction does not get them back.
    fits_may_go = bool(damaged and bundled_files(store)) or "restores" in record
    superseded = bool(damaged) and _has_successor(store, record)
    for step, text in damaged:
        may_go = (superseded and step["stage"] != "report") or (fits_may_go and is_fit(step))
        if not (may_go and store.is_absent(step["key"])):
            found.append(Loss(step, "damaged entry", f"{step['label']}: {text}"))
        elif not is_fit(step) and not any(loss.kind == "freed" for loss in found):
            found.append(Loss(step, "freed", "its rows have been removed, as `halengine gc --keep` does."))
    return found


def _has_successor(store: ParquetStore, record: Manifest) -> bool:
    """Nothing of a study's last run is ever freed."""
    latest = next(runs_of(store, record["study"]["name"], history_of(record)), record)
    return latest["run_id"] != record["run_id"]
