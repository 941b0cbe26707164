"""The super learner (van der Laan, Polley and Hubbard 2007) as scikit-learn estimators."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from halengine.arrays import Floats
from halengine.learners.ensemble import ensemble_weights
from halengine.learners.hal import fit_hal
from halengine.learners.lasso import LassoFit
from halengine.learners.losses import mean_loss
from halengine.learners.model import HalModel
from halengine.learners.problem import Problem
from halengine.learners.scikit import LearnerFailure, SklearnFit
from halengine.learners.tabular import Classifier, Predictor, Regressor
from halengine.spec.learners import Hal, SuperLearner

_DEFAULT_MEMBERS = ("hal", "ridge", "gradient_boosting")
_SHARED_DOC = """
    Parameters
    ----------
    members : sequence
        Learners: names, tables of settings, HAL estimators or any scikit-learn estimators.
    method : "convex" or "discrete"
        The weighted average of the members with the least held-out loss, or the best one alone.
    cv, random_state
        As for `HALRegressor`. All members share the folds.

    Attributes
    ----------
    members_ : DataFrame
        Each member's `cv_risk` and `weight`.
    cv_risk_, cv_predictions_
        The combination's held-out loss and predictions.
"""


@dataclass(frozen=True)
class _Blend:
    models: list[Any]
    weights: Floats

    def predict(self, X: Floats, offset: Floats | None = None) -> Floats:
        return np.column_stack([model.predict(X, offset=offset) for model in self.models]) @ self.weights


class _SuperLearner(Predictor):
    cv_risk_: Any

    def __init__(
        self,
        members: Sequence[Any] = _DEFAULT_MEMBERS,
        *,
        method: str = "convex",
        cv: Any = 5,
        random_state: Any = 0,
    ) -> None:
        self.members = members
        self.method = method
        self.cv = cv
        self.random_state = random_state

    def as_settings(self) -> SuperLearner:
        return SuperLearner.parse({"members": self.members, "method": self.method})

    def _learn(self, problems: Sequence[Problem]) -> tuple[list[Any], list[Floats]]:
        blends, held_out, tables = zip(*map(self._combine, problems), strict=True)
        risks = [
            mean_loss(p.y, means, p.weights, p.loss) for p, means in zip(problems, held_out, strict=True)
        ]
        if len(problems) == 1:
            self.members_, self.cv_risk_ = tables[0], risks[0]
        else:
            stacked = pd.concat(tables, keys=self.classes_, names=["class"])
            self.members_, self.cv_risk_ = (
                stacked.reset_index(level=0).reset_index(drop=True),
                np.array(risks),
            )
        return list(blends), list(held_out)

    def _combine(self, problem: Problem) -> tuple[_Blend, Floats, pd.DataFrame]:
        settings = self.as_settings()
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        held_out = np.full((len(problem.y), len(settings.members)), np.nan)
        fits: dict[int, Any] = {}
        for k, member in enumerate(settings.members):
            if isinstance(member, Hal):
                fits[k] = fit_hal(member, problem).model
                held_out[:, k] = fits[k].predict(problem.X, problem.folds, problem.offset)
                continue
            if member.is_plain_lasso:
                fits[k] = LassoFit(problem)
                held_out[:, k] = fits[k].predict(problem.X, problem.folds, problem.offset)
                continue
            try:
                fits[k] = SklearnFit(member, problem, seed)
                held_out[:, k] = fits[k].predict(problem.X, problem.folds)
            except LearnerFailure as failure:
                warnings.warn(f"{failure} It was left out.", stacklevel=5)
        shares = ensemble_weights(held_out, problem.y, problem.weights, problem.loss, settings.method)
        used = np.flatnonzero(shares)
        models = [fits[k].full() if isinstance(fits[k], HalModel) else fits[k].model for k in used.tolist()]
        table = {
            "learner": [member.label for member in settings.members],
            "cv_risk": [mean_loss(problem.y, means, problem.weights, problem.loss) for means in held_out.T],
            "weight": shares,
        }
        return _Blend(models, shares[used]), held_out[:, used] @ shares[used], pd.DataFrame(table)


class SuperLearnerRegressor(Regressor, _SuperLearner):
    __doc__ = (
        'A cross-validated combination of regressors, with `loss` "squared" or "poisson".\n' + _SHARED_DOC
    )

    def __init__(
        self,
        members: Sequence[Any] = _DEFAULT_MEMBERS,
        *,
        method: str = "convex",
        loss: str = "squared",
        cv: Any = 5,
        random_state: Any = 0,
    ) -> None:
        super().__init__(members, method=method, cv=cv, random_state=random_state)
        self.loss = loss


class SuperLearnerClassifier(Classifier, _SuperLearner):
    __doc__ = "A cross-validated combination of classifiers.\n" + _SHARED_DOC
