"""A bundle: one run's outputs, its software and a store that holds that run alone, as a zip file."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from halengine.arrays import Tables
from halengine.errors import InputError
from halengine.results.manifest import Manifest
from halengine.results.tables import holds_patients
from halengine.store.base import DamagedError
from halengine.store.codec import encode
from halengine.store.parquet import FORMAT_FILE, Alteration, ParquetStore, index_of, open_store

STORE_FOLDER = "store"
CONTENTS_FILE = "bundle.json"
"""In a bundle's store: the SHA-256 of each file beside that store."""


def bundled_files(store: ParquetStore) -> dict[str, str]:
    """Empty for a store that is no bundle's, and for a bundle of release 0.1.0."""
    return store.files.read_document(CONTENTS_FILE)["files"] if store.files.exists(CONTENTS_FILE) else {}


def pack_store(folder: Path, entries: Iterable[tuple[Manifest, Tables]], *, format_1: bool) -> ParquetStore:
    """A run of release 0.1.0 is packed in format 1, so that the release that made it can still verify it."""
    store = open_store(folder / STORE_FOLDER)
    for step, tables in entries:
        altered: Alteration | None = "bundled" if any(map(holds_patients, tables)) else None
        if not format_1:
            store.write(step["key"], step["stage"], tables, altered=altered, swept=True)
            continue
        digests = {}
        for name, table in tables.items():
            content = encode(table)
            digests[name] = hashlib.sha256(content).hexdigest()
            store.files.write(f"entries/{step['key']}/{digests[name]}.parquet", content)
        index = {"key": step["key"], "stage": step["stage"], "tables": digests, "altered": altered}
        store.files.write_document(index_of(step["key"]), index)
    if format_1:
        store.files.write(FORMAT_FILE, b'{"format": 1}')
    return store


def write_bundle(path: Path, folder: Path) -> None:
    """The file holds patient rows, so only its owner may read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file, ZipFile(file, "w") as bundle:
            for member in sorted(member for member in folder.rglob("*") if member.is_file()):
                bundle.write(member, member.relative_to(folder).as_posix())
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """A private, temporary folder with the bundle's outputs, and its store in `STORE_FOLDER`."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            bundle = ZipFile(path)
        except BadZipFile:
            raise InputError(
                f"{path} is not a whole bundle. Name a file from `halengine export`, or a run's folder."
            ) from None
        with bundle:
            # Parquet is compressed already, so a true bundle is never smaller than its contents.
            if sum(member.file_size for member in bundle.infolist()) > 100 * path.stat().st_size:
                raise InputError(f"{path} would unpack to over 100 times its size, which no bundle does.")
            try:
                bundle.extractall(folder)
            except BadZipFile as error:
                raise DamagedError(f"The bundle is damaged: {error}.") from None
        yield Path(folder)
