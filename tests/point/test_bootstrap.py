import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from halengine.estimation.intervals.bootstrap import plateau
from halengine.learners.refit import FixedTerms
from tests.point.studies import linear_world, run


def test_the_plateau_is_where_the_curve_bends_flat():
    assert plateau(np.array([1, 1.5, 2, 2.05, 2.1, 2.1])) == 2
    assert plateau(np.array([1, 1.1, 1.3, 1.6, 2, 2.5])) is None
    assert plateau(np.array([1, 1.1])) is None


def test_the_penalty_stops_falling_before_the_terms_are_too_many(monkeypatch):
    monkeypatch.setattr("halengine.estimation.intervals.resampling.MOST_TERMS", 25)
    curve = run(linear_world(), {"interval": "bootstrap", "resamples": 50}, learners={}).tables["plateau"]
    assert 1 < len(curve) < 6
    assert curve.terms.max() <= 25


def test_a_refit_is_the_weighted_logistic_regression():
    frame, weights = linear_world(binary=True), np.random.default_rng(0).poisson(size=600).astype(float)
    X = frame[["x", "z", "a"]].to_numpy()
    design = np.column_stack([np.ones(600), X, X[:, 0]])
    terms = FixedTerms.of(design, frame.y.to_numpy(), "logistic", np.zeros(600), [design])
    plain = LogisticRegression(C=1e9, tol=1e-9).fit(X, frame.y, sample_weight=weights).predict_proba(X)[:, 1]
    assert terms.predict(terms.refit(weights))[:, 0] == pytest.approx(plain, abs=2e-3)


@pytest.mark.parametrize("estimand", ["ate", "odds_ratio"])
def test_the_bootstrap_agrees_with_wald_on_an_easy_study(estimand):
    analyses = [{"estimand": estimand, "interval": "bootstrap", "resamples": 150}, {"estimand": estimand}]
    results = run(linear_world(binary=True), *analyses, learners={})
    resampled, wald, curve = results.estimates.iloc[0], results.estimates.iloc[1], results.tables["plateau"]
    assert resampled.estimate == wald.estimate
    # The reported error is held above Wald's, so it is the resamples' own spread that must agree.
    assert curve.std_error[0] == pytest.approx(wald.std_error, rel=0.2)
    assert curve.std_error.max() < 1.3 * wald.std_error
    rising = np.maximum.accumulate(curve.std_error.to_numpy())
    assert resampled.std_error == pytest.approx(max(rising[curve.chosen].item(), wald.std_error))
