"""Which terms each lane may use for now. A term that any lane uses costs a row of every Hessian.

Each lane chooses from its own gradient alone. Sharing would be quicker, but a lasso has ties: terms can agree
on a fold's training rows and differ on its held-out rows. A fold that settled them with the terms that other
lanes had found would be choosing by its held-out outcomes, and would flatter its risk.
"""

from typing import NamedTuple

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.hal.active_set import Models
from halengine.hal.basis import Basis
from halengine.hal.compiler import kernel, subroutine
from halengine.hal.working_set import WorkingSet

_LEAST_BATCH = 8
"""A lane takes up to this many terms at a time, and one more for every five that it has."""
_SMALL_SET = 64
_WORTH_COMPACTING = 0.75
_NEAR_BEST = 0.3
_SHORT_RUN = 8
_PEAK_WEIGHT = 100.0
_TIE = 1 + 1e-9


class _Rules(NamedTuple):
    block_starts: Ints
    prices: Floats
    nonnegative: Bools


class Admission:
    """Judges a term in a lane by its *score*: the largest alpha at which it would enter."""

    def __init__(self, basis: Basis, block_of: Ints, prices: Floats) -> None:
        n_free = len(block_of) - basis.size
        self._rules = _Rules(basis.starts + n_free, prices, basis.nonnegative_blocks)
        self._block_of = block_of
        self._scores = np.empty(np.diff(basis.starts).max(initial=0))
        self.allowed = np.zeros((len(prices), len(block_of)), bool)
        """By lane and variable."""

    def reset(self, working: WorkingSet) -> None:
        """Allow each lane the free columns and its non-zero terms."""
        self.allowed[:] = self._block_of < 0
        self.allowed[:, working.variables] |= working.coefficients != 0

    def dismiss(self, working: WorkingSet, gradient: Floats, alpha: float) -> None:
        """Withdraw the terms that a lane is not about to use, and drop them if many are in use in no lane."""
        wanted, blocks = np.zeros(len(working.variables), bool), self._block_of[working.variables]
        rates = alpha * self._rules.prices
        _dismiss(working.models, working.variables, blocks, rates, gradient, self.allowed, wanted)
        if len(wanted) > _SMALL_SET and np.count_nonzero(wanted) < _WORTH_COMPACTING * len(wanted):
            working.keep(wanted)

    def admit(self, working: WorkingSet, gradient: Floats, alpha: float, bar: float) -> bool:
        """Where a lane lacks a term that scores above `bar`, allow it the likeliest; say whether any did."""
        chosen, limits = np.zeros(len(gradient), bool), _LEAST_BATCH + working.models.n_active // 5
        room = _LEAST_BATCH + len(working.variables)
        queue = np.empty(room), np.empty(room, int)
        if not _admit(self._rules, gradient, alpha, bar, self.allowed, limits, chosen, self._scores, *queue):
            return False
        chosen[working.variables] = False
        working.admit(chosen.nonzero()[0])
        return True


@kernel
def _dismiss(
    models: Models,
    variables: Ints,
    blocks: Ints,
    rates: Floats,
    gradient: Floats,
    allowed: Bools,
    wanted: Bools,
) -> None:
    for lane in range(len(allowed)):
        for j in range(len(variables)):
            variable, block = variables[j], blocks[j]
            if block >= 0 and models.coefficients[lane, j] == 0:
                allowed[lane, variable] &= abs(gradient[variable, lane]) > rates[lane, block]
        for a in range(models.n_active[lane]):
            allowed[lane, variables[models.active[lane, a]]] = True
        for j in range(len(variables)):
            wanted[j] |= allowed[lane, variables[j]]


@kernel
def _admit(
    rules: _Rules,
    gradient: Floats,
    alpha: float,
    bar: float,
    allowed: Bools,
    limits: Ints,
    chosen: Bools,
    scores: Floats,
    priorities: Floats,
    queue: Ints,
) -> bool:
    admitted = False
    for lane in range(len(allowed)):
        length, highest = limits[lane], 0.0
        for place in range(length):
            priorities[place] = 0.0
        for b in range(len(rules.nonnegative)):
            start, size = rules.block_starts[b], rules.block_starts[b + 1] - rules.block_starts[b]
            upwards, best = 1 / rules.prices[lane, b], 0.0
            downwards, taken = 0.0 if rules.nonnegative[b] else -upwards, allowed[lane, start:]
            slopes = gradient[start:]
            for j in range(size if upwards else 0):
                scores[j] = max(upwards * slopes[j, lane], downwards * slopes[j, lane]) * (not taken[j])
                best = max(best, scores[j])
            if best > alpha:
                _queue_block(scores[:size], start, alpha, best, priorities[:length], queue)
            highest = max(highest, best)
        for place in range(length if highest > bar else 0):
            if priorities[place]:
                admitted = allowed[lane, queue[place]] = chosen[queue[place]] = True
    return admitted


@subroutine
def _queue_block(
    scores: Floats, start: int, alpha: float, best: float, priorities: Floats, queue: Ints
) -> None:
    """Put a block's terms in a queue of fixed length, by priority, behind their equals.

    Neighbouring knots rise and fall together, and once one has entered the rest seldom need to. So only terms
    near the block's best count, and of a long run of them, only its peak.
    """
    first, near = 0, alpha + _NEAR_BEST * (best - alpha)
    while first < len(scores):
        last = peak = first
        while last < len(scores) and scores[last] > near:
            peak = last if scores[last] > _TIE * scores[peak] else peak
            last += 1
        for j in range(first, last):
            priority = (scores[j] - alpha) * (_PEAK_WEIGHT if j == peak else last - first <= _SHORT_RUN)
            place = len(priorities)
            while place and priority > _TIE * priorities[place - 1]:
                if place < len(priorities):
                    priorities[place], queue[place] = priorities[place - 1], queue[place - 1]
                place -= 1
            if place < len(priorities):
                priorities[place], queue[place] = priority, start + j
        first = last + 1
