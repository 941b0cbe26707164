"""One event time of `hazards.walk`, compiled: a curve takes a hundred such steps for every split."""

from typing import NamedTuple

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.estimation.targeting import logit_shift
from halengine.hal.compiler import kernel, subroutine

_EVERY_ROW = np.ones(1)


class Arm(NamedTuple):
    """The people who were seen in one arm. The last three are working memory."""

    rows: Ints
    sampling: Floats
    faced: Ints
    """How many of the event times each was at risk of."""
    exposed: Floats
    exposure: Floats
    odds: Floats


@kernel
def censor(arm: Arm, step: int, stayed: Bools, rates: Floats, chances: Floats, uncensored: Floats) -> None:
    """Lower everyone's chance of being uncensored, for those who were lost just before this time."""
    cases = 0.0
    for i in range(len(arm.rows)):
        lost = arm.faced[i] == step and stayed[i]
        arm.exposure[i] = arm.sampling[i] * (lost or arm.faced[i] > step)
        cases += arm.sampling[i] * lost
    _match_cases(arm, rates, cases, chances)
    for i in range(len(chances)):
        uncensored[i] *= 1 - chances[i]


@kernel
def expose(arm: Arm, step: int, inverse: Floats, residuals: Floats, left: Floats) -> None:
    """Start a step: w(t) - M(t-1) in the arm, and no one struck yet."""
    for i in range(len(arm.rows)):
        arm.exposed[i] = inverse[i] * (arm.faced[i] > step)
        for cause in range(len(residuals)):
            arm.exposed[i] += residuals[cause, i]
    for i in range(len(left)):
        left[i] = 1.0


@kernel
def hazards(
    arm: Arm,
    step: int,
    cases: Bools,
    inverse: Floats,
    targeted: bool,
    rates: Floats,
    left: Floats,
    out: Floats,
) -> None:
    """A later cause strikes those whom the earlier one `left`, so the hazards never exceed 1 in all."""
    total = 0.0
    for i in range(len(arm.rows)):
        exposed = arm.exposed[i] if targeted else 1.0 * (arm.faced[i] > step)
        arm.exposure[i] = arm.sampling[i] * exposed * left[arm.rows[i]]
        if arm.faced[i] == step + 1 and cases[i]:
            total += arm.sampling[i] * (inverse[i] if targeted else 1.0)
    _match_cases(arm, rates, total, out)
    for i in range(len(out)):
        out[i] *= left[i]


@kernel
def advance(
    time: float, survival: Floats, hazard: Floats, left: Floats, risk: Floats, moment: Floats
) -> None:
    for i in range(len(hazard)):
        left[i] -= hazard[i]
        risk[i] += survival[i] * hazard[i]
        moment[i] += time * survival[i] * hazard[i]


@kernel
def add_residuals(
    arm: Arm,
    step: int,
    time: float,
    cases: Bools,
    inverse: Floats,
    hazard: Floats,
    now: Floats,
    moment: Floats,
) -> None:
    for i in range(len(arm.rows)):
        jump = inverse[i] * (arm.faced[i] == step + 1 and cases[i]) - hazard[arm.rows[i]] * arm.exposed[i]
        now[i] += jump
        moment[i] += time * jump


@subroutine
def _match_cases(arm: Arm, rates: Floats, cases: float, out: Floats) -> None:
    """Everyone's chance, in proportion to any `rates`, such that the arm's exposure predicts its cases."""
    total = size = expected = 0.0
    for i in range(len(arm.rows)):
        total += arm.exposure[i]
        size += abs(arm.exposure[i])
        expected += abs(arm.exposure[i]) * (rates[arm.rows[i]] if len(rates) else 1.0)
    is_certain = cases <= 0 or cases >= total * (1 - 1e-10)
    if is_certain or not len(rates):
        for i in range(len(out)):
            out[i] = 1.0 * (cases > 0) if is_certain else cases / total
        return
    level = -np.log1p(-cases / total) * size / expected
    for i in range(len(out)):
        out[i] = np.expm1(min(rates[i] * level, 27.0))
    for i in range(len(arm.rows)):
        arm.odds[i] = out[arm.rows[i]]
    factor = np.exp(-logit_shift(arm.odds, arm.exposure, cases, _EVERY_ROW))
    for i in range(len(out)):
        out[i] /= out[i] + factor
