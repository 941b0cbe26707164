"""The causal curve of a continuous treatment, and differences between doses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.comparison import cluster_findings
from halengine.estimation.curves.axes import CURVE_POINTS, MOST_POINTS
from halengine.estimation.curves.constancy import constancy_test
from halengine.estimation.curves.dose_fits import (
    DoseHazard,
    DoseMissingness,
    DoseOutcome,
    dose_axis,
    doses,
)
from halengine.estimation.curves.dose_scores import MOST_RARE, Doses
from halengine.estimation.curves.smoother import Smoother
from halengine.estimation.estimands import Estimand
from halengine.estimation.part import MEASURED, Answer, stacked, unless_numbers
from halengine.estimation.sample import Sample
from halengine.estimation.subgroups import discreet, subgroup_problems, subgroups
from halengine.inference.variance import Inference
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding, warning

FEWEST_DOSES = 3
FEWEST_ROWS = 30
FEWEST_CLUSTERS = 5


class DoseResponse(Estimand):
    """The mean outcome had everyone taken each dose, and differences between doses."""

    name = "dose_response"
    is_curve = True
    only: ClassVar = {
        "design": ("dose",),
        "outcome": MEASURED,
        "population": ("all",),
        "estimator": ("cv_tmle",),
        "interval": ("wald",),
    }
    keys = ("by", "at", "contrasts")
    refuses = ("truncation", "fluctuation", "form")
    on_controls = ("dose_response",)
    kept_for_controls = ("at", "contrasts")
    words = (
        "The curve is an undersmoothed HAL working model in the dose, fitted to doubly robust scores that "
        "combine an outcome regression with the density of the dose."
    )

    def problems(self, cohort: Cohort) -> list[str]:
        analysis, cohort = self.analysis, self.analysis.view(cohort)
        if problems := unless_numbers(analysis.at, "doses", MOST_POINTS) + subgroup_problems(
            cohort, analysis.outcome, analysis.by
        ):
            return problems
        axis, observed = dose_axis(cohort), ~np.isnan(cohort.y(analysis.outcome)) & (cohort.weights > 0)
        for name, rows in subgroups(cohort, *analysis.by).items():
            seen, within = (
                observed & rows,
                f" in the subgroup {discreet(cohort, name, rows, analysis.by)}" * bool(name),
            )
            more = "Merge it with another subgroup." if name else "Collect more."
            if len(np.unique(doses(cohort)[seen])) < FEWEST_DOSES:
                return [
                    f"{axis.name!r} has fewer than {FEWEST_DOSES} doses with outcomes{within}. "
                    "Compare them as arms."
                ]
            if seen.sum() < FEWEST_ROWS:
                return [f"A curve needs {FEWEST_ROWS} outcomes, and there are fewer{within}. {more}"]
            if (
                name
                and cohort.clusters is not None
                and len(np.unique(cohort.clusters[seen])) < FEWEST_CLUSTERS
            ):
                return [f"A curve needs {FEWEST_CLUSTERS} clusters, and there are fewer{within}. {more}"]
        if len(analysis.contrasts) > MOST_POINTS or any(dose == other for dose, other in analysis.contrasts):
            return [
                f"`contrasts` takes up to {MOST_POINTS} pairs, and none that compares a dose with itself. "
                "Remove some."
            ]
        compared = [dose for pair in analysis.contrasts for dose in pair]
        return axis.problems("at", analysis.points) + axis.problems("contrasts", compared)

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        learners, outcome, seed = self.analysis.learners, self.analysis.outcome, self.analysis.seed
        fits: dict[str, Step] = {
            "outcome": DoseOutcome(outcome=outcome, learner=learners.outcome, seed=seed),
            "density": DoseHazard(learner=learners.propensity, seed=seed),
        }
        if np.isnan(cohort.restrict("primary").y(outcome)).any():
            fits["observed"] = DoseMissingness(outcome=outcome, learner=learners.missingness, seed=seed)
        return fits

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        sample, groups = Sample.read(self.analysis, cohort, inputs), subgroups(cohort, *self.analysis.by)
        answers = [
            self._curve(Doses(sample, rows), f" in {name}" * bool(name)) for name, rows in groups.items()
        ]
        return stacked(answers, [name or "" for name in groups], list(groups))

    def _curve(self, own: Doses, within: str) -> Answer:
        cohort, axis, counted = own.sample.cohort, dose_axis(own.sample.cohort), own.share > 0
        inference = self.analysis.inference(cohort).among(own.rows)
        outcomes, X = own.pseudo_outcomes(), doses(cohort)[:, None]
        model = Smoother.learn(cohort, [axis.name], X, outcomes, counted)
        shown = np.array(self.analysis.points) if self.analysis.at else axis.grid(CURVE_POINTS)
        means = own.means(model, shown)
        curve = inference.table(means).drop(columns="p_value").join(own.support(shown))
        curve = curve.assign(
            x=shown, variable=axis.name, smoothed=model.smoothed(shown[:, None]).clip(*means.limits)
        )
        test = constancy_test(outcomes.values, X, counted - 1, cohort.weights, inference)
        tables = {
            "curves": curve,
            "curve_tests": pd.DataFrame(
                [{"contrast": "mean", "hypothesis": f"the mean is constant in {axis.name}", **test}]
            ),
            "curve_models": pd.DataFrame([{"contrast": "mean", "group": "", **model.summary()}]),
        }
        tables |= self._differences(own, model, inference)
        if within:
            tables["estimates"]["n"] = int(own.rows.sum())
        support = _support_findings(axis.name + within, curve, tables["estimates"])
        return Answer(tables, [*model.findings(), *support, *cluster_findings(inference, within)])

    def _pairs(self, cohort: Cohort) -> Floats:
        """A row for each contrast: the dose, then its reference."""
        axis, at = dose_axis(cohort), self.analysis.points
        shown = list(dict.fromkeys(at if at or axis.steps is None else axis.steps))
        if self.analysis.contrasts:
            return np.array(self.analysis.contrasts)
        if len(shown) > 1:
            return np.array([(dose, shown[0]) for dose in shown[1:]])
        quartiles = axis.quantiles([0.25, 0.75])
        return (quartiles if len(quartiles) == 2 else axis.ends)[None, ::-1]

    def _differences(self, own: Doses, model: Smoother, inference: Inference) -> dict[str, pd.DataFrame]:
        pairs = self._pairs(own.sample.cohort)
        means = own.means(model, pairs.ravel())
        labels = [f"{dose:.12g} vs {reference:.12g}" for dose, reference in pairs]
        signs, span = np.kron(np.eye(len(pairs)), [1, -1]).astype(float), means.limits[1] - means.limits[0]
        effects = means.transformed(labels, signs @ np.clip(means.values, *means.limits), signs)
        supported = own.support(pairs.ravel())["supported"].to_numpy().reshape(-1, 2).all(axis=1)
        return {
            "estimates": inference.table(replace(effects, limits=(-span, span))).assign(supported=supported),
            "row_influence": pd.DataFrame(dict(zip(labels, effects.influence.T, strict=True))),
        }


def _support_findings(name: str, curve: pd.DataFrame, estimates: pd.DataFrame) -> list[Finding]:
    poor = curve["x"][~curve["supported"]]
    places = list(estimates["contrast"][~estimates["supported"]])
    if len(poor):
        places = [f"{len(poor)} of the curve's {len(curve)} doses, between {poor.min():g} and {poor.max():g}"]
    if not places:
        return []
    message = (
        f"Support for {name} is poor at {', '.join(places)}: few took such a dose, or over {MOST_RARE:.0%} "
        "of people had almost no chance to. Results there are extrapolations, marked as unsupported. "
        "Narrow the study with `where` to people who could have taken any of the doses."
    )
    return [warning("poor_dose_support", message)]
