"""P-values that allow for there being several tests."""

import numpy as np

from halengine.arrays import Floats


def holm(p_values: Floats) -> Floats:
    """Valid under any dependence (Holm 1979). A missing p-value counts as a test that was not significant."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)


def in_order(families: list[Floats]) -> Floats:
    """Each family is tested, by Holm's method, only if every earlier test was significant."""
    adjusted, gate = [], 0.0
    for p_values in families:
        adjusted.append(np.maximum(holm(p_values), gate))
        gate = np.nan_to_num(adjusted[-1], nan=1.0).max()
    return np.concatenate(adjusted)


def sidak(p_values: Floats) -> Floats:
    """Exact for independent tests, and conservative for any jointly normal ones (Šidák 1967)."""
    with np.errstate(divide="ignore"):
        return -np.expm1(np.count_nonzero(~np.isnan(p_values)) * np.log1p(-p_values))
