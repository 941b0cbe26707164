"""Borrowing through a learned model of how the trial's outcomes differ from the external data's."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np
import pandas as pd

from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer
from halengine.estimators.fusion.base import Fusion
from halengine.estimators.fusion.donors import Donor, find_donors, pool
from halengine.estimators.fusion.pooled import PooledEffect
from halengine.estimators.point.overlap import MOST_EXTRAPOLATED
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding, note, unsupported, warning

POOLED_POPULATION = "the trial and external populations, pooled"
SMALL_TRIAL = 300


class Adapting(Fusion):
    estimand: Literal["ate"]
    interval: Literal["wald"] = "wald"
    may_drop_treatment: ClassVar[bool] = False

    def problems(self, cohort: Cohort) -> list[str]:
        if problems := super().problems(cohort):
            return problems
        randomised = cohort.restrict("primary").known_propensity
        obstacles = {
            "more than two arms": len(cohort.layout.arms) > 2,
            "a `probability` that differs between patients": randomised is None
            or np.ptp(randomised[:, 0]) > 0,
            "a `causal_gap`": self.causal_gap is not None,
        }
        return [
            f"{self.borrowing!r} cannot take {obstacle}. Use 'protected', which can."
            for obstacle, present in obstacles.items()
            if present
        ]

    def borrowing_needs(self, cohort: Cohort, donors: tuple[Donor, ...]) -> Mapping[str, Step]:
        pooled = PooledEffect(
            donor=pool(donors),
            outcome=self.outcome,
            may_drop_treatment=self.may_drop_treatment,
            learners=self.learners,
            alpha=self.alpha,
            seed=self.seed,
        )
        return {"pooled": pooled}

    def borrow(self, trial: Cohort, inputs: Inputs) -> Answer:
        tables = inputs["pooled"]
        summary = tables["summary"].iloc[0]
        message = (
            f"Pooling the sources gives {summary.pooled:.3g}, of which the bias model puts "
            f"{summary.bias:.3g} down to enrolment. The result is the trial's effect averaged over the "
            "covariates of all sources, which differs from that in the trial population if the effect varies."
        )
        findings = [note("pooled_population", message)]
        if summary.unlike_trial > MOST_EXTRAPOLATED:
            message = (
                f"About {summary.unlike_trial:.0%} of the pooled population is unlike anyone in the trial, "
                "and its effect is extrapolated. Apply the trial's eligibility criteria with `where`."
            )
            findings.append(unsupported("beyond_trial", message))
        if len(trial) < SMALL_TRIAL:
            message = f"With under {SMALL_TRIAL} trial patients, this interval may be too narrow."
            findings.append(warning("small_trial", message))
        estimates = tables["estimates"].assign(population=POOLED_POPULATION)
        return Answer({"estimates": estimates, "bias_model": tables["bias_model"]}, findings)


class Adaptive(Adapting):
    """The bias model always has a constant and a treatment term, so no bias in the effect is assumed away."""

    under_bias = "The bias model allows for it."

    borrowing: Literal["atmle"]


class AdaptiveSelecting(Adapting):
    """The published form. If the lasso drops the treatment term, the interval treats that bias as zero."""

    may_drop_treatment = True
    caveat = "interval not valid unless treatment-dependent bias is absent or large"
    under_bias = "The bias model may have allowed for only part of it."

    borrowing: Literal["atmle_select"]
    assume: Literal["bias_absent_or_large"] | None = None
    """Declares that a bias in the external effect is either nil, or so large that the lasso will find it."""

    def problems(self, cohort: Cohort) -> list[str]:
        problems = super().problems(cohort)
        if self.assume is None:
            problems.append(
                "'atmle_select' covers far less often than it claims when the external effect has a small "
                "bias. Use 'bounded' or 'atmle', or to run it all the same, declare "
                '`assume = "bias_absent_or_large"`.'
            )
        if (donors := find_donors(cohort, self.outcome)) and len(pool(donors).arms) < 2:
            problems.append("'atmle_select' needs external data in both arms. Use 'bounded' or 'atmle'.")
        return problems

    def judge_bias(self, biases: pd.DataFrame) -> list[Finding]:
        message = (
            f"atmle_select: {self.caveat}. The data cannot confirm that, and the interval ignores the "
            "choice of the bias model."
        )
        return [warning("assumed_bias", message), *super().judge_bias(biases)]
