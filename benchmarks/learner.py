"""The cost of one default HAL fit with five folds, from small tables to large and wide ones."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.measure import cost, in_new_process
from halengine.learners.hal import fit_hal
from halengine.learners.problem import Feature, Loss, Problem
from halengine.spec.learners import Hal
from validation.harness import publish

SHAPES = [(500, 5), (6000, 50), (20_000, 200), (100_000, 10), (1_000_000, 10)]


def problem(rows: int, columns: int, loss: Loss) -> Problem:
    """Correlated columns, in turn normal, log-normal, binary and counts; a curve, a step and interactions."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((columns, rows)).T
    for j in range(1, columns):
        X[:, j] = 0.5 * X[:, j - 1] + 0.866 * X[:, j]
    X[:, 1::4], X[:, 2::4], X[:, 3::4] = np.exp(X[:, 1::4]), X[:, 2::4] > 0.5, np.floor(np.exp(X[:, 3::4]))
    signal = 0.3 * X[:, 0] ** 2 + np.log1p(X[:, 1]) + (X[:, 4] > 0.5) + 0.5 * X[:, 2] * X[:, 0] - 1.5
    signal += np.sin(X[:, 0] * X[:, 4]) + 0.1 * X[:, 8::4].sum(axis=1)
    y = signal + rng.standard_normal(rows) if loss == "squared" else 1.0 * (rng.random(rows) < expit(signal))
    return Problem(X, tuple(Feature(f"x{j}") for j in range(columns)), y, loss, np.arange(rows) % 5)


def measure(rows: int, columns: int, loss: Loss) -> dict[str, object]:
    fit_hal(Hal(), problem(200, 5, loss))  # loads the compiled kernels
    given = problem(rows, columns, loss)
    spent = cost(lambda: fit_hal(Hal(), given), repeats=5 if rows < 1000 else 1)
    return {
        "size": f"{rows:,} x {columns}",
        "loss": loss,
        "CPU seconds": spent.cpu_seconds,
        "peak GB": spent.peak_gb,
    }


def main() -> None:
    costs = [in_new_process(measure, *shape, loss) for shape in SHAPES for loss in ("squared", "logistic")]
    publish("benchmarks/accuracy.md", "cost", pd.DataFrame(costs))


if __name__ == "__main__":
    main()
