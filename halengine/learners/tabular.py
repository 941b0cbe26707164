"""scikit-learn's conventions, written once for every estimator here."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.sparse import issparse
from scipy.special import logit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import get_tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from halengine.arrays import Floats, Ints, is_table
from halengine.errors import InputError, did_you_mean, refuse
from halengine.learners.encoding import Encoding, covariate_name
from halengine.learners.inputs import as_folds, as_frame, as_labels, as_numbers, as_weights, checked_sparse
from halengine.learners.knots import quantile_grid
from halengine.learners.problem import Loss, Problem
from halengine.matrices import Matrix, Sparse
from halengine.spec.learners import Hal, SuperLearner

_FEW_IN_CLASS = 10
_SHARPNESS = (0.5, 1.0)


class Tabular(BaseEstimator):
    """An estimator that reads its columns by name."""

    cv: Any
    random_state: Any

    def as_settings(self) -> Hal | SuperLearner:
        """These settings as a study's learner. The study brings its own folds and seed."""
        raise NotImplementedError

    def _read(self, X: Any) -> pd.DataFrame | Sparse:
        return checked_sparse(X) if issparse(X) and get_tags(self).input_tags.sparse else as_frame(X)

    def _learn_columns(self, X: Any) -> Matrix:
        frame = self._read(X)
        self.encoding_ = Encoding.learn(frame)
        columns = list(self.encoding_.levels)
        self.n_features_in_ = frame.shape[1]
        self._named = is_table(X)
        self.__dict__.pop("feature_names_in_", None)
        if self._named and all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.asarray(columns, dtype=object)
        names = [covariate_name(name) for name in columns]
        refuse(
            [
                f"The settings name {name!r}, which is not a column of X."
                + (did_you_mean(name, names) or " An array's columns are named x0, x1, ...")
                for name in sorted(self.as_settings().covariates.difference(names))
            ]
        )
        return self.encoding_.transform(frame) if isinstance(frame, pd.DataFrame) else frame

    def _encode(self, X: Any) -> Matrix:
        check_is_fitted(self, "cv_risk_")
        frame = self._read(X)
        if not (self._named and is_table(X)):
            if frame.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {frame.shape[1]} features, but {type(self).__name__} is expecting"
                    f" {self.n_features_in_} features as input."
                )
            if self._named:
                warnings.warn("X has no column names, so its columns are matched by position.", stacklevel=3)
            if not isinstance(frame, pd.DataFrame):
                return frame if self.encoding_.is_numeric else self._encode(frame.toarray())
            frame = frame.set_axis(list(self.encoding_.levels), axis=1)
        return self.encoding_.transform(frame)

    def _problem(
        self,
        X: Matrix,
        y: Floats,
        loss: Loss,
        strata: Ints,
        sample_weight: Any,
        groups: Any,
        offset: Any = None,
    ) -> Problem:
        features, weights = self.encoding_.features, as_weights(sample_weight, X.shape[0])
        return Problem(
            X,
            features,
            y,
            loss,
            folds=as_folds(self.cv, self.random_state, X, strata, groups),
            weights=weights,
            offset=None if offset is None else as_numbers(offset, "offset", X.shape[0]),
            grid=quantile_grid(X, features, weights),
        )


class Predictor(Tabular):
    """An estimator of one mean or, for several classes, of each against the rest."""

    def _learn(self, problems: Sequence[Problem]) -> tuple[list[Any], list[Floats]]:
        """Set the fitted attributes, and return each problem's model and held-out predictions."""
        raise NotImplementedError

    def _curves(self, encoded: Floats) -> Floats:
        """What a plot shows: the mean at no offset, or the chance of each of several classes."""
        return self._means(encoded, 0 if self._needs_offset else None)

    def _fit(self, problems: Sequence[Problem]) -> Floats:
        self._models, held_out = self._learn(problems)
        self._needs_offset = problems[0].offset is not None
        return np.column_stack(held_out)

    def _means(self, encoded: Matrix, offset: Any) -> Floats:
        if offset is None and self._needs_offset:
            raise InputError("The model was fitted with an offset. Give one here too: offset=0 for none.")
        if offset is not None:
            offset = np.full(encoded.shape[0], offset) if np.isscalar(offset) else offset
            offset = as_numbers(offset, "offset", encoded.shape[0])
        return np.column_stack([model.predict(encoded, offset=offset) for model in self._models])


