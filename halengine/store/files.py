"""Whole files under one root, on disk or in S3-compatible storage."""

import errno
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

import pyarrow as pa
from pyarrow import fs

from halengine.errors import InputError
from halengine.store.base import DamagedError

PRIVATE = 0o700
S3_OPTIONS = ("endpoint_override", "region", "scheme")
S3_DENIAL = re.compile("ACCESS_DENIED|Access Denied")


class ReadOnlyError(InputError):
    """The store refused a change."""


class Listed(NamedTuple):
    name: str
    size: int
    modified: float


class Files:
    """A file appears whole or not at all. Names are relative to the root and use forward slashes."""

    def __init__(self, address: str | os.PathLike[str]) -> None:
        self.address = os.fspath(address)
        self.is_local = "://" not in self.address
        if self.is_local:
            self._root = self.address = Path(self.address).expanduser().resolve().as_posix()
            self._system = fs.LocalFileSystem()
            if any(path.is_file() for path in (Path(self._root), *Path(self._root).parents)):
                raise InputError(f"The store {self.address} cannot be a folder: a file is in the way.")
        else:
            self._system, self._root = _open_s3(self.address)

    def read(self, name: str) -> pa.Buffer:
        try:
            with self._system.open_input_file(f"{self._root}/{name}") as file:
                return file.read_buffer()
        except OSError as error:
            # Keys that may list only a prefix are told "denied" of an object that is absent.
            if self.is_local or not _is_denial(error) or self._is_listed(name):
                raise
            raise FileNotFoundError(name) from None

    def write(self, name: str, content: bytes | pa.Buffer) -> None:
        with self._changing():
            if self.is_local:
                self._write_local(Path(self._root, name), content)
            else:
                with self._system.open_output_stream(f"{self._root}/{name}", compression=None) as file:
                    file.write(content)

    def exists(self, name: str) -> bool:
        return Path(self._root, name).is_file() if self.is_local else self._is_listed(name)

    def modified(self, name: str) -> float:
        """By the store's own clock."""
        return self._system.get_file_info(f"{self._root}/{name}").mtime_ns / 1e9

    def under(self, folder: str) -> list[Listed]:
        """Every file below a folder, by name."""
        selector = fs.FileSelector(f"{self._root}/{folder}", allow_not_found=True, recursive=True)
        return sorted(
            Listed(info.path.removeprefix(f"{self._root}/"), info.size, info.mtime_ns / 1e9)
            for info in self._system.get_file_info(selector)
            if info.is_file
        )

    def delete(self, name: str) -> None:
        with self._changing(), suppress(FileNotFoundError):
            self._system.delete_file(f"{self._root}/{name}")

    def delete_folder(self, name: str) -> None:
        with self._changing(), suppress(FileNotFoundError):
            try:
                self._system.delete_dir(f"{self._root}/{name}")
            except OSError as error:
                if self.is_local or not _is_denial(error):
                    raise
                for file in self.under(name):  # a service may judge a batch by the rights to the bucket
                    self.delete(file.name)

    def write_document(self, name: str, content: dict[str, Any]) -> None:
        """Write JSON with a checksum of its own."""
        self.write(name, json.dumps({"sha256": _checksum(content), "content": content}).encode())

    def read_document(self, name: str) -> dict[str, Any]:
        with suppress(ValueError, KeyError, TypeError):
            document = json.loads(self.read(name).to_pybytes())
            if document["sha256"] == _checksum(document["content"]):
                return document["content"]
        raise DamagedError(f"{name} does not match its checksum.")

    def _is_listed(self, name: str) -> bool:
        path = f"{self._root}/{name}"
        selector = fs.FileSelector(path.rpartition("/")[0], allow_not_found=True)
        return any(info.path == path and info.is_file for info in self._system.get_file_info(selector))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not _is_denial(error):
                raise
            raise ReadOnlyError(
                f"You may not write to the store {self.address}. Get that right, or name another store. "
                "`query`, `verify`, `export` and `gc --dry-run` need only to read it."
            ) from None

    def _write_local(self, path: Path, content: bytes | pa.Buffer) -> None:
        root = Path(self._root)
        if not path.parent.is_dir():
            root.mkdir(PRIVATE, parents=True, exist_ok=True)
            for folder in reversed(path.relative_to(root).parents):
                (root / folder).mkdir(PRIVATE, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)

    def check_bucket(self) -> None:
        bucket = self._root.partition("/")[0]
        try:
            absent = not self.is_local and self._system.get_file_info(bucket).type == fs.FileType.NotFound
        except OSError as error:
            if not _is_denial(error):
                raise
            absent = False  # keys that are limited to a prefix may not ask
        if absent:
            raise InputError(
                f"There is no bucket named {bucket!r}. Create it, or correct the store's address."
            )

    def make_private(self) -> None:
        """Close an empty folder to other users. One that holds anything else is left as it is."""
        root = Path(self._root)
        if self.is_local and root.is_dir() and not any(root.iterdir()):
            with suppress(OSError):  # a mounted volume may be someone else's, or read-only
                root.chmod(PRIVATE)


def _is_denial(error: OSError) -> bool:
    return error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) or bool(S3_DENIAL.search(str(error)))


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()


def _open_s3(address: str) -> tuple[fs.FileSystem, str]:
    """No message quotes the address, which may hold a secret."""
    parts = urlsplit(address)
    options = dict(parse_qsl(parts.query))
    if parts.scheme != "s3" or not parts.netloc:
        raise InputError("A store is a folder or an address such as s3://bucket/prefix.")
    if "@" in address or not set(options) <= set(S3_OPTIONS):
        raise InputError(
            f"A store's address takes only {', '.join(S3_OPTIONS)}, because it is shown in Prefect. "
            "Put keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    environment = {
        "endpoint_override": os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
        "region": os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"),
    }
    chosen = environment | options
    if chosen["endpoint_override"] and not chosen["region"]:
        raise InputError("An S3 endpoint needs its region: set AWS_REGION (us-east-1 suits most servers).")
    return fs.S3FileSystem(**chosen, allow_delayed_open=True), (parts.netloc + parts.path).rstrip("/")
