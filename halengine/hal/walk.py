"""Travel along the path of penalties, and the search of it by cross-validation."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from halengine.arrays import Floats
from halengine.hal.budget import Budget, Meter, OverBudget
from halengine.hal.descent import Descent
from halengine.hal.objective import Objective
from halengine.hal.working_set import Point

STEP = 10 ** (-1 / 12)
"""The ratio of successive penalties on the default grid."""
LAST_PLACE = 96
_PATIENCE = 2
TOLERANCE = 1e-4
"""How far, as a share of the penalty, an optimality condition may be violated in a solution."""
CURVE_TOLERANCE = 0.05
"""The same for a point of the curve: well inside the grid's own spacing."""

_USUAL_PLACES = 48
_PLATEAU_TERMS = 25
_LONGEST_STRIDE = 4
_STEPS_TO_RELAX = 40
_RUNAWAY = 7.0
"""A shift in a training row's linear predictor, on relaxing, that is taken for separation."""
_KEPT_IF_SEPARATED = 0.03


@dataclass(frozen=True, eq=False)
class Curve:
    """Held-out weighted mean loss along the path."""

    alphas: Floats
    risks: Floats
    fold_risks: Floats
    """By penalty and fold; NaN for an empty fold."""
    converged: bool
    exhausted: bool
    """Whether the risk was still falling where the grid ended."""

    @property
    def best(self) -> int:
        """The place of the least risk; ties go to the larger penalty."""
        return _least(self.risks, self.alphas)

    @property
    def alpha(self) -> float:
        return float(self.alphas[self.best])

    @property
    def risk(self) -> float:
        return float(self.risks[self.best])


class _Reading(NamedTuple):
    alpha: float
    fold_losses: Floats
    risk: float
    training_risk: float
    n_terms: int
    """In the lane that has most."""
    converged: bool


