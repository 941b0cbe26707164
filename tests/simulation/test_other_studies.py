"""Simulations of single arms, targets, strata, counts, competing events, hazard ratios and medians."""

import numpy as np
import pytest

import halengine
from tests.point.studies import LINEAR, linear_world

FRAME = linear_world(500).drop(columns="y")
TIMED = {"time": "t", "status": "s", "event": 1, "horizon": 10}
KEYS = {
    "treatment": "a",
    "outcome": "y",
    "covariates": ["x", "z"],
    "learners": LINEAR,
    "repeats": 1,
    "folds": 2,
}
ARMS = {"trial": FRAME[FRAME.a == 1], "registry": FRAME[FRAME.a == 0]}
RISK = {"risk": 0.75, "effects": -0.15}


@pytest.mark.parametrize(
    ("data", "keys", "model", "truth"),
    [
        (ARMS, {"trial": "trial", "design": "single_arm"}, {"sd": 1, "effects": 1, "modifiers": {"x": 1}}, 1),
        ({"own": FRAME, "others": FRAME[FRAME.z == 1]}, {"target": "others"}, {"sd": 1, "effects": 1}, 1),
        (FRAME, {"treatment": {"column": "a", "strata": "z"}}, {"sd": 1, "effects": 1}, 1),
        (
            FRAME,
            {"outcome": {"column": "y", "exposure": "t"}, "analyses": {"estimand": "rate_ratio"}},
            {"rate": 2, "effects": -1, "dispersion": 1},
            0.5,
        ),
        (
            FRAME,
            {"outcome": TIMED | {"competing": 2}, "analyses": {"at": 10}},
            {"risk": 0.3, "effects": 0.1, "competing_risk": 0.3},
            0.1,
        ),
        (
            FRAME,
            {"outcome": TIMED, "analyses": {"estimand": "hazard_ratio"}},
            RISK | {"prognosis": {}},
            np.log(0.4) / np.log(0.25),
        ),
        (
            FRAME,
            {"outcome": TIMED, "analyses": {"estimand": "median"}},
            RISK | {"prognosis": {}},
            10 * np.log(0.5) / np.log(0.4) - 5,
        ),
    ],
)
def test_the_estimates_centre_on_a_truth_that_is_known(data, keys, model, truth):
    simulation = {"replicates": 3, "prognosis": {"x": 0.5}} | model
    row = halengine.simulate(data, **KEYS | keys, simulation=simulation).table.iloc[0]
    assert row.truth == pytest.approx(truth, rel=1e-3)
    assert row.failures == 0
    assert abs(row.bias) < 3.5 * row.mean_std_error / np.sqrt(3)


def test_a_bias_in_a_single_arms_controls_passes_into_its_estimate():
    simulation = {"sd": 0.1, "effects": 0, "biases": [0, 0.4], "replicates": 2}
    table = halengine.simulate(ARMS, **KEYS, trial="trial", design="single_arm", simulation=simulation).table
    assert table.bias[:2].tolist() == pytest.approx([0, 0.4], abs=0.02)
