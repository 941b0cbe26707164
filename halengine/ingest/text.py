"""Delimited text: CSV and TSV, plain or gzipped."""

import codecs
import csv
import gzip
import io
import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4.dammit import UnicodeDammit

from halengine.arrays import Bools, Ints
from halengine.cohort.source import name_rows
from halengine.errors import InputError
from halengine.ingest.limits import check_size, check_unpacked
from halengine.ingest.raw import HEADER_SEARCH_ROWS, Raw, Wanted
from halengine.spec.sources import Files

DELIMITERS = ",;\t|"
MARKED = ("utf-8", "utf-16le", "utf-16be")
"""The encodings that a byte-order mark can announce."""
BINARY_SIGNATURES = (b"PK\x03\x04", b"PAR1", b"\x1f\x8b", b"%PDF")
HEAD_BYTES = 2**21
BLOCK_BYTES = 2**22

logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # Its one warning becomes our error.


@dataclass(frozen=True)
class Shape:
    delimiter: str
    headers: list[str]
    header_row: int
    width: int
    """The number of cells in a row of data."""
    start: int
    """The byte at which the data begin."""


def read_text(path: Path, origin: str, options: Files, wanted: Wanted) -> Raw:
    data = _unpack(path, origin)
    if data.startswith(BINARY_SIGNATURES):
        raise InputError(f"{origin} is not delimited text. Correct its name, or set its `format`.")
    data = as_utf8(data, origin, options.encoding)
    lines = _count_lines(data)
    shape = _find_shape(data, origin, options, wanted)
    check_size(origin, rows=lines - shape.header_row)
    picked = wanted.pick(origin, shape.headers)
    # Cells beyond the last header must be empty, or the columns may have slipped.
    places = sorted({0, *picked.values(), *range(len(shape.headers), shape.width)})
    table, rows = _filled_rows(data, origin, shape, places, lines)
    if any(table[str(place)].null_count < len(table) for place in range(len(shape.headers), shape.width)):
        raise InputError(
            f"{origin} has {len(shape.headers)} column names and rows of {shape.width} cells. Name every "
            "column, put quotes round cells that hold the delimiter, or set `header_row` or `delimiter`."
        )
    return Raw(origin, {name: table[str(place)] for name, place in picked.items()}, rows, {}, shape.delimiter)


def as_utf8(data: bytes, origin: str, encoding: str | None = None) -> bytes:
    # Encodings are tried in a fixed order. Detectors that weigh the odds took valid UTF-8 for Windows-1252.
    expected = [codecs.lookup(encoding).name] if encoding else ["utf-8", "cp1252"]
    decoded = UnicodeDammit(data or b" ", user_encodings=expected)
    if decoded.contains_replacement_characters or decoded.original_encoding not in [*expected, *MARKED]:
        names = encoding or "UTF-8, UTF-16 or Windows-1252"
        raise InputError(f"{origin} is not {names} text. Set its `format` or `encoding`.")
    return data if decoded.original_encoding == "utf-8" else str(decoded.unicode_markup).encode()


def _unpack(path: Path, origin: str) -> bytes:
    check_size(origin, size=path.stat().st_size)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    unpacked = io.BytesIO()
    with path.open("rb") as packed, gzip.open(packed) as file:
        while block := file.read(BLOCK_BYTES):
            unpacked.write(block)
            check_unpacked(origin, packed.tell(), unpacked.tell())
    return unpacked.getvalue()


def _count_lines(data: bytes) -> int:
    """Lines up to the last that holds anything."""
    tail = data[-HEAD_BYTES:]
    content = np.frombuffer(data, np.uint8, len(data) - len(tail) + len(tail.rstrip(b"\r\n")))
    ending = ord("\n") if b"\n" in tail else ord("\r")
    blocks = (content[start : start + BLOCK_BYTES] for start in range(0, len(content), BLOCK_BYTES))
    return 1 + sum(int(np.count_nonzero(block == ending)) for block in blocks)


def _records(data: bytes, delimiter: str, *, strict: bool) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), HEAD_BYTES))
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace", newline="")
    return csv.reader(text, delimiter=delimiter, strict=strict)


