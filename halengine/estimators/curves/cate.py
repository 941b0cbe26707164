"""The conditional average treatment effect, along one or two modifiers."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer, Estimator, Truncation, unless_covariate
from halengine.estimators.curves.axes import MOST_POINTS
from halengine.estimators.curves.constancy import constancy_test
from halengine.estimators.curves.effects import Effects
from halengine.estimators.curves.modifiers import At, Modifiers
from halengine.estimators.curves.smoother import Scores
from halengine.estimators.point.means import doubly_robust_means, doubly_robust_scores, targeted
from halengine.estimators.point.overlap import overlap_findings, propensity_histogram, weight_tables
from halengine.estimators.point.sample import Sample, sample_needs, seen_under_each_arm, targets
from halengine.estimators.survival.follow_up import censoring_findings, horizon_problems
from halengine.estimators.survival.targeting import Hazards, propensity_sample, survival_needs
from halengine.inference.estimate import Estimate, contrast
from halengine.nuisance.hazard import FollowUp
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding, note, warning
from halengine.spec.base import listed
from halengine.spec.study import Columns, Label

MOST_GROUPS = 20
FEWEST_IN_GROUP = 5
"""Independent units with an observed outcome, in each arm; three times as many if the group has a curve."""

Values = Annotated[tuple[Label, ...], BeforeValidator(listed), Field(min_length=1, max_length=MOST_POINTS)]


@dataclass(frozen=True)
class ArmScores:
    """Pseudo-outcomes, rows by arms, whose mean given the covariates is the outcome under that arm."""

    values: Floats
    means: Estimate
    sample: Sample
    findings: list[Finding]


class ConditionalEffect(Estimator):
    """Regresses the difference of the arms' targeted scores on the modifiers. A subclass gives `scores`."""

    estimator: Literal["cv_tmle", "trial_only"]
    estimand: Literal["cate"]
    interval: Literal["wald"] = "wald"
    by: Annotated[Columns, Field(min_length=1, max_length=2)]
    """The modifiers, which must be covariates."""
    at: dict[str, Values] | Values | None = None
    """Where to give the effect: values of the first numeric modifier, or values by modifier."""
    truncation: Truncation = None

    @abstractmethod
    def scores(self, cohort: Cohort, inputs: Inputs) -> ArmScores: ...

    def problems(self, cohort: Cohort) -> list[str]:
        cohort = self.view(cohort)
        if len(set(self.by)) < len(self.by):
            return [f"`by` lists {self.by[0]!r} twice. List it once."]
        for name in self.by:
            if problems := unless_covariate("`by`", name, cohort.covariates.columns):
                return problems
            if cohort.covariates[name].nunique(dropna=False) < 2:
                return [f"`by` names {name!r}, which is the same for everyone. Choose another modifier."]
        modifiers = Modifiers.read(cohort, self.by)
        return self._group_problems(cohort, modifiers) or modifiers.problems(self._asked(modifiers))

    def _group_problems(self, cohort: Cohort, modifiers: Modifiers) -> list[str]:
        if len(modifiers.levels) > MOST_GROUPS:
            return [
                f"`by` makes {len(modifiers.levels)} groups and the limit is {MOST_GROUPS}. Merge levels."
            ]
        units = np.arange(len(cohort)) if cohort.clusters is None else cohort.clusters
        seen, fewest = (
            seen_under_each_arm(cohort, self.outcome),
            FEWEST_IN_GROUP * (3 if modifiers.axes else 1),
        )
        problems = []
        for group in range(max(len(modifiers.levels), 1)):
            members = modifiers.groups == group
            among = f"among those with {modifiers.label(group)} " if modifiers.levels.size else ""
            count = min(len(np.unique(units[members & rows])) for rows in seen.T)
            if count < fewest:
                problems.append(
                    f"The effect by {' and '.join(self.by)} needs outcomes from {fewest} "
                    f"{'rows' if cohort.clusters is None else 'clusters'} in each arm, and {among}one "
                    f"arm has {count}. Merge levels, leave some out with `where`, or use fewer modifiers."
                )
            elif not np.ptp(modifiers.X[members], axis=0).all():
                problems.append(f"A modifier does not vary {among.strip()}. Use one modifier.")
        return problems

    def _asked(self, modifiers: Modifiers) -> At:
        return {modifiers.names[0]: self.at} if isinstance(self.at, tuple) else self.at or {}

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        scores, modifiers = self.scores(cohort, inputs), Modifiers.read(cohort, self.by)
        (everyone,) = targets(cohort, "ate")
        findings = [*scores.findings, *overlap_findings(scores.sample, everyone)]
        contrasts = [self._contrast(cohort, modifiers, scores, arm) for arm in everyone.arms[1:]]
        tables = {
            name: pd.concat([answer.tables[name] for answer in contrasts], ignore_index=True)
            for name in contrasts[0].tables
        }
        tables["row_effects"]["supported"] &= not any(finding.disqualifies for finding in findings)
        tables |= self.compare_arms(cohort, scores.means).tables | weight_tables(scores.sample, everyone)
        tables["estimates"]["estimand"] = "ate"
        tables["overlap"] = propensity_histogram(cohort, scores.sample.propensity)
        findings += [finding for answer in contrasts for finding in answer.findings]
        if gaps := int(np.isnan(modifiers.X).any(axis=1).sum()):
            message = f"The curve is for people whose modifiers are known, and leaves out {gaps} rows."
            findings.append(note("modifier_missing", message))
        return Answer(tables, findings)

    def _contrast(self, cohort: Cohort, modifiers: Modifiers, scores: ArmScores, arm: int) -> Answer:
        """One treated arm against control."""
        average, inference, at = contrast(scores.means, "ate"), self.inference(cohort), self._asked(modifiers)
        differences, label = scores.values[:, arm] - scores.values[:, 0], average.labels[arm - 1]
        seen, inverse = scores.sample.seen[:, [0, arm]], 1 / scores.sample.truncated[:, [0, arm]]
        per_event = (seen * inverse).sum(axis=1) * (cohort.outcome(self.outcome).type != "continuous")
        effects = Effects.learn(cohort, modifiers, Scores(differences, per_event), seen, average.limits)
        hypothesis = f"the effect is constant in {' and '.join(self.by)}"
        test = constancy_test(differences, modifiers.X, modifiers.groups, cohort.weights, inference)
        tables = {
            "curves": effects.curves(at, inference),
            "curve_tests": pd.DataFrame([{"hypothesis": hypothesis, **test}]),
            "curve_models": effects.summary(),
            "row_effects": effects.lattice(at, inference),
        }
        findings = [finding for model in effects.models for finding in model.findings()]
        if thin := int((~tables["curves"]["supported"]).sum()):
            message = (
                f"At {thin} of the {len(tables['curves'])} points of the curve of {label}, an arm has almost "
                "no one with such modifiers. Those points are marked as unsupported."
            )
            findings.append(warning("thin_curve", message))
        return Answer({name: table.assign(contrast=label) for name, table in tables.items()}, findings)


