"""The one cross-fitting routine. A subclass says what is regressed on what, and where to predict."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints, Tables
from halengine.cohort.cohort import Cohort, Population
from halengine.errors import InputError, refuse
from halengine.learners.ensemble import ensemble_weights
from halengine.learners.fit import fitter
from halengine.learners.hal import HalFit, fit_hal
from halengine.learners.losses import mean_loss
from halengine.learners.model import Average
from halengine.learners.problem import CrossFit, Problem
from halengine.matrices import Matrix, as_dense
from halengine.nuisance.averaging import FOR_OUTCOMES, FOR_WEIGHTS, split_noise
from halengine.nuisance.donor import Donor
from halengine.nuisance.knots import Knots, read_grid
from halengine.nuisance.sparse import beside_sparse, sparse_features
from halengine.nuisance.split_models import SplitModels, count_splits, in_fewer_splits
from halengine.nuisance.training import Training
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import findings_table, warning
from halengine.spec.learners import Hal, Learner, Sklearn, SuperLearner

Predicted = Literal["held_out", "full"] | int
"""Which of a fit's predictions: a number names the held-out ones of that split alone."""


@dataclass(frozen=True)
class Stack:
    """Several fits of one regression, averaged in the proportions of least held-out loss."""

    shares: Floats
    predictions: pd.DataFrame
    risk: float
    member_risks: list[float]

    @classmethod
    def learn(
        cls,
        members: Sequence[Tables],
        held_out: Sequence[Floats],
        training: Training,
        cohort: Cohort,
        method: Literal["convex", "discrete"],
    ) -> Self:
        """`held_out` has each member's predictions for the training rows."""
        y, weights, columns = training.y, cohort.weights[training.person], np.column_stack(held_out)
        shares = ensemble_weights(columns, y, weights, training.loss, method)
        risk, *member_risks = (mean_loss(y, p, weights, training.loss) for p in (columns @ shares, *held_out))
        splits = min(split_count(member) for member in members)
        aligned = (in_fewer_splits(member["row_predictions"], splits) for member in members)
        mixed = sum(share * table for share, table in zip(shares, aligned, strict=True))
        return cls(shares, mixed, risk, member_risks)


