"""How much each covariate does in a fit."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from halengine.learners.model import HalModel
from halengine.learners.problem import Feature
from halengine.learners.training import Rows


def importance_table(model: HalModel, rows: Rows, features: Sequence[Feature]) -> pd.DataFrame:
    """The mean squared change in the linear predictor when each covariate is shuffled, as shares."""
    solution, scaling = model.solution, model.scaling
    shuffled = np.random.default_rng(0).permutation(len(rows))
    weights = None if rows.weights is None else rows.weights * rows.weights[shuffled]
    parts = solution.terms.evaluate(rows.scaled) * solution.coefficients[0]
    linear_parts = rows.linear * solution.unpenalised[0]
    scaled = rows.scaled.copy()
    changes = dict.fromkeys((feature.covariate for feature in features), 0.0)
    columns = solution.terms.columns
    in_use = [*scaling.linear, *(scaling.splines[a] for a in np.unique(columns[columns >= 0]))]
    covariates = np.array([axis.feature.covariate for axis in scaling.splines], dtype=str)
    for name in {axis.feature.covariate for axis in in_use}:
        own = np.flatnonzero(covariates == name)
        linear = linear_parts[:, [axis.feature.covariate == name for axis in scaling.linear]].sum(axis=1)
        change = linear[shuffled] - linear
        if len(used := np.flatnonzero(np.isin(columns, own).any(axis=1))):
            scaled[:, own] = rows.scaled[:, own][shuffled]
            change += solution.terms[used].evaluate(scaled) @ solution.coefficients[0, used]
            change -= parts[:, used].sum(axis=1)
            scaled[:, own] = rows.scaled[:, own]
        changes[name] = np.average(change**2, weights=weights)
    names, sizes = np.array(list(changes), dtype=str), np.array(list(changes.values()), dtype=float)
    ranked = np.argsort(-sizes, kind="stable")
    return pd.DataFrame({"covariate": names[ranked], "importance": sizes[ranked] / (sizes.sum() or 1)})
