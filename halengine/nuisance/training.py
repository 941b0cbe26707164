"""The rows on which a nuisance regression is fitted."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.cohort.cohort import Cohort
from halengine.learners.problem import Feature, Loss
from halengine.learners.sampling import case_control
from halengine.learners.training import PILOT_ROWS


@dataclass(frozen=True)
class Training:
    """The rows of a regression. A person may have none, one or several."""

    X: Floats
    features: tuple[Feature, ...]
    y: Floats
    loss: Loss
    person: Ints
    """Each row's position in the cohort, which gives it a fold and a weight."""
    offset: Floats | None = None
    responses: Floats | None = None
    """As in `Problem`."""
    stands_for: Floats | None = None
    """How many rows each represents, if these are a sample."""

    def thinned(self, cohort: Cohort) -> Self:
        """Where each person has many rows and few are cases, about as many rows as there are people."""
        size = max(len(cohort), PILOT_ROWS)
        if self.loss != "logistic" or len(self.y) <= 1.5 * size:
            return self
        taken, chances = case_control(self.y, cohort.weights[self.person], size, True, self.person[:0])
        parts: dict[str, Any] = {
            name: own[taken] for name, own in vars(self).items() if isinstance(own, np.ndarray)
        }
        return replace(self, **parts, stands_for=1 / chances)
