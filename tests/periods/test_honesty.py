"""A row's outcome must not reach its own prediction, at any depth of the recursion."""

import numpy as np
import pytest

from halengine.cohort.build import build_cohort
from halengine.nuisance.base import predictions
from halengine.nuisance.periods import Continuation, PeriodOutcome
from halengine.pipeline.plan import make_plan
from halengine.pipeline.run import run_jobs
from halengine.spec.study import Study
from halengine.store.base import MemoryStore
from tests.periods.studies import LINEAR, PERIODS, SETTINGS, world


def held_out(data, learner):
    settings = {"outcome": {"column": "score", "horizon": PERIODS}, "learners": LINEAR | {"outcome": learner}}
    study = Study.parse(SETTINGS | settings | {"analyses": [{"at": [PERIODS], "adherence": "initial"}]})
    cohort, store = build_cohort(study, {"data": data}), MemoryStore()
    jobs = make_plan(study, cohort).jobs
    run_jobs(jobs, cohort, store)
    fits = [
        predictions(store.read(job.key)) for job in jobs if isinstance(job.step, PeriodOutcome | Continuation)
    ]
    return np.hstack(fits), cohort.folds[0]


# With one penalty, because choosing among several looks at every fold's loss.
@pytest.mark.parametrize("learner", ["linear", {"alphas": [0.01], "order": 1, "max_degree": 1}], ids=str)
def test_a_folds_outcomes_do_not_move_its_predictions(learner):
    data = world(300, deaths=False)
    before, folds = held_out(data, learner)
    final = (folds[data["id"]] == 0) & (data["month"] == PERIODS)
    after, _ = held_out(data.assign(score=data["score"] + 2 * final), learner)
    moved = np.abs(after - before)
    assert before.shape[1] == 2 + 2 * 2 * (PERIODS - 1)
    assert moved[folds == 0].max() < 0.01
    assert moved[folds != 0].mean(axis=0).min() > 0.5
