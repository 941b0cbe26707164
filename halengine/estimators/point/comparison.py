"""From arm means to the rows of an answer: estimands, subgroups and joint intervals."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from halengine.arrays import Floats, Tables
from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer, Estimator
from halengine.estimators.point.means import crude_means
from halengine.estimators.point.sample import Target, effective_size, targets
from halengine.estimators.point.subgroups import interaction_tests, subgroup_problems
from halengine.inference.estimate import Estimate, contrast
from halengine.pipeline.steps import is_row_level

BAND = ["band_lower", "band_upper"]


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
        return [] if self.by is None else subgroup_problems(cohort, self.outcome, self.estimand, self.by)

    def compare(
        self,
        cohort: Cohort,
        target: Target,
        means: Estimate,
        weights: Floats,
        std_errors: Floats | None = None,
    ) -> Answer:
        """The answer for one target, whose residuals had these `weights`."""
        means = self._allowing_for_few_events(cohort, means, weights)
        answer = self.compare_arms(cohort, means, crude_means(cohort, self.outcome, target), std_errors)
        answer.tables["arm_means"] = answer.tables["arm_means"].assign(**self._counts(cohort, weights))
        if target.subgroup is not None:
            answer.tables["estimates"]["n"] = int(target.rows.sum())
        return answer

    def std_errors(self, cohort: Cohort, means: Estimate, weights: Floats) -> Floats:
        """Those that `compare` gives by default."""
        effect = contrast(self._allowing_for_few_events(cohort, means, weights), self.estimand)
        return self.inference(cohort).std_errors(effect)

    def _counts(self, cohort: Cohort, weights: Floats) -> dict[str, Floats]:
        seen = weights > 0
        counts = {"observed": seen.sum(axis=0)}
        if cohort.outcome(self.outcome).type == "binary":
            counts["events"] = np.nan_to_num(cohort.y(self.outcome)) @ seen
        return counts

    def _allowing_for_few_events(self, cohort: Cohort, means: Estimate, weights: Floats) -> Estimate:
        counts = self._counts(cohort, weights)
        if "events" not in counts:
            return means
        rarer = np.minimum(counts["events"], counts["observed"] - counts["events"])
        return self.inference(cohort).allow_for_few_events(means, rarer, effective_size(weights))

    def join(self, cohort: Cohort, answers: Sequence[tuple[Target, Answer]]) -> Answer:
        """Stack the targets' answers, with intervals that hold for all of them together."""
        findings = [finding for _, answer in answers for finding in answer.findings]
        if len(answers) == 1 and self.by is None:
            return Answer(answers[0][1].tables, findings)
        for _, answer in answers:
            # What disqualifies one target leaves the others standing.
            estimates = answer.tables["estimates"]
            sound = not any(finding.disqualifies for finding in answer.findings)
            estimates["supported"] = estimates.get("supported", True) & sound
        tables = _stacked(answers)
        together, errors = self._together(cohort, tables), tables["estimates"]["std_error"].to_numpy()
        tables["estimates"][BAND] = self.intervals(cohort, together, errors)[BAND]
        if self.by is not None and self.estimand != "arm_means" and self.role != "companion":
            tables["subgroup_tests"] = interaction_tests(together, errors, self.by, self.inference(cohort))
        return Answer(tables, [replace(finding, disqualifies=False) for finding in findings])

    def _together(self, cohort: Cohort, tables: Tables) -> Estimate:
        """The stacked rows as one estimate."""
        like = contrast(crude_means(cohort, self.outcome, self.targets(cohort)[0]), self.estimand)
        shown = tables["estimates"]["estimate"].to_numpy()
        return replace(
            like,
            labels=tuple(tables["estimates"]["contrast"]),
            values=np.log(shown) if like.log_scale else shown,
            influence=tables["row_influence"].to_numpy(),
        )


def _stacked(answers: Sequence[tuple[Target, Answer]]) -> Tables:
    """Summaries one below another, labelled by subgroup; patient-level tables side by side."""
    parts: dict[str, list[pd.DataFrame]] = {}
    for target, answer in answers:
        for name, table in answer.tables.items():
            if is_row_level(name):
                table = table.add_suffix(f" ({target.name})")
            elif target.subgroup is not None:
                table = table.assign(subgroup=target.subgroup)
            parts.setdefault(name, []).append(table)
    return {
        name: pd.concat(tables, axis=1) if is_row_level(name) else pd.concat(tables, ignore_index=True)
        for name, tables in parts.items()
    }
