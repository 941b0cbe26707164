"""The marginal hazard ratio: what Cox's model would find with equal arms and no censoring.

Its logarithm b solves, up to the horizon, the sum over times of (S0 dF1 - e^b S1 dF0) / (e^b S1 + S0) = 0,
with S each arm's survival and F its risk. So it stays defined when hazards are not proportional.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from halengine.arrays import Floats
from halengine.cohort.cohort import Cohort
from halengine.estimation.estimands import OfCurves
from halengine.estimation.outcomes.cox import FARTHEST, cox_scores
from halengine.estimation.outcomes.risks import Risks
from halengine.estimation.part import Answer
from halengine.estimation.sample import Result
from halengine.estimation.scores import Scores
from halengine.inference.estimate import contrast
from halengine.inference.variance import Inference
from halengine.nuisance.hazard import FollowUp
from halengine.results.findings import warning

STEPS = 50
PLAINLY = 0.01
"""The p-value below which hazards are said not to be proportional."""


class HazardRatio(OfCurves):
    name = "hazard_ratio"
    scale = "ratio"
    paired = True
    on_controls = ("hazard_ratio", "risk_ratio", "rate_ratio", "ate")

    def describe(self, cohort: Cohort) -> str:
        kind = (
            "cause-specific hazard ratio"
            if cohort.outcome(self.analysis.outcome).competing
            else "hazard ratio"
        )
        if self.analysis.estimator == "unadjusted":
            return f"The {kind} is Cox's, with Efron's method for ties and follow-up cut at the horizon."
        return f"The {kind} is marginal: Cox's, had the arms been of equal size with no censoring."

    def times(self, follow_up: FollowUp) -> Floats:
        return follow_up.quantiles("any", STEPS)

    def overall(self) -> dict[str, str]:
        return {"estimand": "ate"}

    def summarise(self, scores: Scores, risks: Risks) -> Scores:
        effect, trend = _marginal(scores, risks)
        if risks.weights.normalised:
            effect = cox_scores(scores, risks.follow_up)
        return replace(scores, beside={**scores.beside, "effect": effect, "trend": trend})

    def annotate(self, result: Result, inference: Inference, answer: Answer) -> Answer:
        trend = contrast(result.beside("trend"), "difference")
        if self.analysis.role == "companion" or not (error := inference.std_errors(trend)[0]) > 0:
            return answer
        test = inference.joint_test(trend.values, np.array([[error**2]]))
        row = {"contrast": trend.labels[0], "hypothesis": "the hazard ratio is constant over time", **test}
        message = (
            f"Hazards are plainly not proportional for {trend.labels[0]}{result.weights.group.within}: "
            "the ratio "
            f"{'rises' if trend.values[0] > 0 else 'falls'} over time (p = {test['p_value']:.1g}). "
            "It is an average "
            "that depends on the horizon. The curves, or the estimand 'rmst', say more."
        )
        findings = [warning("hazards_not_proportional", message)] * bool(test["p_value"] < PLAINLY)
        return answer | Answer({"curve_tests": pd.DataFrame([row])}, findings)


def log_hazard_ratio(survival: Floats, risk: Floats) -> tuple[float, Floats, Floats]:
    """From two arms' curves, arms by times: the solution, and at each step those alive and the events."""
    # Survival is taken midway through each step, as Efron's method does with ties.
    alive = (survival + np.diff(-survival, prepend=-1.0) / 2).clip(1e-12)
    events = np.diff(risk, prepend=0.0)
    if events.sum(axis=1).min() <= 1e-12:
        return np.nan, alive, events

    def excess(log_ratio: float) -> float:
        return float(events[1].sum() - _treated_share(log_ratio, alive) @ events.sum(axis=0))

    return scipy.optimize.brentq(excess, -3 * FARTHEST, 3 * FARTHEST), alive, events


def _treated_share(log_ratio: float, alive: Floats) -> Floats:
    return 1 / (1 + np.exp(-log_ratio) * alive[0] / alive[1])


def _marginal(like: Scores, risks: Risks) -> tuple[Scores, Scores]:
    """Scores whose difference is the log ratio, and scores whose difference is its trend over time."""
    curves = [(risks.curve(column, None), risks.curve(column, 0)) for column in (0, 1)]
    log_ratio, alive, events = log_hazard_ratio(
        *(np.array([arm[k].values for arm in curves]) for k in (0, 1))
    )
    if np.isnan(log_ratio):
        nothing = like.linearised(0 * like.fitted, 0 * like.residuals, np.array([0.0, np.nan]))
        return nothing, nothing
    treated = _treated_share(log_ratio, alive)
    terms, information = (
        events[1] - treated * events.sum(axis=0),
        treated * (1 - treated) * events.sum(axis=0),
    )

    def weighted(by: Floats, value: float) -> Scores:
        """The sum of `by` times the terms, to first order in the curves; control's part is negated."""
        columns = []
        for (survival, risk), own, slope in zip(curves, alive, (treated, 1 - treated), strict=True):
            on_alive, on_events = -by * information / own, by * slope
            on_survival = (on_alive + np.append(on_alive[1:], 0)) / 2
            on_risk = on_events - np.append(on_events[1:], 0)
            columns.append(
                (
                    survival.fitted @ on_survival + risk.fitted @ on_risk,
                    survival.residuals @ on_survival + risk.residuals @ on_risk,
                )
            )
        fitted, residuals = (np.column_stack(own) for own in zip(*columns, strict=True))
        return like.linearised(fitted, residuals, np.array([0.0, value]))

    lateness = np.cumsum(information) - information / 2
    lateness -= lateness @ information / information.sum()
    return weighted(np.full(len(information), 1 / information.sum()), log_ratio), weighted(
        lateness, lateness @ terms
    )
