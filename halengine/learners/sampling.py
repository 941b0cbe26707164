"""Samples of a regression's rows that keep most of its information."""

import numpy as np

from halengine.arrays import Floats, Ints


def case_control(y: Floats, weights: Floats, size: int, by_outcome: bool, kept: Ints) -> tuple[Ints, Floats]:
    """About `size` rows, with the `kept` ones, and each one's chance of being taken.

    Heavy rows are favoured and, `by_outcome`, so are rare outcomes (Fithian and Hastie 2014).
    """
    chances = weights / weights.sum()
    if by_outcome:
        telling = weights * np.abs(y - chances @ y)
        chances = (chances + telling / telling.sum()) / 2 if telling.any() else chances
    chances = np.minimum(size * chances, 1)
    chances[kept] = 1
    taken = np.flatnonzero(np.random.default_rng(0).random(len(y)) < chances)
    return taken, chances[taken]
