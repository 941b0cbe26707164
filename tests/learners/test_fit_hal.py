"""HAL as the pipeline uses it, on arrays and given folds."""

import re
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import Lasso

from halengine import InputError
from halengine.learners.hal import fit_hal
from halengine.learners.losses import mean_loss
from halengine.learners.problem import Feature
from halengine.spec.learners import Hal
from tests.learners.samples import error, problem, sample

pytestmark = pytest.mark.filterwarnings("error")
BOTH = pytest.mark.parametrize("settings", [Hal(), Hal(order=1)], ids=["adaptive", "textbook"])


def test_a_stated_order_is_the_published_lasso():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 5, (200, 2)) * [10.0, 0.1] + [3, -7]
    y = np.sin(X[:, 0] / 10) * (X[:, 1] + 7) * 5 + rng.normal(0, 0.3, 200)
    fit = fit_hal(Hal(order=1, max_degree=2, knots=4), problem(X, y))
    a, b = (np.maximum((x[:, None] - x.min()) / np.ptp(x) - [0, 0.25, 0.5, 0.75], 0) for x in X.T)
    design = np.hstack([a, b, (a[:, :, None] * b[:, None, :]).reshape(200, -1)])
    plain = Lasso(alpha=fit.alpha, tol=1e-12, max_iter=1_000_000, precompute=True).fit(design, y)
    np.testing.assert_allclose(fit.predict(X), plain.predict(design), atol=1e-4)
    assert fit.variation_norm == pytest.approx(np.abs(plain.coef_).sum(), rel=1e-3)


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_cv_risk_is_the_loss_of_the_held_out_predictions(loss):
    X, y = sample()
    rng = np.random.default_rng(0)
    y = {"squared": y, "logistic": y > 1, "poisson": rng.poisson(np.exp(y / 3))}[loss]
    given = problem(X, y, loss, weights=rng.uniform(0.5, 2, len(y)))
    fit = fit_hal(Hal(), given)
    expected = mean_loss(given.y, fit.predict(given.X, given.folds), given.weights, loss)
    assert fit.cv_risk == pytest.approx(expected, rel=1e-4)
    assert fit.tables()["cv_curve"]["cv_risk"].min() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("columns", [12, 40])
def test_adapting_does_not_flatter_held_out_loss(columns):
    """On pure noise, choosing blocks with the held-out rows in sight would beat the mean by far."""
    ratios = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        given = problem(rng.normal(size=(150, columns)), rng.normal(size=150))
        ratios.append(fit_hal(Hal(), given).cv_risk / given.y.var())
    assert np.mean(ratios) > 0.97


@BOTH
def test_design_and_coefficients_give_the_link(settings):
    given = problem(*sample())
    fit = fit_hal(settings.model_copy(update={"unpenalized": ("site", "age")}), given)
    for version in (fit, fit.at(fit.alpha / 10), fit.relaxed()):
        np.testing.assert_allclose(
            version.design(given.X) @ version.coefficients, version.link(given.X), atol=1e-8
        )
    assert np.linalg.matrix_rank(fit.design(given.X)[:, :4]) == 4


@BOTH
def test_undersmoothing_extends_the_path(settings):
    given = problem(*sample())
    fit = fit_hal(settings, given)
    rough = fit.at(fit.tables()["cv_curve"]["alpha"].min() / 10)
    assert rough.converged
    assert rough.variation_norm > 2 * fit.variation_norm
    assert error(rough.predict(given.X), given.y) < error(fit.predict(given.X), given.y)
    assert rough.cv_risk > fit.cv_risk


@BOTH
def test_a_relaxed_fit_is_least_squares_on_the_selected_terms(settings):
    given = problem(*sample())
    fit = fit_hal(settings, given)
    design = fit.design(given.X)
    np.testing.assert_allclose(
        fit.relaxed().link(given.X), design @ np.linalg.lstsq(design, given.y)[0], atol=1e-3
    )


