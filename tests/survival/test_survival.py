import numpy as np
import pandas as pd
import pytest

import halengine
from halengine import InputError
from validation.harness import answers
from validation.survival import DESIGNS

LINEAR = {"outcome": "linear", "propensity": "linear", "missingness": "linear"}


def analyze(frame, horizon, estimands=("ate",), event=1, **keys):
    outcome = {"time": "time", "status": "status", "event": event, "horizon": horizon}
    keys = {"treatment": "A", "analyses": [{"name": name, "estimand": name} for name in estimands]} | keys
    return halengine.analyze(frame, outcome=outcome, **keys)


def skewed_times(n, seed=0, censored=False, days=False):
    rng = np.random.default_rng(seed)
    arm = rng.integers(2, size=n)
    event = np.exp(4 + 0.5 * arm + 1.3 * rng.normal(size=n))
    censoring = rng.exponential(400 - 200 * arm) if censored else np.full(n, np.inf)
    if days:
        event, censoring = np.floor(event / 7) * 7, np.floor(censoring / 7) * 7
    return pd.DataFrame({"A": arm, "time": np.minimum(event, censoring), "status": (event <= censoring) * 1})


def product_limit(rows, horizon):
    """Kaplan-Meier at the horizon, Greenwood's error, and the area under the curve."""
    survival, greenwood, area, last = 1.0, 0.0, 0.0, 0.0
    for time, events in rows[(rows.status == 1) & (rows.time <= horizon)].groupby("time").size().items():
        at_risk = (rows.time >= time).sum()
        area, last = area + survival * (time - last), time
        survival *= 1 - events / at_risk
        greenwood += events / (at_risk * (at_risk - events))
    return survival, survival * np.sqrt(greenwood), area + survival * (horizon - last)


def means(results, analysis):
    return results.tables["arm_means"].query("analysis == @analysis")


@pytest.mark.parametrize("n", [60, 5000])
def test_without_censoring_or_covariates_the_answers_are_the_sample_values(n):
    frame = skewed_times(n)
    results = analyze(frame, 200, ["ate", "rmst"])
    for name, plain in {"ate": frame.time <= 200, "rmst": frame.time.clip(upper=200)}.items():
        for analysis in (name, f"{name}_unadjusted"):
            found = means(results, analysis)
            assert (
                abs(found.estimate - plain.groupby(frame.A).mean().to_numpy()) < 0.02 * found.std_error
            ).all()
    found = means(results, "rmst").std_error
    np.testing.assert_allclose(found, frame.time.clip(upper=200).groupby(frame.A).sem(), rtol=0.1)


@pytest.mark.parametrize(
    ("n", "days", "tolerance"), [(200, False, 1e-9), (3000, True, 1e-9), (3000, False, 0.02)]
)
def test_the_unadjusted_answer_is_kaplan_meier(n, days, tolerance):
    """Exactly so, ties included, until there are enough event times for neighbours to be grouped."""
    frame = skewed_times(n, censored=True, days=days)
    analyses = [{"name": name, "estimand": name, "estimator": "unadjusted"} for name in ("ate", "rmst")]
    results = analyze(frame, 196, analyses=analyses)
    survival, error, area = np.transpose([product_limit(rows, 196) for _, rows in frame.groupby("A")])
    risks, rmst = means(results, "ate"), means(results, "rmst")
    assert (abs(risks.estimate - (1 - survival)) < tolerance * error).all()
    assert (abs(rmst.estimate - area) < tolerance * rmst.std_error).all()
    np.testing.assert_allclose(
        results.curves.query("analysis == 'ate' and x == 196").std_error, error, rtol=0.01
    )


@pytest.mark.parametrize("spoiled", [["outcome"], ["propensity", "missingness"]])
def test_either_the_event_hazard_or_the_weights_may_be_wrong(spoiled):
    rng, n = np.random.default_rng(1), 12_000
    W = rng.integers(2, size=n)
    arm = (rng.random(n) < 0.3 + 0.4 * W) * 1
    event, censoring = rng.exponential(np.exp(0.5 * arm - 1.5 * W)), rng.exponential(3 * np.exp(-1.5 * W))
    frame = pd.DataFrame(
        {"W": W, "A": arm, "time": np.minimum(event, censoring), "status": event <= censoring}
    )
    learners = LINEAR | dict.fromkeys(spoiled, "mean")
    results = analyze(frame, 0.8, event=True, covariates=["W"], learners=learners, folds=3)
    truth = 1 - np.exp(-0.8 * np.exp(1.5 * np.arange(2) - 0.5 * np.arange(2)[:, None])).mean(axis=1)
    adjusted, crude = means(results, "ate"), means(results, "ate_unadjusted")
    assert (abs(adjusted.estimate - truth) < 3 * adjusted.std_error).all()
    assert (abs(crude.estimate - truth) > 3 * crude.std_error).all()


@pytest.fixture(scope="module")
def crossing():
    frame, keys = DESIGNS["crossing hazards"].draw(1, 400)
    return frame, keys | {"learners": LINEAR, "folds": 3}


