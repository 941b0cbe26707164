"""Small tables with a known regression function."""

import numpy as np
import pandas as pd

from halengine.learners.encoding import Encoding
from halengine.learners.fit import fitter
from halengine.learners.problem import Problem


def patients(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.uniform(20, 80, rows),
            "weight": rng.lognormal(4.3, 0.2, rows),
            "smoker": rng.random(rows) < 0.3,
            "site": rng.choice(["north", "south", "west"], rows),
        }
    )


def truth(X):
    slope = np.maximum(X["age"] - 50, 0) / 15
    return (slope * (1 + X["smoker"]) + (X["weight"] > 80) - 0.8 * (X["site"] == "west")).to_numpy(float)


def sample(rows=400, seed=0, noise=0.5):
    X = patients(rows, seed)
    return X, truth(X) + noise * np.random.default_rng([seed, 1]).standard_normal(rows)


def problem(X, y, loss="squared", folds=None, **more):
    frame = pd.DataFrame(X).rename(columns=str)
    encoding = Encoding.learn(frame)
    folds = np.arange(len(y)) % 5 if folds is None else folds
    return Problem(encoding.transform(frame), encoding.features, np.asarray(y, float), loss, folds, **more)


def error(predicted, expected):
    return float(np.mean((predicted - expected) ** 2))


def fit_learner(learner, given, seed):
    return fitter(learner, given, seed)(given.folds)
