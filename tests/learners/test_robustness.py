"""Untidy data and careless calls give the right answer, or a refusal that names the cause."""

import tracemalloc

import numpy as np
import pytest

from halengine import HALClassifier, HALRegressor, InputError
from tests.learners.samples import error, patients, sample, truth

X, Y = sample()
NEW = patients(200, seed=1)
ORDERS = pytest.mark.parametrize("order", ["auto", 0, 1])


@pytest.fixture(scope="module")
def model():
    return HALRegressor().fit(X, Y)


def test_columns_are_matched_by_name(model):
    shuffled = NEW.assign(id=1)[["id", "site", "smoker", "weight", "age"]]
    np.testing.assert_array_equal(model.predict(shuffled), model.predict(NEW))
    with pytest.raises(InputError, match="'weight' was used in the fit"):
        model.predict(NEW.drop(columns="weight"))


def test_a_gap_in_new_rows_is_refused(model):
    with pytest.raises(InputError, match="'age' is missing"):
        model.predict(NEW.assign(age=NEW["age"].mask(NEW.index == 2)))


@ORDERS
def test_constants_and_copies_change_nothing(order):
    def padded(frame):
        return frame.assign(one=1, age_again=frame["age"], months=12 * frame["age"], clean=~frame["smoker"])

    model = HALRegressor(order=order).fit(padded(X), Y)
    np.testing.assert_array_equal(
        model.predict(padded(NEW)), HALRegressor(order=order).fit(X, Y).predict(NEW)
    )
    assert model.notes_[:2] == [
        "'one' is constant and was left out.",
        "'age_again' is a copy of 'age' and was left out.",
    ]


def test_only_constants_give_the_mean():
    np.testing.assert_allclose(HALRegressor().fit(np.ones((400, 2)), Y).predict([[0, 5]]), Y.mean())


def test_a_level_with_one_row_fits_and_a_new_level_is_refused():
    rare = X.assign(site=X["site"].mask(X.index == 0, "east"))
    model = HALRegressor().fit(rare, Y)
    assert error(model.cv_predictions_, truth(X)) < 0.06
    with pytest.raises(InputError, match="'site' has levels that the fit never saw"):
        model.predict(NEW.assign(site="abroad"))


def test_a_rare_class_is_in_every_training_set():
    with pytest.warns(UserWarning, match="only 3 rows"):
        model = HALClassifier().fit(X, np.arange(400) < 3)
    assert model.cv_predictions_[:3, 1].min() > 1e-4
    with pytest.raises(InputError, match="only one class"):
        HALClassifier().fit(X, np.zeros(400))


@ORDERS
def test_units_do_not_matter(order):
    def converted(frame):
        return frame.assign(weight=frame["weight"] * 1000, age=frame["age"] / 7 + 1900)

    expected = HALRegressor(order=order).fit(X, Y).predict(NEW)
    found = HALRegressor(order=order).fit(converted(X), 1e-4 * Y + 3).predict(converted(NEW))
    np.testing.assert_allclose((found - 3) / 1e-4, expected, atol=1e-6 * Y.std())


@ORDERS
@pytest.mark.parametrize("wild", [999, -1e12])
def test_an_outlier_does_not_ruin_the_fit(order, wild):
    spoilt = X.assign(age=X["age"].mask(X.index == 0, wild))
    clean, found = (error(HALRegressor(order=order).fit(x, Y).predict(NEW), truth(NEW)) for x in (X, spoilt))
    assert found < 1.5 * clean


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", ["auto", 0])
def test_the_path_runs_as_far_as_a_clean_signal_needs(order):
    x = np.repeat(np.arange(40.0), 20)[:, None]
    steps = x[:, 0] // 2 % 2
    model = HALRegressor(order=order).fit(x, steps + np.random.default_rng(0).normal(0, 1e-3, 800))
    assert model.cv_risk_ < 2e-6
    assert np.abs(HALClassifier(order=order).fit(x, steps).predict_proba(x)[:, 1] - steps).max() < 0.01


def test_the_penalties_asked_for_are_the_ones_used():
    with pytest.warns(UserWarning, match="still falling"):
        model = HALRegressor(order=1, alphas=[0.02, 0.1, 0.05]).fit(X, Y)
    assert model.cv_curve_["alpha"].tolist() == [0.1, 0.05, 0.02]
    assert model.alpha_ == 0.02


@pytest.mark.parametrize(
    "settings",
    [
        {"max_degree": 3, "knot_rule": "all"},
        {"order": 0, "max_degree": 12},
        {"order": 1, "max_degree": 3, "knots": 500},
    ],
    ids=str,
)
def test_a_basis_too_large_is_refused_before_it_is_made(settings):
    wide = np.random.default_rng(0).random((50_000, 30))
    tracemalloc.start()
    with pytest.raises(InputError, match="max_degree"):
        HALRegressor(**settings).fit(wide, wide[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * wide.nbytes


def test_new_rows_are_predicted_from_themselves(model):
    same_size = patients(len(X), seed=2)
    np.testing.assert_allclose(model.predict(same_size)[:20], model.predict(same_size[:20]))
    assert error(model.predict(same_size), truth(same_size)) < 0.06
    assert error(model.cv_predictions_, Y) == pytest.approx(model.cv_risk_)


@pytest.mark.filterwarnings("error")
def test_separable_classes_do_not_give_certainty():
    x = np.append(np.linspace(-2, -1, 30), np.linspace(1, 2, 30))[:, None]
    chance = HALClassifier().fit(x, x[:, 0] > 0).predict_proba([[1.0]])[0, 1]
    assert 0.8 < chance < 0.999


def test_a_rare_outcome_is_learned_from_flags_whose_rows_repeat():
    rng = np.random.default_rng(0)
    flag = rng.integers(2, size=(20_000, 1))
    y = rng.random(20_000) < np.where(flag[:, 0], 0.004, 0.0002)
    low, high = HALClassifier(cv=5).fit(flag, y).predict_proba([[0], [1]])[:, 1]
    assert high == pytest.approx(y[flag[:, 0] == 1].mean(), rel=0.15)
    assert low < high / 4
