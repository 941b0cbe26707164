"""What is asked: how the outcome is summarised in each arm, and how the arms are compared."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.comparison import compare_arms
from halengine.estimation.outcomes.hazards import FEWEST_STEPS, most_steps
from halengine.estimation.outcomes.risks import Risks
from halengine.estimation.part import Answer, Part
from halengine.estimation.sample import Result
from halengine.estimation.scores import Scores
from halengine.estimation.subgroups import subgroup_problems, subgroups
from halengine.estimation.weights import Group
from halengine.inference.estimate import Scale
from halengine.inference.variance import Inference
from halengine.nuisance.hazard import FollowUp
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding

TIMED = {"outcome": ("time_to_event",)}


class Estimand(Part):
    axis = "estimand"
    scale: ClassVar[Scale] = "difference"
    is_curve: ClassVar[bool] = False
    paired: ClassVar[bool] = False
    """Whether each treated arm must be taken with control alone."""
    on_controls: ClassVar[tuple[str, ...]] = ("ate",)
    """The estimands by which a negative control is judged; the first that suits its outcome is used."""
    kept_for_controls: ClassVar[tuple[str, ...]] = ()
    keys: ClassVar[tuple[str, ...]] = ("by", "causal_gap", "margin", "better")

    @classmethod
    def goes_with(cls, axis: str, name: str) -> bool:
        """Unless it says otherwise, an estimand compares arms."""
        return super().goes_with(axis, name) and (name != "dose" or axis in cls.only)

    @property
    def summary(self) -> str:
        """What is taken of each arm's outcomes."""
        return "mean"

    @property
    def is_ratio(self) -> bool:
        return self.scale in ("ratio", "odds_ratio")

    def groups(self, cohort: Cohort) -> list[Group]:
        arms, rows = tuple(range(len(cohort.layout.arms))), subgroups(cohort, *self.analysis.by)
        if self.paired or self.analysis.people.paired:
            return [Group(own, (0, arm), name, paired=True) for name, own in rows.items() for arm in arms[1:]]
        return [Group(own, arms, name) for name, own in rows.items()]

    def overall(self) -> dict[str, Any]:
        """The changes that turn this into a plain comparison of the arms' means."""
        return {}

    def problems(self, cohort: Cohort) -> list[str]:
        analysis = self.analysis
        problems = subgroup_problems(analysis.view(cohort), analysis.outcome, analysis.by)
        return [*problems, *self._margin_problems()]

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return self.analysis.method.needs(cohort)

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        return compare_arms(self.analysis, cohort, inputs)

    def _margin_problems(self) -> list[str]:
        margin, better, null = self.analysis.margin, self.analysis.better, float(self.is_ratio)
        if (margin is None) != (better is None):
            return [
                'Non-inferiority needs both `margin` and `better`, which is "lower" or "higher". Add one.'
            ]
        if margin is None or (margin > null if better == "lower" else margin < null and margin * null >= 0):
            return []
        side = "above" if better == "lower" else "between 0 and" if self.is_ratio else "below"
        return [
            f"If {better} is better, the `margin` of {self.name!r} is the worst acceptable effect, and must "
            f"lie {side} {null:g}. It is {margin:g}: move it, or change `better`."
        ]


class Difference(Estimand):
    name = "ate"


class DifferenceInTreated(Estimand):
    """Shorthand for 'ate' among the treated."""

    name = "att"
    only: ClassVar = {"population": ("treated",)}
    on_controls = ("att",)


class RiskRatio(Estimand):
    name = "risk_ratio"
    scale: ClassVar[Scale] = "ratio"
    only: ClassVar = {"outcome": ("continuous", "binary", "time_to_event")}
    on_controls: ClassVar[tuple[str, ...]] = ("risk_ratio", "rate_ratio", "ate")

    def problems(self, cohort: Cohort) -> list[str]:
        outcome = self.analysis.outcome
        if np.nanmin(cohort.restrict("primary").y(outcome)) < 0:
            return [f"A ratio needs an outcome that is never negative, and {outcome!r} is. Ask for 'ate'."]
        return super().problems(cohort)


class OddsRatio(RiskRatio):
    name = "odds_ratio"
    scale = "odds_ratio"
    on_controls = ("odds_ratio", *RiskRatio.on_controls)

    def problems(self, cohort: Cohort) -> list[str]:
        outcome, y = self.analysis.outcome, cohort.restrict("primary").y(self.analysis.outcome)
        if self.analysis.outcome_type == "continuous" and (np.nanmin(y) < 0 or np.nanmax(y) > 1):
            return [f"An odds ratio needs an outcome between 0 and 1, and {outcome!r} is not. Ask for 'ate'."]
        return super().problems(cohort)


class ArmMeans(Estimand):
    name = "arm_means"
    scale = "none"
    keys = ("by", "causal_gap")


class RestrictedMean(Estimand):
    name = "rmst"
    only: ClassVar = TIMED
    on_controls = ("rmst", "ate")

    @property
    def summary(self) -> str:
        return "rmst"


class OfCurves(Estimand):
    """A function of the arms' whole survival curves."""

    only: ClassVar = TIMED

    def times(self, follow_up: FollowUp) -> Floats:
        """Where it reads the curves."""
        return follow_up.quantiles("any", most_steps(len(follow_up.time)) // 10 + FEWEST_STEPS)

    def summarise(self, scores: Scores, risks: Risks) -> Scores:
        """Its own scores, given those of the risk at the horizon."""
        raise NotImplementedError

    def annotate(self, result: Result, inference: Inference, answer: Answer) -> Answer:
        return answer

    def why_undefined(self) -> Finding | None:
        return None