class Regressor(RegressorMixin, Predictor):
    loss: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None) -> Self:
        """Fit. Rows of one group share a fold; `offset` is added on the scale of the link."""
        if self.loss not in ("squared", "poisson"):
            raise InputError("loss must be 'squared' or 'poisson'. For a binary y, use a classifier.")
        encoded = self._learn_columns(X)
        y = as_numbers(y, "y", encoded.shape[0])
        if self.loss == "poisson" and y.min() < 0:
            raise InputError("y has negative values, which Poisson loss cannot fit. Use loss='squared'.")
        strata = (y > 0).astype(int) if self.loss == "poisson" else np.zeros(len(y), int)
        problem = self._problem(encoded, y, self.loss, strata, sample_weight, groups, offset)
        self.cv_predictions_ = self._fit([problem])[:, 0]
        return self

    def predict(self, X: Any, offset: Any = None) -> Floats:
        """The predicted mean of each row."""
        return self._means(self._encode(X), offset)[:, 0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags


class Classifier(ClassifierMixin, Predictor):
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None) -> Self:
        """Fit. Rows of one group share a fold; `offset` is added to the log odds of the second class."""
        encoded = self._learn_columns(X)
        self.classes_, codes = _classes(as_labels(y, "y", encoded.shape[0]))
        if offset is not None and len(self.classes_) > 2:
            raise InputError("An offset needs exactly two classes. Remove it, or fit each class on its own.")
        shared = self._problem(encoded, codes.astype(float), "logistic", codes, sample_weight, groups, offset)
        modelled = range(1 if len(self.classes_) == 2 else 0, len(self.classes_))
        problems = [replace(shared, y=(codes == code).astype(float)) for code in modelled]
        held_out = self._fit(problems)
        self._sharpness = _best_sharpness(held_out, codes, shared.weights) if len(problems) > 1 else None
        self.cv_predictions_ = self._class_shares(held_out)
        return self

    def predict_proba(self, X: Any, offset: Any = None) -> Floats:
        """The chance of each of `classes_`, in columns."""
        return self._class_shares(self._means(self._encode(X), offset))

    def predict(self, X: Any, offset: Any = None) -> np.ndarray:
        """The likeliest class of each row."""
        likeliest = self.predict_proba(X, offset).argmax(axis=1)
        return self.classes_[likeliest]

    def _curves(self, encoded: Floats) -> Floats:
        means = super()._curves(encoded)
        return means if self._sharpness is None else self._class_shares(means)

    def _class_shares(self, chances: Floats) -> Floats:
        if self._sharpness is None:
            return np.column_stack([1 - chances, chances])
        return softmax(self._sharpness * _log_odds(chances), axis=1)


def _classes(y: np.ndarray) -> tuple[np.ndarray, Ints]:
    y = pd.Series(y).infer_objects().to_numpy() if y.dtype == object else y
    if y.dtype.kind == "f" and not np.isfinite(y).all():
        raise InputError("y contains infinity. Correct it.")
    if (kind := type_of_target(y)) not in ("binary", "multiclass"):
        raise InputError(f"Unknown label type: {kind}. Give class labels, or use a regressor.")
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(classes) < 2:
        raise InputError("y has only one class, so there is nothing to tell apart. Give rows of two classes.")
    if counts.min() < _FEW_IN_CLASS:
        message = f"The rarest class has only {counts.min()} rows, so its predictions rest on little."
        warnings.warn(message, stacklevel=3)
    return classes, codes


def _log_odds(chances: Floats) -> Floats:
    return logit(np.clip(chances, 1e-9, 1 - 1e-9))


def _best_sharpness(held_out: Floats, codes: Ints, weights: Floats | None) -> float:
    """The factor on each class's log odds against the rest whose softmax has the least held-out loss."""
    scores = _log_odds(held_out)
    own = scores[np.arange(len(codes)), codes]

    def slope(sharpness: float) -> float:
        return float(
            np.average((softmax(sharpness * scores, axis=1) * scores).sum(axis=1) - own, weights=weights)
        )

    low, high = _SHARPNESS
    return low if slope(low) >= 0 else high if slope(high) <= 0 else brentq(slope, low, high)
