"""The Word file's page and styles. Nothing in the report is formatted but through them."""

from typing import Any

from docx.enum.style import WD_STYLE_TYPE
from docx.oxml import OxmlElement, parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.shared import Mm, Pt, RGBColor

from halengine.report.charts.canvas import ALERT, GRID, INK, MUTED

FONT, CODE_FONT = "Arial", "Courier New"
PAGE_WIDTH, PAGE_HEIGHT, MARGIN = Mm(210), Mm(297), Mm(22)
TEXT_WIDTH = Mm(166)
TABLE_STYLE = "Results Table"
PARAGRAPHS = {
    # size, colour, bold, and the space before and after
    "Normal": (10, INK, False, 0, 0),
    "Body Text": (10, INK, False, 0, 7),
    "Title": (20, INK, True, 0, 6),
    "Subtitle": (9, MUTED, False, 0, 14),
    "Answer": (13, INK, False, 2, 9),
    "Heading 1": (14, INK, True, 18, 6),
    "Heading 2": (11, INK, True, 12, 4),
    "List Bullet": (10, INK, False, 0, 4),
    "Caption": (9.5, INK, True, 8, 4),
    "Figure": (10, INK, False, 0, 4),
    "Note": (8.5, MUTED, False, 3, 8),
    "Settings": (7.5, INK, False, 0, 6),
    "Table Text": (9, INK, False, 2, 2),
    "Table Level": (9, INK, False, 2, 2),
    "Table Heading": (9, INK, True, 2, 2),
    "Footer": (8, MUTED, False, 0, 0),
}
CHARACTERS = {"Detail": (8, MUTED, False), "Flag": (8, ALERT, True), "Code": (8, INK, False)}
TABLE = f"""<w:style {nsdecls("w")} w:type="table" w:customStyle="1" w:styleId="ResultsTable">
  <w:name w:val="{TABLE_STYLE}"/>
  <w:basedOn w:val="TableNormal"/>
  <w:tblPr>
    <w:tblBorders>
      <w:top w:val="single" w:sz="8" w:color="{INK[1:]}"/>
      <w:bottom w:val="single" w:sz="8" w:color="{INK[1:]}"/>
      <w:insideH w:val="single" w:sz="4" w:color="{GRID[1:]}"/>
    </w:tblBorders>
    <w:tblCellMar><w:left w:w="70" w:type="dxa"/><w:right w:w="70" w:type="dxa"/></w:tblCellMar>
  </w:tblPr>
</w:style>"""


def set_up(file: Any, title: str, byline: str) -> dict[str, str]:
    """Prepare an empty document. Returns each style's id by its name."""
    page, properties = file.sections[0], file.core_properties
    page.page_width, page.page_height = PAGE_WIDTH, PAGE_HEIGHT
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = MARGIN
    properties.title, properties.author, properties.comments = title[:255], "halengine", ""
    properties.language = "en-GB"
    for name, (*font, before, after) in PARAGRAPHS.items():
        layout = _style(file, name, WD_STYLE_TYPE.PARAGRAPH, *font).paragraph_format
        layout.space_before, layout.space_after, layout.line_spacing = Pt(before), Pt(after), 1.05
    for name, font_of_run in CHARACTERS.items():
        _style(file, name, WD_STYLE_TYPE.CHARACTER, *font_of_run)
    file.styles["Caption"].paragraph_format.keep_with_next = True
    file.styles["Table Level"].paragraph_format.left_indent = Pt(10)
    file.styles.element.append(parse_xml(TABLE))
    footer = page.footer.paragraphs[0]
    footer.add_run(f"{byline} · page ")
    add_field(footer, "PAGE", "1")
    return {name: file.styles[name].style_id for name in (*PARAGRAPHS, *CHARACTERS, "Strong")}


def _style(file: Any, name: str, kind: WD_STYLE_TYPE, size: Any, colour: Any, bold: Any) -> Any:
    style = file.styles[name] if name in file.styles else file.styles.add_style(name, kind)
    # The template's fonts and borders come from its theme, which would overrule ours.
    for themed in style.element.xpath(".//w:rFonts | .//w:pBdr | .//w:contextualSpacing | ./w:rPr/w:spacing"):
        themed.getparent().remove(themed)
    style.font.name = CODE_FONT if name in ("Code", "Settings") else FONT
    style.font.size, style.font.bold, style.font.italic = Pt(size), bold, False
    style.font.color.rgb = RGBColor.from_string(colour[1:].upper())
    return style


def element(tag: str, **attributes: str) -> Any:
    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): value for name, value in attributes.items()})


def add_field(paragraph: Any, instruction: str, value: str) -> None:
    """A value that Word keeps up to date, such as a caption's number."""
    code = element("instrText")
    code.text = instruction
    for part in (element("fldChar", fldCharType="begin"), code, element("fldChar", fldCharType="separate")):
        paragraph.add_run()._r.append(part)
    paragraph.add_run(value)
    paragraph.add_run()._r.append(element("fldChar", fldCharType="end"))
