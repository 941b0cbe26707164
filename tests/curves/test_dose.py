import numpy as np
import pandas as pd
import pytest

import halengine
from halengine import InputError
from validation.curves import DOSES

STUDY = {
    "treatment": {"column": "mg", "type": "dose"},
    "outcome": "Y",
    "covariates": ["sick"],
    "folds": 4,
    "repeats": 1,
}


def dosed(n=1500, seed=0):
    """The sick take more and do worse. The true curve is 1 + mg / 10."""
    rng = np.random.default_rng(seed)
    sick = rng.permutation(n) % 2
    mg = 30 * np.where(rng.random(n) < 0.6, rng.beta(1 + sick, 2 - sick), rng.random(n))
    return pd.DataFrame({"sick": sick, "mg": mg, "Y": 2 * sick + mg / 10 + 0.5 * rng.normal(size=n)})


def analyze(frame, study=None, **keys):
    return halengine.analyze(frame, **STUDY | (study or {}), analyses=[keys])


def holds(curve, truth):
    return ((curve.band_lower <= truth) & (truth <= curve.band_upper)).all()


def test_the_default_curve_and_its_contrast():
    results = analyze(dosed())
    assert len(results.curves) == 50
    assert results.curves.supported.all()
    assert holds(results.curves, 1 + results.curves.x / 10)
    (row,) = results.estimates.itertuples()
    dose, reference = map(float, row.contrast.split(" vs "))
    assert row.lower < (dose - reference) / 10 < row.upper


@pytest.mark.parametrize(("spoiled", "right"), [("outcome", True), ("propensity", True), ("both", False)])
def test_either_the_regression_or_the_density_may_be_wrong(spoiled, right):
    learners = dict.fromkeys(["outcome", "propensity"] if spoiled == "both" else [spoiled], "mean")
    (row,) = analyze(dosed(4000), learners=learners, contrasts=[[25, 5]]).estimates.itertuples()
    assert (abs(row.estimate - 2) < 3 * row.std_error) == right


def test_contrasts_are_differences_of_the_curve_and_leave_out_shared_error():
    results = analyze(dosed(), at=[10, 11, 25])
    assert list(results.estimates.contrast) == ["11 vs 10", "25 vs 10"]
    curve = results.curves
    np.testing.assert_allclose(results.estimates.estimate, curve.estimate[1:] - curve.estimate[0])
    assert results.estimates.std_error[0] < curve.std_error[0]


def test_the_error_includes_averaging_over_the_covariates():
    frame = dosed(600).assign(Y=lambda rows: rows.Y + 50 * rows.sick)
    np.testing.assert_allclose(analyze(frame, at=[15]).curves.std_error, 26 / np.sqrt(600), rtol=0.05)


def test_a_binary_outcome_stays_between_zero_and_one():
    frame = dosed(800).assign(Y=lambda rows: (rows.Y > 3.5) * 1)
    curve = analyze(frame).curves
    assert curve.band_lower.min() == 0
    assert curve.band_upper.max() <= 1
    assert (curve.upper > curve.lower).all()


def test_doses_with_no_events_keep_an_honest_upper_limit():
    frame = dosed(400).assign(Y=lambda rows: (rows.mg > 24) * (rows.index % 2))
    assert (analyze(frame, at=[3, 8]).curves.upper > 3 / 400).all()


def test_missing_outcomes_weights_and_clusters():
    frame = dosed(1000).assign(person=range(1000))
    plain = analyze(frame, at=[5, 15, 25]).curves
    frame = frame.assign(Y=frame.Y.mask((frame.sick == 1) & (frame.index % 4 == 0)), w=1.0)
    thinned = frame[(frame.sick == 0) | (frame.index % 3 == 0)].assign(w=lambda rows: 1 + 2.0 * rows.sick)
    weighted = analyze(thinned, {"weights": "w"}, at=[5, 15, 25]).curves
    repeated = analyze(frame.loc[frame.index.repeat(4)], {"cluster": "person"}, at=[5, 15, 25]).curves
    for curve in (weighted, repeated):
        assert holds(curve, 1 + curve.x / 10)
        assert curve.std_error.mean() > 0.9 * plain.std_error.mean()


def test_doses_that_some_people_never_take_are_flagged():
    frame = dosed().assign(mg=lambda rows: np.where(rows.sick, rows.mg, rows.mg / 2))
    results = analyze(frame, at=[5, 10, 27])
    assert list(results.curves.supported) == [True, True, False]
    assert results.curves.poor_support_share[2] == pytest.approx(0.5, abs=0.05)
    assert list(results.estimates.supported) == [True, False]
    assert list(results.findings.code) == ["poor_dose_support"]


def test_doses_between_a_few_levels_are_flagged():
    frame = dosed(600).assign(mg=lambda rows: rows.mg // 10 * 10)
    assert list(analyze(frame, at=[0, 5, 10, 20]).curves.supported) == [True, False, True, True]
    results = analyze(frame)
    assert list(results.curves.x) == [0, 10, 20]
    assert list(results.estimates.contrast) == ["10 vs 0", "20 vs 0"]


def test_a_negative_control_is_contrasted_at_the_same_doses():
    frame = dosed(600).assign(noise=np.random.default_rng(1).normal(size=600))
    estimates = analyze(frame, {"negative_control": "noise"}, at=[5, 25]).estimates
    assert list(estimates.contrast) == ["25 vs 5"] * 2


def test_a_wavy_curve_is_followed():
    frame, keys = DOSES["wavy"].draw(0)
    assert holds(halengine.analyze(frame, **keys).curves, DOSES["wavy"].truth)


@pytest.mark.parametrize(
    ("change", "keys", "message"),
    [
        ({}, {"at": [10, 31]}, "`at` asks for mg = 31, which is outside the data"),
        ({}, {"contrasts": [[10, -1]]}, "`contrasts` asks for mg = -1"),
        ({}, {"contrasts": [[10, 10]]}, "itself"),
        ({}, {"causal_gap": [0, 1]}, "causal_gap"),
        ({"mg": lambda rows: (rows.mg > 15) * 5}, {}, "arms"),
        ({"Y": lambda rows: rows.Y.mask(rows.index >= 20)}, {}, "needs 30 outcomes"),
    ],
)
def test_refusals(change, keys, message):
    with pytest.raises(InputError, match=message):
        analyze(dosed(200).assign(**change), **keys)
