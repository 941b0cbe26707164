"""The lasso on a quadratic model, solved exactly by active sets.

Spline terms are nearly collinear, which makes coordinate descent crawl but leaves a Cholesky factor be.
Each lane keeps the factor R (upper triangular, R'R = the Hessian of its active variables) from call to call,
and updates it as variables enter and leave. Rows are padded, so that loops may run over their ends.
"""

from typing import NamedTuple

import numpy as np

from halengine.arrays import Floats, Ints
from halengine.hal.compiler import QUAD, add_to, kernel, load, store, subroutine, total, zeros

PADDING = 8
WORK_ROWS = 6

_DAMPING = 1e-11
"""Added to the Hessian's diagonal, relatively. It shortens steps along collinear directions, and no more."""
_STRICTER = 0.1
"""Models are solved to this share of the slack."""
_STILL_LEADS = 0.7
_TIE = 1 + 1e-9


class Models(NamedTuple):
    """Every lane's quadratic model on the working set, and where its last solution left off."""

    hessians: Floats
    factors: Floats
    active: Ints
    n_active: Ints
    coefficients: Floats


class Penalty(NamedTuple):
    """By lane and working variable."""

    upper: Floats
    """The rate on a positive coefficient; infinite if there may be none."""
    lower: Floats
    """The same for a negative one."""
    slack: Floats
    """The violation of the optimality condition that is let pass."""


@kernel
def find_violations(
    beta: Floats, variables: Ints, gradient: Floats, penalty: Penalty, slopes: Floats, worst: Floats
) -> bool:
    """Gather the working variables' `slopes`, find each lane's `worst` violation, and say if all can pass."""
    settled = True
    for lane in range(len(worst)):
        most, upper, lower = 0.0, penalty.upper[lane], penalty.lower[lane]
        for j in range(len(variables)):
            slope = slopes[lane, j] = gradient[variables[j], lane]
            highest = -lower[j] if beta[lane, j] < 0 else upper[j]
            lowest = upper[j] if beta[lane, j] > 0 else -lower[j]
            most = max(most, max(slope - highest, lowest - slope) / penalty.slack[lane, j])
        worst[lane], settled = most, settled and most <= 1
    return settled


@kernel
def judge_step(
    models: Models, start: Floats, before: Floats, after: Floats, penalty: Penalty, work: Floats, out: Floats
) -> None:
    """By lane: the rise in penalty, and the squared lengths of the step just taken and of the next."""
    for lane in range(len(start)):
        beta, upper, k = models.coefficients[lane], penalty.upper[lane], models.n_active[lane]
        rise = taken = 0.0
        for j in range(before.shape[1]):
            if beta[j] != start[lane, j]:
                rise += upper[j] * (abs(beta[j]) - abs(start[lane, j]))
                taken += (beta[j] - start[lane, j]) * (before[lane, j] - after[lane, j])
        for a in range(k):
            j = models.active[lane, a]
            work[a] = after[lane, j] - (-upper[j] if beta[j] < 0 else upper[j])
        _solve_transposed(models.factors[lane], k, work)
        out[0, lane], out[1, lane], out[2, lane] = rise, max(taken, 1e-300), _dot(work, work, k)


@kernel
def minimise(
    models: Models, lanes: Ints, order: Ints, slopes: Floats, penalty: Penalty, work: Floats, shortlist: Ints
) -> bool:
    """Move the coefficients of `lanes` to the minimum of their penalised models, whose `slopes` are given.

    Ties go by `order`. A lane whose factor is full stops short, no worse than it started; the result says
    whether none did.
    """
    complete = True
    for lane in lanes:
        models.n_active[lane] = _minimise_lane(models, lane, order, slopes[lane], penalty, work, shortlist)
        complete &= models.n_active[lane] + PADDING < models.factors.shape[1]
    return complete


