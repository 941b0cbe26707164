"""What is known of each patient in each period, for one outcome.

A period runs: covariates, treatment, outcome, dropout. Matrices are patients by periods, up to the horizon.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cohort import Cohort
from halengine.cohort.outcomes import CENSORED
from halengine.learners.problem import Feature

PERIOD = Feature("(period)", unpenalized=True)

Gate = Literal["stays", "attends", "retained", "measured"]
"""Something that must happen for an outcome to be seen: see `History.gate`."""
Column = tuple[Feature, np.ndarray]


@dataclass(frozen=True)
class History:
    cohort: Cohort
    outcome: str

    @classmethod
    def of_study(cls, cohort: Cohort, outcome: str) -> Self:
        """Without any external rows."""
        return cls(cohort.restrict("primary"), outcome)

    @cached_property
    def periods(self) -> Floats:
        values = np.array(self.cohort.layout.periods)
        return values[values <= float(self.cohort.outcome(self.outcome).horizon or 0)]

    @property
    def horizon(self) -> int:
        return len(self.periods) - 1

    @cached_property
    def timed(self) -> bool:
        return self.cohort.outcome(self.outcome).type == "time_to_event"

    @cached_property
    def varying(self) -> list[str]:
        prefix = "period.0.covariate."
        return [name.removeprefix(prefix) for name in self.cohort.frame.columns if name.startswith(prefix)]

    @cached_property
    def arm(self) -> Ints:
        """Where there is no row, the last treatment is taken to go on."""
        return _carried(self._arm, self._arm >= 0)

    def rule(self, column: str) -> Ints:
        return _carried(self._matrix("period", f".rule.{column}"), self._arm >= 0)

    @cached_property
    def y(self) -> Floats:
        """The measured outcome, with its gaps; or how the period ended, where 0 is with no event."""
        if not self.timed:
            return self._matrix(f"visit.{self.outcome}")
        status = self.cohort.frame[f"event.{self.outcome}"].to_numpy()
        return (self.cohort.y(self.outcome)[:, None] == self.periods) * status[:, None]

    @cached_property
    def is_visit(self) -> Bools:
        """For each period, whether the outcome was taken."""
        return np.asarray(~np.isnan(self.y).all(axis=0))

    @cached_property
    def retained(self) -> Bools:
        """Whether the patient has not yet missed a visit for good."""
        lost = self.is_visit & (self._arm >= 0) & ~_now_or_later(~np.isnan(self.y))
        return ~np.logical_or.accumulate(lost, axis=1)

    @cached_property
    def present(self) -> Bools:
        """Whether the patient is in the study as the period starts, if perhaps without a row."""
        if self.timed:
            return self.periods <= self.cohort.y(self.outcome)[:, None]
        return _now_or_later((self._arm >= 0) & _shifted(self.retained, True))

    @cached_property
    def recorded(self) -> Bools:
        return self.present & (self._arm >= 0)

    def gate(self, name: Gate) -> tuple[Bools, Bools]:
        """Who faces it in each period, and who gets through.

        | Gate | Faced by | Passed by those who |
        |---|---|---|
        | `retained` | Those with a row | Have this outcome or a later one |
        | `measured` | The retained | Have this outcome |
        | `stays` | Those with a row, any outcome that was due, and no event | Have a later row |
        | `attends` | Those who stay | Have the next row |
        """
        if name == "retained":
            return self.recorded, self.recorded & self.retained
        if name == "measured":
            faced = self.recorded & self.retained & self.is_visit
            return faced, faced & ~np.isnan(self.y)
        stays = _shifted(self.present[:, ::-1], False)[:, ::-1]
        if name == "attends":
            return stays, _shifted(self.recorded[:, ::-1], False)[:, ::-1]
        ends_well = self.y == CENSORED if self.timed else ~np.isnan(self.y) | ~self.is_visit
        faced = self.recorded & ends_well & (np.arange(len(self.periods)) < self.horizon)
        return faced, faced & stays

    def keeping(self, arm: int) -> tuple[Bools, Bools]:
        """Who comes to each period from this arm, and who keeps it."""
        faced = self.recorded & _shifted(self.arm == arm, False)
        return faced, faced & (self.arm == arm)

    def design(
        self, patient: Ints, period: Ints, arm: Ints | None, span: range, lags: int, *, closed: bool = False
    ) -> tuple[Floats, tuple[Feature, ...]]:
        """The regressors of these patients in these periods, for a fit that covers the periods in `span`.

        They hold the period's treatment if `arm` is given, and its outcome if the period is `closed`.
        """
        W, fixed = self.cohort.design
        leading = [] if arm is None else list(self._indicators(self.cohort.layout.treatment, arm, free=True))
        rest = [(PERIOD, period * 1.0)] if len(span) > 1 else []
        if span[-1] > 0:
            first = {*self.varying, *(f"{name} (missing)" for name in self.varying)}
            fixed = tuple(_renamed(own, "at first") if own.covariate in first else own for own in fixed)
            rest += self._past_treatment(patient, period, span[-1])
        for lag in range(min(lags + 1, span[-1])):
            then = np.maximum(period - lag, 0)
            rest += [(_lagged(feature, lag), values[patient, then]) for feature, values in self.covariates]
        if not self.timed:
            rest += self._past_outcomes(patient, period - (not closed), span[-1] - (not closed), lags)
        X = np.empty((len(patient), len(leading) + len(fixed) + len(rest)), order="F")
        for j, values in enumerate(
            [*(v for _, v in leading), *(w[patient] for w in W.T), *(v for _, v in rest)]
        ):
            X[:, j] = values
        return X, (*(own for own, _ in leading), *fixed, *(own for own, _ in rest))

    @cached_property
    def covariates(self) -> list[Column]:
        """The time-varying ones as numbers. A gap takes the last value, and is flagged."""
        columns: list[Column] = []
        for name in self.varying:
            own = [self.cohort.frame[f"period.{t}.covariate.{name}"] for t in range(len(self.periods))]
            if isinstance(own[0].dtype, pd.CategoricalDtype):
                codes, levels = np.column_stack([own.cat.codes for own in own]), own[0].cat.categories
                known = codes >= 0
                codes, shown = _carried(codes, known), list(enumerate(levels))[len(levels) <= 2 :]
                columns += [(Feature(name, str(level)), codes == code) for code, level in shown]
            else:
                values = np.column_stack(own)
                known = ~np.isnan(values)
                columns.append((Feature(name), _filled(values)))
            if (gaps := self.recorded & ~known).any():
                columns.append((Feature(f"{name} (missing)"), gaps))
        return columns

    @cached_property
    def latest_outcome(self) -> Floats:
        return _filled(self.y)

    @cached_property
    def _arm(self) -> Ints:
        return self._matrix("period", ".arm")

    def _matrix(self, prefix: str, suffix: str = "") -> np.ndarray:
        frame = self.cohort.frame
        return np.column_stack([frame[f"{prefix}.{t}{suffix}"] for t in range(len(self.periods))])

    def _indicators(self, name: str, arm: Ints, *, free: bool = False) -> Iterator[Column]:
        labels = [*self.cohort.layout.arms, "(other)"]
        for code in range(1, max(len(labels) - 1, self.arm.max() + 1)):
            yield Feature(name, labels[code], unpenalized=free), (arm == code) * 1.0

    def _past_treatment(self, patient: Ints, period: Ints, latest: int) -> Iterator[Column]:
        name, earlier = self.cohort.layout.treatment, _shifted(self.arm, -1)
        yield from self._indicators(f"{name}, 1 back", earlier[patient, period])
        if latest > 1:
            yield from self._indicators(f"{name}, at first", np.where(period > 0, self.arm[patient, 0], -1))
            for feature, taken in self._indicators(f"{name}, periods so far", earlier):
                yield feature, np.cumsum(taken, axis=1)[patient, period]

    def _past_outcomes(self, patient: Ints, last: Ints, latest: int, lags: int) -> Iterator[Column]:
        """Up to the periods `last`, of which the greatest is `latest`; -1 is before the first."""
        if not self.is_visit[: latest + 1].any():
            return
        name, seen, values = f"{self.outcome}, latest", ~np.isnan(self.y), self.latest_outcome
        typical = _typical(self.y)

        def at(matrix: np.ndarray, period: Ints, otherwise: float) -> Floats:
            return np.where(period >= 0, matrix[patient, np.maximum(period, 0)], otherwise)

        visits = np.flatnonzero(self.is_visit)
        place = np.searchsorted(visits, last, side="right") - 1
        for lag in range(min(lags + 1, int(np.sum(visits <= latest)))):
            then = np.where(place >= lag, visits[np.maximum(place - lag, 0)], -1)
            yield _lagged(Feature(name), lag), at(values, then, typical)
        if np.sum(visits <= latest) > lags + 1:
            counts = np.cumsum(seen, axis=1)
            means = np.where(counts, np.nancumsum(self.y, axis=1) / np.maximum(counts, 1), typical)
            yield Feature(f"{self.outcome}, mean so far"), at(means, last, typical)
        if (missed := self.present & self.retained & self.is_visit & ~seen)[:, : latest + 1].any():
            yield Feature(f"{name} (missing)"), at(missed, last, 0.0)


def _renamed(feature: Feature, when: str) -> Feature:
    return replace(feature, covariate=f"{feature.covariate}, {when}")


def _lagged(feature: Feature, lag: int) -> Feature:
    return _renamed(feature, f"{lag} back") if lag else feature


def _shifted(matrix: np.ndarray, first: float) -> np.ndarray:
    """Each period holds the one before."""
    return np.column_stack([np.full(len(matrix), first), matrix[:, :-1]])


def _now_or_later(marked: Bools) -> Bools:
    return np.logical_or.accumulate(marked[:, ::-1], axis=1)[:, ::-1]


def _carried(matrix: np.ndarray, known: Bools) -> np.ndarray:
    """The last known value in place of each other. Before any, the first period's."""
    latest = np.maximum.accumulate(known * np.arange(matrix.shape[1]), axis=1)
    return np.take_along_axis(matrix, latest, axis=1)


def _filled(values: Floats) -> Floats:
    return np.nan_to_num(_carried(values, ~np.isnan(values)), nan=_typical(values))


def _typical(values: Floats) -> float:
    """The median in the first period that has any value."""
    taken = (column[~np.isnan(column)] for column in values.T)
    return next((float(np.median(column)) for column in taken if len(column)), 0.0)
