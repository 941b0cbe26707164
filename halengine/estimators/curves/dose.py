"""The causal curve of a continuous treatment, from a doubly robust pseudo-outcome (Kennedy et al. 2017)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimators.base import Answer, Estimator
from halengine.estimators.curves.axes import CURVE_POINTS, MOST_POINTS, has_neighbours
from halengine.estimators.curves.constancy import constancy_test
from halengine.estimators.curves.dose_fits import (
    DoseBins,
    DoseHazard,
    DoseMissingness,
    DoseOutcome,
    dose_axis,
    dose_lattice,
    doses,
    relative_densities,
)
from halengine.estimators.curves.smoother import Scores, Smoother
from halengine.estimators.point.sample import outcome_limits
from halengine.estimators.targeting import Submodel
from halengine.inference.estimate import Estimate
from halengine.nuisance.base import predictions
from halengine.pipeline.steps import Inputs, Step
from halengine.results.findings import Finding, warning
from halengine.spec.base import listed

FEWEST_DOSES = 3
FEWEST_ROWS = 30
RARE = 0.1
"""A dose is rare for someone whose density of it is below this share of the population's."""
MOST_RARE = 0.05
"""The share of people for whom a dose may be rare, and still be supported."""
LEAST_RELATIVE_DENSITY = 0.05
"""Truncates the weights."""


@dataclass(frozen=True)
class DoseSample:
    """A cohort with its nuisance predictions."""

    cohort: Cohort
    outcome: str
    lattice: Floats
    expected: Floats
    """People by the doses of `lattice`."""
    density: Floats
    """People by the dose's bins, relative to the population's."""
    observance: Floats

    @classmethod
    def read(cls, cohort: Cohort, outcome: str, inputs: Inputs) -> Self:
        density = relative_densities(predictions(inputs["density"]), cohort.weights)
        observance = predictions(inputs["observed"])[:, 0] if "observed" in inputs else np.ones(len(cohort))
        return cls(cohort, outcome, dose_lattice(cohort), predictions(inputs["outcome"]), density, observance)

    def targeted_scores(self) -> Scores:
        """Pseudo-outcomes. Their mean given the dose is the curve if either fit is right."""
        cohort, y = self.cohort, self.cohort.y(self.outcome)
        rows, seen = np.arange(len(cohort)), ~np.isnan(y)
        chance = self.density[rows, DoseBins.of(cohort).holding(doses(cohort))] * self.observance
        inverse = seen / np.maximum(chance, LEAST_RELATIVE_DENSITY * self.observance.mean())
        is_binary = cohort.outcome(self.outcome).type == "binary"
        submodel = Submodel("logistic" if is_binary else "linear")
        step = submodel.fit(y[seen], self.at(doses(cohort), rows)[seen], (cohort.weights * inverse)[seen])
        moved = replace(self, expected=submodel.move(self.expected, step))
        curve = np.interp(doses(cohort), self.lattice, cohort.weights @ moved.expected / len(cohort))
        return Scores(
            curve + inverse * (np.nan_to_num(y) - moved.at(doses(cohort), rows)), inverse * is_binary
        )

    def at(self, values: Floats, rows: Any = slice(None)) -> Floats:
        """The outcome regression: for everyone at every dose, or for each of `rows` at its own."""
        place = np.interp(values, self.lattice, np.arange(len(self.lattice)))
        below = np.minimum(place.astype(int), len(self.lattice) - 2)
        share = place - below
        return (1 - share) * self.expected[rows, below] + share * self.expected[rows, below + 1]

    def support(self, values: Floats) -> pd.DataFrame:
        """For each dose, the share of people for whom it is rare, and whether the data can carry it."""
        cohort = self.cohort
        rare = (cohort.weights @ (self.density < RARE) / len(cohort))[DoseBins.of(cohort).holding(values)]
        seen = doses(cohort)[~np.isnan(cohort.y(self.outcome)) & (cohort.weights > 0)]
        near = has_neighbours([dose_axis(cohort)], seen[:, None], values[:, None])
        return pd.DataFrame({"poor_support_share": rare, "supported": near & (rare <= MOST_RARE)})


