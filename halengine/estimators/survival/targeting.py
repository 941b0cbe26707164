"""One arm's survival curve, targeted at every time in a single pass.

The efficient influence curve of S(t) is S(t|W) - S(t) + M(t), and M follows the recursion

    M(t) = (1 - h(t)) M(t-1) - w(t) (N(t) - h(t)),

with h the hazard, N the event and w the inverse chance of being in the arm and still watched. So once the
earlier times are settled, one shift of the hazard's logit at t makes M(t) average zero. The curve that
results is a plug-in, so it never rises, and with no covariates it is the Kaplan-Meier curve.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.cohort.cohort import Cohort, Population
from halengine.estimators.point.sample import Sample, default_bound
from halengine.estimators.targeting import Submodel
from halengine.nuisance.hazard import FollowUp, Rates, hazard_needs
from halengine.nuisance.regressions import propensity_needs, read_propensity
from halengine.pipeline.steps import Inputs, Step
from halengine.spec.analysis import Learners

MOST_TIMES = 100
"""Beyond this many event times in an arm, neighbours are grouped at their mean."""
LEAST_WATCHED = 0.05
"""The truncation bound where no propensity is involved."""
HAZARD = Submodel("logistic", margin=1e-12)


@dataclass(frozen=True)
class ArmSurvival:
    """A row for each person. The columns are survival at each time asked for, then the restricted mean."""

    fitted: Floats
    """The targeted prediction under this arm."""
    residual: Floats
    """M, which is zero for people in other arms."""
    watched: Floats
    """The chance, under this arm, of staying uncensored until its last event."""

    def summary(self, estimand: str) -> tuple[Floats, Floats]:
        """The prediction and the residual of the restricted mean, or else of the risk at the last time."""
        if estimand == "rmst":
            return self.fitted[:, -1], self.residual[:, -1]
        return 1 - self.fitted[:, -2], -self.residual[:, -2]


@dataclass(frozen=True)
class Hazards:
    """A cohort with its fitted hazards."""

    cohort: Cohort
    outcome: str
    event: Rates
    censoring: Rates
    rows: Bools
    """The people whose follow-up is used. Predictions are for everyone."""

    @classmethod
    def read(cls, cohort: Cohort, outcome: str, inputs: Inputs, train_on: Population = "all") -> Self:
        """From the inputs `outcome` and `censoring`, each of which may be absent."""
        event, censoring = (Rates.read(cohort, inputs.get(name)) for name in ("outcome", "censoring"))
        return cls(cohort, outcome, event, censoring, cohort.rows_of(train_on))

    def target(self, arm: int, times: Floats, propensity: Floats, bound: float) -> ArmSurvival:
        """Solve the equation of every time up to the last of `times`, which is the horizon.

        No one's chance of being in the arm and watched is left below `bound` times the average chance of
        being watched, so heavy censoring alone is never truncated.
        """
        cohort, members = self.cohort, self.rows & (self.cohort.arm == arm)
        own, follow_up = np.flatnonzero(members), FollowUp.of(cohort, self.outcome, members)
        weights, propensity = cohort.weights[own], propensity[own]
        ends = np.union1d(follow_up.quantiles("event", MOST_TIMES), times)
        event_times, faced = follow_up.grouped("event", ends, weights)
        censoring_times = _mean_censoring_times(follow_up, faced, len(event_times))
        steps = zip(self.event.at(arm, event_times), self.censoring.at(arm, censoring_times), strict=True)
        # Each time asked for is read off after the events up to it.
        readings = np.searchsorted(event_times, times, side="right")
        spans = np.diff(event_times, prepend=0.0, append=follow_up.horizon)

        survival, watched, residual = np.ones(len(cohort)), np.ones(len(cohort)), np.zeros(len(own))
        fitted, residuals = np.ones((len(times) + 1, len(cohort))), np.zeros((len(times) + 1, len(own)))
        fitted[-1] = spans[0]
        for step, (event_rates, censoring_rates) in enumerate(steps):
            at_risk, lost = faced > step, (faced == step) & ~follow_up.event
            if lost.any():
                watched *= 1 - _calibrated(censoring_rates, own, weights * (at_risk | lost), weights @ lost)
            inverse = at_risk / np.maximum(propensity * watched[own], max(bound * watched.mean(), 1e-12))
            events = inverse * (follow_up.event & (faced == step + 1))
            hazard = _calibrated(event_rates, own, weights * (inverse - residual), weights @ events)
            survival *= 1 - hazard
            residual += hazard[own] * (inverse - residual) - events
            fitted[-1] += spans[step + 1] * survival
            residuals[-1] += spans[step + 1] * residual
            due = np.flatnonzero(readings == step + 1)
            fitted[due], residuals[due] = survival, residual
        everyone = np.zeros_like(fitted)
        everyone[:, own] = residuals
        return ArmSurvival(fitted.T, everyone.T, watched)

    def target_in(self, sample: Sample, arm: int, times: Floats) -> ArmSurvival:
        """`target`, with the sample's propensity. One that is known is never truncated."""
        return self.target(arm, times, sample.propensity[:, arm], min(sample.bound, sample.truncated.min()))


