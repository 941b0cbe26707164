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

_DAMPING = 1e-11
"""Added to the Hessian's diagonal, relatively. It shortens steps along collinear directions, and no more."""
_STRICTER = 0.1
"""Models are solved to this share of the slack."""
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
) -> None:
    """Gather the working variables' `slopes`, and find each lane's `worst` violation, in slacks."""
    for lane in range(len(worst)):
        most, upper, lower = 0.0, penalty.upper[lane], penalty.lower[lane]
        for j in range(len(variables)):
            slope = slopes[lane, j] = gradient[variables[j], lane]
            highest = -lower[j] if beta[lane, j] < 0 else upper[j]
            lowest = upper[j] if beta[lane, j] > 0 else -lower[j]
            most = max(most, max(slope - highest, lowest - slope) / penalty.slack[lane, j])
        worst[lane] = most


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
    models: Models, lanes: Ints, slopes: Floats, penalty: Penalty, work: Floats, shortlist: Ints
) -> None:
    """Move the coefficients of `lanes` to the minimum of their penalised models, whose `slopes` are given.

    A lane whose factor is full stops short, no worse than it started.
    """
    for lane in lanes:
        models.n_active[lane] = _minimise_lane(models, lane, slopes[lane], penalty, work, shortlist)


@subroutine
def _minimise_lane(
    models: Models, lane: int, gradient: Floats, penalty: Penalty, work: Floats, shortlist: Ints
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
    for _ in range(100 + 20 * size):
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

        # Pricing every variable is dear, so those that violated last time are tried first.
        for s in range(listed):
            j = shortlist[s]
            slope[j] = gradient[j] - _dot(H[j], moved, size)
        listed, j = _keep_violators(shortlist, listed, slope, sign, upper, lower, slack)
        if not listed:
            _price(H, gradient, moved, slope, shortlist)
            listed, j = _keep_violators(shortlist, size, slope, sign, upper, lower, slack)
            if not listed:
                break
        if k + PADDING >= len(R):
            break
        _append(H, R, active, k, j, step)
        sign[j] = -1.0 if slope[j] < 0 else 1.0
        pull[k] = (slope[j] - (-lower[j] if slope[j] < 0 else upper[j])) / R[k, k]
        k += 1
    return k


@subroutine
def _price(H: Floats, gradient: Floats, moved: Floats, slope: Floats, shortlist: Ints) -> None:
    """Compute the model's gradient for every variable, and shortlist them all."""
    size = len(gradient)
    for j in range(size):
        slope[j], shortlist[j] = gradient[j], j
    for j in range(size):
        change, row = -moved[j], H[j]
        for i in range(0, size if change != 0 else 0, 4):
            add_to(slope, i, change * load(row, i, QUAD))


@subroutine
def _keep_violators(
    shortlist: Ints, listed: int, slope: Floats, sign: Floats, upper: Floats, lower: Floats, slack: Floats
) -> tuple[int, int]:
    """Keep the inactive variables that should enter; return their number and the first of the worst."""
    kept, worst, most = 0, -1, 0.0
    for s in range(listed):
        j = shortlist[s]
        excess = max(slope[j] - upper[j], -slope[j] - lower[j])
        if sign[j] == 0 and excess > _STRICTER * slack[j]:
            shortlist[kept] = j
            kept += 1
            if excess > most:
                worst, most = j, excess * _TIE
    return kept, worst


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
