import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

from halengine import HALRegressor, InputError
from halengine.learners.ensemble import ensemble_weights
from halengine.learners.losses import mean_loss
from halengine.learners.super_learner import SuperLearnerClassifier, SuperLearnerRegressor
from halengine.spec.learners import NAMED_LEARNERS, Sklearn
from tests.learners.samples import error, fit_learner, patients, problem, sample, truth


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_convex_weights_match_a_search_of_the_simplex(loss):
    rng = np.random.default_rng(0)
    members, weights = rng.uniform(0.05, 0.95, (500, 3)), rng.random(500)
    y = (rng.random(500) < members @ [0.7, 0.3, 0]).astype(float)
    found = ensemble_weights(members, y, weights, loss, "convex")
    simplex = [np.array([a, b, 50 - a - b]) / 50 for a in range(51) for b in range(51 - a)]
    assert found.min() >= 0
    assert found.sum() == pytest.approx(1)
    assert mean_loss(y, members @ found, weights, loss) <= min(
        mean_loss(y, members @ s, weights, loss) for s in simplex
    )
    assert ensemble_weights(members, y, weights, loss, "discrete").tolist() == [1, 0, 0]


def test_weights_ignore_units_and_members_that_failed():
    rng = np.random.default_rng(0)
    members = rng.normal(size=(300, 3))
    y = members @ [0.5, 0.3, 0.2] + rng.normal(0, 0.3, 300)
    expected = ensemble_weights(members, y, None, "squared", "convex")
    for scale, shift in [(1e-8, 0), (1e6, 1e11)]:
        moved = np.column_stack([scale * members + shift, np.full(300, np.nan)])
        found = ensemble_weights(moved, scale * y + shift, None, "squared", "convex")
        np.testing.assert_allclose(found, [*expected, 0], atol=1e-5)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("name", [name for name in NAMED_LEARNERS if name != "mean"])
def test_each_named_learner_beats_the_mean(name, loss):
    X, y = sample(200)
    given = problem(X, y if loss == "squared" else y > 1, loss, folds=np.arange(200) % 2)
    params = {"n_estimators": 20} if name in ("random_forest", "extra_trees") else {}
    risk, plain = (
        fit_learner(learner, given, 0).tables()["fits"]["cv_risk"].item()
        for learner in (Sklearn(name=name, params=params), Sklearn(name="mean"))
    )
    assert risk < 0.9 * plain


def test_an_estimator_is_cross_fitted_with_weights():
    given = problem(*sample(100), weights=np.random.default_rng(0).random(100))
    held_out = fit_learner(Sklearn.of(LinearRegression()), given, 0).predict(given.X, given.folds)
    train = given.folds != 3
    plain = LinearRegression().fit(given.X[train], given.y[train], given.weights[train])
    np.testing.assert_allclose(held_out[~train], plain.predict(given.X[~train]))


def test_the_seed_fixes_a_forest():
    given = problem(*sample(60))
    forest = Sklearn(name="random_forest", params={"n_estimators": 3})
    first, again, other = (fit_learner(forest, given, seed).predict(given.X) for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize(
    ("learner", "extra", "message"),
    [
        (Sklearn.of(KNeighborsRegressor()), {"weights": np.arange(1.0, 41)}, "cannot take weights"),
        (Sklearn.of(LogisticRegression()), {}, "is a classifier"),
        (Sklearn(name="linear"), {"offset": np.ones(40)}, "cannot take an offset"),
        (Sklearn(name="random_forest", params={"max_dept": 2}), {}, "Did you mean 'max_depth'"),
        (Sklearn(name="random_forest", params={"max_depth": -2}), {}, "'max_depth' parameter"),
    ],
)
def test_what_a_learner_cannot_do_is_refused(learner, extra, message):
    with pytest.raises(InputError, match=message):
        fit_learner(learner, problem(*sample(40), **extra), 0)


def test_the_ensemble_is_no_worse_than_its_best_member():
    members = [HALRegressor(max_degree=1), {"order": 0}, LinearRegression(), "mean"]
    model = SuperLearnerRegressor(members).fit(*sample())
    assert model.cv_risk_ <= model.members_["cv_risk"].min()
    assert model.members_["learner"].tolist() == [
        "hal(max_degree=1)",
        "hal(order=0)",
        "LinearRegression",
        "mean",
    ]
    assert error(model.predict(new := patients(500, 1)), truth(new)) < 0.08


def test_the_discrete_ensemble_is_its_best_member():
    X, y = sample()
    model = SuperLearnerClassifier(["mean", "hal"], method="discrete").fit(X, y > 1)
    np.testing.assert_array_equal(
        model.predict_proba(X), SuperLearnerClassifier(["hal"]).fit(X, y > 1).predict_proba(X)
    )


def test_a_member_that_fails_is_left_out_with_a_warning():
    with pytest.warns(UserWarning, match="KNeighborsRegressor could not be fitted"):
        model = SuperLearnerRegressor([KNeighborsRegressor(500), "linear"]).fit(*sample(60))
    assert model.members_["weight"].tolist() == [0, 1]
