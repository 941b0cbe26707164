import numpy as np
import pandas as pd
import pytest

from halengine import InputError
from tests.fusion.studies import bounded, codes, run, study

EVERY_WAY = ({}, bounded(0.05), {"borrowing": "atmle"})


def fused(results):
    return results.estimates.query("estimator == 'fusion'")[["estimate", "std_error"]].to_numpy()


def test_units_change_nothing_but_the_units():
    data, keys = study()
    rescaled = {name: rows.assign(Y=1000 * rows.Y + 7, W2=rows.W2 / 50 - 3) for name, rows in data.items()}
    expected = 1000 * fused(run(data, keys, *EVERY_WAY))
    np.testing.assert_allclose(fused(run(rescaled, keys, {}, bounded(50), EVERY_WAY[2])), expected, rtol=2e-3)


def test_rows_of_negligible_weight_count_for_nothing():
    data, keys = study()
    padded = {
        name: pd.concat([rows.assign(w=scale), rows.assign(w=scale / 1e4, Y=rows.Y + 3 * rows.A)])
        for (name, rows), scale in zip(data.items(), (1.0, 500.0), strict=True)
    }
    expected, found = fused(run(data, keys, *EVERY_WAY)), fused(run(padded, keys, *EVERY_WAY, weights="w"))
    np.testing.assert_allclose(found[:, 0], expected[:, 0], atol=0.07)
    np.testing.assert_allclose(found[:, 1], expected[:, 1], rtol=0.12)


def test_repeating_each_patient_as_a_cluster_adds_no_precision():
    data, keys = study()
    repeated = {
        name: rows.assign(patient=rows.index).loc[rows.index.repeat(3)] for name, rows in data.items()
    }
    expected, found = (
        fused(run(data, keys, *EVERY_WAY)),
        fused(run(repeated, keys, *EVERY_WAY, cluster="patient")),
    )
    np.testing.assert_allclose(found[:, 1], expected[:, 1], rtol=0.12)


def test_outcomes_missing_at_random_leave_no_bias():
    def observed(W, a):
        return np.where((a == 1) & (W.W1 > 0), 0.3, 0.95)

    changes = {"trial_rows": 2000, "external_rows": 3000, "effect": lambda W: 2 * W.W1 * (W.W1 > 0)}
    estimates = fused(run(*study(observed=observed, **changes), *EVERY_WAY))
    truths = [0.5, 0.5, 0.5 + 0.6 / 6]
    assert (np.abs(estimates[:, 0] - truths) < 3 * estimates[:, 1]).all()
    assert (estimates[:, 1] < 0.07).all()


def test_each_source_is_judged_alone_so_a_shift_between_them_confounds_nothing():
    data, keys = study(external_rows=2000)
    first, second = data["external"][:1000], data["external"][1000:]
    mostly_treated = second[(second.A == 1) | (second.index % 4 == 0)].assign(Y=lambda rows: rows.Y + 10)
    sources = {"trial": data["trial"], "first": first, "second": mostly_treated}
    results = run(sources, keys, bounded(0), {"borrowing": "atmle"})
    assert results.tables["external_bias"].source.tolist() == ["first", "second"] * 2
    assert "bias_beyond_bound" not in codes(results)
    (estimate, error), (adaptive, adaptive_error) = fused(results)
    assert abs(estimate - 0.5) < 3 * error < 0.22
    assert abs(adaptive - 0.57) < 3 * adaptive_error


def test_several_arms_borrow_only_where_the_source_has_an_arm():
    data, keys = study(trial_rows=600)
    trial = data["trial"].assign(A=lambda rows: rows.A * (1 + rows.index % 2))
    keys["treatment"] = {"column": "A", "treated": [1, 2], "control": 0}
    sources = {"trial": trial, "external": data["external"].query("A == 1")}
    results = run(sources, keys, {}, bounded(0.02))
    protected, borrowed = fused(results).reshape(2, 2, 2)
    assert results.tables["external_bias"].contrast.unique().tolist() == ["1 vs 0"]
    assert borrowed[0, 1] < 0.95 * protected[0, 1]
    np.testing.assert_array_equal(borrowed[1], protected[1])
    rows = results.estimates[:4]
    assert ((rows.band_lower < rows.lower) & (rows.upper < rows.band_upper)).all()
    with pytest.raises(InputError, match="more than two arms"):
        run(sources, keys, {"borrowing": "atmle"})


@pytest.mark.parametrize(
    "spoil",
    [
        lambda rows: rows[:0],
        lambda rows: rows[:25],
        lambda rows: rows.assign(Y=1.0),
    ],
    ids=["empty", "tiny", "constant"],
)
def test_with_no_usable_external_rows_the_result_is_the_trials(spoil):
    data, keys = study()
    results = run(data | {"external": spoil(data["external"])}, keys, *EVERY_WAY)
    assert results.estimates[:4].estimate.nunique() == 1
    assert results.estimates[:4].population.nunique() == 1
    assert "no_external_data" in codes(results)


def test_a_few_treated_rows_do_not_make_a_treated_arm():
    data, keys = study()
    external = pd.concat([data["external"].query("A == 0"), data["external"].query("A == 1")[:4]])
    results = run(data | {"external": external}, keys, bounded(0.1))
    assert results.tables["external_bias"].arms.tolist() == ["0"]
    assert "external_rows_unused" in codes(results)
    assert results.findings.message.str.contains("counts in full").any()


def test_a_source_followed_for_less_than_the_horizon_is_set_aside():
    data, keys = study("risk")
    short = data["external"].assign(
        status=lambda rows: rows.status * (rows.Y < 400), Y=lambda rows: rows.Y.clip(0, 400)
    )
    results = run(data | {"external": short}, keys, bounded(0))
    assert results.estimates.estimate[0] == results.estimates.estimate[1]
    assert results.findings.message.str.contains("followed to the horizon").any()


def test_an_external_arm_with_no_events_is_not_taken_for_certain():
    data, keys = study("binary")
    external = data["external"].assign(Y=lambda rows: rows.Y * rows.A)
    row = run(data | {"external": external}, keys).tables["external_arms"].iloc[0]
    assert row.estimate < 1e-6 < 0.005 < row.upper


def test_a_trial_with_no_covariates_still_borrows():
    results = run(*study(), *EVERY_WAY, covariates=[])
    assert results.tables["fusion"].width_ratio.round(1).tolist() == [1.0, 0.6, 1.0]


def test_a_far_larger_source_is_weighted_to_the_trial_all_the_same():
    data, keys = study(trial_rows=200, external_rows=20_000, effect=lambda W: 3 * W.W1)
    keys["learners"] = keys["learners"] | {"outcome": "mean"}
    results = run(data, keys)
    assert results.tables["external_bias"].estimate[0] == pytest.approx(3 * data["trial"].W1.mean(), abs=0.25)
    assert "external_overlap" not in codes(results)
