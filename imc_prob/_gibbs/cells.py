"""The passes over the observations. Everything else in a sweep works on row statistics."""

import numpy as np

from imc_prob._compiled.jit import subroutine
from imc_prob._compiled.simd import LANES, load, prefetch, splat, store, total
from imc_prob._gibbs.workspace import BATCH, CellIndex, Factors, Rows, SideWorkspace
from imc_prob._support.types import Array

_STRIP = 6  # vectors of sums that fit in the registers, even in AVX2's
_CACHED = 500_000  # numbers; beyond this many, reading them in any order waits for memory
_AHEAD = np.uint64(16)  # cells


@subroutine
def accumulate(half: SideWorkspace, other: Factors, z: Array, w: Array, base: Array) -> None:
    """Sum each row's ``gram = w q q'`` and ``linear = w (z - base - bias) q`` over its partners q.

    ``w`` and ``base`` may each hold one value for all cells.
    """
    index, rows, batch = half.cells, half.rows, half.batch
    # Unsigned indices need no check for wrapping.
    width, sums, regressors = np.uint64(rows.linear.shape[1]), rows.scratch, other.regressors
    w_step, base_step = np.uint32(w.size > 1), np.uint32(base.size > 1)
    far = z.size + regressors.size > _CACHED
    for i in range(rows.n):
        begin, end = index.start[i], index.start[i + 1]
        for first in range(begin, end, BATCH):
            count = np.uint64(min(BATCH, end - first))
            cells, partners = index.cell[first:], index.partner[first:]
            for c in range(count):
                if far and c + _AHEAD < cells.size:
                    later = partners[c + _AHEAD]
                    prefetch(z, (cells[c + _AHEAD],))
                    prefetch(other.bias, (later,))
                    prefetch(regressors, (later,))
                    prefetch(regressors, (later, width - np.uint64(1)))
                cell, j = cells[c], partners[c]
                store(batch, (c,), load(regressors, (j,)))
                if width > LANES:
                    store(batch, (c, LANES), load(regressors, (j, LANES)))
                    for k in range(2 * LANES, regressors.shape[1], LANES):
                        store(batch, (c, k), load(regressors, (j, k)))
                batch[c, width] = z[cell] - base[cell * base_step] - other.bias[j]
                batch[c, -1] = w[cell * w_step]
            for vector in range(0, regressors.shape[1], LANES):
                for line in range(vector, rows.linear.shape[1] + 1, _STRIP):
                    _add_strip(batch, count, line, vector, sums, first > begin)
        # A line of sums runs on past its vector 0.
        tile, lane = np.uint64(i // LANES), np.uint64(i % LANES)
        for a in range(width):
            rows.linear[tile, a, lane] = sums[width, 0, a]
            for b in range(a + np.uint64(1)):
                rows.gram[tile, a, b, lane] = sums[a, 0, b]


@subroutine
def _add_strip(batch: Array, count: int, k: int, vector: int, sums: Array, resume: bool) -> None:
    """Sum the batch's weighted outer products in six lines from k, and in one vector of each."""
    s0 = s1 = s2 = s3 = s4 = s5 = splat(0.0)
    b, line = vector // LANES, np.uint64(k)
    if resume:
        s0, s1, s2 = load(sums, (k, b)), load(sums, (k + 1, b)), load(sums, (k + 2, b))
        s3, s4, s5 = load(sums, (k + 3, b)), load(sums, (k + 4, b)), load(sums, (k + 5, b))
    for c in range(count):
        weighted, left = batch[c, -1] * load(batch, (c, vector)), batch[c, line:]
        s0 += left[0] * weighted
        s1 += left[1] * weighted
        s2 += left[2] * weighted
        s3 += left[3] * weighted
        s4 += left[4] * weighted
        s5 += left[5] * weighted
    for step, value in enumerate((s0, s1, s2, s3, s4, s5)):
        store(sums, (k + step, b), value)


@subroutine
def publish(rows: Rows, rank: int, factors: Factors) -> None:
    """Write ``mean + own`` into a side's factors."""
    width = rows.mean.shape[1]
    for i in range(rows.n):
        tile, lane = i // LANES, i % LANES
        for k in range(width):
            value = rows.mean[tile, k, lane] + rows.own[tile, k, lane]
            factors.theta[i, k] = value
            if k < rank:
                factors.regressors[i, k] = value
            else:
                factors.bias[i] = value


@subroutine
def cell_value(rows: Factors, cols: Factors, i: int, j: int) -> float:
    """Give what the two sides add to a cell's x."""
    row, size = np.uint64(i), rows.theta.shape[1]
    product = load(rows.theta, (row,)) * load(cols.regressors, (j,))
    if size > LANES:
        product += load(rows.theta, (row, LANES)) * load(cols.regressors, (j, LANES))
        for k in range(2 * LANES, size, LANES):
            product += load(rows.theta, (row, k)) * load(cols.regressors, (j, k))
    return cols.bias[j] + total(product)


@subroutine
def predict(by_row: CellIndex, rows: Factors, cols: Factors, base: Array, x: Array) -> None:
    """Write every observation's latent value into x."""
    base_step = np.uint64(base.size > 1)
    for i in range(rows.bias.size):
        for cell in range(np.uint64(by_row.start[i]), np.uint64(by_row.start[i + 1])):
            x[cell] = base[cell * base_step] + cell_value(rows, cols, i, by_row.partner[cell])
