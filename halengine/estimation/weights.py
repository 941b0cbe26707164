"""The weights that carry each arm's observed rows to a population. Nothing else truncates a chance."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cohort import Cohort
from halengine.inference.variance import is_assigned_by_cluster, unit_totals
from halengine.nuisance.regressions import as_propensity

LEAST_RELATIVE_DENSITY = 0.05
"""The bound for a dose, whose weight is the inverse of its density relative to the population's."""

Predictions = Mapping[str, Floats]
"""Each fit's predictions, rows by scenarios, under the name by which it was needed."""


@dataclass(frozen=True)
class Chances:
    """What decides whether a row is seen under an arm. Matrices are rows by arms, control first."""

    cohort: Cohort
    seen: Bools
    """Whether the row had this arm and its outcome was observed."""
    propensity: Floats
    observance: Floats
    """The chance that the outcome is observed under each arm."""
    bound: float
    """Chances below this are raised to it before they are inverted."""

    @classmethod
    def read(cls, cohort: Cohort, seen: Bools, predicted: Predictions, bound: float) -> Self:
        """From the fits `propensity.*` and `observed`. With no fit, everyone's chances are the same."""
        fitted = [columns for name, columns in predicted.items() if name.startswith("propensity.")]
        if cohort.known_propensity is not None:
            propensity = cohort.known_propensity
        elif fitted:
            propensity = as_propensity(fitted)
        else:
            totals = cohort.weights @ in_each_arm(cohort)
            propensity = np.broadcast_to(totals / totals.sum(), seen.shape)
        return cls(cohort, seen, propensity, predicted.get("observed", np.ones(seen.shape)), bound)

    @classmethod
    def ignored(cls, cohort: Cohort, seen: Bools, bound: float = 0.0) -> Self:
        """Every row counts once."""
        return cls(cohort, seen, np.ones(seen.shape), np.ones(seen.shape), bound)


@dataclass(frozen=True)
class Group:
    """What one set of means is about: some arms, among everyone or within a subgroup."""

    rows: Bools
    arms: tuple[int, ...]
    """Control first."""
    subgroup: str | None = None
    paired: bool = False
    """Each treated arm has a group of its own, with control."""

    @property
    def name(self) -> str:
        """Tells this group from the others of its analysis."""
        return ", ".join(filter(None, [self.subgroup, f"treated arm {self.arms[1]}" * self.paired]))

    @property
    def within(self) -> str:
        return f" in {self.subgroup}" if self.subgroup else ""

    def labels(self, cohort: Cohort) -> tuple[str, ...]:
        return tuple(cohort.layout.arms[arm] for arm in self.arms)


@dataclass(frozen=True)
class Tilt:
    """How a population differs from the rows on which the outcome regression was fitted."""

    members: Floats | float = 1.0
    """Each row's part in the population's average, before sampling weights."""
    ratio: Floats | float = 1.0
    """The population's density over the rows', on the scale of `members`."""
    cancels: tuple[int, ...] = ()
    """The arms whose propensity divides `ratio` exactly, and so needs no truncation."""
    coverage: Floats | float = 1.0
    """A further divisor of `ratio`, which can be small, and is truncated together with the chances."""


