"""Regimes of treatment over time, who follows them, and the regressions that lead back from a horizon."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from halengine.arrays import Bools, Ints
from halengine.cohort.history import History
from halengine.spec.base import Settings


class Regime(Settings):
    """What to give in each period: an arm, or what a column says."""

    name: str
    arm: int = 0
    sustained: bool = True
    """If not, treatment is left alone after the first period."""
    grace: int = 1
    """The period, counted from 1, in which anyone who has not started `arm` is made to."""
    rule: str | None = None


class Stage(NamedTuple):
    """One regression of the recursion."""

    period: int
    closed: bool
    """If true, it looks from the period's end to the next one's treatment; else to the period's end."""


@dataclass(frozen=True)
class Course:
    """A regime applied to a cohort. Matrices are patients by periods."""

    history: History
    regime: Regime

    @cached_property
    def forced(self) -> Bools:
        """Where the regime decides. Elsewhere treatment is left as it was, and needs no weight."""
        regime, arm = self.regime, self.history.arm
        period = np.arange(arm.shape[1])
        if not regime.sustained:
            return np.broadcast_to(period == 0, arm.shape)
        started = arm == regime.arm
        return (period >= regime.grace - 1) | (np.cumsum(started, axis=1) > started)

    @cached_property
    def wanted(self) -> Ints:
        """The arm that it gives, after the history that was observed."""
        if self.regime.rule is not None:
            return self.history.rule(self.regime.rule)
        return np.where(self.forced, self.regime.arm, self.history.arm)

    @cached_property
    def follows(self) -> Bools:
        """Whether every treatment so far, this period's included, is the regime's."""
        return np.logical_and.accumulate(self.history.arm == self.wanted, axis=1) & self.history.present

    def seen_at(self, target: int) -> Bools:
        """The followers whose outcome in this period is known."""
        return self.follows[:, target] & self.history.gate("measured")[1][:, target]

    def stages(self, target: int) -> list[Stage]:
        """In order of time, less any that would learn nothing: the next one's prediction then serves."""
        history, stages = self.history, []
        for period in range(target):
            if not history.timed and history.is_visit[period]:
                stages.append(Stage(period, closed=False))
            if history.timed or history.varying or self._varies(period + 1):
                stages.append(Stage(period, closed=True))
        return stages

    def trained_on(self, stage: Stage, target: int) -> Bools:
        history, period = self.history, stage.period
        if not stage.closed:
            return self.follows[:, period] & history.retained[:, period]
        reached = history.recorded if period + 1 == target else history.present
        return self.follows[:, period] & reached[:, period + 1]

    def _varies(self, period: int) -> bool:
        """Whether the treatment that it gives in this period is news."""
        if self.regime.rule is not None:
            return True
        changed = self.history.arm[:, period] != self.history.arm[:, period - 1]
        return bool((changed & ~self.forced[:, period] & self.follows[:, period - 1]).any())
