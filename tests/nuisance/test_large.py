"""What keeps large regressions small: sparse indicators, and samples of a hazard's rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from halengine import analyze
from halengine.cohort import design
from halengine.cohort.build import build_cohort
from halengine.nuisance import training
from halengine.spec.study import Study

KEYS = {"treatment": "a", "outcome": "y", "covariates": ["age", "hospital", "flag"], "folds": 3, "repeats": 1}


@pytest.fixture(scope="module")
def patients():
    rng = np.random.default_rng(0)
    age, hospital, flag = rng.normal(size=2500), rng.integers(210, size=2500), 1 * (rng.random(2500) < 0.1)
    illness = 0.5 * age + flag + 1.5 * (hospital < 20)
    a = 1 * (rng.random(2500) < expit(illness - 0.5))
    columns = {"age": age, "hospital": [f"h{own}" for own in hospital], "flag": flag}
    return pd.DataFrame(columns).assign(a=a, y=illness + a + rng.normal(size=2500))


def test_many_levels_are_never_held_densely(patients):
    cohort = build_cohort(Study.parse(KEYS), {"data": patients})
    assert [feature.name for feature in cohort.design.features] == ["age"]
    whole = pd.DataFrame(cohort.whole_design.X, columns=[own.name for own in cohort.whole_design.features])
    plain = pd.get_dummies(patients[KEYS["covariates"]], prefix_sep=" = ", dtype=float)
    pd.testing.assert_frame_equal(whole[plain.columns], plain.astype(float))


@pytest.mark.parametrize("learner", ["hal", "lasso"])
def test_sparse_indicators_give_the_answer_and_the_balance_of_dense_ones(patients, learner, monkeypatch):
    keys = KEYS | {"learners": {"outcome": learner, "propensity": learner}}
    apart = analyze(patients, **keys)
    monkeypatch.setattr(design, "MANY_INDICATORS", np.inf)
    together = analyze(patients, **keys)
    error = together.estimates["std_error"].iloc[0]
    np.testing.assert_allclose(apart.estimates["estimate"], together.estimates["estimate"], atol=0.02 * error)
    for column in ("smd_before", "smd_after"):
        np.testing.assert_allclose(
            apart.tables["balance"][column], together.tables["balance"][column], atol=2e-3
        )


def test_a_sample_of_a_hazard_s_rows_gives_the_answer_of_all(patients, monkeypatch):
    rng = np.random.default_rng(1)
    event = rng.exponential(np.exp(2 - 0.6 * patients["age"] + 0.3 * patients["a"]))
    data = patients.assign(time=np.minimum(event, 3), status=1 * (event < 3))
    keys = KEYS | {
        "covariates": ["age"],
        "outcome": {"time": "time", "status": "status", "event": 1, "horizon": 2},
    }
    whole = analyze(data, **keys).estimates.iloc[0]
    monkeypatch.setattr(training, "PILOT_ROWS", 0)
    sampled = analyze(data, **keys).estimates.iloc[0]
    assert 0 < abs(sampled["estimate"] - whole["estimate"]) < 0.1 * whole["std_error"]
    assert sampled["std_error"] == pytest.approx(whole["std_error"], rel=0.02)
