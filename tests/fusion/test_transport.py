"""A source's arm means at the trial's covariates, beside a plain version."""

import numpy as np
import pytest

from halengine.estimation.borrowing.transport import RIDGE_ROWS
from tests.fusion.studies import bounded, run, study
from tests.point.test_against_plain_versions import Recording


def test_a_sources_mean_is_its_regression_with_a_weighted_linear_update():
    (data, keys), store = study("controls only"), Recording()
    found = run(data, keys, store=store).tables["external_arms"].iloc[0]
    trial, external = data.values()
    both = [table for table in store.predictions if len(table) == len(trial) + len(external)]
    inside, expected = (
        next(t[name] for t in both if name in t).to_numpy() for name in ("held_out.trial", "held_out.0")
    )
    W = np.vstack([rows[keys["covariates"]] for rows in (trial, external)])
    X, own = np.column_stack([np.ones(len(W)), (W - W.mean(axis=0)) / W.std(axis=0)]), slice(len(trial), None)
    shares = (odds := inside[own] / (1 - inside[own])) / odds.sum()
    # Ridge regression, as least squares with one more row for each slope.
    rows = np.vstack(
        [X[own] * np.sqrt(shares)[:, None], np.sqrt(RIDGE_ROWS * shares @ shares) * np.eye(5)[1:]]
    )
    slopes = np.linalg.lstsq(rows, np.append((external.Y - expected[own]) * np.sqrt(shares), np.zeros(4)))[0]
    assert found.estimate == pytest.approx(np.mean((expected + X @ slopes)[: len(trial)]))


def test_bounded_gives_the_protected_means_and_curves_beside_its_contrast():
    results = run(*study("risk"), {"name": "safe", "at": 365}, bounded(0.05, name="bold", at=365))
    for table in (results.curves, results.tables["arm_means"]):
        safe, bold = (
            table[table.analysis == name][["estimate", "lower"]].to_numpy() for name in ("safe", "bold")
        )
        assert len(bold)
        assert bold == pytest.approx(safe)


def test_bounded_arm_means_run_from_pooled_to_protected():
    rows = run(
        *study(), {"estimand": "arm_means"}, *(bounded(b, estimand="arm_means") for b in (0, 1e6))
    ).estimates
    protected, pooled, vast = (rows[first : first + 2] for first in (0, 2, 4))
    assert vast.upper.tolist() == pytest.approx(protected.upper.tolist(), abs=1e-4)
    assert (pooled.std_error.to_numpy() < 0.95 * protected.std_error.to_numpy()).all()


def test_a_protected_curve_is_centred_on_the_protected_effect():
    results = run(*study(), {}, {"estimand": "cate", "borrowing": "protected", "by": "W1"})
    assert results.estimates.estimate[1] == pytest.approx(results.estimates.estimate[0])
    assert set(results.curves.estimator) == {"fusion", "trial_only"}
