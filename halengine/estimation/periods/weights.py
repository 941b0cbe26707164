"""The weights of a regime's followers, which multiply at each point where someone could have left it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, get_args

import numpy as np

from halengine.arrays import Bools, Floats
from halengine.cohort.history import Gate, History
from halengine.cohort.outcomes import CENSORED
from halengine.estimation.weights import Predictions, Weights
from halengine.nuisance.periods import uncertain_periods
from halengine.nuisance.regimes import Course, Stage

GATES: tuple[Gate, ...] = get_args(Gate)


@dataclass(frozen=True)
class Passage:
    """One such point. Weights are clever covariates, and are zero for anyone who is not there."""

    period: int
    gate: Gate | Literal["treatment"]
    before: Floats
    after: Floats
    shortfall: float
    """The share of the population for which truncated weights have by now failed to stand."""
    staying: Floats
    """Each one's chance of not having dropped out before it."""

    @property
    def stage(self) -> Stage:
        """The regression that comes next."""
        return Stage(self.period, closed=self.gate in ("stays", "attends"))


@dataclass(frozen=True)
class Following:
    """One regime's weights within one group."""

    course: Course
    weights: Weights
    """Those of the first period."""
    column: int
    predicted: Predictions | None
    """With none, everyone's chance at a gate is the share that passed it."""

    def passages(self, target: int) -> Iterator[Passage]:
        """On the way to the outcome in the period `target`."""
        weights, sampling = self.weights, self.weights.cohort.weights
        everyone, rows = np.arange(len(sampling)), weights.seen[:, self.column]
        clever, entrants = weights.while_followed(self.column, everyone), weights.share / sampling
        chance, staying, average = np.ones(len(rows)), np.ones(len(rows)), 1.0
        shortfall = float(np.mean(weights.share * weights.shortfall[:, self.column]))
        current = clever(chance, average) * rows
        yield Passage(0, "treatment", entrants, current, shortfall, staying)
        for period, gate, faced, passed in self._gates(target):
            before = current * faced
            share = float((sampling * before) @ passed) / max(float(sampling @ before), 1e-300)
            own = np.full(len(rows), share) if self.predicted is None else self._chances[gate][:, period]
            chance, average, rows = chance * own, average * share, rows & passed
            if_passed = clever(chance, average)
            shortfall += float(np.mean(sampling * (before - if_passed * own * (before > 0))))
            current = if_passed * rows
            yield Passage(period, gate, before, current, shortfall, staying)
            staying = staying if gate == "treatment" else staying * own

    def _gates(self, target: int) -> Iterator[tuple[int, Gate | Literal["treatment"], Bools, Bools]]:
        """Each with who comes to it, and who goes on."""
        history = self.course.history
        for period in range(target + 1):
            if period:
                yield period, "treatment", history.present[:, period], self.course.follows[:, period]
            gates: list[Gate] = [] if history.timed else ["retained"]
            gates += ["stays"] if period < target else [] if history.timed else ["measured"]
            gates += ["attends"] if period + 1 == target and not history.timed else []
            for gate in gates:
                comes = history.present[:, period]
                if history.timed:
                    comes = comes & (history.y[:, period] == CENSORED)
                yield period, gate, comes, comes & ~self._failed[gate][:, period]

    @cached_property
    def _failed(self) -> dict[Gate, Bools]:
        return {gate: np.not_equal(*self.course.history.gate(gate)) for gate in GATES}

    @cached_property
    def _chances(self) -> dict[str, Floats]:
        history, course = self.course.history, self.course
        chances: dict[str, Floats] = {gate: self._fitted(history, gate) for gate in GATES}
        keeps = np.ones(history.arm.shape)
        for arm in range(len(history.cohort.layout.arms)):
            keeps = np.where(history.keeping(arm)[0], self._fitted(history, arm), keeps)
        changes = course.wanted != np.roll(history.arm, 1, axis=1)
        return chances | {"treatment": np.where(course.forced, np.where(changes, 1 - keeps, keeps), 1.0)}

    def _fitted(self, history: History, gate: Gate | int) -> Floats:
        chances = np.ones(history.arm.shape)
        if self.predicted and (name := f"passing.{gate}") in self.predicted:
            chances[:, uncertain_periods(history, gate)] = self.predicted[name]
        return chances if isinstance(gate, int) else np.where(history.gate(gate)[0], chances, 1.0)
