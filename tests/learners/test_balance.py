"""The shift that makes fitted weights balance many weak confounders."""

import numpy as np
import pytest
from scipy.special import expit, logit

import halengine
from halengine.learners.balance import FEW_COLUMNS, MOST_INFLATION, Balance, shifted
from halengine.learners.problem import Feature, Problem
from halengine.learners.scaling import learn_scaling
from validation.many_confounders import Design


def balanced(X, arm, weights=None):
    features = tuple(Feature(f"x{j}") for j in range(X.shape[1]))
    problem = Problem(X, features, arm, "logistic", np.zeros(len(X), int), weights)
    start = np.full(len(X), 0.5)
    shift = Balance(problem, learn_scaling(problem, features, {}).splines, (0, 1)).shift(start)
    return shifted(start, shift.at(X))


def sample(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns))
    return X, 1.0 * (rng.random(rows) < expit(0.03 * X.sum(axis=1)))


def test_the_shift_is_a_ridge_regression():
    X, arm = sample(4000, 100)
    design = np.column_stack([np.ones(len(X)), (X - X.mean(axis=0)) / X.std(axis=0)])
    rates = np.append(0, np.full(100, FEW_COLUMNS / (100 - FEW_COLUMNS))) * len(X) * arm.var()
    beta = np.zeros(101)
    for _ in range(6):
        fitted = expit(design @ beta)
        hessian = design.T * (fitted * (1 - fitted)) @ design + np.diag(rates)
        beta += np.linalg.solve(hessian, design.T @ (arm - fitted) - rates * beta)
    np.testing.assert_allclose(logit(balanced(X, arm)), design @ beta, atol=0.01 * np.std(design @ beta))


def test_more_columns_than_rows_do_not_blow_up_the_weights():
    g = np.clip(balanced(*sample(200, 400)), 0.01, 0.99)
    assert np.mean(1 / g + 1 / (1 - g)) == pytest.approx(4 * MOST_INFLATION, rel=1e-3)


def test_a_sampling_weight_counts_as_repeated_rows():
    X, arm = sample(1500, 80)
    times = 1 + np.arange(1500) % 3
    repeated = balanced(np.repeat(X, times, axis=0), np.repeat(arm, times))
    np.testing.assert_allclose(np.repeat(balanced(X, arm, 1.0 * times), times), repeated, atol=1e-4)


def test_the_default_removes_the_bias_of_many_weak_confounders():
    # The outcome is left to the arms' means, so that the weights must do it all, and it has no noise.
    frame, _, _ = Design(2500, 400, 300, 0.06, 0.0, prevalence=0.08).draw(0)
    codes = frame.filter(like="x")
    signs = np.sign(np.random.default_rng(0).normal(size=400))
    score = (codes - codes.mean()) @ signs
    arm = np.random.default_rng(1).random(2500) < expit(0.06 * score)
    keys = {"treatment": "A", "outcome": "Y", "covariates": list(codes), "repeats": 1, "folds": 3}
    results = halengine.analyze(codes.assign(A=1 * arm, Y=score), **keys, learners={"outcome": "mean"})
    adjusted, crude = results.estimates["estimate"]
    assert abs(adjusted) < 0.2 * crude
