"""What every way of borrowing shares: the trial-only analysis beside it, and the external data's bias."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from halengine.cohort.cohort import Cohort
from halengine.estimation.borrowing.donors import Screening, find_donors
from halengine.estimation.borrowing.evidence import (
    bias_findings,
    bias_table,
    overlap_findings,
    shift_findings,
    shift_table,
    weigh_evidence,
)
from halengine.estimation.borrowing.transport import Standardised, Transport
from halengine.estimation.part import Answer, Part
from halengine.inference.estimate import Estimate
from halengine.nuisance.donor import Donor
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding

if TYPE_CHECKING:
    from halengine.estimation.analysis import Analysis

FUSED = {"estimator": ("fusion",)}
SCORED = "scored."
"""Starts the name of a regression that has the donors' scores beside its own terms."""
BOUND_COLUMNS = ["external_weight", "bias_bound", "tipping_bound"]


class Borrowing(Part, ABC):
    """It sees the trial's rows alone. Steps that it needs reduce each donor to what is borrowed from it."""

    axis = "borrowing"
    caveat: ClassVar[str] = ""
    """Printed beside the estimate wherever it appears."""
    under_bias: ClassVar[str]
    """What a bias in the external data does to this result, as a sentence."""
    pools: ClassVar[bool] = False
    """Whether its population is that of all sources together, not the trial's."""

    @abstractmethod
    def borrowing_needs(self, cohort: Cohort, donors: tuple[Donor, ...]) -> Mapping[str, Step]:
        """The steps that `borrow` reads, beyond the trial's own fits and each donor's arm means."""

    @abstractmethod
    def borrow(self, trial: Cohort, inputs: Inputs) -> Answer:
        """The fused answer, given at least one donor."""

    def judge_bias(self, biases: pd.DataFrame) -> list[Finding]:
        return bias_findings(biases, self.under_bias)

    @property
    def trial_only(self) -> "Analysis":
        """The same question, put to the trial alone."""
        return self.analysis.but(estimator="trial_only", borrowing=None, bias_bound=None, assume=None)

    @property
    def overall(self) -> "Analysis":
        """The arms' means in the whole trial, with which each source is compared."""
        plain = {
            "estimand": "ate" if self.analysis.estimand in ("att", "arm_means") else self.analysis.estimand
        }
        return self.trial_only.but(
            **plain | self.analysis.question.overall() | {"by": (), "population": "all"}
        )

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        analysis, donors = self.analysis, find_donors(cohort, self.analysis.outcome)
        # Under one name, these are computed once for every way of borrowing.
        shared = {
            "name": f"{analysis.outcome}, trial alone",
            "role": "companion",
            "margin": None,
            "better": None,
        }
        alone = self.trial_only.but(
            **shared | (analysis.question.overall() if analysis.question.is_curve else {})
        )
        means = self.overall.but(
            **shared,
            estimand="rmst" if self.overall.question.summary == "rmst" else "ate",
            at=(),
            interval="wald",
            planned_size=None,
            planned_std_errors=None,
            causal_gap=None,
            alpha=0.05,
        )
        return {
            **self.trial_only.needs(cohort),
            "alone": alone,
            "screening": Screening(outcome=analysis.outcome),
            **{
                f"donor.{index}": Transport(donor=donor, analysis=means) for index, donor in enumerate(donors)
            },
            **(self.borrowing_needs(cohort, donors) if donors else {}),
        }

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        donors, alone = read_donors(inputs), inputs["alone"]["estimates"]
        answer = self.borrow(cohort, inputs) if donors else self.trial_only.answer(cohort, own_inputs(inputs))
        estimates, external = (
            answer.tables["estimates"],
            sum(int(donor.arms["rows"].sum()) for donor in donors),
        )
        gain = _gain_table(estimates, alone, self.analysis.question.is_ratio)
        tables = {
            "estimates": estimates.drop(columns=BOUND_COLUMNS, errors="ignore").assign(
                n=estimates.get("n", len(cohort) + external), borrowing=self.name, caveat=self.caveat
            ),
            "fusion": gain.assign(borrowing=self.name, n_external=external),
        }
        screened = [Finding(*row) for row in inputs["screening"]["findings"].itertuples(index=False)]
        answer |= Answer(tables, [*screened, *overlap_findings(donors, cohort.layout.arms)])
        return answer | self._compare_sources(cohort, inputs)

    def arm_means(self, trial: Cohort, inputs: Inputs) -> Estimate:
        """Each arm's mean, risk or restricted mean in the whole trial."""
        method = self.overall.method
        return method.result(method.sample(trial, inputs), method.groups(trial)[0], inputs).means

    def _compare_sources(self, trial: Cohort, inputs: Inputs) -> Answer:
        """How each donor's effect, and its mean in each arm, differ from the whole trial's."""
        analysis, donors = self.analysis, read_donors(inputs)
        means, inference = self.arm_means(trial, own_inputs(inputs)), analysis.inference(trial)
        biases = bias_table(
            weigh_evidence(means, donors, self.overall.question.scale, inference), means.labels
        )
        shifts = shift_table(weigh_evidence(means, donors, "none", inference))
        findings = [
            *self.judge_bias(biases),
            *shift_findings(shifts, analysis.outcome, analysis.alpha, self.under_bias),
        ]
        # Negative controls are judged together, once all are in.
        return Answer(
            {"external_bias": biases, "external_arms": shifts},
            findings * (analysis.role != "negative_control"),
        )


def own_inputs(inputs: Inputs) -> Inputs:
    """Those of the trial-only analysis."""
    return {name: tables for name, tables in inputs.items() if not name.startswith(SCORED)}


def read_donors(inputs: Inputs) -> list[Standardised]:
    return [Standardised.read(tables) for name, tables in inputs.items() if name.startswith("donor.")]


def _gain_table(fused: pd.DataFrame, alone: pd.DataFrame, is_ratio: bool) -> pd.DataFrame:
    """Each fused interval beside the trial's. Width falls as the square root of a trial's size."""
    shown, size = ["estimate", "lower", "upper"], alone["n"].to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        limits = np.array([[table["lower"], table["upper"]] for table in (fused, alone)])
        fused_width, trial_width = np.diff(np.log(limits) if is_ratio else limits, axis=1)[:, 0]
        ratio = fused_width / trial_width
        gain = {"n_trial": size, "width_ratio": ratio, "patients_gained": size * (1 / ratio**2 - 1)}
    own = {name: fused[name] for name in ("contrast", "subgroup", *shown) if name in fused}
    beside = {f"trial_{name}": alone[name] for name in shown}
    return pd.DataFrame(own | beside | gain | {name: fused.get(name, np.nan) for name in BOUND_COLUMNS})
