"""Proximal Newton steps for all lanes in lock-step, until the optimality conditions hold."""

from typing import NamedTuple

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.hal.active_set import PADDING, Penalty, find_violations, judge_step
from halengine.hal.admission import Admission
from halengine.hal.compiler import kernel
from halengine.hal.objective import Evaluation, Objective
from halengine.hal.working_set import Point, WorkingSet

_MOST_STEPS = 200
_MOST_CUTS = 15
_NEAR = 0.2
"""The share of the way by which a rough solution may fall short."""
_SETTLING = 0.3
"""Once a step is below this share of the longest, a rough solution admits no more terms."""
_STALE = 0.2
"""A step that leaves more than this share of the full sample's way calls for new Hessians."""
_ASTRAY = 0.55
"""So does this share of a fold's way; and if they were new, for that fold's own."""


class _Violations(NamedTuple):
    """How far the working set is from the optimum for a penalty."""

    penalty: Penalty
    slopes: Floats
    by_lane: Floats
    """In slacks."""
    settled: bool


class _Step(NamedTuple):
    violations: _Violations
    taken: float = 0.0
    """The step's squared length in the Hessians' metric, over all lanes."""
    left: float = np.inf
    """The same for the next step, if it is known."""


class Descent:
    """The lanes' current coefficients, and the moves that take them to an optimum.

    A term's penalty is alpha times its block's `prices` in each lane. Its slack, the violation of its
    optimality condition that is let pass, is scaled likewise, and is never below `finest`.
    """

    def __init__(self, objective: Objective, prices: Floats, start: Point, finest: float) -> None:
        self.objective, self.working, self._finest = objective, WorkingSet(objective, start), finest
        self._basis = objective.rows.design.basis
        self._admission = Admission(self._basis, objective.block_of, prices)
        self._admission.reset(self.working)
        self._open = prices.min(axis=0) < np.inf
        # The free columns count as one more block, the last, with the least slack.
        self._cheapest = float(prices.min()) if self._open.any() else 1.0
        self._prices = np.column_stack([prices, np.full(len(prices), self._cheapest)])
        self._nonnegative = np.append(self._basis.nonnegative_blocks, False)
        self._trail: list[tuple[float, Floats]] = []
        """The last penalties solved in turn, with their gradients; empty when `state` is out of date."""

    @property
    def point(self) -> Point:
        used = (self.working.coefficients != 0).max(axis=0)
        used[: self.objective.n_free] = True
        return Point(self.working.variables[used], self.working.coefficients[:, used])

    def move_to(self, point: Point) -> None:
        """Jump to other coefficients."""
        self.working.move_to(point)
        self._admission.reset(self.working)
        self._trail = []

    def steepest_gradients(self) -> Floats:
        """For each block, the gradient in the full-sample lane of the term that would enter first."""
        self.state = self._evaluate(self._open)
        self._trail = [(np.inf, self.state.gradient)]
        return self._basis.steepest(self.state.gradient[self.objective.n_free :, self.objective.n_lanes - 1])

    def solve(self, alpha: float, slack: float, roughly: bool = False) -> bool:
        """Descend to the optimum over the whole basis; say whether it was reached.

        Done `roughly`, it need only come most of the way from where it started.
        """
        if not self._trail:
            self.state = self._evaluate(self._open)
        alphas = np.full(self.objective.n_lanes, alpha)
        bar = alpha + max(slack, self._finest / self._cheapest)
        ahead = self._look_ahead(alpha)
        self._admission.dismiss(self.working, ahead, alpha)
        self._admission.admit(self.working, ahead, alpha, bar)
        violations, journey, converged = self._violations(self._penalty(alphas, slack)), 0.0, False
        for _ in range(_MOST_STEPS):
            if not (roughly or violations.settled) and self._is_mostly_idle():
                violations = self._settle(violations, _MOST_STEPS)
                self.state = self._evaluate(self._open)
                if not violations.settled:
                    break
            step = _Step(violations) if violations.settled else self._step(violations, self._open)
            violations, journey = step.violations, max(journey, step.taken)
            near = roughly and step.left < _NEAR**2 * journey
            if converged := near and step.taken < _SETTLING**2 * journey:
                break
            if self._admission.admit(self.working, self.state.gradient, alpha, bar):
                violations = self._violations(self._penalty(alphas, slack))
            elif converged := near or violations.settled:
                break
        self._trail = [*self._trail[-1:], (alpha, self.state.gradient)]
        return converged

    def refit(self, alphas: Floats, slack: float, most_steps: int = _MOST_STEPS) -> Bools:
        """Descend from the point last moved to, each lane on its terms there; say which lanes converged."""
        self.state, self._trail = self._evaluate(self._working_blocks()), []
        return self._settle(self._violations(self._penalty(alphas, slack)), most_steps).by_lane <= 1

    def _settle(self, violations: _Violations, most_steps: int) -> _Violations:
        """Descend on the working set alone, with no look at the other blocks."""
        blocks = self._working_blocks()
        for _ in range(most_steps):
            if violations.settled:
                break
            violations = self._step(violations, blocks).violations
        return violations

    def _working_blocks(self) -> Bools:
        blocks = np.zeros(len(self._open) + 1, bool)
        blocks[self.objective.block_of[self.working.variables]] = True
        return blocks[:-1]

    def _is_mostly_idle(self) -> bool:
        """Whether steps that skip the other blocks will repay the pass that must then check them."""
        return 3 * int(self._working_blocks().sum()) < len(self._open)

    def _evaluate(self, scanned: Bools) -> Evaluation:
        return self.objective.evaluate(self.working.variables, self.working.models.coefficients, scanned)

    def _look_ahead(self, alpha: float) -> Floats:
        """The gradient expected at `alpha`: along the path it is close to linear in the penalty."""
        if len(self._trail) == 2:
            (behind, earlier), (here, gradient) = self._trail
            if behind > here > alpha:
                return gradient + min((here - alpha) / (behind - here), 1.5) * (gradient - earlier)
        return self.state.gradient

    def _penalty(self, alphas: Floats, slack: float) -> Penalty:
        variables = self.working.variables
        shape = len(alphas), len(variables)
        penalty = Penalty(np.empty(shape), np.empty(shape), np.empty(shape))
        allowed, blocks = self._admission.allowed.take(variables, axis=1), self.objective.block_of[variables]
        _price(allowed, blocks, self._prices, self._nonnegative, alphas, slack, self._finest, penalty)
        return penalty

    def _violations(self, penalty: Penalty) -> _Violations:
        beta, variables = self.working.models.coefficients, self.working.variables
        slopes, by_lane = np.empty(penalty.upper.shape), np.empty(len(beta))
        settled = find_violations(beta, variables, self.state.gradient, penalty, slopes, by_lane)
        return _Violations(penalty, slopes, by_lane, settled)

    def _step(self, before: _Violations, scanned: Bools) -> _Step:
        """Take a Newton step on the working set, and call for new Hessians if they led it astray."""
        working, penalty, quadratic = self.working, before.penalty, self.objective.rows.loss.quadratic
        start, loss = working.coefficients.copy(), self.state.loss
        complete = working.minimise((before.by_lane > 0.1).nonzero()[0], before.slopes, penalty)
        self.state = self._evaluate(scanned)
        after = self._violations(penalty)
        if working.hessians.exact:
            taken = ((working.coefficients - start) * (before.slopes - after.slopes)).sum()
            return _Step(after, float(taken), 0.0 if complete else np.inf)

        verdict, work = np.empty((3, len(loss))), np.empty(start.shape[1] + PADDING)
        judge_step(working.models, start, before.slopes, after.slopes, penalty, work, verdict)
        rise, taken, left = verdict[0], verdict[1], verdict[2]
        ceiling = loss + 1e-11 * (abs(loss) + (not quadratic))
        short_by, fell = np.sqrt(left * (after.by_lane > 1) / taken), self.state.loss + rise <= ceiling
        if not fell.all():
            self._backtrack(start, ceiling, penalty, scanned)
            after, short_by[~fell], complete = self._violations(penalty), 1.0, False
        if short_by[-1] > _STALE or short_by.max() > _ASTRAY:
            if quadratic or working.age == 1:
                working.hessians.sharpen(short_by > _ASTRAY)
            working.renew()
        return _Step(after, float(taken.sum()), float(left.sum()) if complete else np.inf)

    def _backtrack(self, start: Floats, ceiling: Floats, penalty: Penalty, scanned: Bools) -> None:
        """Shorten the step of each lane whose objective rose, until it has not."""
        coefficients, rates = self.working.coefficients, np.where(penalty.upper < np.inf, penalty.upper, 0.0)
        for cuts in range(1, _MOST_CUTS + 1):
            rose = ~(self.state.loss + (rates * (abs(coefficients) - abs(start))).sum(axis=1) <= ceiling)
            if not rose.any():
                return
            share = 0.5**cuts * (cuts < _MOST_CUTS)
            coefficients[rose] = start[rose] + share * (coefficients[rose] - start[rose])
            self.state = self._evaluate(scanned)


@kernel
def _price(
    allowed: Bools,
    blocks: Ints,
    prices: Floats,
    nonnegative: Bools,
    alphas: Floats,
    slack: float,
    finest: float,
    out: Penalty,
) -> None:
    for lane in range(len(prices)):
        for j in range(len(blocks)):
            price = prices[lane, blocks[j]]
            rate = 0.0 if blocks[j] < 0 or alphas[lane] == 0 else alphas[lane] * price
            rate = rate if allowed[lane, j] else np.inf
            out.upper[lane, j], out.lower[lane, j] = rate, np.inf if nonnegative[blocks[j]] else rate
            out.slack[lane, j] = min(max(slack * price, finest), 1e300)
