"""Small studies for the tests, with quick parametric learners where HAL is not the point."""

import numpy as np
import pandas as pd
from scipy.special import expit

import halengine

LINEAR = {"outcome": "linear", "propensity": "linear", "missingness": "linear"}


def linear_world(n=600, seed=0, binary=False, arms=2, confounding=1.0):
    """Arm k adds k (or 0.6 k to the logit), and both nuisances are linear in `x` and `z`."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(-1, 1, n), rng.integers(2, size=n).astype(float)
    treated = rng.random(n) < expit(confounding * (x + 0.5 * z) - 0.25 + np.log(arms - 1))
    a = treated * rng.integers(1, arms, size=n)
    y = (rng.random(n) < expit(x + 0.6 * a - 0.5)) * 1.0 if binary else 5 + 2 * x + z + a + rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "a": a, "y": y})


def run(frame, *analyses, **settings):
    keys = {"treatment": "a", "outcome": "y", "covariates": ["x", "z"], "learners": LINEAR, "repeats": 1}
    return halengine.analyze(frame, **(keys | settings), analyses=analyses)


def first(frame, *analyses, **settings):
    return run(frame, *analyses, **settings).estimates.iloc[0]


def codes(results):
    return set(results.findings["code"])
