"""The cost of fusing a trial of 300 with external data, from 1,500 rows to half a million."""

from dataclasses import replace

import pandas as pd

import halengine
from benchmarks.measure import Cost, cost, in_new_process
from validation.fusion_designs import DESIGNS
from validation.harness import publish

BORROWING = {"protected": {}, "bounded": {"bias_bound": 0.1}, "atmle": {}}
CASES = [
    ("standard", 1500, "protected"),
    ("standard", 1500, "atmle"),
    ("clinic", 1500, "protected"),
    ("binary", 1500, "protected"),
    ("risk", 1500, "protected"),
    ("standard", 500_000, "protected"),
    ("binary", 500_000, "protected"),
]


def measure(design: str, external_rows: int, borrowing: str) -> Cost:
    analyses = [{"borrowing": borrowing, **BORROWING[borrowing]}]
    data, keys = DESIGNS[design].draw(1)
    halengine.analyze(data, **keys, analyses=analyses)  # loads the compiled kernels
    data, keys = replace(DESIGNS[design], external_rows=external_rows).draw(0)
    return cost(
        lambda: halengine.analyze(data, **keys, analyses=analyses), 3 if external_rows < 10_000 else 1
    )


def main() -> None:
    costs = pd.DataFrame(in_new_process(measure, *case) for case in CASES).drop(columns="wall_seconds")
    cases = pd.DataFrame(CASES, columns=["design", "external_rows", "borrowing"])
    publish("benchmarks/fusion.md", "fusion", cases.join(costs))


if __name__ == "__main__":
    main()