def survival_needs(cohort: Cohort, outcome: str, learners: Learners, seed: int) -> Mapping[str, Step]:
    """The fits behind `Hazards.read` and `propensity_sample`. With no covariates there is nothing to fit."""
    propensity = propensity_needs(cohort, learners.propensity, seed) if len(cohort.covariates.columns) else {}
    return {**hazard_needs(cohort, outcome, learners, seed), **propensity}


def propensity_sample(
    cohort: Cohort, outcome: str, inputs: Inputs | None, bound: float | None = None
) -> Sample:
    """The propensity alone, in the form in which weights are truncated and overlap is judged.

    Without `inputs`, or without covariates, it is each arm's share of the rows.
    """
    if inputs is not None and (len(cohort.covariates.columns) or cohort.known_propensity is not None):
        propensity = read_propensity(cohort, inputs)
    else:
        propensity = np.tile(np.bincount(cohort.arm, cohort.weights) / len(cohort), (len(cohort), 1))
    ones = np.ones_like(propensity)
    return Sample(cohort, outcome, ones, propensity, ones, bound or default_bound(cohort))


def conditional_means(
    cohort: Cohort, inputs: Inputs, outcome: str, estimand: str, train_on: Population = "all"
) -> tuple[Floats, Floats]:
    """The risk at the horizon, or the restricted mean, rows by arms, and each row's residual in its own arm.

    A row's prediction plus its residual is a pseudo-outcome: its mean given the arm and the covariates is
    right if either hazard is. An arm with no rows in `train_on` has missing predictions.
    """
    hazards = Hazards.read(cohort, outcome, inputs, train_on)
    horizon, certain = np.array([FollowUp.of(cohort, outcome).horizon]), np.ones(len(cohort))
    means, residual = np.full((len(cohort), len(cohort.layout.arms)), np.nan), np.zeros(len(cohort))
    for arm in np.unique(cohort.arm[hazards.rows]):
        means[:, arm], own = hazards.target(arm, horizon, certain, LEAST_WATCHED).summary(estimand)
        residual += own
    return means, residual


def _mean_censoring_times(follow_up: FollowUp, faced: Ints, steps: int) -> Floats:
    """When, on average, people were censored before each event time and after the one before."""
    lost = follow_up.censored
    totals = np.bincount(faced[lost], follow_up.time[lost], minlength=steps)
    return (totals / np.maximum(np.bincount(faced[lost], minlength=steps), 1))[:steps]


def _calibrated(rates: Floats, own: Ints, exposure: Floats, cases: float) -> Floats:
    """Everyone's chance, in the proportions of `rates`, such that the arm's exposure predicts its cases."""
    total = exposure.sum()
    if cases <= 0 or cases >= total * (1 - 1e-10):
        return np.full(len(rates), float(cases > 0))
    share, size = cases / total, np.abs(exposure)
    initial = -np.expm1(rates * (np.log1p(-share) * size.sum() / (size @ rates[own])))
    return HAZARD.move(initial, HAZARD.fit(np.full(len(own), share), initial[own], exposure))
