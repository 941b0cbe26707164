"""The backward pass: each stage's predictions are moved until its weighted residuals add up to zero."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from halengine.arrays import Floats
from halengine.estimation.periods.weights import Following, Passage
from halengine.estimation.targeting import Submodel
from halengine.estimation.weights import Predictions
from halengine.nuisance.periods import CAUSES, Cause, causes_of, count_treatments, with_hazards
from halengine.nuisance.regimes import Stage


def stage_name(column: int, target: int, cause: Cause | None, stage: Stage) -> str:
    return f"stage.{column}.{target}.{cause}.{stage.period}.{stage.closed}"


@dataclass(frozen=True)
class Pass:
    """One regime's outcome in one period. The prediction plus the residuals is its influence curve."""

    fitted: Floats
    initial: Floats
    residuals: Floats
    expected: dict[Stage, Floats]
    """The targeted prediction at the start and the end of each period."""


@dataclass(frozen=True)
class Backward:
    following: Following
    target: int
    predicted: Predictions
    """Where a fit is absent, the followers' weighted mean stands in for it."""
    submodel: Submodel | None
    """With none, the predictions stay as they are, which gives the one-step estimator."""

    @cached_property
    def passages(self) -> list[Passage]:
        return list(self.following.passages(self.target))

    @cached_property
    def clever(self) -> dict[Stage, Floats]:
        """The weight of each stage's residual: that after the last gate before it."""
        return {own.stage: own.after for own in self.passages}

    def run(self, cause: Cause | None) -> Pass:
        course = self.following.course
        history, fitted_stages = course.history, course.stages(self.target)
        value = np.nan_to_num(history.y[:, self.target]) * (not history.timed)
        initial, residuals, expected = value, np.zeros(len(value)), {}
        for stage, clever in reversed(self.clever.items()):
            response, guess = value, None
            if history.timed and not stage.closed:
                status = history.y[:, stage.period]
                response = np.where(status == 0, value, status == CAUSES[str(cause)])
                guess = with_hazards(self._hazards(stage.period, clever), str(cause), value)
            elif stage.period == self.target:
                guess = self._under_regime(f"outcome.{self.target}", stage.period, 0)
            elif stage not in fitted_stages:
                expected[stage] = value
                continue
            elif (name := stage_name(self.following.column, self.target, cause, stage)) in self.predicted:
                guess = self.predicted[name][:, 0]
            initial = self._mean(response, clever) if guess is None else guess
            value = expected[stage] = self._targeted(initial, response, clever)
            residuals += clever * (response - value)
        return Pass(value, initial, residuals, expected)

    def unobserved(self, result: Pass) -> tuple[float, float]:
        """The share that would drop out under the regime, and the outcome that the fits predict for them."""
        sampling, lost, total = self.following.weights.cohort.weights, 0.0, 0.0
        history, ended = self.following.course.history, 0.0
        for own in self.passages:
            mass = sampling * own.before * own.staying
            if own.gate != "treatment":
                leaving = mass * (own.after == 0)
                lost += leaving.sum()
                total += float(leaving @ result.expected[own.stage])
            elif history.timed:
                last = (history.y[:, own.period] != 0) | (own.period == self.target)
                ended += (sampling * own.after * own.staying)[last].sum()
            if own.gate == "measured":
                ended += mass[own.after > 0].sum()
        return lost / (lost + ended), total / max(lost, 1e-300)

    def _hazards(self, period: int, clever: Floats) -> dict[str, Floats]:
        history, hazards = self.following.course.history, {}
        for cause in map(str, causes_of(history)):
            fitted = self._under_regime(cause, period, period)
            hazards[cause] = (
                self._mean(history.y[:, period] == CAUSES[cause], clever) if fitted is None else fitted
            )
        return hazards

    def _under_regime(self, name: str, period: int, place: int) -> Floats | None:
        """From a fit that predicts for each treatment in each of its periods."""
        if name not in self.predicted:
            return None
        course = self.following.course
        columns = place * count_treatments(course.history) + course.wanted[:, period]
        return self.predicted[name][np.arange(len(columns)), columns]

    def _mean(self, response: np.ndarray, clever: Floats) -> Floats:
        return np.full(
            len(clever), np.average(response, weights=self.following.weights.cohort.weights * clever)
        )

    def _targeted(self, initial: Floats, response: Floats, clever: Floats) -> Floats:
        if self.submodel is None:
            return initial
        rows, sampling = clever > 0, self.following.weights.cohort.weights
        step = self.submodel.fit(response[rows], initial[rows], (sampling * clever)[rows])
        return self.submodel.move(initial, step)
