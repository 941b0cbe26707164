"""The report's files: HTML, Word, and its tables of results as CSV."""

import os
from pathlib import Path
from typing import Any

from halengine.arrays import Tables
from halengine.errors import InputError
from halengine.report.document import Document, document
from halengine.report.files import write_csv, write_whole
from halengine.report.page import page
from halengine.report.record import Record
from halengine.report.sheets import sheets

WORD_FILE = "report.docx"
NOT_WRITTEN = (".doc", ".odt", ".pdf", ".rtf")


def write_report(tables: Tables, manifest: dict[str, Any], path: str | os.PathLike[str]) -> None:
    """Word if the name ends in .docx, and otherwise HTML."""
    if (suffix := Path(path).suffix.lower()) in NOT_WRITTEN:
        raise InputError(
            f"The report is not written as {suffix}. Give a name that ends in .docx or .html, and save or "
            "print it from there."
        )
    _write(document(Record(tables, manifest)), Path(path))


def write_report_tables(tables: Tables, manifest: dict[str, Any], folder: str | os.PathLike[str]) -> None:
    _write_sheets(document(Record(tables, manifest)), Path(folder))


def write_reports(tables: Tables, manifest: dict[str, Any], folder: Path, *, word: bool = False) -> None:
    """All that goes in a run's folder."""
    report = document(Record(tables, manifest))
    for name in ["report.html", *[WORD_FILE] * word]:
        _write(report, folder / name)
    _write_sheets(report, folder)


def _write(report: Document, path: Path) -> None:
    if path.suffix.lower() == ".docx":
        from halengine.report.word import word_file

        write_whole(path, word_file(report))
    else:
        write_whole(path, page(report))


def _write_sheets(report: Document, folder: Path) -> None:
    for name, sheet in sheets(report).items():
        write_csv(sheet, folder / f"table-{name}.csv")
