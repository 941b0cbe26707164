"""The named lasso, against scikit-learn's."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import Lasso

from halengine.learners.problem import Feature, Problem
from halengine.spec.learners import Sklearn
from tests.learners.samples import fit_learner

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 12)) * np.geomspace(0.01, 1000, 12) + 5
STANDARD = (X - X.mean(axis=0)) / X.std(axis=0)
SIGNAL, FOLDS = STANDARD[:, :4] @ [1, -0.5, 0.3, 0.1], np.arange(400) % 5
FEATURES = tuple(Feature(f"x{j}") for j in range(12))


def fitted(problem):
    fit = fit_learner(Sklearn(name="lasso"), problem, seed=0)
    return fit, fit.tables()["fits"]["alpha"].item()


def test_each_fold_is_scikit_learns_lasso_even_beyond_the_data():
    y = SIGNAL + np.random.default_rng(1).normal(size=400)
    fit, alpha = fitted(Problem(X, FEATURES, y, "squared", FOLDS))
    far = X.mean(axis=0) + 3 * STANDARD * X.std(axis=0)
    for fold in (0, 3):
        plain = Lasso(alpha, tol=1e-10).fit(STANDARD[fold != FOLDS], y[fold != FOLDS])
        np.testing.assert_allclose(
            fit.predict(far, np.full(400, fold)), plain.predict(3 * STANDARD), atol=1e-3
        )


def test_a_weighted_logistic_fit_meets_its_conditions_and_leaves_the_arm_free():
    rng = np.random.default_rng(2)
    y, weights = 1.0 * (rng.random(400) < expit(SIGNAL)), rng.integers(0, 3, 400).astype(float)
    features = (*FEATURES[:-1], Feature("arm", unpenalized=True))
    fit, alpha = fitted(Problem(X, features, y, "logistic", FOLDS, weights))
    spreads = np.sqrt(np.diag(np.cov(X.T, aweights=weights, ddof=0)))
    slopes = weights * (y - fit.predict(X)) @ (X - X.mean(axis=0)) / spreads / weights.sum()
    assert abs(slopes[:-1]).max() == pytest.approx(alpha, rel=1e-2)
    assert abs(slopes[-1]) < 1e-2 * alpha


@pytest.mark.parametrize("columns", [0, 3])
@pytest.mark.parametrize(("loss", "value"), [("squared", 2.0), ("logistic", 0.0)])
def test_a_constant_response_is_predicted(columns, loss, value):
    fit, _ = fitted(Problem(X[:, :columns], FEATURES[:columns], np.full(400, value), loss, FOLDS))
    np.testing.assert_allclose(fit.predict(X[:, :columns], FOLDS), value, atol=1e-6)
