"""What every estimator is: an analysis's settings, the fits it needs, and a way to an answer."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, get_args

import numpy as np
import pandas as pd
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort
from halengine.errors import did_you_mean
from halengine.inference.estimate import Estimate, Inference, contrast
from halengine.inference.sensitivity import judge_negative_control, sensitivity_table
from halengine.inference.sequence import (
    FEWEST_FOR_SEQUENCE,
    information_fractions,
    sequence_critical,
    sequence_p_values,
)
from halengine.pipeline.steps import Inputs, Step, is_row_level
from halengine.results.findings import Finding, findings_table, warning
from halengine.spec.analysis import Analysis
from halengine.spec.study import OutcomeType

FEWEST_CLUSTERS = 30


Truncation = Annotated[
    Annotated[float, Field(gt=0, lt=0.5)] | None,
    Field(
        description="The least chance that is inverted into a weight. By default it falls as the study grows."
    ),
]


@dataclass
class Answer:
    """An estimator's tables, of which `estimates` and `curves` are the results proper, and its findings."""

    tables: Tables = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)


class Estimator(Analysis, Step):
    """A subclass narrows `estimator`, `estimand` and `interval` to literals, and adds its own keys.

    Whatever it does not declare is refused by name.
    """

    stage = "target"
    outcome_types: ClassVar[tuple[OutcomeType, ...]] = ("continuous", "binary")
    treatment_type: ClassVar[Literal["arms", "dose"]] = "arms"

    planned_std_errors: SkipJsonSchema[dict[str, float] | None] = None
    """By contrast or arm, where the sequence is tightest. A refresh fixes them at its first look."""

    @classmethod
    def suits(cls, keys: dict[str, Any]) -> bool:
        """Whether this class, of several with one `estimator` name, is the one that `keys` ask for."""
        return keys.get("interval", "wald") in cls.choices("interval")

    @classmethod
    def choices(cls, key: str) -> tuple[str, ...]:
        """The values that this class accepts for `estimator`, `estimand` or `interval`."""
        return get_args(cls.model_fields[key].annotation) or (cls.model_fields[key].default,)

    def label(self, cohort: Cohort) -> str:
        return f"target {self.name}"

    def view(self, cohort: Cohort) -> Cohort:
        return cohort.restrict("primary")

    def problems(self, cohort: Cohort) -> list[str]:
        """Reasons why this analysis cannot run on the cohort, each with its remedy. It fits nothing."""
        return []

    def companions(self, cohort: Cohort) -> Sequence[dict[str, Any]]:
        """The keys of analyses to show beside this one. They inherit its outcome and learners."""
        return ()

    def as_negative_control(self) -> dict[str, Any]:
        """The keys that repeat this analysis on another outcome, as a difference with a Wald interval."""
        estimand = "att" if self.estimand == "att" else "ate"
        return {"estimand": estimand, "learners": self.learners, "alpha": self.alpha, "seed": self.seed}

    @abstractmethod
    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer: ...

    def inference(self, cohort: Cohort) -> Inference:
        return Inference.of(cohort, self.alpha, self.seed)

    def intervals(self, cohort: Cohort, estimate: Estimate, std_errors: Floats | None = None) -> pd.DataFrame:
        """Wald intervals, or a confidence sequence if that was asked for."""
        inference = self.inference(cohort)
        if self.interval != "sequential":
            return inference.table(estimate, std_errors)
        errors = inference.std_errors(estimate) if std_errors is None else std_errors
        fractions = information_fractions(
            estimate.labels, errors, self.planned_std_errors, inference.units, self.planned_size
        )
        table = inference.table(estimate, errors, sequence_critical(fractions, self.alpha))
        statistics = (estimate.values - estimate.null) / table["std_error"].to_numpy()
        return table.assign(p_value=sequence_p_values(statistics, fractions, self.alpha))

    def compare_arms(
        self, cohort: Cohort, means: Estimate, crude: Estimate | None = None, std_errors: Floats | None = None
    ) -> Answer:
        """From each arm's mean: the estimand's rows, the means, sensitivity and the influence curves."""
        effect = contrast(means, self.estimand)
        estimates = self.intervals(cohort, effect, std_errors)
        arm_means = self.intervals(cohort, contrast(means, "arm_means")).drop(columns="p_value")
        tables = {
            "estimates": estimates,
            "arm_means": arm_means.rename(columns={"contrast": "arm"}),
            "row_influence": pd.DataFrame(effect.influence, columns=list(effect.labels)),
        }
        if self.estimand != "arm_means" and self.role != "companion":
            tables["sensitivity"] = sensitivity_table(self, cohort, estimates, means, crude)
        undefined = np.isnan(effect.values)
        if not undefined.any():
            return Answer(tables)
        estimates["supported"] = ~undefined
        message = (
            "An arm has no events, or nothing but events, so this ratio is undefined. "
            "Ask for the difference, 'ate'."
        )
        return Answer(tables, [warning("undefined_ratio", message)])

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        answer = self.answer(cohort, inputs)
        findings = [*answer.findings, *_sampling_findings(self, cohort), *_convergence_findings(inputs)]
        if self.role == "negative_control":
            findings += negative_control_findings(cohort, self.outcome, answer.tables["estimates"])
        supported = not any(finding.disqualifies for finding in findings)
        described = {
            "estimand": self.estimand,
            "estimator": self.estimator,
            "n": len(cohort),
            "independent_units": self.inference(cohort).units,
            "outcome": self.outcome,
            "population": self.population(cohort),
            "role": self.role,
            "interval": self.interval,
            "level": 1 - self.alpha,
        }
        tables = {**answer.tables, "findings": findings_table(findings)}
        for name, table in tables.items():
            if is_row_level(name):
                continue
            columns: dict[str, Any] = {"analysis": self.name}
            if name in ("estimates", "curves"):
                columns |= described | {"supported": supported}
            columns |= {str(key): column.array for key, column in table.items()}
            if "supported" in table:
                columns["supported"] = table["supported"].to_numpy() & supported
            tables[name] = pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)
        return tables

    def population(self, cohort: Cohort) -> str:
        """To whom the result applies."""
        whole = "the trial population" if cohort.layout.trial else "the study population"
        return f"the treated in {whole}" if self.estimand == "att" else whole


