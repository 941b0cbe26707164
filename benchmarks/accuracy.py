"""Held-out loss of default HAL against default gradient boosting and random forests, on real tables.

scikit-learn's tables and NHEFS always run. The others run if HALENGINE_REFERENCE_DATA names their folder.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import datasets, ensemble
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

import halengine
from validation.harness import publish

FOLDS = 5
NHEFS = "sex race age education smokeintensity smokeyrs exercise active wt71 ht marital alcoholfreq"
PENSION = "age inc educ fsize marr twoearn db pira hown"
ACTG = "age wtkg hemo homo drugs karnof oprior z30 preanti race gender str2 symptom cd40 cd80 treat"
BREAST = "age meno size_cat grade nodes pgr er study"
FILES = [
    ("NHEFS, weight change", "nhefs", "wt82_71", f"{NHEFS} qsmk"),
    ("NHEFS, death", "nhefs", "death", f"{NHEFS} qsmk"),
    ("NHEFS, quitting", "nhefs", "qsmk", NHEFS),
    ("401(k), assets", "pension401k", "net_tfa", f"{PENSION} e401"),
    ("401(k), eligibility", "pension401k", "e401", PENSION),
    ("ACTG 175, CD4 count", "actg175", "cd420", ACTG),
    ("ACTG 175, event", "actg175", "cens", ACTG),
    ("GBSG and Rotterdam, event", "gbsg_rotterdam", "rfs_event", f"{BREAST} hormon"),
    ("GBSG and Rotterdam, therapy", "gbsg_rotterdam", "hormon", BREAST),
    ("WASH Benefits, growth", "wash", "laz", "aged sex momedu hfiacat intervention study"),
]


class Table(NamedTuple):
    name: str
    X: pd.DataFrame
    y: pd.Series

    @property
    def classes(self) -> bool:
        return self.y.nunique() <= 10


def tables() -> Iterator[Table]:
    for name in ("diabetes", "breast_cancer", "wine", "iris", "digits"):
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True, as_frame=True)
        yield Table(name.replace("_", " ").capitalize(), X, y)
    folders = [
        Path(__file__).parents[1] / "data",
        *map(Path, filter(None, [os.getenv("HALENGINE_REFERENCE_DATA")])),
    ]
    for name, stem, response, covariates in FILES:
        if path := next(filter(Path.exists, (folder / stem / f"{stem}.csv" for folder in folders)), None):
            frame = pd.read_csv(path)[[response, *covariates.split()]].dropna()
            yield Table(name, pd.get_dummies(frame.drop(columns=response), dtype=float), frame[response])


def learners(table: Table) -> dict[str, Any]:
    kind = "Classifier" if table.classes else "Regressor"
    return {
        "HAL": getattr(halengine, f"HAL{kind}")(),
        "boosting": getattr(ensemble, f"HistGradientBoosting{kind}")(random_state=0),
        "forest": getattr(ensemble, f"RandomForest{kind}")(random_state=0),
    }


def held_out_loss(learner: Any, table: Table, seed: int) -> float:
    """Mean squared error or log loss over outer folds. All tuning happens inside them."""
    folds = (StratifiedKFold if table.classes else KFold)(FOLDS, shuffle=True, random_state=seed)
    method = "predict_proba" if table.classes else "predict"
    predicted = cross_val_predict(clone(learner), table.X, table.y, cv=folds, method=method)
    if not table.classes:
        return mean_squared_error(table.y, predicted)
    # A forest may give a class no vote at all; one such miss should not decide the table.
    predicted = np.clip(predicted, 1e-3, None)
    return log_loss(table.y, predicted / predicted.sum(axis=1, keepdims=True))


def compare(table: Table) -> dict[str, object]:
    losses, seconds = {}, []
    seeds = range(5 if len(table.X) < 1000 else 1)
    for name, learner in learners(table).items():
        start = time.process_time()
        losses[name] = np.mean([held_out_loss(learner, table, seed) for seed in seeds])
        seconds.append((time.process_time() - start) / (FOLDS * len(seeds)))
    return {
        "table": table.name,
        "size": "{:,} x {}".format(*table.X.shape),
        "loss": "log" if table.classes else "squared",
        **{name: f"{loss:,.4g}" if loss < 1e4 else f"{loss:,.0f}" for name, loss in losses.items()},
        "ratio": losses["HAL"] / min(losses["boosting"], losses["forest"]),
        "CPU seconds a fit": ", ".join(f"{second:.2f}" for second in seconds),
    }


def main() -> None:
    halengine.HALRegressor().fit(*datasets.load_diabetes(return_X_y=True))  # loads the compiled kernels
    results = pd.DataFrame(map(compare, tables()))
    mean = pd.DataFrame({"table": ["Mean"], "ratio": results["ratio"].mean()})
    publish("benchmarks/accuracy.md", "real tables", pd.concat([results, mean]).fillna(""))


if __name__ == "__main__":
    main()
