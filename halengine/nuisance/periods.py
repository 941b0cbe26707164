"""The regressions of treatment over time.

The recursion regresses one fit's predictions on an earlier history. Were those the held-out predictions, a
row's outcome would reach its own: it helps to fit the other folds' predictions, on which its fit then trains.
So each of these fits also gives `row_lanes`, every row's prediction from each fold's fit, and the next fit
trains each fold on that fold's own.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints, Tables
from halengine.cohort.cohort import Cohort
from halengine.cohort.history import Gate, History
from halengine.cohort.outcomes import COMPETING, EVENT
from halengine.learners.problem import Feature, Loss, Problem
from halengine.nuisance.base import Nuisance
from halengine.nuisance.prognostic import PrognosticScores
from halengine.nuisance.regimes import Course, Regime, Stage
from halengine.nuisance.split_models import SplitModels
from halengine.nuisance.training import Training
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.learners import Learner, Sklearn, SuperLearner

FEWEST_CASES = 10
"""With fewer cases, or fewer rows of the recursion, than this, a regression is the mean alone."""
MEAN = Sklearn(name="mean")
CAUSES = {"event": EVENT, "competing": COMPETING}
GATE_NAMES = {
    "stays": "stays in the study",
    "attends": "attends the next visit",
    "retained": "is measured again",
    "measured": "is measured at this visit",
}

Cause = Literal["event", "competing"]
Design = tuple[Floats, tuple[Feature, ...]]


class OnHistory(Nuisance):
    outcome: str
    lags: int
    """How many earlier periods' covariates it sees."""
    relaxed: bool = False
    """Whether HAL's terms are refitted without their penalty, as they are where weights are fitted too."""
    scores: PrognosticScores | None = None
    regressed: ClassVar[bool] = True
    """Whether another fit may regress its predictions."""

    def history(self, cohort: Cohort) -> History:
        return History(cohort, self.outcome)

    def reads(self) -> Sequence[str]:
        return [
            "arm",
            "probability.",
            "period.",
            f"outcome.{self.outcome}",
            f"event.{self.outcome}",
            f"visit.{self.outcome}.",
        ]

    def label(self, cohort: Cohort) -> str:
        return super().label(cohort) + (self.scores.words if self.scores else "")

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {**super().needs(cohort), **(self.scores.donors_fits if self.scores else {})}

    def with_scores(
        self, cohort: Cohort, inputs: Inputs, design: Design, patient: Ints | slice = slice(None)
    ) -> Design:
        """These patients' regressors, and then what any external sources predict for them at baseline."""
        if self.scores is None:
            return design
        columns, named = self.scores.columns(cohort, self.outcome, inputs)
        return np.column_stack([design[0], *(own[patient] for own in columns)]), (*design[1], *named)

    def problem(self, cohort: Cohort, inputs: Inputs, training: Training) -> Problem:
        """A time-varying covariate's first values do not say where its later knots should go."""
        problem, names = super().problem(cohort, inputs, training), self.history(cohort).varying
        moving = {own.name for own in training.features if own.covariate.removesuffix(" (missing)") in names}
        return replace(problem, grid={k: v for k, v in (problem.grid or {}).items() if k not in moving})

    def at(
        self, history: History, period: int, arm: Ints | None, span: range, *, closed: bool = False
    ) -> Design:
        """Everyone's regressors in one period."""
        everyone, periods = np.arange(len(history.cohort)), np.full(len(history.cohort), period)
        return history.design(everyone, periods, arm, span, self.lags, closed=closed)

    def relaxes(self, cohort: Cohort) -> bool:
        return self.relaxed

    def predicted(self, models: SplitModels, cohort: Cohort, inputs: Inputs) -> Tables:
        if not self.regressed:
            return super().predicted(models, cohort, inputs)
        model, folds, lanes = models.models[0], range(cohort.folds[0].max() + 1), dict[str, Floats]()
        for name, X in self.matrices(cohort, inputs):
            lanes |= {f"{name}.{fold}": model.predict(X, np.full(len(cohort), fold)) for fold in folds}
            lanes[f"{name}.full"] = model.predict(X)
        return super().predicted(models, cohort, inputs) | {"row_lanes": pd.DataFrame(lanes)}

    def _combine(self, ensemble: SuperLearner, cohort: Cohort, inputs: Inputs) -> Tables:
        tables = super()._combine(ensemble, cohort, inputs)
        if not self.regressed:
            return tables
        members = [inputs[f"member.{index}"] for index in range(len(ensemble.members))]
        lanes = [member["row_lanes"] for member in members if "fits" in member]
        shared = zip(tables["ensemble"]["weight"], lanes, strict=True)
        return tables | {"row_lanes": sum(share * own for share, own in shared)}

    def loss(self, cohort: Cohort) -> Loss:
        return "squared" if cohort.outcome(self.outcome).type == "continuous" else "logistic"


