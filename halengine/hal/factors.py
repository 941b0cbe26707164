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
    order: Ints
    centre: Floats
    increasing: Bools
    thresholds: Floats
    """By factor and piece; infinite for a piece that is not used."""
    polynomials: Floats
    """By factor, piece and power of x."""

    def take(self, indices: Ints) -> "Factors":
        return Factors._make(field.take(indices, axis=0) for field in self)


def spline_factors(
    axis: Ints, column: Ints, knot: Floats, order: Ints, centre: Floats, increasing: Bools
) -> Factors:
    """One factor for each knot. The knots of one `axis` are adjacent and ascending."""
    start, power = _truncated_powers(knot, order)
    thresholds, polynomials = np.full((len(knot), PIECES), np.inf), np.zeros((len(knot), PIECES, POWERS))
    thresholds[:, 0], polynomials[:, 0] = start, power

    # Left of the centre, a factor faces left: it is a polynomial that is taken away again from the knot on.
    linear = knot == LINEAR
    left = (centre > 0) & ~linear & np.where(order == 0, knot <= centre, knot < centre)
    mirrored = power[left] * (-1.0) ** order[left, None]
    thresholds[left, 0], thresholds[left, 1] = -np.inf, start[left]
    polynomials[left, 0], polynomials[left, 1] = mirrored, -mirrored
    shifted = (centre > 0) & linear
    thresholds[shifted, 0], polynomials[shifted, 0, 0] = -np.inf, -centre[shifted]

    ramp = np.flatnonzero(increasing & (order > 0))
    if len(ramp):
        ahead = ramp[:, None] + np.arange(PIECES)
        following = np.minimum(ahead, len(knot) - 1)
        on_axis = (ahead == following) & (axis[following] == axis[ramp, None])
        mix = _ramps(np.where(on_axis, knot[following], 1.0), order[ramp])
        thresholds[ramp] = np.where(mix != 0, start[following], np.inf)
        polynomials[ramp] = mix[:, :, None] * power[following]
    return Factors(column, knot, order, centre, increasing, thresholds, polynomials)


def _truncated_powers(knot: Floats, order: Ints) -> tuple[Floats, Floats]:
    """Where each (x - u)+^order / order! starts to be non-zero, and its polynomial from there on."""
    order, knot = np.where(knot == LINEAR, 1, order), np.maximum(knot, 0)
    power = np.empty((len(knot), POWERS))
    power[:, 0] = (-knot) ** order / np.maximum(order, 1)
    power[:, 1] = np.where(order == 2, -knot, order)
    power[:, 2] = (order == 2) / 2
    return np.where(order > 0, np.nextafter(np.maximum(knot, 1e-300), np.inf), knot), power


def _ramps(knots: Floats, order: Ints) -> Floats:
    """Mixtures of three successive truncated powers whose slope is a box (order 1) or a hat (order 2).

    Non-negative multiples of truncated powers could only be convex; of these, any increasing spline.
    """
    gaps, linear = np.diff(knots, axis=1), knots[:, 0] == LINEAR
    rise, fall = np.divide(1.0, gaps, out=np.zeros_like(gaps), where=gaps > 0).T
    rise[linear] = 0.0
    hats = np.column_stack([rise + linear, -rise - fall, fall])
    return np.where(order[:, None] == 1, [1.0, -1.0, 0.0], hats) * (knots < 1)