class Walk:
    """A descent that remembers where it has been, and reaches a penalty in short steps from the nearest."""

    def __init__(self, objective: Objective, prices: Floats, tolerance: float = TOLERANCE) -> None:
        self.tolerance = tolerance
        scale, null = objective.rows.scale, _null_guess(objective)
        self.descent = Descent(objective, prices, null, finest=1e-13 * scale)
        self.descent.refit(np.zeros(objective.n_lanes), 1e-9 * scale)
        gradients = self.descent.steepest_gradients()
        self.has_signal = bool((gradients > 1e-8 * scale)[prices[-1] < np.inf].any())
        self.alpha_max = float((gradients / prices[-1]).max()) if self.has_signal else 1e-4 * scale
        self.meter = Meter(objective)
        self.visited = {self.alpha_max: self.descent.point}
        self._alpha: float | None = self.alpha_max

    def go_to(self, alpha: float, roughly: bool = False) -> bool:
        """Solve for a penalty, and say whether that converged."""
        nearest = min(self.visited, key=lambda known: max(known / alpha, alpha / known))
        if nearest != self._alpha:
            self.descent.move_to(self.visited[nearest])
        nearest = min(nearest, self.alpha_max)
        while alpha < nearest * STEP ** (_LONGEST_STRIDE + 0.5):
            nearest *= STEP**3
            self._solve(nearest, roughly=True)
        return self._solve(alpha, roughly)

    def relax(self, start: Point, alpha: float) -> tuple[bool, bool]:
        """Refit the solution for a penalty without it; say whether that converged, and met separation.

        Where terms separate the outcomes there is no finite optimum, so such a lane keeps a little penalty.
        """
        descent, objective = self.descent, self.descent.objective
        slack = self.tolerance * min(alpha, self.alpha_max)
        descent.move_to(start)
        self._alpha = None
        converged = descent.refit(np.zeros(objective.n_lanes), slack, _STEPS_TO_RELAX)
        if objective.rows.loss.quadratic:
            return bool(converged.all()), False
        changes = descent.point.on(start.variables) - start.coefficients
        shifts = descent.working.hessians.furthest_shift(start.variables, changes)
        separated = ~converged | (shifts > _RUNAWAY)
        if separated.any():
            descent.move_to(start)
            converged = descent.refit(np.where(separated, _KEPT_IF_SEPARATED * alpha, 0.0), slack)
        return bool(converged.all()), bool(separated.any())

    def follow(self, alphas: Floats) -> Curve:
        """The curve on a given grid, in its order."""
        readings = {place: self._read(alphas[place]) for place in np.argsort(-alphas, kind="stable")}
        risks = [reading.risk for reading in readings.values()]
        still_falling = 0 < int(np.argmin(risks)) == len(risks) - 1
        return self._curve([readings[place] for place in sorted(readings)], still_falling)

    def search(self, budget: Budget) -> Curve:
        """The curve on the default grid, as far as it is worth following and the budget allows."""
        best = self._read(self.alpha_max)
        readings, place, best_place, stride = [best], 0, 0, 2
        while self.has_signal and place < LAST_PLACE:
            place = min(place + stride, LAST_PLACE)
            last, reading = readings[-1], self._read_within(self.alpha_max * STEP**place, budget)
            if reading is None:
                return self._curve(readings, exhausted=False)
            readings.append(reading)
            extending = place > _USUAL_PLACES
            if reading.risk < best.risk - extending * 1e-4 * abs(best.risk):
                best, best_place = reading, place
            overdue = place - best_place >= _PATIENCE
            if overdue and (extending or _has_turned(best, reading)):
                break
            stride = 2 if overdue else _stride(last, reading)
        return self._curve(readings, best_place == LAST_PLACE)

    def _read_within(self, alpha: float, budget: Budget) -> _Reading | None:
        if self.meter.on_terms > budget.work:
            return None
        self.descent.working.most = budget.terms + self.descent.objective.n_free
        try:
            return self._read(alpha)
        except OverBudget:
            self._alpha = None
            return None
        finally:
            self.descent.working.most = np.inf

    def _solve(self, alpha: float, roughly: bool) -> bool:
        slack = (CURVE_TOLERANCE if roughly else self.tolerance) * min(alpha, self.alpha_max)
        converged = self.descent.solve(alpha, slack, roughly)
        self.visited[alpha], self._alpha = self.descent.point, alpha
        self.meter.add(len(self.visited[alpha].variables))
        return converged

    def _read(self, alpha: float, roughly: bool = True) -> _Reading:
        converged = self.go_to(alpha, roughly)
        state, n_terms = self.descent.state, int((self.visited[alpha].coefficients != 0).sum(axis=1).max())
        losses = state.held_out_loss[:-1]
        return _Reading(alpha, losses, float(losses.sum()), float(state.loss[-1]), n_terms, converged)

    def _curve(self, readings: list[_Reading], exhausted: bool) -> Curve:
        """The readings as a curve, once the best of them is exact."""
        objective, exact = self.descent.objective, set()
        while (best := _least([r.risk for r in readings], [r.alpha for r in readings])) not in exact:
            readings[best] = self._read(readings[best].alpha, roughly=False)
            exact.add(best)
        # The objective has half the squared error.
        losses = np.array([reading.fold_losses for reading in readings]) * (1 + objective.rows.loss.quadratic)
        shares = objective.fold_weights[:-1]
        return Curve(
            alphas=np.array([reading.alpha for reading in readings]),
            risks=losses.sum(axis=1),
            fold_risks=losses / np.where(shares > 0, shares, np.nan),
            converged=all(reading.converged for reading in readings),
            exhausted=exhausted,
        )


def _least(risks: Floats | list[float], alphas: Floats | list[float]) -> int:
    least = min(risks)
    return int(np.argmax(np.where(np.less_equal(risks, least + 1e-12 * abs(least)), alphas, -np.inf)))


def _has_turned(best: _Reading, now: _Reading) -> bool:
    """While few terms have entered since the best and the risk is level, signal may yet lie behind them."""
    return now.n_terms - best.n_terms >= _PLATEAU_TERMS or now.risk - best.risk > abs(best.risk) / 10


def _stride(before: _Reading, after: _Reading) -> int:
    """Places to advance. While held-out rows gain nearly as much as training rows, the best is far off."""
    held_out, training = before.risk - after.risk, before.training_risk - after.training_risk
    return _LONGEST_STRIDE if held_out > 0.9 * training else 2 if held_out > 0.45 * training else 1


def _null_guess(objective: Objective) -> Point:
    rows = objective.rows
    coefficients = np.zeros((objective.n_lanes, objective.n_free))
    if not rows.loss.quadratic:
        mean = np.clip((rows.weights * rows.y).sum(), 1e-10, rows.loss.bounds[1] - 1e-10)
        coefficients[:, 0] = rows.loss.link(mean) - (rows.weights * rows.offset).sum()
    return Point(np.arange(objective.n_free), coefficients)
