"""HAL as scikit-learn estimators."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from halengine.arrays import Floats
from halengine.learners.encoding import covariate_name
from halengine.learners.hal import HalFit, fit_hal
from halengine.learners.problem import Problem
from halengine.learners.tabular import Classifier, Predictor, Regressor
from halengine.spec.learners import Hal

_SHARED_DOC = """
    Parameters
    ----------
    order : "auto", 0, 1 or 2
        Steps, or piecewise linear or quadratic splines. "auto" holds steps and hinges in one adaptive fit.
    max_degree : "auto" or int
        The most covariates in one term. "auto" goes up to 3, as far as cross-validation supports.
    knots : "auto", int or sequence of int
        Knots per covariate for terms of degree 1, 2, ... "auto" grows with the rows.
    knot_rule : "quantile", "kmeans" or "all"
    interactions : list of names, or list of such lists, optional
        The covariates that may interact.
    monotone : dict, optional
        1 for each covariate in which the fit must never fall, -1 if it must never rise.
    unpenalized : list of names, optional
        Covariates whose linear terms carry no penalty.
    adaptive : "auto" or bool
        Refit with a penalty learnt for each set of covariates. By default, if `order` is "auto".
    relaxed : bool
        Refit the selected terms without a penalty.
    alphas : sequence of float, optional
        The penalties to choose among.
    variation_norm : float, optional
        Fit at this variation norm instead of the cross-validated one.
    cv : int, splitter or list of splits
    random_state : int, RandomState or None
        Seeds the folds.
    n_jobs : int, optional
        Threads. Results do not depend on it.

    Attributes
    ----------
    alpha_, variation_norm_, order_, max_degree_, converged_
        The chosen penalty; the sum of the absolute penalised coefficients, with covariates scaled to
        [0, 1]; the highest order and degree among the terms; whether the solver converged.
    cv_risk_ : float
        The held-out mean squared error or mean deviance at `alpha_`.
    cv_predictions_ : array
        For each training row, the prediction of the fit that left it out.
    terms_, importance_, cv_curve_ : DataFrame
        The fit as rules in original units; each covariate's share in it; held-out loss by penalty.
    notes_ : list of str
        Which columns were left out as constants or copies.
