"""The conditional average treatment effect, along one or two modifiers."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.comparison import tabulate
from halengine.estimation.curves.axes import MOST_POINTS
from halengine.estimation.curves.constancy import constancy_test
from halengine.estimation.curves.effects import Effects
from halengine.estimation.curves.modifiers import At, Modifiers
from halengine.estimation.curves.smoother import PseudoOutcomes
from halengine.estimation.estimands import Estimand
from halengine.estimation.part import MEASURED, Answer, unless_covariate
from halengine.estimation.sample import Result, Sample
from halengine.estimation.scores import Scores
from halengine.estimation.subgroups import discreet
from halengine.estimation.weights import Group, seen_under_each_arm
from halengine.pipeline.steps import Inputs
from halengine.results.findings import note, warning

MOST_GROUPS = 20
FEWEST_IN_GROUP = 5
"""Independent units with an observed outcome, in each arm; three times as many if the group has a curve."""


class ConditionalEffect(Estimand):
    """Regresses the difference of the arms' targeted scores on the modifiers."""

    name = "cate"
    is_curve = True
    only: ClassVar = {
        "outcome": (*MEASURED, "time_to_event"),
        "population": ("all",),
        "estimator": ("cv_tmle", "trial_only", "fusion"),
        "interval": ("wald",),
    }
    keys = ("by", "at", "summary")
    words = "The curve is an undersmoothed HAL working model for the effect, fitted to the targeted scores."

    @property
    def summary(self) -> str:
        return "rmst" if self.analysis.summary == "rmst" else "mean"

    @property
    def by(self) -> tuple[str, ...]:
        return self.analysis.by

    def groups(self, cohort: Cohort) -> list[Group]:
        return [Group(cohort.rows_of("all"), tuple(range(len(cohort.layout.arms))))]

    def overall(self) -> dict[str, Any]:
        return {
            "estimand": "rmst" if self.summary == "rmst" else "ate",
            "by": (),
            "at": (),
            "summary": "risk",
        }

    def problems(self, cohort: Cohort) -> list[str]:
        cohort = self.analysis.view(cohort)
        if not self.by:
            return ["'cate' needs `by`: the one or two covariates along which the effect is wanted. Add it."]
        if self.summary == "rmst" and self.analysis.outcome_type != "time_to_event":
            return ["`summary` is for a time-to-event outcome. Remove it."]
        if len(set(self.by)) < len(self.by):
            return [f"`by` lists {self.by[0]!r} twice. List it once."]
        for name in self.by:
            if problems := unless_covariate("`by`", name, cohort.covariates.columns):
                return problems
            if cohort.covariates[name].nunique(dropna=False) < 2:
                return [f"`by` names {name!r}, which is the same for everyone. Choose another modifier."]
        modifiers = Modifiers.read(cohort, self.by)
        if not all(0 < len(values) <= MOST_POINTS for values in self._asked(modifiers).values()):
            return [f"`at` takes from 1 to {MOST_POINTS} values of a modifier. Give that many."]
        return self._group_problems(cohort, modifiers) or modifiers.problems(self._asked(modifiers))

    def _group_problems(self, cohort: Cohort, modifiers: Modifiers) -> list[str]:
        if len(modifiers.levels) > MOST_GROUPS:
            return [
                f"`by` makes {len(modifiers.levels)} groups and the limit is {MOST_GROUPS}. Merge levels."
            ]
        units = np.arange(len(cohort)) if cohort.clusters is None else cohort.clusters
        seen, fewest = (
            seen_under_each_arm(cohort, self.analysis.outcome),
            FEWEST_IN_GROUP * (3 if modifiers.axes else 1),
        )
        problems = []
        for group in range(max(len(modifiers.levels), 1)):
            members = modifiers.groups == group
            name = discreet(cohort, modifiers.label(group), members, self.by)
            among = f"in the subgroup {name} " if modifiers.levels.size else ""
            count = min(len(np.unique(units[members & rows])) for rows in seen.T)
            if count < fewest:
                problems.append(
                    f"The effect by {' and '.join(self.by)} needs outcomes from {fewest} "
                    f"{'rows' if cohort.clusters is None else 'clusters'} in each arm, and {among}one "
                    f"arm has fewer. Merge levels, leave some out, or use fewer modifiers."
                )
            elif not np.ptp(modifiers.X[members], axis=0).all():
                problems.append(f"A modifier does not vary {among.strip()}. Use one modifier.")
        return problems

    def _asked(self, modifiers: Modifiers) -> At:
        at = self.analysis.at
        return at if isinstance(at, dict) else {modifiers.names[0]: at} if at else {}

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        method, modifiers = self.analysis.method, Modifiers.read(cohort, self.by)
        sample, (everyone,) = method.sample(cohort, inputs), self.groups(cohort)
        result = method.result(sample, everyone, inputs)
        average = tabulate(sample, result) | method.overview(sample)
        average.tables["estimates"]["estimand"] = self.overall()["estimand"]
        splits = [
            [own.scores(own.weights(everyone), method.update) for own in alike] for alike in sample.splits
        ]
        contrasts = [self._contrast(sample, modifiers, result, splits, arm) for arm in everyone.arms[1:]]
        tables = average.tables | {
            name: pd.concat([answer.tables[name] for answer in contrasts], ignore_index=True)
            for name in contrasts[0].tables
        }
        tables["row_effects"]["supported"] &= not any(finding.disqualifies for finding in average.findings)
        findings = [finding for answer in (average, *contrasts) for finding in answer.findings]
        if gaps := int(np.isnan(modifiers.X).any(axis=1).sum()):
            message = f"The curve is for people whose modifiers are known, and leaves out {gaps} rows."
            findings.append(note("modifier_missing", message))
        return Answer(tables, findings)

    def _contrast(
        self, sample: Sample, modifiers: Modifiers, result: Result, splits: list[list[Scores]], arm: int
    ) -> Answer:
        """One treated arm against control."""

        def difference(scores: Scores) -> Floats:
            return np.diff((scores.fitted + scores.residuals)[:, [0, arm]])[:, 0]

        cohort, weights, at = sample.cohort, result.weights, self._asked(modifiers)
        inference, label = self.analysis.inference(cohort), result.effect.labels[arm - 1]
        differences, seen = difference(result.scores), weights.seen[:, [0, arm]]
        by_split = [[difference(own) for own in alike] for alike in splits]
        inverse, event = (
            (seen * weights.clever[:, [0, arm]]).sum(axis=1),
            self.analysis.kind.event_size(cohort),
        )
        outcomes = PseudoOutcomes(differences, inverse, event, by_split)
        effects = Effects.learn(cohort, modifiers, outcomes, seen, result.effect.limits)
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