@BOTH
def test_treatment_is_unshrunk_and_may_interact_among_many_covariates(settings):
    rng = np.random.default_rng(0)
    W, arm = rng.normal(size=(800, 60)), rng.random(800) < 0.5
    given = problem(np.column_stack([arm, W]), arm * (0.1 + W[:, 59]) + rng.normal(size=800))
    fit = fit_hal(settings, replace(given, features=(Feature("arm", unpenalized=True), *given.features[1:])))
    treated, control = (fit.predict(np.column_stack([np.full(800, a), W])) for a in (1, 0))
    assert error(treated - control, 0.1 + W[:, 59]) < 0.3
    assert abs(np.mean(arm * (given.y - fit.predict(given.X)))) < 1e-6


def test_a_pure_interaction_is_found_among_many_covariates():
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 800, 60))
    fit = fit_hal(Hal(), problem(X, X[:, 17] * X[:, 41] + rng.normal(size=800)))
    assert error(fit.predict(new), new[:, 17] * new[:, 41]) < 0.1


def test_a_feature_without_splines_is_one_unclamped_line():
    rng = np.random.default_rng(0)
    given = problem(X := rng.normal(size=(200, 1)), 2 * X[:, 0] + X[:, 0] ** 2)
    fit = fit_hal(Hal(), replace(given, features=(Feature("score", unpenalized=True, splines=False),)))
    far = np.array([[-50.0], [50.0]])
    np.testing.assert_allclose(
        fit.predict(far), np.polyval(np.polyfit(X[:, 0], given.y, 1), far[:, 0]), rtol=1e-5
    )


def test_settings_chosen_on_a_sample_serve_all_the_rows(monkeypatch):
    monkeypatch.setattr("halengine.learners.adaptive.PILOT_ROWS", 1500)
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (12_000, 4))
    chance = expit(-3 + 3 * X[:, 0] * X[:, 1] + X[:, 2])
    given = problem(X, rng.random(12_000) < chance, "logistic")
    fitted = fit_hal(Hal(), given).predict(X)
    assert fitted.mean() == pytest.approx(given.y.mean(), rel=1e-3)
    assert error(fitted, chance) < 0.03 * chance.var()


@BOTH
@pytest.mark.parametrize(
    ("loss", "value"), [("squared", 3.5), ("logistic", 0), ("logistic", 1), ("poisson", 0), ("poisson", 2)]
)
def test_a_constant_response_is_predicted_as_it_is(settings, loss, value):
    given = problem(sample(60)[0], np.full(60, value), loss)
    fit = fit_hal(settings, given)
    np.testing.assert_allclose(fit.relaxed().predict(given.X, given.folds), value, atol=1e-5)
    assert fit.tables()["fits"]["terms"].item() == 0


@BOTH
@pytest.mark.parametrize("X", [np.empty((50, 0)), np.ones((50, 2))], ids=["none", "constant"])
def test_with_nothing_to_go_on_each_fold_gets_the_mean_of_the_others(settings, X):
    given = problem(X, np.arange(50.0) ** 2)
    fit = fit_hal(settings, given)
    expected = [given.y[given.folds != fold].mean() for fold in given.folds]
    np.testing.assert_allclose(fit.at(fit.alpha / 10).predict(X, given.folds), expected)
    assert fit.tables()["terms"]["term"].tolist() == ["intercept"]


@BOTH
def test_an_empty_fold_is_predicted_by_the_full_fit(settings):
    given = problem(*sample(90), folds=np.resize([0, 2, 3], 90))
    fit = fit_hal(settings, given)
    for fold in (1, 4, 9):
        np.testing.assert_allclose(fit.predict(given.X, np.full(90, fold)), fit.predict(given.X))


@BOTH
def test_a_training_fold_with_no_events_predicts_none(settings):
    given = problem(sample(100)[0], np.isin(np.arange(100), [0, 5]), "logistic")
    held_out = fit_hal(settings, given).predict(given.X, given.folds)
    assert held_out[given.folds == 0].max() < 0.01
    assert 0.005 < held_out[given.folds != 0].mean() < 0.05


def test_rows_of_no_weight_have_no_say():
    X, y = sample()
    weights = (np.arange(400) < 300).astype(float)
    spoilt = problem(X.assign(age=X["age"] + 500 * (1 - weights)), np.where(weights, y, 1e6), weights=weights)
    clean = problem(X[:300], y[:300])
    np.testing.assert_allclose(
        fit_hal(Hal(), spoilt).predict(clean.X), fit_hal(Hal(), clean).predict(clean.X)
    )


