"""The losses: negative log-likelihoods with canonical links, so that a residual is outcome minus mean."""

from collections.abc import Callable
from dataclasses import dataclass
from math import factorial, log

import numpy as np
from scipy.special import expit, logit

from halengine.arrays import Floats, Ints
from halengine.hal.compiler import QUAD, add_to, kernel, load, store, subroutine, zeros

_SQUARED, _LOGISTIC, _POISSON = range(3)
_LARGEST_EXPONENT = 300.0
ROWS_AT_A_TIME = 64


@dataclass(frozen=True)
class Loss:
    """A loss as a function of the outcome and the linear predictor."""

    code: int
    mean: Callable[[Floats], Floats]
    link: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    """The loss's second derivative, as a function of the mean."""
    value: Callable[[Floats, Floats], Floats]
    bounds: tuple[float, float]
    """The range of the outcome."""

    @property
    def quadratic(self) -> bool:
        return self.code == _SQUARED


def _rate(eta: Floats) -> Floats:
    return np.exp(np.minimum(eta, _LARGEST_EXPONENT))


LOSSES = {
    "squared": Loss(
        _SQUARED, np.asarray, np.asarray, np.ones_like, lambda y, eta: (y - eta) ** 2, (-np.inf, np.inf)
    ),
    "logistic": Loss(
        _LOGISTIC, expit, logit, lambda p: p * (1 - p), lambda y, eta: np.logaddexp(0, eta) - y * eta, (0, 1)
    ),
    "poisson": Loss(_POISSON, _rate, np.log, np.asarray, lambda y, eta: _rate(eta) - y * eta, (0, np.inf)),
}

# The C library's exp and log take one number at a time. These series vectorise, and are good to 1e-14.
_EXP_SERIES = np.array([1 / factorial(k) for k in range(11, -1, -1)])
_ATANH_SERIES = np.array([1 / k for k in range(27, 0, -2)])
_LOG_2 = log(2)


@subroutine
def _exp(x: float) -> float:
    x = min(max(x, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
    twos = np.floor(x * (1 / _LOG_2) + 0.5)
    rest, value = x - twos * _LOG_2, 0.0
    for k in range(len(_EXP_SERIES)):
        value = value * rest + _EXP_SERIES[k]
    return value * np.int64((np.int32(twos) + 1023) << 52).view(np.float64)


@subroutine
def _log1p(x: float) -> float:
    """For x in [0, 1]."""
    ratio, value = x / (2 + x), 0.0
    for k in range(len(_ATANH_SERIES)):
        value = value * (ratio * ratio) + _ATANH_SERIES[k]
    return 2 * ratio * value


@kernel
def take_residuals(
    code: int,
    y: Floats,
    weights: Floats,
    held_out_in: Ints,
    eta: Floats,
    means: Floats,
    losses: Floats,
    sums: Floats,
) -> None:
    """Replace `eta` (row, lane) by weighted residuals, which are zero in the lane that holds a row out.

    `y` has one column, or one for each lane.
    Adds each lane's weighted loss on its training rows to `sums[0]`, and on its held-out rows to `sums[1]`.
    """
    lanes, shared = eta.shape[1], y.shape[1] == 1
    for start in range(0, len(eta), ROWS_AT_A_TIME):
        rows, first = min(ROWS_AT_A_TIME, len(eta) - start), start * lanes
        for j in range(0, rows * lanes, 4):
            store(means, j, load(eta, first + j, QUAD))
        _apply_link(code, rows * lanes, means, losses)
        for i in range(rows):
            outcome, weight, held = zeros(QUAD) + y[start + i, 0], weights[start + i], held_out_in[start + i]
            for j in range(i * lanes, (i + 1) * lanes, 4):
                if not shared:
                    outcome = load(y, first + j, QUAD)
                residual = outcome - load(means, j, QUAD)
                if code == _SQUARED:
                    loss = 0.5 * residual * residual
                else:
                    loss = load(losses, j, QUAD) - outcome * load(eta, first + j, QUAD)
                store(losses, j, weight * loss)
                store(eta, first + j, weight * residual)
            if 0 <= held < lanes:
                sums[1, held] += losses[i * lanes + held]
                eta[start + i, held] = losses[i * lanes + held] = 0.0
        for lane in range(0, lanes, 4):
            loss = zeros(QUAD)
            for i in range(rows):
                loss += load(losses, i * lanes + lane, QUAD)
            add_to(sums, lane, loss)


@subroutine
def _apply_link(code: int, count: int, values: Floats, cumulants: Floats) -> None:
    """Replace linear predictors by means, and give the part of each loss that does not hold the outcome."""
    if code == _LOGISTIC:
        # Short loops, so that the processor can overlap the series of successive values.
        for j in range(count):
            cumulants[j] = _exp(-abs(values[j]))
        for j in range(count):
            eta, odds = values[j], cumulants[j]
            cumulants[j] = max(eta, 0.0) + _log1p(odds)
            values[j] = (1.0 if eta > 0 else odds) / (1 + odds)
    elif code == _POISSON:
        for j in range(count):
            values[j] = cumulants[j] = _exp(values[j])