class Nuisance(Step):
    """Gives `row_predictions`: for each scenario, a `held_out.` and a `full.` column.

    Held-out predictions are averaged over as many of the cohort's splits as the fit needs; in each, the row
    was left out of the fit. If there are several, each split's own are kept too.
    """

    stage = "nuisance"

    learner: Learner
    seed: int
    population: Population = "primary"
    """The rows that are predicted, and that may be trained on."""
    train_on: Population = "all"
    """Narrows the training rows within `population`."""
    donor: Donor | None = None
    """Narrows `population` to the study's own rows, then this donor's."""
    sources: tuple[str, ...] = ()
    """Narrows `population` to these sources."""
    half: bool = False
    """Train on the first half of the rows alone."""
    member: int | None = None
    """Set on the steps that fit a super learner's members."""

    @abstractmethod
    def subject(self, cohort: Cohort) -> str:
        """What is regressed, in a few words."""

    @abstractmethod
    def reads(self) -> Sequence[str]:
        """The cohort's columns that it uses, beyond covariates, weights and folds."""

    @abstractmethod
    def training(self, cohort: Cohort, inputs: Inputs) -> Training: ...

    @abstractmethod
    def scenarios(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Floats]]:
        """Named matrices to predict at, each with one row for each person."""

    def inverted(self) -> tuple[int, ...]:
        """The responses, of 0 and 1, whose chances become weights. Such a fit is also made to balance."""
        return ()

    def training_rows(self, cohort: Cohort) -> Bools:
        return cohort.rows_of(self.train_on) & (in_first_half(cohort) if self.half else True)

    def rows_named(self, cohort: Cohort) -> str:
        if self.donor:
            own = "trial + " if cohort.layout.trial else "study + "
            return f" ({own * (self.train_on == 'all')}{self.donor.name})"
        if self.sources:
            return f" ({' + '.join(self.sources)})"
        rows = self.population if self.train_on == "all" else self.train_on
        names = {"primary": " (trial)", "external": " (external)", "all": " (all sources)"}
        return names[rows] * cohort.layout.has_randomised_source + ", first half" * self.half

    def label(self, cohort: Cohort) -> str:
        return self.subject(cohort) + ("" if self.member is None else f", member {self.member + 1}")

    def view(self, cohort: Cohort) -> Cohort:
        cohort = (self.donor.beside_trial(cohort) if self.donor else cohort).of_sources(self.sources)
        return cohort.restrict(self.population).select(["covariate.", "weight", "fold.", *self.reads()])

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        members = self.learner.members if isinstance(self.learner, SuperLearner) else ()
        return {"knots": Knots(population=self.population)} | {
            f"member.{index}": self.model_copy(update={"learner": member, "member": index})
            for index, member in enumerate(members)
        }

    def relaxes(self, cohort: Cohort) -> bool:
        """Whether HAL's selected terms are refitted without their penalty."""
        return False

    def adjusted_for(self, cohort: Cohort) -> Cohort:
        """The cohort with the covariates that it sees."""
        return cohort

    def matrix(self, cohort: Cohort, X: Floats, person: Ints | None = None) -> Matrix:
        """All regressors as the learner takes them, from those of `training` or of a scenario."""
        whole = beside_sparse(self.adjusted_for(cohort), X, person)
        return whole if isinstance(self.learner, Hal) else as_dense(whole)

    def matrices(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Matrix]]:
        return ((name, self.matrix(cohort, X)) for name, X in self.scenarios(cohort, inputs))

    def problem(self, cohort: Cohort, inputs: Inputs, training: Training) -> Problem:
        """With the first split's folds."""
        weights = cohort.weights[training.person] if "weight" in cohort.frame else None
        if training.stands_for is not None:
            weights = cohort.weights[training.person] * training.stands_for
        folds, grid = cohort.folds[0][training.person], read_grid(inputs["knots"])
        X, y = self.matrix(cohort, training.X, training.person), training.y
        features = training.features + sparse_features(self.adjusted_for(cohort))
        return Problem(
            X, features, y, training.loss, folds, weights, training.offset, grid, training.responses
        )

    def predicted(self, models: SplitModels, cohort: Cohort, inputs: Inputs) -> Tables:
        return {"row_predictions": models.table(self.matrices(cohort, inputs))}

    def unless_hal(self, cohort: Cohort, user: str) -> list[str]:
        """The problem, if `user` cannot call `hal_path`."""
        if isinstance(self.learner, Hal):
            return []
        return [f"{user} needs HAL for the {self.subject(cohort)} fit. Remove its learner from `learners`."]

    def hal_path(self, cohort: Cohort, inputs: Inputs) -> HalFit:
        """The lasso fit itself, for methods that walk along its path. No store holds a path."""
        assert isinstance(self.learner, Hal)
        lasso = self.learner.model_copy(update={"relaxed": False})
        return fit_hal(lasso, self.problem(cohort, inputs, self.training(cohort, inputs)))

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        if isinstance(self.learner, SuperLearner):
            tables = self._combine(self.learner, cohort, inputs)
        else:
            try:
                tables = self._cross_fit(self.learner, cohort, inputs)
            except InputError as error:
                if self.member is None:
                    raise
                message = f"The super learner dropped {self.label(cohort)}. {error}"
                return {"findings": findings_table([warning("member_dropped", message)])}
        label = self.label(cohort)
        return {name: t if name.startswith("row_") else t.assign(fit=label) for name, t in tables.items()}

    def _cross_fit(self, learner: Hal | Sklearn, cohort: Cohort, inputs: Inputs) -> Tables:
        training, inverted = self.training(cohort, inputs), self.inverted()
        factors = len(training.y) / np.count_nonzero(np.bincount(training.person))
        adapts = isinstance(learner, Hal) and learner.adapts
        if adapts and self.member is None:
            training = training.thinned(cohort)
        problem, rule = self.problem(cohort, inputs, training), FOR_WEIGHTS if inverted else FOR_OUTCOMES
        fit_split, relaxes = fitter(learner, problem, self.seed), self.relaxes(cohort)
        models: list[Average | CrossFit] = []
        tables: Tables = {}
        fitted, work = [], 0.0
        for folds in (split[training.person] for split in cohort.folds):
            fit = fit_split(folds)
            if relaxes and isinstance(fit, HalFit) and not fit.settings.has_own_penalty:
                fit = fit.relaxed()
            tables, work = tables or fit.tables(), work + fit.work
            models.append(fit.steadied() if isinstance(fit, HalFit) else fit)
            del fit  # Its path is large, and the next split makes another.
            fitted.append(models[-1].predict(problem.X, folds))
            noise = split_noise(fitted, problem, inverted, factors)
            if cohort.layout.repeats is None and rule.is_met(noise, len(models), work):
                break
        del fit_split
        ensemble = SplitModels(models, cohort.folds[: len(models)])
        if inverted and adapts and isinstance(learner, Hal) and not learner.monotone:
            ensemble = ensemble.balanced(problem, np.mean(fitted, axis=0), inverted, factors)
        tables["fits"] = tables["fits"].assign(splits=len(models))
        tables |= self.predicted(ensemble, cohort, inputs)
        if self.member is not None:
            tables["row_training"] = pd.DataFrame({"held_out": np.mean(fitted, axis=0)})
        return tables

    def _combine(self, ensemble: SuperLearner, cohort: Cohort, inputs: Inputs) -> Tables:
        members = [inputs[f"member.{index}"] for index in range(len(ensemble.members))]
        if not any("fits" in member for member in members):
            refuse([member["findings"]["message"].iloc[0] for member in members])
        members = [member for member in members if "fits" in member]
        held_out = [member["row_training"]["held_out"].to_numpy() for member in members]
        stack = Stack.learn(members, held_out, self.training(cohort, inputs), cohort, ensemble.method)
        listed = pd.concat([member["fits"][["fit", "learner", "cv_risk"]] for member in members])
        return {
            "row_predictions": stack.predictions,
            "fits": pd.DataFrame(
                {"learner": ["super learner"], "cv_risk": stack.risk, "converged": True}
            ).assign(splits=min(map(split_count, members))),
            "ensemble": listed.rename(columns={"fit": "member"})
            .assign(weight=stack.shares)
            .reset_index(drop=True),
        }


def in_first_half(cohort: Cohort) -> Bools:
    """Every other fold, so that the halves share the folds' stratification and keep clusters whole."""
    return cohort.folds[0] % 2 == 0


def predictions(tables: Tables, kind: Predicted = "held_out") -> Floats:
    """A nuisance step's predictions, rows by scenarios. Past its last split, they start again."""
    if isinstance(kind, int):
        kind = kind % count if (count := split_count(tables)) > 1 else "held_out"
    table, prefix = tables["row_predictions"], f"split.{kind}." if isinstance(kind, int) else f"{kind}."
    return np.column_stack([table[name].to_numpy() for name in table.columns if name.startswith(prefix)])


def split_count(tables: Tables) -> int:
    """How many splits a nuisance step averaged."""
    return count_splits(tables["row_predictions"])
