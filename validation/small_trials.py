"""Small trials beside the oracle, alone and fused, and many small strata beside ANCOVA."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t

from halengine.arrays import Floats
from validation.combinations import run_analyses
from validation.harness import options, publish, replicate
from validation.questions import WORLDS, scores_in

PAGE = "validation/questions.md"
SIZES, EXTERNAL = (100, 200, 300), 600
SITES, PER_SITE = 30, 8
Row = dict[str, Any]


def _outcome(score: Floats, arm: Any, noise: Floats) -> Floats:
    return score + arm * (1 + 0.3 * score) + noise


def _judged(world: str, method: str, estimate: float, std_error: float, half_width: float) -> Row:
    error = estimate - (1 + 0.3 * scores_in(world).mean())
    return {"method": method, "error": error, "se": std_error, "covers": abs(error) <= half_width}


def _ours(world: str, data: Any, keys: Row, asked: dict[str, Row], seed: int) -> list[Row]:
    found = {name: own["estimates"].iloc[0] for name, own in run_analyses(data, keys, asked, seed).items()}
    return [
        _judged(world, name, *found[name][["estimate", "std_error"]], _half(found[name])) for name in asked
    ]


def _half(row: pd.Series) -> float:
    return (row["upper"] - row["lower"]) / 2


def small(seed: int) -> list[Row]:
    """Sizes and worlds take turns. The external controls are biased."""
    size, world = SIZES[seed % len(SIZES)], list(WORLDS)[seed % len(WORLDS)]
    rng, W, score, _ = WORLDS[world].draw(seed, size + EXTERNAL)
    noise, in_trial = rng.normal(size=len(W)), np.arange(len(W)) < size
    arm = rng.integers(2, size=len(W)) * in_trial
    frame = W.assign(A=arm, Y=_outcome(score, arm, noise) + 0.5 * ~in_trial)
    keys = {"treatment": {"column": "A", "probability": 0.5}, "outcome": "Y", "covariates": list(W.columns)}
    asked = {"alone": {"estimator": "trial_only"}, "fused": {"estimator": "fusion"}}
    rows = _ours(
        world, {"trial": frame[:size], "registry": frame[size:]}, keys | {"trial": "trial"}, asked, seed
    )
    oracle = pd.Series(1 + 0.3 * score + (4 * arm - 2) * noise)[:size]
    rows.append(_judged(world, "oracle", oracle.mean(), oracle.sem(), 1.96 * oracle.sem()))
    return [
        row | {"design": f"{size} patients", "beyond": row["covers"] - 1.0 * rows[-1]["covers"]}
        for row in rows
    ]


def stratified(world: str, seed: int) -> list[Row]:
    """Permuted blocks within sites that differ. ANCOVA has a term for each site and covariate."""
    rng, W, score, _ = WORLDS[world].draw(seed, SITES * PER_SITE)
    site, arm = np.arange(len(W)) // PER_SITE, np.arange(len(W)) % 2
    y = _outcome(score, arm, rng.normal(size=len(W))) + rng.normal(size=SITES)[site]
    keys = {"treatment": {"column": "A", "strata": "site"}, "outcome": "Y", "covariates": list(W.columns)}
    rows = _ours(world, W.assign(A=arm, site=site, Y=y), keys, {"halengine": {}}, seed)
    X = np.column_stack([arm, W, np.eye(SITES)[site]])
    (slopes, squares, *_), freedom = np.linalg.lstsq(X, y), len(y) - X.shape[1]
    error = np.sqrt(squares.item() / freedom * np.linalg.inv(X.T @ X)[0, 0])
    rows.append(_judged(world, "ANCOVA", slopes[0], error, t.ppf(0.975, freedom) * error))
    return [row | {"design": world} for row in rows]


def summary(rows: pd.DataFrame) -> pd.DataFrame:
    groups = rows.groupby(["design", "method"], sort=False)
    columns = {"runs": groups.size(), "coverage": groups["covers"].mean()}
    columns["coverage_mcse"] = groups["covers"].sem()
    if "beyond" in rows:
        columns |= {"less_the_oracle's": groups["beyond"].mean()}
        columns |= {"less_the_oracle's_mcse": groups["beyond"].sem()}
    errors = groups["se"].mean()
    columns |= {"bias/se": groups["error"].mean() / errors, "mean_se": errors, "sd": groups["error"].std()}
    return pd.DataFrame(columns).reset_index()


def main() -> None:
    given = options(__doc__, runs=500)
    runs = [replicate(partial(stratified, world), range(given.runs), given.jobs) for world in WORLDS]
    publish(PAGE, "strata", summary(pd.DataFrame([row for own in runs for run in own for row in run])))
    rows = pd.DataFrame(
        [row for run in replicate(small, range(given.runs * 9 // 5), given.jobs) for row in run]
    )
    publish(PAGE, "small", summary(pd.concat([rows, rows.assign(design="all")])))


if __name__ == "__main__":
    main()
