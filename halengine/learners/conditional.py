"""Conditional hazards and densities, fitted by HAL, in the manner of scikit-learn."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from halengine.arrays import Floats
from halengine.errors import InputError
from halengine.learners.density import fit_density
from halengine.learners.estimators import warn_of_doubts
from halengine.learners.hal import fit_hal
from halengine.learners.hazards import by_period, hazard_problem
from halengine.learners.inputs import as_numbers
from halengine.learners.tabular import Tabular
from halengine.spec.base import Settings
from halengine.spec.learners import Hal, Learner


class _Choice(Settings):
    hal: Learner


class _OnHal(Tabular):
    hal: Any

    def as_settings(self) -> Hal:
        settings = _Choice.parse({"hal": "hal" if self.hal is None else self.hal}).hal
        if not isinstance(settings, Hal):
            raise InputError("hal must be a HALClassifier, or a dict of its settings.")
        return settings


class HALHazard(_OnHal):
    """The hazard of an event in each period of follow-up, given covariates.

    Parameters
    ----------
    periods : int or sequence of float
        How many periods to cut at quantiles of the event times, or the time at which each ends.
    hal : HALClassifier or dict, optional
        Settings for the hazard's regression.
    cv, random_state
        As for `HALRegressor`. A person's periods share a fold.

    Attributes
    ----------
    times_ : array
        The end of each period.
    cv_risk_, terms_, importance_
        As for `HALClassifier`, over the rows of people and periods at risk.
    """

    def __init__(
        self, *, periods: int | Sequence[float] = 10, hal: Any = None, cv: Any = 5, random_state: Any = 0
    ) -> None:
        self.periods = periods
        self.hal = hal
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, time: Any, event: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to follow-up times, where `event` is 1 if follow-up ended in the event and 0 if censored."""
        encoded = self._learn_columns(X)
        time, event = as_numbers(time, "time", len(encoded)), as_numbers(event, "event", len(encoded))
        if time.min() < 0:
            raise InputError("time has negative values. Measure it from the start of follow-up.")
        if not np.isin(event, (0, 1)).all() or not event.any():
            raise InputError("event must be coded 0/1, with 1 for the event, and hold at least one event.")
        self.times_ = self._ends(time[event == 1])
        happened = (event == 1) & (time <= self.times_[-1])
        # Someone censored within a period is at risk in it if they stayed for half of it.
        middles = (np.append(0, self.times_[:-1]) + self.times_) / 2
        periods = np.where(
            happened, np.searchsorted(self.times_, time) + 1, np.searchsorted(middles, time, "right")
        )
        if periods.max() < len(self.times_):
            raise InputError("Nobody is followed into the last of periods. End them earlier.")
        people = self._problem(encoded, event, "logistic", happened.astype(int), sample_weight, groups)
        problem = hazard_problem(
            encoded, people.features, periods, happened, people.folds, people.weights, people.grid
        )
        fit = fit_hal(self.as_settings(), problem)
        warn_of_doubts(fit)
        tables = fit.tables(exact=True)
        self._model, self.cv_risk_ = fit.model.full(), fit.cv_risk
        self.terms_, self.importance_ = tables["terms"], tables["importance"]
        return self

    def predict_hazard(self, X: Any) -> pd.DataFrame:
        """The chance of the event in each period, having reached it: a column for each of `times_`."""
        encoded = self._encode(X)
        hazards = by_period(self._model.predict, encoded, len(self.times_))
        return pd.DataFrame(
            hazards, index=X.index if isinstance(X, pd.DataFrame) else None, columns=self.times_
        )

    def predict_survival(self, X: Any) -> pd.DataFrame:
        """The chance of being free of the event at each of `times_`."""
        return (1 - self.predict_hazard(X)).cumprod(axis=1)

    def _ends(self, event_times: Floats) -> Floats:
        if isinstance(self.periods, int | np.integer) and self.periods >= 1:
            levels = np.arange(1, self.periods + 1) / self.periods
            return np.unique(np.quantile(event_times, levels, method="inverted_cdf"))
        ends = np.asarray(self.periods, dtype=float)
        if ends.ndim != 1 or not len(ends) or not (np.diff(ends, prepend=0) > 0).all():
            raise InputError("periods must be a count of at least 1, or a list of rising, positive times.")
        return ends


class HALDensity(_OnHal):
    """The density of a continuous variable given covariates.

    Parameters
    ----------
    bins : int or sequence of int
        How many bins to cut at quantiles, or counts to choose among by held-out likelihood.
    hal, cv, random_state
        As for `HALHazard`.

    Attributes
    ----------
    edges_ : array
        The edges of the bins. The density is constant within each, and zero outside them all.
    cv_risk_ : float
        The mean of minus the held-out log density.
    """

    def __init__(
        self, *, bins: int | Sequence[int] = (5, 10, 20), hal: Any = None, cv: Any = 5, random_state: Any = 0
    ) -> None:
        self.bins = bins
        self.hal = hal
        self.cv = cv
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        bins = np.atleast_1d(self.bins)
        if bins.dtype.kind not in "iu" or bins.min() < 2:
            raise InputError("bins must be a whole number of at least 2, or a list of them.")
        encoded = self._learn_columns(X)
        y = as_numbers(y, "y", len(encoded))
        rows = self._problem(encoded, y, "squared", np.zeros(len(y), int), sample_weight, groups)
        self._density = fit_density(
            self.as_settings(), encoded, rows.features, y, rows.folds, rows.weights, rows.grid, bins.tolist()
        )
        self.edges_, self.cv_risk_ = self._density.edges, self._density.cv_risk
        return self

    def predict_density(self, X: Any, y: Any) -> Floats:
        """The density of each row's `y`; one number serves for all rows."""
        encoded = self._encode(X)
        y = np.full(len(encoded), y) if np.isscalar(y) else y
        return self._density.at(encoded, as_numbers(y, "y", len(encoded)))
