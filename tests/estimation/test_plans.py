"""A plan as a whole: strata, margins, multiplicity, negative controls, thin outcomes and refusals."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import halengine
from halengine import InputError
from halengine.cohort.build import build_cohort
from halengine.estimation.catalogue import choices
from halengine.estimation.resolve import resolve_analyses
from halengine.inference.multiplicity import holm, in_order, sidak
from halengine.spec.study import Study
from tests.estimation.studies import timed, timed_world
from tests.point.studies import LINEAR, codes, linear_world, run

CRUDE = {"estimator": "unadjusted"}


def blocked_trial(sites=30, seed=0):
    rng, n = np.random.default_rng(seed), 8 * sites
    site, x, a = np.arange(n) // 8, rng.normal(size=n), np.arange(n) % 2
    frame = pd.DataFrame(
        {"site": site, "x": x, "a": a, "y": rng.normal(size=sites)[site] + x + a + rng.normal(size=n)}
    )
    return frame, {"treatment": {"column": "a", "strata": "site"}, "covariates": ["x"]}


def test_with_many_small_strata_the_error_is_ancovas():
    ratios = []
    for seed in range(5):
        frame, keys = blocked_trial(seed=seed)
        X = np.column_stack([frame.a, frame.x, np.eye(30)[frame.site]])
        coefficients, squares, *_ = np.linalg.lstsq(X, frame.y)
        error = np.sqrt(squares[0] / (240 - 32) * np.linalg.inv(X.T @ X)[0, 0])
        row = run(frame, **keys).estimates.iloc[0]
        assert row.estimate == pytest.approx(coefficients[0], abs=0.3 * error)
        ratios.append(row.std_error / error)
    assert np.mean(ratios) == pytest.approx(1, abs=0.03)


def test_strata_leave_a_crude_estimate_alone_and_correct_its_error(reference_data):
    frame = pd.read_csv(reference_data / "actg175" / "actg175.csv").query("arms < 2")
    keys = {
        "treatment": {"column": "arms", "strata": "strat"},
        "covariates": ["cd40", "cd80", "age", "wtkg", "karnof"],
    }
    adjusted, crude = run(frame, outcome="cd420", **keys).estimates.itertuples()
    assert (crude.estimate, crude.std_error) == pytest.approx((67.0333, 8.6552), rel=0.002)
    assert (adjusted.estimate, adjusted.std_error) == pytest.approx((70.15, 7.15), rel=0.02)
    outcome = {"time": "days", "status": "cens", "horizon": 1150}
    rows = timed(frame, {"estimand": "hazard_ratio"}, outcome=outcome, **keys).estimates
    assert np.log(rows.estimate).tolist() == pytest.approx([-0.7089, -0.7035], abs=0.03)
    assert rows.std_error.tolist() == pytest.approx([0.1199, 0.1235], rel=0.03)


def test_non_inferiority_is_the_interval_clearing_the_margin():
    frame = linear_world().assign(y=lambda rows: rows.y - rows.a)
    plain = run(frame).estimates.iloc[0]
    near = [{"margin": plain.upper + gap, "better": "lower"} for gap in (0.001, -0.001)]
    near += [{"margin": plain.lower + gap, "better": "higher"} for gap in (-0.001, 0.001)]
    assert run(frame, *near).estimates.non_inferior[:4].tolist() == [True, False, True, False]
    rows = run(frame, *near[::2], testing="holm").estimates
    assert rows.p_adjusted[:2].to_numpy() == pytest.approx(0.1, abs=0.005)
    assert not rows.non_inferior[:2].any()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"margin": -0.1, "better": "lower"}, "lie above 0"),
        ({"margin": 1.2, "better": "higher", "estimand": "risk_ratio"}, "between 0 and 1"),
        ({"margin": -0.2, "better": "higher", "estimand": "risk_ratio"}, "between 0 and 1"),
        ({"margin": 0.1}, "both `margin` and `better`"),
    ],
)
def test_a_margin_on_the_wrong_side_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        run(linear_world(binary=True), keys)


def test_adjusted_p_values_by_hand():
    assert holm(np.array([0.04, 0.01, 0.03])) == pytest.approx([0.06, 0.03, 0.06])
    assert in_order([np.array([0.01]), np.array([0.2, 0.001]), np.array([0.03])]) == pytest.approx(
        [0.01, 0.2, 0.01, 0.2]
    )


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=8).map(np.array))
def test_an_adjusted_p_value_lies_between_its_own_and_bonferronis(p_values):
    for adjusted in (holm(p_values), sidak(p_values)):
        assert (p_values - 1e-12 <= adjusted).all()
        assert (adjusted <= len(p_values) * p_values + 1e-12).all()


def test_a_negative_control_is_judged_on_the_primarys_scale():
    frame = linear_world(6000, binary=True)
    frame["sham"] = np.random.default_rng(1).random(6000) < 0.01 * 2.2**frame.a
    results = run(frame, {"estimand": "risk_ratio"}, negative_control={"column": "sham", "margin": 1.25})
    assert results.tables["negative_controls"].estimate.item() == pytest.approx(2.2, rel=0.35)
    assert "negative_control_bias" in codes(results)
    with pytest.raises(InputError, match="`margin` above 1"):
        run(frame, {"estimand": "risk_ratio"}, negative_control={"column": "sham", "margin": 0.05})


def test_many_negative_controls_get_one_verdict_that_allows_for_their_number():
    noise = (
        pd.DataFrame(np.random.default_rng(0).normal(size=(200, 13)))
        .add_prefix("n")
        .assign(a=np.arange(200) % 2)
    )
    # One control lies 2.3 standard errors from zero, as one in a dozen often does by chance.
    noise["n0"] += 2.3 * 2 / np.sqrt(200) * noise.a - noise.groupby("a").n0.transform("mean")
    keys = {
        "treatment": {"column": "a", "probability": 0.5},
        "outcome": "n12",
        "negative_control": list(noise)[:12],
    }
    results = halengine.analyze(noise, **keys, learners=LINEAR, repeats=1, folds=2)
    table = results.tables["negative_controls"]
    assert table.p_value.min() < 0.05 < table.p_adjusted.min()
    assert table.p_adjusted.to_numpy() == pytest.approx(1 - (1 - table.p_value) ** 12)
    assert results.findings.code.str.startswith("negative_control").sum() == 1
    assert "negative_control_bias" not in codes(results)


@pytest.mark.parametrize("events", [1, 4, 200])
def test_an_outcomes_numbers_do_not_depend_on_the_others(events):
    frame = linear_world().assign(other=lambda rows: (rows.index < events) * 1)
    alone, both = (
        run(frame, repeats=2).estimates.iloc[0],
        run(frame, outcome=["other", "y"], repeats=2).estimates,
    )
    assert both.loc[1, ["estimate", "std_error"]].tolist() == [alone.estimate, alone.std_error]
    assert both.supported[0] == (events > 1) == np.isfinite(both.estimate[0])


@pytest.mark.parametrize("estimator", ["unadjusted", "cv_tmle"])
def test_a_subgroup_that_is_one_cluster_has_no_interval(estimator):
    frame = linear_world().assign(site=lambda rows: np.where(rows.z == 1, -1, rows.index // 10))
    rows = run(frame, {"estimator": estimator, "by": "z"}, cluster="site").estimates[:2]
    assert rows.lower.notna().tolist() == rows.supported.tolist() == [True, False]


def test_the_monte_carlo_error_is_the_spread_over_seeds():
    frame = linear_world(150)
    rows = pd.DataFrame(run(frame, repeats=3, seed=seed, folds=2).estimates.iloc[0] for seed in range(20))
    assert np.sqrt((rows.mc_error**2).mean()) == pytest.approx(rows.estimate.std(), rel=0.35)


def test_the_parts_of_the_variance_add_up():
    results = run(linear_world(100, binary=True), repeats=2)
    row, parts = results.estimates.iloc[0], results.tables["variance"].query("analysis == 'ate_cv_tmle'")
    assert set(parts.part) == {"influence_curve", "floor", "splits", "few_events"}
    assert (parts.variance.sum(), parts.variance.iloc[0]) == pytest.approx(
        (row.std_error**2, row.plain_std_error**2)
    )


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize("is_trial", [False, True])
def test_every_choice_that_a_refusal_offers_is_accepted(is_timed, is_trial):
    frame = timed_world().assign(y=np.arange(600) % 3 == 0)
    outcome = {"time": "time", "status": "status", "event": 1, "horizon": 5} if is_timed else "y"
    keys = {
        "treatment": "a",
        "outcome": outcome,
        "covariates": ["x", "z"],
        "trial": "data" if is_trial else None,
    }
    cohort, followed = build_cohort(Study.parse(keys), {"data": frame}), 0

    def offers(analysis):
        try:
            resolve_analyses(Study.parse(keys | {"analyses": [analysis]}), cohort)
        except InputError as error:
            return re.findall(r"`(\w+)` from (\w+(?:, (?!or )\w+)*)", str(error)), "is not available" in str(
                error
            )
        return [], False

    for estimand, estimator, population in product(
        choices("estimand"), choices("estimator"), ["all", "overlap"]
    ):
        asked = {"estimand": estimand, "estimator": estimator, "population": population}
        for axis, names in offers(asked)[0]:
            followed += 1
            assert not offers(asked | {axis: names.split(", ")[-1]})[1], (asked, axis, names)
    assert followed > 20


def test_the_manifest_gives_the_rows_of_fits_and_not_whom_an_effect_is_about():
    steps = run(linear_world(), {"population": "treated"}).manifest["steps"]
    assert {step.get("population") for step in steps} == {None, "primary"}
