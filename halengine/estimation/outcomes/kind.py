"""What a kind of outcome provides: its fits, its scores, and what is particular to its results."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import numpy as np

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.part import Answer, Part
from halengine.estimation.sample import Result, Sample
from halengine.estimation.scores import Scores
from halengine.estimation.targeting import Update
from halengine.estimation.weights import Weights
from halengine.inference.estimate import contrast
from halengine.inference.variance import Inference
from halengine.pipeline.steps import Step
from halengine.results.findings import Finding, warning
from halengine.spec.study import OUTCOME_TYPES


class OutcomeKind(Part, ABC):
    axis = "outcome"

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "name") and cls.name not in OUTCOME_TYPES:
            OUTCOME_TYPES.append(cls.name)

    @abstractmethod
    def fits(self, cohort: Cohort) -> Mapping[str, Step]:
        """Its regressions. The main one is named `outcome`."""

    @abstractmethod
    def scores(self, sample: Sample, weights: Weights, update: Update | None) -> Scores:
        """Those of the estimand's summary. Any of the fits may be absent from the sample."""

    def pseudo_outcomes(self, sample: Sample, weights: Weights) -> tuple[Floats, Floats]:
        """For external data: predictions by the group's arms, and what stands for each row's outcome."""
        raise NotImplementedError

    def too_thin(self, cohort: Cohort) -> str | None:
        """Why there is too little in this outcome for any estimate."""
        return None

    def counts(self, weights: Weights) -> dict[str, Floats]:
        """Columns for `arm_means`."""
        return {"observed": (weights.applied > 0).sum(axis=0)}

    def few_events_variance(self, weights: Weights) -> Floats:
        """For each arm's mean."""
        return np.zeros(len(weights.group.arms))

    def event_size(self, cohort: Cohort) -> float:
        """How far one event moves a person's summary; zero if the outcome has no events."""
        return 0.0

    def log_risk_ratios(
        self, result: Result, inference: Inference, tipping: Floats
    ) -> tuple[Floats, Floats, bool]:
        """For E-values: each contrast's log risk ratio, its interval's reach, and if they are approximate."""
        ratio = contrast(result.means, "ratio")
        return ratio.values, inference.critical * inference.std_errors(ratio), False

    def unobserved(self, sample: Sample, result: Result) -> tuple[Floats, Floats] | None:
        """For each arm, the share of the population whose outcome is not seen, and its predicted mean."""
        return None

    def used(self, sample: Sample) -> dict[str, Floats]:
        """Predictions for `row_used`, rows by arms."""
        return {}

    def why_undefined(self, result: Result) -> Finding:
        message = (
            "An arm has no events, or nothing but events, so this ratio is undefined. "
            "Ask for the difference, 'ate'."
        )
        return warning("undefined_ratio", message)

    def annotate(self, sample: Sample, result: Result, answer: Answer) -> Answer:
        """One group's answer, with what this kind has to add."""
        return answer
