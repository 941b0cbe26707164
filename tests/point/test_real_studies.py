"""Weights, clusters, gaps, rare events and poor overlap."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from halengine import InputError
from tests.point.studies import codes, first, linear_world, run

ESTIMANDS = ["ate", "att", "risk_ratio", "odds_ratio", "arm_means"]
WITH_INTERVALS = [
    "cv_tmle",
    "tmle",
    "split_tmle",
    "aipw",
    "undersmoothed_plugin",
    "undersmoothed_iptw",
    "atmle",
    "unadjusted",
]


@pytest.mark.parametrize("estimand", ESTIMANDS)
def test_rows_of_almost_no_weight_count_for_almost_nothing(estimand):
    frame = linear_world(800, binary=True).assign(s=np.repeat([1, 0.001], 400))
    analysis = {"estimand": estimand}
    heavy, weighted = first(frame[:400], analysis), first(frame, analysis, weights="s")
    assert weighted.estimate == pytest.approx(
        heavy.estimate, abs=0.3 * heavy.std_error * max(heavy.estimate, 1)
    )
    assert weighted.std_error == pytest.approx(heavy.std_error, rel=0.06)
    rescaled = first(frame.assign(s=frame.s * 1000), analysis, weights="s")
    assert (rescaled.estimate, rescaled.std_error) == pytest.approx((weighted.estimate, weighted.std_error))


@pytest.mark.parametrize(
    "analysis",
    [*({"estimator": name} for name in WITH_INTERVALS), {"interval": "bootstrap", "resamples": 50}],
    ids=str,
)
def test_copies_of_a_patient_add_no_precision(analysis):
    patients = linear_world(200, confounding=0.5).assign(patient=range(200))
    copied = first(pd.concat([patients] * 5), analysis, cluster="patient", learners={})
    assert copied.std_error == pytest.approx(first(patients, analysis, learners={}).std_error, rel=0.3)


@pytest.mark.parametrize("estimator", [*WITH_INTERVALS[:-1], "iptw", "gcomp"])
def test_every_estimator_takes_weights_gaps_and_subgroups_together(estimator):
    frame, rng = linear_world(3000), np.random.default_rng(3)
    # The effect is 1 or 3 by `kind`, which only the sampling weights know: their mean is 2.5.
    kind = rng.integers(2, size=3000)
    frame = frame.assign(
        y=(frame.y + 2 * kind * frame.a).where(rng.random(3000) < expit(1.5 + frame.x)), s=1 + 2 * kind
    )
    rows = run(frame, {"estimator": estimator, "by": "z"}, weights="s", learners={}, folds=4).estimates[:2]
    assert rows.subgroup.tolist() == ["z = 0", "z = 1"]
    assert rows.estimate.to_numpy() == pytest.approx(2.5, abs=0.4)
    assert rows.n.sum() == pytest.approx(1500 if estimator == "split_tmle" else 3000, abs=5)


def test_outcomes_missing_among_older_treated_patients_are_modelled():
    frame, rng = linear_world(20_000), np.random.default_rng(4)
    frame["y"] = (frame.y + 2 * frame.a * frame.x).where(
        rng.random(20_000) < expit(2.5 - 2 * frame.a * (1 + frame.x))
    )
    results = run(frame, learners={}, folds=4)
    assert results.estimates.n[0] == 20_000
    assert results.estimates.estimate[0] == pytest.approx(1, abs=0.08)
    assert first(frame.dropna(), learners={}, folds=4).estimate < 0.85
    assert results.tables["missing_outcomes"].missing_share[0] == pytest.approx(0.4, abs=0.03)


@pytest.mark.parametrize("estimator", ["cv_tmle", "aipw", "iptw", "gcomp", "atmle", "undersmoothed_plugin"])
def test_arms_decided_by_age_are_unsupported(estimator):
    rng = np.random.default_rng(5)
    age = rng.uniform(30, 85, 600)
    frame = pd.DataFrame(
        {"age": age, "z": rng.random(600), "a": age > 60, "y": age / 10 + rng.normal(size=600)}
    )
    results = run(frame, {"estimator": estimator}, covariates=["age", "z"], learners={})
    assert not results.estimates.supported[0]
    message = " ".join(results.findings.message)
    assert "age above 6" in message or "age above 59" in message
    assert "`where`" in message


def test_unlike_controls_support_the_effect_on_the_treated_alone():
    rng = np.random.default_rng(6)
    x = np.concatenate([rng.uniform(0, 1, 700), rng.uniform(-5, 0, 3000)])
    a = np.arange(3700) < 300
    frame = pd.DataFrame({"x": x, "z": rng.random(3700), "a": a, "y": x + a + rng.normal(size=3700)})
    rows = run(frame, {"estimand": "ate"}, {"estimand": "att"}, learners={}).estimates
    assert rows.supported[:2].tolist() == [False, True]
    assert rows.lower[1] < 1 < rows.upper[1]


def test_raw_and_truncated_chances_are_both_exported_and_counted():
    frame = linear_world(2000, confounding=5)
    results = run(frame, {"truncation": 0.025})
    used, weights = results.rows("used"), results.tables["weights"]
    assert used["propensity_raw.0"].min() < 0.005
    assert used["chance_truncated.0"].min() == 0.025
    assert weights.truncated_rows.tolist() == [
        (used[f"propensity_raw.{arm}"][frame.a == arm] < 0.025).sum() for arm in (0, 1)
    ]
    assert (weights.truncated_rows > 0).all()
    assert results.tables["truncation"].query("used").estimate.item() == results.estimates.estimate[0]


def test_weighting_removes_the_imbalance():
    balance = run(linear_world(20_000)).tables["balance"].set_index("covariate")
    assert balance.smd_before["x"] == pytest.approx(0.57, abs=0.05)
    assert balance.smd_after.abs().max() < 0.02


def test_held_out_loss_uses_each_rows_own_arm():
    frame = linear_world().assign(y=lambda rows: 10 * rows.a + np.random.default_rng(7).normal(0, 0.1, 600))
    fits = run(frame, learners={}).tables["fits"].set_index("fit")
    assert fits.cv_risk["outcome y"] == pytest.approx(0.01, rel=0.2)


def test_units_change_nothing_but_the_scale():
    frame = linear_world()
    plain, converted = (
        first(frame, learners={}),
        first(frame.assign(x=1000 * frame.x + 7, y=frame.y / 1000), learners={}),
    )
    assert (1000 * converted.estimate, 1000 * converted.std_error) == pytest.approx(
        (plain.estimate, plain.std_error), rel=1e-4
    )


def test_an_arm_with_no_events_has_a_difference_and_no_ratio():
    frame = linear_world(300).assign(y=0.0)
    frame.loc[frame.index[frame.a == 1][:4], "y"] = 1
    results = run(
        frame, {"estimand": "ate"}, {"estimand": "risk_ratio"}, {"estimand": "arm_means"}, learners={}
    )
    difference, ratio, control = (results.estimates.iloc[row] for row in range(3))
    assert difference.lower < difference.estimate < difference.upper
    assert np.isnan(ratio.estimate)
    assert not ratio.supported
    assert "undefined_ratio" in codes(results)
    assert (control.estimate, control.lower) == (0, 0)
    assert control.upper >= 3 / (frame.a == 0).sum()


def test_a_known_probability_is_used_as_it_is():
    frame = linear_world(confounding=0)
    results = run(frame, {"estimator": "iptw"}, treatment={"column": "a", "probability": 0.44})
    assert "nuisance" not in [step["stage"] for step in results.manifest["steps"]]
    weighted, crude = results.estimates.iloc[0], results.estimates.iloc[1]
    assert (weighted.estimate, weighted.std_error) == pytest.approx((crude.estimate, crude.std_error))


def test_several_arms_come_in_their_declared_order_with_joint_intervals():
    frame = linear_world(6000, arms=3)
    treatment = {"column": "a", "treated": [2, 1], "control": 0}
    for estimand in ("ate", "att"):
        rows = run(frame, {"estimand": estimand}, treatment=treatment).estimates[:2]
        assert rows.contrast.tolist() == ["2 vs 0", "1 vs 0"]
        assert rows.estimate.to_numpy() == pytest.approx([2, 1], abs=0.1)
        assert ((rows.band_upper - rows.estimate) / rows.std_error).between(2.1, 2.26).all()


def test_declared_bounds_hold_the_interval():
    frame = linear_world(200).assign(y=lambda rows: np.where(rows.index < 4, 40.0, 100.0))
    rows = run(frame, {"estimand": "arm_means"}, outcome={"column": "y", "bounds": [0, 100]}).estimates
    assert rows.upper.max() == 100


@pytest.mark.parametrize(
    ("analysis", "cause"),
    [
        ({"estimator": "cvtmle"}, "Did you mean 'cv_tmle'"),
        ({"estimand": "odds_ratio"}, "between 0 and 1"),
        ({"estimand": "rmst"}, "not available for a continuous outcome"),
        ({"estimator": "atmle", "estimand": "risk_ratio"}, "not available with the estimand 'risk_ratio'"),
        (
            {"estimator": "aipw", "fluctuation": "linear"},
            "'fluctuation' does not apply to the estimator 'aipw'",
        ),
        ({"estimator": "aipw", "interval": "bootstrap"}, "interval"),
        ({"interval": "bootstrap"}, "needs HAL"),
        ({"estimator": "undersmoothed_plugin"}, "needs HAL"),
        ({"estimator": "trial_only"}, "`trial` key"),
        ({"by": "x"}, "subgroups stop at 20"),
        ({"by": "zz"}, "Did you mean 'z'"),
        ({"outcome": "w"}, "no outcome named 'w'"),
        ({"learners": {"outcome": {"monotone": {"xx": 1}}}}, "names 'xx'"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(analysis, cause):
    with pytest.raises(InputError, match=cause):
        run(linear_world(), analysis)


@pytest.mark.parametrize("estimator", ["undersmoothed_plugin", "undersmoothed_iptw"])
def test_an_undersmoothed_estimate_is_near_the_doubly_robust_one(estimator):
    rows = run(linear_world(), {"estimator": estimator}, {"estimator": "aipw"}, learners={}).estimates
    assert 0 < abs(rows.estimate[0] - rows.estimate[1]) < 0.5 * rows.std_error[1]
    assert rows.std_error[0] == pytest.approx(rows.std_error[1])


def test_arms_decided_by_a_flag_are_unsupported():
    frame = linear_world().assign(a=lambda rows: rows.z * (rows.index % 200 > 0), other=np.arange(600) % 2)
    assert not first(frame, covariates=["z", "other"], learners={}).supported
