"""A cohort with its nuisance predictions, and the populations over which effects are averaged."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats
from halengine.cohort.cells import level_name
from halengine.cohort.cohort import Cohort
from halengine.inference.estimate import UNBOUNDED, is_assigned_by_cluster
from halengine.nuisance.base import Predicted, predictions, split_count
from halengine.nuisance.regressions import Missingness, OutcomeRegression, propensity_needs, read_propensity
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.analysis import Learners
from halengine.spec.learners import Learner


@dataclass(frozen=True)
class Sample:
    """Matrices are rows by arms, control first."""

    cohort: Cohort
    outcome: str
    expected: Floats
    """The outcome regression under each arm."""
    propensity: Floats
    observance: Floats
    """The chance that the outcome is observed under each arm."""
    bound: float
    """Chances below this are raised to it before they are inverted."""
    splits: tuple["Sample", ...] = ()
    """If the predictions are averages over several splits, the sample as each split has it."""

    @classmethod
    def read(
        cls,
        cohort: Cohort,
        outcome: str,
        inputs: Inputs,
        bound: float | None = None,
        kind: Predicted = "held_out",
    ) -> Self:
        """From the inputs `outcome`, `propensity.*` and `observed`, each of which may be absent."""
        shape = (len(cohort), len(cohort.layout.arms))
        expected, observance = (
            predictions(inputs[name], kind) if name in inputs else np.full(shape, otherwise)
            for name, otherwise in (("outcome", 0.0), ("observed", 1.0))
        )
        if bound is None:
            bound = default_bound(cohort, ~np.isnan(cohort.y(outcome)))
        count = max((split_count(fit) for fit in inputs.values() if "row_predictions" in fit), default=1)
        averaged = range(count) if kind == "held_out" and count > 1 else ()
        splits = tuple(cls.read(cohort, outcome, inputs, bound, split) for split in averaged)
        return cls(
            cohort, outcome, expected, read_propensity(cohort, inputs, kind), observance, bound, splits
        )

    def with_bound(self, bound: float) -> Self:
        return replace(self, bound=bound, splits=tuple(split.with_bound(bound) for split in self.splits))

    @cached_property
    def y(self) -> Floats:
        """The outcome, with zero where it is missing."""
        return np.nan_to_num(self.cohort.y(self.outcome))

    @cached_property
    def seen(self) -> Bools:
        """Whether the row had this arm and its outcome was observed."""
        return seen_under_each_arm(self.cohort, self.outcome)

    @cached_property
    def chance(self) -> Floats:
        """The chance of being seen under each arm."""
        return self.propensity * self.observance

    @cached_property
    def truncated(self) -> Floats:
        if self.cohort.known_propensity is not None:
            return self.propensity * np.maximum(self.observance, self.bound)
        return np.maximum(self.chance, self.bound)

    @property
    def is_binary(self) -> bool:
        return self.cohort.outcome(self.outcome).type == "binary"

    @property
    def limits(self) -> tuple[float, float]:
        return outcome_limits(self.cohort, self.outcome)


@dataclass(frozen=True)
class Target:
    """A population to average over: everyone, a subgroup, or the treated in either."""

    rows: Bools
    arms: tuple[int, ...]
    """The arms whose means are wanted, control first."""
    treated: int | None = None
    """If set, only those of `rows` who had this arm count."""
    subgroup: str | None = None

    def share(self, cohort: Cohort) -> Floats:
        """Each row's part in the average, sampling weight included. It has mean 1."""
        return cohort.weights * self._members(cohort) / self._size(cohort)

    def reach(self, sample: Sample) -> Floats:
        """The weight that a row's residual gets if it is seen under each arm, less its sampling weight."""
        inverse = 1 / sample.truncated[:, self.arms]
        if self.treated is not None:
            inverse[:, 0] *= sample.propensity[:, self.treated]
            inverse[:, 1] = 1 / np.maximum(sample.observance[:, self.treated], sample.bound)
        return inverse * (self.rows / self._size(sample.cohort))[:, None]

    def weights(self, sample: Sample) -> Floats:
        """The weights that turn each arm's observed rows into this population."""
        return self.reach(sample) * sample.seen[:, self.arms] * sample.cohort.weights[:, None]

    @property
    def name(self) -> str:
        """Tells this target from the others of its analysis."""
        return ", ".join(
            filter(None, [self.subgroup, f"treated arm {self.treated}" if self.treated else None])
        )

    def labels(self, cohort: Cohort) -> tuple[str, ...]:
        return tuple(cohort.layout.arms[arm] for arm in self.arms)

    def _members(self, cohort: Cohort) -> Bools:
        return self.rows if self.treated is None else self.rows & (cohort.arm == self.treated)

    def _size(self, cohort: Cohort) -> float:
        return float(cohort.weights @ self._members(cohort)) / len(cohort)


def targets(cohort: Cohort, estimand: str, by: str | None = None) -> list[Target]:
    """One for each subgroup and, for effects on the treated, for each treated arm within it."""
    groups: dict[str | None, Bools] = {None: np.ones(len(cohort), dtype=bool)}
    if by is not None:
        codes, levels = pd.factorize(cohort.covariates[by], sort=True, use_na_sentinel=False)
        groups = {f"{by} = {level_name(level)}": codes == code for code, level in enumerate(levels)}
    arms = tuple(range(len(cohort.layout.arms)))
    if estimand == "att":
        return [Target(rows, (0, arm), arm, name) for name, rows in groups.items() for arm in arms[1:]]
    return [Target(rows, arms, None, name) for name, rows in groups.items()]


def seen_under_each_arm(cohort: Cohort, outcome: str) -> Bools:
    had = cohort.arm[:, None] == np.arange(len(cohort.layout.arms))
    return had & ~np.isnan(cohort.y(outcome))[:, None]


def outcome_limits(cohort: Cohort, name: str) -> tuple[float, float]:
    outcome = cohort.outcome(name)
    return (0.0, 1.0) if outcome.type == "binary" else outcome.bounds or UNBOUNDED


def effective_size(weights: Floats) -> Floats:
    """Kish's number of equally weighted rows with the same precision, for each column."""
    return weights.sum(axis=0) ** 2 / np.maximum((weights**2).sum(axis=0), 1e-300)


def default_bound(cohort: Cohort, observed: Bools | None = None) -> float:
    """The truncation bound of Gruber et al. (2022), kept well below the smallest arm's share."""
    weights = cohort.weights
    by_cluster = cohort.clusters is not None and is_assigned_by_cluster(cohort)
    size = max(float(effective_size(np.bincount(cohort.clusters, weights) if by_cluster else weights)), 3.0)  # type: ignore[arg-type]
    shares = np.bincount(cohort.arm, weights if observed is None else weights * observed) / len(cohort)
    return min(5 / (np.sqrt(size) * np.log(size)), 0.1, shares[shares > 0].min() / 4)


def sample_needs(cohort: Cohort, outcome: str, learners: Learners, seed: int) -> Mapping[str, Step]:
    """The fits behind `Sample.read`."""
    return {
        "outcome": OutcomeRegression(outcome=outcome, learner=learners.outcome, seed=seed),
        **propensity_needs(cohort, learners.propensity, seed),
        **missingness_needs(cohort, outcome, learners.missingness, seed),
    }


def missingness_needs(cohort: Cohort, outcome: str, learner: Learner, seed: int) -> Mapping[str, Step]:
    """The fit behind `Sample.observance`, if any outcome is missing."""
    if not np.isnan(cohort.restrict("primary").y(outcome)).any():
        return {}
    return {"observed": Missingness(outcome=outcome, learner=learner, seed=seed)}
