"""The record of runs, filed under their study's name and never changed.

A published run leaves its manifest. A held run, and the retraction of a published one, leave a short notice.
"""

import hashlib
import logging
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path, PurePosixPath

from halengine.errors import InputError
from halengine.results.manifest import Manifest
from halengine.store.base import DamagedError
from halengine.store.parquet import ParquetStore

logger = logging.getLogger(__name__)

UNNAMED = "study"
ID_TIME = "%Y%m%dT%H%M%S%f%z"


def new_run_id(after: str | None = None) -> str:
    """Ids sort by time, and after the id given even if another machine's clock is ahead."""
    time = datetime.now(UTC)
    if after:
        time = max(time, datetime.strptime(after.partition("-")[0], ID_TIME) + timedelta(microseconds=1))
    return f"{time:%Y%m%dT%H%M%S%f}Z-{secrets.token_hex(3)}"


def history_of(manifest: Manifest) -> str:
    """What the runs of one study have in common."""
    return manifest.get("history") or history_name(manifest["study"]["name"], manifest.get("study_file"))


def history_name(study: str, study_file: str | None) -> str:
    """A study's name or, since studies without one must not be taken for each other, its file."""
    return f"{study}-{short_hash(study_file)[:8]}" if study == UNNAMED and study_file else study


def find_history(store: ParquetStore, study: str, study_file: str, plan_hash: str) -> str:
    """A study without a name keeps its history when its file moves, as long as its plan stays."""
    moved = None
    for run in readable_runs(store, study) if study == UNNAMED else ():
        if run.get("study_file") == study_file:
            return history_of(run)
        if not moved and run["plan_hash"] == plan_hash and not _exists(run.get("study_file")):
            moved = history_of(run)
    if moved:
        # Another study may have claimed it since.
        latest = next(runs_of(store, study, moved))
        moved = None if _exists(latest.get("study_file")) else moved
    return moved or history_name(study, study_file)


def record_run(store: ParquetStore, manifest: Manifest) -> None:
    store.files.write_document(record_file(manifest), manifest)


def record_file(manifest: Manifest) -> str:
    return f"{_folder('runs', manifest['study']['name'])}/{manifest['run_id']}.json"


def record_files(store: ParquetStore, study: str | None = None) -> dict[str, str]:
    """The file of each published run, of one study or of all, by id and newest first."""
    return _files(store, "runs", study)


def read_run(store: ParquetStore, run_id: str) -> Manifest:
    file = record_files(store).get(run_id)
    if file is None and run_id in _files(store, "held"):
        raise InputError(f"Run {run_id} was held, so it has no results. Name a run that was published.")
    if file is None:
        raise InputError(f"The store at {store.address} has no run {run_id!r}. Name its store with --store.")
    return store.files.read_document(file)


def readable_runs(store: ParquetStore, study: str | None = None) -> Iterator[Manifest]:
    """Newest first, with those that have been retracted."""
    for file in record_files(store, study).values():
        yield from _if_readable(store, file)


def runs_of(store: ParquetStore, study: str, history: str) -> Iterator[Manifest]:
    return (run for run in readable_runs(store, study) if history_of(run) == history)


def last_published(store: ParquetStore, study: str, history: str) -> Manifest | None:
    retracted = retracted_ids(store, study)
    return next((run for run in runs_of(store, study, history) if run["run_id"] not in retracted), None)


def earlier_looks(store: ParquetStore, manifest: Manifest) -> Iterator[Manifest]:
    """The last run of each standing look before this one, newest first. Reruns in between are not read."""
    wanted, study = manifest["refresh"]["previous_look"], manifest["study"]["name"]
    retracted = retracted_ids(store, study)
    for run_id, file in record_files(store, study).items():
        if wanted and run_id <= wanted:
            for earlier in _if_readable(store, file):
                if history_of(earlier) == history_of(manifest):
                    wanted = earlier["refresh"]["previous_look"]
                    if run_id not in retracted:
                        yield earlier


def record_hold(store: ParquetStore, notice: Manifest) -> None:
    store.files.write_document(f"{_folder('held', notice['study'])}/{notice['run_id']}.json", notice)


def held_runs(store: ParquetStore) -> Iterator[Manifest]:
    """Newest first."""
    for file in _files(store, "held").values():
        yield from _if_readable(store, file)


def record_retraction(store: ParquetStore, notice: Manifest) -> None:
    store.files.write_document(f"{_folder('retracted', notice['study'])}/{notice['run_id']}.json", notice)


def retracted_ids(store: ParquetStore, study: str | None = None) -> set[str]:
    return set(_files(store, "retracted", study))


def retractions(store: ParquetStore) -> dict[str, Manifest]:
    files = _files(store, "retracted").items()
    return {run_id: notice for run_id, file in files for notice in _if_readable(store, file)}


def short_hash(text: str) -> str:
    """A study's name is free text, which no file system should have to take."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def _files(store: ParquetStore, kind: str, study: str | None = None) -> dict[str, str]:
    paths = [PurePosixPath(file.name) for file in store.files.under(_folder(kind, study) if study else kind)]
    return dict(sorted(((path.stem, str(path)) for path in paths if path.suffix == ".json"), reverse=True))


def _if_readable(store: ParquetStore, file: str) -> list[Manifest]:
    try:
        return [store.files.read_document(file)]
    except FileNotFoundError:  # a run that could not replace its outputs has taken its record back
        return []
    except DamagedError as error:
        logger.warning("Passing over a damaged run record: %s", error)
        return []


def _folder(kind: str, study: str) -> str:
    return f"{kind}/{short_hash(study)}"


def _exists(study_file: str | None) -> bool:
    try:
        return Path(study_file or ".").exists()
    except OSError:
        return True
