"""Risk and restricted mean survival time by arm: targeted, and by Kaplan-Meier."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer, Estimator, Truncation
from halengine.estimators.point.overlap import (
    balance_findings,
    overlap_findings,
    propensity_histogram,
    weight_tables,
)
from halengine.estimators.point.sample import Sample, effective_size, targets
from halengine.estimators.survival.curve import curve_table, curve_times
from halengine.estimators.survival.follow_up import (
    censoring_findings,
    follow_up_findings,
    follow_up_table,
    horizon_problems,
)
from halengine.estimators.survival.targeting import Hazards, propensity_sample, survival_needs
from halengine.inference.estimate import Estimate
from halengine.nuisance.hazard import FollowUp
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding
from halengine.spec.base import listed

MOST_CURVE_TIMES = 500


@dataclass(frozen=True)
class Survival:
    """What targeting every arm gives."""

    means: Estimate
    """Each arm's risk at the horizon, or its restricted mean."""
    curves: pd.DataFrame
    findings: list[Finding]


class SurvivalComparison(Estimator):
    """Compares the arms at the outcome's horizon, and gives each arm's survival curve."""

    outcome_types = ("time_to_event",)

    estimand: Literal["ate", "risk_ratio", "odds_ratio", "arm_means", "rmst"]
    interval: Literal["wald", "sequential"] = "wald"
    at: Annotated[
        tuple[Annotated[float, Field(ge=0)], ...], BeforeValidator(listed), Field(max_length=MOST_CURVE_TIMES)
    ] = ()
    """The times at which the curves are given, besides the horizon."""

    @abstractmethod
    def sample(self, cohort: Cohort, inputs: Inputs) -> Sample:
        """The chance of each arm."""

    def problems(self, cohort: Cohort) -> list[str]:
        horizon = FollowUp.of(cohort, self.outcome).horizon
        if max(self.at, default=0) > horizon:
            return [f"`at` holds {max(self.at):g}, past the horizon of {horizon:g}. Give earlier times."]
        return horizon_problems(self.view(cohort), self.outcome)

    def survival(self, cohort: Cohort, inputs: Inputs) -> Survival:
        hazards, follow_up = Hazards.read(cohort, self.outcome, inputs), FollowUp.of(cohort, self.outcome)
        times, inference = curve_times(follow_up, self.at), self.inference(cohort)
        sample = self.sample(cohort, inputs)
        values, influence, curves, findings = [], [], [], []
        for arm in range(len(cohort.layout.arms)):
            targeted = hazards.target_in(sample, arm, times)
            fitted, residual = targeted.summary(self.estimand)
            values.append(np.mean(cohort.weights * fitted))
            influence.append(cohort.weights * (fitted - values[-1] + residual))
            curves.append(curve_table(cohort, self.outcome, arm, times, targeted, inference))
            findings += censoring_findings(cohort, arm, targeted.watched)
        limits = (0.0, follow_up.horizon if self.estimand == "rmst" else 1.0)
        means = Estimate(cohort.layout.arms, np.array(values), np.column_stack(influence), None, limits)
        means = self._allow_for_few_events(sample, means)
        return Survival(means, pd.concat(curves, ignore_index=True), findings)

    def _allow_for_few_events(self, sample: Sample, means: Estimate) -> Estimate:
        cohort, counts = sample.cohort, follow_up_table(sample.cohort, self.outcome)
        rarer = counts["events"].to_numpy()
        sizes = effective_size(cohort.weights[:, None] * sample.seen / sample.truncated)
        if self.estimand == "rmst":
            sizes /= means.limits[1] / 2  # An event costs half the horizon, on average.
        else:
            rarer = np.minimum(rarer, counts["n"].to_numpy() - rarer)
        return self.inference(cohort).allow_for_few_events(means, rarer, sizes)

    def arm_means(self, cohort: Cohort, inputs: Inputs) -> tuple[Estimate, list[Finding]]:
        survival = self.survival(cohort, inputs)
        return survival.means, survival.findings

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        survival, follow_up = self.survival(cohort, inputs), follow_up_table(cohort, self.outcome)
        answer = self.compare_arms(cohort, survival.means)
        answer.tables["arm_means"]["events"] = follow_up["events"]
        return Answer(
            {**answer.tables, "curves": survival.curves, "follow_up": follow_up},
            [*survival.findings, *follow_up_findings(cohort, follow_up), *answer.findings],
        )


class SurvivalTmle(SurvivalComparison):
    """Targets cross-fitted hazards (Moore and van der Laan 2009), allowing for confounding and censoring."""

    estimator: Literal["cv_tmle", "trial_only"]
    truncation: Truncation = None

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return survival_needs(cohort, self.outcome, self.learners, self.seed)

    def companions(self, cohort: Cohort) -> Sequence[dict[str, Any]]:
        return [{"estimator": "unadjusted"} | ({"at": self.at} if self.at else {})]

    def sample(self, cohort: Cohort, inputs: Inputs) -> Sample:
        return propensity_sample(cohort, self.outcome, inputs, self.truncation)

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        answer, sample = super().answer(cohort, inputs), self.sample(cohort, inputs)
        (everyone,) = targets(cohort, "ate")
        answer.tables |= {
            **weight_tables(sample, everyone),
            "overlap": propensity_histogram(cohort, sample.propensity),
        }
        answer.findings += [
            *overlap_findings(sample, everyone),
            *balance_findings(cohort, answer.tables["balance"]),
        ]
        return answer


class KaplanMeier(SurvivalComparison):
    """The same pass with no covariates: the product-limit curve, and Greenwood's variance."""

    estimator: Literal["unadjusted"]

    def sample(self, cohort: Cohort, inputs: Inputs) -> Sample:
        return propensity_sample(cohort, self.outcome, None)

    def population(self, cohort: Cohort) -> str:
        return "each arm's own patients"
