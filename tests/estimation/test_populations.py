"""Effects among the treated, where the arms overlap, in a single-arm trial and in a target population."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.dummy import DummyClassifier, DummyRegressor

import halengine
from halengine import InputError
from tests.estimation.studies import HORIZON, event_hazard, timed, timed_world
from tests.point.studies import LINEAR, codes, first, linear_world, run
from tests.point.test_against_plain_versions import Recording, exported

NO_OUTCOME_FIT, NO_WEIGHTS = {"outcome": DummyRegressor()}, {"propensity": DummyClassifier()}


def test_overlap_weights_beside_a_plain_version():
    frame = linear_world(400, confounding=3)
    results = run(frame, {"population": "overlap", "estimator": "aipw"})
    (q, g, _), y, a = exported(results), frame.y.to_numpy(), frame.a.to_numpy()
    gap = a - g[:, 1]
    terms = gap**2 * (q[:, 1] - q[:, 0]) + gap * (y - q[np.arange(400), a])
    effect = terms.sum() / (gap**2).sum()
    influence = (terms - effect * gap**2) / np.mean(gap**2)
    row = results.estimates.iloc[0]
    assert (row.estimate, row.plain_std_error) == pytest.approx((effect, influence.std(ddof=1) / 20))


def test_a_ratio_among_the_treated_is_that_of_the_means_behind_att():
    results = run(
        linear_world(binary=True), {"estimand": "att"}, {"estimand": "risk_ratio", "population": "treated"}
    )
    control, treated = results.tables["arm_means"].estimate[:2]
    assert results.estimates.estimate[:2].tolist() == pytest.approx([treated - control, treated / control])


@pytest.mark.parametrize("spoiled", [{}, {"outcome": DummyClassifier()}, NO_WEIGHTS])
@pytest.mark.parametrize("estimator", ["cv_tmle", "aipw"])
def test_a_risk_among_the_treated_holds_if_one_side_is_spoiled(spoiled, estimator):
    frame = timed_world(8000)
    x = frame.x[frame.a == 1]
    truth = np.mean(np.exp(-HORIZON * event_hazard(x, 0)) - np.exp(-HORIZON * event_hazard(x, 1)))
    flexible = {"order": 1, "max_degree": 2, "knots": [3, 1]}
    learners = LINEAR | {"outcome": flexible} | spoiled
    rows = timed(
        frame, {"population": "treated", "estimator": estimator, "at": HORIZON}, learners=learners
    ).estimates
    assert abs(rows.estimate[0] - truth) < 3 * rows.std_error[0] < abs(rows.estimate[1] - truth)


def test_a_survival_subgroup_is_the_analysis_of_its_own_rows():
    frame = timed_world()
    rows = timed(frame, {"estimator": "unadjusted", "by": "z", "estimand": "rmst"}).estimates
    alone = [
        timed(own, {"estimator": "unadjusted", "estimand": "rmst"}).estimates.iloc[0]
        for _, own in frame.groupby("z")
    ]
    assert rows.estimate.tolist() == pytest.approx([row.estimate for row in alone])
    assert rows.std_error.tolist() == pytest.approx([row.std_error for row in alone], rel=0.005)


def test_restricted_means_along_time_are_those_of_earlier_horizons():
    frame, keys = timed_world(), {"estimator": "unadjusted", "estimand": "rmst"}
    curve = timed(frame, keys | {"at": [3]}).curves.query("estimand == 'rmst'")
    earlier = [timed(frame, keys, outcome={"horizon": time}).estimates.iloc[0] for time in (3, HORIZON)]
    assert curve[["estimate", "upper"]].to_numpy() == pytest.approx(
        np.array([[r.estimate, r.upper] for r in earlier])
    )


def test_one_risk_has_one_standard_error_whatever_asks_for_it():
    rows = timed(timed_world(), {"at": HORIZON}, {"estimand": "cate", "by": "z"}, repeats=2).estimates
    assert rows.loc[1, ["estimate", "std_error"]].tolist() == pytest.approx(
        rows.loc[0, ["estimate", "std_error"]].tolist()
    )


def single_arm(frame, **sources):
    data = {"trial": frame[frame.a == 1], **(sources or {"registry": frame[frame.a == 0]})}
    return data, {"trial": "trial", "design": "single_arm"}


def test_a_single_arm_trial_is_the_effect_on_its_own_patients():
    frame = timed_world().sort_values("a", ascending=False)
    data, keys = single_arm(frame)
    results, pooled = (
        timed({name: rows.drop(columns="a") for name, rows in data.items()}, **keys),
        timed(frame, {"estimand": "att"}),
    )
    assert results.estimates.estimate[0] == pytest.approx(pooled.estimates.estimate[0], abs=0.01)
    assert results.estimates.population[0] == "the trial's patients"
    assert "not_randomised" in codes(results)


@pytest.mark.parametrize(("bias", "verdict"), [(0, "sources_agree"), (1.5, "sources_disagree")])
def test_each_source_of_controls_gives_its_own_answer(bias, verdict):
    frame = linear_world(1200)
    controls = frame[frame.a == 0]
    data, keys = single_arm(
        frame, north=controls[::2], south=controls[1::2].assign(y=lambda rows: rows.y + bias)
    )
    results = run(data, **keys, alpha=0.001)
    assert results.tables["control_sources"].estimate.tolist() == pytest.approx([1, 1 - bias], abs=0.3)
    assert verdict in codes(results)


def test_a_single_arm_is_never_inferred_and_has_no_controls():
    frame = linear_world()
    data, keys = single_arm(frame)
    with pytest.raises(InputError, match='design = "single_arm"'):
        run(data, trial="trial")
    with pytest.raises(InputError, match="a single-arm trial has controls"):
        run(data | {"trial": frame}, **keys)


def transported(n=4000, **settings):
    """The effect is 1 + 2x. The target's x has mean 0.5 once its survey weights are applied."""
    rng = np.random.default_rng(5)
    x, a, sampled = rng.normal(size=n), rng.integers(2, size=n), rng.normal(0.3, size=n)
    trial = pd.DataFrame({"x": x, "a": a, "y": x + a * (1 + 2 * x) + rng.normal(size=n)})
    data = {"trial": trial, "census": pd.DataFrame({"x": sampled, "w": np.exp(0.2 * sampled)})}
    keys = {
        "treatment": {"column": "a", "probability": 0.5},
        "covariates": ["x"],
        "trial": "trial",
        "folds": 3,
    }
    return data, keys | {"target": "census", "weights": "w"} | settings


