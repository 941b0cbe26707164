"""SAS, Stata and SPSS files, with their value labels."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyreadstat

from halengine.errors import InputError
from halengine.ingest.limits import check_size
from halengine.ingest.raw import Raw, Wanted
from halengine.ingest.stored_numbers import as_time, untruncated
from halengine.ingest.text import as_utf8
from halengine.spec.sources import Files

READERS: dict[str, Callable[..., Any]] = {
    "sas7bdat": pyreadstat.read_sas7bdat,
    "xpt": pyreadstat.read_xport,
    "stata": pyreadstat.read_dta,
    "spss": pyreadstat.read_sav,
}
XPT_RECORD = 80
BYTES = "ISO-8859-1"


def read_statistical(path: Path, origin: str, options: Files, wanted: Wanted) -> Raw:
    program = str(options.format)
    # A transport file names no encoding. Latin-1 hands over its bytes, to be decoded as a text file's are.
    as_bytes = program == "xpt" or options.encoding is not None
    read = partial(READERS[program], str(path), encoding=BYTES if as_bytes else None, output_format="dict")

    def decoded(texts: Sequence[Any]) -> list[Any]:
        return _decoded(texts, origin, options.encoding) if as_bytes else list(texts)

    _, described = read(metadataonly=True)
    headers = described.column_names
    picked = {name: headers[place] for name, place in wanted.pick(origin, decoded(headers)).items()}
    check_size(origin, rows=described.number_rows or 0)
    used = list(dict.fromkeys(picked.values())) or headers[:1]
    values, _ = read(usecols=used, disable_datetime_conversion=True)
    rows = len(values[used[0]])
    if program == "xpt":
        _check_whole(path, origin, rows * sum(described.variable_storage_width.values()))
    elif rows < (described.number_rows or 0):
        raise InputError(f"{origin} is cut short: it has {rows:,} of its {described.number_rows:,} rows.")
    columns, value_labels, variable_labels = {}, {}, {}
    for name, header in picked.items():
        if described.readstat_variable_types[header] == "string":
            cells = pa.array(decoded(values[header]), pa.string(), from_pandas=True)
        else:
            cells = _numbers(pa.array(values[header], from_pandas=True), program, described, header)
        columns[name] = pa.chunked_array([cells])
        labels = described.variable_value_labels.get(header, {})
        value_labels[name] = dict(zip(decoded(list(labels)), decoded(list(labels.values())), strict=True))
        # A label that is cut inside a character is no reason to refuse the data.
        with suppress(InputError):
            variable_labels[name] = decoded([described.column_names_to_labels.get(header) or ""])[0]
    return Raw(origin, columns, np.arange(1, rows + 1), value_labels, variable_labels=variable_labels)


def _decoded(cells: Sequence[Any], origin: str, encoding: str | None) -> list[Any]:
    foreign = [cell for cell in dict.fromkeys(cells) if isinstance(cell, str) and not cell.isascii()]
    texts = as_utf8("\0".join(foreign).encode(BYTES), origin, encoding).decode().split("\0")
    meant = dict(zip(foreign, texts, strict=False))
    return [meant.get(cell, cell) for cell in cells]


def _numbers(cells: pa.Array, program: str, described: Any, header: str) -> pa.Array:
    numbers = cells.cast(pa.float64()).to_numpy(zero_copy_only=False)
    if (times := as_time(numbers, program, described.original_variable_types[header] or "")) is not None:
        return times
    if described.readstat_variable_types[header] == "float":
        return cells.cast(pa.float32())
    if program in ("xpt", "sas7bdat") and (width := described.variable_storage_width[header]) < 8:
        return pa.array(untruncated(numbers, width, program), from_pandas=True)
    return cells


def _check_whole(path: Path, origin: str, data_bytes: int) -> None:
    """A transport file does not state its length. A whole one ends with its last row, padded with blanks."""
    padding = -data_bytes % XPT_RECORD
    with path.open("rb") as file:
        size = file.seek(0, 2)
        file.seek(max(size - data_bytes - padding - XPT_RECORD, 0))
        before_data = file.read(XPT_RECORD)
        file.seek(size - padding)
        if not before_data.startswith(b"HEADER RECORD*******OBS") or file.read().strip(b" \0"):
            raise InputError(
                f"{origin} is cut short, or holds several data sets. Export the one table again."
            )
