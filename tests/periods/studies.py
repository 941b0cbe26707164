"""A small world in which sicker patients stop treatment, and in which any regime can be enforced."""

import numpy as np
import pandas as pd
from scipy.special import expit

from halengine import analyze

LINEAR = dict.fromkeys(["outcome", "propensity", "missingness"], "linear")
PERIODS = 3
DIED = {"column": "status", "type": "time_to_event", "horizon": PERIODS}
SETTINGS = {
    "id": "id",
    "period": "month",
    "treatment": "drug",
    "outcome": DIED,
    "covariates": ["age", "sex"],
    "time_varying": ["marker"],
    "learners": LINEAR,
    "folds": 3,
    "repeats": 1,
}


def world(n=400, seed=0, periods=PERIODS, competing=0.0, deaths=True, enforce=None):
    """Long rows. `enforce(t, natural, previous, marker)` sets the treatment, and then no one drops out."""
    rng = np.random.default_rng(seed)
    age, sex, marker = rng.normal(size=n), rng.integers(2, size=n), rng.normal(size=n)
    drug, alive, rows = np.zeros(n, dtype=int), np.ones(n, dtype=bool), []
    for t in range(periods):
        chance = expit(np.where(drug, 1.8 - marker, -1.2 + 0.5 * marker) if t else 0.5 * marker + 0.3 * age)
        natural = (rng.random(n) < chance).astype(int)
        drug = natural if enforce is None else enforce(t, natural, drug, marker) + np.zeros(n, dtype=int)
        draw, hazard = rng.random(n), expit(-2.2 + 0.8 * marker + 0.3 * age - 0.4 * drug) * deaths
        status = np.select([draw < hazard, draw > 1 - (1 - hazard) * competing * (1 + drug)], [1, 2], 0)
        score = marker + 0.3 * age - 0.3 * drug + rng.normal(0, 0.5, n)
        columns = {"id": np.arange(n), "month": t + 1, "age": age, "sex": sex, "marker": marker, "drug": drug}
        frame = pd.DataFrame(columns | {"status": status, "score": score})
        rows.append(frame.assign(when_sick=(marker > 0) * 1, never=0)[alive])
        leaves = rng.random(n) < expit(-2.2 + (marker if deaths else (0.5 + drug) * np.clip(score, -2, 1.5)))
        alive = alive & (status == 0) & ~(leaves & (enforce is None))
        marker = 0.7 * marker - 0.5 * drug + rng.normal(0, 0.7, n)
    return pd.concat(rows, ignore_index=True)


def run(data, *analyses, **changes):
    return analyze(data, **SETTINGS | changes, analyses=list(analyses))


def main(results, table="estimates"):
    """The first analysis's rows."""
    rows = results.tables[table]
    return rows[rows["analysis"] == results.estimates["analysis"].iloc[0]].reset_index(drop=True)