@pytest.mark.parametrize("learners", [{"outcome": "hal"} | NO_WEIGHTS, NO_OUTCOME_FIT])
def test_an_effect_is_carried_to_a_weighted_target_if_one_side_is_spoiled(learners):
    data, keys = transported(learners=LINEAR | learners)
    rows = run(data, **keys).estimates
    assert abs(rows.estimate[0] - 2) < 3 * rows.std_error[0] < 0.7
    assert rows.estimate[1] == pytest.approx(1, abs=0.2)


def test_transport_beside_a_plain_version():
    data, keys = transported(500)
    results = run(data, {"estimator": "aipw", "truncation": 1e-6}, **keys, store=(store := Recording()))
    q, (trial, census) = exported(results)[0], data.values()
    inside = next(
        table["held_out.trial"] for table in store.predictions if "held_out.trial" in table
    ).to_numpy()[:500]
    w = (census.w / census.w.mean()).to_numpy()
    residuals = (1 - inside) / inside * (4 * trial.a - 2) * (trial.y - q[np.arange(500), trial.a])
    effects = np.diff(q[500:])[:, 0]
    effect = residuals.mean() + np.mean(w * effects)
    influence = 2 * np.concatenate([residuals, w * (effects - effect)])
    row = results.estimates.iloc[0]
    assert (row.estimate, row.plain_std_error) == pytest.approx(
        (effect, influence.std(ddof=1) / np.sqrt(1000))
    )


def test_the_part_of_the_target_that_the_study_does_not_reach_is_named():
    data, keys = transported(1000, learners=LINEAR | {"propensity": "hal"})
    data["census"] = data["census"].assign(x=lambda rows: rows.x + 6 * (rows.index < 300), w=1.0)
    results = run(data, **keys)
    assert not results.estimates.supported[0]
    assert "mostly those with x above" in results.findings.query("code == 'no_overlap'").message.iloc[0]
    with pytest.raises(InputError, match="'census' has no column 'x'"):
        run(data | {"census": data["census"][["w"]]}, **keys)


@pytest.mark.parametrize("lacking", ["treated", "controls"])
@pytest.mark.parametrize("is_timed", [False, True])
def test_only_a_population_that_the_data_can_carry_is_advised(lacking, is_timed):
    frame, analyse = (timed_world(3000), timed) if is_timed else (linear_world(3000), run)
    certain = (frame.z == 1) & (np.arange(3000) % 400 > 0)
    frame["a"] = np.where(
        certain, int(lacking == "controls"), np.random.default_rng(9).random(3000) < expit(frame.x)
    )
    advice = analyse(frame).findings.query("code == 'no_overlap'").message.iloc[0]
    advised = [name for name in ("treated", "overlap") if f'population = "{name}"' in advice]
    assert advised == ["treated", "overlap"][lacking == "controls" :]
    for name in advised:
        assert analyse(frame, {"population": name}).estimates.supported[0]


def test_overlap_weights_need_some_overlap():
    frame = linear_world().assign(a=lambda rows: (rows.x > 0) * 1)
    assert not first(frame, {"population": "overlap"}, learners={"propensity": "hal"}).supported


def test_a_dose_response_in_each_subgroup():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1500), "z": rng.integers(2, size=1500)})
    frame["dose"] = 0.5 * frame.x + rng.normal(size=1500)
    frame["y"] = frame.x + frame.dose * (1 + frame.z) + rng.normal(size=1500)
    keys = {
        "treatment": {"column": "dose", "type": "dose"},
        "outcome": "y",
        "covariates": ["x", "z"],
        "folds": 3,
    }
    rows = halengine.analyze(
        frame, **keys, repeats=1, analyses=[{"by": "z", "contrasts": [[0.5, -0.5]]}]
    ).estimates
    assert rows.subgroup.tolist() == ["z = 0", "z = 1"]
    assert ((rows.estimate - [1, 2]).abs() < 3 * rows.std_error).all()
    assert rows.std_error.max() < 0.3


def test_a_curve_of_restricted_means_scales_with_the_unit_of_time():
    frame, asked = timed_world(), {"estimand": "cate", "summary": "rmst", "by": "x", "at": [0]}
    years, days = (
        timed(frame.assign(time=frame.time * k), asked, outcome={"horizon": HORIZON * k}).curves
        for k in (1, 365)
    )
    assert days[["estimate", "upper"]].to_numpy() == pytest.approx(
        365 * years[["estimate", "upper"]].to_numpy(), rel=1e-3
    )
