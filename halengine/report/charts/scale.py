"""From values to positions, and round numbers to mark an axis with."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from halengine.report.numbers import decimals_for, fixed

PADDING = 0.04


@dataclass(frozen=True)
class Scale:
    """Maps `low` and `high`, which are logarithms on a log scale, to `start` and `end`."""

    low: float
    high: float
    start: float
    end: float
    log: bool = False

    @classmethod
    def covering(
        cls, values: Iterable[float | None], start: float, end: float, log: bool = False, padded: bool = True
    ) -> Self:
        finite = [v for v in values if v is not None and math.isfinite(v) and (v > 0 or not log)]
        low, high = min(finite, default=float(log)), max(finite, default=float(log))
        if log:
            low, high = math.log10(low), math.log10(high)
        around_one_value = abs(low) / 10 or 0.5
        margin = around_one_value if math.isclose(low, high) else (high - low) * PADDING * padded
        return cls(low - margin, high + margin, start, end, log)

    def __call__(self, value: float) -> float:
        """The position of `value`, or of the nearer end if it lies beyond."""
        return self.start + min(max(self._fraction(value), 0), 1) * (self.end - self.start)

    def holds(self, value: float) -> bool:
        return -1e-9 <= self._fraction(value) <= 1 + 1e-9

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """Up to `most` round values, with their labels."""
        if not self.log:
            return _even_ticks(self.low, self.high, most)
        if self.high - self.low < 0.7:
            return [tick for tick in _even_ticks(10**self.low, 10**self.high, most) if tick[0] > 0]
        powers = range(math.floor(self.low), math.floor(self.high) + 1)
        for multiples in ((1, 2, 5), (1, 3), (1,)):
            values = [m * 10.0**power for power in powers for m in multiples if self.holds(m * 10.0**power)]
            if len(values) <= most:
                break
        return [(v, f"{v:,g}") for v in values[:: math.ceil(len(values) / most) or 1]]

    def _fraction(self, value: float) -> float:
        if self.log:
            value = math.log10(value) if value > 0 else -math.inf
        return (value - self.low) / (self.high - self.low)


def _even_ticks(low: float, high: float, most: int) -> list[tuple[float, str]]:
    magnitude = 10.0 ** math.floor(math.log10((high - low) / most))
    for step in (multiple * magnitude for multiple in (1, 2, 5, 10, 20)):
        multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        if len(multiples) <= most:
            break
    return [(k * step, fixed(k * step, decimals_for(step, 1)) if k else "0") for k in multiples]
