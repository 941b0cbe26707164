"""A test that a curve is flat.

It looks in directions fixed beforehand, so the selection of terms cannot inflate its size.
"""

from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander

from halengine.arrays import Floats, Ints
from halengine.inference.variance import Inference

DEGREE = 4


def constancy_test(
    scores: Floats, X: Floats, groups: Ints, weights: Floats, inference: Inference
) -> dict[str, Any]:
    """Hotelling's test that the scores are uncorrelated with the groups and with trends in `X`.

    Rows whose group is negative are left out.
    """
    weights = weights * (groups >= 0)
    directions = _directions(X, groups, weights)
    directions -= np.average(directions, axis=0, weights=weights)
    products = (weights * (scores - np.average(scores, weights=weights)))[:, None] * directions
    return inference.joint_test(products.mean(axis=0), inference.covariance(products))


def _directions(X: Floats, groups: Ints, weights: Floats) -> Floats:
    """Polynomials in each column's ranks, indicators of the groups, and products of their first degrees."""
    blocks = [legvander(_ranks(column, weights), DEGREE)[:, 1:] for column in np.nan_to_num(X).T]
    indicators = (groups[:, None] == np.arange(1, groups.max() + 1)).astype(float)
    firsts = [*(block[:, :1] for block in blocks), *([indicators] if indicators.size else [])]
    return np.hstack([*blocks, indicators, *([firsts[0] * firsts[1]] if len(firsts) == 2 else [])])


def _ranks(values: Floats, weights: Floats) -> Floats:
    """Weighted mid-ranks, from -1 to 1."""
    _, place = np.unique(values, return_inverse=True)
    mass = np.bincount(place, weights) / weights.sum()
    return (2 * np.cumsum(mass) - mass - 1)[place]
