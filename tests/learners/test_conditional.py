import numpy as np
import pytest
from scipy.stats import norm

from halengine import InputError
from halengine.learners.conditional import HALDensity, HALHazard
from halengine.learners.hazards import hazard_problem
from halengine.learners.problem import Feature


def test_people_become_rows_at_risk():
    X, periods, events = np.array([[7.0], [8], [9]]), np.array([2, 0, 3]), np.array([True, False, False])
    rows = hazard_problem(
        X, [Feature("x")], periods, events, folds=np.arange(3), weights=np.array([1.0, 2, 3])
    )
    assert rows.X.tolist() == [[7, 0], [7, 1], [9, 0], [9, 1], [9, 2]]
    assert rows.y.tolist() == [0, 1, 0, 0, 0]
    assert rows.folds.tolist() == [0, 0, 2, 2, 2]
    assert rows.weights.tolist() == [1, 1, 3, 3, 3]


def test_survival_is_recovered_under_censoring_that_depends_on_covariates():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 2))
    rate = np.exp(X[:, 0] - np.abs(X[:, 1]))
    time, leaves = rng.exponential(1 / rate), rng.exponential(2 * np.exp(-X[:, 0]))
    model = HALHazard(periods=np.arange(1, 9) / 4).fit(X, np.minimum(time, leaves), time <= leaves)
    missed = model.predict_survival(X).to_numpy() - np.exp(-np.outer(rate, model.times_))
    assert np.abs(missed.mean(axis=0)).max() < 0.025
    assert np.abs(missed).mean() < 0.03


@pytest.mark.parametrize(
    ("periods", "time", "event", "message"),
    [
        (3, [1, -2, 3], [1, 1, 0], "negative"),
        (3, [1, 2, 3], [1, 2, 0], "coded 0/1"),
        ([2, 1], [1, 2, 3], [1, 1, 0], "rising"),
        ([3, 9], [1, 2, 3], [1, 1, 0], "Nobody is followed"),
    ],
)
def test_bad_follow_up_is_refused(periods, time, event, message):
    with pytest.raises(InputError, match=message):
        HALHazard(periods=periods).fit(np.eye(3), time, event)


def test_a_density_integrates_to_one_and_follows_the_truth():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (1200, 2))
    y = 2 * X[:, 0] + rng.normal(size=1200)
    model = HALDensity().fit(X, y)
    middles = (model.edges_[1:] + model.edges_[:-1]) / 2
    heights = np.column_stack([model.predict_density(X, middle) for middle in middles])
    np.testing.assert_allclose(heights @ np.diff(model.edges_), 1)
    assert not model.predict_density(X, y.max() + 1).any()
    assert model.cv_risk_ == pytest.approx(-norm.logpdf(y, 2 * X[:, 0]).mean(), abs=0.08)


def test_a_density_copes_with_a_heap_at_zero_but_not_with_two_values():
    rng = np.random.default_rng(0)
    X, y = rng.random((300, 1)), np.where(rng.random(300) < 0.9, 0, rng.random(300))
    assert np.isfinite(HALDensity().fit(X, y).cv_risk_)
    with pytest.raises(InputError, match="three distinct values"):
        HALDensity().fit(X, y > 0)
