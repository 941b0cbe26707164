"""Estimates and their intervals, one to a row, on a shared axis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from halengine.report.blocks import Cell
from halengine.report.charts.canvas import (
    ALERT,
    DASHED_GUIDE,
    GRID,
    INK,
    LINE_HEIGHT,
    MUTED,
    PENS,
    Canvas,
    Chart,
    Pen,
    text_width,
    wrapped,
)
from halengine.report.charts.scale import Scale

LABEL_WIDTH = 225
COMPARISON = Pen(MUTED, marker="square", width=1.5)
MARGIN = Pen(INK, "1.5 2.5", width=1.5)


@dataclass(frozen=True)
class Interval:
    label: str
    estimate: Cell
    """As a table has it: its figures, its text and any flag."""
    detail: str = ""
    leading: bool = False
    for_comparison: bool = False
    margin: float | None = None

    @property
    def figures(self) -> tuple[float | None, float | None, float | None]:
        return self.estimate.figures or (None, None, None)


@dataclass(frozen=True)
class Forest(Chart):
    intervals: Sequence[Interval]
    axis: str
    null: float | None = 0.0
    """The value of no effect. A null of 1 makes the axis logarithmic."""

    def draw(self, canvas: Canvas) -> float:
        numbers = (
            max(text_width(text) for i in self.intervals for text in (i.estimate.text, i.estimate.flag)) + 8
        )
        left, right = (
            (8, canvas.width - 8) if canvas.narrow else (LABEL_WIDTH + 12, canvas.width - numbers - 12)
        )
        values = [value for i in self.intervals for value in (*i.figures, i.margin)]
        scale = Scale.covering([*values, self.null], left, right, log=self.null == 1)
        top = 0.0
        for interval in self.intervals:
            room = canvas.width - numbers - 4 if canvas.narrow else LABEL_WIDTH
            words = _write(canvas, interval, top + 14, room)
            bottom = top + words + (34 if canvas.narrow else 14)
            start = bottom - 24 if canvas.narrow else top
            if self.null is not None:
                canvas.line([(scale(self.null), start), (scale(self.null), bottom)], DASHED_GUIDE)
            if interval.margin is not None:
                canvas.line([(scale(interval.margin), start), (scale(interval.margin), bottom)], MARGIN)
            canvas.line([(0, top + 0.5), (canvas.width, top + 0.5)], Pen(GRID, width=1))
            _whisker(canvas, interval, scale, (start + bottom) / 2)
            top = bottom
        return canvas.x_axis(scale, top, self.axis)


def _write(canvas: Canvas, interval: Interval, y: float, room: float) -> float:
    """Write a row's words, and return their height."""
    left = [(line, INK, interval.leading) for line in wrapped(interval.label, room * 0.94, 2)]
    left += [(line, MUTED, False) for line in wrapped(interval.detail, room, 2)]
    cell = interval.estimate
    right = [(cell.text, INK, interval.leading), *([(cell.flag, ALERT, True)] if cell.flag else [])]
    height = max(len(left), len(right))
    for lines, x, anchor in ((left, 0, "start"), (right, canvas.width - 1, "end")):
        first = 0 if canvas.narrow else (height - len(lines)) / 2
        for index, (line, colour, bold) in enumerate(lines):
            canvas.text(x, y + (first + index) * LINE_HEIGHT, line, anchor, colour, bold)
    return height * LINE_HEIGHT


def _whisker(canvas: Canvas, interval: Interval, scale: Scale, y: float) -> None:
    pen = COMPARISON if interval.for_comparison else PENS[0]
    estimate, lower, upper = interval.figures
    if interval.estimate.flag:
        pen = replace(pen, colour=ALERT, dash="3 3", hollow=True, width=1.5)
    if lower is not None and upper is not None:
        canvas.line([(scale(lower), y), (scale(upper), y)], pen)
        for limit, outward in ((lower, -1), (upper, 1)):
            if not scale.holds(limit):
                x = scale(limit)
                canvas.area([(x, y - 4), (x + 7 * outward, y), (x, y + 4)], pen.colour)
    if estimate is not None:
        canvas.marker(scale(estimate), y, pen)
