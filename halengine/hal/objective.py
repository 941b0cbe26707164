"""The training rows, and one pass over them: every lane's loss and gradient."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.errors import InputError
from halengine.hal.compiler import QUAD, add_to, kernel, load, store, zeros
from halengine.hal.design import Chunk, Design
from halengine.hal.losses import Loss, take_residuals
from halengine.hal.memory import aligned

T = TypeVar("T")

_WIDEST = 12
"""Lanes in one vector: four sums of this width fill the registers of AVX2."""
_MOST_PARTS = 4


def in_parallel(function: Callable[[int], T], count: int, n_jobs: int) -> list[T]:
    """`function` of 0 to `count - 1`. Work is never divided by `n_jobs`, so no result depends on it."""
    if min(count, n_jobs) <= 1:
        return [function(task) for task in range(count)]
    with ThreadPoolExecutor(min(count, n_jobs)) as pool:
        return list(pool.map(function, range(count)))


@dataclass(frozen=True)
class Rows:
    """A checked regression. The *free* columns are the intercept and the standardised unpenalised columns."""

    design: Design
    free: Floats
    y: Floats
    weights: Floats
    offset: Floats
    loss: Loss
    n_jobs: int


class Evaluation(NamedTuple):
    """The smooth part of the objective at some coefficients."""

    loss: Floats
    held_out_loss: Floats
    """Weighted sums, not means."""
    gradient: Floats
    """Of minus the loss, by variable (the free columns, then the terms) and lane, with lanes of padding."""


class Objective:
    """Each lane's weighted mean loss. Lane v leaves out the rows of fold v; the last lane leaves out none."""

    def __init__(self, rows: Rows, folds: Ints, n_folds: int) -> None:
        self.rows, self.folds, self.n_lanes = rows, folds, n_folds + 1
        self.n_free = rows.free.shape[1]
        self.size = self.n_free + rows.design.basis.size
        self.fold_weights = np.bincount(folds, rows.weights, self.n_lanes) * (
            np.arange(self.n_lanes) < n_folds
        )
        self.lane_weights = rows.weights.sum() - self.fold_weights
        if (self.lane_weights <= 1e-12 * rows.weights.sum()).any():
            raise InputError("One fold holds all the rows that have weight. Use at least two folds.")
        strips = -(-self.n_lanes // _WIDEST)
        self._width = 4 * -(-self.n_lanes // (4 * strips))
        self._scale = np.zeros(strips * self._width)
        self._scale[: self.n_lanes] = 1 / self.lane_weights
        held_out_in = np.where(folds < n_folds, folds, -1)
        self._held_out_in = [held_out_in - strip * self._width for strip in range(strips)]
        chunks = rows.design.chunks
        parts = min(_MOST_PARTS, len(chunks))
        self._parts = [_Part(rows, chunks[part::parts], self._width) for part in range(parts)]
        self._coefficients = aligned(self.size, self._width)

    def evaluate(self, variables: Ints, coefficients: Floats, scanned: Bools) -> Evaluation:
        """Pass over the rows, given `coefficients` by lane and variable.

        The gradient is left at zero outside the `scanned` blocks.
        """
        basis, width = self.rows.design.basis, self._width
        terms = variables[self.n_free :][coefficients[:, self.n_free :].any(axis=0)] - self.n_free
        used = np.zeros(len(basis.blocks), bool)
        used[basis.block_of(terms)] = True
        strips = []
        for strip, held_out_in in enumerate(self._held_out_in):
            lanes = coefficients[strip * width : (strip + 1) * width]
            self._coefficients[variables, : len(lanes)] = lanes.T
            strips.append(self._evaluate_strip(held_out_in, used, scanned))
            self._coefficients[variables] = 0.0
        sums, gradient = strips[0] if len(strips) == 1 else map(np.hstack, zip(*strips, strict=True))
        gradient *= self._scale
        return Evaluation(sums[0, : self.n_lanes] / self.lane_weights, sums[1, : self.n_lanes], gradient)

    def _evaluate_strip(self, held_out_in: Ints, used: Bools, scanned: Bools) -> tuple[Floats, Floats]:
        (sums, gradient), *others = in_parallel(
            lambda part: self._parts[part].evaluate(self._coefficients, held_out_in, used, scanned),
            len(self._parts),
            self.rows.n_jobs,
        )
        for more_sums, more_gradient in others:
            sums += more_sums
            gradient += more_gradient
        return sums, gradient


class _Part:
    """The chunks that one thread passes over, and its working memory."""

    def __init__(self, rows: Rows, chunks: Sequence[Chunk], width: int) -> None:
        self._rows, self._chunks = rows, chunks
        self._scratch = rows.design.scratch(width)
        self._eta = aligned(rows.design.chunk_rows, width)
        self._means, self._losses = aligned(self._eta.size), aligned(self._eta.size)

    def evaluate(
        self, coefficients: Floats, held_out_in: Ints, used: Bools, scanned: Bools
    ) -> tuple[Floats, Floats]:
        rows, n_free = self._rows, self._rows.free.shape[1]
        sums, gradient = np.zeros((2, coefficients.shape[1])), np.zeros(coefficients.shape)
        for chunk in self._chunks:
            at = chunk.rows
            free, eta = rows.free[at], self._eta[: at.stop - at.start]
            _start_predictor(free, rows.offset[at], coefficients, eta)
            rows.design.predict(chunk, used, coefficients[n_free:], eta, self._scratch)
            y, weights = rows.y[at], rows.weights[at]
            take_residuals(rows.loss.code, y, weights, held_out_in[at], eta, self._means, self._losses, sums)
            _correlate_free(free, eta, gradient)
            rows.design.correlate(chunk, scanned, eta, gradient[n_free:], self._scratch)
        return sums, gradient


@kernel
def _start_predictor(free: Floats, offset: Floats, coefficients: Floats, eta: Floats) -> None:
    lanes = eta.shape[1]
    for lane in range(0, lanes, 4):
        for i in range(len(free)):
            value = zeros(QUAD) + offset[i]
            for j in range(free.shape[1]):
                value += free[i, j] * load(coefficients, j * lanes + lane, QUAD)
            store(eta, i * lanes + lane, value)


@kernel
def _correlate_free(free: Floats, residuals: Floats, out: Floats) -> None:
    lanes = residuals.shape[1]
    for j in range(free.shape[1]):
        for lane in range(0, lanes, 4):
            value = zeros(QUAD)
            for i in range(len(free)):
                value += free[i, j] * load(residuals, i * lanes + lane, QUAD)
            add_to(out, j * lanes + lane, value)
