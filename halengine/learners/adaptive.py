"""Adaptive HAL: a few lassos in turn, each learning from the last where the signal lies.

A block that did much in one pass pays less in the next (Zou 2006; Candès, Wakin and Boyd 2008), which
undoes most of the shrinkage. Idle interactions leave, and new ones grow from those at work. Every fold
decides this from its own training rows, so held-out predictions stay held out.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from halengine.arrays import Floats
from halengine.hal import LOSSES
from halengine.learners.catalogue import Catalogue, Key
from halengine.learners.training import PILOT_ROWS, Lasso, Rows, run_lasso

Discounts = dict[Key, Floats]
"""For each block, the share of its price that each lane pays: infinite where the lane may not use it."""

_MAX_PASSES = 4
_MAX_AUTO_DEGREE = 3
_ALL_PAIRS_UP_TO = 200
_SCREENING_ROWS = 20_000
_GROWTH = 12
_SCREENED = 30
_WORTH_FOLLOWING = 0.005
_DISCOUNT_POWER = 0.75
_DETECTABLE = 4.0
# Prices leave a polynomial term of degree 1, 2 or 3+ with this standard deviation for each unit of penalty.
_REACH = (0.29, 0.055, 0.03)
_STEP_PRICES = (12.0, 15.0, 18.0)
_QUADRATIC = 0.3


@dataclass(frozen=True)
class _Pass:
    catalogue: Catalogue
    rows: Rows
    discounts: Discounts

    @cached_property
    def prices(self) -> Floats:
        return np.array([_price(self.catalogue, key) for key in self.discounts])

    @cached_property
    def lasso(self) -> Lasso:
        shares = np.array(list(self.discounts.values())).reshape(-1, self.rows.lanes).T
        return run_lasso(self.rows, self.catalogue.basis(self.discounts), self.prices * shares)

    @cached_property
    def strengths(self) -> dict[Key, Floats]:
        """In each lane, each working block's priced norm, in units of an effect that is just detectable."""
        solution = self.lasso.solution
        norms = np.zeros((len(self.prices), self.rows.lanes))
        np.add.at(norms, self.lasso.basis.block_of(solution.indices), np.abs(solution.coefficients.T))
        norms *= self.prices[:, None] * _curvature(self.rows) / (_DETECTABLE * solution.alpha)
        return {key: norm for key, norm in zip(self.discounts, norms, strict=True) if norm.any()}


def fit_adaptive(catalogue: Catalogue, rows: Rows) -> Lasso:
    pilot = rows.sample(PILOT_ROWS)
    all_pairs = catalogue.count(2) <= _ALL_PAIRS_UP_TO
    best = _Pass(catalogue, pilot, dict.fromkeys(_openers(catalogue, all_pairs), np.ones(rows.lanes)))
    for number in range(1, _MAX_PASSES):
        kept = _reweighted(best)
        grown = _grown(best, screen=not all_pairs and number == 1)
        if not best.strengths and not grown:
            break
        merged = kept | {key: np.minimum(kept.get(key, np.inf), share) for key, share in grown.items()}
        last, best = (
            best,
            _Pass(catalogue, pilot, dict(sorted(merged.items(), key=lambda item: len(item[0].axes)))),
        )
        gain = last.lasso.curve.risk - best.lasso.curve.risk
        if gain <= 0:
            best = last
            break
        newly = sum(norm[-1] for key, norm in best.strengths.items() if key not in kept)
        if newly < 1 or gain < _WORTH_FOLLOWING * _noise(pilot, best.lasso):
            break
    return best.lasso if pilot is rows else _Pass(catalogue, rows, _reweighted(best)).lasso


def _orders(catalogue: Catalogue, subset: tuple[int, ...]) -> tuple[int, ...]:
    if catalogue.settings.order != "auto":
        return (catalogue.settings.order,)
    return (
        (1,)
        if all(catalogue.axes[a].binary or not catalogue.axes[a].feature.splines for a in subset)
        else (1, 0)
    )


def _openers(catalogue: Catalogue, all_pairs: bool) -> Iterator[Key]:
    for subset in catalogue.subsets(1):
        yield from (Key(subset, order) for order in _orders(catalogue, subset))
    for pair in catalogue.subsets(2) if all_pairs else catalogue.unpenalized_pairs():
        yield Key(pair, _orders(catalogue, pair)[0])


