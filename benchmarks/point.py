"""The cost of a default analysis, from NHEFS to a million rows."""

import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import halengine
from benchmarks.measure import Cost, cost, in_new_process
from validation.designs import DESIGNS
from validation.harness import publish

DATA = Path(__file__).parent.parent / "data"


def shipped(name: str) -> tuple[pd.DataFrame, dict[str, Any]]:
    settings = tomllib.loads((DATA / name / "study.toml").read_text(encoding="utf-8"))
    del settings["sources"]
    return pd.read_csv(DATA / name / f"{name}.csv"), settings


def ten_covariates(rows: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The clinic design, with four more covariates that do nothing."""
    frame, keys = DESIGNS["clinic, 1,000"].draw(0, rows)
    idle = {f"idle{j}": np.random.default_rng(j).normal(size=rows) for j in range(4)}
    return frame.assign(**idle), keys | {"covariates": [*keys["covariates"], *idle]}


CASES = {
    "NHEFS (1,629 x 9)": (lambda: shipped("nhefs"), {}),
    "NHEFS, bootstrap of 500": (lambda: shipped("nhefs"), {"analyses": [{"interval": "bootstrap"}]}),
    "401(k) (9,915 x 9)": (lambda: shipped("pension401k"), {}),
    "6,000 x 50 mixed": (lambda: DESIGNS["50 covariates"].draw(0, 6000), {}),
    "100,000 x 10 mixed": (lambda: ten_covariates(100_000), {}),
    "1,000,000 x 10 mixed": (lambda: ten_covariates(1_000_000), {}),
}


def measure(case: str) -> Cost:
    frame, keys = shipped("nhefs")
    halengine.analyze(frame, **keys)  # loads the compiled kernels
    load, more = CASES[case]
    frame, keys = load()
    return cost(
        lambda: halengine.analyze(frame, **keys | more), repeats=3 if len(frame) < 2000 and not more else 1
    )


def main() -> None:
    costs = {case: in_new_process(measure, case) for case in CASES}
    table = pd.DataFrame(costs.values()).drop(columns="wall_seconds")
    publish("benchmarks/point.md", "analyze", table.set_axis(pd.Index(costs, name="study")).reset_index())


if __name__ == "__main__":
    main()