@dataclass(frozen=True)
class Weights:
    """Matrices are rows by the group's arms."""

    chances: Chances
    group: Group
    tilt: Tilt = Tilt()
    normalised: bool = False
    """Scaled to mean 1 in each arm, as in Hájek's estimator."""

    @property
    def cohort(self) -> Cohort:
        return self.chances.cohort

    @cached_property
    def seen(self) -> Bools:
        return self.chances.seen[:, self.group.arms] & self.group.rows[:, None]

    @cached_property
    def share(self) -> Floats:
        """Each row's part in the population's average, sampling weight included. It has mean 1."""
        return self.cohort.weights * self.group.rows * self.tilt.members / self._size

    @cached_property
    def clever(self) -> Floats:
        """The clever covariate: the weight of a row's residual if it is seen under each arm."""
        return self._numerator / self._truncated(self._chance)

    @cached_property
    def applied(self) -> Floats:
        """The weights that turn each arm's observed rows into the population."""
        return self.clever * self.seen * self.cohort.weights[:, None]

    @cached_property
    def shortfall(self) -> Floats:
        """The part of each row's outcome under each arm that truncated weights fail to stand for."""
        return 1 - self._chance / self._truncated(self._chance)

    @property
    def chance_used(self) -> Floats:
        """The chance of being seen under each arm, raised as truncation raised it."""
        return self._known * self._truncated(self._chance) / np.reshape(self.tilt.coverage, (-1, 1))

    def while_followed(self, column: int, rows: Ints) -> Callable[[Floats, float], Floats]:
        """The clever covariate of `rows`, given their chance of being uncensored and the average chance.

        The bound shrinks with that average, so heavy censoring alone is never truncated.
        """
        numerator, chance = self._numerator[rows, column], self._chance[rows, column]
        return lambda uncensored, average: numerator / self._truncated(chance * uncensored, average)

    def _truncated(self, chance: Floats, average: float = 1.0) -> Floats:
        return truncated(chance, self.chances.bound * average)

    @cached_property
    def _size(self) -> float:
        return float(np.mean(self.cohort.weights * self.group.rows * self.tilt.members))

    @cached_property
    def _exact(self) -> Bools:
        return np.isin(self.group.arms, self.tilt.cancels) | (self.cohort.known_propensity is not None)

    @cached_property
    def _chance(self) -> Floats:
        """What is inverted, and may be truncated."""
        arms = self.group.arms
        uncertain = np.where(self._exact, 1.0, self.chances.propensity[:, arms])
        return uncertain * self.chances.observance[:, arms] * np.reshape(self.tilt.coverage, (-1, 1))

    @cached_property
    def _known(self) -> Floats:
        """The propensity where it is exact, and else 1."""
        return np.where(self._exact, self.chances.propensity[:, self.group.arms], 1.0)

    @cached_property
    def _numerator(self) -> Floats:
        numerator = (self.group.rows * self.tilt.ratio / self._size)[:, None] / self._known
        if not self.normalised:
            return numerator
        totals = self.cohort.weights @ (numerator * self.seen / self._truncated(self._chance))
        return numerator * len(numerator) / totals


def truncated(chance: Floats, bound: float) -> Floats:
    return np.maximum(chance, max(bound, 1e-12))


def default_bound(cohort: Cohort, outcome: str | None = None) -> float:
    """The truncation bound of Gruber et al. (2022), kept well below the smallest arm's share."""
    if not cohort.layout.arms:
        return LEAST_RELATIVE_DENSITY
    weights, clusters = cohort.weights, cohort.clusters
    if clusters is not None and is_assigned_by_cluster(cohort):
        units = unit_totals(weights[:, None], clusters)[:, 0]
    else:
        units = weights
    size = max(float(effective_size(units)), 3.0)
    shares = weights @ (in_each_arm(cohort) if outcome is None else seen_under_each_arm(cohort, outcome))
    return min(5 / (np.sqrt(size) * np.log(size)), 0.1, shares[shares > 0].min() / len(cohort) / 4)


def in_each_arm(cohort: Cohort) -> Bools:
    return cohort.arm[:, None] == np.arange(len(cohort.layout.arms))


def seen_under_each_arm(cohort: Cohort, outcome: str) -> Bools:
    return in_each_arm(cohort) & ~np.isnan(cohort.y(outcome))[:, None]


def effective_size(weights: Floats) -> Floats:
    """Kish's number of equally weighted rows with the same precision, for each column."""
    return weights.sum(axis=0) ** 2 / np.maximum((weights**2).sum(axis=0), 1e-300)