def _find_shape(data: bytes, origin: str, options: Files, wanted: Wanted) -> Shape:
    head = data[:HEAD_BYTES]
    if head.count(0) > len(head) / 10:
        raise InputError(
            f"{origin} is not delimited text. Set its `format`, or its `encoding` if it is text."
        )
    if not head.decode("utf-8-sig", "ignore").strip():
        raise InputError(f"{origin} is empty.")
    depth = (options.header_row or 0) + HEADER_SEARCH_ROWS
    tried = {
        mark: list(islice(_records(head, mark, strict=False), depth))
        for mark in options.delimiter or DELIMITERS
    }
    ranked = {mark: wanted.rank_header(rows, options.header_row) for mark, rows in tried.items()}
    delimiter = max(
        ranked, key=lambda mark: (ranked[mark][0][0], _regularity(tried[mark]), ranked[mark][0][1])
    )
    rows, place = tried[delimiter], ranked[delimiter][1]
    if place >= len(rows):
        raise InputError(f"{origin} has fewer rows than its `header_row`, {place + 1}. Correct it.")
    headers = [header.strip('"') if header.startswith(' "') else header for header in rows[place]]
    named = max((count for count, header in enumerate(headers, start=1) if header.strip()), default=1)
    widths = [len(row) for row in rows[place + 1 :] if "".join(row).strip()]
    width = max(named, max(dict.fromkeys(widths), key=widths.count, default=0))
    reader = _records(head, delimiter, strict=False)
    list(islice(reader, place + 1))
    start = sum(map(len, head.splitlines(keepends=True)[: reader.line_num]))
    return Shape(delimiter, headers[:width], place + 1, width, start)


def _regularity(rows: list[list[str]]) -> int:
    """How many rows have the commonest number of cells, if that is more than one."""
    widths = [len(row) for row in rows if len(row) > 1]
    return max(map(widths.count, widths), default=0)


def _filled_rows(
    data: bytes, origin: str, shape: Shape, places: list[int], lines: int
) -> tuple[pa.Table, Ints]:
    """The rows that hold anything, and their numbers. Unless each line is such a row, that takes a survey."""
    with suppress(pa.ArrowInvalid):
        table = _parse(data, shape, places, "error")
        if len(table) == lines - shape.header_row and not _may_have_blank_rows(table):
            return table, np.arange(shape.header_row + 1, lines + 1)
    numbers, filled = _survey(data, origin, shape)
    return _parse(data, shape, places, "skip").filter(filled), numbers[filled]


def _parse(data: bytes, shape: Shape, places: list[int], if_ragged: Literal["error", "skip"]) -> pa.Table:
    schema = pa.schema({str(place): pa.string() for place in places})
    if shape.start >= len(data):
        return schema.empty_table()
    return pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)[shape.start :]),
        pyarrow.csv.ReadOptions(column_names=list(map(str, range(shape.width))), block_size=BLOCK_BYTES),
        pyarrow.csv.ParseOptions(
            delimiter=shape.delimiter,
            newlines_in_values=b'"' in data,
            invalid_row_handler=lambda row: if_ragged,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=schema,
            include_columns=schema.names,
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        ),
    )


def _may_have_blank_rows(table: pa.Table) -> bool:
    for column in table.column_names:
        table = table.filter(pc.ascii_is_space(table[column]).fill_null(True))
    return len(table) > 0


def _survey(data: bytes, origin: str, shape: Shape) -> tuple[Ints, Bools]:
    """The number of each row of the right width, and whether it holds anything. Other rows must be empty."""
    numbers, filled, ragged = [], [], []
    for number, cells in islice(_strict_records(data, origin, shape.delimiter), shape.header_row, None):
        holds = bool("".join(cells).strip())
        if len(cells) == shape.width:
            numbers.append(number)
            filled.append(holds)
        elif holds:
            ragged.append(number)
    if ragged:
        raise InputError(
            f"{origin}, {name_rows(ragged, len(ragged))}: the number of cells is not {shape.width}, as it is "
            "elsewhere. The file may be cut short, end in a note, or lack quotes round a cell."
        )
    return np.array(numbers, dtype=np.int64), np.array(filled, dtype=bool)


def _strict_records(data: bytes, origin: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    number = 0
    try:
        for number, cells in enumerate(_records(data, delimiter, strict=True), start=1):
            yield number, cells
    except csv.Error:
        raise InputError(
            f"{origin}, row {number + 1}: a quotation mark is not closed, or has text straight after it. "
            "Correct it; the file may be cut short."
        ) from None
