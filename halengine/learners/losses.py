"""Losses of predicted means, on the scale of `cv_risk`: squared error, or deviance."""

from typing import Any

import numpy as np
from scipy.special import xlogy

from halengine.arrays import Floats
from halengine.learners.problem import Loss

_FLOOR = 1e-6


def row_losses(y: Floats, predicted: Floats, loss: Loss) -> Floats:
    """Each row's loss."""
    if loss == "squared":
        return (y - predicted) ** 2
    mean = _inside(predicted, loss)
    if loss == "logistic":
        return 2 * (xlogy(y, y / mean) + xlogy(1 - y, (1 - y) / (1 - mean)))
    return 2 * (xlogy(y, y / mean) - y + mean)


def mean_loss(y: Floats, predicted: Floats, weights: Floats | None, loss: Loss) -> float:
    """The weighted mean squared error, or mean deviance."""
    return float(np.average(row_losses(y, predicted, loss), weights=weights))


def from_likelihood(risks: Any, y: Floats, weights: Floats | None, loss: Loss) -> Any:
    """The solver's held-out risks as deviances, by taking off the loss of a perfect fit."""
    if loss == "squared":
        return risks
    perfect = -xlogy(y, y) + (y if loss == "poisson" else -xlogy(1 - y, 1 - y))
    return 2 * (risks - np.average(perfect, weights=weights))


def loss_slopes(y: Floats, predicted: Floats, loss: Loss) -> Floats:
    """The derivative of each row's loss in its predicted mean."""
    if loss == "squared":
        return 2 * (predicted - y)
    mean = _inside(predicted, loss)
    return 2 * (mean - y) / (mean * (1 - mean) if loss == "logistic" else mean)


def _inside(predicted: Floats, loss: Loss) -> Floats:
    """Means kept off the ends of their range, where one confident miss would cost infinitely much."""
    return np.clip(predicted, _FLOOR, 1 - _FLOOR if loss == "logistic" else None)
