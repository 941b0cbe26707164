"""A regression as every learner receives it, and what every learner returns."""

from dataclasses import dataclass, replace
from typing import Literal, Protocol, Self

from halengine.arrays import Floats, Ints, Tables
from halengine.matrices import Matrix, take_rows

Loss = Literal["squared", "logistic", "poisson"]


@dataclass(frozen=True)
class Feature:
    """One column of a regression's matrix."""

    covariate: str
    """The user's name for the variable. The indicators of one categorical variable share it."""
    level: str | None = None
    """The category that this column indicates, if it is an indicator."""
    unpenalized: bool = False
    """Its linear term is in the model without a penalty."""
    splines: bool = True
    """False for a linear term alone, with no interactions. If also unpenalised, it is not clamped."""

    @property
    def name(self) -> str:
        return self.covariate if self.level is None else f"{self.covariate} = {self.level}"


@dataclass(frozen=True)
class Problem:
    """Training rows in their original units, all finite."""

    X: Matrix
    """Only HAL takes a sparse one."""
    features: tuple[Feature, ...]
    y: Floats
    loss: Loss
    folds: Ints
    """Each row's fold, from 0. The fit for fold v leaves those rows out."""
    weights: Floats | None = None
    offset: Floats | None = None
    grid: dict[str, Floats] | None = None
    """Candidate knots by feature name, from `quantile_grid`. Those absent are computed from `X`."""
    responses: Floats | None = None
    """If each fit has a response of its own: a column for each fold's, then the full sample's.

    `y` is then each row's response in the fit that leaves it out, by which predictions are judged.
    """

    def counted(self) -> Self:
        """Without the rows of no weight."""
        if self.weights is None or (kept := self.weights > 0).all():
            return self
        return replace(
            self,
            X=take_rows(self.X, kept),
            y=self.y[kept],
            folds=self.folds[kept],
            weights=self.weights[kept],
            offset=None if self.offset is None else self.offset[kept],
            responses=None if self.responses is None else self.responses[kept],
        )


class CrossFit(Protocol):
    """A learner fitted to every training fold and to the full sample."""

    @property
    def work(self) -> float:
        """About how many operations the fit took. It is counted from sizes, never timed."""

    def predict(self, X: Floats, folds: Ints | None = None) -> Floats:
        """Predicted means: from the full-sample fit, or for each row from the fit without its fold."""

    def tables(self) -> Tables:
        """Summaries with no patient rows: `fits` (one row) and, for HAL, those of `HalFit.tables`."""
