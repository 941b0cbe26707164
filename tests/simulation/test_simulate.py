import numpy as np
import pandas as pd
import pytest

import halengine
from halengine import InputError
from halengine.cohort.build import build_cohort
from halengine.pipeline.run import run_jobs
from halengine.simulation.plan import blinded, plan_simulation
from halengine.spec.study import Study
from halengine.store.base import MemoryStore
from tests.fusion.studies import bounded, study

UNADJUSTED = [{"estimator": "unadjusted"}]


def blind_trial(rows=200, **simulation):
    """A trial whose file has no outcome yet."""
    data, keys = study(trial_rows=rows)
    settings = {"effects": 0, "sd": 1, "replicates": 2} | simulation
    return {"trial": data["trial"].drop(columns="Y")}, keys | {"analyses": UNADJUSTED, "simulation": settings}


def test_outcomes_are_never_read():
    data, keys = blind_trial()
    poisoned = {"trial": data["trial"].assign(Y="not a number")}
    pd.testing.assert_frame_equal(
        halengine.simulate(poisoned, **keys).table, halengine.simulate(data, **keys).table
    )


def test_error_rates_and_power_match_theory():
    data, keys = blind_trial(effects=[0, 0.283], replicates=100)
    null, effect = halengine.simulate(data, **keys).table.itertuples()
    assert null.mean_std_error == pytest.approx(2 / np.sqrt(200), rel=0.02)
    assert null.type_1_error == pytest.approx(1 - null.coverage)
    assert null.type_1_error == pytest.approx(0.05, abs=0.065)
    assert effect.power == pytest.approx(0.516, abs=3 * effect.rejection_mcse)
    assert abs(effect.bias) < 3 * effect.bias_mcse
    assert np.isnan([null.power, effect.type_1_error]).all()


def test_a_false_bound_is_shown_to_fail_and_is_not_recommended():
    data, keys = study(trial_rows=100, external_rows=300)
    analyses = [{"name": "safe"}, bounded(0, name="trusting")]
    settings = {"effects": 0, "biases": [0, 2], "sd": 1, "prognosis": {"W1": 1}, "replicates": 8}
    table, findings = halengine.simulate(data, **keys, analyses=analyses, simulation=settings)
    rows = table.set_index(["analysis", "external_bias"])
    assert rows.type_1_error["trusting", 2] == 1
    assert rows.bias["safe", 2] == pytest.approx(rows.bias["safe", 0], abs=1e-3)
    messages = findings.set_index("code").message
    assert "'trusting'" in messages["undercovers"]
    assert "beyond its `bias_bound` of 0" in messages["undercovers"]
    assert "'trusting'" not in messages["recommended"]


def test_a_longer_simulation_keeps_the_replicates_already_run():
    store, cached = MemoryStore(), []
    for replicates in (10, 12):
        data, keys = blind_trial(replicates=replicates)
        settings = Study.parse(keys | {"name": f"draft {replicates}"})
        cohort = build_cohort(blinded(settings), data)
        steps = run_jobs(plan_simulation(settings, cohort).jobs, cohort, store)
        cached.append([step.cached for step in steps if step.label.startswith("replicates")])
    assert cached == [[False], [True, False]]


def test_replicates_with_too_few_events_count_as_misses():
    data, keys = blind_trial(60, sd=None, risk=0.03, replicates=20)
    table, findings = halengine.simulate(data, **keys)
    assert 0 < table.failures[0] < 20
    assert table.coverage[0] <= 1 - table.failures[0] / 20
    assert "failed_replicates" in findings.code.tolist()


def test_confounding_in_a_single_source_is_kept():
    data, keys = study(external_rows=1000)
    keys |= {"trial": None, "treatment": "A"}
    settings = {"effects": 1, "sd": 0.3, "prognosis": {"W1": 2}, "modifiers": {"W1": 1}, "replicates": 4}
    analyses = [{"name": "ate"}, {"name": "att", "estimand": "att"}]
    table = halengine.simulate(data["external"], **keys, analyses=analyses, simulation=settings).table
    rows = table.set_index("analysis")
    assert rows.truth["ate"] == pytest.approx(1)
    assert rows.truth["att"] > 1.05
    assert rows.bias[["ate", "att"]].abs().max() < 0.1 < 0.4 < rows.bias["ate_unadjusted"]


@pytest.mark.parametrize(
    ("simulation", "message"),
    [
        ({"risk": 0.2}, "not both"),
        ({"sd": None, "risk": 0.2, "effects": [0.9]}, "between 0 and 1"),
        ({"biases": [0.1]}, "need external data"),
        ({"prognosis": {"w1": 1}}, "Did you mean 'W1'"),
        ({"cluster_sd": 1}, "`cluster`"),
        ({"outcome": "Z"}, "no outcome named 'Z'"),
    ],
)
def test_settings_that_cannot_apply_are_refused(simulation, message):
    data, keys = blind_trial(**simulation)
    with pytest.raises(InputError, match=message):
        halengine.simulate(data, **keys)


def test_the_study_must_declare_a_simulation_of_its_kind_of_outcome():
    data, keys = blind_trial()
    with pytest.raises(InputError, match="no `simulation` table"):
        halengine.simulate(data, **keys | {"simulation": None})
    with pytest.raises(InputError, match="takes `risk`, not `sd`"):
        halengine.simulate(data, **keys | {"outcome": {"column": "Y", "event": "Dead"}})


def test_a_trial_with_a_known_probability_needs_no_arms():
    data, keys = blind_trial()
    expected = halengine.simulate(data, **keys).table
    for blind in (data["trial"].drop(columns="A"), data["trial"].assign(A="BLINDED")):
        pd.testing.assert_frame_equal(halengine.simulate({"trial": blind}, **keys).table, expected)
    with pytest.raises(InputError, match="no column 'A'"):
        halengine.simulate({"trial": data["trial"].drop(columns="A")}, **keys | {"treatment": "A"})


@pytest.mark.parametrize(("prognosis", "clear"), [(0, False), (5, True)])
def test_an_analysis_is_recommended_only_by_a_clear_margin(prognosis, clear):
    data, keys = blind_trial(prognosis={"W1": prognosis}, replicates=30)
    findings = halengine.simulate(data, **keys | {"analyses": [{"estimator": "cv_tmle"}]}).findings
    (message,) = findings.query("code == 'recommended'").message
    assert ("cannot tell it from" not in message) == clear
