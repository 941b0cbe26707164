"""Excel and OpenDocument workbooks."""

import io
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, CellError, PasswordError, SheetTypeEnum, ZipError

from halengine.cohort.cells import as_text, fold
from halengine.errors import InputError, did_you_mean
from halengine.ingest.limits import MAX_SHEET_CELLS, check_unpacked
from halengine.ingest.merged_cells import is_open_document, merged_ranges, spread
from halengine.ingest.raw import HEADER_SEARCH_ROWS, Raw, Wanted
from halengine.spec.sources import Files

LAST_CELL = re.compile(rb'dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')


def read_excel(path: Path, origin: str, options: Files, wanted: Wanted) -> Raw:
    with _open(path, origin) as workbook:
        sheet = _choose_sheet(workbook, origin, options, wanted, merges=not is_open_document(path))
        origin = f"{origin}, sheet {sheet.name!r}"
        place = wanted.rank_header(_head(sheet, options), options.header_row)[1]
        grid = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    if place >= len(grid):
        raise InputError(f"{origin} is empty, or has fewer rows than its `header_row`.")
    picked = wanted.pick(
        origin, [str(cell) if isinstance(cell, str) else as_text(cell) for cell in grid[place]]
    )
    filled = [row for row in range(place + 1, len(grid)) if any(str(cell).strip() for cell in grid[row])]
    spread(grid, merged_ranges(sheet, path), place + 1)
    columns = {name: _column([grid[row][column] for row in filled]) for name, column in picked.items()}
    return Raw(origin, columns, np.array(filled, dtype=np.int64) + 1)


def sheet_names(path: Path, origin: str) -> list[str]:
    """The sheets that hold anything, largest first."""
    with _open(path, origin) as workbook:
        sheets = [sheet for name in _worksheets(workbook) if (sheet := _load(workbook, name)).height]
        return [sheet.name for sheet in sorted(sheets, key=lambda sheet: -sheet.height * sheet.width)]


def _open(path: Path, origin: str) -> CalamineWorkbook:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            check_unpacked(origin, path.stat().st_size, sum(part.file_size for part in archive.infolist()))
            for name in archive.namelist():
                with archive.open(name) as part:
                    _check_extent(origin, part.read(4096))
    try:
        return CalamineWorkbook.from_path(path)
    except PasswordError:
        raise InputError(f"{origin} is locked with a password. Save a copy without one.") from None
    except ZipError:
        return CalamineWorkbook.from_filelike(_repacked(path))


def _repacked(path: Path) -> io.BytesIO:
    """Calamine refuses an archive whose two copies of a header differ, even in a time. Excel opens it."""
    packed = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(packed, "w") as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, archive.read(name))
    packed.seek(0)
    return packed


def _check_extent(origin: str, start_of_sheet: bytes) -> None:
    """A sheet is held as a full grid, so one stray cell far away could exhaust the memory."""
    if last := LAST_CELL.search(start_of_sheet):
        columns = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(last[1])))
        if columns * int(last[2]) > MAX_SHEET_CELLS:
            raise InputError(
                f"{origin} has a sheet that reaches cell {(last[1] + last[2]).decode()}, over the limit of "
                f"{MAX_SHEET_CELLS:,} cells. Delete its unused rows and columns, or save it as CSV."
            )


def _load(workbook: CalamineWorkbook, name: str, *, merges: bool = False) -> CalamineSheet:
    return workbook.get_sheet_by_name(name, load_merged_cells=merges)


def _worksheets(workbook: CalamineWorkbook) -> list[str]:
    return [sheet.name for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]


def _choose_sheet(
    workbook: CalamineWorkbook, origin: str, options: Files, wanted: Wanted, *, merges: bool
) -> CalamineSheet:
    names = _worksheets(workbook)
    if options.sheet is not None:
        for number, name in enumerate(names, start=1):
            if options.sheet == number or (
                isinstance(options.sheet, str) and fold(options.sheet) == fold(name)
            ):
                return _load(workbook, name, merges=merges)
        hint = did_you_mean(str(options.sheet), names) or f" Its sheets: {', '.join(names)}."
        raise InputError(f"{origin} has no sheet {options.sheet!r}.{hint}")
    sheets = [sheet for name in names if (sheet := _load(workbook, name, merges=merges)).height]
    if not sheets:
        raise InputError(f"{origin} is empty.")
    found = [wanted.rank_header(_head(sheet, options), options.header_row)[0][0] for sheet in sheets]
    best = [sheet for sheet, count in zip(sheets, found, strict=True) if count == max(found)]
    if len(best) > 1:
        choices = ", ".join(repr(sheet.name) for sheet in best)
        raise InputError(
            f"{origin} has several sheets that could be meant: {choices}. Choose one with `sheet`."
        )
    return best[0]


def _head(sheet: CalamineSheet, options: Files) -> list[list[str]]:
    rows = sheet.to_python(skip_empty_area=False, nrows=options.header_row or HEADER_SEARCH_ROWS)
    return [[as_text(cell) for cell in row] for row in rows]


def _column(cells: Sequence[Any]) -> pa.ChunkedArray:
    if all(type(cell) in (int, float) or cell == "" for cell in cells):
        return pa.chunked_array([[None if cell == "" else float(cell) for cell in cells]], pa.float64())
    return pa.chunked_array([[_spell(cell) for cell in cells]], pa.string())


def _spell(cell: Any) -> str:
    if isinstance(cell, CellError):
        return cell.value
    if isinstance(cell, float) and re.fullmatch(r"-?\d{1,3}\.\d{3}", str(cell)):
        return f"{cell}0"  # A true number, which among text must not be taken for thousands.
    return as_text(cell)
