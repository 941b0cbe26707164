"""What every way of borrowing shares: the trial-only analysis beside it, and the external data's bias."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import model_validator

from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer, Estimator
from halengine.estimators.fusion.donors import Donor, Screening, find_donors
from halengine.estimators.fusion.evidence import (
    bias_findings,
    bias_table,
    overlap_findings,
    shift_findings,
    shift_table,
    weigh_evidence,
)
from halengine.estimators.fusion.transport import Standardised, Transport
from halengine.estimators.point.sample import targets
from halengine.estimators.point.tmle import Tmle
from halengine.estimators.survival import SurvivalTmle
from halengine.inference.estimate import Estimate
from halengine.inference.sensitivity import judge_negative_control
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding

BOUND_COLUMNS = ["external_weight", "bias_bound", "tipping_bound"]


class Fusion(Estimator):
    """It sees the trial's rows alone. Steps that it needs reduce each donor to what is borrowed from it."""

    estimator: Literal["fusion"]
    borrowing: str = "protected"
    caveat: ClassVar[str] = ""
    """Printed beside the estimate wherever it appears."""
    under_bias: ClassVar[str]
    """What a bias in the external data does to this result, as a sentence."""

    @classmethod
    def suits(cls, keys: dict[str, Any]) -> bool:
        return keys.get("borrowing", "protected") in cls.choices("borrowing")

    @model_validator(mode="before")
    @classmethod
    def _name_the_choices(cls, given: Any) -> Any:
        if isinstance(given, dict) and not cls.suits(given):
            raise ValueError(
                f"`borrowing` cannot be {given.get('borrowing')!r} here. Choose 'protected' (any estimand), "
                "'bounded' (a difference or a ratio), or 'atmle' or 'atmle_select' ('ate' of a continuous or "
                "binary outcome)"
            )
        return given

    @abstractmethod
    def borrowing_needs(self, cohort: Cohort, donors: tuple[Donor, ...]) -> Mapping[str, Step]:
        """The steps that `borrow` reads, beyond the trial's own fits and each donor's arm means."""

    @abstractmethod
    def borrow(self, trial: Cohort, inputs: Inputs) -> Answer:
        """The fused answer, given at least one donor."""

    def judge_bias(self, biases: pd.DataFrame) -> list[Finding]:
        return bias_findings(biases, self.under_bias)

    @property
    def trial_only(self) -> Tmle | SurvivalTmle:
        """The same question, put to the trial alone."""
        kind = SurvivalTmle if "time_to_event" in self.outcome_types else Tmle
        keys = {key: value for key, value in self if key in kind.model_fields}
        return kind.parse(keys | {"estimator": "trial_only"})

    def problems(self, cohort: Cohort) -> list[str]:
        return self.trial_only.problems(cohort)

    def companions(self, cohort: Cohort) -> Sequence[dict[str, Any]]:
        narrowed = {key: value for key, value in self if key in ("by", "at") and value}
        return [{"estimator": "trial_only", **narrowed}, *self.trial_only.companions(cohort)]

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        donors, rmst = find_donors(cohort, self.outcome), self.estimand == "rmst"
        transports = [
            Transport(donor=donor, outcome=self.outcome, rmst=rmst, learners=self.learners, seed=self.seed)
            for donor in donors
        ]
        # Under one name, it is computed once for every way of borrowing.
        alone = self.trial_only.model_copy(
            update={"name": f"{self.outcome}, trial alone", "role": "companion"}
        )
        return {
            **self.trial_only.needs(cohort),
            "alone": alone,
            "screening": Screening(outcome=self.outcome),
            **{f"donor.{index}": step for index, step in enumerate(transports)},
            **(self.borrowing_needs(cohort, donors) if donors else {}),
        }

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        donors, alone = read_donors(inputs), inputs["alone"]["estimates"]
        answer = self.borrow(cohort, inputs) if donors else self.trial_only.answer(cohort, inputs)
        estimates, compared = answer.tables["estimates"], self._compare_sources(cohort, inputs)
        external = sum(int(donor.arms["rows"].sum()) for donor in donors)
        gain = _gain_table(estimates, alone, self.estimand.endswith("_ratio"))
        answer.tables |= compared.tables | {
            "estimates": estimates.drop(columns=BOUND_COLUMNS, errors="ignore").assign(
                n=estimates.get("n", len(cohort) + external), borrowing=self.borrowing, caveat=self.caveat
            ),
            "fusion": gain.assign(borrowing=self.borrowing, n_external=external),
        }
        screened = [Finding(*row) for row in inputs["screening"]["findings"].itertuples(index=False)]
        answer.findings += [*screened, *overlap_findings(donors, cohort.layout.arms), *compared.findings]
        return answer

    def arm_means(self, trial: Cohort, inputs: Inputs) -> Estimate:
        """Each arm's mean, risk or restricted mean in the whole trial."""
        analysis = self.trial_only
        if isinstance(analysis, SurvivalTmle):
            return analysis.arm_means(trial, inputs)[0]
        return analysis.means(analysis.sample(trial, inputs), targets(trial, "ate")[0], inputs)

    def _compare_sources(self, trial: Cohort, inputs: Inputs) -> Answer:
        """How each donor's effect, and its mean in each arm, differ from the whole trial's."""
        means, donors, inference = self.arm_means(trial, inputs), read_donors(inputs), self.inference(trial)
        estimand, alone = "ate" if self.estimand in ("att", "arm_means") else self.estimand, inputs["alone"]
        same_rows = estimand == self.estimand and "subgroup" not in alone["estimates"]
        errors = alone["estimates"]["std_error"].to_numpy() if same_rows else None
        biases = bias_table(weigh_evidence(means, donors, estimand, inference, errors), means.labels)
        shifts = shift_table(weigh_evidence(means, donors, "arm_means", inference))
        is_control = self.role == "negative_control"
        judged = self._judge_negative_control(trial, biases) if is_control else self.judge_bias(biases)
        findings = [*judged, *shift_findings(shifts, self.outcome, self.alpha, self.under_bias)]
        return Answer({"external_bias": biases, "external_arms": shifts}, findings)

    def _judge_negative_control(self, trial: Cohort, biases: pd.DataFrame) -> list[Finding]:
        return [
            judge_negative_control(
                f"{self.outcome!r} ({row.contrast}, {row.source!r} less the trial)",
                row.bias_lower,
                row.bias_upper,
                trial.outcome(self.outcome).margin,
            )
            for row in biases.itertuples()
        ]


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
