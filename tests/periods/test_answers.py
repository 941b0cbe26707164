"""The estimates against the truth, the point-treatment engine and plain versions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn.linear_model import LinearRegression, LogisticRegression

from halengine import analyze
from tests.periods.studies import DIED, LINEAR, PERIODS, main, run, world
from validation.period_designs import DESIGNS

MANY = 8000
ENFORCED = 60_000
COMPETING = DIED | {"competing": 2}
SCORE = {"column": "score", "horizon": PERIODS}


@cache
def enforced(regime, **changes):
    return world(ENFORCED, seed=1, enforce=regime, **changes)


def risks(regime, cause=1, **changes):
    """The true risk by the end of each period."""
    rows = enforced(regime, **changes)
    return (rows["status"] == cause).groupby(rows["month"]).sum().cumsum().to_numpy() / ENFORCED


@cache
def always(arm):
    return lambda t, natural, previous, marker: arm


def assert_near(rows, truth):
    errors = (rows["estimate"].to_numpy() - truth) / rows["std_error"].to_numpy()
    assert np.abs(errors).max() < 3.3, errors


@pytest.fixture(scope="module")
def many():
    return world(MANY)


@pytest.fixture(scope="module")
def per_protocol(many):
    return run(many)


def test_sustained_curves_find_the_truth_and_the_naive_analysis_does_not(per_protocol):
    curves, truth = main(per_protocol, "curves"), [risks(always(arm)) for arm in (0, 1)]
    assert_near(curves[curves["estimand"] == "survival"], 1 - np.concatenate(truth))
    assert_near(curves[curves["estimand"] == "ate"], truth[1] - truth[0])
    naive = per_protocol.tables["arm_means"].query("analysis == 'ate_unadjusted' and arm == '0'").iloc[0]
    assert naive["upper"] < truth[0][-1] - 0.02


def test_a_null_on_which_the_naive_analysis_fails():
    design = DESIGNS["randomised null"]
    data, oracle = design.draw(6000, 0)
    results = analyze(data, **design.settings(), folds=3, repeats=1, analyses=[{"at": [design.periods]}])
    adjusted, _, naive = (row for _, row in results.estimates.iterrows())
    assert naive["upper"] < 0
    assert adjusted["lower"] < 0 < adjusted["upper"]
    assert abs(adjusted["estimate"] - oracle) < 0.5 * adjusted["std_error"]


def test_the_intention_to_treat_effect_stands_beside_it(per_protocol):
    truth = [risks(lambda t, natural, *_, arm=arm: natural if t else arm)[-1] for arm in (0, 1)]
    assert_near(per_protocol.tables["arm_means"].query("analysis == 'ate_cv_tmle_initial'"), truth)


def test_weights_restore_balance_in_each_period(per_protocol):
    balance = main(per_protocol, "period_balance").query("arm == '1' and leaving == 'treatment'")
    assert balance["period"].tolist() == [1, 2, 3]
    assert balance["smd_before"].abs().min() > 0.05
    assert balance["smd_after"].abs().max() < 0.04


def test_grace_and_rules_find_the_truth(many):
    asked = {"estimand": "arm_means", "at": [PERIODS]}
    results = run(many, asked | {"grace": 2}, asked | {"rules": {"sick": "when_sick", "never": "never"}})
    rows = results.estimates.query("role != 'companion'")
    assert rows["contrast"].tolist() == ["0", "1", "never", "sick"]
    regimes = [always(0), lambda t, natural, *_: 1 if t else natural, always(0), lambda *own: own[3] > 0]
    assert_near(rows, [risks(regime)[-1] for regime in regimes])


def test_competing_risks_and_time_lost_find_the_truth():
    results = run(world(MANY, competing=0.05), {"estimand": "rmst", "estimator": "aipw"}, outcome=COMPETING)
    causes = main(results, "causes").dropna(subset="arm")
    for cause, name in enumerate(["event", "competing"], 1):
        truth = np.array([risks(always(arm), cause, competing=0.05) for arm in (0, 1)])
        assert_near(causes.query(f"cause == '{name}' and measure == 'risk'"), truth[:, -1])
        assert_near(causes.query(f"cause == '{name}' and measure == 'time_lost'"), truth[:, :-1].sum(axis=1))
    curves = main(results, "curves").query("estimand != 'ate'")
    np.testing.assert_allclose(curves.groupby(["contrast", "x"])["estimate"].sum(), 1)


def test_visits_with_dropout_and_missed_visits_find_the_truth():
    data = world(MANY, deaths=False)
    steady = data.groupby("id")["drug"].transform("first")
    truth = [enforced(always(arm), deaths=False).groupby("month")["score"].mean() for arm in (0, 1)]
    unmeasured = np.random.default_rng(0).random(len(data)) < expit(-2.5 + data["marker"] * steady)
    curves = main(run(data.assign(score=data["score"].mask(unmeasured)), outcome=SCORE), "curves")
    assert_near(curves[curves["estimand"] == "mean"], np.concatenate(truth))


def plain_ltmle(data, arm):
    """No cross-fitting, weights fitted in each period, and each regression on the targeted one after it."""
    wide = [own.set_index("id") for _, own in data.groupby("month")]
    weight, weights = pd.Series(1.0, wide[0].index), []
    for t, rows in enumerate(wide):
        rows = rows.loc[weight.index]
        X = rows[["age", "sex", "marker"]]
        chance = LogisticRegression(C=np.inf).fit(X, rows["drug"] == arm).predict_proba(X)[:, 1]
        weights.append((weight / chance)[rows["drug"] == arm])
        if t + 1 < len(wide):
            X = X[rows["status"] == 0].filter(weights[-1].index, axis=0)
            stays = X.index.isin(wide[t + 1].index)
            weight = (
                weights[-1][X.index] / LogisticRegression(C=np.inf).fit(X, stays).predict_proba(X)[:, 1]
            )[stays]
            weights.append(weight)

    def targeted(model, y, weight, rows):
        X = rows[["age", "sex", "marker"]]
        model.fit(X.loc[weight.index], y[weight.index])
        mean = model.predict_proba(X)[:, 1] if hasattr(model, "predict_proba") else model.predict(X)
        link = pd.Series(logit(np.clip(mean, 1e-5, 1 - 1e-5)), rows.index)
        shift = brentq(lambda s: weight @ (y - expit(link + s))[weight.index], -5, 5)
        return expit(link + shift)

    value = targeted(LogisticRegression(C=np.inf), wide[-1]["status"], weights.pop(), wide[-1])
    for rows in wide[-2::-1]:
        later = targeted(LinearRegression(), value, weights.pop(), rows)
        value = targeted(LinearRegression(), later.mask(rows["status"] == 1, 1.0), weights.pop(), rows)
    return value.mean()


def test_it_agrees_with_a_plain_version(many, per_protocol):
    means = main(per_protocol, "arm_means")
    plain = [plain_ltmle(many, arm) for arm in (0, 1)]
    assert (np.abs(means["estimate"] - plain) < 0.25 * means["std_error"]).all(), (means, plain)


@pytest.mark.parametrize(
    ("outcome", "plain", "learners"),
    [(DIED, "status", LINEAR), (SCORE, "score", LINEAR), (DIED, "status", {})],
    ids=["event", "measured", "hal"],
)
def test_one_period_gives_the_point_treatment_answer(outcome, plain, learners):
    data = world(periods=1).assign(
        weight=lambda rows: 1 + rows["id"] % 3, clinic=lambda rows: rows["id"] % 40
    )
    shared = {"learners": learners, "folds": 3, "repeats": None, "weights": "weight", "cluster": "clinic"}
    ours = run(data, outcome=outcome | {"horizon": 1}, **shared)
    point = analyze(
        data, id="id", treatment="drug", outcome=plain, covariates=["age", "sex", "marker"], **shared
    )
    figures = ["estimate", "std_error", "lower", "upper"]
    np.testing.assert_allclose(ours.estimates[figures], point.estimates[figures], rtol=1e-6)


def test_the_naive_analysis_is_kaplan_meier_censored_at_a_change_of_treatment():
    data = world()
    kept = data[data.groupby("id")["drug"].cummin() == 1].groupby("month")["status"]
    hazard, at_risk = kept.mean(), kept.size()
    survival = (1 - hazard).cumprod()
    greenwood = survival * np.sqrt((hazard / (1 - hazard) / at_risk).cumsum() * 400 / 399)
    results = run(data, {"estimator": "unadjusted"}, {"estimator": "unadjusted", "estimand": "rmst"})
    curve = main(results, "curves").query("estimand == 'survival' and contrast == '1'")
    np.testing.assert_allclose(curve["estimate"], survival)
    np.testing.assert_allclose(curve["plain_std_error"], greenwood)
    assert main(results, "periods").query("arm == '1'")["following"].tolist() == at_risk.tolist()
    assert results.tables["arm_means"]["estimate"].iloc[-1] == pytest.approx(1 + survival[:2].sum())


def test_subgroups_find_their_own_truth(many):
    data = many.assign(old=(many["age"] > 0) * 1)
    means = main(run(data, {"by": "old", "at": [PERIODS]}, covariates=["age", "sex", "old"]), "arm_means")
    worlds = [enforced(always(arm)).groupby("id").last() for arm in (0, 1)]
    assert_near(means, [own["status"][(own["age"] > 0) == old].mean() for old in (0, 1) for own in worlds])


def test_the_tipping_point_counts_those_who_would_drop_out():
    data = world(2000, deaths=False, enforce=lambda t, natural, previous, _: previous if t else natural)
    lost = (data["month"] > 1) & (data["id"] % 4 == 0) & (data["drug"] == 1)
    results = run(data[~lost], outcome=SCORE)
    tipping = main(results, "missing_outcomes").set_index("arm")
    assert tipping["missing_share"].tolist() == pytest.approx([0.25, 0], abs=0.03)
    moved = tipping.loc["1", "shift_to_tip"] * tipping.loc["1", "missing_share"]
    assert main(results)["upper"][0] + moved == pytest.approx(0, abs=1e-9)


def test_periods_that_the_data_cannot_carry_are_unsupported():
    def sick_must_stop(t, natural, previous, marker):
        return np.where(marker > -0.3, 0, previous) if t == 2 else previous if t else natural

    results = run(world(2000, enforce=sick_must_stop))
    assert main(results, "periods").query("arm == '1'")["supported"].tolist() == [True, True, False]
    assert not main(results)["supported"][0]
    curve = main(results, "curves").query("estimand == 'ate'")
    assert curve["supported"].tolist() == [True, True, False]
    assert "such as 2" in results.findings.query("code == 'no_followers'")["message"].iloc[0]
    assert main(run(world(2000, enforce=sick_must_stop), outcome=DIED | {"horizon": 2}))["supported"][0]


def test_the_stanford_transplants_show_no_benefit_from_waiting(reference_data):
    heart = pd.read_csv(reference_data / "heart" / "stanford_heart.csv")
    results = analyze(
        heart,
        id="id",
        period={"start": "start", "stop": "stop", "length": 30},
        treatment="transplant",
        outcome={"column": "event", "type": "time_to_event", "horizon": 180},
        covariates=["age", "year", "surgery"],
        analyses=[{"grace": 3, "at": [180]}],
    )
    assert main(results)["lower"][0] < 0 < main(results)["upper"][0]


def test_codes_adjust_as_columns_would():
    data, rng = world(1500), np.random.default_rng(0)
    first = data.groupby("id").first()
    codes = pd.DataFrame({"id": first.index[first["marker"] > 0], "code": "raised"})
    codes = pd.concat([codes, pd.DataFrame({"id": rng.choice(first.index, 300), "code": "other"})])
    flags = {name: data["id"].isin(own["id"]) * 1 for name, own in codes.groupby("code")}
    keys = {"learners": {}, "time_varying": []}
    coded = main(run(data, {"at": [PERIODS]}, **keys, covariates=[], codes=codes), "estimates").iloc[0]
    plain = main(
        run(data.assign(**flags), {"at": [PERIODS]}, **keys, covariates=list(flags)), "estimates"
    ).iloc[0]
    assert coded["estimate"] == pytest.approx(plain["estimate"], abs=0.05 * plain["std_error"])
