"""The report as a Word file, with real tables, numbered captions and styles that a writer can change."""

import io
import re
from collections import Counter
from collections.abc import Sequence
from functools import singledispatchmethod
from typing import Any

import docx
from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.shared import Emu

from halengine.report import blocks
from halengine.report.blocks import Cell
from halengine.report.charts.canvas import NOT_IN_XML, text_width
from halengine.report.charts.picture import png
from halengine.report.document import Document, Section
from halengine.report.word_styles import TABLE_STYLE, TEXT_WIDTH, add_field, element, set_up

NEGATIVE = re.compile(r"(?<![^\s(])-(?=\d)")
VERBATIM = ("Code", "Settings")
MOST_KEPT_TOGETHER = 14
"""A table with more rows may run over a page."""
WORDS_WIDTH, PADDING = 230, 22
"""In the units of `text_width`: the most that a column of words asks for, and the space around any."""


def word_file(report: Document) -> bytes:
    writer, file = _Writer(report), io.BytesIO()
    writer.write_opening()
    for section in report.body:
        writer.write_section(f"{section.number}. {section.title}", section)
    for section in report.appendix:
        heading = writer.write_section(f"Appendix {section.number}. {section.title}", section)
        heading.paragraph_format.page_break_before = section is report.appendix[0]
    writer.file.save(file)
    return file.getvalue()


def _clean(text: str) -> str:
    """XML has no way to hold a control character."""
    return "\n".join(NOT_IN_XML.sub(" ", line) for line in text.encode(errors="replace").decode().split("\n"))


def _typeset(text: str) -> str:
    """Word would break a line between a hyphen and its number."""
    return NEGATIVE.sub("\N{MINUS SIGN}", _clean(text))


