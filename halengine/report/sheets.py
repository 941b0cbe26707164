"""The report's tables of results, flattened for a spreadsheet. They keep its words and its units."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from halengine.report.blocks import Cell, Table, prose
from halengine.report.document import Document
from halengine.report.numbers import ABSENT

THOUSANDS = re.compile(r"-?\d{1,3}(,\d{3})+(\.\d+)?")


def sheets(report: Document) -> dict[str, pd.DataFrame]:
    """By name. Tables of one name are numbered from the second."""
    seen, found = Counter[str](), {}
    for table in report.blocks(Table):
        if table.name:
            seen[table.name] += 1
            found[table.name + f"-{seen[table.name]}" * (seen[table.name] > 1)] = _sheet(table)
    return found


def _sheet(table: Table) -> pd.DataFrame:
    """Each row stands alone: it repeats its heading, and has its flags in a column of their own."""
    rows, headings, heading, parent = list[list[Cell]](), [], table.caption.rstrip("."), ""
    for first, *rest in ([Cell.of(cell) for cell in row] for row in table.rows):
        if not rest:
            heading = first.text
            continue
        parent = parent if first.indented else first.text
        if any(cell.text for cell in rest):
            rows.append([Cell(f"{parent}: {first.text}") if first.indented else first, *rest])
            headings.append(heading)
    columns: list[tuple[str, Sequence[object]]] = [("Quantity", headings)]
    for name, cells in zip(map(Cell.of, table.header), zip(*rows, strict=True), strict=False):
        if any(cell.figures for cell in cells):
            figures = zip(*(cell.figures or (None,) * 3 for cell in cells), strict=True)
            columns += zip(
                [
                    name.text,
                    *(_joined(replace(name, text=f"{name.text}: {end}")) for end in ("lower", "upper")),
                ],
                figures,
                strict=True,
            )
        else:
            columns.append((_joined(name), [_joined(cell) for cell in cells]))
    notes = [[cell.flag for cell in row] + [cell.detail for cell in row if cell.figures] for row in rows]
    columns.append(("Note", ["; ".join(dict.fromkeys(filter(None, own))) for own in notes]))
    return pd.concat([pd.Series(values, name=name, dtype=object) for name, values in columns], axis=1)


def _joined(cell: Cell) -> str:
    detail = cell.detail.replace("\n", ", ")
    text = cell.text.replace(",", "") if THOUSANDS.fullmatch(cell.text) else cell.text
    return prose(text * (text != ABSENT), detail and f"({detail})")
