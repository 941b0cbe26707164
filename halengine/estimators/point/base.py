"""What point-treatment estimators share: estimands, subgroups, nuisance fits and diagnostics."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
from pydantic import Field

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort
from halengine.errors import did_you_mean
from halengine.estimators.base import Answer, Estimator
from halengine.estimators.point.means import crude_means, crude_weights
from halengine.estimators.point.overlap import (
    balance_findings,
    overlap_findings,
    propensity_histogram,
    weight_tables,
)
from halengine.estimators.point.sample import Sample, Target, effective_size, missingness_needs, targets
from halengine.findings import Finding, warning
from halengine.inference import Estimate, contrast
from halengine.nuisance.regressions import OutcomeRegression, propensity_needs
from halengine.steps import Inputs, Step

MOST_SUBGROUPS = 20
FEWEST_IN_SUBGROUP_ARM = 5
OTHER_BOUNDS = (0.005, 0.025, 0.05)


class ArmComparison(Estimator):
    """Turns arm means, for each target population, into the rows of an answer."""

    estimand: Literal["ate", "att", "risk_ratio", "odds_ratio", "arm_means"]
    by: str | None = None
    """A covariate whose levels are subgroups."""

    def targets(self, cohort: Cohort) -> list[Target]:
        return targets(cohort, self.estimand, self.by)

    def problems(self, cohort: Cohort) -> list[str]:
        cohort = self.view(cohort)
        y = cohort.y(self.outcome)
        if self.estimand == "risk_ratio" and np.nanmin(y) < 0:
            return [
                f"A ratio needs an outcome that is never negative, and {self.outcome!r} is. Ask for 'ate'."
            ]
        if self.estimand == "odds_ratio" and (np.nanmin(y) < 0 or np.nanmax(y) > 1):
            return [
                f"An odds ratio needs an outcome between 0 and 1, and {self.outcome!r} is not. Ask for 'ate'."
            ]
        return [] if self.by is None else self._subgroup_problems(cohort, self.by)

    def _subgroup_problems(self, cohort: Cohort, by: str) -> list[str]:
        if by not in cohort.covariates:
            return [
                f"`by` names {by!r}, "
                f"which is not in `covariates`.{did_you_mean(by, cohort.covariates) or ' Add it.'}"
            ]
        if (levels := cohort.covariates[by].nunique()) > MOST_SUBGROUPS:
            return [
                f"{by!r} has {levels} values, and subgroups stop at {MOST_SUBGROUPS}. "
                "Group its values, or ask for the estimand 'cate'."
            ]
        return [
            f"The subgroup {target.subgroup} has {count} observed outcomes in arm {label!r}, and needs "
            f"{FEWEST_IN_SUBGROUP_ARM}. Merge it with another, or leave it out with `where`."
            for target in self.targets(cohort)
            for label, count in zip(
                target.labels(cohort),
                (crude_weights(cohort, self.outcome, target) > 0).sum(axis=0),
                strict=True,
            )
            if count < FEWEST_IN_SUBGROUP_ARM
        ]

    def compare(
        self,
        cohort: Cohort,
        target: Target,
        means: Estimate,
        weights: Floats,
        std_errors: Floats | None = None,
    ) -> Answer:
        """The answer for one target, whose residuals had these `weights`."""
        findings: list[Finding] = []
        seen = weights > 0
        counts = {"observed": seen.sum(axis=0)}
        if cohort.outcome(self.outcome).type == "binary":
            counts["events"] = events = np.nan_to_num(cohort.y(self.outcome)) @ seen
            rarer = np.minimum(events, counts["observed"] - events)
            means = self.inference(cohort).allow_for_few_events(means, rarer, effective_size(weights))
        tables = self.compare_arms(cohort, means, crude_means(cohort, self.outcome, target), std_errors)
        undefined = np.isnan(tables["estimates"]["estimate"].to_numpy())
        if undefined.any():
            tables["estimates"]["supported"] = ~undefined
            message = (
                "An arm has no events, or nothing but events, so this ratio is undefined. "
                "Ask for the difference, 'ate'."
            )
            findings.append(warning("undefined_ratio", message))
        tables["arm_means"] = tables["arm_means"].assign(**counts)
        if target.subgroup is not None:
            tables["estimates"]["n"] = int(target.rows.sum())
        return Answer(tables, findings)

    def join(self, cohort: Cohort, answers: Sequence[tuple[Target, Answer]]) -> Answer:
        """Stack the targets' answers, with intervals that hold for all of them together."""
        findings = [finding for _, answer in answers for finding in answer.findings]
        if len(answers) == 1 and self.by is None:
            return Answer(answers[0][1].tables, findings)
        stacked: dict[str, list[pd.DataFrame]] = {}
        for target, answer in answers:
            # What disqualifies one subgroup leaves the others standing.
            estimates = answer.tables["estimates"]
            sound = not any(finding.disqualifies for finding in answer.findings)
            estimates["supported"] = estimates.get("supported", True) & sound

            for name, table in answer.tables.items():
                labelled = table.assign(subgroup=target.subgroup) if self.by else table
                stacked.setdefault(name, []).append(
                    table.add_suffix(f" ({target.name})") if name.startswith("row_") else labelled
                )
        tables = {
            name: pd.concat(
                parts, axis=int(name.startswith("row_")), ignore_index=not name.startswith("row_")
            )
            for name, parts in stacked.items()
        }
        tables["estimates"] = self._with_joint_band(cohort, tables, self.estimand.endswith("_ratio"))
        return Answer(tables, [replace(finding, disqualifies=False) for finding in findings])

    def _with_joint_band(self, cohort: Cohort, tables: Tables, is_ratio: bool) -> pd.DataFrame:
        estimates = tables["estimates"]
        limits = contrast(crude_means(cohort, self.outcome, self.targets(cohort)[0]), self.estimand).limits
        with np.errstate(divide="ignore"):
            values = (
                np.log(estimates["estimate"].to_numpy()) if is_ratio else estimates["estimate"].to_numpy()
            )
        together = Estimate(
            tuple(estimates["contrast"]), values, tables["row_influence"].to_numpy(), None, limits, is_ratio
        )
        joint = self.intervals(cohort, together, estimates["std_error"].to_numpy())
        return estimates.assign(band_lower=joint["band_lower"], band_upper=joint["band_upper"])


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