def test_curves_never_rise_and_end_at_the_reported_risk(crossing):
    results = halengine.analyze(crossing[0], **crossing[1])
    for _, curve in results.curves.groupby(["analysis", "contrast"]):
        assert curve.x.is_monotonic_increasing
        assert curve.estimate.is_monotonic_decreasing
        nested = curve[["band_lower", "lower", "estimate", "upper", "band_upper"]].to_numpy()
        assert (np.diff(nested, prepend=0, append=1) >= 0).all()
        assert (curve.upper > curve.lower).all()
    ends = results.curves.query("estimator == 'cv_tmle' and x == 600").estimate
    np.testing.assert_allclose(1 - ends, means(results, "ate_cv_tmle").estimate)
    assert results.tables["follow_up"].eval("events + censored + event_free_at_horizon == n").all()


def test_the_influence_curves_average_zero(crossing):
    for tables in answers(crossing[0], analyses=[{}, {"estimand": "rmst"}], **crossing[1]).values():
        influence = tables["row_influence"].to_numpy()
        assert abs(influence.mean()) < 1e-8 * influence.std()


def test_the_units_of_time_and_the_event_code_change_nothing(crossing):
    frame, keys = crossing[0], {name: value for name, value in crossing[1].items() if name != "outcome"}
    days = analyze(frame, 600, ["ate", "rmst"], **keys).estimates
    recoded = frame.assign(time=frame.time / 365.25, status=1 - frame.status)
    years = analyze(recoded, 600 / 365.25, ["ate", "rmst"], event=0, **keys).estimates
    scale = np.where(days.estimand == "rmst", 365.25, 1)[:, None]
    figures = ["estimate", "std_error"]
    np.testing.assert_allclose(years[figures] * scale, days[figures], rtol=1e-6)


def test_weights_and_clusters_reach_the_errors():
    frame = skewed_times(300, censored=True).assign(person=range(300))
    plain = analyze(frame, 150, ["rmst"]).estimates.iloc[0]
    repeated = analyze(frame.loc[frame.index.repeat(5)], 150, ["rmst"], cluster="person").estimates.iloc[0]
    padded = pd.concat([frame.assign(w=1000.0), skewed_times(300, seed=1).assign(w=1.0)])
    weighted = analyze(padded, 150, ["rmst"], weights="w").estimates.iloc[0]
    for other in (repeated, weighted):
        assert other.estimate == pytest.approx(plain.estimate, abs=0.1 * plain.std_error)
        assert other.std_error == pytest.approx(plain.std_error, rel=0.03)


def test_three_arms_give_two_contrasts_and_three_curves():
    frame = skewed_times(600, censored=True)
    frame["A"] = np.where(frame.A == 0, "placebo", np.where(frame.index % 2, "low", "high"))
    treatment = {"column": "A", "treated": ["low", "high"], "control": "placebo"}
    results = analyze(frame, 150, treatment=treatment, analyses=[{"estimand": "risk_ratio", "at": [30, 90]}])
    ratios = results.estimates.query("estimator == 'cv_tmle'")
    assert list(ratios.contrast) == ["low vs placebo", "high vs placebo"]
    assert (ratios.estimate < 1).all()
    assert list(results.curves.x) == [30, 90, 150] * 6


def test_an_arm_without_events_has_a_difference_but_no_ratio():
    frame = skewed_times(120)
    frame.loc[frame.A == 1, ["time", "status"]] = 300, 0
    results = analyze(frame, 100, ["ate", "risk_ratio", "rmst"])
    assert list(results.estimates.supported[:2]) == [True, False]
    assert means(results, "ate").upper.iloc[1] == pytest.approx(3 / frame.A.sum(), rel=0.1)
    assert means(results, "rmst").lower.iloc[1] < 99
    assert {"few_events", "undefined_ratio"} <= set(results.findings.code)


def test_a_group_that_is_never_followed_to_the_horizon_is_unsupported():
    frame = skewed_times(800).assign(late=np.arange(800) % 3 == 0)
    frame.loc[frame.late & (frame.time > 40), ["time", "status"]] = 40, 0
    results = analyze(frame, 200, covariates=["late"], folds=3)
    assert not results.estimates.supported[0]
    assert "no_follow_up" in set(results.findings.code)


@pytest.mark.parametrize(
    ("change", "horizon", "keys", "message"),
    [
        ({"status": lambda rows: rows.status.mask(rows.index < 5, 2)}, 100, {}, "third status"),
        ({"time": lambda rows: rows.time - 5}, 100, {}, "negative"),
        ({}, 1e6, {}, "`horizon` of 'time', 1e.06, is beyond follow-up"),
        (
            {"time": lambda rows: rows.time.clip(upper=np.where(rows.A, 75.5, 500))},
            100,
            {},
            "A = 1.*at most 75,",
        ),
        ({}, 0.001, {}, "before any event"),
        ({}, 100, {"analyses": [{"at": [50, 120]}]}, "120, past the horizon"),
        ({}, 100, {"analyses": [{"estimator": "trial_only"}]}, "`trial`"),
    ],
)
def test_refusals(change, horizon, keys, message):
    with pytest.raises(InputError, match=message):
        analyze(skewed_times(300, censored=True).assign(**change), horizon, **keys)
