"""Quantities estimated together, with all that is known of their error, and contrasts between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from halengine.arrays import Floats

UNBOUNDED = (-np.inf, np.inf)

Scale = Literal["difference", "ratio", "odds_ratio", "none"]
"""How arms are compared. With `none`, each arm's mean stands alone."""


@dataclass(frozen=True)
class Splits:
    """How some quantities vary over random splits of the rows into folds."""

    deviations: Floats
    """Splits by quantities: each split's values, less their mean over its set."""
    counts: Floats
    """For each split, the number in its set."""

    @classmethod
    def of(cls, sets: Sequence[Sequence[Floats]], quantities: int) -> Self:
        """From independent sets of splits. With none, nothing depends on a split."""
        deviations = [np.nan_to_num(np.array(own) - np.mean(own, axis=0)) for own in sets]
        counts = [len(own) for own in sets]
        return cls(
            np.vstack([np.empty((0, quantities)), *deviations]), np.repeat(counts, counts).astype(float)
        )

    @property
    def variances(self) -> Floats:
        """Of one split's values."""
        return 1 / (self.counts - 1) @ self.deviations**2

    @property
    def mc_variances(self) -> Floats:
        """Of their average: how far another seed would move it."""
        return 1 / (self.counts * (self.counts - 1)) @ self.deviations**2

    def times(self, jacobian: Floats) -> Self:
        return replace(self, deviations=self.deviations @ jacobian.T)


@dataclass(frozen=True)
class Estimate:
    """Several quantities estimated together. Their error is about the mean of `influence`."""

    labels: tuple[str, ...]
    values: Floats
    influence: Floats
    """Rows by quantities, already multiplied by the sampling weights."""
    floor: Floats | None = None
    """The covariance that the fits imply, which counts rare large weights that the sample missed."""
    limits: tuple[float, float] = UNBOUNDED
    """The range that the quantities can take."""
    log_scale: bool = False
    null: float = 0.0
    """The value that a p-value tests; NaN if there is none."""
    splits: Splits | None = None
    """None if the fits rest on one split, which cannot tell how another would differ."""
    added: Mapping[str, Floats] = field(default_factory=dict)
    """Covariance that the influence curve leaves out, by its source."""
    has_interval: bool = True

    def transformed(self, labels: Sequence[str], values: Floats, jacobian: Floats) -> Self:
        """A smooth function of these quantities, by the delta method."""
        return replace(
            self,
            labels=tuple(labels),
            values=values,
            influence=self.influence @ jacobian.T,
            floor=None if self.floor is None else jacobian @ self.floor @ jacobian.T,
            splits=None if self.splits is None else self.splits.times(jacobian),
            added={name: jacobian @ part @ jacobian.T for name, part in self.added.items()},
        )

    def plus(self, source: str, variances: Floats) -> Self:
        """With further error, independent for each quantity."""
        return replace(self, added={**self.added, source: np.diag(variances)}) if variances.any() else self


def contrast(means: Estimate, scale: Scale) -> Estimate:
    """Each treated arm against control, which comes first."""
    if scale == "none":
        return replace(means, null=np.nan)
    mu, (low, high) = means.values, means.limits
    with np.errstate(divide="ignore", invalid="ignore"):
        if scale == "ratio":
            scaled, slope = np.log(mu), 1 / mu
        elif scale == "odds_ratio":
            scaled, slope = np.log(mu / (1 - mu)), 1 / (mu * (1 - mu))
        else:
            scaled, slope = mu, np.ones(len(mu))
        against_control = np.column_stack([-np.ones(len(mu) - 1), np.eye(len(mu) - 1)])
        labels = [f"{label} vs {means.labels[0]}" for label in means.labels[1:]]
        # An arm with no events has no ratio, and must not spoil the other arms' contrasts.
        usable = np.isfinite(scaled)
        values = np.where(usable[1:] & usable[0], scaled[1:] - scaled[0], np.nan)
        result = means.transformed(labels, values, against_control * np.where(usable, slope, 0.0))
    is_ratio = scale != "difference"
    return replace(result, log_scale=is_ratio, limits=UNBOUNDED if is_ratio else (low - high, high - low))
