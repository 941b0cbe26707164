"""A chart as a PNG picture, for a format that has no use for SVG."""

import io
import warnings
from collections.abc import Iterable
from functools import cache
from typing import Literal

import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Polygon
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from halengine.report.charts.canvas import (
    FONT_SIZE,
    INK,
    NOT_IN_XML,
    OUTLINES,
    RADII,
    WIDE,
    Canvas,
    Chart,
    Pen,
    Point,
)

MAGNIFIED = 2.5
"""Pixels to each of the chart's units: 270 to the inch across a page."""
FONTS = ("Helvetica", "Arial", "Liberation Sans", "Arial Unicode MS", "Microsoft YaHei", "Noto Sans CJK JP")
ALIGNMENTS: dict[str, Literal["left", "center", "right"]] = {
    "start": "left",
    "middle": "center",
    "end": "right",
}


def png(chart: Chart) -> bytes:
    canvas = _Picture(WIDE)
    height = round(chart.draw(canvas))
    # At 72 units to the inch, a size in points is a size in the chart's units.
    figure = Figure(figsize=(WIDE / 72, height / 72), dpi=72 * MAGNIFIED)
    downwards = Affine2D().scale(MAGNIFIED, -MAGNIFIED).translate(0, height * MAGNIFIED)
    for order, artist in enumerate(canvas.artists):
        artist.set(transform=downwards, zorder=order)
        figure.add_artist(artist)
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        FigureCanvasAgg(figure).print_png(file, pil_kwargs={"compress_level": 3})
    return file.getvalue()


@cache
def _fonts() -> list[str]:
    """Those that are installed. Each supplies the characters that the ones before it lack."""
    installed = set(font_manager.get_font_names())
    return [*(name for name in FONTS if name in installed), "DejaVu Sans"]


class _Picture(Canvas):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.artists: list[Artist] = []

    def text(
        self, x: float, y: float, text: str, anchor: str = "start", colour: str = INK, bold: bool = False
    ) -> None:
        # Matplotlib's own font is a wide one.
        size = FONT_SIZE * (0.9 if len(_fonts()) == 1 else 1)
        label = Text(x, y + 4, NOT_IN_XML.sub(" ", text), parse_math=False, usetex=False)
        label.set(color=colour, fontsize=size, fontfamily=_fonts(), fontweight="bold" if bold else "normal")
        label.set_horizontalalignment(ALIGNMENTS[anchor])
        self.artists.append(label)

    def line(self, points: Iterable[Point], pen: Pen) -> None:
        dashes = [float(length) / pen.width for length in pen.dash.split()]
        line = Line2D(
            *np.transpose(list(points)), color=pen.colour, linewidth=pen.width, solid_capstyle="butt"
        )
        line.set_linestyle((0, dashes) if dashes else "-")
        self.artists.append(line)

    def area(self, points: Iterable[Point], colour: str, opacity: float = 1) -> None:
        self.artists.append(Polygon(list(points), facecolor=colour, alpha=opacity, linewidth=0))

    def marker(self, x: float, y: float, pen: Pen) -> None:
        corners = [(x + dx, y + dy) for dx, dy in OUTLINES.get(pen.marker, ())]
        shape = Polygon(corners) if corners else Circle((x, y), RADII[pen.marker])
        shape.set(facecolor="#fff" if pen.hollow else pen.colour, edgecolor=pen.colour, linewidth=1.4)
        self.artists.append(shape)
