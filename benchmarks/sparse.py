"""The solver beside glmnet on one sparse logistic lasso, with the same ten folds. It needs Rscript."""

import os
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.claims import PAGE, claims
from benchmarks.measure import cost
from benchmarks.peers import ONE_THREAD, installed
from halengine import hal
from halengine.arrays import Floats
from validation.harness import publish

SIZES = [(20_000, 5000), (200_000, 10_000)]
GRIDS = {"ours": "our_penalties", "own": "30_penalties"}


def simulate(rows: int, codes: int) -> tuple[sparse.csc_array, Floats]:
    data, listed = claims(rows, codes, seed=1)
    X = sparse.csc_array((np.ones(len(listed)), (listed["id"], listed["code"])), (rows, codes))
    return X.sign(), data["a"].to_numpy(float)


def fit(X: sparse.csc_array, y: Floats) -> hal.Curve:
    basis = hal.Basis([hal.Block((j,), (np.array([hal.LINEAR]),)) for j in range(X.shape[1])], order=1)
    path = hal.Path(basis, X, y, loss="logistic", folds=np.arange(len(y)) % 10)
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
        for grid, words in GRIDS.items():
            command = ["Rscript", str(Path(__file__).with_name("peer_sparse.R")), folder, grid]
            printed = subprocess.check_output(command, text=True, env=os.environ | ONE_THREAD)
            seconds, risk = map(float, printed.split())
            row |= {f"glmnet_s,_{words}": seconds, f"ratio,_{words}": seconds / ours}
            risks.append(risk)
    return row | {"our_risk": f"{curves[0].risk:.5f}", "their_risk": f"{min(risks):.5f}"}


def main() -> None:
    if installed("glmnet", "Rscript"):
        fit(*simulate(2000, 300))  # Loads the compiled kernels.
        publish(PAGE, "lasso", pd.DataFrame([compare(*size) for size in SIZES]))


if __name__ == "__main__":
    main()
