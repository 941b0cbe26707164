"""Whatever the run remarked on that is not said elsewhere in the report."""

from collections.abc import Iterator

from halengine.report import words
from halengine.report.blocks import Aside, Block, Bullets, Paragraph, capped
from halengine.report.opening import opening
from halengine.report.record import Record

MOST_FINDINGS = 60
TOLD_IN_SECTIONS = ("imbalance", "negative_control_inconclusive", "negative_control_within_margin")


def findings(record: Record) -> Iterator[Block]:
    start = opening(record)
    others = (remark for remark in start.others if remark.code not in TOLD_IN_SECTIONS)
    shown, note = capped(others, MOST_FINDINGS, "findings", "findings")
    if start.warnings:
        yield Paragraph(
            "The warnings that bear on the answer are on the first page, under Reasons for doubt."
        )
    elif not shown:
        yield Paragraph("The run raised no warnings.")
    points = []
    for remark in shown:
        titles = list(dict.fromkeys(f"“{record.title(name)}”" for name in remark.analyses))
        points.append(
            (f"{remark.severity.title()} on {words.listing(titles, 4) or 'the data'}.", remark.text)
        )
    if points:
        yield Bullets(points)
    if note:
        yield Aside(note)
