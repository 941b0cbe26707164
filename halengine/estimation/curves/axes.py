"""The variables along which a curve runs: where it is shown, and where the data can carry it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from halengine.arrays import Bools, Floats

CURVE_POINTS = 50
MOST_STEPS = 10
MOST_POINTS = 200
"""The most values of one variable that `at` may list."""
NEIGHBOURHOOD = 0.1
"""How far a point's neighbours reach, as a share of the variable's central range."""
FEWEST_NEIGHBOURS = 3


@dataclass(frozen=True)
class Axis:
    """A numeric variable, with the values of the rows that count. What it shows is rounded: no one's own."""

    name: str
    values: Floats

    @cached_property
    def central(self) -> tuple[float, float]:
        """The 5th and 95th percentiles, or the whole range if they are equal."""
        low, high = np.quantile(self.values, [0.05, 0.95])
        return (low, high) if high > low else (self.values.min(), self.values.max())

    def rounded(self, values: Floats) -> Floats:
        """To about a hundredth of the central range, and never outside the data."""
        digits = 1 - int(np.floor(np.log10(self.central[1] - self.central[0])))
        unit = 10.0**-digits
        inside = np.ceil(self.values.min() / unit - 1e-9), np.floor(self.values.max() / unit + 1e-9)
        return np.round(np.clip(np.rint(values / unit), *inside) * unit, digits) + 0.0

    @property
    def ends(self) -> Floats:
        return self.rounded(np.array(self.central))

    @cached_property
    def steps(self) -> Floats | None:
        """The variable's values if they are few and none is rare, as with the doses of a trial."""
        values, counts = np.unique(self.values, return_counts=True)
        return values if len(values) <= MOST_STEPS and counts.min() >= FEWEST_NEIGHBOURS else None

    def grid(self, count: int) -> Floats:
        """Where the curve is shown by default."""
        low, high = self.ends
        return np.linspace(low, high, count) if self.steps is None else self.steps

    def quantiles(self, levels: Sequence[float]) -> Floats:
        return np.unique(self.rounded(np.quantile(self.values, levels)))

    def lattice(self, count: int) -> Floats:
        """Points over the whole range, close enough to interpolate between wherever there are rows."""
        levels = np.linspace(0, 1, count + 1)
        crowded = np.quantile(self.values, levels, method="inverted_cdf")
        return np.union1d(crowded, np.linspace(*self.central, count + 1)[1:-1])

    def problems(self, key: str, asked: Sequence[float]) -> list[str]:
        outside = [value for value in asked if not self.values.min() <= value <= self.values.max()]
        if not outside:
            return []
        low, high = self.ends
        return [
            f"`{key}` asks for {self.name} = {outside[0]:g}, which is outside the data. "
            f"Give values within its range; most rows lie between {low:g} and {high:g}."
        ]


def has_neighbours(axes: Sequence[Axis], rows: Floats, points: Floats) -> Bools:
    """Whether a few of `rows` lie near each point on every axis."""
    if not axes:
        return np.ones(len(points), dtype=bool)
    reach = NEIGHBOURHOOD * np.array([axis.central[1] - axis.central[0] for axis in axes])
    return (
        scipy.spatial.KDTree(rows / reach).query(points / reach, k=[FEWEST_NEIGHBOURS], p=np.inf)[0][:, 0]
        <= 1
    )
