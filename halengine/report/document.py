"""The whole report as blocks. The page, the Word file and the CSV files are all made from this."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from halengine.report import measures, words
from halengine.report.blocks import Block
from halengine.report.labels import CODE
from halengine.report.opening import Opening, opening
from halengine.report.record import Record
from halengine.report.sections import APPENDIX, SECTIONS

Kind = TypeVar("Kind", bound=Block)


@dataclass(frozen=True)
class Section:
    number: str
    """A letter in the appendix."""
    title: str
    blocks: Sequence[Block]

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")


@dataclass(frozen=True)
class Document:
    title: str
    byline: str
    opening: Opening
    body: Sequence[Section]
    """For a clinician."""
    appendix: Sequence[Section]
    """For a statistician: methods, model terms, settings and hashes."""

    def blocks(self, kind: type[Kind]) -> Iterator[Kind]:
        for section in (*self.body, *self.appendix):
            yield from (block for block in section.blocks if isinstance(block, kind))


def document(record: Record) -> Document:
    """A section that the run has nothing to put in is left out."""
    manifest, name = record.manifest, record.study["name"]
    body, appendix = (
        [(title, blocks) for title, build in part.items() if (blocks := list(build(record)))]
        for part in (SECTIONS, APPENDIX)
    )
    return Document(
        record.study["protocol"]["title"] or _title(record),
        f"{name} · {words.moment(manifest['finished'])} · halengine {manifest['software']['halengine']}",
        opening(record),
        [Section(str(place), *section) for place, section in enumerate(body, 1)],
        [Section(chr(place), *section) for place, section in enumerate(appendix, ord("A"))],
    )


def _title(record: Record) -> str:
    declared = record.layout["outcomes"][: len(record.study["outcome"])]
    names = [
        f"the time to {measures.event(record, own)}" if own["time"] else measures.outcome_name(record, own)
        for own in declared
    ]
    column, arms = record.layout["treatment"], record.layout["arms"]
    treatment = record.labels.name(column)
    if len(arms) == 2 and not any(CODE.fullmatch(record.labels.level(column, arm)) for arm in arms):
        treatment = f"{record.arm(arms[1])} against {record.arm(arms[0])}"
    return f"The effect of {treatment} on {words.listing(list(dict.fromkeys(names)), 3)}"
