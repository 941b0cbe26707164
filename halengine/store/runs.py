"""The record of finished runs: each one's manifest, filed under its study's name and never changed."""

import hashlib
import logging
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import PurePosixPath

from halengine.errors import InputError
from halengine.results.manifest import Manifest
from halengine.store.base import DamagedError
from halengine.store.parquet import ParquetStore

logger = logging.getLogger(__name__)


def new_run_id() -> str:
    """Ids sort by time."""
    return f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}Z-{secrets.token_hex(3)}"


def record_run(store: ParquetStore, manifest: Manifest) -> None:
    store.files.write_document(record_file(manifest), manifest)


def record_file(manifest: Manifest) -> str:
    return f"{_folder(manifest['study']['name'])}/{manifest['run_id']}.json"


def record_files(store: ParquetStore, study: str | None = None) -> dict[str, str]:
    """The file of each run, of one study or of all, by id and newest first."""
    paths = [PurePosixPath(file.name) for file in store.files.under(_folder(study) if study else "runs")]
    return dict(sorted(((path.stem, str(path)) for path in paths if path.suffix == ".json"), reverse=True))


def read_run(store: ParquetStore, run_id: str) -> Manifest:
    file = record_files(store).get(run_id)
    if file is None:
        raise InputError(f"The store at {store.address} has no run {run_id!r}. Name its store with --store.")
    return store.files.read_document(file)


def readable_runs(store: ParquetStore, study: str | None = None) -> Iterator[Manifest]:
    """Newest first."""
    for file in record_files(store, study).values():
        yield from _if_readable(store, file)


def earlier_looks(store: ParquetStore, manifest: Manifest) -> Iterator[Manifest]:
    """The last run of each look before this one, newest first. Reruns in between are not read."""
    wanted = manifest["refresh"]["previous_look"]
    for run_id, file in record_files(store, manifest["study"]["name"]).items():
        if wanted and run_id <= wanted:
            for earlier in _if_readable(store, file):
                wanted = earlier["refresh"]["previous_look"]
                yield earlier


def _if_readable(store: ParquetStore, file: str) -> list[Manifest]:
    try:
        return [store.files.read_document(file)]
    except DamagedError as error:
        logger.warning("Passing over a damaged run record: %s", error)
        return []


def _folder(study: str) -> str:
    """A study's name is free text, which no file system should have to take."""
    return f"runs/{hashlib.sha256(study.encode()).hexdigest()[:16]}"
