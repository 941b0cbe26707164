"""The solver's speed and memory: python -m benchmarks.solver [table ...]."""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from benchmarks.measure import Cost, cost, in_new_process
from benchmarks.regressions import Case
from halengine.hal import LOSSES, Path
from validation.harness import publish

BOTH = ("squared", "logistic")
CORNERS = {
    "all knots, main effects": Case(20_000, 10, "squared", 0, 1, all_knots=True),
    "all knots, pairs": Case(2000, 6, "squared", 0, 2, all_knots=True),
    "all knots, hinge pairs": Case(2000, 6, "logistic", 1, 2, all_knots=True),
    "all knots, triples": Case(500, 6, "squared", 0, 3, all_knots=True),
    "order 2": Case(2000, 10, "squared", 2, 2),
    "monotone": Case(2000, 10, "logistic", 1, 2, increasing=(1, 4)),
    "counts": Case(2000, 10, "poisson", 1, 2),
    "200 covariates, main effects": Case(6000, 200, "logistic", 1, 1, "claims"),
    "200 covariates, every pair": Case(6000, 200, "logistic", 1, 2, "claims"),
}


def measure(case: Case, n_jobs: int = 1) -> tuple[Cost, float]:
    """The cost of a cross-validated fit once compiled, and its risk."""
    small = replace(case, rows=200, columns=min(case.columns, 12))
    small.fit(*small.simulate())
    X, y = case.simulate()
    risks: list[float] = []
    with threadpool_limits(1):
        spent = cost(lambda: risks.append(case.fit(X, y, n_jobs).risk), repeats=3 if X.size < 50_000 else 1)
    return spent, risks[0]


def timings(case: Case) -> dict[str, object]:
    spent, risk = measure(case)
    terms = f"{case.basis(case.simulate()[0]).size:,}"
    return {**case.label, "terms": terms, "CPU_s": spent.cpu_seconds, "risk": f"{risk:.4f}"}


def boosting(case: Case) -> tuple[Cost, float]:
    """Default histogram gradient boosting, cross-validated on the same folds."""
    (X, y), folds, eta = case.simulate(), case.folds, np.empty(case.rows)
    squared = case.loss == "squared"
    model = (HistGradientBoostingRegressor if squared else HistGradientBoostingClassifier)(random_state=0)

    def cross_validate() -> None:
        for held in (folds == fold for fold in np.unique(folds)):
            model.fit(X[~held], y[~held])
            eta[held] = model.predict(X[held]) if squared else model.decision_function(X[held])

    with threadpool_limits(1):
        return cost(cross_validate), float(LOSSES[case.loss].value(y, eta).mean())


def scaling() -> list[dict[str, object]]:
    rows = []
    for loss in BOTH:
        previous = np.nan
        for n in 1000, 10_000, 100_000, 1_000_000:
            case = Case(n, 10, loss, 1, 2)
            # A child inherits its parent's peak memory, so the parent does no large work itself.
            ours, our_risk = in_new_process(measure, case)
            theirs, their_risk = in_new_process(boosting, case)
            rows.append(
                {
                    "rows": f"{n:,}",
                    "loss": loss,
                    "ours_s": ours.cpu_seconds,
                    "times_the_row_above": ours.cpu_seconds / previous,
                    "peak_GB": ours.peak_gb,
                    "boosting_s": theirs.cpu_seconds,
                    "ours_/_boosting": ours.cpu_seconds / theirs.cpu_seconds,
                    "our_risk": f"{our_risk:.4f}",
                    "boosting_risk": f"{their_risk:.4f}",
                }
            )
            previous = ours.cpu_seconds
    return rows


def cores() -> list[dict[str, object]]:
    rows = []
    for case in (Case(300_000, 10, loss, 1, 2) for loss in BOTH):
        (one, risk), (two, same_risk) = measure(case), measure(case, n_jobs=2)
        seconds = {"one_core_s": one.wall_seconds, "two_cores_s": two.wall_seconds}
        speed_up = one.wall_seconds / two.wall_seconds
        rows.append({**case.label, **seconds, "speed-up": speed_up, "identical": risk == same_risk})
    return rows


def prediction() -> list[dict[str, object]]:
    case = Case(10_000, 10, "squared", 1, 2)
    X, y = case.simulate()
    path = Path(case.basis(X), X, y, folds=case.folds)
    fit = path.solution(path.cross_validate().alpha).full()
    new = np.random.default_rng(1).random((1_000_000, 10))
    return [
        {
            "rows": f"{n:,}",
            "terms": len(fit.terms),
            "CPU_ms": 1e3 * cost(partial(fit.predict, new[:n]), 3).cpu_seconds,
        }
        for n in (1000, 1_000_000)
    ]


TABLES = {
    "corners": lambda: [{"corner": name, **timings(case)} for name, case in CORNERS.items()],
    "prediction": prediction,
    "scaling": scaling,
    "cores": cores,
}


def main() -> None:
    for name in sys.argv[1:] or TABLES:
        publish("benchmarks/solver.md", name, pd.DataFrame(TABLES[name]()))


if __name__ == "__main__":
    main()
