"""Proximal Newton steps for all lanes in lock-step, until the optimality conditions hold."""

from typing import NamedTuple

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.hal.compiler import kernel
from halengine.hal.objective import Evaluation, Objective
from halengine.hal.working_set import WorkingSet

_MOST_STEPS = 200
_MOST_HALVINGS = 40
_SLOW = 0.4
"""A step that leaves more than this share of the violation calls for new Hessians."""
_MARGIN = 0.97


class Point(NamedTuple):
    """Coefficients by lane, for the free columns and then the terms that some lane uses."""

    variables: Ints
    coefficients: Floats


class Descent:
    """The lanes' current coefficients, which `solve` moves to the optimum for a penalty."""

    def __init__(self, objective: Objective, start: Point) -> None:
        self.objective, self._working = objective, WorkingSet(objective, *start)
        self._basis = objective.rows.design.basis
        constrained = np.repeat(self._basis.nonnegative_blocks, np.diff(self._basis.starts))
        self._nonnegative = np.concatenate([np.zeros(objective.n_free, bool), constrained])
        self._steps_since_restart = 0
        self._scan(np.zeros(0, int))

    @property
    def point(self) -> Point:
        variables, coefficients = self._working.variables, self._working.coefficients
        used = coefficients.any(axis=0) | (variables < self.objective.n_free)
        return Point(variables[used], coefficients[:, used])

    def move_to(self, point: Point) -> None:
        """Jump to other coefficients."""
        working = self._working
        if working.exact:
            absent = point.variables[~np.isin(point.variables, working.variables)]
            if len(absent):
                working.admit(absent)
            coefficients, order = np.zeros_like(working.coefficients), np.argsort(working.variables)
            coefficients[:, order[np.searchsorted(working.variables[order], point.variables)]] = (
                point.coefficients
            )
            working.move_to(coefficients)
        else:
            working.restart(*point)
        self._steps_since_restart, self._stale = 0, True

    def largest_gradient(self) -> float:
        """The penalty below which a term would enter the full-sample lane."""
        self._scan(None)
        self._refresh()
        gradient = self.state.gradient[:, self.objective.n_lanes - 1]
        return float(
            np.where(self._nonnegative, gradient, abs(gradient))[self.objective.n_free :].max(initial=0)
        )

    def solve(self, alpha: float, slack: float, support: Point | None = None) -> bool:
        """Descend until no optimality condition is violated by more than `slack`; say whether that happened.

        With a `support`, each lane may use only the terms that are non-zero there.
        """
        self._scan(None if support is None else support.variables)
        self._refresh()
        working, ahead, self._last = self._working, self._look_ahead(alpha), (alpha, self.state.gradient)
        for _ in range(_MOST_STEPS):
            entering = np.zeros(0, int) if support is not None else self._entering(ahead, alpha, slack)
            if len(entering):
                working.admit(entering)
            bounds = self._bounds(alpha, support)
            gradient, before = self._violations(*bounds)
            if before.max() <= slack:
                if ahead is self.state.gradient or support is not None:
                    return True
                ahead = self.state.gradient
                continue
            start, previous = working.coefficients.copy(), self.state
            working.minimise(np.flatnonzero(before > 0.1 * slack), gradient, *bounds, 0.1 * slack)
            self.state = self._evaluate()
            if not working.exact:
                shortened = self._backtrack(start, previous, alpha)
                after = self._violations(*bounds)[1]
                self._steps_since_restart += 1
                if shortened or after.max() > max(slack, _SLOW * before.max()):
                    self._restart(alpha, support)
            ahead = self.state.gradient
        return False

    def _scan(self, variables: Ints | None) -> None:
        """From now on take gradients for the blocks that hold these variables, or for all."""
        scanned = np.full(len(self._basis.blocks), variables is None)
        if variables is not None:
            scanned[self._basis.block_of(variables[self.objective.n_free :] - self.objective.n_free)] = True
        if not hasattr(self, "state") or (scanned & ~self._scanned).any():
            self._stale = True
        self._scanned = scanned

    def _refresh(self) -> None:
        if self._stale:
            self.state, self._stale, self._last, self._alpha = self._evaluate(), False, None, None

    def _evaluate(self) -> Evaluation:
        return self.objective.evaluate(self._working.variables, self._working.coefficients, self._scanned)

    def _look_ahead(self, alpha: float) -> Floats:
        """The gradient expected at `alpha`: along the path it is piecewise linear in the penalty."""
        gradient, here, self._alpha = self.state.gradient, self._alpha, alpha
        if self._last is None or here is None:
            self._behind = None
            return gradient
        behind, self._behind = self._behind, here
        if behind is None or not behind > here > alpha:
            return gradient
        return gradient + min((here - alpha) / (behind - here), 1.5) * (gradient - self._last[1])

    def _entering(self, gradient: Floats, alpha: float, slack: float) -> Ints:
        """The variables outside the working set that most want to enter, if any needs to."""
        scores = np.empty(len(gradient))
        _score(gradient, self.objective.n_lanes, self._nonnegative, scores)
        scores[self._working.variables] = 0.0
        if scores.max() <= alpha + slack:
            return np.zeros(0, int)
        wanted = np.flatnonzero(scores > _MARGIN * alpha)
        limit = 24 + len(self._working.variables) // 4
        if len(wanted) > limit:
            # Neighbouring knots rise and fall together, so the peaks go first.
            score = scores[wanted]
            peak = (score > scores[wanted - 1]) & (score >= scores[(wanted + 1) % len(scores)])
            rank = np.argsort(-(score - alpha) * np.where(peak, 10, 1), kind="stable")
            wanted = np.sort(wanted[rank[:limit]])
        return wanted

    def _bounds(self, alpha: float, support: Point | None) -> tuple[Floats, Floats]:
        """By lane and working variable, the penalty on a positive coefficient and on a negative one."""
        variables = self._working.variables
        upper = np.full((self.objective.n_lanes, len(variables)), alpha)
        if support is not None:
            allowed = np.zeros((len(upper), self.objective.size), bool)
            allowed[:, support.variables] = support.coefficients != 0
            upper[~allowed[:, variables]] = np.inf
        upper[:, : self.objective.n_free] = 0.0
        return upper, np.where(self._nonnegative[variables], np.inf, upper)

    def _violations(self, upper: Floats, lower: Floats) -> tuple[Floats, Floats]:
        """The gradient by lane and working variable, and each lane's worst violation there."""
        working, gradient, worst = self._working, np.empty(upper.shape), np.zeros(len(upper))
        _violate(
            self.state.gradient, working.variables, working.models.coefficients, upper, lower, gradient, worst
        )
        return gradient, worst

    def _backtrack(self, start: Floats, previous: Evaluation, alpha: float) -> bool:
        """Halve the step of each lane whose objective rose, until it has not; say whether any did."""
        coefficients, n_free = self._working.coefficients, self.objective.n_free
        ceiling = previous.loss + alpha * abs(start[:, n_free:]).sum(axis=1)
        ceiling += 1e-11 * (abs(ceiling) + (not self.objective.rows.loss.quadratic))
        for halvings in range(_MOST_HALVINGS + 1):
            rose = ~(self.state.loss + alpha * abs(coefficients[:, n_free:]).sum(axis=1) <= ceiling)
            if not rose.any():
                break
            share = 0.5 ** (1 + halvings) * (halvings < _MOST_HALVINGS)
            coefficients[rose] = start[rose] + share * (coefficients[rose] - start[rose])
            self.state = self._evaluate()
        return halvings > 0

    def _restart(self, alpha: float, support: Point | None) -> None:
        """Take new Hessians, better ones if the last were new too, and drop the variables long out of use."""
        working = self._working
        if self._steps_since_restart <= 2 or self.objective.rows.loss.quadratic:
            working.sharpen()
        keep = working.coefficients.any(axis=0) | (support is not None)
        keep |= abs(self.state.gradient[working.variables]).max(axis=1) > 0.9 * alpha
        keep[: self.objective.n_free] = True
        working.restart(working.variables[keep], working.coefficients[:, keep])
        self._steps_since_restart = 0


@kernel
def _score(gradient: Floats, lanes: int, nonnegative: Bools, out: Floats) -> None:
    """Each variable's steepest gradient, over the lanes, in a direction that it may take."""
    for j in range(len(gradient)):
        rise = fall = 0.0
        for lane in range(lanes):
            rise, fall = max(rise, gradient[j, lane]), max(fall, -gradient[j, lane])
        out[j] = rise if nonnegative[j] else max(rise, fall)


@kernel
def _violate(
    gradient: Floats,
    variables: Ints,
    beta: Floats,
    upper: Floats,
    lower: Floats,
    slopes: Floats,
    worst: Floats,
) -> None:
    for lane in range(len(worst)):
        most = 0.0
        for j in range(len(variables)):
            slope = slopes[lane, j] = gradient[variables[j], lane]
            highest = -lower[lane, j] if beta[lane, j] < 0 else upper[lane, j]
            lowest = upper[lane, j] if beta[lane, j] > 0 else -lower[lane, j]
            most = max(most, max(slope - highest, lowest - slope))
        worst[lane] = most
