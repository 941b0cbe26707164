"""Cox's model with the arm as its only term, and Efron's method for ties."""

import numpy as np
import scipy

from halengine.arrays import Floats
from halengine.estimation.scores import Scores
from halengine.nuisance.hazard import FollowUp

FARTHEST = 20.0
"""A log hazard ratio beyond this is infinite, to rounding."""


def cox_scores(like: Scores, follow_up: FollowUp) -> Scores:
    """Scores whose difference is the log hazard ratio of a group's two arms.

    Its standard error is the model's, as other programs print it; with weights or clusters, the sandwich.
    """
    cohort, seen = like.weights.cohort, like.weights.seen
    rows = np.flatnonzero(seen.any(axis=1))
    time, event, arm = follow_up.time[rows], follow_up.event[rows], seen[rows, 1] * 1
    weights = cohort.weights[rows]
    times, tied = np.unique(time[event], return_counts=True)
    faced = np.searchsorted(times, time, side="right")

    def by_time(counted: Floats) -> Floats:
        return np.array([np.bincount(faced, counted * (arm == own), len(times) + 1) for own in (0, 1)])

    at_risk, events = np.cumsum(by_time(weights)[:, ::-1], axis=1)[:, -2::-1], by_time(weights * event)[:, 1:]
    step = np.repeat(np.arange(len(times)), tied)
    gone = (np.arange(len(step)) - (np.cumsum(tied) - tied)[step]) / tied[step]
    left, size = at_risk[:, step] - gone * events[:, step], (events.sum(axis=0) / tied)[step]

    def share(log_ratio: float, sizes: Floats) -> Floats:
        return sizes[1] / (sizes[1] + np.exp(-log_ratio) * sizes[0])

    def score(log_ratio: float) -> float:
        return float(events[1].sum() - size @ share(log_ratio, left))

    residuals = np.zeros(seen.shape)
    if not score(-FARTHEST) > 1e-6 > -1e-6 > score(FARTHEST):
        return like.linearised(residuals, residuals, np.array([0.0, np.nan]))
    log_ratio = scipy.optimize.brentq(score, -FARTHEST, FARTHEST)
    information = size @ (share(log_ratio, left) * (1 - share(log_ratio, left)))
    treated = share(log_ratio, at_risk)
    hazard = events.sum(axis=0) / (at_risk[0] + np.exp(log_ratio) * at_risk[1])
    expected = np.cumsum([-treated * hazard, (1 - treated) * hazard * np.exp(log_ratio)], axis=1)
    own = event * (arm - treated[faced - 1]) - np.pad(expected, ((0, 0), (1, 0)))[arm, faced]
    if np.ptp(cohort.weights) == 0 and cohort.clusters is None:
        own *= np.sqrt(information * (1 - 1 / len(cohort)) / np.sum((own - own.sum() / len(cohort)) ** 2))
    residuals[rows, arm] = own * (2 * arm - 1) * len(cohort) / information
    return like.linearised(0 * residuals, residuals, np.array([0.0, log_ratio]))
