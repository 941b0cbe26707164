"""What the report costs, in time and size, beside the analysis that it shows."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import halengine
from benchmarks.measure import cost
from validation.harness import publish

ESTIMANDS = ("ate", "att", "arm_means")
CASES = [(500, 5, 1), (5_000, 5, 1), (50_000, 5, 1), (1_000, 200, 1), (1_000, 5, 60)]
"""Rows, covariates and analyses."""


def study(rows: int, covariates: int, analyses: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    generator = np.random.default_rng(0)
    W = generator.normal(size=(rows, covariates))
    treated = (generator.random(rows) < 1 / (1 + np.exp(-W[:, 0] / 2))).astype(int)
    frame = pd.DataFrame(W).add_prefix("w")
    asked = [{"estimand": ESTIMANDS[k % 3], "truncation": 0.01 + k / 500} for k in range(analyses)]
    keys = {"treatment": "a", "outcome": "y", "covariates": list(frame), "analyses": asked}
    return frame.assign(a=treated, y=treated + np.sin(W[:, 0]) + generator.normal(size=rows)), keys


def measure(case: tuple[int, int, int], path: Path) -> dict[str, Any]:
    (frame, keys), results = study(*case), []
    analysis = cost(lambda: results.append(halengine.analyze(frame, **keys)))
    report = cost(lambda: results[0].report(path), repeats=3)
    return dict(zip(("rows", "covariates", "analyses"), (f"{size:,}" for size in case), strict=True)) | {
        "analysis_cpu_seconds": analysis.cpu_seconds,
        "report_cpu_seconds": report.cpu_seconds,
        "report_kB": round(path.stat().st_size / 1000),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        measure(CASES[0], path)  # loads the compiled kernels and the templates
        publish("benchmarks/report.md", "report", pd.DataFrame([measure(case, path) for case in CASES]))


if __name__ == "__main__":
    main()
