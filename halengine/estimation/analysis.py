"""The one step that answers a question. Its keys choose its parts, and the parts do the work."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from halengine.arrays import Tables
from halengine.cohort.cohort import Cohort
from halengine.estimation.borrowing.fusion import Borrowing
from halengine.estimation.catalogue import choices, part
from halengine.estimation.codes import code_problems
from halengine.estimation.designs import Design
from halengine.estimation.estimands import Estimand
from halengine.estimation.intervals.wald import Interval
from halengine.estimation.methods.method import Method
from halengine.estimation.outcomes.kind import OutcomeKind
from halengine.estimation.part import Answer, Part
from halengine.estimation.periods.adherence import Adherence
from halengine.estimation.periods.method import OverTime
from halengine.estimation.periods.outcome import OverPeriods
from halengine.estimation.populations import Population
from halengine.estimation.support import AXES, refusal
from halengine.estimation.testing import non_inferior
from halengine.inference.variance import Inference
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding, findings_table, unsupported, warning
from halengine.results.tables import holds_patients
from halengine.spec.analysis import AnalysisKeys


class Analysis(AnalysisKeys, Step):
    stage = "target"

    design: str
    sources: tuple[str, ...] = ()
    """If any are named, the others are left out."""
    testing: str | None = None
    outcome_type: str
    too_thin: str | None = None
    """Why the outcome cannot be analysed, in a study whose other outcomes can."""
    planned_std_errors: dict[str, float] | None = None
    """By contrast or arm, where a confidence sequence is tightest. A refresh fixes them at its first look."""

    @property
    def setting(self) -> Design:
        return part("design", self.design)(self)

    @property
    def question(self) -> Estimand:
        return part("estimand", self.estimand)(self)

    @property
    def people(self) -> Population:
        return part("population", self.population)(self)

    @property
    def kind(self) -> OutcomeKind:
        plain = part("outcome", self.outcome_type)(self)
        return OverPeriods(self, plain, self.regimes) if self.regimes else plain

    @property
    def method(self) -> Method:
        plain = part("estimator", self.estimator)(self)
        return OverTime(self, plain, self.regimes) if self.regimes else plain

    @property
    def regimes(self) -> Adherence | None:
        return None if self.adherence is None else part("adherence", self.adherence)(self)

    @property
    def bounds(self) -> Interval:
        return part("interval", self.interval)(self)

    @property
    def borrower(self) -> Borrowing | None:
        return None if self.borrowing is None else part("borrowing", self.borrowing)(self)

    @property
    def parts(self) -> list[Part]:
        return [
            *filter(None, [self.borrower, self.regimes]),
            self.method,
            self.kind,
            self.question,
            self.people,
            self.setting,
            self.bounds,
        ]

    @property
    def points(self) -> tuple[float, ...]:
        """`at`, where it is a list of numbers."""
        return tuple(map(float, self.at)) if isinstance(self.at, tuple) else ()

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def allows(self, **changes: str) -> bool:
        """Whether it would run with other parts on these axes."""
        choice = {axis: getattr(self, axis) for axis in AXES} | {
            "outcome": self.outcome_type,
            "design": self.design,
        }
        return refusal(choice | changes) is None

    def in_other_populations(self) -> list[Self]:
        """The same analysis in each other population that it could be given, and that needs no new fit."""
        names = [name for name in choices("population") if name != self.population]
        others = [self.but(population=name) for name in names if self.allows(population=name)]
        return [other for other in others if other.people.fitted_on == self.people.fitted_on == {}]

    def label(self, cohort: Cohort) -> str:
        return f"target {self.name}"

    def view(self, cohort: Cohort) -> Cohort:
        return self.people.view(cohort.of_sources(self.sources)).for_outcome(self.outcome)

    def inference(self, cohort: Cohort) -> Inference:
        return Inference.of(cohort, self.alpha, self.seed)

    def problems(self, cohort: Cohort) -> list[str]:
        """Reasons why it cannot run on the cohort, each with its remedy. It fits nothing."""
        found = ([] if self.too_thin else own.problems(cohort) for own in self.parts)
        return code_problems(self, cohort) or next(filter(None, found), [])

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        if self.too_thin:
            return {}
        if self.borrower:
            return self.borrower.needs(cohort)
        return {**self.question.needs(cohort), **self.bounds.needs(cohort), **self.setting.needs(cohort)}

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        if self.too_thin:
            return self._withheld(cohort, self.too_thin)
        return (self.borrower or self.question).answer(cohort, inputs)

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        answer, inference = self.answer(cohort, inputs), self.inference(cohort)
        answer.findings += [*self.bounds.findings(inference), *_convergence_findings(inputs)]
        described = {
            "estimand": self.estimand,
            "estimator": self.estimator,
            "n": int(cohort.rows_of("primary").sum()),
            "independent_units": inference.units,
            "outcome": self.outcome,
            "population": self.method.whom(cohort),
            "role": self.role,
            "interval": self.interval,
            "level": 1 - self.alpha,
        }
        text = " ".join(filter(None, (own.describe(cohort) for own in self.parts)))
        tables = answer.confined().tables | {"findings": findings_table(answer.findings)}
        tables["methods"] = pd.DataFrame({"text": [text]})
        if self.margin is not None:
            tables["estimates"]["non_inferior"] = non_inferior(self, tables["estimates"])
        for name, table in tables.items():
            if not holds_patients(name):
                columns = {"analysis": self.name} | (described if name in ("estimates", "curves") else {})
                columns |= {str(key): column.array for key, column in table.items()}
                tables[name] = pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)
        return tables

    def _withheld(self, cohort: Cohort, reason: str) -> Answer:
        arms = [own.name for own in self.regimes.regimes(cohort)] if self.regimes else cohort.layout.arms
        control, *treated = arms or ("",)
        labels = [f"{arm} vs {control}" for arm in treated] or ["mean"]
        labels = list(arms) if self.question.scale == "none" else labels
        figures = dict.fromkeys(("estimate", "std_error", "lower", "upper", "p_value"), np.nan)
        finding = unsupported("too_thin", f"{self.outcome!r} is not estimated. {reason}")
        return Answer({"estimates": pd.DataFrame({"contrast": labels, **figures})}, [finding])


def _convergence_findings(inputs: Inputs) -> list[Finding]:
    return [
        warning("fit_not_converged", f"The fit of {fit} did not converge. Try fewer knots or a lower degree.")
        for tables in inputs.values()
        if "fits" in tables
        for fit, converged in zip(tables["fits"]["fit"], tables["fits"]["converged"], strict=True)
        if not converged
    ]
