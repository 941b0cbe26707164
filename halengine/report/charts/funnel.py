"""The calibration plot: ratios against their standard errors, and where no effect would put them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from halengine.report.charts.canvas import DASHED_GUIDE, GRID, MUTED, PENS, Canvas, Chart, Key, Pen, Point
from halengine.report.charts.scale import Scale

TOP, HEIGHT, LEFT, STEPS, OPACITY = 26, 230, 44, 40, 0.16
CONTROL, OUTCOME = PENS[0], Pen(PENS[1].colour, marker="diamond")


@dataclass(frozen=True)
class Funnel(Chart):
    controls: Sequence[Point]
    """Each a ratio, and the standard error of its logarithm."""
    outcomes: Sequence[Point]
    mean: float
    sd: float
    critical: float
    x_label: str

    def draw(self, canvas: Canvas) -> float:
        points, bottom = [*self.controls, *self.outcomes], TOP + HEIGHT
        largest = 1.1 * max(error for _, error in points)
        errors = [largest * step / STEPS for step in range(STEPS + 1)]
        plain, calibrated = self._edges(errors, 0, 0), self._edges(errors, self.mean, self.sd)
        x = Scale.covering(
            [ratio for ratio, _ in (*points, *plain, *calibrated)], LEFT, canvas.width - 8, True
        )
        y = Scale(0, largest, bottom, TOP)
        canvas.text(0, 8, "Standard error of the log ratio")
        for value, text in y.ticks(6):
            canvas.line([(x.start, y(value)), (x.end, y(value))], Pen(GRID, width=1))
            canvas.text(LEFT - 7, y(value), text, "end", MUTED)
        canvas.area([(x(ratio), y(error)) for ratio, error in calibrated], CONTROL.colour, OPACITY)
        canvas.line([(x(ratio), y(error)) for ratio, error in plain], DASHED_GUIDE)
        for own, pen in ((self.controls, CONTROL), (self.outcomes, OUTCOME)):
            for ratio, error in own:
                canvas.marker(x(ratio), y(error), pen)
        keys = [
            Key("Negative control", CONTROL, line=False, marker=True),
            Key("Outcome of interest", OUTCOME, line=False, marker=True),
            Key("No effect, by the plain interval", DASHED_GUIDE),
            Key("No effect, once calibrated", CONTROL, opacity=OPACITY),
        ]
        return canvas.legend(keys, canvas.x_axis(x, bottom, self.x_label) + 2)

    def _edges(self, errors: list[float], mean: float, sd: float) -> list[Point]:
        """Down the left of the funnel, and up its right."""
        return [
            (math.exp(mean + side * self.critical * math.hypot(error, sd)), error)
            for side, order in ((-1, errors[::-1]), (1, errors))
            for error in order
        ]
