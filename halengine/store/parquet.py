"""The store on disk or S3: each entry is a list of Parquet files and their hashes.

Files are named by the hash of their bytes and the list is written last. So an entry is whole or
absent, damage shows, and writers that race each leave a whole entry.
"""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import pandas as pd
import pyarrow as pa

from halengine.arrays import Tables
from halengine.errors import InputError
from halengine.results.tables import holds_patients
from halengine.store.base import DamagedError
from halengine.store.codec import decode, encode
from halengine.store.files import Files
from halengine.store.leases import lease
from halengine.store.pieces import cut, joined, worth_cutting

STORE_FORMAT = 2
FORMAT_FILE = "halengine-store.json"
SHARED_ROWS = "entries/rows"
PIECE = re.compile(r"entries/\w+/[0-9a-f]+\.parquet")
GROWING_STAGES = ("ingest", "fuse")
"""Their patient rows are mostly those of the look before."""

Alteration = Literal["erased", "bundled"]
Index = dict[str, Any]


def open_store(address: str | os.PathLike[str], *, must_exist: bool = False) -> "ParquetStore":
    """The store in a folder or at `s3://bucket/prefix`. Nothing is created before the first write."""
    files = Files(address)
    try:
        found = json.loads(files.read(FORMAT_FILE).to_pybytes())["format"]
    except FileNotFoundError:
        files.check_bucket()
        if must_exist:
            raise InputError(f"There is no store at {files.address}. Name one with --store.") from None
        return ParquetStore(files, found=None)
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{FORMAT_FILE} in {files.address} is damaged. Delete that file, and the next run rewrites it."
        ) from None
    if found not in range(1, STORE_FORMAT + 1):
        raise InputError(
            f"The store at {files.address} has format {found}, and this release reads up to format "
            f"{STORE_FORMAT}. Upgrade halengine, or name another store."
        )
    return ParquetStore(files, found=found)


class ParquetStore:
    def __init__(self, files: Files, *, found: int | None) -> None:
        self.files = files
        self._format = found

    @property
    def address(self) -> str:
        """What another process opens to reach the same store. It holds no secret."""
        return self.files.address

    def has(self, key: str) -> bool:
        return self.damage(key) is None and not self.alteration(key)

    def alteration(self, key: str) -> Alteration | None:
        """Why an entry lacks rows that its key stands for. It can be read, but serves no run as a cache."""
        return self.index(key).get("altered")

    def damage(self, key: str) -> str | None:
        """What is wrong with an entry, if anything."""
        try:
            for table in self.index(key)["tables"].values():
                for piece in _pieces_of(table):
                    self._checked(piece)
        except DamagedError as error:
            return str(error)
        return None

    def is_absent(self, key: str) -> bool:
        """Whether nothing at all is left of an entry, as after it has been freed."""
        return not self.files.under(f"entries/{key}")

    def read(self, key: str, *, row_level: bool = True) -> Tables:
        return self.read_some(key, lambda name: row_level or not holds_patients(name))

    def read_some(self, key: str, wanted: Callable[[str], bool]) -> Tables:
        return {name: self._table(table) for name, table in self.index(key)["tables"].items() if wanted(name)}

    def write(
        self, key: str, stage: str, tables: Tables, *, altered: Alteration | None = None, swept: bool = False
    ) -> None:
        """With `swept`, the caller holds the sweep, so there is no collection to guard against."""
        self.create()
        contents: dict[str, pa.Buffer] = {}

        def piece(frame: pd.DataFrame, shared: bool) -> dict[str, str]:
            content = encode(frame)
            digest = hashlib.sha256(content).hexdigest()
            file = f"{SHARED_ROWS}/{digest[:32]}" if shared else f"entries/{key}/{digest[:16]}"
            contents[f"{file}.parquet"] = content
            return {"file": f"{file}.parquet", "sha256": digest}

        listed: Index = {}
        for name, table in tables.items():
            if stage in GROWING_STAGES and holds_patients(name) and worth_cutting(table):
                own, *lasting = cut(table)
                blocks = [
                    [piece(own[0], False)],
                    *([piece(part, True) for part in block] for block in lasting),
                ]
                listed[name] = {"blocks": blocks, "columns": list(table.columns)}
            else:
                listed[name] = {"blocks": [[piece(table, False)]]}
        shared = {file for file in contents if file.startswith(SHARED_ROWS)}
        with lease(self.files, shared) if shared and not swept else nullcontext():
            for file, content in contents.items():
                if file not in shared or not self._holds(file, content):
                    self.files.write(file, content)
            index = {"key": key, "stage": stage, "tables": listed} | ({"altered": altered} if altered else {})
            self.files.write_document(index_of(key), index)

    def keeping(self, keys: Iterable[str]) -> AbstractContextManager[None]:
        self.create()
        return lease(self.files, keys)

    def contents(self, key: str) -> dict[str, list[str]]:
        """The files of each table in an entry."""
        tables = self.index(key)["tables"]
        return {name: [piece["file"] for piece in _pieces_of(table)] for name, table in tables.items()}

    def index(self, key: str) -> Index:
        try:
            index = self.files.read_document(index_of(key))
        except FileNotFoundError:
            raise DamagedError(f"{index_of(key)} is missing.") from None
        if index["key"] != key:
            raise DamagedError(f"{index_of(key)} belongs to another entry.")
        for name, table in index["tables"].items():
            if isinstance(table, str):  # format 1: one file, named by its whole hash
                index["tables"][name] = {
                    "blocks": [[{"file": f"entries/{key}/{table}.parquet", "sha256": table}]]
                }
            # It may come from a stranger's bundle.
            if not all(PIECE.fullmatch(piece["file"]) for piece in _pieces_of(index["tables"][name])):
                raise DamagedError(f"{index_of(key)} lists a file that is no table of this store.")
        return index

    def create(self) -> None:
        """Also marks a store of format 1 as format 2, whose entries may stand beside its own."""
        if self._format != STORE_FORMAT:
            self.files.make_private()
            self.files.write(FORMAT_FILE, json.dumps({"format": STORE_FORMAT}).encode())
            self.files.write("entries/.gitignore", b"# These are patient rows.\n*\n")
            self._format = STORE_FORMAT

    def _table(self, table: Index) -> pd.DataFrame:
        blocks = [[decode(self._checked(piece)) for piece in block] for block in table["blocks"]]
        return joined(blocks, table["columns"]) if "columns" in table else blocks[0][0]

    def _holds(self, file: str, content: pa.Buffer) -> bool:
        try:
            return self.files.read(file).equals(content)
        except FileNotFoundError:
            return False

    def _checked(self, piece: dict[str, str]) -> pa.Buffer:
        try:
            content = self.files.read(piece["file"])
        except FileNotFoundError:
            raise DamagedError(f"{piece['file']} is missing.") from None
        if hashlib.sha256(content).hexdigest() != piece["sha256"]:
            raise DamagedError(f"{piece['file']} does not match its checksum.")
        return content


def index_of(key: str) -> str:
    return f"entries/{key}/entry.json"


def _pieces_of(table: Index) -> list[dict[str, str]]:
    return [piece for block in table["blocks"] for piece in block]
