import numpy as np
import pytest

from halengine.cohort.build import build_cohort
from halengine.inference.variance import is_assigned_by_cluster
from halengine.simulation.model import OutcomeModel, Scenario
from halengine.simulation.plan import blinded
from halengine.simulation.replicates import draw_cohorts, with_folds
from halengine.spec.study import Study
from tests.fusion.studies import study

TIMED = {"time": "Y", "status": "status", "event": 1, "horizon": 100}
TERMS = {"prognosis": {"age": 0.8, "site = D": -1}, "modifiers": {"diabetes": 0.5}, "cluster_sd": 0.7}


def model_of(outcome, rows, arm=lambda rows: rows.A, **simulation):
    data, keys = study("clinic", trial_rows=rows, external_rows=rows)
    data = {
        name: table.assign(clinic=np.arange(rows) ** 0.9 // 2).assign(A=arm) for name, table in data.items()
    }
    keys |= {"outcome": outcome, "cluster": "clinic", "simulation": {"effects": 0, **TERMS, **simulation}}
    settings = Study.parse(keys)
    return OutcomeModel(settings.simulation, settings.outcome[0], build_cohort(blinded(settings), data))


def draw(model, scenario):
    predictors = [model.predictors(scenario, biased=True)]
    return next(draw_cohorts(model, predictors, np.full((len(model.cohort), 2), 0.5), (0, 0)))


@pytest.mark.parametrize(
    ("outcome", "level"),
    [
        ({"column": "Y", "type": "continuous"}, {"mean": 0.3, "sd": 0.1, "cluster_sd": 0}),
        ({"column": "Y", "type": "binary"}, {"risk": 0.3}),
        (TIMED | {"type": "time_to_event"}, {"risk": 0.3}),
    ],
)
def test_draws_have_the_declared_level_effect_and_bias(outcome, level):
    model, scenario = model_of(outcome, 30_000, **level), Scenario(effect=0.2, bias=0.1)
    trial = draw(model, scenario).restrict("primary")
    y = trial.y("Y") <= 100 if "time" in outcome else trial.y("Y")
    assert [y[trial.arm == arm].mean() for arm in (0, 1)] == pytest.approx([0.3, 0.5], abs=0.025)
    # The bias is what the external model gives at the trial's covariates.
    departure = model.predictors(scenario, biased=True) - model.predictors(scenario, biased=False)
    external = model.expected(model.predictors(scenario, biased=False)[:30_000] + departure[-1])
    assert external.mean(axis=0) == pytest.approx([0.2, 0.5])


def test_the_true_restricted_mean_is_that_of_the_drawn_times():
    model = model_of(TIMED | {"type": "time_to_event"}, 30_000, risk=0.5)
    truth = model.expected(model.predictors(Scenario(0, 0), biased=False), rmst=True)[:30_000].mean()
    times = draw(model, Scenario(0, 0)).restrict("primary").y("Y")
    assert np.minimum(times, 100).mean() == pytest.approx(truth, abs=1)


def test_the_declared_share_is_missing():
    model = model_of({"column": "Y", "type": "continuous"}, 3000, sd=1, missing=0.2)
    assert np.isnan(draw(model, Scenario(0, 0)).y("Y")).mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize("by_cluster", [False, True])
def test_clusters_are_resampled_whole_and_assigned_as_they_really_were(by_cluster):
    arm = (lambda rows: rows.clinic % 2) if by_cluster else (lambda rows: rows.A)
    model = model_of({"column": "Y", "type": "continuous"}, 300, arm, sd=1)
    real, drawn = model.cohort.frame, draw(model, Scenario(0, 0))
    assert is_assigned_by_cluster(drawn) == by_cluster
    assert drawn.clusters.max() == model.cohort.clusters.max()
    members = [set(frame.groupby("cluster").source_row.agg(tuple)) for frame in (real, drawn.frame)]
    assert members[1] < members[0]


def test_copies_of_a_patient_share_a_fold():
    data, keys = study()
    settings = Study.parse(
        keys | {"outcome": {"column": "Y", "type": "continuous"}, "simulation": {"effects": 0, "sd": 1}}
    )
    model = OutcomeModel(settings.simulation, settings.outcome[0], build_cohort(blinded(settings), data))
    cohort = with_folds(settings, draw(model, Scenario(0, 0)))
    folds = cohort.frame.groupby(["source", "source_row"])["fold.0"]
    assert folds.size().max() > 1
    assert folds.nunique().max() == 1
    assert cohort.clusters is None
