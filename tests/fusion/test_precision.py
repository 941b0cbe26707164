import numpy as np
import pandas as pd
import pytest

import halengine
from halengine.nuisance.precision import at_one_precision
from tests.fusion.studies import bounded

KEYS = {"trial": "trial", "treatment": "a", "outcome": "y", "covariates": ["lab"], "analyses": [bounded(0.1)]}


def patients(rows, seed, step, mean=85):
    rng = np.random.default_rng(seed)
    lab, a = rng.normal(mean, 15, rows), rng.integers(2, size=rows)
    return pd.DataFrame(
        {"lab": np.round(lab / step) * step, "a": a, "y": lab / 15 + a + rng.normal(size=rows)}
    )


@pytest.mark.parametrize(("trial_step", "external_step"), [(1, 0.884), (5, 0.01), (0.01, 10)])
def test_sources_that_differ_only_in_rounding_overlap(trial_step, external_step):
    data = {"trial": patients(300, 0, trial_step), "registry": patients(2000, 1, external_step)}
    results = halengine.analyze(data, **KEYS)
    assert results.tables["external_bias"].effective_n[0] > 1500
    assert results.estimates.supported.all()


def test_a_true_lack_of_overlap_is_found_and_described():
    registry = patients(2000, 1, 0.884)
    results = halengine.analyze(
        {"trial": patients(300, 0, 1), "registry": registry[registry.lab < 90]}, **KEYS
    )
    (message, *_) = results.findings.query("code == 'external_overlap'").message
    assert "mostly those with lab above" in message
    assert not results.estimates.supported[0]


def test_values_move_only_onto_a_grid_that_is_near():
    trial = np.tile([0.0, 1, 2, 20, 21], 4)
    external = np.array([-3, -0.4, 0.3, 1.6, 11, 20.2, 25])
    values, in_trial = np.append(trial, external)[:, None], np.arange(27) < 20
    assert at_one_precision(values, in_trial)[:, 0].tolist() == [*trial, -3, 0, 0, 2, 11, 20, 25]
    unrounded = np.random.default_rng(0).normal(size=(27, 2))
    assert np.array_equal(at_one_precision(unrounded, in_trial), unrounded)
