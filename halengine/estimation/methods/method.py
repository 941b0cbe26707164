"""What every method shares: the fits that it rests on, and the diagnostics of its weights."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import pandas as pd

from halengine.cohort.cohort import Cohort
from halengine.estimation.codes import code_balance
from halengine.estimation.diagnostics import diagnostics_table
from halengine.estimation.overlap import (
    balance_findings,
    overlap_findings,
    propensity_histogram,
    weight_tables,
)
from halengine.estimation.part import Answer, Part
from halengine.estimation.sample import Result, Sample
from halengine.estimation.targeting import Update
from halengine.estimation.weights import Group, Weights
from halengine.nuisance.base import Predicted
from halengine.nuisance.regressions import propensity_needs
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding


class Method(Part):
    """Left as it is, the one-step estimator on held-out predictions."""

    axis = "estimator"
    keys: ClassVar[tuple[str, ...]] = ("truncation",)
    kept_for_controls: ClassVar[tuple[str, ...]] = ()
    """The keys that a negative control inherits."""
    predictions: ClassVar[Predicted] = "held_out"

    @property
    def update(self) -> Update | None:
        """How the outcome regression is targeted, if it is."""
        return None

    def fits(self, cohort: Cohort) -> dict[str, Step]:
        """The regressions of the outcome, of the arm and of the population."""
        analysis, people = self.analysis, self.analysis.people
        cohort, rows = cohort.of_sources(analysis.sources), {**people.fitted_on, "sources": analysis.sources}
        propensity = propensity_needs(cohort, analysis.learners.propensity, analysis.seed)
        fits = {**analysis.kind.fits(cohort), **(propensity if cohort.has_covariates else {})}
        return {name: fit.model_copy(update=rows) for name, fit in fits.items()} | dict(people.fits(cohort))

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return self.fits(cohort)

    def companions(self, cohort: Cohort) -> list[dict[str, Any]]:
        if self.analysis.question.is_curve:
            return []
        is_own = self.analysis.people.goes_with("estimator", "unadjusted")
        return [{"estimator": "unadjusted"} | ({} if is_own else {"population": "all"})]

    def whom(self, cohort: Cohort) -> str:
        """To whom the result applies."""
        return self.analysis.people.whom(cohort)

    def groups(self, cohort: Cohort) -> list[Group]:
        return self.analysis.question.groups(cohort)

    def sample(self, cohort: Cohort, inputs: Inputs) -> Sample:
        return Sample.read(self.analysis, cohort, inputs, self.predictions)

    def result(self, sample: Sample, group: Group, inputs: Inputs) -> Result:
        return sample.result(sample.weights(group), self.update)

    def results(self, sample: Sample, groups: Sequence[Group], inputs: Inputs) -> list[Result]:
        return [self.result(sample, group, inputs) for group in groups]

    def judge_overlap(self, sample: Sample, weights: Weights) -> list[Finding]:
        return overlap_findings(sample, weights)

    def annotate(self, sample: Sample, result: Result, answer: Answer) -> Answer:
        """One group's answer, with what this method has to add."""
        tables = weight_tables(result.weights)
        if self.analysis.role != "negative_control":
            if codes := sample.cohort.codes:
                parts = [tables["balance"], code_balance(codes, result.weights)]
                tables["balance"] = pd.concat(parts, ignore_index=True)
            tables["diagnostics"] = diagnostics_table(sample, result, tables["balance"])
        balance = balance_findings(sample.cohort, tables["balance"])
        own = Answer(tables, [*self.judge_overlap(sample, result.weights), *balance])
        return answer | own | self.analysis.people.annotate(result.weights)

    def overview(self, sample: Sample) -> Answer:
        """The tables that all groups share. `row_used` reproduces the estimate."""
        cohort, chances = sample.cohort, sample.chances
        everyone = Weights(chances, Group(cohort.rows_of("all"), tuple(range(len(cohort.layout.arms)))))
        matrices = {
            **self.analysis.kind.used(sample),
            "propensity_raw": chances.propensity,
            "chance_observed": chances.observance,
            "chance_truncated": everyone.chance_used,
        }
        arms = list(enumerate(cohort.layout.arms))
        columns = {f"{name}.{label}": own[:, arm] for name, own in matrices.items() for arm, label in arms}
        used = pd.DataFrame({**cohort.frame[["source", "source_row"]], **columns}, copy=False)
        primary = cohort.rows_of("primary")
        overlap = propensity_histogram(cohort.restrict("primary"), chances.propensity[primary])
        return Answer({"overlap": overlap, "row_used": used})
