"""How many splits a regression averages, and what it makes of them."""

import numpy as np
import pandas as pd
import pytest

from halengine.cohort.build import build_cohort
from halengine.learners.problem import Problem
from halengine.nuisance.averaging import FOR_OUTCOMES, Rule, split_noise
from halengine.nuisance.base import predictions, split_count
from halengine.nuisance.regressions import OutcomeRegression
from halengine.nuisance.split_models import in_fewer_splits
from halengine.pipeline.plan import schedule
from halengine.pipeline.run import run_jobs
from halengine.spec.study import Study
from halengine.store.base import MemoryStore


def patients(rows, effect=0.0):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-1, 1, (rows, 3)), columns=["u", "v", "w"])
    arm = rng.integers(0, 2, rows)
    return data.assign(
        a=arm, y=np.sin(3 * data.u) + data.v * data.w + effect * arm + rng.normal(0, 0.5, rows)
    )


def outcome_fit(data, learner="hal", **keys):
    study = Study.parse({"treatment": "a", "outcome": "y", "covariates": ["u", "v", "w"], **keys})
    cohort, store = build_cohort(study, {"data": data}), MemoryStore()
    jobs = schedule([OutcomeRegression(outcome="y", learner=learner, seed=study.seed)], cohort)
    run_jobs(jobs, cohort, store)
    return store.read(jobs[-1].key)


def test_a_fit_that_moves_more_with_the_folds_takes_more_splits():
    small, large = outcome_fit(patients(120)), outcome_fit(patients(4000))
    assert split_count(small) > split_count(large) >= 2
    assert small["fits"]["splits"].item() == split_count(small)
    own = [predictions(small, split) for split in range(split_count(small))]
    np.testing.assert_allclose(np.mean(own, axis=0), predictions(small))


def test_two_seeds_differ_by_no_more_than_the_rule_allows():
    data = patients(400)
    first, second = (predictions(outcome_fit(data, seed=seed))[data.index, data.a] for seed in (0, 1))
    assert np.std(first - second) / np.sqrt(2) < 1.3 * FOR_OUTCOMES.noise * np.std(data.y - first)


def test_the_number_of_splits_is_blind_to_the_effect():
    assert len({split_count(outcome_fit(patients(300, effect))) for effect in (-5.0, 0.0, 0.1)}) == 1


@pytest.mark.parametrize("repeats", [1, 5])
def test_a_study_may_fix_the_number(repeats):
    assert split_count(outcome_fit(patients(200), "linear", repeats=repeats)) == repeats


def test_dear_fits_stop_at_two_splits_however_noisy():
    rule = Rule(noise=0.1, work=10)
    assert not rule.is_met(np.inf, splits=1, work=100)
    assert rule.is_met(5.0, splits=2, work=7)
    assert not rule.is_met(5.0, splits=2, work=6)


@pytest.mark.parametrize("inverted", [(), (0, 1)])
def test_the_noise_is_the_spread_of_the_estimate(inverted):
    rng = np.random.default_rng(0)
    y, other = 1.0 * (rng.random(1000) < 0.5), rng.normal(size=1000)
    fitted = 0.5 + rng.normal(0, 0.04, (400, 1000))
    terms = other * (y / fitted - (1 - y) / (1 - fitted) if inverted else y - fitted)
    spread = terms.mean(axis=1).std() / (terms.std() / np.sqrt(1000))
    problem = Problem(np.empty((1000, 0)), (), y, "logistic", np.zeros(1000, int))
    assert split_noise(fitted[:3], problem, inverted, 1.0) == pytest.approx(spread, rel=0.12)


def test_members_with_unequal_splits_are_combined():
    tables = outcome_fit(patients(120), ["hal", "mean"])
    assert tables["row_predictions"].notna().all(axis=None)
    assert split_count(tables) == 2
    table = pd.DataFrame({"full.x": [0.0], **{f"split.{k}.x": [k] for k in range(4)}})
    assert in_fewer_splits(table, 2).iloc[0].to_dict() == {
        "held_out.x": 1.5,
        "full.x": 0,
        "split.0.x": 1,
        "split.1.x": 2,
    }
