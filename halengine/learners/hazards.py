"""Discrete hazards as a binary regression, with one row for each person and period at risk."""

from collections.abc import Callable, Sequence

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.learners.knots import quantile_grid
from halengine.learners.problem import Feature, Problem

PERIOD = Feature("(period)", unpenalized=True)


def rows_at_risk(X: Floats, periods: Ints, events: Bools) -> tuple[Ints, Floats, Floats]:
    """A row for each person and period at risk: whose it is, its regressors, and 1 if the event ended it.

    Every argument has one entry for each person: `periods` counts those at risk, which may be none,
    and `events` says whether the last of them ended in the event. The period, from 0, is the last regressor.
    """
    person = np.repeat(np.arange(len(periods)), periods)
    period = np.arange(len(person)) - (np.cumsum(periods) - periods)[person]
    rows = np.empty((len(person), X.shape[1] + 1), order="F")
    for j in range(X.shape[1]):
        rows[:, j] = X[:, j][person]
    rows[:, -1] = period
    return person, rows, (events[person] & (period == periods[person] - 1)).astype(float)


def hazard_problem(
    X: Floats,
    features: Sequence[Feature],
    periods: Ints,
    events: Bools,
    folds: Ints,
    weights: Floats | None = None,
    grid: dict[str, Floats] | None = None,
) -> Problem:
    """The regression on `rows_at_risk`, whose mean is the hazard."""
    person, rows, y = rows_at_risk(X, periods, events)
    # Knots follow people and the calendar: by rows they would crowd round survivors and early periods.
    calendar = quantile_grid(np.arange(max(periods.max(), 1.0), dtype=float)[:, None], [PERIOD])
    return Problem(
        X=rows,
        features=(*features, PERIOD),
        y=y,
        loss="logistic",
        folds=folds[person],
        weights=None if weights is None else weights[person],
        grid=(quantile_grid(X, features, weights) if grid is None else grid) | calendar,
    )


def in_period(X: Floats, period: int) -> Floats:
    """Each person's regressors in one period."""
    return np.column_stack([X, np.full(len(X), period)])


def by_period(predict: Callable[[Floats], Floats], X: Floats, count: int) -> Floats:
    """`predict` for each person in each of the first `count` periods: one column for each period."""
    return np.column_stack([predict(in_period(X, period)) for period in range(count)])


def bins_at_risk(bins: Ints, count: int) -> tuple[Ints, Bools]:
    """The periods and events of values that rise through `count` bins. The last bin's hazard is 1."""
    return np.minimum(bins + 1, count - 1), bins < count - 1


def bin_chances(hazards: Floats) -> Floats:
    """The chance of stopping in each bin, from the hazards of all but the last."""
    ones = np.ones((len(hazards), 1))
    return np.hstack([hazards, ones]) * np.hstack([ones, np.cumprod(1 - hazards, axis=1)])
