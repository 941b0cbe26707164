"""Adaptive HAL: a few lassos in turn, each learning from the last where the signal lies.

A block that did little in one pass pays more in the next (Zou 2006), so the blocks that matter can be
shrunk less. Idle interactions leave, and new ones join where the residuals point. Every fold decides this
from its own training rows, so held-out predictions stay held out.
"""

import numpy as np

from halengine.hal import Solution
from halengine.learners.catalogue import Catalogue
from halengine.learners.passes import ByBlock, Pass, blocks_of
from halengine.learners.screening import Screen
from halengine.learners.training import PILOT_ROWS, Choice, Rows

_ALL_PAIRS_UP_TO = 200
_MAX_REPRICINGS = 3
_MARKUP_POWER = 0.75
# A block is treated as idle up to about this strength, in units of the first pass's penalty.
_IDLE_STRENGTH = 50
# Relative changes in held-out loss: a rise that undoes a repricing, and a fall that earns another.
_RISE_TO_UNDO = 0.01
_FALL_TO_GO_ON = 0.005
_MOST_WORK = 1e10


class _Trials:
    """Runs passes, and remembers their solutions and their work without holding on to their paths."""

    def __init__(self) -> None:
        self.work = 0.0
        self._tried: list[tuple[float, Solution]] = []

    def run(self, new: Pass) -> Pass:
        self._tried.append((new.risk, new.lasso.solution))
        self.work += new.lasso.path.work
        return new

    def unless_worse(self, new: Pass, old: Pass, slack: float) -> Pass:
        return new if self.run(new).risk <= old.risk + slack else old

    def rivals(self, best: Pass) -> tuple[Solution, ...]:
        bar = best.risk + _RISE_TO_UNDO * _unit(best)
        return tuple(other for risk, other in self._tried if risk <= bar and other is not best.lasso.solution)


def fit_adaptive(catalogue: Catalogue, rows: Rows) -> Choice:
    pilot, trials = rows.sample(PILOT_ROWS), _Trials()
    screen = Screen(catalogue, pilot)
    best = _opening(catalogue, pilot, screen, trials)
    alpha = best.lasso.alpha
    idle = _IDLE_STRENGTH * alpha / pilot.curvature
    for number in range(_MAX_REPRICINGS):
        additions = screen.additions(best, alpha)
        news = any(strength[-1] > 0 for strength in additions.values())
        if not (news or (number == 0 and best.strengths)):
            break
        before, unit = best.risk, _unit(best)
        best = trials.unless_worse(_repriced(best, pilot, additions, idle), best, _RISE_TO_UNDO * unit)
        if best.risk >= before - _FALL_TO_GO_ON * unit or trials.work > _MOST_WORK:
            break
    if pilot is rows:
        return Choice(best.lasso, trials.work, trials.rivals(best))
    return Choice(trials.run(_repriced(best, rows, {}, idle)).lasso, trials.work)


def _unit(best: Pass) -> float:
    """Poisson risks are on no scale of their own, but a deviance of 1 a row is typical."""
    return 0.5 if best.rows.loss == "poisson" else best.risk


def _opening(catalogue: Catalogue, rows: Rows, screen: Screen, trials: _Trials) -> Pass:
    """Main effects and pairs at their plain prices. Where pairs are many, a fit without them picks some."""
    common = ~catalogue.rare
    all_pairs = not catalogue.has_more_pairs_than(_ALL_PAIRS_UP_TO, common)
    keys = [key for subset in catalogue.subsets(1) for key in blocks_of(catalogue, subset)]
    keys += [blocks_of(catalogue, pair)[0] for pair in catalogue.pairs(not all_pairs, common)]
    opening = trials.run(Pass(catalogue, rows, dict.fromkeys(keys, np.ones(rows.lanes))))
    if all_pairs:
        return opening
    return trials.unless_worse(Pass(catalogue, rows, opening.markups | screen.pairs(opening)), opening, 0)


def _repriced(last: Pass, rows: Rows, additions: ByBlock, idle: float) -> Pass:
    """The next pass. Main effects stay even if idle, for a smaller penalty to reach."""
    kept = [key for key in last.markups if len(key.axes) == 1 or key in last.strengths]
    keys = sorted(dict.fromkeys([*kept, *additions]), key=lambda key: len(key.axes))
    markups = dict.fromkeys(keys, np.ones(rows.lanes))
    for key in markups.keys() & (last.strengths.keys() | additions.keys()):
        strength = np.zeros(rows.lanes) + last.strengths.get(key, 0) + additions.get(key, 0)
        stays = (strength > 0) | (len(key.axes) == 1)
        markups[key] = np.where(stays, (1 + strength / idle) ** -_MARKUP_POWER, np.inf)
    return Pass(last.catalogue, rows, markups)
