"""Every arm's risks over time, as scores of the summaries that are read from them."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.estimation.outcomes.hazards import ArmRisks, Readings
from halengine.estimation.scores import Scores
from halengine.estimation.weights import Weights
from halengine.nuisance.hazard import FollowUp

CAUSES = ("event", "competing")


@dataclass(frozen=True)
class Risks:
    weights: Weights
    follow_up: FollowUp
    readings: Readings
    shown: Floats
    """The times at which the curves are given."""
    arms: list[ArmRisks]

    @property
    def competes(self) -> bool:
        return len(self.arms[0].fitted) > 1

    def risk(self, cause: int = 0) -> Scores:
        """At the horizon."""
        return self._across_arms(cause, len(self.readings.risks) - 1, 1.0)

    def time_lost(self, cause: int = 0) -> Scores:
        """The area under the risk, up to the horizon."""
        return self._across_arms(cause, -1, self.follow_up.horizon)

    def summary(self, name: str) -> Scores:
        """The risk; for `rmst`, the time free of the event or, if another competes, the time lost to it."""
        if name != "rmst":
            return self.risk()
        return self.time_lost() if self.competes else _complement(self.time_lost(), self.follow_up.horizon)

    def curve(self, column: int, cause: int | None, times: Floats | None = None) -> Scores:
        """One arm's scores, rows by times: a cause's risk or, for none, survival free of every cause."""
        places = np.searchsorted(self.readings.risks, self.readings.risks if times is None else times)
        scores = self._across_times(column, slice(None) if cause is None else slice(cause, cause + 1), places)
        scores = replace(scores, limits=(0.0, 1.0))
        return _complement(scores, 1.0) if cause is None else scores

    def beside(self) -> dict[str, Scores]:
        """All that the curves and the table of causes show."""
        columns, causes = range(len(self.arms)), list(enumerate(CAUSES)) if self.competes else []
        areas = len(self.readings.risks) + np.arange(len(self.readings.time_lost))
        return (
            {f"survival.{column}": self.curve(column, None, self.shown) for column in columns}
            | {
                f"{name}.{column}": self.curve(column, k, self.shown)
                for k, name in causes
                for column in columns
            }
            | {f"{name}.risk": self.risk(k) for k, name in causes}
            | {f"{name}.time_lost": self.time_lost(k) for k, name in causes}
            | {
                f"areas.{column}": self._across_times(column, slice(1), areas)
                for column in columns
                if len(areas) > 1
            }
        )

    def among_censored(self, summary: str) -> tuple[Floats, Floats]:
        """For each arm, the share who were censored, and the summary that the fits predict for them."""
        times, horizon, shares, predicted = self.readings.risks, self.follow_up.horizon, [], []
        for own, applied in zip(self.arms, self.weights.applied.T, strict=True):
            rows = np.flatnonzero(self.follow_up.censored & (applied > 0))
            curves = np.pad(own.fitted[:, : len(times), rows], ((0, 0), (1, 0), (0, 0)))
            then = curves[
                :, np.searchsorted(times, self.follow_up.time[rows], side="right"), np.arange(len(rows))
            ]
            later = np.maximum(curves[0] - then[0], 0) / np.maximum(1 - then.sum(axis=0), 1e-12)
            value = later[-1] if summary != "rmst" else np.diff(times, prepend=0.0) @ later[:-1]
            shares.append(applied[rows].sum() / applied.sum())
            predicted.append(value @ applied[rows] / max(applied[rows].sum(), 1e-300))
        is_time_free = summary == "rmst" and not self.competes
        return np.array(shares), horizon - np.array(predicted) if is_time_free else np.array(predicted)

    def _across_arms(self, cause: int, reading: int, most: float) -> Scores:
        fitted = np.column_stack([arm.fitted[cause, reading] for arm in self.arms])
        residuals = np.column_stack([arm.residuals[cause, reading] for arm in self.arms])
        return Scores(self.weights, fitted, residuals, (0.0, most))

    def _across_times(self, column: int, causes: slice, readings: Ints) -> Scores:
        arm = self.arms[column]
        parts = ([own[readings] for own in kind[causes]] for kind in (arm.fitted, arm.residuals))
        return Scores(self.weights, *(reduce(np.add, own).T for own in parts))


def _complement(scores: Scores, whole: float) -> Scores:
    return replace(scores, fitted=whole - scores.fitted, residuals=-scores.residuals)
