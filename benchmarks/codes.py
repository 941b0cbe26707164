"""The lasso on thousands of sparse codes, beside cv.glmnet on the same folds and penalties."""

from pathlib import Path as Folder
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from threadpoolctl import threadpool_limits

from benchmarks.measure import cost, in_new_process
from benchmarks.peers import PAGE, installed, run_peer
from halengine import HALClassifier
from halengine.arrays import Floats
from halengine.hal import Curve, Path
from halengine.learners.lasso import linear_basis
from halengine.matrices import Sparse
from validation.harness import publish

SIZES = [(20_000, 5000), (200_000, 10_000)]
CODES_EACH, CODES_THAT_MATTER = 50, 250


def simulate(rows: int, codes: int) -> tuple[Sparse, Floats]:
    rng = np.random.default_rng(0)
    shares = rng.lognormal(0, 1.2, codes)
    drawn = rng.choice(codes, rows * CODES_EACH, p=shares / shares.sum())
    X = sparse.csc_array((np.ones(len(drawn)), (np.arange(len(drawn)) // CODES_EACH, drawn)), (rows, codes))
    X.data[:] = 1.0
    logits = X[:, :CODES_THAT_MATTER] @ rng.normal(0, 0.5, CODES_THAT_MATTER)
    return X, 1.0 * (rng.random(rows) < expit(logits - logits.mean()))


def lasso(X: Sparse, y: Floats) -> Curve:
    path = Path(linear_basis(X.shape[1]), X, y, loss="logistic", folds=np.arange(len(y)) % 10)
    curve = path.cross_validate()
    path.solution(curve.alpha)
    return curve


def compare(rows: int, codes: int) -> dict[str, object]:
    X, y = simulate(rows, codes)
    with threadpool_limits(1):
        curve = lasso(X, y)
        ours, default = cost(lambda: lasso(X, y), repeats=2), cost(lambda: HALClassifier().fit(X, y))
    with TemporaryDirectory() as folder:
        saved = {"y": y, "folds": np.arange(rows) % 10, "alphas": curve.alphas}
        for name, values in (saved | {"rows": X.indices, "edges": X.indptr}).items():
            values.astype(float).tofile(Folder(folder, name))
        seconds, risk = run_peer("glmnet codes", "", folder, "logistic")
    return {
        "data": f"{rows:,} x {codes:,}",
        "ours_s": ours.cpu_seconds,
        "glmnet_s": seconds,
        "ratio": seconds / ours.cpu_seconds,
        "our_risk": f"{curve.risk:.4f}",
        "their_risk": f"{risk:.4f}",
        "default_HAL_s": default.cpu_seconds,
        "peak_GB": default.peak_gb,
    }


def main() -> None:
    if installed("glmnet", ""):
        publish(PAGE, "codes", pd.DataFrame([in_new_process(compare, *size) for size in SIZES]))


if __name__ == "__main__":
    main()