def _price(catalogue: Catalogue, key: Key) -> float:
    """A block's penalty before any discount. It follows each covariate's spread, not its range."""
    rank = min(len(key.axes), len(_REACH)) - 1
    axes = [catalogue.axes[a] for a in key.axes]
    if key.order == 0 and not all(axis.binary for axis in axes):
        return _STEP_PRICES[rank]
    return float(np.prod([axis.spread for axis in axes])) / _REACH[rank]


def _curvature(rows: Rows) -> float:
    """The loss's second derivative at the mean, which turns a penalty into a shrinkage."""
    mean = float(np.average(rows.y, weights=rows.weights))
    return {"squared": 1.0, "logistic": mean * (1 - mean), "poisson": mean}[rows.loss]


def _noise(rows: Rows, lasso: Lasso) -> float:
    """The scale of a change in held-out loss."""
    return 0.5 if rows.loss == "poisson" else lasso.curve.risk


def _reweighted(last: _Pass) -> Discounts:
    """Working blocks at a discount. Main effects stay even if idle, for a smaller penalty to reach."""
    discounts = {}
    for key in last.discounts:
        if len(key.axes) == 1:
            discounts[key] = (1 + last.strengths.get(key, np.zeros(last.rows.lanes))) ** -_DISCOUNT_POWER
        elif (strength := last.strengths.get(key)) is not None:
            discounts[key] = np.where(strength > 0, (1 + strength) ** -_DISCOUNT_POWER, np.inf)
    return discounts


def _grown(last: _Pass, screen: bool) -> Discounts:
    """The blocks that each lane should try next, at full price."""
    grown: Discounts = {}
    for lane in range(last.rows.lanes):
        activity = _activity(last, lane)
        keys = _offspring(last, lane, activity) + (_screened(last, lane, activity) if screen else [])
        for key in keys:
            grown.setdefault(key, np.full(last.rows.lanes, np.inf))[lane] = 1
    return grown


def _activity(last: _Pass, lane: int) -> Floats:
    """How much each axis does in a lane. An unpenalised one counts as much as any."""
    activity = np.zeros(len(last.catalogue.axes))
    for key, strength in last.strengths.items():
        activity[list(key.axes)] += strength[lane]
    activity[[axis.feature.unpenalized for axis in last.catalogue.axes]] = max(activity.max(initial=0), 1)
    return activity


def _offspring(last: _Pass, lane: int, activity: Floats) -> list[Key]:
    """The likeliest neighbours of working interactions: the other order, or one more covariate."""
    catalogue = last.catalogue
    limit = _MAX_AUTO_DEGREE if catalogue.settings.max_degree == "auto" else catalogue.settings.max_degree
    partners = [int(a) for a in np.argsort(-activity, kind="stable")[:_GROWTH] if activity[a] > 0]
    promise: dict[Key, float] = {}
    for key, strength in last.strengths.items():
        if len(key.axes) == 1 or strength[lane] < 1:
            continue
        for order in _orders(catalogue, key.axes):
            promise[Key(key.axes, order)] = strength[lane] * activity.max()
        for a in partners if len(key.axes) < limit else ():
            if catalogue.allows(subset := tuple(sorted((*key.axes, a)))):
                child = Key(subset, _orders(catalogue, subset)[0])
                promise[child] = promise.get(child, 0) + strength[lane] * activity[a]
    fresh = [key for key in promise if key not in last.discounts or np.isinf(last.discounts[key][lane])]
    return sorted(fresh, key=lambda key: -promise[key])[:_GROWTH]


def _screened(last: _Pass, lane: int, activity: Floats) -> list[Key]:
    """Among too many pairs to try: those of the busiest covariates, and those the residuals point to."""
    catalogue, rows = last.catalogue, last.rows.sample(_SCREENING_ROWS)
    weights = (rows.folds != lane) * (1.0 if rows.weights is None else rows.weights)
    residuals = weights * (rows.y - LOSSES[rows.loss].mean(rows.link(last.lasso.solution, lane)))
    standard = (rows.scaled - [axis.grid.mean() for axis in catalogue.axes]) / [
        a.spread for a in catalogue.axes
    ]
    slopes = np.abs(standard.T @ (standard * residuals[:, None]))
    return _best_pairs(catalogue, slopes) + _best_pairs(catalogue, np.outer(activity, activity))


def _best_pairs(catalogue: Catalogue, scores: Floats) -> list[Key]:
    first, second = np.nonzero(np.triu(scores, 1))
    keys: list[Key] = []
    for index in np.argsort(-scores[first, second], kind="stable"):
        if catalogue.allows(pair := (int(first[index]), int(second[index]))):
            keys.append(Key(pair, _orders(catalogue, pair)[0]))
            if len(keys) == _SCREENED:
                break
    return keys
