"""The solver beside glmnet on one sparse logistic lasso, with the same ten folds. It needs Rscript."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.claims import PAGE, claims
from benchmarks.measure import cost
from benchmarks.peers import installed, run_peer
from halengine import hal
from halengine.arrays import Floats
from halengine.learners.lasso import linear_basis
from validation.harness import publish

SIZES = [(20_000, 5000), (200_000, 10_000)]
GRIDS = {"glmnet codes": "our_penalties", "glmnet codes short": "30_penalties"}


def simulate(rows: int, codes: int) -> tuple[sparse.csc_array, Floats]:
    data, listed = claims(rows, codes, seed=1)
    X = sparse.csc_array((np.ones(len(listed)), (listed["id"], listed["code"])), (rows, codes))
    return X.sign(), data["a"].to_numpy(float)


def fit(X: sparse.csc_array, y: Floats) -> hal.Curve:
    path = hal.Path(linear_basis(X.shape[1]), X, y, loss="logistic", folds=np.arange(len(y)) % 10)
    path.solution((curve := path.cross_validate()).alpha)
    return curve


def compare(rows: int, codes: int) -> dict[str, object]:
    (X, y), curves = simulate(rows, codes), []
    ours = cost(lambda: curves.append(fit(X, y)), repeats=2).cpu_seconds
    row, risks = {"data": f"{rows:,} x {codes:,}", "ours_s": ours}, []
    saved = {"y": y, "edges": X.indptr, "rows": X.indices, "folds": np.arange(rows) % 10}
    with TemporaryDirectory() as folder:
        for name, values in (saved | {"alphas": curves[0].alphas}).items():
            values.astype(float).tofile(Path(folder, name))
        for peer, words in GRIDS.items():
            seconds, risk = run_peer(peer, "", folder, "logistic")
            row |= {f"glmnet_s,_{words}": seconds, f"ratio,_{words}": seconds / ours}
            risks.append(risk)
    return row | {"our_risk": f"{curves[0].risk:.5f}", "their_risk": f"{min(risks):.5f}"}


def main() -> None:
    if installed("glmnet", "Rscript"):
        fit(*simulate(2000, 300))  # Loads the compiled kernels.
        publish(PAGE, "lasso", pd.DataFrame([compare(*size) for size in SIZES]))


if __name__ == "__main__":
    main()
