"""SAS, Stata and SPSS files, with their value labels."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyreadstat

from halengine.errors import InputError
from halengine.ingest.limits import check_size
from halengine.ingest.raw import Raw, Wanted
from halengine.spec.sources import Files

READERS: dict[str, Callable[..., Any]] = {
    "sas7bdat": pyreadstat.read_sas7bdat,
    "xpt": pyreadstat.read_xport,
    "stata": pyreadstat.read_dta,
    "spss": pyreadstat.read_sav,
}
XPT_RECORD = 80


def read_statistical(path: Path, origin: str, options: Files, wanted: Wanted) -> Raw:
    read, encoding = READERS[str(options.format)], options.encoding
    _, described = read(str(path), metadataonly=True, encoding=encoding, output_format="dict")
    headers = described.column_names
    picked = {name: headers[place] for name, place in wanted.pick(origin, headers).items()}
    check_size(origin, rows=described.number_rows or 0)
    used = list(dict.fromkeys(picked.values())) or headers[:1]
    values, _ = read(str(path), usecols=used, encoding=encoding, output_format="dict")
    rows = len(values[used[0]])
    if options.format == "xpt":
        _check_whole(path, origin, rows * sum(described.variable_storage_width.values()))
    elif rows < (described.number_rows or 0):
        raise InputError(f"{origin} is cut short: it has {rows:,} of its {described.number_rows:,} rows.")
    columns = {
        name: pa.chunked_array([pa.array(values[header], from_pandas=True)])
        for name, header in picked.items()
    }
    labels = {name: described.variable_value_labels.get(header, {}) for name, header in picked.items()}
    return Raw(origin, columns, np.arange(1, rows + 1), labels)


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
