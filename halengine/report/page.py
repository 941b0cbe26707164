"""The report as one HTML file that needs no network and no script."""

import re
from functools import cache
from typing import TYPE_CHECKING

from markupsafe import Markup, escape

from halengine.report.charts.canvas import NARROW, WIDE
from halengine.report.document import Document

if TYPE_CHECKING:
    from jinja2 import Environment

QUOTED_KEY = re.compile(r"""`([a-z_]+(?: = [\w."]+)?)`""")
TYPESET = re.compile(r"\b(\w{1,12} = \w{1,4}|p-value|\w{21,})\b")


def page(report: Document) -> str:
    return templates().get_template("page.html").render(report=report)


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
