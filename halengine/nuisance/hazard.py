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
from halengine.cohort.outcomes import COMPETING, EVENT
from halengine.learners.hazards import PERIOD, in_period, rows_at_risk
from halengine.nuisance.base import Nuisance
from halengine.nuisance.regressions import OutcomeRegression
from halengine.nuisance.training import Training
from halengine.pipeline.steps import Inputs
from halengine.spec.analysis import Learners

Cause = Literal["event", "competing", "censoring", "any"]
"""What ends follow-up; `any` is the event or the competing one."""
MOST_PERIODS = 6
CASES_PER_PERIOD = 10
"""With fewer cases than this in all, the hazard is taken to be the same for everyone in an arm."""


@dataclass(frozen=True)
class FollowUp:
    """How long each person was watched, and what ended it before the horizon."""

    time: Floats
    event: Bools
    competing: Bools
    censored: Bools
    horizon: float

    @classmethod
    def of(cls, cohort: Cohort, outcome: str, rows: Bools | slice = slice(None)) -> Self:
        horizon = cohort.outcome(outcome).horizon
        assert horizon is not None
        time, status = cohort.y(outcome)[rows], cohort.frame[f"event.{outcome}"].to_numpy()[rows]
        event, competing = ((status == code) & (time <= horizon) for code in (EVENT, COMPETING))
        return cls(time, event, competing, ~event & ~competing & (time < horizon), horizon)

    def cases(self, cause: Cause) -> Bools:
        if cause == "any":
            return self.event | self.competing
        return {"event": self.event, "competing": self.competing, "censoring": self.censored}[cause]

    def quantiles(self, cause: Cause, count: int) -> Floats:
        """The ends of at most `count` periods that share the cases evenly."""
        times = self.time[self.cases(cause)]
        if len(distinct := np.unique(times)) <= count:
            return distinct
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
        faced = np.searchsorted(means, self.time, side="left" if cause == "censoring" else "right")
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

    def period_ends(self, cohort: Cohort) -> Floats:
        follow_up = FollowUp.of(cohort, self.outcome, self.training_rows(cohort))
        count = np.clip(follow_up.cases(self.cause).sum() // CASES_PER_PERIOD, 1, MOST_PERIODS)
        return np.append(follow_up.quantiles(self.cause, count)[:-1], follow_up.horizon)

    def periods_at_risk(self, cohort: Cohort) -> Ints:
        """For each person that it is trained on."""
        rows = self.training_rows(cohort)
        follow_up = FollowUp.of(cohort, self.outcome, rows)
        return follow_up.grouped(self.cause, self.period_ends(cohort), cohort.weights[rows])[1]

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        rows = self.training_rows(cohort)
        follow_up = FollowUp.of(cohort, self.outcome, rows)
        X, features = self.design(cohort, inputs, cohort.arm)
        member, X, y = rows_at_risk(X[rows], self.periods_at_risk(cohort), follow_up.cases(self.cause))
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

    values: Floats | None = None
    """People by arms by periods. With no fit, everyone's are the same."""
    ends: Floats | None = None

    @classmethod
    def of(cls, cohort: Cohort, chances: Floats, tables: Tables) -> Self:
        """From a `Hazard` step's predictions and its tables."""
        rates = -np.log1p(-np.clip(chances, 1e-5, 1 - 1e-5))
        return cls(
            rates.reshape(len(cohort), len(cohort.layout.arms), -1), tables["row_periods"]["end"].to_numpy()
        )

    @property
    def is_fitted(self) -> bool:
        return self.values is not None

    def at(self, arm: int, times: Floats) -> Sequence[Floats]:
        """Everyone's rate under one arm, in the period of each of `times`; empty if none is fitted."""
        if self.values is None or self.ends is None:
            return [np.empty(0)] * len(times)
        by_period = np.ascontiguousarray(self.values[:, arm].T)
        return [by_period[period] for period in np.searchsorted(self.ends[:-1], times)]


def hazard_needs(
    cohort: Cohort, outcome: str, learners: Learners, seed: int, population: Population = "primary"
) -> Mapping[str, Nuisance]:
    """The fits named `outcome`, `competing` and `censoring`, less any that has too little to learn from."""
    rows = cohort.restrict(population)
    follow_up = FollowUp.of(rows, outcome)
    shared = {"outcome": outcome, "seed": seed, "population": population}
    fits = {
        "outcome": Hazard.model_validate({"cause": "event", "learner": learners.outcome, **shared}),
        "competing": Hazard.model_validate({"cause": "competing", "learner": learners.outcome, **shared}),
        "censoring": Hazard.model_validate({"cause": "censoring", "learner": learners.missingness, **shared}),
    }
    return {
        name: fit
        for name, fit in fits.items()
        if rows.has_covariates and follow_up.cases(fit.cause).sum() >= CASES_PER_PERIOD
    }