class Passing(OnHistory):
    """The chance of keeping an arm, or of passing a gate, pooled over the periods in which some did not."""

    gate: Gate | int
    """A number is the arm that is kept."""
    either_way: bool = False
    """The chance of not passing becomes a weight too."""
    regressed = False

    def subject(self, cohort: Cohort) -> str:
        if isinstance(self.gate, str):
            return f"{GATE_NAMES[self.gate]}, for {self.outcome}"
        return f"keeps {cohort.layout.treatment} = {cohort.layout.arms[self.gate]}, for {self.outcome}"

    def inverted(self) -> tuple[int, ...]:
        return (0, 1) if self.either_way else (1,)

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        history = self.history(cohort)
        faced, passed = facing(history, self.gate)
        periods = uncertain_periods(history, self.gate)
        patient, period = np.nonzero(faced & np.isin(np.arange(faced.shape[1]), periods))
        arm = history.arm[patient, period] if isinstance(self.gate, str) else None
        X, features = history.design(patient, period, arm, _span(periods), self.lags, closed=self._closed)
        return Training(X, features, passed[patient, period].astype(float), "logistic", patient)

    def scenarios(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Floats]]:
        history = self.history(cohort)
        periods = uncertain_periods(history, self.gate)
        for period in periods:
            arm = history.arm[:, period] if isinstance(self.gate, str) else None
            yield str(period), self.at(history, period, arm, _span(periods), closed=self._closed)[0]

    @property
    def _closed(self) -> bool:
        return self.gate in ("stays", "attends")


class PeriodOutcome(OnHistory):
    """A period's own outcome under each arm: a hazard pooled over the periods, or the mean at one visit."""

    cause: Cause | None = None
    visit: int | None = None

    def subject(self, cohort: Cohort) -> str:
        if self.visit is None:
            return f"{self.cause} hazard of {self.outcome}"
        return f"outcome {self.outcome} in period {cohort.layout.periods[self.visit]:g}"

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        history, span = self.history(cohort), self._span(cohort)
        patient, period = np.nonzero(history.gate("measured")[1] & np.isin(range(history.horizon + 1), span))
        design = history.design(patient, period, history.arm[patient, period], span, self.lags)
        X, features = self.with_scores(cohort, inputs, design, patient)
        y = history.y[patient, period]
        y = y if self.cause is None else (y == CAUSES[self.cause]) * 1.0
        return Training(X, features, y, self.loss(cohort), patient)

    def scenarios(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Floats]]:
        history, span = self.history(cohort), self._span(cohort)
        for period in span:
            for arm in range(count_treatments(history)):
                design = self.at(history, period, np.full(len(cohort), arm), span)
                yield f"{period}.{arm}", self.with_scores(cohort, inputs, design)[0]

    def _span(self, cohort: Cohort) -> range:
        return range(self.history(cohort).horizon + 1) if self.visit is None else _span([self.visit])


class Continuation(OnHistory):
    """One stage of the recursion: the outcome at `target`, were the regime kept from here on.

    It is fitted among the regime's followers, on one split. For a time to event it is the risk of those who
    end this period with no event: the period's own hazard is fitted apart, on those who drop out too.
    """

    regime: Regime
    target: int
    cause: Cause | None = None
    period: int
    closed: bool
    declared: Learner
    """The analysis's learner, which the fits that it needs start from."""

    def subject(self, cohort: Cohort) -> str:
        periods, what = cohort.layout.periods, f"competing with {self.outcome}"
        return (
            f"{what if self.cause == 'competing' else self.outcome} at {periods[self.target]:g} under "
            f"{self.regime.name}{'' if self.regime.sustained else ' at first'}, from the "
            f"{'end' if self.closed else 'start'} of {periods[self.period]:g}"
        )

    def view(self, cohort: Cohort) -> Cohort:
        view = super().view(cohort)
        return view.select([name for name in view.frame if name == "fold.0" or not name.startswith("fold.")])

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        course = self._course(cohort.restrict("primary"))
        recursion = Recursion(course.history, self.declared, self.seed, self.lags, self.relaxed, self.scores)
        later = [own for own in course.stages(self.target) if own > (self.period, self.closed)]
        following = {"next": recursion.stage(course, self.target, self.cause, later[0])} if later else {}
        own = recursion.outcomes(self.target) if self.cause or not later else {}
        return {**super().needs(cohort), **following, **own}

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        course = self._course(cohort)
        rows = np.flatnonzero(course.trained_on(Stage(self.period, self.closed), self.target))
        (X, features), responses = self._design(cohort, inputs), self._responses(course, inputs)[rows]
        own = responses[np.arange(len(rows)), cohort.folds[0][rows]]
        return Training(X[rows], features, own, self.loss(cohort), rows, responses=responses)

    def scenarios(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Floats]]:
        yield "value", self._design(cohort, inputs)[0]

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        """There are too many of these fits for each to list its terms."""
        tables = super().compute(cohort, inputs)
        return {name: own for name, own in tables.items() if name not in ("terms", "cv_curve", "importance")}

    def _course(self, cohort: Cohort) -> Course:
        return Course(self.history(cohort), self.regime)

    def _design(self, cohort: Cohort, inputs: Inputs) -> Design:
        course, span = self._course(cohort), _span([self.period])
        design = self.at(course.history, self.period, course.wanted[:, self.period], span, closed=self.closed)
        return self.with_scores(cohort, inputs, design)

    def _responses(self, course: Course, inputs: Inputs) -> Floats:
        """Patients by lanes."""
        later = inputs["next"]["row_lanes"].to_numpy() if "next" in inputs else None
        if self.cause is None:
            return _lanes(inputs[f"outcome.{self.target}"], course, self.target) if later is None else later
        hazards = {name: _lanes(inputs[name], course, self.period + 1) for name in CAUSES if name in inputs}
        return with_hazards(hazards, self.cause, 0.0 if later is None else later)


