"""What adjusted estimators share: nuisance fits, diagnostics and sensitivity to their assumptions."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer, Truncation
from halengine.estimators.point.comparison import ArmComparison
from halengine.estimators.point.overlap import (
    balance_findings,
    overlap_findings,
    propensity_histogram,
    weight_tables,
)
from halengine.estimators.point.sample import Sample, Target, sample_needs
from halengine.inference.estimate import Estimate
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding


class Fitted(ArmComparison):
    """An estimator that rests on the nuisance fits, and so has weights and overlap to show."""

    truncation: Truncation = None

    @abstractmethod
    def answers(self, sample: Sample, targets: Sequence[Target], inputs: Inputs) -> list[Answer]:
        """One for each target, before diagnostics."""

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return sample_needs(cohort, self.outcome, self.learners, self.seed)

    def companions(self, cohort: Cohort) -> Sequence[dict[str, Any]]:
        return [{"estimator": "unadjusted", "by": self.by}]

    def sample(self, cohort: Cohort, inputs: Inputs) -> Sample:
        return Sample.read(cohort, self.outcome, inputs, self.truncation)

    def judge_overlap(self, sample: Sample, target: Target) -> list[Finding]:
        return overlap_findings(sample, target)

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        sample, targets = self.sample(cohort, inputs), self.targets(cohort)
        answers = list(zip(targets, self.answers(sample, targets, inputs), strict=True))
        for target, answer in answers:
            answer.tables |= weight_tables(sample, target)
            answer.findings += [
                *self.judge_overlap(sample, target),
                *balance_findings(cohort, answer.tables["balance"]),
            ]
            if "observed" in inputs and "sensitivity" in answer.tables and self.estimand in ("ate", "att"):
                answer.tables["missing_outcomes"] = _missing_outcomes(
                    sample, target, answer.tables["sensitivity"]
                )
        joined = self.join(cohort, answers)
        joined.tables |= {
            "overlap": propensity_histogram(cohort, sample.propensity),
            "row_used": _used(sample),
        }
        return joined


class Adjusted(Fitted):
    """An estimator that is a function of the nuisance predictions. A subclass gives `means`."""

    @abstractmethod
    def means(self, sample: Sample, target: Target, inputs: Inputs) -> Estimate: ...

    def answers(self, sample: Sample, targets: Sequence[Target], inputs: Inputs) -> list[Answer]:
        return [self.answer_for(sample, target, inputs) for target in targets]

    def answer_for(self, sample: Sample, target: Target, inputs: Inputs) -> Answer:
        return self.compare(sample.cohort, target, self.means(sample, target, inputs), target.weights(sample))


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
    """How far an arm's unobserved outcomes must be from their predictions for the interval to reach zero.

    The shift is infinite if it would take them beyond the outcome's range.
    """
    unseen = target.share(sample.cohort)[:, None] * (1 - sample.observance[:, target.arms])
    missing, labels, (low, high) = unseen.mean(axis=0), target.labels(sample.cohort), sample.limits

    def shift(column: int, gap: float) -> float:
        if missing[column] <= 1e-4 or np.isnan(gap):
            return np.nan
        predicted = np.average(sample.expected[:, target.arms[column]], weights=unseen[:, column])
        needed = gap / missing[column]
        return needed if low <= np.clip(predicted, low, high) + needed <= high else np.copysign(np.inf, gap)

    tipping_points = zip(sensitivity["contrast"], sensitivity["tipping_point"], strict=True)
    rows = [
        (name, labels[column], missing[column], shift(column, sign * tipping))
        for treated, (name, tipping) in enumerate(tipping_points, 1)
        for column, sign in ((treated, -1), (0, 1))
    ]
    return pd.DataFrame(rows, columns=["contrast", "arm", "missing_share", "shift_to_tip"])
