"""cleverly's risk difference with gradient boosting. Run by `benchmarks.events`, in the peers' environment.

Usage: peer_events.py FILE HORIZON. Prints CPU seconds, the estimate and its standard error.
"""

import sys
import time

import pandas as pd
from cleverly import CausalStudy, RegimeContrast, TimeToEvent
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

data, horizon = pd.read_csv(sys.argv[1]), int(sys.argv[2])
# Times must be positive, so those who were never followed are left out.
data = data[data["time"] > 0]
covariates = list(data.columns.drop(["A", "time", "status"]))
design = TimeToEvent("time", "status", "A", covariates, grid=range(1, horizon + 1))
boosting = {"max_iter": 50, "max_leaf_nodes": 8, "min_samples_leaf": 50, "random_state": 0}
started = time.process_time()
result = (
    CausalStudy(data, design=design)
    .identify(RegimeContrast({"treated": 1, "control": 0}, "control", horizons=[horizon]))
    .estimate(
        outcome_learner=HistGradientBoostingClassifier(**boosting),
        pseudo_learner=HistGradientBoostingRegressor(**boosting),
        treatment_learner=HistGradientBoostingClassifier(**boosting),
        censoring_learner=HistGradientBoostingClassifier(**boosting),
        n_folds=5,
        random_state=0,
    )
)
seconds, first_cause = time.process_time() - started, next(iter(result.estimates.values()))
print(seconds, first_cause.psi, first_cause.std_error)
