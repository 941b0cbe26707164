import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from halengine.estimation.targeting import Submodel
from halengine.inference.estimate import Estimate, contrast
from halengine.inference.variance import Inference
from halengine.learners.folds import make_folds

seeded = settings(max_examples=40, derandomize=True, deadline=None)
seeds = st.integers(0, 10_000)


def test_joint_intervals_run_from_pointwise_to_sidak():
    inference = Inference(0.05, 0, 100)
    assert inference.joint_critical(np.eye(5)) == pytest.approx(norm.ppf(0.5 + 0.95**0.2 / 2), abs=0.03)
    assert inference.joint_critical(np.ones((5, 5))) == pytest.approx(1.96, abs=0.03)


@seeded
@given(seeds, st.sampled_from(["difference", "ratio", "odds_ratio"]))
def test_a_contrasts_influence_is_its_derivative(seed, estimand):
    rng = np.random.default_rng(seed)
    values, direction = rng.uniform(0.1, 0.9, 3), rng.normal(size=(1, 3))
    at, near = (
        contrast(Estimate(("a", "b", "c"), values + h * direction[0], direction), estimand) for h in (0, 1e-7)
    )
    assert at.influence[0] == pytest.approx((near.values - at.values) / 1e-7, rel=1e-3, abs=1e-4)


@seeded
@given(seeds, st.sampled_from(["logistic", "linear"]), st.booleans())
def test_targeting_solves_its_equation(seed, fluctuation, clever):
    rng = np.random.default_rng(seed)
    y, initial, weights = rng.beta(0.2, 0.2, 50) * 8 - 3, rng.uniform(-4, 6, 50), rng.lognormal(0, 2, 50)
    covariate, submodel = rng.lognormal(0, 1, 50) if clever else 1.0, Submodel(fluctuation, -3, 5)
    moved = submodel.move(initial, submodel.fit(y, initial, weights, covariate), covariate)
    assert np.average(y - moved, weights=weights * covariate) == pytest.approx(0, abs=1e-9)
    assert fluctuation == "linear" or (moved.min() >= -3 and moved.max() <= 5)


@seeded
@given(seeds, st.integers(2, 10))
def test_folds_spread_strata_and_keep_groups_whole(seed, count):
    rng = np.random.default_rng(seed)
    strata, groups = rng.choice(3, 200, p=[0.8, 0.17, 0.03]), rng.integers(40, size=200)
    folds, grouped = make_folds(count, seed, strata), make_folds(count, seed, strata, groups)
    assert all(np.ptp(np.bincount(folds[strata == s], minlength=count)) <= 1 for s in range(3))
    assert all(len(set(grouped[groups == group])) == 1 for group in set(groups))
