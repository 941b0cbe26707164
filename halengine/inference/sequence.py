"""Confidence sequences: intervals that hold at every look at once.

The boundary is Robbins's normal mixture, tuned as by Waudby-Smith et al. (2024). Its clock is information,
1 / se², in which efficient estimates have independent increments (Scharfstein, Tsiatis and Robins 1997).
So new patients, longer follow-up and late outcomes all extend one sequence.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from halengine.arrays import Floats

FEWEST_FOR_SEQUENCE = 200
PLANNED_GROWTH = 5
"""Unless a planned size is declared, a confidence sequence is tuned for this many times the first look."""


def information_fractions(
    labels: Sequence[str],
    std_errors: Floats,
    planned_std_errors: Mapping[str, float] | None,
    units: int,
    planned_size: int | None,
) -> Floats:
    """Each quantity's information, over that at which its sequence is tightest.

    Until a first look has fixed its planned standard error, information is taken to grow with the units.
    """
    planned = np.array([(planned_std_errors or {}).get(label, np.nan) for label in labels])
    with np.errstate(divide="ignore", invalid="ignore"):
        fractions = (planned / std_errors) ** 2
    return np.where(np.isfinite(fractions), fractions, units / (planned_size or PLANNED_GROWTH * units))


def sequence_critical(fractions: Floats, alpha: float) -> Floats:
    """The standard errors on each side of the sequence, at these fractions of the planned information."""
    clock = _clock(fractions, alpha)
    return np.sqrt(2 * (clock + 1) / clock * np.log(np.sqrt(clock + 1) / alpha))


def sequence_p_values(statistics: Floats, fractions: Floats, alpha: float) -> Floats:
    """P-values that stay valid however often they are looked at: the inverse of the same boundary."""
    clock = _clock(fractions, alpha)
    return np.minimum(np.sqrt(clock + 1) * np.exp(-(statistics**2) * clock / (2 * (clock + 1))), 1.0)


def _clock(fractions: Floats, alpha: float) -> Floats:
    """Information, in units of the mixture's precision."""
    return fractions * (-2 * np.log(alpha) + np.log(1 - 2 * np.log(alpha)))
