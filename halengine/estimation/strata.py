"""What stratified randomisation takes from the variance (Bugni, Canay and Shaikh 2018; Wang et al. 2023).

Arms are balanced within each stratum, so what a stratum's patients share cancels in a comparison. That
share is moved from the residuals to the predictions, with one term for each arm and stratum.
"""

from dataclasses import replace

import numpy as np

from halengine.arrays import Bools, Floats
from halengine.estimation.scores import Scores
from halengine.estimation.weights import in_each_arm

FEWEST_IN_CELL = 2
"""A stratum with fewer in an arm cannot show its own variance, and is merged with the others like it."""


def stratified(scores: Scores, *, moves: bool) -> Scores:
    """If it `moves`, the estimate allows for any imbalance that is left, which also serves minimisation."""
    weights, cohort = scores.weights, scores.weights.cohort
    arms, rows = weights.group.arms, weights.group.rows
    had, sampling = in_each_arm(cohort)[:, arms] & rows[:, None], cohort.weights * rows
    strata = cohort.frame["stratum"].to_numpy().astype(int) + 1

    def totals(columns: Floats | Bools) -> Floats:
        return np.column_stack([np.bincount(strata, column) for column in columns.T])[strata]

    strata[totals(had).min(axis=1) < FEWEST_IN_CELL] = 0
    counts, sizes = totals(had), totals(had * sampling[:, None])
    usable = (rows & (counts.min(axis=1) >= FEWEST_IN_CELL))[:, None]
    counts, sizes = np.where(usable, counts, FEWEST_IN_CELL), np.where(usable, sizes, 1.0)
    chance = sampling @ had / sampling.sum() if weights.normalised else weights.chances.propensity[:, arms]
    errors = scores.residuals * chance * sampling.mean()
    shared = totals(errors * sampling[:, None]) / sizes
    observed = sizes / np.maximum(totals(sampling[:, None]), 1e-300)
    # Each cell's mean uses a degree of freedom, of which the spread of those means gives a part back.
    inflation = np.sqrt((counts - np.minimum(observed, 1)) / (counts - 1))
    residuals = had * (errors - shared) * inflation / (observed if moves else chance) / sampling.mean()
    moved = replace(
        scores,
        fitted=scores.fitted + usable * shared,
        residuals=np.where(usable, residuals, scores.residuals),
        initial=None,
        bernoulli=False,
    )
    return (
        moved
        if moves
        else replace(
            moved.linearised(moved.fitted, moved.residuals, scores.values),
            limits=scores.limits,
            beside=scores.beside,
        )
    )