class DoseResponse(Estimator):
    """The mean outcome had everyone taken each dose, and differences between doses."""

    treatment_type = "dose"

    estimator: Literal["cv_tmle"]
    estimand: Literal["dose_response"]
    interval: Literal["wald"] = "wald"
    at: Annotated[tuple[float, ...], BeforeValidator(listed), Field(max_length=MOST_POINTS)] = ()
    """The doses at which the curve is given."""
    contrasts: Annotated[tuple[tuple[float, float], ...], Field(max_length=MOST_POINTS)] = ()
    """Pairs of a dose and its reference. By default each of `at` against the first, or else the quartiles."""

    def problems(self, cohort: Cohort) -> list[str]:
        cohort = self.view(cohort)
        axis, seen = dose_axis(cohort), ~np.isnan(cohort.y(self.outcome)) & (cohort.weights > 0)
        if len(np.unique(doses(cohort)[seen])) < FEWEST_DOSES:
            return [f"{axis.name!r} has fewer than {FEWEST_DOSES} doses with outcomes. Compare them as arms."]
        if seen.sum() < FEWEST_ROWS:
            return [f"A curve needs {FEWEST_ROWS} outcomes, and there are {seen.sum()}. Collect more."]
        if self.causal_gap is not None:
            return ["`causal_gap` is for a comparison of arms. Remove it."]
        if any(dose == reference for dose, reference in self.contrasts):
            return ["`contrasts` compares a dose with itself. Give two different doses."]
        compared = [dose for pair in self.contrasts for dose in pair]
        return axis.problems("at", self.at) + axis.problems("contrasts", compared)

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        learners, outcome, seed = self.learners, self.outcome, self.seed
        fits: dict[str, Step] = {
            "outcome": DoseOutcome(outcome=outcome, learner=learners.outcome, seed=seed),
            "density": DoseHazard(learner=learners.propensity, seed=seed),
        }
        if np.isnan(self.view(cohort).y(outcome)).any():
            fits["observed"] = DoseMissingness(outcome=outcome, learner=learners.missingness, seed=seed)
        return fits

    def as_negative_control(self) -> dict[str, Any]:
        return super().as_negative_control() | self.model_dump(include={"estimand", "at", "contrasts"})

    def answer(self, cohort: Cohort, inputs: Inputs) -> Answer:
        sample, axis = DoseSample.read(cohort, self.outcome, inputs), dose_axis(cohort)
        scores, X, inference = sample.targeted_scores(), doses(cohort)[:, None], self.inference(cohort)
        model = Smoother.learn(cohort, [axis.name], X, scores, cohort.weights > 0)
        shown = np.array(self.at) if self.at else axis.grid(CURVE_POINTS)
        curve = inference.table(self._means(sample, model, shown)).drop(columns="p_value")
        smoothed = model.smoothed(shown[:, None]).clip(*outcome_limits(cohort, self.outcome))
        curve = curve.assign(x=shown, variable=axis.name, smoothed=smoothed).join(sample.support(shown))
        test = constancy_test(scores.values, X, np.zeros(len(cohort), dtype=int), cohort.weights, inference)
        tables = {
            "curves": curve,
            "curve_tests": pd.DataFrame(
                [{"contrast": "mean", "hypothesis": f"the mean is constant in {axis.name}", **test}]
            ),
            "curve_models": pd.DataFrame([{"contrast": "mean", "group": "", **model.summary()}]),
        }
        tables |= self._differences(sample, model)
        return Answer(tables, [*model.findings(), *_support_findings(axis.name, curve, tables["estimates"])])

    def _means(self, sample: DoseSample, model: Smoother, values: Floats) -> Estimate:
        """The curve varies with the fit, and with the people over whom it is averaged."""
        weights, expected = sample.cohort.weights, sample.at(values)
        averaging = weights[:, None] * (expected - weights @ expected / len(weights))
        influence = model.influence_at(values[:, None]) + averaging
        floor = self.inference(sample.cohort).covariance(influence) + np.diag(
            model.unseen_variance(values[:, None])
        )
        limits = outcome_limits(sample.cohort, self.outcome)
        return Estimate(("mean",) * len(values), model.values(values[:, None]), influence, floor, limits)

    def _pairs(self, cohort: Cohort) -> Floats:
        """A row for each contrast: the dose, then its reference."""
        axis = dose_axis(cohort)
        shown = list(dict.fromkeys(self.at if self.at or axis.steps is None else axis.steps))
        if self.contrasts:
            return np.array(self.contrasts)
        if len(shown) > 1:
            return np.array([(dose, shown[0]) for dose in shown[1:]])
        quartiles = axis.quantiles([0.25, 0.75])
        return (quartiles if len(quartiles) == 2 else axis.ends)[None, ::-1]

    def _differences(self, sample: DoseSample, model: Smoother) -> dict[str, pd.DataFrame]:
        pairs = self._pairs(sample.cohort)
        means = self._means(sample, model, pairs.ravel())
        labels = [f"{dose:.12g} vs {reference:.12g}" for dose, reference in pairs]
        signs, span = np.kron(np.eye(len(pairs)), [1, -1]).astype(float), means.limits[1] - means.limits[0]
        effects = means.transformed(labels, signs @ np.clip(means.values, *means.limits), signs)
        table = self.intervals(sample.cohort, replace(effects, limits=(-span, span)))
        supported = sample.support(pairs.ravel())["supported"].to_numpy().reshape(-1, 2).all(axis=1)
        return {
            "estimates": table.assign(supported=supported),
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
