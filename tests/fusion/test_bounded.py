import numpy as np
import pytest

from halengine import InputError
from tests.fusion.studies import bounded, codes, run, study
from validation.fusion_designs import DESIGNS

SHOWN = ["estimate", "std_error", "lower", "upper", "p_value"]


@pytest.mark.parametrize(
    ("design", "estimand"), [("standard", "ate"), ("binary", "odds_ratio"), ("risk", "rmst")]
)
def test_a_vast_bound_gives_the_protected_result(design, estimand):
    estimates = run(*study(design), {"estimand": estimand}, bounded(1e9, estimand=estimand)).estimates
    np.testing.assert_allclose(estimates.loc[1, SHOWN].astype(float), estimates.loc[0, SHOWN].astype(float))


def test_the_estimate_is_the_stated_mix_and_the_grid_holds_it():
    results = run(*study(), {}, bounded(0.125))
    protected, fused = results.tables["fusion"].itertuples()
    external, weight = results.tables["external_bias"].estimate[0], fused.external_weight
    assert fused.estimate == pytest.approx((1 - weight) * protected.estimate + weight * external)
    assert fused.width_ratio < 0.85
    grid = results.tables["bias_bounds"]
    assert grid.query("declared").lower.tolist() == [fused.lower]
    assert (grid.upper - grid.lower).is_monotonic_increasing


def test_the_conclusion_tips_where_it_says():
    data, keys = study(scenario="2 SE", effect=lambda W: 0.1 + 0 * W.W1, seed=1)
    tipping = run(data, keys, bounded(0)).tables["fusion"].tipping_bound[0]
    assert 0 < tipping < np.inf
    lower = run(data, keys, bounded(0.98 * tipping), bounded(1.02 * tipping)).estimates.lower
    assert lower[0] > 0 > lower[1]


@pytest.mark.parametrize("design", ["standard", "controls only", "binary", "clinic", "risk", "rmst"])
def test_the_estimated_bias_is_the_true_one(design):
    data, keys = study(design, "large", trial_rows=2000, external_rows=3000)
    results = run(data, keys, bounded(0, estimand="rmst" if design == "rmst" else "ate"))
    (row,) = results.tables["external_bias"].itertuples()
    truth = DESIGNS[design].true_bias("large")
    assert abs(row.bias - truth) < 3 * row.bias_std_error < abs(truth)
    assert "bias_beyond_bound" in codes(results)
    assert not results.estimates.supported[0]


def test_standardising_agrees_with_a_plain_stratified_mean():
    data, keys = study(external_rows=4000)
    data = {name: rows.assign(high=rows.W1 > 0) for name, rows in data.items()}
    (row,) = run(data, keys, covariates=["high"]).tables["external_bias"].itertuples()
    cells = data["external"].groupby(["high", "A"]).Y
    shares, effects = data["trial"].high.value_counts(normalize=True), cells.mean().unstack().diff(axis=1)[1]
    variance = (shares**2 * (cells.sem() ** 2).groupby("high").sum()).sum()
    variance += data["trial"].high.map(effects).var() / 300
    assert row.estimate == pytest.approx((shares * effects).sum(), abs=0.005)
    assert (row.upper - row.estimate) / 1.96 == pytest.approx(np.sqrt(variance), rel=0.05)


def test_trial_patients_with_no_counterparts_leave_it_unsupported():
    data, keys = study(external_rows=1500)
    results = run(data | {"external": data["external"].query("W1 > 0")}, keys, {}, bounded(0.1))
    assert results.estimates.supported[:2].tolist() == [True, False]
    assert "external_overlap" in codes(results)


@pytest.mark.parametrize(
    ("analysis", "message"),
    [
        ({"borrowing": "bounded"}, "needs `bias_bound`"),
        (bounded(-1), "bias_bound"),
        (bounded(0.1, estimand="att"), "`borrowing` from protected"),
        (bounded(0.1, by="W1"), "'by'"),
        (bounded(0.1, interval="sequential"), "interval"),
        (bounded(0.1, causal_gap=[0, 1]), "causal_gap"),
    ],
)
def test_what_it_cannot_do_is_refused(analysis, message):
    with pytest.raises(InputError, match=message):
        run(*study(), analysis)