def test_one_fold_is_refused():
    with pytest.raises(InputError, match="Too few rows to cross-validate"):
        fit_hal(Hal(), problem(*sample(20), folds=np.zeros(20, int)))


@pytest.mark.parametrize(
    "settings",
    [Hal(), Hal(order=0, knot_rule="kmeans"), Hal(order=0, knot_rule="all"), Hal(order=1, knot_rule="all")],
    ids=lambda settings: settings.label,
)
def test_shared_terms_point_to_nobody(settings):
    X, y = sample(200)
    X, y[0] = X[["age", "site"]].assign(site=X["site"].mask(X.index == 1, "solo")), 30
    X.loc[0, "age"], y[1] = 117, -30
    fit = fit_hal(settings, problem(X, y))
    rough = fit.at(fit.alpha / 30)
    shared, exact = (" ".join(rough.tables(exact)["terms"]["term"]) for exact in (False, True))
    assert "solo" in exact
    assert "solo" not in shared
    knots = [float(number) for number in re.findall(r"\d+\.?\d*", shared.replace(", 0)", ""))]
    ages = np.sort(X["age"])
    assert ages[4] - 0.5 <= min(knots) < max(knots) <= ages[-5] + 0.5


def test_a_three_way_interaction_is_found_without_its_pairs():
    rng = np.random.default_rng(0)
    X, new = rng.uniform(-1, 1, (2, 800, 6))
    fit = fit_hal(Hal(), problem(X, 3 * X[:, :3].prod(axis=1) + rng.normal(size=800)))
    assert error(fit.predict(new), 3 * new[:, :3].prod(axis=1)) < 0.08


def test_a_corner_is_found_away_from_the_medians():
    def corner(X):
        return 1.5 * (X[:, 0] > 0.3) * (X[:, 1] > -0.4)

    rng = np.random.default_rng(0)
    X, new = rng.uniform(-1, 1, (2, 2000, 4))
    assert (
        error(fit_hal(Hal(), problem(X, corner(X) + rng.normal(size=2000))).predict(new), corner(new)) < 0.035
    )


@pytest.mark.parametrize("seed", range(40))
def test_odd_small_problems_give_finite_calibrated_fits(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([2, 3, 7, 30, 120]))
    kinds = [
        rng.normal(size=rows),
        np.exp(4 * rng.normal(size=rows)),
        rng.random(rows) < 0.1,
        rng.integers(0, 3, rows),
        rng.exponential(size=rows) * (rng.random(rows) < 0.1),
        -rng.exponential(size=rows) * (rng.random(rows) < 0.4),
        1e9 + rng.random(rows),
        np.ones(rows),
    ]
    X = np.column_stack([kinds[k] for k in rng.integers(0, len(kinds), rng.integers(1, 6))]).astype(float)
    signal = (X[:, 0] > np.median(X[:, 0])) + rng.choice([0, 1]) * rng.normal(size=rows)
    loss = str(rng.choice(["squared", "logistic", "poisson"]))
    y = {"squared": signal, "logistic": signal > 0.5, "poisson": np.round(np.exp(signal))}[loss]
    roles = [{}, {"monotone": {"0": 1}}, {"monotone": {"0": -1}}, {"unpenalized": ["0"]}, {"relaxed": True}]
    bases = [{}, {}, {"order": 0}, {"order": 2}, {"knot_rule": "all"}, {"knot_rule": "kmeans"}, {"knots": 1}]
    settings = Hal(**roles[rng.integers(len(roles))], **bases[rng.integers(len(bases))])
    given = problem(X, y, loss, weights=rng.lognormal(size=rows) if rng.random() < 0.5 else None)
    fit = fit_hal(settings, given)
    predicted = np.append(fit.predict(X, given.folds), fit.predict(3 * X - 1))
    assert np.isfinite(predicted).all()
    assert np.isfinite(fit.tables(exact=bool(seed % 2))["terms"]["coefficient"]).all()
    assert np.average(fit.predict(X) - given.y, weights=given.weights) == pytest.approx(0, abs=1e-3)
