"""Borrowing through a learned model of how the trial's outcomes differ from the external data's."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import pandas as pd

from halengine.cohort.cohort import Cohort
from halengine.estimation.borrowing.donors import find_donors, pool
from halengine.estimation.borrowing.fusion import FUSED, Borrowing
from halengine.estimation.borrowing.pooled import PooledEffect
from halengine.estimation.comparison import cluster_findings
from halengine.estimation.overlap import MOST_EXTRAPOLATED
from halengine.estimation.part import MEASURED, Answer
from halengine.nuisance.donor import Donor
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding, note, unsupported, warning

POOLED_POPULATION = "the trial and external populations, pooled"
SMALL_TRIAL = 300


class Adaptive(Borrowing):
    """The bias model always has a constant and a treatment term, so no bias in the effect is assumed away."""

    name = "atmle"
    only: ClassVar = {
        **FUSED,
        "outcome": MEASURED,
        "estimand": ("ate",),
        "population": ("all",),
        "interval": ("wald",),
    }
    refuses = ("by", "causal_gap", "truncation", "fluctuation", "form")
    pools = True
    under_bias = "The bias model allows for it."
    words = (
        "The estimator is adaptive TMLE on all sources, less the bias that a HAL model attributes to being "
        "outside the trial."
    )
    may_drop_treatment: ClassVar[bool] = False

    def problems(self, cohort: Cohort) -> list[str]:
        randomised = cohort.restrict("primary").known_propensity
        obstacles = {
            "more than two arms": len(cohort.layout.arms) > 2,
            "a `probability` that differs between patients": randomised is None
            or np.ptp(randomised[:, 0]) > 0,
        }
        return [
            f"{self.name!r} cannot take {obstacle}. Use 'protected', which can."
            for obstacle, present in obstacles.items()
            if present
        ]

    def borrowing_needs(self, cohort: Cohort, donors: tuple[Donor, ...]) -> Mapping[str, Step]:
        pooled = PooledEffect(
            donor=pool(donors),
            outcome=self.analysis.outcome,
            may_drop_treatment=self.may_drop_treatment,
            learners=self.analysis.learners,
            alpha=self.analysis.alpha,
            seed=self.analysis.seed,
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
        findings = [note("pooled_population", message), *cluster_findings(self.analysis.inference(trial))]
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


class AdaptiveSelecting(Adaptive):
    """The published form. If the lasso drops the treatment term, the interval treats that bias as zero."""

    name = "atmle_select"
    keys = ("assume",)
    may_drop_treatment = True
    caveat = "interval not valid unless treatment-dependent bias is absent or large"
    under_bias = "The bias model may have allowed for only part of it."

    words = f"{Adaptive.words} In this form, the interval is not valid under a small bias."

    def problems(self, cohort: Cohort) -> list[str]:
        problems = super().problems(cohort)
        if self.analysis.assume is None:
            problems.append(
                "'atmle_select' covers far less often than it claims when the external effect has a small "
                "bias. Use 'bounded' or 'atmle', or to run it all the same, declare "
                '`assume = "bias_absent_or_large"`.'
            )
        if (donors := find_donors(cohort, self.analysis.outcome)) and len(pool(donors).arms) < 2:
            problems.append("'atmle_select' needs external data in both arms. Use 'bounded' or 'atmle'.")
        return problems

    def judge_bias(self, biases: pd.DataFrame) -> list[Finding]:
        message = (
            f"atmle_select: {self.caveat}. The data cannot confirm that, and the interval ignores the "
            "choice of the bias model."
        )
        return [warning("assumed_bias", message), *super().judge_bias(biases)]
