"""Whether a column's new values look like other units than its earlier ones.

A change of units multiplies, so sizes are compared on the log scale. Drift moves values too: a batch must
differ by more than ordinary drift and chance can explain, and by a large factor as well.
"""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from halengine.arrays import Bools, Floats, Ints

FEWEST_EARLIER = 20
TAILS = (0.5, 0.25, 0.1, 0.01)
"""The shares of earlier values beyond which new ones are counted."""
LEAST_AFFECTED = 0.2
"""The share of new values that must be out of place. Fewer are outliers, which the analysis has to bear."""
FEWEST_CONVERTED = 10
FEWEST_TO_SHOW_CODES = 20
MOST_CODES = 5


def log_sizes(values: Floats) -> Floats:
    """Zeros and gaps are the same in any units."""
    return np.log(np.abs(values[np.isfinite(values) & (values != 0)]))


def far_out(earlier: Floats, fresh: Floats, factor: float) -> Bools:
    """Log sizes that lie further from the earlier range than it is wide, which shows even in one row."""
    if len(earlier) < FEWEST_EARLIER:
        return np.zeros(len(fresh), dtype=bool)
    reach = np.ptp(earlier) + np.log(factor)
    return (fresh > earlier.max() + reach) | (fresh < earlier.min() - reach)


def rescaled(earlier: Floats, fresh: Floats, factor: float, drift: float, level: float, units: int) -> bool:
    """Whether too many log sizes lie in a tail of the earlier ones, at this level of significance.

    Drift may shift them by `drift` standard deviations, and widen them by that share. `units` is the number
    of independent units that they come from.
    """
    if len(earlier) < FEWEST_EARLIER or not len(fresh) or _counts_time(earlier, fresh, factor):
        return False
    if far_out(earlier, fresh, factor).mean() >= LEAST_AFFECTED:
        return True
    for old, new in (earlier, fresh), (-earlier, -fresh):
        for threshold in np.quantile(old, [1 - tail for tail in TAILS], method="higher"):
            beyond = new[new > threshold]
            share = len(beyond) / len(new)
            if share < LEAST_AFFECTED:
                break
            if np.quantile(new, 1 - share / 2) - np.quantile(old, 1 - share / 2) < np.log(factor):
                continue
            # A value that a whole site shares is one piece of evidence.
            count = min(len(np.unique(beyond)), int(np.ceil(units * share)))
            expected = ndtr(ndtri((np.sum(old > threshold) + 1) / (len(old) + 1)) / (1 + drift) + drift)
            if _chance_of(count, round(count / share), expected, len(old)) < level / (2 * len(TAILS)):
                return True
    return False


def converted(earlier: Floats, later: Floats, factor: float) -> int:
    """For the same rows' values: how many were multiplied or divided, if most of those that changed were."""
    with np.errstate(divide="ignore", invalid="ignore"):
        shifts = log_sizes((later / earlier)[later != earlier])
    count = int(max(np.sum(shifts > np.log(factor)), np.sum(shifts < -np.log(factor))))
    return count if count >= max(FEWEST_CONVERTED, 0.75 * len(shifts)) else 0


def recoded(earlier: pd.Series, fresh: pd.Series) -> bool:
    """Whether a few codes gave way to as many others. One more level, such as a new site, is ordinary."""
    if isinstance(earlier.dtype, pd.CategoricalDtype) != isinstance(fresh.dtype, pd.CategoricalDtype):
        return True
    if min(earlier.count(), fresh.count()) < FEWEST_TO_SHOW_CODES or fresh.nunique() > MOST_CODES:
        return False
    old, new = set(earlier.dropna().unique()), set(fresh.dropna().unique())
    if isinstance(earlier.dtype, pd.CategoricalDtype):
        return len(old) == len(new) > 1 and old.isdisjoint(new)
    return (old, new) in [({0, 1}, {1, 2}), ({1, 2}, {0, 1})]


def hazard_differs(time: Floats, event: Bools, fresh: Bools, ratio: float, level: float) -> bool:
    """A score test that the new rows' hazard is over `ratio` times the others', or under its inverse.

    Recent entrants have short times in any units, but their events come at the usual rate.
    """

    def at_risk(rows: Bools) -> Ints:
        return rows.sum() - np.searchsorted(np.sort(time[rows]), time[event])

    new, old = at_risk(fresh), at_risk(~fresh)
    for sign in (1, -1):
        chance = ratio**sign * new / (ratio**sign * new + old)
        excess = sign * (np.sum(event & fresh) - chance.sum())
        # Bernstein's inequality, since the normal approximation fails with few events.
        variance = np.sum(chance * (1 - chance))
        if excess > 0 and excess**2 / (2 * variance + 2 * excess / 3) > -np.log(level / 2):
            return True
    return False


def _counts_time(earlier: Floats, fresh: Floats, factor: float) -> bool:
    """A column such as the month of entry starts near zero, and new rows carry on from where it stood."""
    low, high = np.quantile(earlier, [0.05, 0.9])
    carries_on = high <= np.quantile(fresh, 0.1) and fresh.min() < earlier.max() + np.log(factor)
    return bool(carries_on and high - low > np.log(3) and fresh.std() < 0.6 * earlier.std())


def _chance_of(count: int, trials: int, expected: float, earlier: int) -> float:
    """The chance of at least `count`, allowing for the error in a share taken from `earlier` values."""
    from scipy.stats import betabinom  # slow to import, and seldom reached

    spare = max(1 - expected, 1e-9)
    return float(betabinom.sf(count - 1, trials, expected * (earlier + 1), spare * (earlier + 1)))
