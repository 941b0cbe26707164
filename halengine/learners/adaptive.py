"""Adaptive HAL: a few lassos in turn, each learning from the last where the signal lies.

A block that did little in one pass pays more in the next (Zou 2006; Candès, Wakin and Boyd 2008), so the
blocks that matter can be shrunk less. Idle interactions leave, and new ones grow from those at work.
Every fold decides this from its own training rows, so held-out predictions stay held out.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from halengine.arrays import Floats
from halengine.learners.catalogue import Catalogue, Key
from halengine.learners.screening import Screen, Subset
from halengine.learners.training import PILOT_ROWS, Lasso, Rows, run_lasso

ByBlock = dict[Key, Floats]
"""For each block, a number for each lane."""

_ALL_PAIRS_UP_TO = 200
_PAIRS_SCREENED = 30
_GROWTH = 10
_MAX_AUTO_DEGREE = 3
_MAX_REPRICINGS = 3
_POWER = 0.75
_IDLE = 50.0
_SIBLING = 0.3
_AGAIN = 0.005
_TOLERATED = 0.01
# Prices leave a plain product of degree 1, 2 or more with this standard deviation for each unit of penalty.
_REACH = (0.29, 0.055, 0.03)
_STEP_PRICES = (12.0, 15.0, 18.0)


@dataclass(frozen=True)
class _Pass:
    catalogue: Catalogue
    rows: Rows
    markups: ByBlock
    """What multiplies each block's price: infinite where the lane may not use it."""

    @cached_property
    def prices(self) -> Floats:
        return np.array([_price(self.catalogue, key) for key in self.markups])

    @cached_property
    def lasso(self) -> Lasso:
        markups = np.array(list(self.markups.values())).T
        return run_lasso(self.rows, self.catalogue.basis(self.markups), self.prices * markups)

    @cached_property
    def strengths(self) -> ByBlock:
        """The priced norm of each block that any lane uses."""
        solution = self.lasso.solution
        norms = np.zeros((len(self.prices), self.rows.lanes))
        np.add.at(norms, self.lasso.basis.block_of(solution.indices), np.abs(solution.coefficients.T))
        norms *= self.prices[:, None]
        return {key: norm for key, norm in zip(self.markups, norms, strict=True) if norm.any()}

    @property
    def risk(self) -> float:
        return self.lasso.curve.risk


def fit_adaptive(catalogue: Catalogue, rows: Rows) -> Lasso:
    pilot = rows.sample(PILOT_ROWS)
    screen = Screen(catalogue, pilot)
    first = best = _opening(catalogue, pilot, screen)
    alpha = first.lasso.curve.alpha
    idle = _IDLE * alpha / _curvature(pilot)
    for number in range(_MAX_REPRICINGS if first.strengths else 0):
        grown = _grown(best, screen, alpha)
        if number and not any(strength[-1] > 0 for strength in grown.values()):
            break
        last, best = best, _repriced(best, pilot, grown, idle)
        gain = (last.risk - best.risk) / _risk_unit(best)
        if gain < -_TOLERATED:
            best = last
        if gain < _AGAIN:
            break
    return (best if pilot is rows else _repriced(best, rows, {}, idle)).lasso


def _opening(catalogue: Catalogue, rows: Rows, screen: Screen) -> _Pass:
    """Main effects and pairs at their plain prices. Where pairs are many, a fit without them picks some."""
    all_pairs = catalogue.count(2) <= _ALL_PAIRS_UP_TO
    keys = [key for subset in catalogue.subsets(1) for key in _keys(catalogue, subset)]
    keys += [
        _keys(catalogue, pair)[0]
        for pair in (catalogue.subsets(2) if all_pairs else catalogue.unpenalized_pairs())
    ]
    opening = _Pass(catalogue, rows, dict.fromkeys(keys, np.ones(rows.lanes)))
    if all_pairs or catalogue.settings.max_degree == 1:
        return opening
    singles, spreads = list(catalogue.subsets(1)), np.array([axis.spread for axis in catalogue.axes])
    pairs: ByBlock = {}
    for lane in range(rows.lanes):
        activity = np.zeros(len(singles))
        for key, strength in opening.strengths.items():
            activity[list(key.axes)] += strength[lane]
        slopes = screen.slopes(opening.lasso.solution, lane, singles)[0]
        for scores in (slopes / np.outer(spreads, spreads), np.outer(activity, activity)):
            for pair, _ in islice(screen.best(scores, singles), _PAIRS_SCREENED):
                pairs.setdefault(_keys(catalogue, pair)[0], np.full(rows.lanes, np.inf))[lane] = 1
    wider = _Pass(catalogue, rows, opening.markups | pairs | opening.markups)
    return wider if wider.risk < opening.risk else opening


