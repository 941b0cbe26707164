"""The default learner keeps within its own budget. Only what a user asks for is refused as too large."""

import numpy as np
import pytest

from halengine import HALRegressor
from halengine.errors import InputError
from halengine.hal import Basis, Block, Budget, Path, memory
from halengine.learners import passes

RNG = np.random.default_rng(0)
X = RNG.random((1500, 6))
Y = np.sin(25 * X).sum(axis=1) + np.sin(9 * X[:, 0] * X[:, 1]) + RNG.normal(0, 0.01, 1500)


def path(y=Y, loss="squared"):
    basis = Basis([Block((j,), (np.arange(40) / 40,)) for j in range(6)], order=1)
    return Path(basis, X, y, loss=loss, folds=np.arange(1500) % 3)


@pytest.mark.parametrize("budget", [Budget(terms=60), Budget(work=5e5)])
@pytest.mark.parametrize(("y", "loss"), [(Y, "squared"), (1.0 * (Y > 0), "logistic")])
def test_a_search_that_runs_out_keeps_the_best_fit_so_far(budget, y, loss):
    limited, free = path(y, loss), path(y, loss)
    curve, whole = limited.cross_validate(budget=budget), free.cross_validate()
    assert 1 < len(curve.alphas) < len(whole.alphas)
    assert curve.converged
    assert limited.work < free.work
    kept, expected = (one.solution(curve.alpha).predict(X) for one in (limited, free))
    np.testing.assert_allclose(kept, expected, atol=5e-3)


def test_the_default_fits_where_stated_settings_are_too_large(monkeypatch):
    monkeypatch.setattr(memory, "BUDGET", 8 * 4 * 300**2)
    monkeypatch.setattr(passes, "_BUDGET", Budget(terms=120))
    assert HALRegressor(cv=3).fit(X, Y).cv_risk_ < 0.9 * Y.var()
    with pytest.raises(InputError, match="terms in play"):
        HALRegressor(order=0, max_degree=1, cv=3).fit(X, Y)
