"""The few variables that may be non-zero, with every lane's quadratic model of the loss on them."""

from math import inf
from typing import NamedTuple

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.hal.active_set import PADDING, WORK_ROWS, Models, Penalty, minimise
from halengine.hal.budget import OverBudget
from halengine.hal.compiler import kernel
from halengine.hal.hessians import Hessians
from halengine.hal.memory import aligned, check_budget, untouched
from halengine.hal.objective import Objective
from halengine.hal.threads import WORTH_THREADS, in_parallel


class Point(NamedTuple):
    """Coefficients by lane, for the free columns and then the terms that some lane uses."""

    variables: Ints
    coefficients: Floats

    def on(self, variables: Ints) -> Floats:
        """The coefficients of other variables, which must include these."""
        coefficients, order = np.zeros((len(self.coefficients), len(variables))), np.argsort(variables)
        coefficients[:, order[np.searchsorted(variables, self.variables, sorter=order)]] = self.coefficients
        return coefficients


class WorkingSet:
    """Variables in no particular order, but the free columns first."""

    def __init__(self, objective: Objective, start: Point) -> None:
        self._objective, self.hessians = objective, Hessians(objective)
        lanes, self.variables = objective.n_lanes, start.variables[:0]
        # Growing is dear, as every page is touched afresh, so a large fit starts with room.
        room = int(np.clip(objective.rows.design.entries // 5000, 96, max(96, min(objective.size, 600))))
        hessians, factors = _squares(lanes, room), _squares(lanes, room // 2)
        active, coefficients = np.zeros(factors.shape[:2], int), np.zeros(hessians.shape[:2])
        self.models = Models(hessians, factors, active, np.zeros(lanes, int), coefficients)
        self.age = 0
        """Steps taken with the present Hessians. At 0, they are yet to be computed."""
        self.most = inf
        """The size past which no more variables are admitted."""
        self.move_to(start)

    @property
    def coefficients(self) -> Floats:
        """By lane and variable; a view."""
        return self.models.coefficients[:, : len(self.variables)]

    def renew(self) -> None:
        """Take new Hessians before the next step."""
        self.models.n_active[:], self.age = 0, 0

    def move_to(self, point: Point) -> None:
        """Jump to other coefficients, keeping the Hessians if they do not depend on them."""
        if not self._objective.rows.loss.quadratic:
            self.variables, self.age = self.variables[:0], 0
        self.admit(point.variables[~np.isin(point.variables, self.variables)])
        self.coefficients[:], self.models.n_active[:] = point.on(self.variables), 0

    def admit(self, variables: Ints) -> None:
        """Add variables, at zero."""
        models, old, size = self.models, len(self.variables), len(self.variables) + len(variables)
        if size > self.most:
            raise OverBudget
        if size + PADDING > models.hessians.shape[1]:
            hessians = _squares(len(models.hessians), size)
            coefficients = np.zeros(hessians.shape[:2])
            hessians[:, :old, :old], coefficients[:, :old] = models.hessians[:, :old, :old], self.coefficients
            self.models = models._replace(hessians=hessians, coefficients=coefficients)
        self.variables = np.concatenate([self.variables, variables])
        self.models.coefficients[:, old:size] = 0.0
        if self.age and size > old:
            self.hessians.extend(self.variables, old, self.models.hessians)

    def keep(self, wanted: Bools) -> None:
        """Drop the variables that are not wanted, nor active in any lane."""
        size = _compact(self.models, self.variables, wanted, np.empty((2, len(wanted)), int))
        self.variables = self.variables[:size]

    def minimise(self, lanes: Ints, slopes: Floats, penalty: Penalty) -> bool:
        """Move `lanes` to the minima of their penalised models; say whether all had room to get there."""
        if not self.age:
            self.hessians.take(self.variables, self.coefficients, self.models.hessians)
        self._make_room()
        self.age += 1
        size, order = len(self.variables), self.variables.argsort()
        n_jobs = self._objective.n_jobs if size**3 > WORTH_THREADS else 1
        groups = lanes[:, None] if n_jobs > 1 else lanes[None]

        def solve(group: int) -> bool:
            work = aligned(WORK_ROWS, size + -size % PADDING + PADDING)
            return minimise(self.models, groups[group], order, slopes, penalty, work, np.empty(size, int))

        return all(in_parallel(solve, len(groups), n_jobs))

    def _make_room(self) -> None:
        """Let the Cholesky factors hold every non-zero variable, and a quarter more."""
        models, counts = self.models, self.models.n_active.tolist()
        used = max(counts)
        most = used if min(counts) else int(np.count_nonzero(self.coefficients, axis=1).max())
        needed = most + most // 4 + self._objective.n_free + 2 * PADDING
        if needed + PADDING > models.factors.shape[1]:
            factors = _squares(len(counts), needed)
            active = np.zeros(factors.shape[:2], int)
            factors[:, :used, :used] = models.factors[:, :used, :used]
            active[:, :used] = models.active[:, :used]
            self.models = models._replace(factors=factors, active=active)


def _squares(lanes: int, needed: int) -> Floats:
    """A square matrix for each lane, with room to grow."""
    # An odd number of cache lines in a row keeps a column from falling into one cache set.
    side = 3 * needed // 2 // 16 * 16 + 24
    check_budget(8.0 * lanes * side**2, f"A fit with {needed:,} terms in play")
    return untouched(lanes, side, side)


@kernel
def _compact(models: Models, variables: Ints, wanted: Bools, work: Ints) -> int:
    """Fill the places of unwanted variables with wanted ones from the end; return how many are left."""
    for lane in range(len(models.active)):
        for a in range(models.n_active[lane]):
            wanted[models.active[lane, a]] = True
    holes, place, size, moves = work[0], work[1], 0, 0
    for j in range(len(variables)):
        place[j], holes[j - size] = j, j
        size += wanted[j]
    for j in range(size, len(variables)):
        if wanted[j]:
            place[j], variables[holes[moves]] = holes[moves], variables[j]
            holes[moves] = j
            moves += 1
    for lane in range(len(models.active)):
        H, beta, active = models.hessians[lane], models.coefficients[lane], models.active[lane]
        for a in range(models.n_active[lane]):
            active[a] = place[active[a]]
        for j in holes[:moves]:
            beta[place[j]], source, target = beta[j], H[j], H[place[j]]
            for t in range(len(variables)):
                target[t] = source[t]
        for t in range(size):
            for j in holes[:moves]:
                H[t, place[j]] = H[t, j]
    return size
