"""The super learner's weights, from its members' held-out predictions."""

from typing import Literal

import numpy as np
import scipy

from halengine.arrays import Floats
from halengine.errors import InputError
from halengine.learners.losses import loss_slopes, mean_loss
from halengine.learners.problem import Loss


def ensemble_weights(
    held_out: Floats, y: Floats, weights: Floats | None, loss: Loss, method: Literal["convex", "discrete"]
) -> Floats:
    """One weight for each column of `held_out`: none negative, summing to 1, with the least loss.

    A member with any prediction that is not finite gets no weight.
    """
    usable = np.flatnonzero(np.isfinite(held_out).all(axis=0))
    if not len(usable):
        raise InputError("No member of the super learner gave finite predictions. Add 'hal' to its members.")
    members = held_out[:, usable]
    risks = np.array([mean_loss(y, column, weights, loss) for column in members.T])
    best = np.eye(len(usable))[risks.argmin()]
    if method == "convex" and len(usable) > 1 and risks.min() > 0:
        mixed = _convex(members, y, weights, loss, risks.min())
        if mean_loss(y, members @ mixed, weights, loss) < risks.min():
            best = mixed
    shares = np.zeros(held_out.shape[1])
    shares[usable] = best
    return shares


def _convex(members: Floats, y: Floats, weights: Floats | None, loss: Loss, unit: float) -> Floats:
    """Minimise the loss over the simplex. Dividing by `unit` frees the tolerance from units."""
    mass = np.full(len(y), 1 / len(y)) if weights is None else weights / weights.sum()

    def risk_and_gradient(shares: Floats) -> tuple[float, Floats]:
        predicted = members @ shares
        gradient = (mass * loss_slopes(y, predicted, loss)) @ members
        # Only moves within the simplex count; the rest can be huge when the outcome is far from zero.
        return mean_loss(y, predicted, mass, loss) / unit, (gradient - gradient.mean()) / unit

    count = members.shape[1]
    found = scipy.optimize.minimize(
        risk_and_gradient,
        np.full(count, 1 / count),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * count,
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-12, "maxiter": 200},
    ).x
    found[found < 1e-6] = 0
    return found / found.sum()
