"""Fit small made-up studies, so that an image's first real run finds the kernels compiled."""

import numpy as np
import pandas as pd

import halengine

ROWS = 400

generator = np.random.default_rng(0)
frame = pd.DataFrame(generator.normal(size=(ROWS, 3)), columns=["w1", "w2", "w3"])
frame["arm"] = generator.binomial(1, 1 / (1 + np.exp(-frame["w1"])))
frame["y"] = frame["arm"] + np.sin(2 * frame["w1"]) + frame["w2"] * frame["w3"] + generator.normal(size=ROWS)
frame["time"], frame["status"] = generator.exponential(size=ROWS), generator.binomial(1, 0.7, ROWS)

for outcome in ("y", {"time": "time", "status": "status", "event": 1, "horizon": 1}):
    halengine.analyze(frame, treatment="arm", outcome=outcome, covariates=["w1", "w2", "w3"])
