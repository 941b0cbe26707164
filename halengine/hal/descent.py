"""Proximal Newton steps for all lanes in lock-step, until the optimality conditions hold."""

from typing import NamedTuple

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.hal.active_set import Penalty, find_violations, judge_step
from halengine.hal.compiler import kernel
from halengine.hal.objective import Evaluation, Objective
from halengine.hal.working_set import Point, WorkingSet

_MOST_STEPS = 200
_MOST_CUTS = 15
_NEAR = 0.2
"""The share of the way that a rough solution may fall short."""
_STALE = 0.2
"""A step that leaves more than this share of the full sample's way calls for new Hessians."""
_ROUGH = 0.55
"""So does this share of a fold's; and if they were new, for that fold's own."""


class _Violations(NamedTuple):
    """How far the working set is from the optimum for a penalty."""

    penalty: Penalty
    slopes: Floats
    worst: Floats
    """By lane, in slacks."""


class Descent:
    """The lanes' current coefficients, and the moves that take them to an optimum.

    A term's penalty is alpha times its block's `prices` in each lane. Its slack, the violation of its
    optimality condition that is let pass, is scaled likewise, and is never below `finest`.
    """

    def __init__(self, objective: Objective, prices: Floats, start: Point, finest: float) -> None:
        self.objective, self.working, self._finest = objective, WorkingSet(objective, start), finest
        self._basis = basis = objective.rows.design.basis
        self._open = prices.min(axis=0) < np.inf
        # The free columns count as one more block, the last.
        cheapest = prices.min(initial=np.inf) if self._open.any() else 1.0
        self._prices = np.column_stack([prices, np.full(len(prices), cheapest)])
        self._nonnegative = np.append(basis.nonnegative_blocks, False)
        self._discounts = np.ascontiguousarray(1 / prices.T)
        self._trail: list[tuple[float, Floats]] = []
        """The last penalties solved in succession, with their gradients."""

    @property
    def point(self) -> Point:
        variables, coefficients = self.working.variables, self.working.coefficients
        used = coefficients.any(axis=0) | (variables < self.objective.n_free)
        return Point(variables[used], coefficients[:, used])

    def move_to(self, point: Point) -> None:
        """Jump to other coefficients."""
        self.working.move_to(point)
        self._trail = []

    def steepest_gradients(self) -> Floats:
        """For each block, the gradient in the full-sample lane of the term that would enter first."""
        self.state = self._evaluate(self._open)
        self._trail = [(np.inf, self.state.gradient)]
        return self._basis.steepest(self.state.gradient[self.objective.n_free :, self.objective.n_lanes - 1])

    def solve(self, alpha: float, slack: float, roughly: bool = False) -> bool:
        """Descend to the optimum over the whole basis; say whether it was reached.

        Done `roughly`, the working set need only come most of the way from where it started.
        """
        if not self._trail:
            self.state = self._evaluate(self._open)
        ahead, alphas = self._scores(self._look_ahead(alpha)), np.full(self.objective.n_lanes, alpha)
        self._drop(ahead, alpha)
        self._admit(ahead, alpha, slack)
        violations, journey, converged = self._violations(self._penalty(alphas, slack)), 0.0, False
        for _ in range(_MOST_STEPS):
            near = False
            if violations.worst.max() > 1:
                violations, taken, left = self._step(violations, self._open)
                journey = max(journey, taken)
                near = roughly and left < _NEAR**2 * journey
            if self._admit(self._scores(self.state.gradient), alpha, slack):
                violations = self._violations(self._penalty(alphas, slack))
            elif converged := near or bool(violations.worst.max() <= 1):
                break
        self._trail = [*self._trail[-1:], (alpha, self.state.gradient)]
        return converged

    def refit(self, support: Point, alphas: Floats, slack: float, most_steps: int = _MOST_STEPS) -> Bools:
        """Descend on the terms that each lane has in `support`, with its own alpha; say which converged."""
        allowed = np.zeros((self.objective.n_lanes, self.objective.size), bool)
        allowed[:, support.variables] = support.coefficients != 0
        allowed[:, : self.objective.n_free] = True
        scanned = np.zeros(len(self._open) + 1, bool)
        scanned[self.objective.block_of[support.variables]] = True
        self.state, self._trail = self._evaluate(scanned[:-1]), []
        penalty = self._penalty(alphas, slack)
        barred = ~allowed[:, self.working.variables]
        penalty.upper[barred] = penalty.lower[barred] = np.inf
        violations = self._violations(penalty)
        for _ in range(most_steps):
            if violations.worst.max() <= 1:
                break
            violations = self._step(violations, scanned[:-1])[0]
        return violations.worst <= 1

    def _evaluate(self, scanned: Bools) -> Evaluation:
        return self.objective.evaluate(self.working.variables, self.working.models.coefficients, scanned)

    def _look_ahead(self, alpha: float) -> Floats:
        """The gradient expected at `alpha`: along the path it is close to linear in the penalty."""
        if len(self._trail) == 2:
            (behind, earlier), (here, gradient) = self._trail
            if behind > here > alpha:
                return gradient + min((here - alpha) / (behind - here), 1.5) * (gradient - earlier)
        return self.state.gradient

    def _scores(self, gradient: Floats) -> Floats:
        scores, first = np.empty(len(gradient)), self.objective.n_free
        scores[:first] = np.inf
        _score(gradient[first:], self._basis.starts, self._discounts, self._nonnegative, scores[first:])
        return scores

    def _drop(self, scores: Floats, alpha: float) -> None:
        """Forget the variables that are far from entering, if they are many."""
        working = self.working
        if len(working.variables) > 64:
            wanted = (scores[working.variables] > alpha) | working.coefficients.any(axis=0)
            if np.count_nonzero(wanted) < 0.85 * len(wanted):
                working.keep(wanted)

    def _admit(self, scores: Floats, alpha: float, slack: float) -> bool:
        """If a variable outside the working set should enter, admit those that most want to."""
        variables = self.working.variables
        scores[variables] = 0.0
        if scores.max() <= alpha + max(slack, self._finest / self._prices[0, -1]):
            return False
        wanted, limit = (scores > alpha).nonzero()[0], 16 + len(variables) // 10
        if len(wanted) > limit:
            # Neighbouring knots rise and fall together, so the peaks go first.
            score = scores[wanted]
            peak = (score > scores[wanted - 1]) & (score >= scores[(wanted + 1) % len(scores)])
            rank = np.argsort(-(score - alpha) * np.where(peak, 100, 1), kind="stable")
            wanted = np.sort(wanted[rank[:limit]])
        self.working.admit(wanted)
        return True

    def _penalty(self, alphas: Floats, slack: float) -> Penalty:
        variables = self.working.variables
        penalty = Penalty(*np.empty((3, self.objective.n_lanes, len(variables))))
        blocks = self.objective.block_of[variables]
        _price(blocks, self._prices, self._nonnegative, alphas, slack, self._finest, penalty)
        return penalty

    def _violations(self, penalty: Penalty) -> _Violations:
        working, slopes, worst = self.working, np.empty(penalty.upper.shape), np.empty(len(penalty.upper))
        find_violations(
            working.models.coefficients, working.variables, self.state.gradient, penalty, slopes, worst
        )
        return _Violations(penalty, slopes, worst)

    def _step(self, before: _Violations, scanned: Bools) -> tuple[_Violations, float, float]:
        """Take a Newton step on the working set, and call for new Hessians if they led it astray.

        Also returns the squared lengths, over all lanes, of this step and of the next.
        """
        working, penalty = self.working, before.penalty
        start, loss = working.coefficients.copy(), self.state.loss
        complete = working.minimise((before.worst > 0.1).nonzero()[0], before.slopes, penalty)
        self.state = self._evaluate(scanned)
        after, quadratic = self._violations(penalty), self.objective.rows.loss.quadratic
        if quadratic and not working.sampled:
            return after, 0.0, np.inf

        verdict = np.empty((3, len(loss)))
        judge_step(
            working.models,
            start,
            before.slopes,
            after.slopes,
            penalty,
            np.empty(start.shape[1] + 16),
            verdict,
        )
        rise, taken, left = verdict
        ceiling = loss + 1e-11 * (abs(loss) + (not quadratic))
        astray, fell = np.sqrt(left * (after.worst > 1) / taken), self.state.loss + rise <= ceiling
        if not fell.all():
            self._backtrack(start, ceiling, penalty, scanned)
            after, astray[~fell], complete = self._violations(penalty), 1.0, False
        if astray[-1] > _STALE or astray.max() > _ROUGH:
            if quadratic or working.age <= 1:
                working.sharpen(astray > _ROUGH)
            working.renew()
        return after, taken.sum(), left.sum() if complete else np.inf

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
def _score(gradient: Floats, starts: Ints, discounts: Floats, nonnegative: Bools, out: Floats) -> None:
    """For each term, the largest alpha at which it would enter a lane."""
    for b in range(len(discounts)):
        downwards = 0.0 if nonnegative[b] else -1.0
        for j in range(starts[b], starts[b + 1]):
            most = 0.0
            for lane in range(discounts.shape[1]):
                slope = gradient[j, lane] * discounts[b, lane]
                most = max(most, max(slope, downwards * slope))
            out[j] = most


@kernel
def _price(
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
            out.upper[lane, j], out.lower[lane, j] = rate, np.inf if nonnegative[blocks[j]] else rate
            out.slack[lane, j] = min(max(slack * price, finest), 1e300)
