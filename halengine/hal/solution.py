"""A fit at one penalty."""

from dataclasses import dataclass, replace

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.errors import InputError
from halengine.hal.terms import Terms
from halengine.matrices import Matrix, as_matrix, stored


@dataclass(frozen=True, eq=False)
class Solution:
    """Coefficients for each lane: the training folds in order, then the full sample. It holds no rows."""

    alpha: float
    terms: Terms
    """The terms that at least one lane uses."""
    indices: Ints
    """Their places in the basis."""
    coefficients: Floats
    intercepts: Floats
    unpenalised: Floats
    converged: bool
    separated: bool = False
    """Whether a relaxed lane had to keep some penalty, because its terms separate the outcomes."""

    @property
    def norm(self) -> float:
        """The variation norm of the full-sample fit, less its intercept."""
        return float(abs(self.coefficients[-1]).sum())

    def predict(self, X: Matrix, unpenalised: Floats | None = None, lanes: Ints | int = -1) -> Floats:
        """The linear predictor, without any offset, from one lane or from a lane for each row."""
        X = as_matrix(X)
        if unpenalised is None:
            unpenalised = np.empty((X.shape[0], 0))
        if unpenalised.shape != (X.shape[0], self.unpenalised.shape[1]):
            raise InputError(f"This fit needs {self.unpenalised.shape[1]} unpenalised columns for each row.")
        if np.isnan(np.sum(stored(X))):
            raise InputError("X has missing values. Fill them in before predicting.")
        eta = self.intercepts[lanes] + (unpenalised * self.unpenalised[lanes]).sum(axis=1)
        if np.ndim(lanes) == 0:
            return eta + self.terms.combine(X, self.coefficients[lanes])
        return eta + self.terms.combine(X, self.coefficients, np.asarray(lanes))

    def full(self) -> "Solution":
        """The full-sample lane alone, with only its own terms."""
        used = np.flatnonzero(self.coefficients[-1])
        return replace(
            self,
            terms=self.terms[used],
            indices=self.indices[used],
            coefficients=self.coefficients[-1:, used],
            intercepts=self.intercepts[-1:],
            unpenalised=self.unpenalised[-1:],
        )
