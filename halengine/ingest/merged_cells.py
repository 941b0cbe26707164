"""A workbook's merged cells. Only the first holds the value, and a reader sees it in all of them."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineSheet

Range = tuple[tuple[int, int], tuple[int, int]]
"""The first and last cell, as rows and columns from 0."""

TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def spread(grid: list[list[Any]], ranges: Sequence[Range], first_row: int) -> None:
    """Copy each merged value to the cells that it covers, from this row down."""
    for (top, left), (bottom, right) in ranges:
        if first_row <= top < len(grid) and left < len(grid[top]):
            for row in grid[top : bottom + 1]:
                row[left : right + 1] = [grid[top][left]] * len(row[left : right + 1])


def merged_ranges(sheet: CalamineSheet, path: Path) -> list[Range]:
    if not is_open_document(path):
        return sheet.merged_cell_ranges
    with zipfile.ZipFile(path) as archive:
        return list(_open_document_ranges(archive.read("content.xml"), sheet.name))


def is_open_document(path: Path) -> bool:
    """Calamine does not read the merged cells of these."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return "content.xml" in archive.namelist()


def _open_document_ranges(content: bytes, sheet: str) -> Iterator[Range]:
    if b"-spanned" not in content:
        return
    tables = ElementTree.fromstring(content).iter(f"{TABLE}table")
    top = 0
    for row in next(table for table in tables if table.get(f"{TABLE}name") == sheet).iter(
        f"{TABLE}table-row"
    ):
        left = 0
        for cell in row:
            down, across = _number(cell, "rows-spanned"), _number(cell, "columns-spanned")
            if down * across > 1:
                yield (top, left), (top + down - 1, left + across - 1)
            left += _number(cell, "columns-repeated")
        top += _number(row, "rows-repeated")


def _number(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{TABLE}number-{what}", 1))
