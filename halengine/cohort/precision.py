"""Numbers as they were written, without the error of storing or computing them in binary."""

import numpy as np
import pyarrow as pa

from halengine.arrays import Floats

SHORT_DIGITS = 8
ROUNDOFF = 1e-11
"""Relative. It covers the difference of two decimal years, such as 2020.3 - 2020.2."""
SAME_TIME = 1e-6
"""Relative. It covers arithmetic in 4-byte floats, which hold seven digits."""
TIED = float(np.sqrt(np.finfo(float).eps))


def widened(singles: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """4-byte floats as the decimals that they stand for: 7.1, not 7.099999904632568."""
    return singles.cast(pa.string()).cast(pa.float64())


def without_roundoff(values: Floats) -> Floats:
    """Values such as 3 * 0.1 as the short decimals that they miss. Whole numbers and all others stay."""
    with np.errstate(all="ignore"):
        scale = 10.0 ** np.clip(SHORT_DIGITS - 1 - np.floor(np.log10(np.abs(values))), 0, 22)
        short = np.rint(values * scale) / scale
        return np.where(np.abs(short - values) <= ROUNDOFF * np.abs(values), short, values)


def with_ties(times: Floats, horizon: float) -> Floats:
    """Times that differ from each other, or from the horizon, only by rounding are made equal."""
    if horizon % 1 == 0 and not (times % 1).any():
        return times
    distinct, places = np.unique(without_roundoff(times), return_inverse=True)
    starts = np.append(True, ~(np.diff(distinct) <= TIED * distinct[1:]))[: len(distinct)]
    distinct = distinct[starts][np.cumsum(starts) - 1]
    return np.where(np.abs(distinct - horizon) <= SAME_TIME * horizon, horizon, distinct)[places]
