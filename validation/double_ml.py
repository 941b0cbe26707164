"""The default estimator beside DoubleML and the oracle, on the same samples of 1,000 rows."""

import time
import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from doubleml import DoubleMLData, DoubleMLIRM
from sklearn import ensemble
from threadpoolctl import threadpool_limits

import halengine
from validation.designs import DESIGNS, Design
from validation.harness import options, publish, replicate, summarise

ROWS = 1000
PEERS = {
    "DoubleML, forests": (
        ensemble.RandomForestRegressor,
        ensemble.RandomForestClassifier,
        {"min_samples_leaf": 5},
    ),
    "DoubleML, boosting": (
        ensemble.HistGradientBoostingRegressor,
        ensemble.HistGradientBoostingClassifier,
        {"max_depth": 3},
    ),
}


def ours(design: Design, frame: pd.DataFrame, keys: dict[str, Any]) -> tuple[float, float]:
    row = halengine.analyze(frame, **keys).estimates.iloc[0]
    return row.estimate, row.std_error


def oracle(design: Design, frame: pd.DataFrame, keys: dict[str, Any]) -> tuple[float, float]:
    scores = design.oracle_scores(frame)
    return scores.mean(), scores.sem()


def double_ml(peer: str, design: Design, frame: pd.DataFrame, keys: dict[str, Any]) -> tuple[float, float]:
    regressor, classifier, settings = PEERS[peer]
    data = DoubleMLData.from_arrays(
        pd.get_dummies(frame[keys["covariates"]], dtype=float).to_numpy(),
        frame.Y.to_numpy(),
        frame.A.to_numpy(),
    )
    outcome = (classifier if design.binary else regressor)(random_state=0, **settings)
    np.random.seed(0)  # noqa: NPY002 - DoubleML draws its folds from the global generator
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        model = DoubleMLIRM(data, outcome, classifier(random_state=0, **settings), n_folds=5).fit()
    return model.coef[0], model.se[0]


def one_run(name: str, seed: int) -> list[dict[str, Any]]:
    design, rows = DESIGNS[name], []
    frame, keys = design.draw(seed, ROWS)
    methods = {
        "halengine": ours,
        **{peer: partial(double_ml, peer) for peer in PEERS},
        "oracle": oracle,
    }
    for method, estimator in methods.items():
        started = time.process_time()
        estimate, error = estimator(design, frame, keys)
        interval = {"lower": estimate - 1.96 * error, "upper": estimate + 1.96 * error}
        rows.append(
            {
                "design": name,
                "method": method,
                "estimate": estimate,
                "std_error": error,
                **interval,
                "cpu_seconds": time.process_time() - started,
            }
        )
    return rows


def main() -> None:
    chosen, parts = options(__doc__, runs=200), []
    for name in ("continuous", "binary", "clinic, 1,000"):
        runs = replicate(partial(one_run, name), range(chosen.runs), chosen.jobs)
        rows = pd.DataFrame([row for run in runs for row in run]).assign(truth=DESIGNS[name].truth["ate"])
        table = summarise(rows, ["design", "method"])
        table["rmse"] = np.sqrt(table["mse"])
        estimates = rows["estimate"].to_numpy().reshape(len(runs), -1)
        table["from_oracle"] = np.sqrt(np.mean((estimates - estimates[:, -1:]) ** 2, axis=0))
        table["cpu_seconds"] = rows.groupby("method", sort=False)["cpu_seconds"].median().to_numpy()
        parts.append(
            table[["design", "method", "runs", "rmse", "from_oracle", "width", "coverage", "cpu_seconds"]]
        )
    publish("validation/point.md", "double-ml", pd.concat(parts))


if __name__ == "__main__":
    main()
