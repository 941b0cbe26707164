"""Studies with treatment over time and a known truth. Each patient's state is one number, so it is exact."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import RegularGridInterpolator
from scipy.special import expit

from halengine.arrays import Floats

NOISE = 0.7
NODES, MASSES = np.polynomial.hermite_e.hermegauss(21)
MASSES = MASSES / MASSES.sum()
GRID = np.linspace(-6, 6, 121)

Function = Callable[[Any, Any, Any], Floats]
"""Of the state, the baseline covariate and the treatment."""


@dataclass(frozen=True)
class Design:
    """With no `hazard`, a trial whose outcome at each visit is the next state."""

    drift: Function
    dropout: Function
    hazard: Function | None = None
    keep: Function | None = None
    missed: float = 0.0
    periods: int = 4
    randomised: bool = False

    def start(self, state: Floats, w: Floats) -> Floats:
        return expit(0.5 * state - 0.3 * w) if self.hazard and not self.randomised else np.full(len(w), 0.5)

    def settings(self) -> dict[str, Any]:
        shared = {"id": "id", "period": "period"}
        if self.hazard:
            outcome = {"column": "y", "type": "time_to_event", "horizon": self.periods}
            return shared | {
                "treatment": "a",
                "outcome": outcome,
                "covariates": ["w"],
                "time_varying": ["state"],
            }
        return shared | {
            "treatment": {"column": "a", "probability": 0.5},
            "outcome": {"column": "y", "horizon": self.periods},
            "covariates": ["w", "baseline"],
        }

    def draw(self, n: int, seed: int) -> tuple[pd.DataFrame, float]:
        """The long rows, and the oracle's difference: the one-step estimate with the true nuisances."""
        rng = np.random.default_rng(seed)
        w, state = rng.normal(size=(2, n))
        chance = self.start(state, w)
        a = (rng.random(n) < chance).astype(int)
        first, baseline, alive, rows = a, state, np.ones(n, dtype=bool), []
        weight = np.where(a, 1 / chance, -1 / (1 - chance))
        scores = self.value(0, state, w, 1) - self.value(0, state, w, 0)
        for t in range(self.periods):
            if t and self.keep:
                chance = self.keep(state, w, a)
                a = np.where(rng.random(n) < chance, a, 1 - a)
                weight = weight * (a == first) / chance
            after = self.drift(state, w, a) + NOISE * rng.normal(size=n)
            y = (rng.random(n) < self.hazard(state, w, a)) * 1.0 if self.hazard else after
            frame = {"id": np.arange(n), "period": t + 1, "a": a, "y": y, "w": w}
            frame |= {"state": state} if self.hazard else {"baseline": baseline}
            attended = (rng.random(n) >= self.missed) | (t in (0, self.periods - 1))
            rows.append(pd.DataFrame(frame)[alive & attended])
            goes_on = (y == 0) if self.hazard else np.ones(n, dtype=bool)
            expected = (
                y if t == self.periods - 1 else np.where(goes_on, self._closed(t, state, after, w, a), y)
            )
            scores += alive * weight * (expected - self.value(t, state, w, a))
            leaves = self.dropout(state if self.hazard else after, w, a) * attended
            alive, weight = alive & goes_on & (rng.random(n) >= leaves), weight / (1 - leaves)
            if t < self.periods - 1:
                scores += alive * weight * (self.value(t + 1, after, w, a) - expected)
            state = after
        return pd.concat(rows, ignore_index=True), float(scores.mean())

    @cached_property
    def truth(self) -> float:
        state, w = (own.ravel() for own in np.meshgrid(*[np.linspace(-5, 5, 201)] * 2))
        effects = self.value(0, state, w, 1) - self.value(0, state, w, 0)
        return float(np.average(effects, weights=np.exp(-(state**2 + w**2) / 2)))

    def value(self, t: int, state: Floats, w: Floats, a: Any) -> Floats:
        """The mean outcome at the horizon, from the start of a period, if this treatment is kept."""
        points = np.clip(np.stack(np.broadcast_arrays(state, w), axis=-1), GRID[0], GRID[-1])
        return np.where(a, self._values[t, 1](points), self._values[t, 0](points))

    def _closed(self, t: int, state: Floats, after: Floats, w: Floats, a: Any) -> Floats:
        """The same from the period's end."""
        if not self.hazard:
            return self.value(t + 1, after, w, a)
        return MASSES @ self.value(t + 1, self.drift(state, w, a) + NOISE * NODES[:, None], w, a)

    @cached_property
    def _values(self) -> dict[tuple[int, int], RegularGridInterpolator]:
        state, w = np.meshgrid(GRID, GRID, indexing="ij")
        values: dict[tuple[int, int], RegularGridInterpolator] = {}
        for a in (0, 1):
            later = np.zeros(state.shape) if self.hazard else self.drift(state, w, a)
            after = np.clip(self.drift(state, w, a)[..., None] + NOISE * NODES, GRID[0], GRID[-1])
            for t in reversed(range(self.periods)):
                now = later + (1 - later) * self.hazard(state, w, a) if self.hazard else later
                values[t, a] = RegularGridInterpolator((GRID, GRID), now)
                later = values[t, a](np.stack(np.broadcast_arrays(after, w[..., None]), axis=-1)) @ MASSES
        return values


def _sick_stop(state: Floats, w: Floats, a: Any) -> Floats:
    """The sick stop treatment, and the untreated start it at a steady rate."""
    return expit(np.where(a, 2.4 - 1.2 * np.clip(state, 0, 2), 2.2 + 0.3 * np.tanh(w)))


def _sick_leave(state: Floats, w: Floats, a: Any) -> Floats:
    return expit(-3 + (0.5 + 0.5 * a) * np.clip(state, -1, 2))


def _risk(state: Floats, w: Floats) -> Floats:
    return -3.3 + 1.1 * np.maximum(state, 0) + 0.5 * np.abs(w)


def _visit(state: Floats, w: Floats, a: Any) -> Floats:
    return 0.8 * state + 0.3 * np.sin(2 * w) - a * (0.1 + 0.15 * np.tanh(state))


def _poor_responders_leave(state: Floats, w: Floats, a: Any) -> Floats:
    return expit(-2.5 + (0.3 + 0.9 * a) * np.clip(state, -2, 1.5))


DESIGNS = {
    "feedback": Design(
        drift=lambda state, w, a: 0.7 * state + 0.3 * np.cos(2 * w) - a * (0.3 + 0.3 * np.tanh(state)),
        hazard=lambda state, w, a: expit(_risk(state, w) - 0.3 * a),
        keep=_sick_stop,
        dropout=_sick_leave,
    ),
    "randomised null": Design(
        drift=lambda state, w, a: 0.7 * state + 0.3 * np.cos(2 * w),
        hazard=lambda state, w, a: expit(-3.6 + 1.5 * np.clip(state, -1, 1.5) + 0.5 * np.abs(w)),
        keep=lambda state, w, a: expit(2 + (0.8 - 2.2 * a) * np.clip(state, -1, 1.5)),
        dropout=lambda state, w, a: expit(-3 + a * np.clip(state, -1, 1.5)),
        randomised=True,
    ),
    "missed visits": Design(drift=_visit, dropout=_poor_responders_leave, missed=0.15),
}
