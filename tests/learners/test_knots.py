import numpy as np
import pytest

from halengine.learners.knots import inner_knots, knot_count, quantile_grid
from halengine.learners.problem import Feature
from halengine.learners.scaling import learn_scaling
from tests.learners.samples import problem


def grid(values, weights=None):
    return quantile_grid(np.asarray(values, float)[:, None], [Feature("x")], weights)["x"]


def test_the_grid_is_the_inverse_of_the_distribution_function():
    values = np.random.default_rng(0).lognormal(size=777)
    np.testing.assert_array_equal(
        grid(values), np.quantile(values, np.linspace(0, 1, 1025), method="inverted_cdf")
    )


def test_a_weight_counts_as_repeated_rows_at_any_scale():
    rng = np.random.default_rng(0)
    values, weights = rng.normal(size=64), rng.integers(0, 4, 64)
    np.testing.assert_array_equal(grid(values, weights / 7), grid(values.repeat(weights)))


def test_knots_fall_at_even_quantiles():
    np.testing.assert_allclose(inner_knots(grid(np.arange(1000)), 3, "quantile"), [250, 500, 750], atol=1)


def test_a_column_of_mostly_zeros_keeps_its_knots():
    costs = np.append(np.zeros(950), np.arange(1, 51))
    assert len(inner_knots(grid(costs), 8, "quantile")) == 8


def test_k_means_finds_clusters():
    rng = np.random.default_rng(0)
    values = np.repeat([0, 5, 20], [400, 300, 300]) + rng.normal(0, 0.1, 1000)
    np.testing.assert_allclose(inner_knots(grid(values), 3, "kmeans"), [0, 5, 20], atol=0.05)


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_default_knots_grow_with_the_rows(degree):
    assert knot_count(100, 1, degree) < knot_count(10_000, 1, degree) < knot_count(1_000_000, 1, degree)


def scaled(values):
    given = problem(np.asarray(values, float)[:, None], np.zeros(len(values)))
    return learn_scaling(given, given.features, {}).transform(given.X)[0][:, 0]


def test_ordinary_columns_are_scaled_by_their_range():
    rng = np.random.default_rng(0)
    for values in (
        rng.normal(size=300),
        rng.lognormal(size=300),
        rng.poisson(1, 300),
        rng.random(300) < 0.01,
    ):
        values = values.astype(float)
        np.testing.assert_allclose(scaled(values), (values - values.min()) / np.ptp(values), atol=1e-9)


@pytest.mark.parametrize("wild", [[1e9], [-1e9], [999] * 8, [-999, 1e4, 1e7]])
def test_outliers_stay_apart_without_squashing_the_rest(wild):
    found = scaled(np.append(np.linspace(20, 80, 300), wild))
    ordinary, outlying = found[:300], found[300:]
    assert np.ptp(ordinary) > 0.6
    assert ((outlying < ordinary.min()) | (outlying > ordinary.max())).all()
