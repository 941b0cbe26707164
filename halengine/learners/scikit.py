"""scikit-learn estimators, cross-fitted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn import dummy, ensemble, linear_model, neighbors
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter

from halengine.arrays import Floats, Ints, Tables
from halengine.errors import InputError, did_you_mean
from halengine.learners.losses import mean_loss
from halengine.learners.problem import Loss, Problem
from halengine.spec.learners import Sklearn

_NOMINAL_WORK = (1.2e9, 2e4)
"""For a fit and for each of its cells. An estimator's own work is unknown, so it is taken to be dear."""


class LearnerFailure(InputError):
    """An estimator could not be fitted to these rows."""


@dataclass(frozen=True)
class SklearnModel:
    estimator: Any
    loss: Loss

    def predict(self, X: Floats, offset: Floats | None = None) -> Floats:
        """Predicted means, kept within the range that the loss allows."""
        if offset is not None:
            raise InputError("Only HAL can take an offset. Remove it.")
        classifies = is_classifier(self.estimator)
        means = self.estimator.predict_proba(X)[:, 1] if classifies else np.ravel(self.estimator.predict(X))
        low, high = {"squared": (None, None), "logistic": (0, 1), "poisson": (0, None)}[self.loss]
        return np.clip(means.astype(float), low, high)


class SklearnFit:
    """An estimator fitted without each fold and, on first use, to the full sample."""

    def __init__(self, settings: Sklearn, problem: Problem, seed: int) -> None:
        if problem.offset is not None:
            raise InputError(f"The learner {settings.label} cannot take an offset. Use 'hal'.")
        self.label = settings.label
        self.work = _NOMINAL_WORK[0] + _NOMINAL_WORK[1] * problem.X.size
        self._problem = problem
        self._template = _seeded(_template(settings, problem), seed)
        self._without = {fold: self._fit(fold) for fold in np.unique(problem.folds).tolist()}

    @cached_property
    def model(self) -> SklearnModel:
        return self._fit(left_out=-1)

    def predict(self, X: Floats, folds: Ints | None = None) -> Floats:
        """Predicted means: from the full-sample fit, or for each row from the fit without its fold."""
        if folds is None:
            return self.model.predict(X)
        means = np.empty(len(X))
        for fold in np.unique(folds).tolist():
            means[folds == fold] = (self._without.get(fold) or self.model).predict(X[folds == fold])
        return means

    def tables(self) -> Tables:
        problem = self._problem
        risk = mean_loss(problem.y, self.predict(problem.X, problem.folds), problem.weights, problem.loss)
        return {"fits": pd.DataFrame({"learner": [self.label], "cv_risk": [risk], "converged": [True]})}

    def _fit(self, left_out: int) -> SklearnModel:
        problem = self._problem
        counted = np.ones(len(problem.y), bool) if problem.weights is None else problem.weights > 0
        rows = counted & (problem.folds != left_out)
        rows = rows if rows.any() else counted
        X, y = (
            problem.X[rows],
            (problem.y if problem.responses is None else problem.responses[:, left_out])[rows],
        )
        model = clone(self._template) if X.shape[1] and np.ptp(y) > 0 else dummy.DummyRegressor()
        extra = {}
        if problem.weights is not None and np.ptp(problem.weights[rows]) > 0:
            extra = self._weight_arguments(model, problem.weights[rows] / problem.weights[rows].mean())
        try:
            model.fit(X, y.astype(int) if is_classifier(model) else y, **extra)
            model.predict(X[:1])
        except ValueError as failure:
            # Messages about data may quote it; those about parameters do not.
            about_settings = type(failure).__name__ == "InvalidParameterError"
            cause = (
                str(failure) if about_settings else f"It raised {type(failure).__name__} on {len(y):,} rows."
            )
            raise (InputError if about_settings else LearnerFailure)(
                f"The learner {self.label} could not be fitted. {cause} Change its settings, or use 'hal'."
            ) from None
        return SklearnModel(model, problem.loss)

    def _weight_arguments(self, model: Any, weights: Floats) -> dict[str, Floats]:
        prefix = ""
        while isinstance(model, Pipeline):
            name, model = model.steps[-1]
            prefix += f"{name}__"
        if not has_fit_parameter(
            getattr(model, "estimator", None) if _is_search(model) else model, "sample_weight"
        ):
            raise InputError(f"The learner {self.label} cannot take weights. Choose another, such as 'hal'.")
        return {f"{prefix}sample_weight": weights}


def _is_search(model: Any) -> bool:
    return hasattr(model, "refit") and hasattr(model, "estimator")


def _template(settings: Sklearn, problem: Problem) -> Any:
    binary = bool(np.isin(problem.y if problem.responses is None else problem.responses, (0, 1)).all())
    if settings.estimator is not None:
        if is_classifier(settings.estimator) and not (
            binary and hasattr(settings.estimator, "predict_proba")
        ):
            raise InputError(
                f"The learner {settings.label} is a classifier, which needs predict_proba and a response"
                " coded 0/1. Give a regressor."
            )
        return clone(settings.estimator)
    model = _named(
        settings.name, classify=binary and problem.loss == "logistic", counts=problem.loss == "poisson"
    )
    known = model.get_params()
    for key in settings.params:
        if key not in known:
            hint = did_you_mean(key, known) or f" See scikit-learn's {type(model).__name__}."
            raise InputError(f"The learner {settings.name!r} has no parameter {key!r}.{hint}")
    return make_pipeline(StandardScaler(), model.set_params(**settings.params))


def _named(name: str, classify: bool, counts: bool) -> Any:
    """The estimator behind one of `NAMED_LEARNERS`."""
    logistic = {"scoring": "neg_log_loss", "max_iter": 1000, "use_legacy_attributes": False}
    forest = {"n_estimators": 200, "min_samples_leaf": 5}
    match name:
        case "mean":
            return dummy.DummyRegressor()
        case "linear" if classify:
            return linear_model.LogisticRegression(C=np.inf, max_iter=1000)
        case "linear" if counts:
            return linear_model.PoissonRegressor(alpha=0, max_iter=1000)
        case "linear":
            return linear_model.LinearRegression()
        case "ridge" if classify:
            return linear_model.LogisticRegressionCV(l1_ratios=(0,), **logistic)
        case "ridge":
            return linear_model.RidgeCV(alphas=np.geomspace(1e-3, 1e4, 15))
        case "lasso" if classify:
            costs = np.geomspace(1e-3, 10, 9)
            return linear_model.LogisticRegressionCV(Cs=costs, l1_ratios=(1,), solver="liblinear", **logistic)
        case "lasso":
            return linear_model.LassoCV(max_iter=10_000)
        case "random_forest":
            return (ensemble.RandomForestClassifier if classify else ensemble.RandomForestRegressor)(**forest)
        case "extra_trees":
            return (ensemble.ExtraTreesClassifier if classify else ensemble.ExtraTreesRegressor)(**forest)
        case "gradient_boosting" if classify:
            return ensemble.HistGradientBoostingClassifier()
        case "gradient_boosting":
            return ensemble.HistGradientBoostingRegressor(loss="poisson" if counts else "squared_error")
    return neighbors.KNeighborsRegressor(n_neighbors=15)


def _seeded(model: Any, seed: int) -> Any:
    """The model with every seed that was left open set, so that a study gives the same numbers each time."""
    unset = [
        key for key, value in model.get_params().items() if key.endswith("random_state") and value is None
    ]
    return model.set_params(**dict.fromkeys(unset, seed % 2**32))
