"""Curves with their intervals and bands."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise
from typing import Any, Self

from halengine.report.charts.canvas import (
    ALERT,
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
    Point,
    shortened,
    text_width,
    wrapped,
)
from halengine.report.charts.scale import Scale

Values = Sequence[float | None]
Outlines = list[list[Point]]
MOST_POINTS = 150
FEWEST_TO_JOIN = 8
"""Fewer points than this are marked singly, so that the line between them is not read as data."""
INTERVAL_OPACITY, BAND_OPACITY, FLAG_OPACITY = 0.2, 0.11, 0.1


@dataclass(frozen=True)
class Series:
    label: str
    x: Sequence[float]
    y: Values
    interval: tuple[Values, Values] = ((), ())
    band: tuple[Values, Values] = ((), ())
    style: int = 0
    faint: bool = False
    """Drawn thinly, as a comparison for the series of the same style."""

    @classmethod
    def of(cls, label: str, rows: Iterable[Mapping[str, Any]], x: str = "x") -> Self:
        """From rows that have an estimate, an interval and perhaps a band."""
        rows = sorted(rows, key=lambda row: row[x])
        names = ("estimate", "lower", "upper", "band_lower", "band_upper")
        estimate, lower, upper, band_lower, band_upper = ([row.get(name) for row in rows] for name in names)
        return cls(label, [row[x] for row in rows], estimate, (lower, upper), (band_lower, band_upper))


@dataclass(frozen=True)
class Lines(Chart):
    series: Sequence[Series]
    x_label: str
    y_label: str
    interval_label: str = ""
    band_label: str = ""
    reference: float | None = None
    """A horizontal line, such as no effect."""
    reach: Values = ()
    """More values for the vertical axis to cover, so that several charts can share it."""
    marks: Sequence[tuple[float, str]] = ()
    """Labelled vertical lines."""
    flagged: Sequence[float] = ()
    """The values of x around which the curves must not be taken at face value."""
    flag: str = ""
    x_names: Sequence[tuple[float, str]] | None = None
    log_x: bool = False
    log_y: bool = False
    height: int = 230
    steps: bool = False
    """Each value holds until the next. A few say too little of the steps between, and are not joined."""
    at_risk: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By the label of a series, a count to print under each of `x_names`."""

    def draw(self, canvas: Canvas) -> float:
        title = wrapped(self.y_label, canvas.width, 2)
        for index, line in enumerate(title):
            canvas.text(0, 8 + index * LINE_HEIGHT, line)
        top = len(title) * LINE_HEIGHT + 12 + LINE_HEIGHT * len(self.marks)
        bottom = top + self.height * (0.8 if canvas.narrow else 1)
        heights = [v for s in self.series for values in (s.y, *s.interval, *s.band) for v in values]
        y = Scale.covering([*heights, *self.reach, self.reference], bottom, top, self.log_y)
        ticks = y.ticks(7 if self.height > 150 else 5)
        left = max((text_width(text) for _, text in ticks), default=0) + 10
        overhang = max((text_width(text) / 2 for texts in self.at_risk.values() for text in texts), default=0)
        left, right = max(left, overhang), canvas.width - max(overhang + 1, 8)
        places = sorted({place for series in self.series for place in series.x})
        x = Scale.covering(places, left, right, self.log_x, padded=len(places) < FEWEST_TO_JOIN)
        for value, text in ticks:
            canvas.line([(x.start, y(value)), (x.end, y(value))], Pen(GRID, width=1))
            canvas.text(left - 7, y(value), text, "end", MUTED)
        self._annotate(canvas, x, y, places)
        for series in self.series:
            for limits, opacity in ((series.band, BAND_OPACITY), (series.interval, INTERVAL_OPACITY)):
                _shade(canvas, self._outlines(series, limits, x, y), _pen(series).colour, opacity)
        for series in self.series:
            for (points,) in self._outlines(series, [series.y], x, y):
                _trace(canvas, series, points)
        if self.steps:
            canvas.line([(x.start, y.end), (x.start, y.start)], GUIDE)
        end = self._counts(canvas, x, canvas.x_axis(x, bottom, self.x_label, self.x_names))
        return canvas.legend(self._keys(), end + 2)

    def _outlines(self, series: Series, columns: Sequence[Values], x: Scale, y: Scale) -> Iterator[Outlines]:
        for outlines in _stretches(series, columns, x, y):
            if not self.steps:
                yield outlines
            elif _is_marked(series):
                yield from ([[point] for point in points] for points in zip(*outlines, strict=True))
            else:
                yield [_stepped(points) for points in outlines]

    def _counts(self, canvas: Canvas, x: Scale, top: float) -> float:
        """Draw the numbers at risk from `top`, and return where they end."""
        if not self.at_risk:
            return top
        canvas.text(0, top + 8, "Number at risk", bold=True)
        colours = {series.label: _pen(series).colour for series in self.series}
        for label, counts in self.at_risk.items():
            top += 2 * LINE_HEIGHT + 2
            canvas.text(0, top - 7, shortened(label, canvas.width), colour=colours[label])
            end = -1.0
            for (place, _), text in zip(self.x_names or (), counts, strict=True):
                if x(place) - text_width(text) / 2 > end:
                    canvas.text(x(place), top + 8, text, "middle")
                    end = x(place) + text_width(text) / 2
        return top + 22

    def _annotate(self, canvas: Canvas, x: Scale, y: Scale, places: list[float]) -> None:
        middles = [(x(a) + x(b)) / 2 for a, b in pairwise(places)]
        edges, flagged = [x.start, *middles, x.end], set(self.flagged)
        for is_flagged, run in groupby(range(len(places)), lambda index: places[index] in flagged):
            if is_flagged:
                indices = list(run)
                canvas.box(edges[indices[0]], y.end, edges[indices[-1] + 1], y.start, ALERT, FLAG_OPACITY)
                _hatch(canvas, edges[indices[0]], edges[indices[-1] + 1], y.start)
        if self.reference is not None:
            canvas.line([(x.start, y(self.reference)), (x.end, y(self.reference))], DASHED_GUIDE)
        for index, (place, label) in enumerate(self.marks):
            if x.holds(place):
                # Each label has a line of its own, as two marks may all but coincide.
                reach, top = text_width(label) / 2, y.end - 4 - index * LINE_HEIGHT
                canvas.line([(x(place), top), (x(place), y.start)], DASHED_GUIDE)
                canvas.text(min(max(x(place), reach), canvas.width - reach), top - 8, label, "middle", MUTED)

    def _keys(self) -> list[Key]:
        keys = [Key(s.label, _pen(s), marker=_is_marked(s)) for s in self.series if s.label]
        patch = _pen(self.series[0]) if len({s.style for s in self.series}) == 1 else Pen(MUTED)
        has_band = any(limit is not None for series in self.series for limit in series.band[0])
        if self.interval_label and any(v is not None for s in self.series for v in s.interval[0]):
            keys.append(Key(self.interval_label, patch, opacity=INTERVAL_OPACITY + BAND_OPACITY * has_band))
        if self.band_label and has_band:
            keys.append(Key(self.band_label, patch, opacity=BAND_OPACITY))
        if self.flagged:
            keys.append(Key(f"Over hatching: {self.flag}", Pen(ALERT), opacity=FLAG_OPACITY))
        return keys


