"""One pass over the rows: every lane's loss and gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from halengine.arrays import Bools, Floats, Ints
from halengine.errors import InputError
from halengine.hal.compiler import QUAD, add_to, kernel, load, store, zeros
from halengine.hal.design import Chunk
from halengine.hal.losses import ROWS_AT_A_TIME, take_residuals
from halengine.hal.memory import aligned
from halengine.hal.rows import Rows
from halengine.hal.threads import in_parallel

_WIDEST = 12
"""Lanes in one vector: four sums of this width fill the registers of AVX2."""
_MOST_PARTS = 8
_PART_BYTES = 2**27


class Evaluation(NamedTuple):
    """The smooth part of the objective at some coefficients."""

    loss: Floats
    held_out_loss: Floats
    """Weighted sums, not means."""
    gradient: Floats
    """Of minus the loss, by variable (the free columns, then the terms) and lane, with lanes of padding."""


class Objective:
    """Each lane's weighted mean loss. Lane v leaves out the rows of fold v; the last lane leaves out none."""

    def __init__(self, rows: Rows, folds: Ints, n_folds: int, n_jobs: int) -> None:
        self.rows, self.folds, self.n_lanes, self.n_jobs = rows, folds, n_folds + 1, n_jobs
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
        self._responses = [self._strip_responses(strip) for strip in range(strips)]
        self._coefficients = aligned(self.size, self._width)
        self._parts = min(
            _MOST_PARTS, len(rows.design.chunks), max(2, _PART_BYTES // self._coefficients.nbytes)
        )
        self._idle: list[_Worker] = []
        sizes = np.diff(rows.design.basis.starts)
        self.block_of = np.repeat(np.arange(-1, len(sizes)), [self.n_free, *sizes])
        """Each variable's block; -1 for a free column."""

    def evaluate(self, variables: Ints, coefficients: Floats, scanned: Bools) -> Evaluation:
        """Pass over the rows, given `coefficients` by lane and place in `variables`.

        The gradient is left at zero outside the `scanned` blocks.
        """
        strips = []
        for strip, held_out_in in enumerate(self._held_out_in):
            used = np.zeros(len(scanned) + 1, bool)
            _lay_out(variables, coefficients[strip * self._width :], self.block_of, self._coefficients, used)
            strips.append(self._evaluate_strip(self._responses[strip], held_out_in, used[:-1], scanned))
        sums, gradient = strips[0] if len(strips) == 1 else map(np.hstack, zip(*strips, strict=True))
        _scale_lanes(gradient, self._scale)
        return Evaluation(sums[0, : self.n_lanes] / self.lane_weights, sums[1, : self.n_lanes], gradient)

    def _strip_responses(self, strip: int) -> Floats:
        """By row and lane; a single column if the lanes share it."""
        responses = self.rows.responses
        if 1 in (responses.shape[1], self.n_lanes):
            return np.ascontiguousarray(responses[:, -1:])
        lanes = np.minimum(strip * self._width + np.arange(self._width), self.n_lanes - 1)
        return np.ascontiguousarray(responses[:, lanes])

    def _evaluate_strip(
        self, y: Floats, held_out_in: Ints, used: Bools, scanned: Bools
    ) -> tuple[Floats, Floats]:
        def evaluate_part(part: int) -> tuple[Floats, Floats]:
            worker, chunks = self._idle.pop(), self.rows.design.chunks[part :: self._parts]
            result = worker.evaluate(chunks, y, self._coefficients, held_out_in, used, scanned)
            self._idle.append(worker)
            return result

        while len(self._idle) < min(self._parts, self.n_jobs):
            self._idle.append(_Worker(self.rows, self._width))
        (sums, gradient), *others = in_parallel(evaluate_part, self._parts, self.n_jobs)
        for more_sums, more_gradient in others:
            sums += more_sums
            gradient += more_gradient
        return sums, gradient


class _Worker:
    """One thread's working memory."""

    def __init__(self, rows: Rows, width: int) -> None:
        self._rows, self._scratch = rows, rows.design.scratch(width)
        self._eta = aligned(rows.design.chunk_rows, width)
        self._means, self._losses = aligned(2, ROWS_AT_A_TIME * width)

    def evaluate(
        self,
        chunks: Sequence[Chunk],
        responses: Floats,
        coefficients: Floats,
        held_out_in: Ints,
        used: Bools,
        scanned: Bools,
    ) -> tuple[Floats, Floats]:
        rows, n_free = self._rows, self._rows.free.shape[1]
        sums, gradient = np.zeros((2, coefficients.shape[1])), np.zeros(coefficients.shape)
        for chunk in chunks:
            at = chunk.rows
            free, eta = rows.free[at], self._eta[: at.stop - at.start]
            _start_predictor(free, rows.offset[at], coefficients, eta)
            rows.design.predict(chunk, used, coefficients[n_free:], eta, self._scratch)
            y, weights = responses[at], rows.weights[at]
            take_residuals(rows.loss.code, y, weights, held_out_in[at], eta, self._means, self._losses, sums)
            _correlate_free(free, eta, gradient)
            rows.design.correlate(chunk, scanned, eta, gradient[n_free:], self._scratch)
        return sums, gradient


@kernel
def _lay_out(variables: Ints, coefficients: Floats, block_of: Ints, out: Floats, used: Bools) -> None:
    """Write the first lanes' coefficients by variable and lane, and mark the blocks that have any."""
    for j in range(0, out.size, 4):
        store(out, j, zeros(QUAD))
    for lane in range(min(len(coefficients), out.shape[1])):
        for j in range(len(variables)):
            out[variables[j], lane] = coefficients[lane, j]
            used[block_of[variables[j]]] |= coefficients[lane, j] != 0


@kernel
def _scale_lanes(values: Floats, scales: Floats) -> None:
    for j in range(0, values.size, len(scales)):
        for lane in range(0, len(scales), 4):
            store(values, j + lane, load(values, j + lane, QUAD) * load(scales, lane, QUAD))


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
