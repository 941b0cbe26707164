"""The bootstrap's steps: fix the terms that HAL selects, then refit and target them on resamples."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import SerializeAsAny

from halengine.arrays import Floats, Ints, Tables
from halengine.cohort.cohort import Cohort
from halengine.estimation.sample import Sample
from halengine.estimation.weights import Group, seen_under_each_arm
from halengine.inference.estimate import Estimate, contrast
from halengine.learners.hal import HalFit
from halengine.learners.model import HalModel
from halengine.learners.refit import FixedTerms
from halengine.nuisance.base import Nuisance
from halengine.nuisance.knots import Knots
from halengine.pipeline.steps import Inputs, Step

FACTORS = np.geomspace(1, 1 / 30, 6)
"""The outcome regression's penalties, as shares of the cross-validated one."""
ROWS_PER_TERM = 5
"""With fewer, a resample has too few distinct rows to refit the terms."""
MOST_TERMS = 250
"""A refit's cost grows as the square of its terms."""


class Supports(Step):
    """One regression's selected terms, at the cross-validated penalty and, if it should `walk`, below it."""

    stage = "nuisance"

    fit: SerializeAsAny[Nuisance]
    walk: bool

    def label(self, cohort: Cohort) -> str:
        return f"terms of {self.fit.label(cohort)}"

    def view(self, cohort: Cohort) -> Cohort:
        return self.fit.view(cohort)

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return {"knots": Knots()}

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        training, best = self.fit.training(cohort, inputs), self.fit.hal_path(cohort, inputs)
        tables = {
            "row_training": pd.DataFrame({"person": training.person, "y": training.y, "loss": training.loss})
        }
        path, own = [], self.fit.matrix(cohort, training.X, training.person)
        for k, fit in enumerate(_descent(best, len(training.y)) if self.walk else [best.model]):
            path.append((fit.solution.alpha, len(fit.coefficients)))
            tables[f"row_link_{k}"] = pd.DataFrame({"link": fit.link(own)})
            tables[f"row_design_{k}"] = pd.DataFrame(fit.design(own)).rename(columns=str)
            for name, X in self.fit.matrices(cohort, inputs):
                tables[f"row_scenario_{k}_{name}"] = pd.DataFrame(fit.design(X)).rename(columns=str)
        return tables | {"path": pd.DataFrame(path, columns=["penalty", "terms"])}


def _descent(best: HalFit, rows: int) -> Iterator[HalModel]:
    """The fits at falling penalties, for as long as their terms are few enough to refit."""
    yield (fit := best.model)
    for factor in FACTORS[1:]:
        if len(fit.coefficients) * ROWS_PER_TERM > rows:
            return
        fit = best.full_at(best.alpha * factor)
        if len(fit.coefficients) > MOST_TERMS:
            return
        yield fit


class Resamples(Step):
    """Gives `deviations`: each resample's estimate less the full sample's, at each of the penalties."""

    stage = "bootstrap"

    supports: dict[str, Supports]
    first: int
    count: int
    analysis: Any
    """The `Analysis` that is repeated."""

    def label(self, cohort: Cohort) -> str:
        return f"resamples {self.first + 1} to {self.first + self.count} of {self.analysis.outcome}"

    def view(self, cohort: Cohort) -> Cohort:
        return self.analysis.view(cohort)

    def needs(self, cohort: Cohort) -> Mapping[str, Step]:
        return self.supports

    def compute(self, cohort: Cohort, inputs: Inputs) -> Tables:
        models = {name: _read_terms(tables, cohort) for name, tables in inputs.items()}
        groups, sample = self.analysis.question.groups(cohort), Sample.read(self.analysis, cohort, {})
        centre = self._estimates(sample, models, groups)
        rows, slim = [], cohort.select(["arm", f"outcome.{self.analysis.outcome}", "probability."])
        for index in range(self.first, self.first + self.count):
            counts, attempts = self._draw(cohort, groups, index)
            resample = Cohort(slim.frame.assign(weight=cohort.weights * counts), slim.layout)
            estimates = self._estimates(replace(sample, cohort=resample), models, groups)
            rows += [
                (index, attempts, group.name, k, position, value)
                for group, ours, theirs in zip(groups, estimates, centre, strict=True)
                for (k, position), value in np.ndenumerate(ours - theirs)
            ]
        columns = ["resample", "attempts", "target", "penalty", "contrast", "deviation"]
        return {"deviations": pd.DataFrame(rows, columns=columns)}

    def _draw(self, cohort: Cohort, groups: list[Group], index: int) -> tuple[Ints, int]:
        """How often each row is drawn, by whole clusters, and the attempts it took to hold every arm."""
        generator = np.random.default_rng([self.analysis.seed, index])
        unit = np.arange(len(cohort)) if cohort.clusters is None else cohort.clusters
        units, seen, attempts = int(unit.max()) + 1, seen_under_each_arm(cohort, self.analysis.outcome), 0
        while True:
            attempts += 1
            counts = np.bincount(generator.integers(units, size=units), minlength=units)[unit]
            if all(((counts * group.rows) @ seen[:, group.arms]).all() for group in groups):
                return counts, attempts

    def _estimates(
        self, sample: Sample, models: dict[str, tuple[Ints, list[FixedTerms]]], groups: list[Group]
    ) -> list[Floats]:
        """For each group, penalties by contrasts."""
        fitted = {
            name: [terms.predict(terms.refit(sample.cohort.weights[person])) for terms in path]
            for name, (person, path) in models.items()
        }
        sample = replace(sample, predicted={name: path[0] for name, path in fitted.items()})
        samples = [replace(sample, predicted={"outcome": expected}) for expected in fitted["outcome"]]
        update, scale = self.analysis.method.update, self.analysis.question.scale

        def effects(group: Group) -> Iterator[Floats]:
            weights = sample.weights(group)
            for own in samples:
                means = own.scores(weights, update).values
                yield contrast(Estimate(("",) * len(means), means, np.empty((0, len(means)))), scale).values

        return [np.array(list(effects(group))) for group in groups]


def _read_terms(tables: Tables, cohort: Cohort) -> tuple[Ints, list[FixedTerms]]:
    """The training rows, and the terms at each penalty, each starting from its full-sample refit."""
    training, path = tables["row_training"], []
    person, y, loss = training["person"].to_numpy(), training["y"].to_numpy(), training["loss"].iloc[0]
    for k in range(len(tables["path"])):
        scenarios = [
            tables[name].to_numpy()
            for arm in range(len(cohort.layout.arms))
            if (name := f"row_scenario_{k}_{arm}") in tables
        ]
        terms = FixedTerms.of(
            tables[f"row_design_{k}"].to_numpy(),
            y,
            loss,
            tables[f"row_link_{k}"]["link"].to_numpy(),
            scenarios,
        )
        path.append(replace(terms, start=terms.refit(cohort.weights[person])))
    return person, path


def read_resamples(inputs: Inputs, target: str) -> tuple[Floats, float]:
    """One target's deviations, resamples by penalties by contrasts, and the share that were drawn again."""
    table = pd.concat(
        [tables["deviations"] for name, tables in inputs.items() if name.startswith("resamples.")]
    )
    table = table[table["target"] == target]
    deviations = (
        table["deviation"].to_numpy().reshape(table["resample"].nunique(), table["penalty"].nunique(), -1)
    )
    return deviations, float((table["attempts"] > 1).mean())
