"""Competing risks, hazard ratios, medians and rates."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize_scalar
from sklearn.dummy import DummyClassifier, DummyRegressor

from halengine import InputError, analyze
from tests.estimation.studies import aalen_johansen, timed, timed_world
from tests.point.studies import LINEAR, codes, linear_world, run
from validation.questions import WORLDS, followed

COMPETING, CRUDE = {"competing": 2}, {"estimator": "unadjusted"}


def in_arms(results, measure):
    """The first analysis's figures, causes by arms."""
    table = results.tables["causes"]
    return table.estimate[(table.measure == measure) & table.arm.notna()][:4].to_numpy().reshape(2, 2)


@pytest.mark.parametrize("seed", range(3))
def test_with_no_covariates_the_risks_are_aalen_johansens(seed):
    frame = timed_world(300, seed, competing=True).assign(w=np.random.default_rng(seed).uniform(1, 3, 300))
    results = timed(frame, outcome=COMPETING, covariates=[], weights="w")
    plain = np.array(
        [[aalen_johansen(rows, cause, rows.w) for _, rows in frame.groupby("a")] for cause in (1, 2)]
    )
    assert in_arms(results, "risk") == pytest.approx(plain[..., 0])
    assert in_arms(results, "time_lost") == pytest.approx(plain[..., 1])


def test_the_influence_curve_of_a_causes_risk_is_its_derivative():
    frame = timed_world(200, competing=True)
    influence = timed(frame, CRUDE, outcome=COMPETING).rows("influence").to_numpy()[:, 0]

    def difference(weights):
        return np.diff([aalen_johansen(frame[frame.a == a], 1, weights[frame.a == a])[0] for a in (0, 1)])[0]

    for row in range(0, 200, 25):
        slope = (difference(1 + 1e-6 * (np.arange(200) == row)) - difference(np.ones(200))) / 1e-6
        assert influence[row] == pytest.approx(200 * slope, abs=1e-4)


def test_adjusted_risks_and_survival_add_up_to_one():
    results = timed(timed_world(competing=True), {"name": "own", "estimand": "rmst"}, outcome=COMPETING)
    curves = results.curves.query("analysis == 'own' and estimand != 'rmst'")
    assert curves.groupby(["contrast", "x"]).estimate.sum().to_numpy() == pytest.approx(1)
    assert results.estimates.estimate[0] == pytest.approx(np.diff(in_arms(results, "time_lost")[0])[0])


@pytest.mark.parametrize("spoiled", [["outcome"], ["propensity", "missingness"]])
def test_a_causes_risk_holds_if_one_side_is_spoiled(spoiled):
    randomised = timed_world(400_000, 1, True, confounding=0)
    truth = np.diff([aalen_johansen(rows, 1)[0] for _, rows in randomised.groupby("a")])[0]
    learners = LINEAR | dict.fromkeys(spoiled, DummyClassifier())
    rows = timed(timed_world(6000, competing=True), {"at": 5}, outcome=COMPETING, learners=learners).estimates
    assert abs(rows.estimate[0] - truth) < 3 * rows.std_error[0] < abs(rows.estimate[1] - truth)


def test_published_risks_of_competing_events(reference_data):
    pbc, mgus = (pd.read_csv(reference_data / "competing" / f"{name}.csv") for name in ("pbc_trial", "mgus2"))
    liver = timed(
        pbc.assign(a=pbc.trt - 1), CRUDE, outcome={"event": 2, "competing": 1, "horizon": 1826}, covariates=[]
    )
    frame = mgus.assign(a=mgus.sex == "M", time=mgus.etime, status=mgus.event)
    blood = timed(frame, outcome=COMPETING | {"horizon": 120}, covariates=[])
    means = pd.concat([results.tables["arm_means"][:2] for results in (liver, blood)])
    assert means.estimate.tolist() == pytest.approx([0.284401, 0.282267, 0.073886, 0.055310], abs=1e-6)
    assert means.std_error.tolist() == pytest.approx([0.036988, 0.037191, 0.010770, 0.008644], rel=0.005)