class Cate(ConditionalEffect):
    """The difference in a continuous outcome's mean, or in a binary outcome's risk."""

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return sample_needs(cohort, self.outcome, self.learners, self.seed)

    def scores(self, cohort: Cohort, inputs: Inputs) -> ArmScores:
        sample = Sample.read(cohort, self.outcome, inputs, self.truncation)
        (everyone,) = targets(cohort, "ate")
        expected = targeted(sample, everyone)
        values = doubly_robust_scores(replace(sample, expected=expected))
        return ArmScores(values, doubly_robust_means(sample, everyone, expected), sample, [])


class SurvivalCate(ConditionalEffect):
    """The difference in the risk of the event by the horizon."""

    outcome_types = ("time_to_event",)

    def problems(self, cohort: Cohort) -> list[str]:
        return super().problems(cohort) + horizon_problems(self.view(cohort), self.outcome)

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return survival_needs(cohort, self.outcome, self.learners, self.seed)

    def scores(self, cohort: Cohort, inputs: Inputs) -> ArmScores:
        hazards = Hazards.read(cohort, self.outcome, inputs)
        sample = propensity_sample(cohort, self.outcome, inputs, self.truncation)
        horizon = np.array([FollowUp.of(cohort, self.outcome).horizon])
        arms = [hazards.target_in(sample, arm, horizon) for arm in range(len(cohort.layout.arms))]
        values = np.column_stack([np.add(*arm.summary("ate")) for arm in arms])
        risks = cohort.weights @ values / len(cohort)
        means = Estimate(
            cohort.layout.arms, risks, cohort.weights[:, None] * (values - risks), None, (0.0, 1.0)
        )
        findings = [
            item for code, arm in enumerate(arms) for item in censoring_findings(cohort, code, arm.watched)
        ]
        return ArmScores(values, means, sample, findings)
