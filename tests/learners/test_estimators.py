"""What HALRegressor and HALClassifier can fit."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from halengine import HALClassifier, HALRegressor, InputError
from halengine.learners.super_learner import SuperLearnerClassifier, SuperLearnerRegressor
from tests.learners.samples import error, patients, sample, truth

NEW = patients(1000, seed=1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        HALRegressor(),
        HALClassifier(),
        SuperLearnerRegressor(["linear", "mean"]),
        SuperLearnerClassifier([{"order": 1, "max_degree": 1}, "mean"], cv=3),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learn_conventions(estimator):
    check_estimator(estimator)


@pytest.mark.parametrize(
    "settings",
    [{}, {"relaxed": True}, {"adaptive": False}, {"order": 1, "adaptive": True}, {"knot_rule": "kmeans"}]
    + [
        {"order": order, "max_degree": 2, "knot_rule": rule}
        for order in (0, 1, 2)
        for rule in ("quantile", "all")
    ],
    ids=str,
)
def test_every_basis_recovers_the_truth(settings):
    model = HALRegressor(cv=5, **settings).fit(*sample(300))
    assert model.converged_
    assert error(model.predict(NEW), truth(NEW)) < 0.1 * truth(NEW).var()


def test_the_default_beats_one_order_with_one_penalty():
    errors = [
        sum(error(model.fit(*sample(seed=seed)).predict(NEW), truth(NEW)) for seed in range(2, 6))
        for model in (HALRegressor(), HALRegressor(order=0), HALRegressor(order=1))
    ]
    assert errors[0] < 0.8 * min(errors[1:])


@pytest.mark.parametrize("adaptive", [True, False])
def test_order_and_degree_follow_the_data(adaptive):
    rng = np.random.default_rng(0)
    X, noise = rng.uniform(-1, 1, (600, 3)), rng.normal(0, 0.2, 600)
    steps = HALRegressor(adaptive=adaptive).fit(X, np.floor(2 * X[:, 0]) % 2 + noise)
    assert ">=" in steps.terms_["term"][1] or "<" in steps.terms_["term"][1]
    product = HALRegressor(adaptive=adaptive).fit(X, X[:, 0] * X[:, 1] * (1 + 2 * X[:, 2]) + noise)
    assert product.max_degree_ == 3
    assert product.cv_risk_ < (0.06 if adaptive else 0.12)


def test_probabilities_approach_the_truth():
    X = patients(3000)
    y = np.where(np.random.default_rng(5).random(3000) < expit(truth(X) - 1), "ill", "well")
    model = HALClassifier().fit(X, y)
    assert model.classes_.tolist() == ["ill", "well"]
    assert error(model.predict_proba(NEW)[:, 0], expit(truth(NEW) - 1)) < 0.003


def test_several_classes():
    X, y = sample(600, noise=0.1)
    model = HALClassifier(cv=5).fit(X, np.digitize(y, [0.3, 1.5]))
    np.testing.assert_allclose(model.predict_proba(NEW).sum(axis=1), 1)
    assert model.score(NEW, np.digitize(truth(NEW), [0.3, 1.5])) > 0.9
    assert model.alpha_.shape == (3,)
    assert set(model.terms_["class"]) == {0, 1, 2}


def test_poisson_rates_with_exposure():
    rng = np.random.default_rng(3)
    X = patients(1500)
    exposure = rng.uniform(0.2, 1, 1500) * X["age"] / 10
    counts = rng.poisson(exposure * np.exp(truth(X) / 2))
    model = HALRegressor(loss="poisson").fit(X, counts, offset=np.log(exposure))
    assert error(np.log(model.predict(NEW, offset=0)), truth(NEW) / 2) < 0.01
    with pytest.raises(InputError, match="fitted with an offset"):
        model.predict(NEW)


def test_weights_decide_whose_function_is_fitted_and_their_scale_does_not():
    X, y = sample(600)
    weights = np.resize([1, 0.001], 600)
    fits = [HALRegressor().fit(X, y * np.resize([1, -1], 600), weights * scale) for scale in (1, 1000)]
    assert error(fits[0].predict(NEW), truth(NEW)) < 0.1
    np.testing.assert_allclose(fits[0].predict(NEW), fits[1].predict(NEW), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Held-out loss was still falling")
def test_groups_keep_repeated_rows_from_flattering_the_fit():
    rng = np.random.default_rng(0)
    X, y, person = (
        np.repeat(a, 5, axis=0) for a in (rng.random((60, 3)), rng.normal(size=60), np.arange(60))
    )
    model = HALRegressor(order=0, max_degree=1)
    assert model.fit(X, y, groups=person).cv_risk_ > 0.9 * y.var() > 2 * model.fit(X, y).cv_risk_


@pytest.mark.parametrize("order", ["auto", 0, 1, 2])
def test_monotone_fits_hold_with_interactions(order):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (400, 3))
    signal = np.tanh(3 * X[:, 0]) * (1.5 + X[:, 2]) - X[:, 1] + 0.3 * np.sin(9 * X[:, 1])
    model = HALRegressor(order=order, max_degree=2, monotone={0: 1, "x1": -1}, cv=5)
    model.fit(X, signal + rng.normal(0, 0.3, 400))
    start = rng.uniform(-1.2, 1.2, (2000, 3))
    for step in ([0.07, 0, 0], [0, -0.07, 0]):
        assert (model.predict(start + step) - model.predict(start)).min() > -1e-9
    assert model.max_degree_ == 2
    assert error(model.predict(X), signal) < 0.1 * signal.var()


@pytest.mark.parametrize("order", ["auto", 1])
def test_only_the_chosen_covariates_interact(order):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4))
    y = X[:, 0] * X[:, 1] + X[:, 2] * X[:, 3] + X[:, 0] * X[:, 3] + rng.normal(size=400)

    def pairs(interactions):
        terms = HALRegressor(order=order, interactions=interactions).fit(X, y).terms_.query("degree > 1")
        return {"".join(re.findall(r"x(\d)", term)) for term in terms["term"]}

    assert pairs(["x0", "x1"]) == {"01"}
    assert pairs([[0, 1], [2, 3]]) == {"01", "23"}
    assert pairs([]) == set()


@pytest.mark.parametrize("norm", [0.5, 3, 12])
def test_a_fit_at_a_given_variation_norm(norm):
    model = HALRegressor(order=0, max_degree=1, variation_norm=norm).fit(*sample())
    assert model.variation_norm_ == pytest.approx(norm, rel=1e-3)
    assert model.terms_["coefficient"][1:].abs().sum() == pytest.approx(norm, rel=1e-3)


@pytest.mark.parametrize(
    "settings",
    [{}, {"order": 0}, {"order": 2, "max_degree": 2}, {"monotone": {"age": 1, "drop": -1}}]
    + [{"order": order, "monotone": {"drop": -1}} for order in (0, 1)]
    + [{"unpenalized": ["site", "weight"]}, {"order": 2, "adaptive": True}],
    ids=str,
)
def test_terms_reproduce_the_fit_in_original_units(settings):
    X, y = sample()
    X["drop"] = np.round(-y + np.random.default_rng(9).normal(0, 2, len(y)), 2)
    X = X.round(2)
    model = HALRegressor(cv=5, **settings).fit(X, y)
    names = {name: X[name].to_numpy() for name in X} | {"smoker": X["smoker"].to_numpy(float), "intercept": 1}
    names |= {"max": np.maximum, "ramp": lambda x, start, end: np.clip((x - start) / (end - start), 0, 1)}
    total = 0
    for term, coefficient in zip(model.terms_["term"], model.terms_["coefficient"], strict=True):
        code = re.sub(r"site (!?)= (\w+)", lambda found: f"site {found[1] or '='}= {found[2]!r}", term)
        code = code.replace("smoker = ", "smoker == ")
        total = total + coefficient * eval(code.replace("^", "**"), names)
    np.testing.assert_allclose(total, model.predict(X), atol=1e-4)


def test_importance_is_each_covariates_share_of_the_variance():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 3)), columns=["idle", "weak", "strong"])
    X["group"] = rng.choice(list("abcd"), 1500)
    y = X["weak"] + 2 * X["strong"] + 2 * X["group"].isin(["a", "b"]) + rng.normal(size=1500)
    shares = HALRegressor().fit(X, y).importance_.set_index("covariate")["importance"]
    np.testing.assert_allclose(
        shares[["strong", "weak", "group", "idle"]], [4 / 6, 1 / 6, 1 / 6, 0], atol=0.04
    )


def test_pipelines_searches_clones_and_pickles():
    X, y = sample(200)
    pipeline = make_pipeline(StandardScaler(), HALRegressor(cv=KFold(3)))
    search = GridSearchCV(pipeline, {"halregressor__max_degree": [1, 2]}, cv=2).fit(X[["age", "weight"]], y)
    assert search.best_score_ > 0.3
    model = HALRegressor(monotone={"age": 1}).fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(NEW), model.predict(NEW))
    np.testing.assert_array_equal(
        clone(model).set_params(n_jobs=2).fit(X, y).predict(NEW), model.predict(NEW)
    )


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"monotone": {"agee": 1}}, {}, "Did you mean 'age'"),
        ({"monotone": {"site": 1}}, {}, "'site', which is categorical"),
        ({"knot_rule": "equal"}, {}, "knot_rule"),
        ({"loss": "huber"}, {}, "loss must be"),
        ({"loss": "poisson"}, {}, "negative"),
        ({"cv": 1}, {}, "at least 2"),
        ({"cv": ShuffleSplit(2)}, {}, "exactly once"),
        ({}, {"y": np.ones(3)}, "40 rows and y has 3"),
        ({}, {"y": ["high"] * 40}, "not numbers"),
        ({}, {"y": [None, *range(39)]}, "missing"),
        ({}, {"sample_weight": -np.ones(40)}, "negative"),
        ({}, {"groups": ["a"] * 40}, "one group"),
        ({}, {"X": np.arange(40.0)}, "two dimensions"),
    ],
)
def test_bad_input_is_named(settings, arguments, message):
    X, y = sample(40)
    with pytest.raises(InputError, match=message):
        HALRegressor(**settings).fit(**{"X": X, "y": y} | arguments)


def test_numbered_columns_are_matched_by_label_and_named_in_rules():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 2)), columns=[7, 0])
    model = HALRegressor(monotone={0: 1}, unpenalized="x7").fit(X, X[7] - X[0] + rng.normal(size=200))
    assert model.importance_.set_index("covariate")["importance"].to_dict() == {"x7": 1, "x0": 0}
    np.testing.assert_array_equal(model.predict(X[[0, 7]]), model.predict(X))
