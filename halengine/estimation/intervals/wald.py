"""Intervals from the estimate's own variance: for one look, or for every look at once."""

from collections.abc import Mapping
from typing import ClassVar

import pandas as pd

from halengine.cohort.cohort import Cohort
from halengine.estimation.part import Part
from halengine.estimation.sample import Result
from halengine.inference.estimate import Estimate
from halengine.inference.sequence import (
    FEWEST_FOR_SEQUENCE,
    information_fractions,
    sequence_critical,
    sequence_p_values,
)
from halengine.inference.variance import Inference
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding, warning


class Interval(Part):
    axis = "interval"

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {}

    def refine(self, result: Result, inputs: Inputs) -> Result:
        """The result, with any error that this kind of interval adds."""
        return result

    def table(self, inference: Inference, estimate: Estimate) -> pd.DataFrame:
        return inference.table(estimate)

    def findings(self, inference: Inference) -> list[Finding]:
        return []


class Wald(Interval):
    name = "wald"


class Sequential(Interval):
    name = "sequential"
    words: ClassVar[str] = "The interval is a confidence sequence, which allows for repeated looks."

    def table(self, inference: Inference, estimate: Estimate) -> pd.DataFrame:
        analysis, errors = self.analysis, inference.std_errors(estimate)
        fractions = information_fractions(
            estimate.labels, errors, analysis.planned_std_errors, inference.units, analysis.planned_size
        )
        table = inference.table(estimate, sequence_critical(fractions, analysis.alpha))
        statistics = (estimate.values - estimate.null) / errors
        return table.assign(p_value=sequence_p_values(statistics, fractions, analysis.alpha))

    def findings(self, inference: Inference) -> list[Finding]:
        units = inference.units
        message = f"A confidence sequence needs {FEWEST_FOR_SEQUENCE} independent units; there are {units}."
        return [warning("early_look", message)] * (units < FEWEST_FOR_SEQUENCE)
