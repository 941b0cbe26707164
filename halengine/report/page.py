"""The report as one HTML file that needs no network and no script."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from markupsafe import Markup, escape

from halengine.arrays import Tables
from halengine.report import words
from halengine.report.blocks import Block
from halengine.report.charts.canvas import NARROW, WIDE
from halengine.report.files import write_whole
from halengine.report.opening import opening
from halengine.report.record import Record
from halengine.report.sections import SECTIONS

if TYPE_CHECKING:
    from jinja2 import Environment

QUOTED_KEY = re.compile(r"""`([a-z_]+(?: = [\w."]+)?)`""")
TYPESET = re.compile(r"\b(\w{1,12} = \w{1,4}|p-value|\w{21,})\b")


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")


def write_report(tables: Tables, manifest: dict[str, Any], path: str | os.PathLike[str]) -> None:
    write_whole(path, render(Record(tables, manifest)))


def sections(record: Record) -> list[Section]:
    """The sections that this run has something to put in."""
    built = (Section(title, list(build(record))) for title, build in SECTIONS.items())
    return [section for section in built if section.blocks]


def render(record: Record) -> str:
    manifest, name = record.manifest, record.study["name"]
    byline = f"{name} · {words.moment(manifest['finished'])} · halengine {manifest['software']['halengine']}"
    return (
        templates()
        .get_template("page.html")
        .render(
            title=record.study["protocol"]["title"] or _title(record),
            byline=byline,
            opening=opening(record),
            sections=sections(record),
        )
    )


def _title(record: Record) -> str:
    names = [o["name"] if o["name"] != o["time"] else "the time to an event" for o in record.study["outcome"]]
    outcomes = words.listing(list(dict.fromkeys(names)), 3)
    treatment, arms = record.layout["treatment"], record.layout["arms"]
    if len(arms) == 2 and all(record.arm(arm) == arm for arm in arms):
        treatment = f"{arms[1]} against {arms[0]}"
    return f"The effect of {treatment} on {outcomes}"


@cache
def templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("halengine.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"WIDE": WIDE, "NARROW": NARROW}
    environment.filters["typeset"] = _typeset
    environment.filters["message"] = _message
    return environment


def _message(text: str) -> Markup:
    """Escape a finding, and set the keys that it quotes as code."""
    pieces = QUOTED_KEY.split(text)
    return Markup().join(Markup("<code>{}</code>").format(p) if k % 2 else p for k, p in enumerate(pieces))


def _typeset(text: str) -> Markup:
    """Escape text, keep a short "x = 1" on one line, and let a long name break at its underscores."""
    pieces = []
    for index, piece in enumerate(TYPESET.split(text)):
        if index % 2 == 0:
            pieces.append(escape(piece))
        elif " " in piece or "-" in piece:
            pieces.append(Markup('<span class="whole">{}</span>').format(piece))
        else:
            pieces.append(Markup("_<wbr>").join(piece.split("_")))
    return Markup().join(pieces)
