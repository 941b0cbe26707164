"""What each row of an analysis estimates: the model's value over the real patients."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from halengine.arrays import Floats
from halengine.estimation.analysis import Analysis
from halengine.estimation.outcomes.hazard_ratio import log_hazard_ratio
from halengine.estimation.weights import Chances, in_each_arm
from halengine.inference.estimate import Estimate, contrast
from halengine.simulation.model import OutcomeModel, Scenario

SHARES = np.linspace(0, 1, 201)[1:]
"""The shares of the horizon at which true curves are taken."""


def truths(
    analysis: Analysis, model: OutcomeModel, scenario: Scenario, chances: Floats
) -> Iterator[tuple[str, Estimate]]:
    pools = analysis.borrower is not None and analysis.borrower.pools
    cohort = model.cohort if pools else analysis.people.view(model.cohort)
    predictors, seen = model.predictors(scenario, biased=False)[: len(cohort)], in_each_arm(cohort)
    true = Chances(cohort, seen, np.maximum(chances[: len(cohort)], 1e-12), np.ones(seen.shape), 0.0)
    for group in analysis.question.groups(cohort):
        weights = cohort.weights * group.rows * analysis.people.true_weights(true, group)
        means = _means(analysis, model, predictors[:, group.arms], weights / weights.sum())
        effect = contrast(
            Estimate(group.labels(cohort), means, np.zeros((0, len(means)))), analysis.question.scale
        )
        for label, value in zip(effect.labels, effect.values, strict=True):
            within = f"{label} ({group.subgroup})" if group.subgroup else label
            yield within, replace(effect, labels=(label,), values=np.array([value]))


def _means(analysis: Analysis, model: OutcomeModel, predictors: Floats, shares: Floats) -> Floats:
    """Each arm's summary; for a hazard ratio, 1 and the ratio."""
    if analysis.estimand not in ("hazard_ratio", "median"):
        return shares @ model.expected(predictors, rmst=analysis.estimand == "rmst")
    curves = [[shares @ own for own in model.survival_and_risk(predictors, share)] for share in SHARES]
    survival, risk = np.transpose(curves, (1, 2, 0))
    if analysis.estimand == "hazard_ratio":
        return np.exp([0.0, log_hazard_ratio(survival, risk)[0]])
    times = SHARES * (model.outcome.horizon or 0)
    return np.array([np.interp(-0.5, -own, times, right=np.nan) for own in survival])