def _repriced(last: _Pass, rows: Rows, grown: ByBlock, idle: float) -> _Pass:
    """The next pass. Main effects stay even if idle, for a smaller penalty to reach."""
    nothing = np.zeros(rows.lanes)
    keys = [key for key in last.markups if len(key.axes) == 1 or key in last.strengths]
    markups = {}
    for key in sorted(dict.fromkeys([*keys, *grown]), key=lambda key: len(key.axes)):
        strength = last.strengths.get(key, nothing) + grown.get(key, nothing)
        markups[key] = np.where(
            (strength > 0) | (len(key.axes) == 1), (1 + strength / idle) ** -_POWER, np.inf
        )
    return _Pass(last.catalogue, rows, markups)


def _grown(last: _Pass, screen: Screen, alpha: float) -> ByBlock:
    """Neighbours of the working interactions, with the strength they might have had in the last pass."""
    catalogue, lanes = last.catalogue, last.rows.lanes
    limit = _MAX_AUTO_DEGREE if catalogue.settings.max_degree == "auto" else catalogue.settings.max_degree
    spreads, curvature = np.array([axis.spread for axis in catalogue.axes]), _curvature(last.rows)
    grown: ByBlock = {}

    def offer(key: Key, lane: int, strength: float) -> None:
        if key not in last.markups or np.isinf(last.markups[key][lane]):
            grown.setdefault(key, np.zeros(lanes))[lane] = strength

    for lane in range(lanes):
        working = {
            key: norms[lane] for key, norms in last.strengths.items() if len(key.axes) > 1 and norms[lane]
        }
        strongest = sorted(working, key=lambda key: -working[key])[:_GROWTH]
        for key in strongest:
            for sibling in _keys(catalogue, key.axes) if _SIBLING else ():
                offer(sibling, lane, _SIBLING * working[key])
        if not (parents := [key.axes for key in strongest if len(key.axes) < limit]):
            continue
        slopes, squares = screen.slopes(last.lasso.solution, lane, parents)
        prices = np.outer([spreads[list(parent)].prod() for parent in parents], spreads) / _REACH[-1]
        excess = slopes / prices - alpha
        for subset, place in islice(screen.best(excess, parents), _GROWTH):
            offer(
                _keys(catalogue, subset)[0],
                lane,
                excess[place] * prices[place] ** 2 / (curvature * squares[place]),
            )
    return grown


def _keys(catalogue: Catalogue, subset: Subset) -> list[Key]:
    """A subset's blocks: hinges first, then steps, unless the order is stated or would change nothing."""
    if catalogue.settings.order != "auto":
        return [Key(subset, catalogue.settings.order)]
    plain = all(catalogue.axes[a].binary or not catalogue.axes[a].feature.splines for a in subset)
    return [Key(subset, order) for order in ((1,) if plain else (1, 0))]


def _price(catalogue: Catalogue, key: Key) -> float:
    """A block's penalty before any markup. It follows each covariate's spread, not its range."""
    rank = min(len(key.axes), len(_REACH)) - 1
    axes = [catalogue.axes[a] for a in key.axes]
    if key.order == 0 and not all(axis.binary for axis in axes):
        return _STEP_PRICES[rank]
    return float(np.prod([axis.spread for axis in axes])) / _REACH[rank]


def _curvature(rows: Rows) -> float:
    """The loss's second derivative at the mean, which turns a slope into a coefficient."""
    mean = float(np.average(rows.y, weights=rows.weights))
    return {"squared": 1.0, "logistic": mean * (1 - mean), "poisson": mean}[rows.loss]


def _risk_unit(fitted: _Pass) -> float:
    """The scale on which to judge a change in held-out loss."""
    return 0.5 if fitted.rows.loss == "poisson" else fitted.risk
