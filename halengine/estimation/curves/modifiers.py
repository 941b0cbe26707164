"""Effect modifiers. Those with few values split the rows into groups; the others are a curve's axes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Ints
from halengine.cohort.cells import level_name
from halengine.cohort.cohort import Cohort
from halengine.estimation.curves.axes import CURVE_POINTS, Axis
from halengine.spec.study import Label

MOST_LEVELS = 5
"""A numeric modifier with no more values than this is taken as categorical."""
POINTS_IN_ALL = 300
SLICES = (0.25, 0.5, 0.75)
"""The quantiles of a second numeric modifier at which the curve is shown."""

At = Mapping[str, Sequence[Label]]


@dataclass(frozen=True)
class Modifiers:
    axes: tuple[Axis, ...]
    X: Floats
    """A column for each axis."""
    levels: pd.DataFrame
    """A row for each group, with its level of each categorical modifier, as text."""
    groups: Ints
    """Each row's group; -1 if it has no weight or lacks a value on an axis."""

    @classmethod
    def read(cls, cohort: Cohort, by: Sequence[str]) -> Self:
        table = cohort.covariates[list(by)]
        smooth = [
            name for name in by if table[name].dtype.kind == "f" and table[name].nunique() > MOST_LEVELS
        ]
        X = table[smooth].to_numpy(dtype=float)
        counted = ~np.isnan(X).any(axis=1) & (cohort.weights > 0)
        categorical, groups = table.drop(columns=smooth)[counted], np.full(len(cohort), -1)
        groups[counted] = 0
        if len(categorical.columns):
            groups[counted] = categorical.groupby(list(categorical.columns), dropna=False).ngroup()
        levels = level_names(categorical.iloc[np.unique(groups[counted], return_index=True)[1]])
        axes = tuple(Axis(name, column) for name, column in zip(smooth, X[counted].T, strict=True))
        return cls(axes, X, levels.reset_index(drop=True), groups)

    @property
    def names(self) -> list[str]:
        """The axes, then the categorical modifiers."""
        return [*(axis.name for axis in self.axes), *self.levels.columns]

    def label(self, group: int) -> str:
        return ", ".join(f"{name} = {level}" for name, level in self.levels.iloc[group].items())

    def shown_groups(self, at: At) -> list[int]:
        shown = np.ones(len(self.levels), dtype=bool)
        for name in self.levels.columns.intersection(list(at)):
            shown &= self.levels[name].isin([level_name(level) for level in at[name]]).to_numpy()
        return np.flatnonzero(shown).tolist()

    def shown_values(self, at: At) -> list[Floats]:
        """The values of each axis at which a group's curve is shown."""
        count = min(CURVE_POINTS, POINTS_IN_ALL // len(self.levels))
        return [
            np.array(at[axis.name], dtype=float)
            if axis.name in at
            else (axis.quantiles(SLICES) if place else axis.grid(count))
            for place, axis in enumerate(self.axes)
        ]

    def describe(self, group: int, points: Floats) -> pd.DataFrame:
        """The columns of `curves` that say where each of a group's points is."""
        if not self.axes:
            code = pd.to_numeric(self.levels.iloc[[group], 0], errors="coerce").to_numpy(dtype=float)
            return pd.DataFrame({"x": code, "variable": "", "group": self.label(group)})
        sliced = [f"{self.axes[-1].name} = {value:.12g}" for value in points[:, -1]]
        label = sliced if len(self.axes) == 2 else self.label(group)
        return pd.DataFrame({"x": points[:, 0], "variable": self.axes[0].name, "group": label})

    def problems(self, at: At) -> list[str]:
        problems = [
            f"`at` names {name!r}, which is not in `by`. Remove it." for name in at if name not in self.names
        ]
        for axis in self.axes:
            asked = at.get(axis.name, ())
            if any(isinstance(value, str) for value in asked):
                problems.append(f"`at` gives text for {axis.name!r}, which is numeric. Give numbers.")
            else:
                problems += axis.problems("at", [float(value) for value in asked])
        return problems + [
            f"`at` asks for {name} = {level_name(level)}, which no row has. Give levels that occur."
            for name in self.levels.columns.intersection(list(at))
            for level in at[name]
            if level_name(level) not in set(self.levels[name])
        ]


def level_names(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(object).map(level_name)


def crossed(values: Sequence[Floats]) -> Floats:
    """Every combination of one value from each array, the first changing fastest; of none, one point."""
    return np.array(list(product(*values[::-1])), dtype=float)[:, ::-1]
