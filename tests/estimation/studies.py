"""Small studies with a time to event, and plain estimators to set beside the engine's."""

import numpy as np
import pandas as pd
from scipy.special import expit

import halengine
from tests.point.studies import LINEAR

HORIZON = 5


def timed_world(n=600, seed=0, competing=False, confounding=1.0):
    """Whole years. Treatment lowers the event's hazard, and more so as `x` rises."""
    rng = np.random.default_rng(seed)
    x, z = rng.uniform(-1, 1, n), rng.integers(2, size=n).astype(float)
    a = (rng.random(n) < expit(confounding * (1.2 * x + 0.5 * z - 0.25))) * 1
    hazards = [
        np.exp(-2.6 + 0.4 * x),
        event_hazard(x, a),
        np.exp(-2.4 + 0.5 * a - 0.5 * x) * competing + 1e-9,
    ]
    times = np.ceil(rng.exponential(size=(3, n)) / hazards)
    order = np.argmin(times[[1, 2, 0]], axis=0)
    return pd.DataFrame(
        {"x": x, "z": z, "a": a, "time": times.min(axis=0), "status": np.array([1, 2, 0])[order]}
    )


def event_hazard(x, a):
    return np.exp(-1.8 + 0.8 * x - a * (0.5 + 0.6 * x))


def timed(data, *analyses, outcome=None, **settings):
    keys = {"treatment": "a", "covariates": ["x", "z"], "learners": LINEAR, "repeats": 1, "folds": 3}
    outcome = {"time": "time", "status": "status", "event": 1, "horizon": HORIZON} | (outcome or {})
    return halengine.analyze(data, outcome=outcome, **(keys | settings), analyses=analyses)


def aalen_johansen(rows, cause, weights=None, horizon=HORIZON):
    """The cause's risk at the horizon, and the area under it."""
    weights, alive, risk, area = np.ones(len(rows)) if weights is None else weights, 1.0, 0.0, 0.0
    for time in np.unique(rows.time[rows.time <= horizon]):
        at_risk, now = weights @ (rows.time >= time), rows.time == time
        jump = alive * (weights @ (now & (rows.status == cause))) / at_risk
        risk, area = risk + jump, area + jump * (horizon - time)
        alive *= 1 - weights @ (now & (rows.status > 0)) / at_risk
    return np.array([risk, area])
