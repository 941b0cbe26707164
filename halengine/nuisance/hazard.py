"""Hazards of the event and of censoring, as regressions with a row for each person and period at risk.

The periods are few. They need only say how one person's hazard compares with another's: the targeting
step finds the hazard's level again at the recorded times.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints, Tables
from halengine.cohort.cohort import Cohort, Population
from halengine.learners.fit import fit_learner
from halengine.learners.hazards import PERIOD, in_period, rows_at_risk
from halengine.learners.problem import CrossFit, Problem
from halengine.nuisance.base import Training, predictions
from halengine.nuisance.regressions import OutcomeRegression
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.analysis import Learners
from halengine.spec.learners import Hal, Sklearn

Cause = Literal["event", "censoring"]
MOST_PERIODS = 6
CASES_PER_PERIOD = 10
"""With fewer cases than this in all, the hazard is taken to be the same for everyone in an arm."""


@dataclass(frozen=True)
class FollowUp:
    """How long each person was watched, and what ended it before the horizon."""

    time: Floats
    event: Bools
    censored: Bools
    horizon: float

    @classmethod
    def of(cls, cohort: Cohort, outcome: str, rows: Bools | slice = slice(None)) -> Self:
        horizon = cohort.outcome(outcome).horizon
        assert horizon is not None
        time, status = cohort.y(outcome)[rows], cohort.frame[f"event.{outcome}"].to_numpy()[rows]
        event = (status == 1) & (time <= horizon)
        return cls(time, event, ~event & (time < horizon), horizon)

    def cases(self, cause: Cause) -> Bools:
        return self.event if cause == "event" else self.censored

    def quantiles(self, cause: Cause, count: int) -> Floats:
        """The ends of at most `count` periods that share the cases evenly."""
        times = self.time[self.cases(cause)]
        if len(times) <= count:
            return np.unique(times)
        return np.unique(np.quantile(times, np.arange(1, count + 1) / count, method="inverted_cdf"))

    def grouped(self, cause: Cause, ends: Floats, weights: Floats) -> tuple[Floats, Ints]:
        """Move the cases of each period to their mean time: those times, and how many each person faced.

        Means keep the time lost to events exact. Whoever leaves for the other cause inside a period was at
        risk only if they outlasted its mean, which favours neither way. In a tie the event comes first.
        """
        cases = self.cases(cause)
        times, weights = self.time[cases], weights[cases]
        _, period = np.unique(np.searchsorted(ends, times), return_inverse=True)
        earliest = np.full(period.max(initial=-1) + 1, np.inf)
        np.minimum.at(earliest, period, times)
        # Measured from the earliest, the mean of tied times is that time exactly.
        delay = np.bincount(period, weights * (times - earliest[period]))
        means = earliest + delay / np.maximum(np.bincount(period, weights), np.finfo(float).tiny)
        faced = np.searchsorted(means, self.time, side="right" if cause == "event" else "left")
        faced[cases] = period + 1
        return means, faced


class Hazard(OutcomeRegression):
    """The chance of the event, or of censoring, in each period under each arm."""

    cause: Cause = "event"

    def subject(self, cohort: Cohort) -> str:
        return f"{self.cause} hazard of {self.outcome}{self.rows_named(cohort)}"

    def reads(self) -> Sequence[str]:
        return [*super().reads(), f"event.{self.outcome}"]

    def inverted(self) -> tuple[int, ...]:
        return (0,) if self.cause == "censoring" else ()

    def fit(self, learner: Hal | Sklearn, problem: Problem, cohort: Cohort) -> CrossFit:
        """The censoring hazard is inverted into weights, so like a propensity it keeps its penalty."""
        if self.cause == "censoring":
            return fit_learner(learner, problem, self.seed)
        return super().fit(learner, problem, cohort)

    def period_ends(self, cohort: Cohort) -> Floats:
        follow_up = FollowUp.of(cohort, self.outcome, self.training_rows(cohort))
        count = np.clip(follow_up.cases(self.cause).sum() // CASES_PER_PERIOD, 1, MOST_PERIODS)
        return np.append(follow_up.quantiles(self.cause, count)[:-1], follow_up.horizon)

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        rows = self.training_rows(cohort)
        follow_up = FollowUp.of(cohort, self.outcome, rows)
        _, faced = follow_up.grouped(self.cause, self.period_ends(cohort), cohort.weights[rows])
        X, features = self.design(cohort, inputs, cohort.arm)
        member, X, y = rows_at_risk(X[rows], faced, follow_up.cases(self.cause))
        return Training(X, (*features, PERIOD), y, "logistic", np.flatnonzero(rows)[member])

    def scenarios(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Floats]]:
        periods = len(self.period_ends(cohort))
        for arm, X in super().scenarios(cohort, inputs):
            for period in range(periods):
                yield f"{arm}.{period}", in_period(X, period)

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        # The ends are patients' own times, so they stay in the store.
        ends = pd.DataFrame({"end": self.period_ends(cohort)})
        return {**super().compute(cohort, inputs), "row_periods": ends}


@dataclass(frozen=True)
class Rates:
    """Held-out hazards, summed over each period: minus the log of the chance of getting through it."""

    values: Floats
    """People by arms by periods."""
    ends: Floats

    @classmethod
    def read(cls, cohort: Cohort, tables: Tables | None) -> Self:
        """A `Hazard` step's predictions; with no fit, the same for everyone."""
        shape = (len(cohort), len(cohort.layout.arms), -1)
        if tables is None:
            return cls(np.ones((*shape[:2], 1)), np.array([np.inf]))
        chances = np.clip(predictions(tables), 1e-5, 1 - 1e-5)
        return cls(-np.log1p(-chances).reshape(shape), tables["row_periods"]["end"].to_numpy())

    def at(self, arm: int, times: Floats) -> list[Floats]:
        """Everyone's rate under one arm, in the period that holds each of `times`."""
        by_period = np.ascontiguousarray(self.values[:, arm].T)
        return [by_period[period] for period in np.searchsorted(self.ends[:-1], times)]


def hazard_needs(
    cohort: Cohort, outcome: str, learners: Learners, seed: int, population: Population = "primary"
) -> Mapping[str, Step]:
    """The fits named `outcome` and `censoring`, less any that has too little to learn from."""
    rows = cohort.restrict(population)
    follow_up = FollowUp.of(rows, outcome)
    shared = {"outcome": outcome, "seed": seed, "population": population}
    fits = {
        "outcome": Hazard.model_validate({"cause": "event", "learner": learners.outcome, **shared}),
        "censoring": Hazard.model_validate({"cause": "censoring", "learner": learners.missingness, **shared}),
    }
    return {
        name: fit
        for name, fit in fits.items()
        if len(rows.covariates.columns) and follow_up.cases(fit.cause).sum() >= CASES_PER_PERIOD
    }
