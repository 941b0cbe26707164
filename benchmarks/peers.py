"""The solver beside other lasso solvers, on the same basis and folds and one thread.

python -m benchmarks.peers [--python PATH] [table ...]: PATH is an interpreter with the Python peers.
"""

import argparse
import os
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.measure import cost
from benchmarks.regressions import Case
from validation.harness import publish

PAGE = "benchmarks/solver.md"
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"], "1")
KINDS = [(loss, order) for order in (1, 0) for loss in ("squared", "logistic")]
SMALL = [Case(500, 6, *kind, 2, "mixed") for kind in KINDS]
MEDIUM = [Case(2000, 10, *kind, 2, "mixed") for kind in KINDS]
LARGE = [Case(20_000, 6, *kind, 2, "mixed") for kind in KINDS]
DEEP = [Case(1000, 6, loss, 1, 3) for loss in ("squared", "logistic")]

TABLES = {
    "field": (SMALL[::2], ["adelie", "glmnet", "glmnet sparse", "skglm", "celer"]),
    "fastest": (SMALL + DEEP + MEDIUM + LARGE, ["adelie", "glmnet"]),
    "defaults": (SMALL[:3] + DEEP[:1] + MEDIUM[:1], ["glmnet defaults"]),
}


def installed(peer: str, program: str) -> bool:
    """`program` is Rscript, or a Python interpreter."""
    probe = [program, "-e", f"library({peer})"] if program == "Rscript" else [program, "-c", f"import {peer}"]
    found = shutil.which(probe[0]) and not subprocess.run(probe, capture_output=True).returncode
    if not found:
        print(f"{peer} is not installed, and is left out.")
    return bool(found)


def _home(peer: str, python: str) -> tuple[str, str]:
    """The peer's package, and the program that runs it."""
    return ("glmnet", "Rscript") if peer.startswith("glmnet") else (peer, python)


def run_peer(peer: str, python: str, folder: str, loss: str) -> tuple[float, float]:
    """CPU seconds in the peer's own fitting calls, and its least cross-validated risk."""
    program = _home(peer, python)[1]
    suffix = "R" if program == "Rscript" else "py"
    command = [program, str(Path(__file__).with_name(f"peer_lasso.{suffix}")), folder, peer, loss]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | ONE_THREAD, check=True)
    seconds, risk = map(float, done.stdout.split()[-2:])
    return seconds, risk


def compare(case: Case, peers: Sequence[str], python: str) -> dict[str, object]:
    X, y = case.simulate()
    curve, basis = case.fit(X, y), case.basis(X)
    ours = cost(partial(case.fit, X, y), repeats=3).cpu_seconds
    with TemporaryDirectory() as folder:
        saved = {"y": y, "folds": case.folds, "alphas": curve.alphas, "design": basis.terms().evaluate(X).T}
        for name, values in saved.items():
            values.astype(float).tofile(Path(folder, name))
        # celer's logistic regression has no intercept.
        able = [peer for peer in peers if peer != "celer" or case.loss == "squared"]
        results = {peer: run_peer(peer, python, folder, case.loss) for peer in able}
    seconds, risk = min(results.values())
    return {
        **case.label,
        "terms": f"{basis.size:,}",
        "ours_s": ours,
        **{f"{peer}_s": results[peer][0] for peer in able},
        "ratio": seconds / ours,
        "our_risk": f"{curve.risk:.4f}",
        "their_risk": f"{risk:.4f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=".venv-peers/bin/python")
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    arguments = parser.parse_args()
    for name in arguments.tables:
        cases, peers = TABLES[name]
        if peers := [peer for peer in peers if installed(*_home(peer, arguments.python))]:
            with threadpool_limits(1):
                table = pd.DataFrame([compare(case, peers, arguments.python) for case in cases])
            mean = dict.fromkeys(table, "") | {
                "data": "geometric mean",
                "ratio": geometric_mean(table["ratio"]),
            }
            publish(PAGE, name, pd.DataFrame([*table.to_dict("records"), mean]))


if __name__ == "__main__":
    main()
