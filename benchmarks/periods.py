"""Time and memory of treatment over time, with the default learners, and beside R's lmtp.

python -m benchmarks.periods [peers] [sizes] [--patients N ...]
"""

import argparse
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd

import halengine
from benchmarks.measure import Cost, cost, in_new_process
from validation.harness import answers, publish
from validation.lmtp import LINEAR, lmtp
from validation.period_designs import DESIGNS

PAGE = "benchmarks/periods.md"
PERIODS, FIXED, VARYING = 17, 60, 35


def warm_up() -> None:
    """Loads the compiled kernels."""
    halengine.analyze(LINEAR.draw(300, 0)[0], **LINEAR.settings())


def wide_study(patients: int) -> Cost:
    """The risk at the horizon, in a design that is padded with noise."""
    design, rng = replace(DESIGNS["feedback"], periods=PERIODS), np.random.default_rng(0)
    data, keys = design.draw(patients, 0)[0], design.settings()
    fixed = {f"fixed{j}": rng.normal(size=patients)[data["id"]] for j in range(FIXED - 1)}
    varying = {f"varying{j}": rng.normal(size=len(data)) for j in range(VARYING - 1)}
    data = data.assign(**fixed, **varying)
    keys |= {"covariates": ["w", *fixed], "time_varying": ["state", *varying]}
    warm_up()
    return cost(lambda: answers(data, **keys, analyses=[{"at": [PERIODS]}]))


def peers(learners: list[str]) -> pd.DataFrame:
    design = replace(LINEAR, periods=6)
    data = design.draw(2000, 0)[0]
    warm_up()
    rows = [
        ("halengine, HAL", "both arms' whole curves", cost(lambda: answers(data, **design.settings()))[0]),
        (
            "halengine, HAL",
            "the same, with both companions",
            cost(lambda: halengine.analyze(data, **design.settings()))[0],
        ),
    ]
    for learner in learners if shutil.which("Rscript") else ():
        folds = 10 if learner == "SL.glm" else 5
        seconds = lmtp(data, learner, folds)["cpu_seconds"].sum()
        rows.append((f"lmtp, {learner}, {folds} folds", "both arms at one horizon", seconds))
    return pd.DataFrame(rows, columns=["tool", "gives", "cpu_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=["peers", "sizes"])
    parser.add_argument("--patients", nargs="+", type=int, default=[5000, 50_000])
    parser.add_argument("--learners", nargs="+", default=["SL.glm", "SL.ranger"], help="lmtp's")
    given = parser.parse_args()
    if "peers" in given.tables:
        publish(PAGE, "peers", peers(given.learners))
    if "sizes" in given.tables:
        costs = pd.DataFrame([in_new_process(wide_study, patients) for patients in given.patients])
        publish(
            PAGE, "sizes", pd.DataFrame({"patients": given.patients}).join(costs.drop(columns="wall_seconds"))
        )


if __name__ == "__main__":
    main()
