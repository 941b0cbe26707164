"""The charts of comparability: propensity histograms, and standardised differences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from halengine.report.charts.canvas import (
    DASHED_GUIDE,
    GRID,
    GUIDE,
    LINE_HEIGHT,
    MUTED,
    PENS,
    Canvas,
    Chart,
    Key,
    Pen,
    shortened,
    text_width,
    wrapped,
)
from halengine.report.charts.scale import Scale

STRIP_HEIGHT, ROW_HEIGHT = 68, 19
THINNEST_BAR = 1.5
"""A few people in a tail are what an overlap plot is for, so no occupied bin may vanish."""


@dataclass(frozen=True)
class Strip:
    label: str
    bins: Sequence[tuple[float, float, float]]
    """Each bin's two edges and its count."""


@dataclass(frozen=True)
class Histograms(Chart):
    """One histogram above another, each scaled to its own tallest bin."""

    strips: Sequence[Strip]
    axis: str
    bounds: Sequence[float] = ()

    def draw(self, canvas: Canvas) -> float:
        x = Scale(0, 1, 6, canvas.width - 6)
        base = -6.0
        for index, strip in enumerate(self.strips):
            canvas.text(0, base + 16, shortened(strip.label, canvas.width))
            base += STRIP_HEIGHT + 28
            tallest = max(count for *_, count in strip.bins)
            for left, right, count in strip.bins:
                if count:
                    top = base - max(STRIP_HEIGHT * count / tallest, THINNEST_BAR)
                    canvas.box(x(left) + 0.5, top, x(right) - 0.5, base, PENS[index % len(PENS)].colour, 0.75)
            canvas.line([(x.start, base), (x.end, base)], GUIDE)
            for bound in self.bounds:
                canvas.line([(x(bound), base - STRIP_HEIGHT), (x(bound), base)], DASHED_GUIDE)
        keys = [Key("Truncation bound", DASHED_GUIDE)] if self.bounds else []
        return canvas.legend(keys, canvas.x_axis(x, base, self.axis))


@dataclass(frozen=True)
class Balance(Chart):
    """The size of each standardised difference, before and after weighting."""

    rows: Sequence[tuple[str, float | None, float | None]]
    threshold: float

    def draw(self, canvas: Canvas) -> float:
        labels = [wrapped(label, canvas.width * 0.45, 3) for label, *_ in self.rows]
        left = max(text_width(line) for lines in labels for line in lines) + 16
        tops = [0, *accumulate(ROW_HEIGHT + (len(lines) - 1) * LINE_HEIGHT for lines in labels)]
        sizes = [abs(value) for _, *pair in self.rows for value in pair if value is not None]
        widest = Scale.covering([0, 1.5 * self.threshold, *sizes], 0, 1).high
        x, bottom = Scale(0, widest, left, canvas.width - 8), tops[-1] + 6
        pens = Pen(MUTED, marker="ring", hollow=True), replace(PENS[0], marker="diamond")
        canvas.line([(x(0), 0), (x(0), bottom)], GUIDE)
        canvas.line([(x(self.threshold), 0), (x(self.threshold), bottom)], DASHED_GUIDE)
        for top, lines, (_, *pair) in zip(tops, labels, self.rows, strict=False):
            for index, line in enumerate(lines):
                canvas.text(left - 12, top + 10 + index * LINE_HEIGHT, line, "end")
            y = top + 10 + (len(lines) - 1) * LINE_HEIGHT / 2
            canvas.line([(x.start, y), (x.end, y)], Pen(GRID, width=1))
            for value, pen in zip(pair, pens, strict=True):
                if value is not None:
                    canvas.marker(x(abs(value)), y, pen)
        keys = [
            Key("Before weighting", pens[0], line=False, marker=True),
            Key("After weighting", pens[1], line=False, marker=True),
            Key(f"Usual limit, {self.threshold:g}", DASHED_GUIDE),
        ]
        return canvas.legend(keys, canvas.x_axis(x, bottom, "Absolute standardised difference"))
