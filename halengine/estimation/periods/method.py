"""An estimator carried over time, to compare regimes in place of arms."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from halengine.cohort.cohort import Cohort
from halengine.estimation.methods.method import Method
from halengine.estimation.part import Answer
from halengine.estimation.periods.adherence import Adherence
from halengine.estimation.sample import Result, Sample
from halengine.estimation.targeting import Update
from halengine.estimation.weights import Chances, Group, in_each_arm
from halengine.nuisance.periods import FEWEST_CASES
from halengine.pipeline.steps import Inputs, Step

if TYPE_CHECKING:
    from halengine.estimation.analysis import Analysis


@dataclass(frozen=True)
class RegimeGroup(Group):
    """Its `arms` are places among the regimes."""

    regimes: tuple[str, ...] = ()

    def labels(self, cohort: Cohort) -> tuple[str, ...]:
        return self.regimes


class RegimeSample(Sample):
    @cached_property
    def chances(self) -> Chances:
        """Of following each regime in the first period."""
        assert self.analysis.regimes
        cohort, courses = self.cohort, self.analysis.regimes.courses(self.cohort)
        seen = np.column_stack([course.follows[:, 0] for course in courses])
        if self.crude:
            return Chances.ignored(cohort, seen)
        of_arm = Chances.read(cohort, in_each_arm(cohort), self.predicted, self.bound).propensity
        rows = np.arange(len(cohort))
        propensity = [np.where(own.forced[:, 0], of_arm[rows, own.wanted[:, 0]], 1.0) for own in courses]
        return Chances(cohort, seen, np.column_stack(propensity), np.ones(seen.shape), self.bound)


class OverTime(Method):
    """It stands in for the analysis's estimator, which is `plain`."""

    kept_for_controls = ("truncation", "adherence", "grace", "rules", "history")

    def __init__(self, analysis: "Analysis", plain: Method, adherence: Adherence) -> None:
        super().__init__(analysis)
        self.plain, self.adherence = plain, adherence
        self.crude = analysis.estimator == "unadjusted"

    @property
    def update(self) -> Update | None:
        return self.plain.update

    def describe(self, cohort: Cohort) -> str:
        return self.plain.describe(cohort)

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        fits = self.plain.needs(cohort)
        starters = np.bincount(cohort.restrict("primary").arm, minlength=len(cohort.layout.arms)).min()
        if self.adherence.starts_with_arms or starters >= FEWEST_CASES:
            return fits
        return {name: fit for name, fit in fits.items() if not name.startswith("propensity.")}

    def companions(self, cohort: Cohort) -> list[dict[str, Any]]:
        return self.plain.companions(cohort)

    def whom(self, cohort: Cohort) -> str:
        return "those who kept to each regime and stayed in the study" if self.crude else super().whom(cohort)

    def groups(self, cohort: Cohort) -> list[Group]:
        names = tuple(regime.name for regime in self.adherence.regimes(cohort))
        arms = tuple(range(len(names)))
        return [RegimeGroup(own.rows, arms, own.subgroup, regimes=names) for own in super().groups(cohort)]

    def sample(self, cohort: Cohort, inputs: Inputs) -> Sample:
        sample = RegimeSample.read(self.analysis, cohort, inputs)
        return sample.unadjusted() if self.crude else sample

    def annotate(self, sample: Sample, result: Result, answer: Answer) -> Answer:
        """The usual diagnostics describe the first period, if its arms are what is compared."""
        return self.plain.annotate(sample, result, answer) if self.adherence.starts_with_arms else answer

    def overview(self, sample: Sample) -> Answer:
        tables = self.plain.overview(sample).tables if self.adherence.starts_with_arms else {}
        return Answer({name: table for name, table in tables.items() if name != "row_used"})
