"""One arm's survival and each cause's risk, targeted at every time in a single pass.

The efficient influence curve of survival S(t) is S(t|W) - S(t) + M(t), and that of a cause's risk has a
residual R(t) in place of M(t). They follow the recursions

    R(t) = R(t-1) + w(t) N(t) - h(t) (w(t) - M(t-1)),        M(t) = -(the sum of R(t) over the causes),

with h the cause's hazard, N its event and w the inverse chance of being in the arm and still uncensored. So
once the earlier times are settled, one shift of each hazard's logit at t makes every R(t) average zero. The
result is a plug-in, so the risks never fall and add up with survival to 1. With no covariates it is
Kaplan-Meier's estimate or, with a competing cause, Aalen-Johansen's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.estimation.outcomes.hazard_steps import Arm, add_residuals, advance, censor, expose, hazards
from halengine.estimation.weights import Weights
from halengine.nuisance.hazard import FollowUp, Rates

FEWEST_STEPS = 100
"""Beyond this many event times in an arm, neighbours may be grouped at their mean."""
EXACT_WORK = 5_000_000
"""With no fit, times are grouped only once their number times the rows exceeds this."""


@dataclass(frozen=True)
class Readings:
    """The times at which each cause's risk is read, and those up to which the time lost to it is."""

    risks: Floats
    time_lost: Floats


@dataclass(frozen=True)
class ArmRisks:
    """Causes by readings by people."""

    fitted: Floats
    residuals: Floats
    """R, which is zero for people in other arms."""
    uncensored: Floats
    """Each person's chance, under this arm, of staying uncensored until its last event."""


def most_steps(rows: int) -> int:
    return max(FEWEST_STEPS, EXACT_WORK // rows)


def walk(
    outcome: str,
    causes: Sequence[Rates],
    censoring: Rates,
    weights: Weights,
    column: int,
    readings: Readings,
    targeted: bool,
) -> ArmRisks:
    """Walk one of the group's arms through its event times, up to the horizon.

    Unless `targeted`, the hazards only match the arm's counts of events, and the residuals keep their mean.
    """
    cohort, arm, rows = weights.cohort, weights.group.arms[column], weights.group.rows
    own = np.flatnonzero(weights.seen[:, column])
    follow_up, sampling = FollowUp.of(cohort, outcome, weights.seen[:, column]), cohort.weights[own]
    steps = FEWEST_STEPS if any(rates.is_fitted for rates in causes) else most_steps(len(cohort))
    times = np.concatenate([readings.risks, readings.time_lost])
    event_times, faced = follow_up.grouped(
        "any", np.union1d(follow_up.quantiles("any", steps), times), sampling
    )
    cause_rates = [rates.at(arm, event_times) for rates in causes]
    censoring_rates = censoring.at(arm, _mean_censoring_times(follow_up, faced, len(event_times)))
    cases = np.array([follow_up.event, follow_up.competing][: len(causes)])
    # Each reading is taken after the events up to its time.
    due = np.searchsorted(event_times, times, side="right") - 1
    clever, stayed = weights.while_followed(column, own), ~follow_up.cases("any")
    any_lost, members = (
        np.bincount(faced[stayed], minlength=len(event_times)) > 0,
        rows / np.count_nonzero(rows),
    )

    survival, uncensored, chances, left = np.ones((4, len(cohort)))
    risk, residual = (_Totals(len(causes), size, readings) for size in (len(cohort), len(own)))
    arm_rows = Arm(own, sampling, faced, *np.empty((3, len(own))))
    inverse = clever(uncensored[own], 1.0)
    for step, time in enumerate(event_times):
        if any_lost[step]:
            censor(arm_rows, step, stayed, censoring_rates[step], chances, uncensored)
            inverse = clever(uncensored[own], float(uncensored @ members))
        expose(arm_rows, step, inverse, residual.now, left)
        for cause, rates in enumerate(cause_rates):
            hazards(arm_rows, step, cases[cause], inverse, targeted, rates[step], left, chances)
            advance(time, survival, chances, left, risk.now[cause], risk.moment[cause])
            add_residuals(
                arm_rows,
                step,
                time,
                cases[cause],
                inverse,
                chances,
                residual.now[cause],
                residual.moment[cause],
            )
        survival *= left
        for reading in (due == step).nonzero()[0].tolist():
            risk.read(reading)
            residual.read(reading)
    everyone = np.zeros_like(risk.readings)
    everyone[..., own] = residual.readings
    return ArmRisks(risk.readings, everyone, uncensored)


class _Totals:
    """A step function of time for each cause and person, read as its value or as the area under it."""

    def __init__(self, causes: int, people: int, readings: Readings) -> None:
        self.now, self.moment, self._when = np.zeros((causes, people)), np.zeros((causes, people)), readings
        self.readings = np.zeros((causes, len(readings.risks) + len(readings.time_lost), people))

    def read(self, reading: int) -> None:
        area = reading - len(self._when.risks)
        self.readings[:, reading] = (
            self.now if area < 0 else self._when.time_lost[area] * self.now - self.moment
        )


def _mean_censoring_times(follow_up: FollowUp, faced: Ints, steps: int) -> Floats:
    """When, on average, people were censored before each event time and after the one before."""
    lost = follow_up.censored
    totals = np.bincount(faced[lost], follow_up.time[lost], minlength=steps)
    return (totals / np.maximum(np.bincount(faced[lost], minlength=steps), 1))[:steps]
