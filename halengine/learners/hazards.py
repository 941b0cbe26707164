"""Discrete hazards as a binary regression, with one row for each person and period at risk."""

from collections.abc import Callable, Sequence

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.learners.knots import quantile_grid
from halengine.learners.problem import Feature, Problem

PERIOD = Feature("(period)", unpenalized=True)


def person_periods(periods: Ints) -> tuple[Ints, Ints]:
    """For each row at risk, its person and its period from 0, given each person's number of periods."""
    person = np.repeat(np.arange(len(periods)), periods)
    return person, np.arange(len(person)) - (np.cumsum(periods) - periods)[person]


def hazard_problem(
    X: Floats,
    features: Sequence[Feature],
    periods: Ints,
    events: Bools,
    folds: Ints,
    weights: Floats | None = None,
    grid: dict[str, Floats] | None = None,
) -> Problem:
    """The regression whose mean is the hazard. The period, from 0, is its last feature.

    Every argument has one entry for each person: `periods` counts those at risk, which may be none,
    and `events` says whether the last of them ended in the event.
    """
    person, period = person_periods(periods)
    rows = np.empty((len(person), X.shape[1] + 1), order="F")
    for j in range(X.shape[1]):
        rows[:, j] = X[:, j][person]
    rows[:, -1] = period
    # Knots follow people and the calendar: by rows they would crowd round survivors and early periods.
    calendar = quantile_grid(np.arange(max(periods.max(), 1.0), dtype=float)[:, None], [PERIOD])
    return Problem(
        X=rows,
        features=(*features, PERIOD),
        y=(events[person] & (period == periods[person] - 1)).astype(float),
        loss="logistic",
        folds=folds[person],
        weights=None if weights is None else weights[person],
        grid=(quantile_grid(X, features, weights) if grid is None else grid) | calendar,
    )


def by_period(predict: Callable[[Floats], Floats], X: Floats, count: int) -> Floats:
    """`predict` for each person in each of the first `count` periods: one column for each period."""
    rows = np.empty((len(X), X.shape[1] + 1), order="F")
    rows[:, :-1] = X
    predicted = np.empty((len(X), count))
    for period in range(count):
        rows[:, -1] = period
        predicted[:, period] = predict(rows)
    return predicted