class Recursion:
    """Makes the steps of the outcome's regressions."""

    def __init__(
        self,
        history: History,
        learner: Learner,
        seed: int,
        lags: int,
        relaxed: bool,
        scores: PrognosticScores | None = None,
    ) -> None:
        self._history, self._learner = history, learner
        self._shared = {"outcome": history.outcome, "seed": seed, "lags": lags, "relaxed": relaxed}
        self._shared |= {"scores": scores}

    def outcomes(self, target: int) -> dict[str, Step]:
        """The hazards by their causes, or the fit named `outcome.<target>`."""
        history = self._history
        if not history.timed:
            seen = ~np.isnan(history.y[:, target])
            return {f"outcome.{target}": self._step(PeriodOutcome, seen[:, None], visit=target)}
        return {
            cause: self._step(PeriodOutcome, history.y == CAUSES[cause], cause=cause)
            for cause in causes_of(history)
            if cause
        }

    def stage(self, course: Course, target: int, cause: Cause | None, stage: Stage) -> Step:
        keys = {"regime": course.regime, "target": target, "cause": cause, "declared": self._learner}
        return self._step(Continuation, course.trained_on(stage, target)[:, None], **keys, **stage._asdict())

    def _step(self, kind: type[Step], cases: Bools, **keys: object) -> Step:
        learner = learner_for(self._history.cohort, self._learner, cases)
        return kind.model_validate({"learner": learner, **self._shared, **keys})


def learner_for(cohort: Cohort, learner: Learner, cases: Bools) -> Learner:
    """The mean, where the cases, marked by patient and period, are too few for anything else."""
    rows = cases.any(axis=1)
    is_enough = cases.sum() >= FEWEST_CASES and all(np.ptp(folds[rows]) > 0 for folds in cohort.folds)
    return learner if is_enough else MEAN


def causes_of(history: History) -> list[Cause | None]:
    if not history.timed:
        return [None]
    return ["event", "competing"] if history.cohort.outcome(history.outcome).competing else ["event"]


def with_hazards(hazards: Mapping[str, Floats], cause: str, later: Floats | float) -> Floats:
    """The risk of a cause from a period's start, given the risk from its end."""
    ending = np.sum(list(hazards.values()), axis=0)
    return np.clip(hazards[cause] / np.maximum(ending, 1) + np.maximum(1 - ending, 0) * later, 0, 1)


def facing(history: History, gate: Gate | int) -> tuple[Bools, Bools]:
    return history.gate(gate) if isinstance(gate, str) else history.keeping(gate)


def uncertain_periods(history: History, gate: Gate | int) -> list[int]:
    """Those in which anyone failed. In the others, as between visits, the chance of passing is 1."""
    faced, passed = facing(history, gate)
    return np.flatnonzero((faced & ~passed).any(axis=0)).tolist()


def count_treatments(history: History) -> int:
    """The arms, and any other treatment as one more."""
    return max(len(history.cohort.layout.arms), int(history.arm.max()) + 1)


def _lanes(tables: Tables, course: Course, period: int) -> Floats:
    """A `PeriodOutcome`'s predictions in one period under the regime: patients by lanes."""
    table, wanted = tables["row_lanes"], course.wanted[:, period]
    values = table[[name for name in table.columns if name.startswith(f"{period}.")]].to_numpy()
    return values.reshape(len(wanted), count_treatments(course.history), -1)[np.arange(len(wanted)), wanted]


def _span(periods: Sequence[int]) -> range:
    return range(periods[0], periods[-1] + 1)
