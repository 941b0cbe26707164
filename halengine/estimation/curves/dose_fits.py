"""The regressions behind a dose-response curve: the outcome, its being observed, and the dose's density."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.cohort.cohort import Cohort
from halengine.estimation.curves.axes import Axis
from halengine.learners.hazards import PERIOD, bin_chances, bins_at_risk, in_period, rows_at_risk
from halengine.learners.problem import Feature, Loss
from halengine.nuisance.base import Nuisance
from halengine.nuisance.regressions import on_rows
from halengine.nuisance.training import Training
from halengine.pipeline.steps import Inputs

LATTICE_STEPS = 16
MOST_BINS = 6
ROWS_PER_BIN = 50


def dose_axis(cohort: Cohort) -> Axis:
    return Axis(cohort.layout.treatment, doses(cohort)[cohort.weights > 0])


def doses(cohort: Cohort) -> Floats:
    return cohort.frame["dose"].to_numpy()


def dose_lattice(cohort: Cohort) -> Floats:
    """The doses at which everyone's outcome is predicted. In between, the prediction is a straight line."""
    return dose_axis(cohort).lattice(LATTICE_STEPS)


def with_dose(cohort: Cohort, dose: Floats) -> tuple[Floats, tuple[Feature, ...]]:
    W, features = cohort.design
    return np.column_stack([dose, W]), (Feature(cohort.layout.treatment, unpenalized=True), *features)


class DoseOutcome(Nuisance):
    outcome: str

    def subject(self, cohort: Cohort) -> str:
        return f"outcome {self.outcome}"

    def reads(self) -> Sequence[str]:
        return ["external", "dose", f"outcome.{self.outcome}"]

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        y = cohort.y(self.outcome)
        loss: Loss = "logistic" if cohort.outcome(self.outcome).type == "binary" else "squared"
        return on_rows(*with_dose(cohort, doses(cohort)), y, loss, ~np.isnan(y))

    def scenarios(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Floats]]:
        for place, dose in enumerate(dose_lattice(cohort)):
            yield str(place), with_dose(cohort, np.full(len(cohort), dose))[0]


class DoseMissingness(DoseOutcome):
    """The chance that the outcome is observed, at the dose that was taken."""

    def subject(self, cohort: Cohort) -> str:
        return f"{self.outcome} observed"

    def inverted(self) -> tuple[int, ...]:
        return (1,)

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        observed = (~np.isnan(cohort.y(self.outcome))).astype(float)
        return Training(*with_dose(cohort, doses(cohort)), observed, "logistic", np.arange(len(cohort)))

    def scenarios(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Floats]]:
        yield "taken", with_dose(cohort, doses(cohort))[0]


@dataclass(frozen=True)
class DoseBins:
    """Doses cut at quantiles, so that no bin is empty."""

    tops: Floats
    """The highest dose in each bin but the last."""

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        values = dose_axis(cohort).values
        count = np.clip(len(values) // ROWS_PER_BIN, 2, MOST_BINS)
        tops = np.quantile(values, np.arange(1, count) / count, method="inverted_cdf")
        return cls(np.unique(np.minimum(tops, values[values < values.max()].max())))

    def holding(self, values: Floats) -> Ints:
        return np.searchsorted(self.tops, values)


class DoseHazard(Nuisance):
    """The chance that the dose stops in each bin, having reached it (Díaz and van der Laan 2011)."""

    def subject(self, cohort: Cohort) -> str:
        return f"density of {cohort.layout.treatment}"

    def reads(self) -> Sequence[str]:
        return ["external", "dose"]

    def inverted(self) -> tuple[int, ...]:
        return (0, 1)

    def training(self, cohort: Cohort, inputs: Inputs) -> Training:
        bins, (W, features) = DoseBins.of(cohort), cohort.design
        person, X, y = rows_at_risk(W, *bins_at_risk(bins.holding(doses(cohort)), len(bins.tops) + 1))
        return Training(X, (*features, PERIOD), y, "logistic", person)

    def scenarios(self, cohort: Cohort, inputs: Inputs) -> Iterator[tuple[str, Floats]]:
        for step in range(len(DoseBins.of(cohort).tops)):
            yield str(step), in_period(cohort.design[0], step)


def relative_densities(hazards: Floats, weights: Floats) -> Floats:
    """People by bins: the dose's density given the covariates, over its density in the whole population."""
    chances = bin_chances(np.clip(hazards, 1e-6, 1 - 1e-6))
    return chances / np.average(chances, axis=0, weights=weights)