@subroutine
def _minimise_lane(
    models: Models, lane: int, order: Ints, gradient: Floats, penalty: Penalty, work: Floats, shortlist: Ints
) -> int:
    H, R, beta = models.hessians[lane], models.factors[lane], models.coefficients[lane]
    active, k, size = models.active[lane], models.n_active[lane], len(gradient)
    upper, lower, slack = penalty.upper[lane], penalty.lower[lane], penalty.slack[lane]
    # `pull` is R^-T times the active variables' penalised gradient: zero at their joint minimum.
    sign, moved, slope, pull, step = work[0], work[1], work[2], work[3], work[4]
    for j in range(len(moved)):
        sign[j] = moved[j] = 0.0
    for a in range(k):
        sign[active[a]] = 1.0
    for j in range(size):
        if sign[j] == 0 and (beta[j] != 0 or upper[j] + lower[j] == 0):
            _append(H, R, active, k, j, step)
            k += 1
    for a in range(k):
        j = active[a]
        sign[j] = -1.0 if beta[j] < 0 else 1.0
        pull[a] = gradient[j] - (-lower[j] if beta[j] < 0 else upper[j])
    _solve_transposed(R, k, pull)

    listed = 0
    for turn in range(100 + 20 * size):
        for a in range(k):
            step[a] = pull[a]
        _solve(R, k, step)
        length, leaving = 1.0, -1
        for a in range(k):
            j = active[a]
            if upper[j] + lower[j] > 0 and (beta[j] + length * step[a]) * sign[j] < 0:
                length, leaving = -beta[j] / step[a], a
        for a in range(k):
            j = active[a]
            change = -beta[j] if a == leaving else length * step[a]
            beta[j] += change
            moved[j] += change
            pull[a] *= 1 - length
        if leaving >= 0:
            sign[active[leaving]] = 0.0
            _remove(R, active, k, leaving, pull, step)
            k -= 1
            continue

        j, listed = _choose(H, gradient, upper, lower, slack, work, shortlist, listed, turn)
        if j < 0:
            listed = _price(H, gradient, upper, lower, slack, work, order, shortlist, turn)
            j, listed = _choose(H, gradient, upper, lower, slack, work, shortlist, listed, turn)
        if j < 0:
            break
        if k + PADDING >= len(R):
            break
        _append(H, R, active, k, j, step)
        sign[j] = -1.0 if slope[j] < 0 else 1.0
        pull[k] = (slope[j] - (-lower[j] if slope[j] < 0 else upper[j])) / R[k, k]
        k += 1
    return k


@subroutine
def _price(
    H: Floats,
    gradient: Floats,
    upper: Floats,
    lower: Floats,
    slack: Floats,
    work: Floats,
    order: Ints,
    shortlist: Ints,
    turn: int,
) -> int:
    """Compute every variable's slope, and shortlist the inactive ones that should enter."""
    size, listed = len(gradient), 0
    sign, moved, slope, priced = work[0], work[1], work[2], work[5]
    for j in range(size):
        slope[j], priced[j] = gradient[j], turn
    for j in range(size):
        change, row = -moved[j], H[j]
        for i in range(0, size if change != 0 else 0, 4):
            add_to(slope, i, change * load(row, i, QUAD))
    for j in order:
        if sign[j] == 0 and max(slope[j] - upper[j], -slope[j] - lower[j]) > _STRICTER * slack[j]:
            shortlist[listed] = j
            listed += 1
    return listed


@subroutine
def _choose(
    H: Floats,
    gradient: Floats,
    upper: Floats,
    lower: Floats,
    slack: Floats,
    work: Floats,
    shortlist: Ints,
    listed: int,
    turn: int,
) -> tuple[int, int]:
    """Take the first of the worst violators off the shortlist; return it (or -1) and the list's length.

    Violations mostly shrink as others enter, so a slope is only brought up to date when it leads.
    """
    moved, slope, priced = work[1], work[2], work[5]
    while listed:
        place, most = 0, 0.0
        for s in range(listed):
            j = shortlist[s]
            excess = max(slope[j] - upper[j], -slope[j] - lower[j])
            if excess > most:
                place, most = s, excess * _TIE
        j = shortlist[place]
        if priced[j] != turn:
            slope[j], priced[j] = gradient[j] - _dot(H[j], moved, len(gradient)), turn
        excess = max(slope[j] - upper[j], -slope[j] - lower[j])
        needed = excess > _STRICTER * slack[j]
        if needed and excess < _STILL_LEADS * most:
            continue
        listed -= 1
        for s in range(place, listed):
            shortlist[s] = shortlist[s + 1]
        if needed:
            return j, listed
    return -1, 0