"""


class _Hal(Predictor):
    def __init__(
        self,
        *,
        order: int | str = "auto",
        max_degree: int | str = "auto",
        knots: int | Sequence[int] | str = "auto",
        knot_rule: str = "quantile",
        interactions: Sequence[Any] | None = None,
        monotone: Mapping[Any, int] | None = None,
        unpenalized: Sequence[Any] | None = None,
        adaptive: bool | str = "auto",
        relaxed: bool = False,
        alphas: Sequence[float] | None = None,
        variation_norm: float | None = None,
        cv: Any = 10,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.order = order
        self.max_degree = max_degree
        self.knots = knots
        self.knot_rule = knot_rule
        self.interactions = interactions
        self.monotone = monotone
        self.unpenalized = unpenalized
        self.adaptive = adaptive
        self.relaxed = relaxed
        self.alphas = alphas
        self.variation_norm = variation_norm
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    def as_settings(self) -> Hal:
        given = {key: value for key, value in self.get_params().items() if key in Hal.model_fields}
        given = {key: _plain(value) for key, value in given.items() if value is not None}
        for key in given.keys() & {"interactions", "unpenalized", "monotone"}:
            given[key] = self._names(given[key])
        return Hal.parse(given)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def plot_cv(self, ax: Any = None) -> Any:
        """Draw held-out loss against the penalty, and return the axes."""
        from halengine.learners.plots import plot_cv

        check_is_fitted(self)
        return plot_cv(self.cv_curve_, np.atleast_1d(self.alpha_), ax)

    def plot_effects(self, X: Any, covariates: Sequence[Any] | None = None) -> Any:
        """Draw the mean prediction over `X` as each covariate varies, and return the figure."""
        from halengine.learners.plots import plot_effects

        check_is_fitted(self)
        busiest = self.importance_.groupby("covariate", sort=False)["importance"].sum().nlargest(9).index
        names = list(busiest) if covariates is None else self._names(list(covariates))
        labels = list(self.classes_) if len(self._models) > 1 else []
        return plot_effects(self._curves, labels, self.encoding_, self._encode(X), names)

    def _names(self, given: Any) -> Any:
        """`given` with every column's position or label replaced by its name."""
        if isinstance(given, Mapping):
            return {self._names(key): _plain(value) for key, value in given.items()}
        if isinstance(given, list | tuple):
            return [self._names(item) for item in given]
        if not isinstance(given, Integral):
            return given
        columns = list(self.encoding_.levels) if hasattr(self, "encoding_") else []
        by_position = given not in columns and 0 <= int(given) < len(columns)
        return covariate_name(columns[given] if by_position else int(given))

    def _learn(self, problems: Sequence[Problem]) -> tuple[list[Any], list[Floats]]:
        settings = self.as_settings()
        models, held_out, tables = [], [], []
        for problem in problems:
            fit = fit_hal(settings, problem, effective_n_jobs(self.n_jobs))
            warn_of_doubts(fit)
            models.append(fit.model.full())
            held_out.append(fit.predict(problem.X, problem.folds, problem.offset))
            tables.append(fit.tables(exact=True))
        self.notes_ = list(fit.model.scaling.notes)
        self._describe(tables)
        return models, held_out

    def _describe(self, tables: list[dict[str, pd.DataFrame]]) -> None:
        """With several classes, each number becomes an array and each table gains a `class` column."""
        if len(tables) == 1:
            found = tables[0]
            summary: Any = found["fits"].to_dict("records")[0]
        else:
            found = {
                name: pd.concat([one[name] for one in tables], keys=self.classes_, names=["class"])
                .reset_index(level=0)
                .reset_index(drop=True)
                for name in tables[0]
            }
            summary = {name: column.to_numpy() for name, column in found["fits"].items()}
        self.terms_, self.importance_, self.cv_curve_ = found["terms"], found["importance"], found["cv_curve"]
        self.alpha_, self.variation_norm_ = summary["alpha"], summary["variation_norm"]
        self.order_, self.max_degree_ = summary["order"], summary["max_degree"]
        self.converged_, self.cv_risk_ = summary["converged"], summary["cv_risk"]


class HALRegressor(Regressor, _Hal):
    __doc__ = 'The highly adaptive lasso, with `loss` "squared" or "poisson".\n' + _SHARED_DOC

    def __init__(
        self,
        *,
        order: int | str = "auto",
        max_degree: int | str = "auto",
        knots: int | Sequence[int] | str = "auto",
        knot_rule: str = "quantile",
        loss: str = "squared",
        interactions: Sequence[Any] | None = None,
        monotone: Mapping[Any, int] | None = None,
        unpenalized: Sequence[Any] | None = None,
        adaptive: bool | str = "auto",
        relaxed: bool = False,
        alphas: Sequence[float] | None = None,
        variation_norm: float | None = None,
        cv: Any = 10,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        super().__init__(
            order=order,
            max_degree=max_degree,
            knots=knots,
            knot_rule=knot_rule,
            interactions=interactions,
            monotone=monotone,
            unpenalized=unpenalized,
            adaptive=adaptive,
            relaxed=relaxed,
            alphas=alphas,
            variation_norm=variation_norm,
            cv=cv,
            random_state=random_state,
            n_jobs=n_jobs,
        )
        self.loss = loss


class HALClassifier(Classifier, _Hal):
    __doc__ = (
        "The highly adaptive lasso for two classes, or each of several against the rest.\n" + _SHARED_DOC
    )


def warn_of_doubts(fit: HalFit) -> None:
    if not fit.converged:
        message = "The solver did not converge at the chosen penalty. Try fewer knots or a lower order."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    if fit.separated:
        message = "The selected terms separate the outcomes, so the relaxed fit keeps a small penalty."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    if fit.exhausted:
        message = "Held-out loss was still falling at the smallest penalty. Try smaller alphas."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
