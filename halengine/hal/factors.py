"""The functions of one covariate whose products are the terms of a basis."""

from typing import NamedTuple

import numpy as np

from halengine.arrays import Bools, Floats, Ints

LINEAR = -1.0
"""The knot that stands for the factor x, at any order."""

PIECES = 3
POWERS = 3


class Factors(NamedTuple):
    """A table of factors. Each is a sum of pieces, and a piece is a polynomial from a threshold upwards."""

    column: Ints
    knot: Floats
    increasing: Bools
    thresholds: Floats
    """By factor and piece; infinite for a piece that is not used."""
    polynomials: Floats
    """By factor, piece and power of x."""

    def take(self, indices: Ints) -> "Factors":
        return Factors(*(field[indices] for field in self))


def spline_factors(column: Ints, knot: Floats, axis: Ints, increasing: Bools, order: int) -> Factors:
    """One factor for each knot. The knots of one `axis` are adjacent and ascending.

    Piece s of a factor starts where the s-th factor after it does, so an axis has one cell for each knot.
    """
    count = len(knot)
    start, power = _truncated_powers(knot, order)
    following = np.minimum(np.arange(count)[:, None] + np.arange(PIECES), count - 1)
    on_axis = (axis[following] == axis[:, None]) & (following - following[:, :1] == np.arange(PIECES))
    mix = np.zeros((count, PIECES))
    mix[:, 0] = 1.0
    if order and increasing.any():
        knots_ahead = np.where(on_axis, knot[following], 1.0)[increasing]
        mix[increasing] = _ramps(knots_ahead, order)
    thresholds = np.where(on_axis & (mix != 0), start[following], np.inf)
    thresholds[:, 0] = np.where(on_axis, start[following], np.inf).min(axis=1)
    polynomials = (mix * on_axis)[:, :, None] * power[following]
    return Factors(column, knot, increasing, thresholds, polynomials)


def _truncated_powers(knot: Floats, order: int) -> tuple[Floats, Floats]:
    """Where each (x - u)+^order / order! starts to be non-zero, and its polynomial from there on."""
    power = np.zeros((len(knot), POWERS))
    for degree, coefficient in enumerate([(1.0,), (-knot, 1.0), (knot**2 / 2, -knot, 0.5)][order]):
        power[:, degree] = coefficient
    linear = knot == LINEAR
    power[linear] = 0.0, 1.0, 0.0
    just_above = np.nextafter(np.maximum(knot, np.finfo(float).tiny), np.inf)
    return np.where(linear | (order > 0), just_above, knot), power


def _ramps(knots: Floats, order: int) -> Floats:
    """Mixtures of three successive truncated powers whose slope is a box (order 1) or a hat (order 2).

    Non-negative multiples of truncated powers could only be convex; of these, any increasing spline.
    """
    below_top = knots < 1
    if order == 1:
        return below_top * np.array([1.0, -1.0, 0.0])
    gaps = np.diff(knots, axis=1)
    rise, fall = np.divide(1.0, gaps, out=np.zeros_like(gaps), where=gaps > 0).T
    linear = knots[:, 0] == LINEAR
    rise[linear] = 0.0
    return below_top * np.column_stack([rise + linear, -rise - fall, fall])
