"""Whether a file stops in the middle of a line or record. Other formats cannot be read once they are cut."""

import gzip
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from halengine.ingest.files import Found
from halengine.ingest.limits import check_unpacked

TAIL_BYTES = 64
BLOCK_BYTES = 2**22
XPT_RECORD_BYTES = 80
LINE_ENDS = (b"\n", b"\r", b"\x1a")
"""The last is the end-of-file mark of DOS."""


def unterminated(files: Iterable[Found]) -> list[str]:
    names = []
    for file in files:
        # What cannot be read is for the file's reader to explain.
        with suppress(OSError, EOFError, zlib.error):
            if _stops_early(file):
                names.append(file.name)
    return names


def _stops_early(file: Found) -> bool:
    if file.format == "xpt":
        return file.path.stat().st_size % XPT_RECORD_BYTES != 0
    # UTF-16 follows each line end with a zero.
    return file.format == "csv" and not _tail(file.path, file.name).rstrip(b"\0 \t").endswith(LINE_ENDS)


def _tail(path: Path, name: str) -> bytes:
    with path.open("rb") as file:
        if path.suffix.lower() != ".gz":
            file.seek(max(file.seek(0, os.SEEK_END) - TAIL_BYTES, 0))
            return file.read()
        tail = b""
        with gzip.open(file) as unpacked:
            while block := unpacked.read(BLOCK_BYTES):
                tail = (tail + block[-TAIL_BYTES:])[-TAIL_BYTES:]
                check_unpacked(name, file.tell(), unpacked.tell())
        return tail
