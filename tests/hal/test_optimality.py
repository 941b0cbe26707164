from dataclasses import replace

import numpy as np
import pytest

from halengine.hal import Basis, Path
from tests.hal.reference import covariates, make_basis, outcome, worst_violation

LOSSES = ["squared", "logistic", "poisson"]


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("order", [0, 1, 2])
@pytest.mark.parametrize("crossed", [True, False])
@pytest.mark.parametrize("increasing", [(), (1, 3)])
def test_every_lane_is_optimal_over_the_whole_basis(loss, order, crossed, increasing):
    rng = np.random.default_rng(order)
    X, offset = covariates(rng, 300), rng.normal(0, 0.3, 300)
    y, extra = outcome(rng, X, loss, offset), rng.normal(size=(300, 2))
    data = {
        "folds": rng.integers(5, size=300),
        "weights": rng.exponential(size=300) * (rng.random(300) > 0.1),
        "offset": offset,
        "unpenalised": np.column_stack([extra, extra.sum(axis=1), np.ones(300)]),
    }
    basis = make_basis(X, order, (6, 3, 2) if crossed else (20, 20, 10), crossed, increasing)
    path = Path(basis, X, y, loss=loss, **data)
    curve = path.cross_validate()
    for alpha in curve.alpha, curve.alpha / 10:
        solution = path.solution(alpha)
        assert solution.converged
        assert worst_violation(solution, basis, X, y, loss, **data, increasing=increasing) < 1e-3


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n_folds", [2, 10, 15])
def test_blocks_may_have_their_own_orders_centres_and_penalties(loss, n_folds):
    rng = np.random.default_rng(n_folds)
    X = covariates(rng, 300)
    y = outcome(rng, X, loss)
    blocks = [
        replace(block, order=order, centres=tuple(np.median(X[:, block.columns], axis=0)))
        for order in (0, 1, 2)
        for block in make_basis(X, 2, (6, 3)).blocks
    ]
    basis, penalties = Basis(blocks, 1), rng.lognormal(size=(n_folds + 1, len(blocks)))
    penalties[rng.random(penalties.shape) < 0.3] = np.inf
    data = {"folds": np.arange(300) % n_folds, "penalties": penalties}
    path = Path(basis, X, y, loss=loss, **data)
    solution = path.solution(path.cross_validate().alpha / 3)
    assert worst_violation(solution, basis, X, y, loss, **data) < 1e-3
    assert not solution.coefficients[np.isinf(penalties[:, basis.block_of(solution.indices)])].any()
    assert path.relax(solution).converged


@pytest.mark.parametrize("seed", range(40))
def test_awkward_random_problems_reach_the_optimum(seed):
    """Few rows, repeated and constant columns, outliers, rare events, and penalties far below the best."""
    rng = np.random.default_rng(seed)
    n, loss, order = rng.choice([12, 40, 150]), rng.choice(LOSSES), rng.integers(3)
    X = covariates(rng, n, 6)
    X[:, 4] = rng.choice([X[:, 0], np.zeros(n), X[:, 3]])
    X[:, 5] = np.append(X[1:, 5] * rng.choice([1, 1e-3]), 1)
    y = outcome(rng, X, loss, offset=rng.choice([-3, 0, 3]))
    increasing = tuple(np.flatnonzero(rng.random(6) < 0.15))
    basis = make_basis(
        X, order, (rng.choice([3, 30]), 3, 2)[: rng.integers(1, 4)], rng.random() < 0.7, increasing
    )
    data = {
        "folds": np.arange(n) % rng.choice([2, 5, 10]),
        "weights": rng.lognormal(0, rng.choice([0, 2]), n),
        "unpenalised": X[:, 3:5] if rng.random() < 0.3 else None,
    }
    path = Path(basis, X, y, loss=loss, **data)
    curve = path.cross_validate()
    solution = path.solution(curve.alpha * rng.choice([1, 0.03]))
    assert curve.converged
    assert solution.converged
    assert worst_violation(solution, basis, X, y, loss, **data, increasing=increasing) < 1e-3
    assert path.relax(solution).converged