def test_coxs_ratio_beside_a_plain_version():
    frame = timed_world(300)

    def loss(log_ratio):
        total, risk = 0.0, np.exp(log_ratio * frame.a)
        for time in range(1, 6):
            died = risk[(frame.time == time) & (frame.status == 1)]
            left = risk[frame.time >= time].sum() - np.arange(len(died)) / len(died) * died.sum()
            total += np.log(left).sum() - np.log(died).sum()
        return total

    best = minimize_scalar(loss).x
    curvature = (loss(best + 1e-3) - 2 * loss(best) + loss(best - 1e-3)) / 1e-6
    row = timed(frame, CRUDE | {"estimand": "hazard_ratio"}).estimates.iloc[0]
    assert (np.log(row.estimate), row.std_error) == pytest.approx((best, curvature**-0.5), rel=1e-4)


def weibull_trial(n, shape=1.0, ratio=0.6):
    rng = np.random.default_rng(3)
    a, leaves = rng.integers(2, size=n), rng.exponential(12, n)
    event = 3 * (rng.exponential(size=n) / ratio**a) ** (1 / shape**a)
    return pd.DataFrame({"a": a, "time": np.minimum(event, leaves), "status": (event <= leaves) * 1})


def test_under_proportional_hazards_the_marginal_ratio_is_coxs():
    results = timed(weibull_trial(1200), {"estimand": "hazard_ratio"}, covariates=[])
    marginal, cox = results.estimates.itertuples()
    assert marginal.estimate == pytest.approx(cox.estimate, rel=0.02)
    assert marginal.std_error == pytest.approx(cox.std_error, rel=0.03)
    assert abs(np.log(marginal.estimate / 0.6)) < 3 * marginal.std_error
    assert "hazards_not_proportional" not in codes(results)


def test_crossing_hazards_are_called_so():
    results = timed(weibull_trial(400, shape=2), {"estimand": "hazard_ratio"}, covariates=[])
    assert "the ratio rises" in results.findings.query("code == 'hazards_not_proportional'").message.item()


def test_without_censoring_a_median_is_the_samples_and_its_error_is_theorys():
    frame = weibull_trial(600).assign(status=1)
    means = timed(frame, CRUDE | {"estimand": "median"}, outcome={"horizon": 6}, covariates=[]).tables[
        "arm_means"
    ]
    assert means.estimate.tolist() == pytest.approx(frame.groupby("a").time.median().tolist())
    rates = 1 / 12 + np.array([1, 0.6]) / 3
    assert means.std_error.to_numpy() == pytest.approx(1 / rates / np.sqrt(300), rel=0.35)
    assert ((means.upper - means.lower) / means.std_error).to_numpy() == pytest.approx(3.92, rel=0.2)


def test_a_median_that_is_not_reached_is_no_number():
    results = timed(weibull_trial(400), {"estimand": "median"}, outcome={"horizon": 2.6}, covariates=[])
    assert results.tables["arm_means"].estimate[:2].isna().tolist() == [False, True]
    assert np.isnan(results.estimates.estimate[0])
    assert "median_not_reached" in codes(results)
    with pytest.raises(InputError, match="no median"):
        timed(timed_world(competing=True), {"estimand": "median"}, outcome=COMPETING)


def test_published_ratios_and_medians(reference_data):
    frame = pd.read_csv(reference_data / "gbsg_rotterdam" / "gbsg_rotterdam.csv")
    frame = frame.assign(a=frame.hormon, time=frame.rfs_days, status=frame.rfs_event)
    asked = [CRUDE | {"estimand": name} for name in ("hazard_ratio", "median")]
    results = timed(frame.query("trial == 1"), *asked, outcome={"horizon": 2500}, covariates=[])
    assert results.estimates.loc[0, ["estimate", "lower", "upper"]].tolist() == pytest.approx(
        [0.69, 0.54, 0.89], abs=0.005
    )
    assert results.tables["arm_means"].estimate[2:].tolist() == [1528, 2018]
    alike = frame.query("nodes > 0 and grade > 1")
    data = {"gbsg": alike.query("trial == 1 and a == 1"), "rotterdam": alike.query("trial == 0")}
    keys = {
        "covariates": ["age", "meno", "size_cat", "grade", "nodes", "pgr", "er"],
        "learners": {},
        "folds": 10,
    }
    row = timed(data, outcome={"horizon": 1826}, trial="gbsg", design="single_arm", **keys).estimates.iloc[0]
    assert row.estimate == pytest.approx(-0.114, abs=0.5 * row.std_error)


