"""The store on disk or S3: each entry is a folder of Parquet files and a list of their hashes.

Files are named by the hash of their bytes and the list is written last. So an entry is whole or
absent, damage shows, and writers that race each leave a whole entry.
"""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

import pyarrow as pa

from halengine.arrays import Tables
from halengine.errors import InputError
from halengine.results.tables import holds_patients
from halengine.store.base import DamagedError
from halengine.store.codec import decode, encode
from halengine.store.files import Files
from halengine.store.leases import lease

STORE_FORMAT = 1
FORMAT_FILE = "halengine-store.json"


def open_store(address: str | os.PathLike[str], *, must_exist: bool = False) -> "ParquetStore":
    """The store in a folder or at `s3://bucket/prefix`. Nothing is created before the first write."""
    files = Files(address)
    try:
        found = json.loads(files.read(FORMAT_FILE).to_pybytes())["format"]
    except FileNotFoundError:
        files.check_bucket()
        if must_exist:
            raise InputError(f"There is no store at {files.address}. Name one with --store.") from None
        return ParquetStore(files, exists=False)
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{FORMAT_FILE} in {files.address} is damaged. Delete that file, and the next run rewrites it."
        ) from None
    if found != STORE_FORMAT:
        raise InputError(
            f"The store at {files.address} has format {found}, and this release reads format "
            f"{STORE_FORMAT}. Upgrade halengine, or name another store."
        )
    return ParquetStore(files, exists=True)


class ParquetStore:
    def __init__(self, files: Files, *, exists: bool) -> None:
        self.files = files
        self._exists = exists

    @property
    def address(self) -> str:
        """What another process opens to reach the same store. It holds no secret."""
        return self.files.address

    def has(self, key: str) -> bool:
        return self.damage(key) is None

    def damage(self, key: str) -> str | None:
        """What is wrong with an entry, if anything."""
        try:
            for file in self.contents(key).values():
                self._checked(file)
        except DamagedError as error:
            return str(error)
        return None

    def read(self, key: str, *, row_level: bool = True) -> Tables:
        return self.read_some(key, lambda name: row_level or not holds_patients(name))

    def read_some(self, key: str, wanted: Callable[[str], bool]) -> Tables:
        return {
            name: decode(self._checked(file)) for name, file in self.contents(key).items() if wanted(name)
        }

    def write(self, key: str, stage: str, tables: Tables) -> None:
        self.create()
        digests = {}
        for name, table in tables.items():
            content = encode(table)
            digests[name] = hashlib.sha256(content).hexdigest()
            self.files.write(f"entries/{key}/{digests[name]}.parquet", content)
        self.files.write_document(index_of(key), {"key": key, "stage": stage, "tables": digests})

    def keeping(self, keys: Iterable[str]) -> AbstractContextManager[None]:
        self.create()
        return lease(self.files, keys)

    def contents(self, key: str) -> dict[str, str]:
        """The file of each table in an entry."""
        try:
            index = self.files.read_document(index_of(key))
        except FileNotFoundError:
            raise DamagedError(f"{index_of(key)} is missing.") from None
        if index["key"] != key:
            raise DamagedError(f"{index_of(key)} belongs to another entry.")
        return {name: f"entries/{key}/{digest}.parquet" for name, digest in index["tables"].items()}

    def create(self) -> None:
        if not self._exists:
            self.files.make_private()
            self.files.write(FORMAT_FILE, json.dumps({"format": STORE_FORMAT}).encode())
            self.files.write("entries/.gitignore", b"# These are patient rows.\n*\n")
            self._exists = True

    def _checked(self, file: str) -> pa.Buffer:
        try:
            content = self.files.read(file)
        except FileNotFoundError:
            raise DamagedError(f"{file} is missing.") from None
        if not file.endswith(f"/{hashlib.sha256(content).hexdigest()}.parquet"):
            raise DamagedError(f"{file} does not match its checksum.")
        return content


def index_of(key: str) -> str:
    return f"entries/{key}/entry.json"
