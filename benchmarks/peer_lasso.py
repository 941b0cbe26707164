"""Cross-validate one Python peer on a saved design matrix. Run by `benchmarks.peers`.

It imports nothing of ours, because adelie needs an environment with an older numpy.
Usage: peer_lasso.py FOLDER PEER LOSS. Prints CPU seconds and the least cross-validated risk.
"""

import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Array = Any
Fit = tuple[Array, Array]
"""Coefficients by penalty and term, and intercepts by penalty."""


def adelie_path(X: Array, y: Array, loss: str, alphas: Array) -> Fit:
    import adelie

    family = adelie.glm.gaussian(y) if loss == "squared" else adelie.glm.binomial(y)
    state = adelie.grpnet(X, family, lmda_path=alphas, early_exit=False, progress_bar=False, n_threads=1)
    return state.betas.toarray(), state.intercepts


def skglm_path(X: Array, y: Array, loss: str, alphas: Array) -> Fit:
    from skglm import Lasso, SparseLogisticRegression

    model = (Lasso if loss == "squared" else SparseLogisticRegression)(warm_start=True)
    return _refit_along(model, X, y, alphas)


def celer_path(X: Array, y: Array, loss: str, alphas: Array) -> Fit:
    from celer import Lasso

    return _refit_along(Lasso(warm_start=True), X, y, alphas)


def _refit_along(model: Any, X: Array, y: Array, alphas: Array) -> Fit:
    coefficients, intercepts = [], []
    for alpha in alphas:
        model.set_params(alpha=alpha).fit(X, y)
        coefficients.append(model.coef_.ravel().copy())
        intercepts.append(np.ravel(model.intercept_)[0])
    return np.array(coefficients), np.array(intercepts)


PEERS: dict[str, Callable[[Array, Array, str, Array], Fit]] = {
    "adelie": adelie_path,
    "skglm": skglm_path,
    "celer": celer_path,
}


def cross_validate(folder: str, peer: str, loss: str) -> None:
    warnings.simplefilter("ignore")
    y, folds, alphas, X = (np.fromfile(Path(folder, name)) for name in ("y", "folds", "alphas", "design"))
    X, path = X.reshape(-1, len(y)).T, PEERS[peer]
    path(np.asfortranarray(X[:200]), y[:200], loss, alphas[:3])  # imports and compiles
    seconds, losses = 0.0, np.zeros(len(alphas))
    for fold in range(-1, int(folds.max()) + 1):
        held = folds == fold
        training = np.asfortranarray(X[~held])
        start = time.process_time()
        coefficients, intercepts = path(training, y[~held], loss, alphas)
        seconds += time.process_time() - start
        eta = coefficients @ X[held].T + intercepts[:, None]
        losses += ((y[held] - eta) ** 2 if loss == "squared" else np.logaddexp(0, eta) - y[held] * eta).sum(1)
    print(seconds, losses.min() / len(y))


if __name__ == "__main__":
    cross_validate(*sys.argv[1:])
