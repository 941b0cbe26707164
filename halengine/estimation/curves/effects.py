"""One contrast's effect as a function of the modifiers: a working model for each group."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.curves.axes import Axis, has_neighbours
from halengine.estimation.curves.modifiers import At, Modifiers, crossed
from halengine.estimation.curves.prediction import AXIS, FIGURES, LEVEL
from halengine.estimation.curves.smoother import PseudoOutcomes, Smoother
from halengine.inference.estimate import Estimate
from halengine.inference.variance import Inference

LATTICE_STEPS = {1: 500, 2: 40}
"""By the number of axes."""


@dataclass(frozen=True)
class Effects:
    modifiers: Modifiers
    models: list[Smoother]
    seen: Bools
    """Rows by the two arms: whether the row has an outcome in that arm."""
    limits: tuple[float, float]

    @classmethod
    def learn(
        cls,
        cohort: Cohort,
        modifiers: Modifiers,
        scores: PseudoOutcomes,
        seen: Bools,
        limits: tuple[float, float],
    ) -> Self:
        names = [axis.name for axis in modifiers.axes]
        models = [
            Smoother.learn(cohort, names, modifiers.X, scores, modifiers.groups == group)
            for group in range(len(modifiers.levels))
        ]
        return cls(modifiers, models, seen, limits)

    def curves(self, at: At, inference: Inference) -> pd.DataFrame:
        """Every group's curve, under one band."""
        groups, points = self.modifiers.shown_groups(at), crossed(self.modifiers.shown_values(at))
        values = np.concatenate([self.models[group].values(points) for group in groups])
        influence = np.hstack([self.models[group].influence_at(points) for group in groups])
        unseen = np.concatenate([self.models[group].unseen_variance(points) for group in groups])
        curve = Estimate(("",) * len(values), values, influence, None, self.limits).plus("few_events", unseen)
        table = inference.table(curve)
        table["mc_error"] = np.concatenate([self.models[group].mc_errors(points) for group in groups])
        places = [
            self.modifiers.describe(group, points).assign(
                smoothed=self.models[group].smoothed(points).clip(*self.limits),
                supported=self._supported(group, points),
            )
            for group in groups
        ]
        return table.drop(columns="p_value").join(pd.concat(places, ignore_index=True))

    def lattice(self, at: At, inference: Inference) -> pd.DataFrame:
        """Every group's working model over the whole range of its rows, for `predict_effects`."""
        parts = []
        for group, model in enumerate(self.models):
            points = self._lattice_points(group, at)
            values, errors = model.values(points), model.std_errors(points, inference)
            centre, lower, upper = np.clip(
                values + np.outer([0, -1, 1], inference.critical * errors), *self.limits
            )
            smoothed = model.smoothed(points).clip(*self.limits)
            columns = (
                {AXIS + axis.name: column for axis, column in zip(self.modifiers.axes, points.T, strict=True)}
                | {f"{LEVEL}{name}": level for name, level in self.modifiers.levels.iloc[group].items()}
                | dict(zip(FIGURES, (centre, errors, lower, upper, smoothed), strict=True))
            )
            parts.append(pd.DataFrame(columns).assign(supported=self._supported(group, points)))
        return pd.concat(parts, ignore_index=True)

    def summary(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"group": self.modifiers.label(group), **model.summary()}
            for group, model in enumerate(self.models)
        )

    def _lattice_points(self, group: int, at: At) -> Floats:
        modifiers, steps = self.modifiers, []
        for own, shown in zip(
            modifiers.X[modifiers.groups == group].T, modifiers.shown_values(at), strict=True
        ):
            lattice = Axis("", own).lattice(LATTICE_STEPS[len(modifiers.axes)])
            steps.append(np.union1d(lattice, shown.clip(own.min(), own.max())))
        return crossed(steps)

    def _supported(self, group: int, points: Floats) -> Bools:
        """Whether each point is within the group's range, and has outcomes near it in both arms."""
        X, members = self.modifiers.X, self.modifiers.groups == group
        within = (points >= X[members].min(axis=0)) & (points <= X[members].max(axis=0))
        near = [has_neighbours(self.modifiers.axes, X[members & rows], points) for rows in self.seen.T]
        return within.all(axis=1) & np.all(near, axis=0)
