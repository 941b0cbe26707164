"""What adjusted estimators share: nuisance fits, diagnostics and sensitivity to their assumptions."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field

from halengine.arrays import Tables
from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer
from halengine.estimators.point.comparison import ArmComparison
from halengine.estimators.point.overlap import (
    balance_findings,
    overlap_findings,
    propensity_histogram,
    weight_tables,
)
from halengine.estimators.point.sample import Sample, Target, missingness_needs
from halengine.findings import Finding
from halengine.inference import Estimate, contrast
from halengine.nuisance.regressions import OutcomeRegression, propensity_needs
from halengine.steps import Inputs, Step

OTHER_BOUNDS = (0.005, 0.025, 0.05)


class Adjusted(ArmComparison):
    """An estimator that is a function of the nuisance predictions. A subclass gives `means`."""

    truncation: Annotated[float, Field(gt=0, lt=0.5)] | None = None
    """The least chance that is inverted into a weight. By default it falls as the study grows."""

    @abstractmethod
    def means(self, sample: Sample, target: Target, inputs: Inputs) -> Estimate: ...

    def regression(self) -> OutcomeRegression:
        return OutcomeRegression(outcome=self.outcome, learner=self.learners.outcome, seed=self.seed)

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {
            "outcome": self.regression(),
            **propensity_needs(cohort, self.learners.propensity, self.seed),
            **missingness_needs(cohort, self.outcome, self.learners.missingness, self.seed),
        }

    def companions(self, cohort: Cohort) -> Sequence[dict[str, Any]]:
        return [{"estimator": "unadjusted", "by": self.by}]

    def sample(self, cohort: Cohort, inputs: Inputs) -> Sample:
        return Sample.read(cohort, self.outcome, inputs, self.truncation)

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        sample = self.sample(cohort, inputs)
        answer = self.join(
            cohort, [(target, self.diagnosed(sample, target, inputs)) for target in self.targets(cohort)]
        )
        answer.tables |= {
            "overlap": propensity_histogram(cohort, sample.propensity),
            "row_used": _used(sample),
        }
        return answer

    def diagnosed(self, sample: Sample, target: Target, inputs: Inputs) -> Answer:
        answer = self.answer_for(sample, target, inputs)
        answer.tables |= weight_tables(sample, target)
        answer.findings += [*self.judge_overlap(sample, target), *balance_findings(answer.tables["balance"])]
        if "observed" in inputs and "sensitivity" in answer.tables and self.estimand in ("ate", "att"):
            answer.tables["missing_outcomes"] = _missing_outcomes(
                sample, target, answer.tables["sensitivity"]
            )
        return answer

    def judge_overlap(self, sample: Sample, target: Target) -> list[Finding]:
        return overlap_findings(sample, target)

    def answer_for(self, sample: Sample, target: Target, inputs: Inputs) -> Answer:
        return self.compare(sample.cohort, target, self.means(sample, target, inputs), target.weights(sample))

    def under_other_bounds(self, sample: Sample, target: Target, inputs: Inputs) -> Tables:
        """The estimate at other truncation bounds, where they would change any weight."""
        if (
            self.role != "primary"
            or sample.cohort.known_propensity is not None
            or sample.chance.min() >= max(*OTHER_BOUNDS, sample.bound)
        ):
            return {}
        bounds = sorted({sample.bound, *OTHER_BOUNDS})
        effects = [
            contrast(self.means(replace(sample, bound=bound), target, inputs), self.estimand)
            for bound in bounds
        ]
        rows = [
            self.intervals(sample.cohort, effect)[["contrast", "estimate", "lower", "upper"]]
            for effect in effects
        ]
        table = pd.concat(rows, ignore_index=True).assign(bound=np.repeat(bounds, len(rows[0])))
        return {"truncation": table.assign(used=table["bound"] == sample.bound)}


def _used(sample: Sample) -> pd.DataFrame:
    """The values that the estimate was computed from, raw and truncated under distinct names."""
    matrices = {
        "outcome": sample.expected,
        "propensity_raw": sample.propensity,
        "chance_observed": sample.observance,
        "chance_truncated": sample.truncated,
    }
    arms = list(enumerate(sample.cohort.layout.arms))
    columns = {f"{name}.{label}": matrix[:, arm] for name, matrix in matrices.items() for arm, label in arms}
    return pd.DataFrame({**sample.cohort.frame[["source", "source_row"]], **columns}, copy=False)


def _missing_outcomes(sample: Sample, target: Target, sensitivity: pd.DataFrame) -> pd.DataFrame:
    """How far an arm's unobserved outcomes must be from their predictions for the interval to reach zero."""
    missing = target.share(sample.cohort) @ (1 - sample.observance[:, target.arms]) / len(sample.y)
    labels = target.labels(sample.cohort)
    rows = [
        (
            name,
            labels[column],
            missing[column],
            sign * tipping / missing[column] if missing[column] > 1e-4 else np.nan,
        )
        for treated, (name, tipping) in enumerate(
            zip(sensitivity["contrast"], sensitivity["tipping_point"], strict=True), 1
        )
        for column, sign in ((treated, -1), (0, 1))
    ]
    return pd.DataFrame(rows, columns=["contrast", "arm", "missing_share", "shift_to_tip"])
