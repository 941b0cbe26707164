"""A bundle: one run's outputs, its software and a store that holds that run alone, as a zip file."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from halengine.errors import InputError
from halengine.store.base import DamagedError

STORE_FOLDER = "store"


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