def test_the_tipping_point_for_censoring_takes_the_interval_to_zero():
    results = timed(timed_world(1000), {"at": 5})
    table, tipping = results.tables["missing_outcomes"], results.tables["sensitivity"].tipping_point[0]
    ended = results.tables["follow_up"][:2][::-1]
    assert table.missing_share.to_numpy() == pytest.approx(ended.censored / ended.n, abs=0.03)
    assert table.shift_to_tip[0] * table.missing_share[0] == pytest.approx(-tipping)


def attacks(n=4000):
    """The rate ratio is 0.6 at every x. Counts are overdispersed, and the treated are followed for longer."""
    frame, rng = linear_world(n, confounding=1.5), np.random.default_rng(2)
    years = rng.uniform(0.5, 1.5, n) + 0.5 * frame.a
    counts = rng.poisson(years * (1 + 0.7 * frame.x) * 0.6**frame.a * rng.gamma(1, 1, n))
    return frame.assign(years=years, y=counts), {
        "outcome": {"column": "y", "type": "count", "exposure": "years"}
    }


def test_a_crude_rate_has_the_error_of_a_ratio_estimator():
    frame, keys = attacks(500)
    means = run(frame, CRUDE, **keys).tables["arm_means"]
    for (_, rows), found in zip(frame.groupby("a"), means.itertuples(), strict=True):
        rate = rows.y.sum() / rows.years.sum()
        error = np.sqrt(((rows.y - rate * rows.years) ** 2).sum()) / rows.years.sum()
        assert (found.estimate, found.std_error) == pytest.approx((rate, error), rel=0.002)


@pytest.mark.parametrize("spoiled", [{"outcome": DummyRegressor()}, {"propensity": DummyClassifier()}])
def test_a_rate_ratio_holds_if_one_side_is_spoiled(spoiled):
    frame, keys = attacks(10_000)
    rows = run(frame, {"estimand": "rate_ratio"}, **keys, learners=LINEAR | spoiled, folds=3).estimates
    assert abs(np.log(rows.estimate[0] / 0.6)) < 3 * rows.std_error[0] < abs(np.log(rows.estimate[1] / 0.6))


@pytest.mark.parametrize("seed", range(3))
def test_a_curve_ends_at_the_standard_error_of_its_arm(seed):
    frame, keys = followed(*WORLDS["hard"].draw(seed))
    results = analyze(frame, **keys, learners={"outcome": "glm", "propensity": "glm", "missingness": "glm"})
    ends = results.curves.query("estimator == 'cv_tmle' and group == 'event' and x == x.max()")
    arms = results.tables["arm_means"].query("analysis == 'ate_cv_tmle'")
    np.testing.assert_allclose(ends["std_error"], arms["std_error"], rtol=1e-6)


def test_a_rate_s_floor_is_the_variance_that_its_counts_truly_have():
    """The sick have large, variable counts and are seldom controls, and there are too few for a band."""
    ratios = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        illness = rng.uniform(0, 1, 300)
        chance, mean = 1 / (1 + np.exp(0.5 - 2.5 * illness)), np.exp(3 * illness)
        data = pd.DataFrame({"illness": illness, "a": 1 * (rng.random(300) < chance)})
        data["y"] = rng.negative_binomial(2, 2 / (2 + mean))
        keys = {"treatment": "a", "outcome": {"column": "y", "type": "count"}, "covariates": ["illness"]}
        found = analyze(data, **keys, learners={"outcome": "glm", "propensity": "glm"}, folds=3, repeats=1)
        true = np.sqrt(np.mean((mean + mean**2 / 2) / (chance * (1 - chance))) / 300)
        ratios.append(found.estimates.iloc[0][["std_error", "plain_std_error"]].to_numpy(float) / true)
    floored, plain = np.quantile(ratios, 0.25, axis=0)
    assert plain < 0.8 < floored < 1.1
