import numpy as np
import pytest
from scipy import stats

from halengine.estimation.borrowing.bias_aware import Tradeoff
from halengine.inference.variance import Inference

COVARIANCE = np.array([[1.0, 0.05], [0.05, 0.2]])
NORMAL = Inference(0.05, 0, 100)


def tradeoff(trial, external, inference=NORMAL):
    return Tradeoff(np.array([trial, external]), COVARIANCE, inference)


@pytest.mark.parametrize("freedom", [np.inf, 8])
def test_coverage_is_exactly_nominal_at_the_edge_of_the_bound(freedom):
    inference = NORMAL if freedom == np.inf else Inference(0.05, 0, 9, np.arange(9), freedom)
    rows = tradeoff(0, 0, inference).at(np.array([0, 0.3, 1, 2, 10]))
    bias, law = rows.external_weight * rows.bias_bound, stats.t(freedom)
    coverage = law.cdf((rows.upper - bias) / rows.std_error) - law.cdf((rows.lower - bias) / rows.std_error)
    np.testing.assert_allclose(coverage, 0.95, atol=1e-5)


def test_no_other_weight_gives_a_shorter_interval():
    weights = np.linspace(0, 1, 57)
    errors = np.sqrt((1 - weights) ** 2 + 0.1 * weights * (1 - weights) + 0.2 * weights**2)
    reaches = errors * stats.foldnorm(weights * 0.8 / errors).ppf(0.95)
    assert tradeoff(0, 0).at(np.array([0.8])).upper[0] == pytest.approx(reaches.min(), abs=1e-3)


def test_the_ends_of_the_range_are_pooling_and_the_trial_alone():
    pooled, alone = tradeoff(1, 3).at(np.array([0, 1e6])).itertuples()
    assert pooled.external_weight == pytest.approx(0.95 / 1.1, abs=0.005)
    assert (alone.estimate, alone.upper) == pytest.approx((1, 1 + 1.959964))


def test_the_p_value_is_alpha_at_the_tipping_bound():
    choice = tradeoff(1.0, 2.5)
    tipping = choice.tipping_bound()
    before, after = choice.at(np.array([0.99, 1.01]) * tipping).itertuples()
    assert before.lower > 0 > after.lower
    assert before.p_value < 0.05 < after.p_value


def test_a_conclusion_may_never_tip_or_never_hold():
    assert tradeoff(4, 4).tipping_bound() == np.inf
    assert tradeoff(0.2, 0.1).tipping_bound() == 0
