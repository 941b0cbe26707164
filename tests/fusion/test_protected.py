import numpy as np
import pytest

from halengine import InputError
from tests.fusion.studies import codes, run, study

SHOWN = ["estimate", "lower", "upper"]


def test_it_is_the_default_and_stands_beside_the_trial_alone():
    results = run(*study())
    fused, alone, _ = results.estimates.itertuples()
    assert (fused.estimator, fused.borrowing, alone.estimator) == ("fusion", "protected", "trial_only")
    assert (fused.population, fused.n, alone.n) == ("the trial population", 900, 300)
    (row,) = results.tables["fusion"].itertuples()
    assert (row.trial_estimate, row.trial_upper) == (alone.estimate, alone.upper)
    assert row.width_ratio == pytest.approx(fused.std_error / alone.std_error)
    assert row.patients_gained == pytest.approx(300 * ((alone.std_error / fused.std_error) ** 2 - 1))


def test_a_shift_of_either_external_arm_moves_only_the_estimated_bias():
    data, keys = study()
    shifted = data["external"].assign(Y=lambda rows: rows.Y + 5 + 2 * rows.A)
    before, after = run(data, keys), run(data | {"external": shifted}, keys)
    np.testing.assert_allclose(after.estimates[SHOWN], before.estimates[SHOWN], atol=1e-4)
    gaps = [results.tables["external_bias"].bias[0] for results in (before, after)]
    assert gaps[1] - gaps[0] == pytest.approx(2, abs=1e-4)
    assert codes(after) - codes(before) == {"external_bias", "external_shift"}


def test_external_data_narrow_a_small_trials_interval():
    ratios = [run(*study("small trial", seed=seed)).tables["fusion"].width_ratio[0] for seed in range(6)]
    assert np.mean(ratios) < 0.96


def test_useless_external_outcomes_cost_next_to_nothing():
    data, keys = study()
    noise = data["external"].assign(Y=np.random.default_rng(0).standard_cauchy(600) * 1e6)
    (row,) = run(data | {"external": noise}, keys).tables["fusion"].itertuples()
    assert row.width_ratio < 1.01
    assert row.estimate == pytest.approx(row.trial_estimate, abs=0.03)


def test_subgroups_and_the_effect_on_the_treated_have_their_own_trial_rows():
    results = run(*study("clinic"), {"name": "by", "by": "diabetes"}, {"name": "att", "estimand": "att"})
    alone = results.estimates.query("estimator == 'trial_only'")
    assert results.tables["fusion"].trial_estimate.tolist() == alone.estimate.tolist()
    assert results.tables["fusion"].n_trial[:2].sum() == 300


def test_a_negative_control_tests_the_gap_between_sources():
    data, keys = study()
    rng = np.random.default_rng(1)
    data = {name: rows.assign(N=rows.W1 + rng.normal(size=len(rows))) for name, rows in data.items()}
    assert "negative_control_bias" not in codes(run(data, keys, negative_control="N"), -1)
    data["external"]["N"] += 0.8 * data["external"].A
    assert "negative_control_bias" in codes(run(data, keys, negative_control="N"), -1)


def test_survival_curves_agree_with_the_fused_risks():
    results = run(*study("risk"), {"name": "fused", "at": [365]})
    curves = results.curves.query("analysis == 'fused' and x == 730").estimate.to_numpy()
    assert curves[0] - curves[1] == pytest.approx(results.estimates.estimate[0])
    assert results.estimates.estimate[0] != results.estimates.estimate[1]


@pytest.mark.parametrize(
    ("design", "analysis", "message"),
    [
        ("standard", {"borrowing": "pooled"}, "Choose from protected"),
        ("standard", {"bias_bound": 0.1}, "bias_bound"),
        ("risk", {"borrowing": "atmle"}, "time-to-event outcome"),
        ("standard", {"estimand": "risk_ratio"}, "never negative"),
    ],
)
def test_what_it_cannot_do_is_refused(design, analysis, message):
    with pytest.raises(InputError, match=message):
        run(*study(design), analysis)


def test_fusion_needs_a_trial():
    data, keys = study()
    with pytest.raises(InputError, match="has no `trial` key"):
        run(data["trial"], keys, {"estimator": "fusion"}, trial=None)
