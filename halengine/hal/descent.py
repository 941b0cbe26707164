"""Proximal Newton steps for all lanes in lock-step, until the optimality conditions hold."""

from typing import NamedTuple

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.hal.compiler import kernel
from halengine.hal.objective import Evaluation, Objective
from halengine.hal.working_set import WorkingSet

_MOST_STEPS = 200
_MOST_CUTS = 15
_INNER = 0.1
_SLOW = 0.4
"""A step that leaves more than this share of the violation calls for new Hessians."""
_MARGIN = 0.97


class Point(NamedTuple):
    """Coefficients by lane, for the free columns and then the terms that some lane uses."""

    variables: Ints
    coefficients: Floats


class _Penalties(NamedTuple):
    """By lane and working variable: the penalties on positive and negative coefficients, and the slack."""

    upper: Floats
    lower: Floats
    slack: Floats


class Descent:
    """The lanes' current coefficients, and the moves that take them to an optimum.

    A term's penalty is alpha times its block's `prices` in each lane. Its slack, the violation of its
    optimality condition that is let pass, is scaled likewise, and is never below `finest`.
    """

    def __init__(self, objective: Objective, prices: Floats, start: Point, finest: float) -> None:
        self.objective, self._working, self._finest = objective, WorkingSet(objective, *start), finest
        self._basis = basis = objective.rows.design.basis
        self._open = (prices < np.inf).any(axis=0)
        # The free columns count as one more block, the last.
        self._block = np.repeat(np.arange(-1, len(basis.blocks)), [objective.n_free, *np.diff(basis.starts)])
        cheapest = prices.min(initial=np.inf) if self._open.any() else 1.0
        self._prices = np.column_stack([prices, np.full(len(prices), cheapest)])
        self._nonnegative = np.append(basis.nonnegative_blocks, False)
        self._discounts = np.ascontiguousarray(1 / prices.T)
        self._steps_since_restart = 0
        self._trail: list[tuple[float, Floats]] = []
        """The last penalties solved in succession, with their gradients."""

    @property
    def point(self) -> Point:
        variables, coefficients = self._working.variables, self._working.coefficients
        used = coefficients.any(axis=0) | (variables < self.objective.n_free)
        return Point(variables[used], coefficients[:, used])

    def move_to(self, point: Point) -> None:
        """Jump to other coefficients."""
        self._working.move_to(*point)
        self._steps_since_restart, self._trail = 0, []

    def steepest_gradients(self) -> Floats:
        """For each block, the gradient in the full-sample lane of the term that would enter first."""
        self.state = self._evaluate(self._open)
        self._trail = [(np.inf, self.state.gradient)]
        return self._basis.steepest(self.state.gradient[self.objective.n_free :, self.objective.n_lanes - 1])

    def solve(self, alpha: float, slack: float) -> bool:
        """Descend to the optimum over the whole basis; say whether it was reached."""
        if not self._trail:
            self.state = self._evaluate(self._open)
        self._admit(self._look_ahead(alpha), alpha, slack)
        for _ in range(_MOST_STEPS):
            stepped = self._step(self._penalties(alpha, slack), self._open)
            admitted = self._admit(self.state.gradient, alpha, slack)
            if converged := not (stepped or admitted):
                break
        self._trail = [*self._trail[-1:], (alpha, self.state.gradient)]
        return converged

    def refit(self, support: Point, slack: float) -> bool:
        """Descend with no penalty, each lane on the terms that it has in `support`."""
        allowed = np.zeros((self.objective.n_lanes, self.objective.size), bool)
        allowed[:, support.variables] = support.coefficients != 0
        allowed[:, : self.objective.n_free] = True
        scanned = np.zeros(len(self._open) + 1, bool)
        scanned[self._block[support.variables]] = True
        self.state, self._trail = self._evaluate(scanned[:-1]), []
        for _ in range(_MOST_STEPS):
            penalties = self._penalties(0.0, slack)
            barred = ~allowed[:, self._working.variables]
            penalties.upper[barred] = penalties.lower[barred] = np.inf
            if not self._step(penalties, scanned[:-1]):
                return True
        return False

    def _evaluate(self, scanned: Bools) -> Evaluation:
        return self.objective.evaluate(self._working.variables, self._working.coefficients, scanned)

    def _look_ahead(self, alpha: float) -> Floats:
        """The gradient expected at `alpha`: along the path it is close to linear in the penalty."""
        if len(self._trail) == 2:
            (behind, earlier), (here, gradient) = self._trail
            if behind > here > alpha:
                return gradient + min((here - alpha) / (behind - here), 1.5) * (gradient - earlier)
        return self.state.gradient

    def _admit(self, gradient: Floats, alpha: float, slack: float) -> bool:
        """If a variable outside the working set should enter, admit those that most want to."""
        scores, variables = np.zeros(len(gradient)), self._working.variables
        first = self.objective.n_free
        _score(gradient[first:], self._basis.starts, self._discounts, self._nonnegative, scores[first:])
        scores[variables] = 0.0
        if scores.max() <= alpha + max(slack, self._finest / self._prices[0, -1]):
            return False
        wanted, limit = np.flatnonzero(scores > _MARGIN * alpha), 24 + len(variables) // 4
        if len(wanted) > limit:
            # Neighbouring knots rise and fall together, so the peaks go first.
            score = scores[wanted]
            peak = (score > scores[wanted - 1]) & (score >= scores[(wanted + 1) % len(scores)])
            rank = np.argsort(-(score - alpha) * np.where(peak, 10, 1), kind="stable")
            wanted = np.sort(wanted[rank[:limit]])
        self._working.admit(wanted)
        return True

    def _penalties(self, alpha: float, slack: float) -> _Penalties:
        blocks = self._block[self._working.variables]
        prices = self._prices.take(blocks, axis=1)
        upper = alpha * prices if alpha else np.zeros(prices.shape)
        upper[:, : self.objective.n_free] = 0.0
        lower = np.where(self._nonnegative[blocks], np.inf, upper)
        return _Penalties(upper, lower, np.clip(slack * prices, self._finest, 1e300))

    def _step(self, penalties: _Penalties, scanned: Bools) -> bool:
        """Take a Newton step on the working set, unless it is at its optimum already; say whether it did."""
        working = self._working
        gradient, before = self._violations(penalties)
        if before.max() <= 1:
            return False
        start, previous = working.coefficients.copy(), self.state
        upper, lower, slack = penalties
        working.minimise(np.flatnonzero(before > _INNER), gradient, upper, lower, _INNER * slack)
        self.state = self._evaluate(scanned)
        if not working.exact:
            self._steps_since_restart += 1
            shortened = self._backtrack(start, previous, upper, scanned)
            if shortened or self._violations(penalties)[1].max() > max(1, _SLOW * before.max()):
                self._restart(upper, shortened)
        return True

    def _violations(self, penalties: _Penalties) -> tuple[Floats, Floats]:
        """The gradient by lane and working variable, and each lane's worst violation, in slacks."""
        working, gradient = self._working, np.empty(penalties.upper.shape)
        worst = np.zeros(len(gradient))
        _violate(
            self.state.gradient, working.variables, working.models.coefficients, *penalties, gradient, worst
        )
        return gradient, worst

    def _backtrack(self, start: Floats, previous: Evaluation, upper: Floats, scanned: Bools) -> bool:
        """Shorten the step of each lane whose objective rose, until it has not; say whether any did."""
        coefficients, rates = self._working.coefficients, np.where(upper < np.inf, upper, 0.0)
        ceiling = previous.loss + (rates * abs(start)).sum(axis=1)
        ceiling += 1e-11 * (abs(ceiling) + (not self.objective.rows.loss.quadratic))
        for cuts in range(_MOST_CUTS + 1):
            rose = ~(self.state.loss + (rates * abs(coefficients)).sum(axis=1) <= ceiling)
            if not rose.any():
                break
            share = 0.5 ** (1 + cuts) * (cuts < _MOST_CUTS)
            coefficients[rose] = start[rose] + share * (coefficients[rose] - start[rose])
            self.state = self._evaluate(scanned)
        return cuts > 0

    def _restart(self, upper: Floats, overshot: bool) -> None:
        """Take new Hessians, better ones if the last were new too, and drop the variables far from use."""
        working = self._working
        if self._steps_since_restart <= 1 or self.objective.rows.loss.quadratic:
            working.sharpen()
        gradient = self.state.gradient[working.variables, : len(upper)].T
        keep = ((working.coefficients != 0) | (abs(gradient) >= 0.9 * upper)).any(axis=0)
        working.restart(working.variables[keep], working.coefficients[:, keep])
        self._steps_since_restart = 0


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
def _violate(
    gradient: Floats,
    variables: Ints,
    beta: Floats,
    upper: Floats,
    lower: Floats,
    slack: Floats,
    slopes: Floats,
    worst: Floats,
) -> None:
    for lane in range(len(worst)):
        most = 0.0
        for j in range(len(variables)):
            slope = slopes[lane, j] = gradient[variables[j], lane]
            highest = -lower[lane, j] if beta[lane, j] < 0 else upper[lane, j]
            lowest = upper[lane, j] if beta[lane, j] > 0 else -lower[lane, j]
            most = max(most, max(slope - highest, lowest - slope) / slack[lane, j])
        worst[lane] = most
