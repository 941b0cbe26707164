"""The doubly robust pseudo-outcomes of a dose (Kennedy et al. 2017), and where the data support it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats
from halengine.estimation.curves.axes import has_neighbours
from halengine.estimation.curves.dose_fits import (
    DoseBins,
    dose_axis,
    dose_lattice,
    doses,
    relative_densities,
)
from halengine.estimation.curves.smoother import PseudoOutcomes, Smoother
from halengine.estimation.sample import Sample
from halengine.estimation.targeting import Submodel
from halengine.estimation.weights import truncated
from halengine.inference.estimate import Estimate

RARE = 0.1
"""A dose is rare for someone whose density of it is below this share of the population's."""
MOST_RARE = 0.05
"""The share of people for whom a dose may be rare, and still be supported."""


@dataclass(frozen=True)
class Doses:
    """The fits as they bear on one subgroup, or on everyone."""

    sample: Sample
    rows: Bools

    @cached_property
    def share(self) -> Floats:
        """Each row's part in the average, sampling weight included. It has mean 1."""
        weights = self.sample.cohort.weights * self.rows
        return weights / weights.mean()

    @cached_property
    def density(self) -> Floats:
        """People by the dose's bins, relative to the population's."""
        return relative_densities(self.sample.predicted["density"], self.share)

    @cached_property
    def seen(self) -> Bools:
        return ~np.isnan(self.sample.cohort.y(self.sample.analysis.outcome)) & (self.share > 0)

    @cached_property
    def lattice(self) -> Floats:
        return dose_lattice(self.sample.cohort)

    def pseudo_outcomes(self) -> PseudoOutcomes:
        """Their mean given the dose is the curve if either fit is right."""
        sample, cohort, seen = self.sample, self.sample.cohort, self.seen
        y, taken, everyone = (
            np.nan_to_num(cohort.y(sample.analysis.outcome)),
            doses(cohort),
            np.arange(len(cohort)),
        )
        observance = sample.predicted.get("observed", np.ones((len(cohort), 1)))[:, 0]
        chance = self.density[everyone, DoseBins.of(cohort).holding(taken)] * observance
        inverse = seen / truncated(chance, sample.bound * observance.mean())
        event, expected = sample.analysis.kind.event_size(cohort), sample.predicted["outcome"]
        submodel = Submodel("logistic" if event else "linear")
        initial = self.at(expected, taken, everyone)
        moved = submodel.move(expected, submodel.fit(y[seen], initial[seen], (self.share * inverse)[seen]))
        curve = np.interp(taken, self.lattice, self.share @ moved / len(cohort))
        splits = [
            [replace(self, sample=own).pseudo_outcomes().values for own in alike] for alike in sample.splits
        ]
        return PseudoOutcomes(curve + inverse * (y - self.at(moved, taken, everyone)), inverse, event, splits)

    def at(self, expected: Floats, values: Floats, rows: Any = slice(None)) -> Floats:
        """A regression on the lattice: for everyone at every dose, or for each of `rows` at its own."""
        place = np.interp(values, self.lattice, np.arange(len(self.lattice)))
        below = np.minimum(place.astype(int), len(self.lattice) - 2)
        share = place - below
        return (1 - share) * expected[rows, below] + share * expected[rows, below + 1]

    def means(self, model: Smoother, values: Floats) -> Estimate:
        """The curve varies with the fit, and with the people over whom it is averaged."""
        sample, points = self.sample, values[:, None]
        expected, outcome = (
            self.at(sample.predicted["outcome"], values),
            sample.cohort.outcome(sample.analysis.outcome),
        )
        averaging = self.share[:, None] * (expected - self.share @ expected / len(expected))
        limits = (0.0, 1.0) if outcome.type == "binary" else outcome.bounds or (-np.inf, np.inf)
        means = Estimate(
            ("mean",) * len(values),
            model.values(points),
            model.influence_at(points) + averaging,
            None,
            limits,
        )
        means = replace(means, splits=model.splits and model.splits.times(model.gradient(points)))
        return means.plus("few_events", model.unseen_variance(points))

    def support(self, values: Floats) -> pd.DataFrame:
        """For each dose, the share of people for whom it is rare, and whether the data can carry it."""
        cohort = self.sample.cohort
        rare = (self.share @ (self.density < RARE) / len(cohort))[DoseBins.of(cohort).holding(values)]
        taken = doses(cohort)[self.seen]
        near = has_neighbours([dose_axis(cohort)], taken[:, None], values[:, None])
        within = self.rows.all() | ((values >= taken.min()) & (values <= taken.max()))
        return pd.DataFrame({"poor_support_share": rare, "supported": near & within & (rare <= MOST_RARE)})
