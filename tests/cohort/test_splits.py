"""Folds never look at an outcome, and a thin outcome is named without stopping the others."""

import numpy as np
import pytest

import halengine
from halengine.cohort.splits import too_thin
from halengine.errors import InputError
from halengine.nuisance.regressions import OutcomeRegression, Propensity
from halengine.pipeline.plan import schedule
from halengine.spec.learners import Hal
from tests.cohort.studies import KEYS, cohort_of, patients


def with_events(count):
    return patients().assign(rare=lambda d: (d["id"] <= count).astype(int))


@pytest.mark.parametrize("events", [0, 1, 4, 60])
@pytest.mark.parametrize(
    "keys", [{"outcome": ["y", "rare"]}, {"outcome": ["rare", "y"]}, {"negative_control": "rare"}]
)
def test_fits_keep_their_keys_beside_another_outcome(events, keys):
    steps = [OutcomeRegression(outcome="y", learner=Hal(), seed=0), Propensity(arm=1, learner=Hal(), seed=0)]
    alone, beside = (schedule(steps, cohort_of(with_events(events), **more)) for more in ({}, keys))
    assert [job.key for job in alone] == [job.key for job in beside]


def test_a_thin_outcome_is_given_its_reason():
    data = with_events(1).assign(seldom=lambda d: d["y"].where((d["a"] == 0) | (d["a"].cumsum() <= 2)))
    cohort = cohort_of(data, outcome=["y", "rare", "seldom"])
    assert too_thin(cohort, "y") is None
    assert "1 with the event 'rare'" in too_thin(cohort, "rare")
    assert "2 in the arm '1' with 'seldom' observed" in too_thin(cohort, "seldom")


def test_a_negative_control_does_not_save_a_study_of_thin_outcomes():
    with pytest.raises(InputError, match="1 with the event 'rare'"):
        cohort_of(with_events(1), outcome="rare", negative_control="y")


@pytest.mark.parametrize("learner", ["hal", "linear"])
def test_a_training_set_may_have_no_events(learner):
    data, keys = with_events(2), KEYS | {"outcome": "rare", "repeats": 1, "learners": {"outcome": learner}}
    folds = cohort_of(data, repeats=1).folds[0]
    data["rare"] = np.isin(np.arange(len(data)), np.flatnonzero(folds == 0)[:2]).astype(int)
    results = halengine.analyze(data, **keys)
    row = results.estimates.iloc[0]
    assert -0.1 < row["lower"] < 0 < row["upper"] < 0.1
    assert "fit_not_converged" not in set(results.findings["code"])
