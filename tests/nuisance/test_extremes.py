"""The default propensity's most extreme values are pulled in."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from halengine.cohort.build import build_cohort
from halengine.nuisance.base import predictions
from halengine.nuisance.extremes import without_extremes
from halengine.nuisance.regressions import Propensity
from halengine.pipeline.plan import schedule
from halengine.pipeline.run import run_jobs
from halengine.spec.study import Study
from halengine.store.base import MemoryStore


@pytest.mark.parametrize(("rows", "in_each_tail"), [(1000, 0), (1001, 1), (50_000, 4)])
def test_only_the_furthest_rows_move_and_their_splits_follow(rows, in_each_tail):
    first, second, full = np.random.default_rng(0).random((3, rows))
    table = pd.DataFrame(
        {"held_out.1": (first + second) / 2, "full.1": full, "split.0.1": first, "split.1.1": second}
    )
    limited = without_extremes(table, "1")
    assert (limited != table).sum().tolist() == [2 * in_each_tail] * 4
    assert limited["held_out.1"].max() == np.sort(table["held_out.1"])[-1 - in_each_tail]
    np.testing.assert_allclose(limited.filter(like="split").mean(axis=1), limited["held_out.1"])


@pytest.mark.parametrize(("learner", "tied"), [("hal", 3), ("glm", 1)])
def test_a_learner_that_the_user_chose_is_left_alone(learner, tied):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2500)
    data = pd.DataFrame({"x": x, "a": 1 * (rng.random(2500) < expit(x)), "y": rng.normal(size=2500)})
    study = Study.parse({"treatment": "a", "outcome": "y", "covariates": ["x"], "repeats": 2})
    cohort, store = build_cohort(study, {"data": data}), MemoryStore()
    jobs = schedule([Propensity(arm=1, learner=learner, seed=0)], cohort)
    run_jobs(jobs, cohort, store)
    chances = predictions(store.read(jobs[-1].key))
    assert (chances == chances.max()).sum() == tied
