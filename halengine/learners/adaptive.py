"""Adaptive HAL: a few lassos in turn, each learning from the last where the signal lies.

A block that did little in one pass pays more in the next (Zou 2006; Candès, Wakin and Boyd 2008), so the
blocks that matter can be shrunk less. Idle interactions leave, and new ones grow from those at work.
Every fold decides this from its own training rows, so held-out predictions stay held out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice

import numpy as np

from halengine.arrays import Floats
from halengine.learners.catalogue import Catalogue, Key
from halengine.learners.screening import Screen, Subset
from halengine.learners.training import PILOT_ROWS, Lasso, Rows, run_lasso

ByBlock = dict[Key, Floats]
"""For each block, a number for each lane."""

# The numbers here were set on simulated designs, each where the error was flat around it.
_ALL_PAIRS_UP_TO = 200
_PAIRS_SCREENED = 30
_MAX_AUTO_DEGREE = 3
_MAX_GROWN = 10
_CORNER_AXES = 12
_CORNER_SCORE = 3.2

_MAX_REPRICINGS = 3
_MARKUP_POWER = 0.75
_IDLE_STRENGTH = 50
# Relative changes in held-out loss: a rise that undoes a repricing, and a fall that earns another.
_RISE_TO_UNDO = 0.01
_FALL_TO_GO_ON = 0.005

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
        blocks = self.lasso.basis.block_of(solution.indices)
        sizes = np.abs(solution.coefficients.T) * self.prices[blocks, None]
        keys = list(self.markups)
        norms = {keys[b]: sizes[blocks == b] for b in np.unique(blocks[sizes.any(axis=1)])}
        strengths = {key: terms.sum(axis=0) for key, terms in norms.items()}
        # Many small steps are imitating a curve: all but about two steps' worth goes to the hinges.
        for key, terms in norms.items():
            if key.order == 0 and len(key.axes) == 1 and (hinges := key._replace(order=1)) in self.markups:
                total = strengths[key]
                strengths[key] = np.minimum(total, 2 * (terms**2).sum(axis=0) / np.where(total > 0, total, 1))
                strengths[hinges] = strengths.get(hinges, 0) + total - strengths[key]
        return strengths

    def activity(self, lane: int) -> Floats:
        """How much each axis does in a lane. An unpenalised one does as much as any."""
        activity = np.zeros(len(self.catalogue.axes))
        for key, norms in self.strengths.items():
            activity[list(key.axes)] += norms[lane]
        activity[[axis.feature.unpenalized for axis in self.catalogue.axes]] = activity.max()
        return activity

    @property
    def risk(self) -> float:
        return self.lasso.curve.risk


def fit_adaptive(catalogue: Catalogue, rows: Rows) -> Lasso:
    pilot = rows.sample(PILOT_ROWS)
    screen = Screen(catalogue, pilot)
    first = best = _opening(catalogue, pilot, screen)
    alpha = first.lasso.curve.alpha
    idle = _IDLE_STRENGTH * alpha / _curvature(pilot)
    for number in range(_MAX_REPRICINGS if first.strengths else 0):
        grown = _grown(best, screen, alpha)
        if number and not any(strength[-1] > 0 for strength in grown.values()):
            break
        last, best = best, _repriced(best, pilot, grown, idle)
        gain = (last.risk - best.risk) / _risk_unit(best)
        if gain < -_RISE_TO_UNDO:
            best = last
        if gain < _FALL_TO_GO_ON:
            break
    return (best if pilot is rows else _repriced(best, rows, {}, idle)).lasso


def _opening(catalogue: Catalogue, rows: Rows, screen: Screen) -> _Pass:
    """Main effects and pairs at their plain prices. Where pairs are many, a fit without them picks some."""
    all_pairs = catalogue.count(2) <= _ALL_PAIRS_UP_TO
    keys = [key for subset in catalogue.subsets(1) for key in _keys(catalogue, subset)]
    pairs = catalogue.subsets(2) if all_pairs else catalogue.unpenalized_pairs()
    keys += [_keys(catalogue, pair)[0] for pair in pairs]
    opening = _Pass(catalogue, rows, dict.fromkeys(keys, np.ones(rows.lanes)))
    if all_pairs or catalogue.settings.max_degree == 1:
        return opening
    singles, spreads = list(catalogue.subsets(1)), np.array([axis.spread for axis in catalogue.axes])
    screened: ByBlock = {}
    for lane in range(rows.lanes):
        slopes = screen.products(screen.residuals(opening.lasso.solution, lane), lane, singles)[0]
        activity = opening.activity(lane)
        for scores in (slopes / np.outer(spreads, spreads), np.outer(activity, activity)):
            for pair, _ in islice(screen.best(scores, singles), _PAIRS_SCREENED):
                screened.setdefault(_keys(catalogue, pair)[0], np.full(rows.lanes, np.inf))[lane] = 1
    added = {key: markups for key, markups in screened.items() if key not in opening.markups}
    return min(opening, _Pass(catalogue, rows, opening.markups | added), key=lambda fitted: fitted.risk)


def _repriced(last: _Pass, rows: Rows, grown: ByBlock, idle: float) -> _Pass:
    """The next pass. Main effects stay even if idle, for a smaller penalty to reach."""
    nothing = np.zeros(rows.lanes)
    keys = [key for key in last.markups if len(key.axes) == 1 or key in last.strengths]
    markups = {}
    for key in sorted(dict.fromkeys([*keys, *grown]), key=lambda key: len(key.axes)):
        strength = last.strengths.get(key, nothing) + grown.get(key, nothing)
        markups[key] = np.where(
            (strength > 0) | (len(key.axes) == 1), (1 + strength / idle) ** -_MARKUP_POWER, np.inf
        )
    return _Pass(last.catalogue, rows, markups)


def _grown(last: _Pass, screen: Screen, alpha: float) -> ByBlock:
    """New interactions that the residuals point to, each with a guess at its strength."""
    grown: ByBlock = {}
    for lane in range(last.rows.lanes if last.catalogue.settings.max_degree != 1 else 0):
        residuals = screen.residuals(last.lasso.solution, lane)
        found = chain(
            _extensions(last, screen, lane, residuals, alpha), _corners(last, screen, lane, residuals)
        )
        for key, strength in found:
            if key not in last.markups or np.isinf(last.markups[key][lane]):
                grown.setdefault(key, np.zeros(last.rows.lanes))[lane] = strength / _curvature(last.rows)
    return grown


def _extensions(
    last: _Pass, screen: Screen, lane: int, residuals: Floats, alpha: float
) -> Iterator[tuple[Key, float]]:
    """Working interactions times one more covariate, where the lasso would have taken that product."""
    catalogue = last.catalogue
    limit = _MAX_AUTO_DEGREE if catalogue.settings.max_degree == "auto" else catalogue.settings.max_degree
    working = [key for key, norms in last.strengths.items() if 1 < len(key.axes) < limit and norms[lane]]
    if parents := [
        key.axes for key in sorted(working, key=lambda key: -last.strengths[key][lane])[:_MAX_GROWN]
    ]:
        spreads = np.array([axis.spread for axis in catalogue.axes])
        prices = np.outer([spreads[list(parent)].prod() for parent in parents], spreads) / _REACH[-1]
        slopes, squares = screen.products(residuals, lane, parents)
        excess = slopes / prices - alpha
        for subset, place in islice(screen.best(excess, parents), _MAX_GROWN):
            yield _keys(catalogue, subset)[0], excess[place] * prices[place] ** 2 / squares[place]


def _corners(last: _Pass, screen: Screen, lane: int, residuals: Floats) -> Iterator[tuple[Key, float]]:
    """Products of two steps that stand well out of the noise."""
    singles = list(last.catalogue.subsets(1))
    covariances = screen.corners(residuals, np.argsort(-last.activity(lane), kind="stable")[:_CORNER_AXES])
    excess = covariances - _CORNER_SCORE * np.linalg.norm(residuals)
    for pair, place in islice(screen.best(excess, singles), _MAX_GROWN):
        for key in _keys(last.catalogue, pair)[1:]:
            # A step's standard deviation is about a half, so the corner is about four covariances high.
            yield key, 4 * covariances[place] * _price(last.catalogue, key)


def _keys(catalogue: Catalogue, subset: Subset) -> list[Key]:
    """A subset's blocks: hinges first, then steps, unless the order is stated or would change nothing."""
    axes = [catalogue.axes[a] for a in subset]
    if catalogue.settings.order != "auto":
        return [Key(subset, catalogue.settings.order)]
    if all(axis.binary or not axis.feature.splines for axis in axes):
        return [Key(subset, 1)]
    keys = [Key(subset, 1), Key(subset, 0)]
    if len(axes) == 1 and not axes[0].monotone and 0 < min(axes[0].side_spreads) < axes[0].spread / 2:
        keys += [short] if catalogue.block(short := Key(subset, 1, short_side=True)).size else []
    return keys


def _price(catalogue: Catalogue, key: Key) -> float:
    """A block's penalty before any markup. It follows each covariate's spread, not its range."""
    rank = min(len(key.axes), len(_REACH)) - 1
    axes = [catalogue.axes[a] for a in key.axes]
    if key.short_side:
        return min(axes[0].side_spreads) / (2 * _REACH[0])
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
