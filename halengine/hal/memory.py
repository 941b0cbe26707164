"""Allocation for the kernels, and the limit on it."""

from ctypes import addressof, c_char
from math import prod
from mmap import ACCESS_COPY, mmap

import numpy as np

from halengine.arrays import Floats
from halengine.errors import InputError

BUDGET = 4 * 2**30
"""Bytes that either the basis or the working set of one fit may take."""

_CACHE_LINE = 8
_HUGE = 2**22


def aligned(*shape: int, zeroed: bool = True) -> Floats:
    """An array that starts on a cache line, so that no vector straddles two."""
    size = prod(shape)
    room = (np.zeros if zeroed else np.empty)(size + _CACHE_LINE)
    start = -addressof(c_char.from_buffer(room.data)) // 8 % _CACHE_LINE
    return room[start : start + size].reshape(shape)


def untouched(*shape: int) -> Floats:
    """Zeros that cost nothing until they are used. NumPy would ask for huge pages, each cleared whole."""
    if 8 * prod(shape) < _HUGE:
        return aligned(*shape)
    return np.frombuffer(mmap(-1, 8 * prod(shape), access=ACCESS_COPY)).reshape(shape)


def check_budget(size: float, what: str) -> None:
    """Refuse to allocate `size` bytes for `what` if that is over the budget."""
    if size > BUDGET:
        raise InputError(
            f"{what} would need about {size / 2**30:,.1f} GB, and the limit is {BUDGET / 2**30:.0f} GB. "
            "Lower max_degree or knots, use knot_rule='quantile', or let fewer covariates interact."
        )
