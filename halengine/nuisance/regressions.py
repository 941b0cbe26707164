"""The regressions of a point treatment: the outcome, its being observed, and the arm."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from halengine.arrays import Bools, Floats, Ints, Tables
from halengine.cohort.cohort import Cohort, Population
from halengine.learners.problem import Feature, Loss
from halengine.nuisance.base import Nuisance, Predicted, predictions
from halengine.nuisance.extremes import without_extremes
from halengine.nuisance.precision import at_one_precision
from halengine.nuisance.prognostic import PrognosticScores, averaged
from halengine.nuisance.split_models import SplitModels
from halengine.nuisance.training import Training
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.learners import Hal, Learner

LOSSES: dict[str | None, Loss] = {"binary": "logistic", "count": "poisson"}


class OutcomeRegression(Nuisance):
    """A regression on the arm and the covariates, predicted under each arm."""

    outcome: str
    response: Literal["outcome", "exposure"] = "outcome"
    """For a count, its time at risk may be regressed in its place."""
    scores: PrognosticScores | None = None

    def reads(self) -> Sequence[str]:
        return [
            "external",
            "arm",
            f"outcome.{self.outcome}",
            f"{self.response}.{self.outcome}",
            "probability.",
        ]

    def label(self, cohort: Cohort) -> str:
        return super().label(cohort) + (self.scores.words if self.scores else "")

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {**super().needs(cohort), **(self.scores.needs(self) if self.scores else {})}

    def design(self, cohort: Cohort, inputs: Inputs, arm: Ints) -> tuple[Floats, tuple[Feature, ...]]:
        """Everyone's regressors, had they the given arms."""
        if self.scores is None:
            return with_arms(cohort, arm)
        X, features = with_arms(self.adjusted_for(cohort), arm)
        columns, named = self.scores.columns(cohort, self.outcome, inputs)
        return np.column_stack([X, *columns]), (*features, *named)

    def scenarios(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Floats]]:
        for arm in range(len(cohort.layout.arms)):
            yield str(arm), self.design(cohort, inputs, np.full(len(cohort), arm))[0]

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        own = super().compute(cohort, inputs)
        return averaged(self, cohort, inputs, own) if "plain" in inputs else own

    def relaxes(self, cohort: Cohort) -> bool:
        """Where the weights are fitted too, both fits shrink the same confounders, which leaves bias.

        With known weights there is none, and shrinkage only helps. A fit that is itself inverted into weights
        keeps its penalty.
        """
        weights_known = cohort.known_propensity is not None and not np.isnan(cohort.y(self.outcome)).any()
        return not (weights_known or self.inverted())

    def adjusted_for(self, cohort: Cohort) -> Cohort:
        return cohort.select(["arm"]) if self.scores and self.scores.alone else cohort

    def subject(self, cohort: Cohort) -> str:
        return f"{self.response} {self.outcome}{self.rows_named(cohort)}"

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        y, seen = (
            cohort.frame[f"{self.response}.{self.outcome}"].to_numpy(),
            ~np.isnan(cohort.y(self.outcome)),
        )
        loss = LOSSES.get(
            cohort.outcome(self.outcome).type if self.response == "outcome" else None, "squared"
        )
        return on_rows(*self.design(cohort, inputs, cohort.arm), y, loss, self.training_rows(cohort) & seen)


class Missingness(OutcomeRegression):
    """The chance that the outcome is observed."""

    def subject(self, cohort: Cohort) -> str:
        return f"{self.outcome} observed{self.rows_named(cohort)}"

    def inverted(self) -> tuple[int, ...]:
        return (1,)

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        observed = (~np.isnan(cohort.y(self.outcome))).astype(float)
        return on_rows(
            *self.design(cohort, inputs, cohort.arm), observed, "logistic", self.training_rows(cohort)
        )


class Propensity(Nuisance):
    """The chance of one arm against all the others."""

    arm: int

    def subject(self, cohort: Cohort) -> str:
        return (
            f"propensity {cohort.layout.treatment} = {cohort.layout.arms[self.arm]}{self.rows_named(cohort)}"
        )

    def reads(self) -> Sequence[str]:
        return ["external", "arm"]

    def inverted(self) -> tuple[int, ...]:
        return (0, 1)

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        had = (cohort.arm == self.arm).astype(float)
        return on_rows(
            self._covariates(cohort), cohort.design[1], had, "logistic", self.training_rows(cohort)
        )

    def scenarios(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Floats]]:
        yield str(self.arm), self._covariates(cohort)

    def predicted(self, models: SplitModels, cohort: Cohort, inputs: Inputs) -> Tables:
        tables = super().predicted(models, cohort, inputs)
        if isinstance(self.learner, Hal) and self.learner.adapts:
            tables["row_predictions"] = without_extremes(tables["row_predictions"], str(self.arm))
        return tables

    def _covariates(self, cohort: Cohort) -> Floats:
        """In a single-arm study the arms are sources, which must not be told apart by their rounding."""
        return (
            at_one_precision(cohort.design[0], cohort.arm > 0) if cohort.layout.design else cohort.design[0]
        )


def with_arms(cohort: Cohort, arm: Ints, *, whole: bool = False) -> tuple[Floats, tuple[Feature, ...]]:
    """Unpenalised indicators of the treated arms, then the dense covariates, or the `whole` of them."""
    W, features = cohort.whole_design if whole else cohort.design
    treated = cohort.layout.arms[1:]
    indicators = tuple(Feature(cohort.layout.treatment, label, unpenalized=True) for label in treated)
    return np.column_stack([arm[:, None] == np.arange(1, len(treated) + 1), W]), indicators + features


def on_rows(X: Floats, features: tuple[Feature, ...], y: Floats, loss: Loss, rows: Bools) -> Training:
    if rows.all():
        return Training(X, features, y, loss, np.arange(len(y)))
    return Training(X[rows], features, y[rows], loss, np.flatnonzero(rows))


def propensity_needs(
    cohort: Cohort,
    learner: Learner,
    seed: int,
    population: Population = "primary",
    train_on: Population = "all",
) -> Mapping[str, Step]:
    """The fits behind `read_propensity`: none if it is known, one for two arms, else one for each arm."""
    if cohort.restrict(population).known_propensity is not None:
        return {}
    count = len(cohort.layout.arms)
    return {
        f"propensity.{arm}": Propensity(
            learner=learner, seed=seed, population=population, train_on=train_on, arm=arm
        )
        for arm in ([1] if count == 2 else range(count))
    }


def read_propensity(cohort: Cohort, inputs: Inputs, kind: Predicted = "held_out") -> Floats:
    """The chance of each arm, rows by arms, not truncated."""
    if cohort.known_propensity is not None:
        return cohort.known_propensity
    fitted = [predictions(tables, kind) for name, tables in inputs.items() if name.startswith("propensity.")]
    return as_propensity(fitted)


def as_propensity(fitted: list[Floats]) -> Floats:
    """Chances that add up to 1, from each arm's column, or from the treated arm's if there are two arms."""
    chances = np.maximum(np.hstack([1 - fitted[0], fitted[0]] if len(fitted) == 1 else fitted), 1e-12)
    return chances / chances.sum(axis=1, keepdims=True)


def missingness_needs(cohort: Cohort, outcome: str, learner: Learner, seed: int) -> Mapping[str, Step]:
    """The fit named `observed`, if any outcome is missing."""
    if not np.isnan(cohort.restrict("primary").y(outcome)).any():
        return {}
    return {"observed": Missingness(outcome=outcome, learner=learner, seed=seed)}
