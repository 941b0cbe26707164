"""Files that are replaced whole, and CSV that a spreadsheet will not execute."""

import os
import re
import uuid
from pathlib import Path

import pandas as pd
from pandas.api.types import is_numeric_dtype

from halengine.errors import InputError

FORMULA = re.compile(r"\s*[=+\-@]|[\t\n]")
NUMBER = re.compile(r"-\d+(\.\d+)?")


def write_whole(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write a file, text as UTF-8, so that a reader or a crash finds the old or the new, never a part."""
    target = Path(path).expanduser().resolve()
    if target.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file in it.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    write_whole(path, csv_text(table))


def csv_text(table: pd.DataFrame) -> str:
    """Numbers in full. Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    safe = table.copy()
    for position, dtype in enumerate(table.dtypes):
        if not is_numeric_dtype(dtype):
            safe.isetitem(position, table.iloc[:, position].astype(object).map(_as_text))
    safe.columns = [_as_text(name) for name in table.columns]
    return safe.to_csv(index=False, lineterminator="\n")


def _as_text(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    # The writer quotes line feeds only, and a bare carriage return would start a new row.
    text = re.sub(r"\r\n?", "\n", cell)
    return f"'{text}" if FORMULA.match(text) and not NUMBER.fullmatch(text) else text
