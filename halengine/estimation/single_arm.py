"""A single-arm trial with external controls: the effect on the treated, where the treated are the trial."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from halengine.arrays import Tables
from halengine.cohort.cohort import Cohort
from halengine.cohort.splits import too_thin
from halengine.estimation.designs import Design
from halengine.estimation.part import Answer
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding, note, warning

if TYPE_CHECKING:
    from halengine.estimation.analysis import Analysis

FEWEST_CONTROLS = 20
"""Observed outcomes that a source needs for an answer of its own."""


class SingleArm(Design):
    name = "single_arm"
    noun = "a single-arm trial"
    population = "treated"
    only: ClassVar = {"population": ("treated", "overlap"), "estimator": ("cv_tmle", "aipw", "unadjusted")}
    words = (
        "Nothing was randomised: the controls come from outside the trial, and are matched to it by weights."
    )

    @classmethod
    def suits(cls, cohort: Cohort) -> bool:
        return cohort.layout.design == cls.name

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        """With several sources of controls, the same analysis on each alone."""
        analysis, trial = self.analysis, str(cohort.layout.trial)
        names = [name for name in pd.unique(cohort.frame["source"]) if name != trial]
        if len(names) < 2 or analysis.role in ("companion", "negative_control") or analysis.by:
            return {}
        alone = {
            name: analysis.but(name=f"{analysis.name}, {name} alone", role="companion", sources=(trial, name))
            for name in names
        }
        return {f"source.{name}": own for name, own in alone.items() if _can_run(own, cohort)}

    def overview(self, cohort: Cohort, inputs: Inputs) -> Answer:
        if self.analysis.role in ("companion", "negative_control"):
            return Answer()
        message = (
            "Nothing was randomised. The controls come from outside the trial, "
            "so any difference between them "
            "and the trial's patients that the covariates miss, in care or in how the outcome was recorded, "
            "counts as an effect of treatment."
        )
        answer = Answer({}, [warning("not_randomised", message)])
        sources = {
            name.removeprefix("source."): own for name, own in inputs.items() if name.startswith("source.")
        }
        if not sources:
            return answer
        shown = ["contrast", "estimate", "std_error", "lower", "upper", "supported"]
        rows = [
            own["estimates"][shown].assign(source=name, **_controls(own)) for name, own in sources.items()
        ]
        answer.tables["control_sources"] = pd.concat(rows, ignore_index=True)
        return answer | self._agreement(cohort, sources)

    def _agreement(self, cohort: Cohort, sources: Inputs) -> Answer:
        """The sources' answers share the trial's patients, so their influence curves are set side by side."""
        if len(sources) < 2:
            return Answer()
        inference, tests = self.analysis.inference(cohort), []
        from_first = np.column_stack([-np.ones(len(sources) - 1), np.eye(len(sources) - 1)])
        for row, label in enumerate(next(iter(sources.values()))["estimates"]["contrast"]):
            influence, figures = np.zeros((len(cohort), len(sources))), []
            for column, (name, own) in enumerate(sources.items()):
                rows = cohort.frame["source"].isin([cohort.layout.trial, name]).to_numpy()
                influence[rows, column] = own["row_influence"].iloc[:, row] / rows.mean()
                figures.append(own["estimates"][["estimate", "std_error"]].iloc[row].to_numpy(dtype=float))
            values, errors = np.array(figures).T
            if np.isfinite(errors).all():
                covariance = inference.covariance(influence)
                np.fill_diagonal(covariance, errors**2)
                values = np.log(values) if self.analysis.question.is_ratio else values
                test = inference.joint_test(from_first @ values, from_first @ covariance @ from_first.T)
                tests.append(
                    {
                        "contrast": label,
                        "hypothesis": "every source of controls gives the same answer",
                        **test,
                    }
                )
        if not tests:
            return Answer()
        table = pd.DataFrame(tests)
        return Answer(
            {"source_tests": table}, [_verdict(table["p_value"].min() * len(table), self.analysis.alpha)]
        )


def _can_run(analysis: "Analysis", cohort: Cohort) -> bool:
    own = cohort.of_sources(analysis.sources)
    controls = int(np.sum((own.arm == 0) & ~np.isnan(own.y(analysis.outcome))))
    return controls >= FEWEST_CONTROLS and not (
        too_thin(own, analysis.outcome) or analysis.kind.too_thin(own) or analysis.problems(own)
    )


def _controls(tables: Tables) -> dict[str, float]:
    weights = tables["weights"].iloc[0]
    return {"controls": weights["rows"], "effective_controls": weights["effective_size"]}


def _verdict(p_value: float, alpha: float) -> Finding:
    if p_value < alpha:
        message = (
            f"The sources of controls give different answers (p = {p_value:.2g}), so at least one is biased, "
            "and the pooled result may be too."
        )
        return warning("sources_disagree", message)
    return note(
        "sources_agree", "The sources of controls give compatible answers. They may still share a bias."
    )
