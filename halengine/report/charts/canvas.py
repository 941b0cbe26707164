"""SVG shapes, text, axes and legends. Every label passes through `text`, which escapes it."""

import re
import textwrap
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from halengine.report.charts.scale import Scale

INK, MUTED, RULE, GRID, ALERT = "#1b2430", "#566170", "#8a94a0", "#e6e9ed", "#9c3608"
FONT = "'Helvetica Neue',Helvetica,Arial,sans-serif"
FONT_SIZE, LINE_HEIGHT = 12, 15
CHARACTER_WIDTH = 7.3
NARROW, WIDE = 340, 700
NOT_IN_XML = re.compile(r"[\x00-\x1f\ufffe\uffff]")

Point = tuple[float, float]


@dataclass(frozen=True)
class Pen:
    """Series differ in dash and marker as well as colour, so they survive a grey print."""

    colour: str
    dash: str = ""
    marker: str = "circle"
    width: float = 2
    hollow: bool = False


PENS = (
    Pen("#14558f"),
    Pen("#c2570c", "7 3", "square"),
    Pen("#0b7a63", "2 3", "diamond"),
    Pen("#8d4a86", "9 3 2 3", "triangle"),
    Pen("#6b5d00", "13 4", "square", hollow=True),
    Pen(INK, "2 2 2 6", hollow=True),
)
GUIDE = Pen(RULE, width=1)
DASHED_GUIDE = Pen(MUTED, "4 3", width=1)
RADII = {"circle": 3.8, "ring": 6}
"""A ring is large enough to show around another marker in the same place."""
OUTLINES = {
    "square": ((-3.6, -3.6), (3.6, -3.6), (3.6, 3.6), (-3.6, 3.6)),
    "diamond": ((0, -4), (4, 0), (0, 4), (-4, 0)),
    "triangle": ((0, -5), (4.6, 3.6), (-4.6, 3.6)),
}


@dataclass(frozen=True)
class Key:
    """A legend's entry: a line, a marker, or a patch if it has an opacity."""

    label: str
    pen: Pen
    line: bool = True
    marker: bool = False
    opacity: float = 0


class Chart(ABC):
    @abstractmethod
    def draw(self, canvas: "Canvas") -> float:
        """Draw across the canvas's width, and return the height used."""

    def svg(self, description: str, width: int = WIDE) -> str:
        canvas = Canvas(width)
        height = round(self.draw(canvas))
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img" '
            f'viewBox="0 0 {width} {height}" font-family="{FONT}" font-size="{FONT_SIZE}" fill="{INK}">'
            f'<title>{_safe(description)}</title><rect width="100%" height="100%" fill="#fff"/>'
            f"{''.join(canvas.parts)}</svg>"
        )


class Canvas:
    def __init__(self, width: int) -> None:
        self.width = width
        self.narrow = width <= NARROW
        self.parts: list[str] = []

    def text(
        self, x: float, y: float, text: str, anchor: str = "start", colour: str = INK, bold: bool = False
    ) -> None:
        """One line, whose middle is at `y`."""
        style = f' text-anchor="{anchor}"' * (anchor != "start") + f' fill="{colour}"' * (colour != INK)
        style += ' font-weight="700"' * bold
        self.parts.append(f'<text x="{x:.0f}" y="{y + 4:.0f}"{style}>{_safe(text)}</text>')

    def line(self, points: Iterable[Point], pen: Pen) -> None:
        dash = f' stroke-dasharray="{pen.dash}"' if pen.dash else ""
        stroke = f'stroke="{pen.colour}" stroke-width="{pen.width}"{dash}'
        self.parts.append(f'<polyline points="{_listed(points)}" fill="none" {stroke}/>')

    def area(self, points: Iterable[Point], colour: str, opacity: float = 1) -> None:
        self.parts.append(f'<polygon points="{_listed(points)}" fill="{colour}" opacity="{opacity}"/>')

    def box(self, left: float, top: float, right: float, bottom: float, colour: str, opacity: float) -> None:
        self.area([(left, top), (right, top), (right, bottom), (left, bottom)], colour, opacity)

    def marker(self, x: float, y: float, pen: Pen) -> None:
        paint = f'fill="{"#fff" if pen.hollow else pen.colour}" stroke="{pen.colour}" stroke-width="1.4"'
        if pen.marker in RADII:
            self.parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{RADII[pen.marker]}" {paint}/>')
        else:
            outline = _listed((x + dx, y + dy) for dx, dy in OUTLINES[pen.marker])
            self.parts.append(f'<polygon points="{outline}" {paint}/>')

    def x_axis(
        self, scale: Scale, y: float, label: str, ticks: Sequence[tuple[float, str]] | None = None
    ) -> float:
        """Draw the axis at `y`, and return where it ends."""
        span = abs(scale.end - scale.start)
        if ticks is None:
            widest = max((text_width(text) for _, text in scale.ticks(6)), default=0)
            ticks = scale.ticks(max(min(int(span / (widest + 18)), 8), 3))
        self.line([(scale.start, y), (scale.end, y)], GUIDE)
        end = -1.0
        for value, text in ticks:
            x, reach = scale(value), text_width(text) / 2
            self.line([(x, y), (x, y + 4)], GUIDE)
            if (centre := min(max(x, reach), self.width - reach)) - reach > end:
                self.text(centre, y + 14, text, "middle", MUTED)
                end = centre + reach
        middle = (scale.start + scale.end) / 2
        lines = wrapped(label, 2 * min(middle, self.width - middle), 3)
        for index, line in enumerate(lines):
            self.text(middle, y + 33 + index * LINE_HEIGHT, line, "middle")
        return y + 28 + len(lines) * LINE_HEIGHT

    def legend(self, keys: Sequence[Key], top: float) -> float:
        """Draw the keys in rows from `top`, and return where they end."""
        x, y = 0.0, top + 10
        for key in keys:
            label = shortened(key.label, self.width - 34)
            if x and x + 32 + text_width(label) > self.width:
                x, y = 0, y + 19
            if key.opacity:
                self.box(x, y - 6, x + 26, y + 6, key.pen.colour, key.opacity)
            elif key.line:
                self.line([(x, y), (x + 26, y)], key.pen)
            if key.marker:
                self.marker(x + 13, y, key.pen)
            self.text(x + 32, y, label)
            x += 46 + text_width(label)
        return y + 12 if keys else top


def text_width(text: str) -> float:
    """The reader's font is unknown, so this is enough for DejaVu Sans, the widest of the usual fallbacks."""
    return CHARACTER_WIDTH * sum(_breadth(character) for character in text)


def wrapped(text: str, width: float, most: int) -> list[str]:
    """Up to `most` lines that fit `width`. The end is kept, as that is where names often differ."""
    columns = max(int(width * len(text) / (text_width(text) or 1)), 6)
    lines = textwrap.wrap(text, columns)
    if len(lines) <= most:
        return lines
    return [*lines[: most - 1], shortened(" ".join(lines[most - 1 :]), width)]


def shortened(text: str, width: float) -> str:
    if text_width(text) <= width:
        return text
    half = max(int(width * len(text) / text_width(text) - 2) // 2, 1)
    return f"{text[:half]}\N{HORIZONTAL ELLIPSIS}{text[-half:]}"


def _breadth(character: str) -> float:
    if character in "MWmw@%" or unicodedata.east_asian_width(character) in "WF":
        return 1.9 if character > "~" else 1.7
    return 1.35 if character.isupper() else 0.6 if character in " .,:()-fijlrt" else 1.05


def _safe(text: str) -> str:
    return escape(NOT_IN_XML.sub(" ", text))


def _listed(points: Iterable[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