def unless_covariate(key: str, name: str, covariates: Collection[str]) -> list[str]:
    """The problem, if `key` names something that is not a covariate."""
    if name in covariates:
        return []
    return [
        f"{key} names {name!r}, which is not in `covariates`.{did_you_mean(name, covariates) or ' Add it.'}"
    ]


def negative_control_findings(cohort: Cohort, outcome: str, estimates: pd.DataFrame) -> list[Finding]:
    margin = cohort.outcome(outcome).margin
    return [
        judge_negative_control(f"{outcome!r} ({row.contrast})", row.lower, row.upper, margin)
        for row in estimates.itertuples()
    ]


def _sampling_findings(analysis: Estimator, cohort: Cohort) -> list[Finding]:
    units, findings = analysis.inference(cohort).units, []
    if cohort.clusters is not None and units < FEWEST_CLUSTERS:
        message = (
            f"There are only {units} clusters; with fewer than {FEWEST_CLUSTERS}, "
            "intervals may be too narrow."
        )
        findings.append(warning("few_clusters", message))
    if analysis.interval == "sequential" and units < FEWEST_FOR_SEQUENCE:
        message = f"A confidence sequence needs {FEWEST_FOR_SEQUENCE} independent units; there are {units}."
        findings.append(warning("early_look", message))
    return findings


def _convergence_findings(inputs: Inputs) -> list[Finding]:
    return [
        warning("fit_not_converged", f"The fit of {fit} did not converge. Try fewer knots or a lower degree.")
        for tables in inputs.values()
        if "fits" in tables
        for fit, converged in zip(tables["fits"]["fit"], tables["fits"]["converged"], strict=True)
        if not converged
    ]