def _pen(series: Series) -> Pen:
    pen = PENS[series.style % len(PENS)]
    return replace(pen, width=0.9, hollow=True) if series.faint else pen


def _is_marked(series: Series) -> bool:
    return len(series.x) < FEWEST_TO_JOIN


def _hatch(canvas: Canvas, left: float, right: float, base: float) -> None:
    for start in range(round(left), max(round(right) - 5, round(left) + 1), 6):
        canvas.line([(start, base), (start + 6, base - 10)], Pen(ALERT, width=1))


def _stretches(series: Series, columns: Sequence[Values], x: Scale, y: Scale) -> Iterator[Outlines]:
    """For each run of rows with no gap, the outline of each column."""
    rows = list(zip(series.x, *columns, strict=False))
    stride = -(-len(rows) // MOST_POINTS) or 1
    for whole, run in groupby([*rows[:-1:stride], *rows[-1:]], lambda row: None not in row):
        if whole:
            places, *heights = zip(*run, strict=True)
            yield [[(x(a), y(b)) for a, b in zip(places, column, strict=True)] for column in heights]


def _stepped(points: list[Point]) -> list[Point]:
    return [points[0], *(corner for (_, was), (x, y) in pairwise(points) for corner in ((x, was), (x, y)))]


def _shade(canvas: Canvas, stretches: Iterable[Outlines], colour: str, opacity: float) -> None:
    for lower, upper in stretches:
        if len(lower) == 1:
            canvas.box(lower[0][0] - 6, lower[0][1], upper[0][0] + 6, upper[0][1], colour, opacity)
        else:
            canvas.area([*lower, *reversed(upper)], colour, opacity)


def _trace(canvas: Canvas, series: Series, points: list[Point]) -> None:
    canvas.line(points, _pen(series))
    for point in points if _is_marked(series) or len(points) == 1 else ():
        canvas.marker(*point, _pen(series))
