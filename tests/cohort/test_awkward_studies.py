"""Awkward but ordinary data, from `analyze` to the estimate."""

import numpy as np
import pytest

from halengine import InputError, analyze
from tests.cohort.studies import EFFECT, KEYS, changed, patients

DATA = patients()


def run(data, **keys):
    return analyze(data, **KEYS | keys)


def effect(results):
    return results.estimates.loc[0, ["estimate", "std_error"]].tolist()


@pytest.fixture(scope="module")
def plain():
    return run(DATA)


@pytest.mark.parametrize(("treated", "control"), [("Drug", "Placebo"), ("Treated", "Control")])
def test_labels_do_not_set_the_sign(plain, treated, control):
    data = DATA.assign(a=DATA["a"].map({0: control, 1: treated}))
    with pytest.raises(InputError, match="no direction"):
        run(data)
    results = run(data, treatment={"column": "a", "treated": treated, "control": control})
    assert effect(results) == effect(plain)
    assert effect(results)[0] == pytest.approx(EFFECT, abs=0.4)
    assert results.estimates.loc[0, "contrast"] == f"{treated} vs {control}"


@pytest.mark.parametrize(("event", "other"), [("Dead", "Alive"), ("Failed", "Well")])
def test_outcome_labels_do_not_set_the_sign(event, other):
    high = DATA["y"] > DATA["y"].median()
    data = DATA.assign(y=np.where(high, event, other))
    with pytest.raises(InputError, match="Name the event"):
        run(data)
    results = run(data, outcome={"column": "y", "event": event})
    assert effect(results) == effect(run(DATA.assign(y=high)))
    assert effect(results)[0] > 0.3


def test_constant_and_duplicate_covariates_change_nothing(plain):
    results = run(DATA.assign(one=1, age2=DATA["age"]), covariates=["one", "age", "bmi", "site", "age2"])
    assert effect(results) == effect(plain)
    assert {"constant_covariate", "duplicate_covariate"} <= set(results.findings["code"])


def test_with_only_constant_covariates_the_estimate_is_the_difference_in_means():
    results = run(DATA.assign(age=50, bmi=np.nan, site="Lyon"))
    assert effect(results)[0] == pytest.approx(DATA.groupby("a")["y"].mean().diff()[1], abs=0.01)


def test_a_level_seen_once_is_no_obstacle(plain):
    assert effect(run(changed(DATA, "site", [0], "Rome"))) == pytest.approx(effect(plain), abs=0.03)


def test_three_treated_patients_are_in_every_training_set():
    results = run(DATA.assign(a=(DATA["id"] <= 3).astype(int)))
    assert np.isfinite(effect(results)).all()
    assert {"small_arm", "fewer_folds"} <= set(results.findings["code"])
    with pytest.raises(InputError, match="rows: 2 in the arm '1', and 198 in the arm '0'"):
        run(DATA.assign(a=(DATA["id"] <= 2).astype(int)))


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_outcome_gives_a_warning_and_an_interval_of_some_width(seed):
    data = patients(300, seed).assign(y=lambda d: (d["id"] <= 4).astype(int))
    results = run(data, folds=10)
    assert "few_events" in set(results.findings["code"])
    assert (results.estimates["upper"] - results.estimates["lower"] > 0.01).all()


def test_no_events_are_refused():
    with pytest.raises(InputError, match=r"rows: 0 with the event 'y'.*no events"):
        run(DATA.assign(y=0))