@subroutine
def _dot(left: Floats, right: Floats, size: int) -> float:
    """`right` must be zero for seven places past `size`."""
    even = odd = zeros(QUAD)
    for i in range(0, size, 8):
        even += load(left, i, QUAD) * load(right, i, QUAD)
        odd += load(left, i + 4, QUAD) * load(right, i + 4, QUAD)
    return total(even + odd)


@subroutine
def _append(H: Floats, R: Floats, active: Ints, k: int, j: int, column: Floats) -> None:
    for a in range(k):
        column[a] = H[j, active[a]]
    _solve_transposed(R, k, column)
    for a in range(k):
        R[a, k] = column[a]
    damping = _DAMPING * H[j, j] + 1e-30
    R[k, k] = np.sqrt(max(H[j, j] - _dot(column, column, k), 0.0) + damping)
    active[k] = j


@subroutine
def _remove(R: Floats, active: Ints, k: int, place: int, pull: Floats, carry: Floats) -> None:
    """Delete a column of R, and restore the triangle by Givens rotations, which `pull` shares."""
    for i in range(place):
        row = R[i]
        for j in range(place, k - 1, 4):
            store(row, j, load(row, j + 1, QUAD))
    for j in range(place, k):
        carry[j] = R[place, j]
    for i in range(place, k - 1):
        row, below = R[i], R[i + 1]
        scale = 1 / np.sqrt(carry[i + 1] * carry[i + 1] + below[i + 1] * below[i + 1])
        cos, sin = carry[i + 1] * scale, below[i + 1] * scale
        for j in range(i + 1, k, 4):
            top, bottom = load(carry, j, QUAD), load(below, j, QUAD)
            store(row, j - 1, cos * top + sin * bottom)
            store(carry, j, cos * bottom - sin * top)
        pull[i], pull[i + 1] = cos * pull[i] + sin * pull[i + 1], cos * pull[i + 1] - sin * pull[i]
        active[i] = active[i + 1]


@subroutine
def _solve_transposed(R: Floats, k: int, b: Floats) -> None:
    """Overwrite `b` with the solution of R'x = b, four rows of R at a time, and pad it with zeros."""
    stride = R.shape[1]
    for i in range(0, k, 4):
        end = min(i + 4, k)
        for a in range(i, end):
            value = b[a]
            for c in range(i, a):
                value -= R[c, a] * b[c]
            b[a] = value * (1 / R[a, a])
        x0, x1, x2, x3 = b[i], b[i + 1], b[i + 2], b[i + 3]
        for j in range(i + 4, k, 4):
            at = i * stride + j
            value4 = load(b, j, QUAD) - x0 * load(R, at, QUAD) - x1 * load(R, at + stride, QUAD)
            store(b, j, value4 - x2 * load(R, at + 2 * stride, QUAD) - x3 * load(R, at + 3 * stride, QUAD))
    store(b, k, zeros(QUAD))
    store(b, k + 4, zeros(QUAD))


@subroutine
def _solve(R: Floats, k: int, b: Floats) -> None:
    """Overwrite `b` with the solution of Rx = b, four rows of R at a time."""
    stride = R.shape[1]
    store(b, k, zeros(QUAD))
    for i in range((k - 1) // 4 * 4, -1, -4):
        s0 = s1 = s2 = s3 = zeros(QUAD)
        for j in range((k - 1) // 4 * 4, i, -4):
            at, x = i * stride + j, load(b, j, QUAD)
            s0, s1 = s0 + x * load(R, at, QUAD), s1 + x * load(R, at + stride, QUAD)
            s2, s3 = s2 + x * load(R, at + 2 * stride, QUAD), s3 + x * load(R, at + 3 * stride, QUAD)
        sums, end = (total(s0), total(s1), total(s2), total(s3)), min(i + 4, k)
        for a in range(end - 1, i - 1, -1):
            value = b[a] - sums[a - i]
            for c in range(end - 1, a, -1):
                value -= R[a, c] * b[c]
            b[a] = value * (1 / R[a, a])
