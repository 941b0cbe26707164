"""The training rows, checked and put on the scales that the solver works in."""

import numpy as np

from halengine.arrays import Floats
from halengine.errors import InputError
from halengine.hal.design import Design
from halengine.hal.losses import Loss


class Rows:
    """A regression whose weights sum to 1.

    The *free* columns are the intercept and the unpenalised columns, standardised. For squared loss the
    offset and the mean are taken out of `y`, which keeps rounding error in proportion to its spread.
    """

    def __init__(
        self,
        design: Design,
        loss: Loss,
        y: Floats,
        weights: Floats | None,
        offset: Floats | None,
        unpenalised: Floats | None,
    ) -> None:
        n = design.X.shape[0]
        responses = _checked("y", y, n, ndim=2) if np.ndim(y) == 2 else _checked("y", y, n)[:, None]
        y, offset = responses[:, -1].copy(), np.zeros(n) if offset is None else _checked("offset", offset, n)
        weights = np.ones(n) if weights is None else _checked("weights", weights, n)
        extra = np.empty((n, 0)) if unpenalised is None else _checked("unpenalised", unpenalised, n, ndim=2)
        if weights.min() < 0 or weights.max() == 0:
            raise InputError("Weights must not be negative, and at least one row must have weight.")
        if responses.min() < loss.bounds[0] or responses.max() > loss.bounds[1]:
            raise InputError(f"With this loss, y must lie between {loss.bounds[0]} and {loss.bounds[1]}.")
        self.design, self.loss, self.weights = design, loss, weights / weights.sum()

        self._centres = self._mean(extra)
        spreads = np.sqrt(self._mean((extra - self._centres) ** 2))
        self._spreads = spreads * (spreads > 1e-12 * abs(self._centres))
        self.free = np.hstack([np.ones((n, 1)), self._per_spread(extra - self._centres)])

        self._shift = float(self._mean(y - offset)) if loss.quadratic else 0.0
        self.y, self.offset = (y - offset - self._shift, np.zeros(n)) if loss.quadratic else (y, offset)
        self.responses = responses - offset[:, None] - self._shift if loss.quadratic else responses
        """One column for all lanes, or one for each. The last is `y`."""
        self.scale = float(np.sqrt(self._mean(self.y**2))) + 1e-4 * abs(self._shift) or 1.0
        """The size of a typical residual, against which a gradient is rounding error or not."""

    def to_original(self, free: Floats) -> tuple[Floats, Floats]:
        """The intercepts and unpenalised slopes that go with coefficients of the free columns, by lane."""
        slopes = self._per_spread(free[:, 1:])
        return free[:, 0] + self._shift - slopes @ self._centres, slopes

    def to_free(self, intercepts: Floats, slopes: Floats) -> Floats:
        """The inverse of `to_original`."""
        return np.column_stack([intercepts - self._shift + slopes @ self._centres, slopes * self._spreads])

    def _mean(self, values: Floats) -> Floats:
        return (values.T * self.weights).sum(axis=-1)

    def _per_spread(self, values: Floats) -> Floats:
        return values / np.where(self._spreads > 0, self._spreads, np.inf)


def _checked(name: str, values: Floats, n: int, ndim: int = 1) -> Floats:
    values = np.array(values, float, order="C")
    if values.ndim != ndim or len(values) != n or not np.isfinite(values).all():
        raise InputError(f"{name} must have one finite {'value' if ndim == 1 else 'row'} for each row of X.")
    return values
