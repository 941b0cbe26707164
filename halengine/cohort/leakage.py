"""Covariates that give an outcome away. Adjusting for one drives the estimated effect towards zero."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.screen import GLANCE, Columns

FEWEST = 10
"""Rows with the event, and without, below which agreement could be chance."""
MOST_ERRORS = 0.05
"""As a share of the smaller class. A normal covariate needs a log odds ratio of about 20 for each standard
deviation to make so few, which nothing measured before treatment has."""
FEW_VALUES = 20
BY_CHANCE = 1e-9
MOST_SUMMED = 200
LEAVE_OUT = "It cannot have been known before treatment: leave it out of `covariates`."


def revealing_events(covariates: Columns, events: Floats, role: str) -> Iterator[str]:
    """`events` is 1, 0 or missing in the leading rows of the covariates."""
    cases, others = np.flatnonzero(events == 1), np.flatnonzero(events == 0)
    if min(len(cases), len(others)) < FEWEST:
        return
    everyone, glance = _Classes(cases, others), _Classes(_spread(cases), _spread(others))
    for name, covariate in covariates.items():
        values = _as_floats(covariate)
        if everyone.told_by_gaps(np.isnan(values)):
            yield f"Whether the covariate {name!r} is missing gives away {role}. {LEAVE_OUT}"
            continue
        unordered = isinstance(covariate, pd.Categorical)
        if glance.errors(values, unordered) <= 4 * MOST_ERRORS and (
            everyone.errors(values, unordered) <= MOST_ERRORS and not _overfits(covariate, len(everyone.rows))
        ):
            yield f"The covariate {name!r} gives away {role}. {LEAVE_OUT}"


def revealing_values(covariates: Columns, y: Floats, role: str) -> Iterator[str]:
    """A covariate that is the outcome rounded, banded or transformed, or covariates that add up to it."""
    seen = np.flatnonzero(~np.isnan(y))
    found = [name for name, covariate in covariates.items() if _computed_from(covariate, y, seen)]
    for name in found:
        yield f"The covariate {name!r} is computed from {role}. {LEAVE_OUT}"
    for name, covariate in covariates.items():
        gaps = np.asarray(pd.isna(covariate))
        if gaps.any() and _computed_from(gaps.astype(float), y, seen):
            yield f"Whether the covariate {name!r} is missing gives away {role}. {LEAVE_OUT}"
    if not found and (terms := _summands(covariates, y, seen)):
        yield (
            f"The covariates {' and '.join(map(repr, terms))} together give {role} exactly. "
            "Leave out of `covariates` any that was measured after treatment began."
        )


@dataclass(frozen=True)
class _Classes:
    cases: Ints
    others: Ints

    @cached_property
    def rows(self) -> Ints:
        return np.concatenate([self.cases, self.others])

    def errors(self, values: Floats, unordered: bool) -> float:
        """The errors of the best rule on these values, as a share of the smaller class.

        The rule is a cut-off or, for few values, a class for each. Gaps are a value of their own.
        """
        distinct, places = np.unique(values[self.rows], return_inverse=True)
        cases, others = (
            np.bincount(part, minlength=len(distinct)) for part in np.split(places, [len(self.cases)])
        )
        each = np.minimum(cases, others)
        if unordered or len(distinct) <= FEW_VALUES:
            errors = each.sum()
        else:
            filled = ~np.isnan(distinct)
            lead = np.append(0, np.cumsum((cases - others)[filled]))
            by_cut = min(others[filled].sum() + lead.min(), cases[filled].sum() - lead.max())
            errors = by_cut + each[~filled].sum()
        return errors / min(len(self.cases), len(self.others))

    def told_by_gaps(self, gaps: Bools) -> bool:
        """Whether the gaps, or the filled cells, mark most of the events and almost no one else.

        A cause of death does, even if some deaths have none. The same goes for non-events, if they are rarer.
        """
        if not gaps.any():
            return False
        sides = [(self.cases, self.others), (self.others, self.cases)]
        for marked, (members, rest) in product(
            (gaps, ~gaps), sides[: 1 + (len(self.others) < len(self.cases))]
        ):
            hits, misses = int(marked[members].sum()), int(marked[rest].sum())
            if (
                hits >= len(members) / 2
                and misses <= MOST_ERRORS * min(hits, len(rest))
                and _chance_of(hits, misses, len(members) / len(self.rows)) < BY_CHANCE
            ):
                return True
        return False


def _chance_of(hits: int, misses: int, share: float) -> float:
    """An upper bound on the chance that rows drawn at random hold so few misses."""
    return float(np.exp(min(0, hits * np.log(share) + misses * np.log((hits + misses) * (1 - share) + 1))))


def _overfits(covariate: Floats | pd.Categorical, rows: int) -> bool:
    levels = len(covariate.categories) if isinstance(covariate, pd.Categorical) else len(pd.unique(covariate))
    return levels > rows / 5 and (isinstance(covariate, pd.Categorical) or levels <= FEW_VALUES)


def _computed_from(covariate: Floats | pd.Categorical, y: Floats, seen: Ints) -> bool:
    if _stretches(covariate, y, _spread(seen)) is None:
        return False
    stretches = _stretches(covariate, y, seen) or []
    sizes = [len(stretch) for stretch in stretches]
    if sum(sizes) < 2 * FEWEST or sum(sizes) - max(sizes) < FEWEST:
        return False
    return len(stretches) > FEW_VALUES or not all(map(_apart, stretches, stretches[1:]))


def _stretches(covariate: Floats | pd.Categorical, y: Floats, rows: Ints) -> list[Floats] | None:
    """The sorted outcomes for each value of the covariate, unless they overlap or are out of its order."""
    values = _as_floats(covariate[rows])
    filled = ~np.isnan(values)
    order = np.argsort(y[rows][filled])
    values, y = values[filled][order], y[rows][filled][order]
    steps = np.diff(values)
    changes = steps != 0
    if isinstance(covariate, pd.Categorical):
        in_order = changes.sum() < len(pd.unique(values))
    else:
        in_order = (steps >= 0).all() or (steps <= 0).all()
    return np.split(y, np.flatnonzero(changes) + 1) if in_order and np.diff(y)[changes].all() else None


def _apart(lower: Floats, upper: Floats) -> bool:
    """Whether outcomes thin out between two stretches, as between kinds of patient and not at a cut-off."""
    if min(len(lower), len(upper)) < FEWEST:
        return False
    steps = np.diff(np.concatenate([lower, upper]))
    across = (upper[FEWEST // 2] - lower[-FEWEST // 2] - steps[steps > 0].min()) / FEWEST
    within = max(np.ptp(np.quantile(side, [0.25, 0.75])) / (len(side) / 2) for side in (lower, upper))
    return bool(across > 2 * within)


def _summands(covariates: Columns, y: Floats, seen: Ints) -> list[str]:
    """The covariates of an exact linear fit, such as a final and a baseline value for their change."""
    names = [name for name, values in covariates.items() if isinstance(values, np.ndarray)]
    if not 2 <= len(names) <= min(MOST_SUMMED, len(seen) / 2 - FEWEST):
        return []
    for rows in (_spread(seen, GLANCE + 2 * len(names)), seen):
        table = np.column_stack([*(covariates[name][rows] for name in names), y[rows]])
        table = np.nan_to_num(table)
        table -= table.mean(axis=0)
        table /= np.maximum(np.linalg.norm(table, axis=0), np.finfo(float).tiny)
        slopes = np.linalg.lstsq(table[:, :-1], table[:, -1])[0]
        if np.linalg.norm(table[:, -1] - table[:, :-1] @ slopes) > 1e-6:
            return []
    return [name for name, slope in zip(names, slopes, strict=True) if abs(slope) > 1e-4]


def _as_floats(covariate: Floats | pd.Categorical) -> Floats:
    if isinstance(covariate, pd.Categorical):
        return np.where(covariate.codes < 0, np.nan, covariate.codes)
    return covariate


def _spread(rows: Ints, count: int = GLANCE) -> Ints:
    return rows[:: max(len(rows) // count, 1)]