class _Writer:
    def __init__(self, report: Document) -> None:
        self.report, self.file, self._numbers = report, docx.Document(), Counter[str]()
        self._styles = set_up(self.file, _clean(report.title), _clean(report.byline))

    def write_opening(self) -> None:
        start = self.report.opening
        self._paragraph(self.report.title, "Title")
        self._paragraph(self.report.byline, "Subtitle")
        self._paragraph(start.setting)
        for answer in start.answers:
            self._paragraph(answer, "Answer")
        self._paragraph(start.context)
        if doubts := [*start.doubts, *[start.more_warnings] * bool(start.more_warnings)]:
            self._paragraph("Reasons for doubt", "Heading 2")
            self._write(blocks.Bullets([("", doubt) for doubt in doubts]))

    def write_section(self, title: str, section: Section) -> Any:
        """Returns its heading."""
        heading = self._paragraph(title, "Heading 1")
        for block in section.blocks:
            self._write(block)
        return heading

    @singledispatchmethod
    def _write(self, block: blocks.Block) -> None:
        raise NotImplementedError(f"Word has no way to show a {type(block).__name__}.")

    @_write.register
    def _heading(self, block: blocks.Heading) -> None:
        self._paragraph(block.text, "Heading 2")

    @_write.register
    def _prose(self, block: blocks.Paragraph) -> None:
        self._paragraph(block.text, {"aside": "Note", "verbatim": "Settings"}.get(block.macro, "Body Text"))

    @_write.register
    def _bullets(self, block: blocks.Bullets) -> None:
        for lead, rest in block.points:
            paragraph = self._styled(self.file.add_paragraph(), "List Bullet")
            self._run(paragraph, f"{lead} " * bool(lead), "Strong")
            self._run(paragraph, rest)

    @_write.register
    def _facts(self, block: blocks.Facts) -> None:
        rows = []
        for term, value in block.pairs:
            cell = Cell.of(value)
            rows.append([Cell(term), cell if cell.text else Cell("not stated", cell.detail)])
        self._grid([], rows, words=2, widths=[1, 2.8])
        self._paragraph(" ", "Note")

    @_write.register
    def _table(self, block: blocks.Table) -> None:
        self._caption("Table", block.caption)
        header, rows = [*map(Cell.of, block.header)], [[*map(Cell.of, row)] for row in block.rows]
        ends = [len(part) for part in block.parts]
        self._grid(header, rows, block.words, _widths(header, rows, block.words), ends)
        self._paragraph(block.note or " ", "Note")

    @_write.register
    def _figure(self, block: blocks.Figure) -> None:
        self._caption("Figure", block.caption)
        paragraph = self._styled(self.file.add_paragraph(), "Figure")
        paragraph.paragraph_format.keep_with_next = bool(block.note)
        picture = paragraph.add_run().add_picture(io.BytesIO(png(block.chart)), width=TEXT_WIDTH)
        picture._inline.attrib.update({"distL": "0", "distR": "0"})
        picture._inline.docPr.set("descr", _clean(block.caption))
        self._paragraph(block.note, "Note")

    @_write.register
    def _flow(self, block: blocks.Flow) -> None:
        """As a table, which a writer can edit. It is numbered as the page's diagram is."""
        self._caption("Figure", block.caption)
        rows = []
        for title, stages in block.columns:
            rows += [[Cell(title)]] * bool(title)
            for stage in stages:
                rows += [[Cell(why, arms, indented=True), Cell(count)] for count, why, arms in stage.excluded]
                rows.append([Cell(stage.label, stage.detail), Cell(stage.count)])
        self._grid([], rows, words=1, widths=[5, 1])
        self._paragraph(block.note or " ", "Note")

    def _paragraph(self, text: str, style: str = "Body Text") -> Any:
        shown = (_clean if style in VERBATIM else _typeset)(text)
        return self._styled(self.file.add_paragraph(shown), style) if text else None

    def _styled(self, paragraph: Any, style: str) -> Any:
        # By its id, as a style that is given by name is searched for each time.
        paragraph._p.style = self._styles[style]
        return paragraph

    def _run(self, paragraph: Any, text: str, style: str | None = None) -> None:
        if text:
            shown = (_clean if style in VERBATIM else _typeset)(text)
            paragraph.add_run(shown)._r.style = self._styles[style] if style else None

    def _caption(self, kind: str, text: str) -> None:
        self._numbers[kind] += 1
        paragraph = self._paragraph(f"{kind} ", "Caption")
        add_field(paragraph, rf"SEQ {kind} \* ARABIC", str(self._numbers[kind]))
        self._run(paragraph, f". {text}")

    def _grid(
        self,
        header: list[Cell],
        rows: list[list[Cell]],
        words: int,
        widths: Sequence[float],
        parts: Sequence[int] = (),
    ) -> None:
        """`parts` are the lengths of the runs of rows that stay on one page."""
        table = self.file.add_table(len(rows) + bool(header), len(widths), TABLE_STYLE)
        table.autofit, sizes = False, [Emu(round(TEXT_WIDTH * width / sum(widths))) for width in widths]
        for column, size in zip(table.columns, sizes, strict=True):
            column.width = size
        kept = [
            length <= MOST_KEPT_TOGETHER and place < length - 1 for length in parts for place in range(length)
        ]
        for place, (row, cells) in enumerate(zip(table.rows, [*[header] * bool(header), *rows], strict=True)):
            is_header, boxes = cells is header, row.cells
            row._tr.get_or_add_trPr().extend(map(element, ["cantSplit", *["tblHeader"] * is_header]))
            for box, size in zip(boxes, sizes, strict=True):
                box.width = size
            if len(cells) == 1:
                boxes[0].merge(boxes[-1])
            heads = is_header or len(cells) == 1
            stays = (
                heads or len(rows) <= MOST_KEPT_TOGETHER or place == len(rows) or any(kept[place - 1 : place])
            )
            for column, (box, cell) in enumerate(zip(boxes, cells, strict=False)):
                box.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM if is_header else None
                paragraph = self._cell(box, cell, "Table Heading" if heads else "Table Text")
                paragraph.alignment = None if column < words else WD_ALIGN_PARAGRAPH.RIGHT
                paragraph.paragraph_format.keep_with_next = stays or None

    def _cell(self, box: Any, cell: Cell, style: str) -> Any:
        paragraph = self._styled(box.paragraphs[0], "Table Level" if cell.indented else style)
        self._run(paragraph, cell.text, "Code" if cell.code else None)
        for text, own in ((cell.flag, "Flag"), (cell.detail, "Detail")):
            self._run(paragraph, f"\n{text}" * bool(text), own)
        return paragraph


def _widths(header: list[Cell], rows: list[list[Cell]], words: int) -> list[float]:
    """A number gets the room to stay on one line, and the words share the rest."""
    needs = []
    for column, cells in enumerate(zip(header, *(row for row in rows if len(row) > 1), strict=True)):
        head, *body = cells
        texts = [*(cell.text for cell in body), *f"{head.text} {head.detail}".split()]
        longest = max(map(text_width, texts), default=0)
        remarks = max(
            (0.8 * text_width(text) for cell in cells for text in (cell.detail, cell.flag)), default=0
        )
        room = min(max(longest, remarks), WORDS_WIDTH) if column < words else max(longest, min(remarks, 110))
        needs.append(room + PADDING)
    spare = max(TEXT_WIDTH.pt * 12 / 9 - sum(needs[words:]), 90 * words)
    return [*(need * min(spare / sum(needs[:words]), 1) for need in needs[:words]), *needs[words:]]
