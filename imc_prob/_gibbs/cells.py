"""The passes over the observations. Everything else in a sweep works on row statistics."""

import numpy as np

from imc_prob._compiled.jit import kernel
from imc_prob._compiled.simd import LANES, load, splat, store, total
from imc_prob._gibbs.workspace import BATCH, CellIndex, Factors, Rows
from imc_prob._types import Array


@kernel
def accumulate(
    index: CellIndex, other: Factors, z: Array, w: Array, base: Array, rows: Rows, batch: Array
) -> None:
    """Sum each row's ``gram = w q q'`` and ``linear = w (z - base - bias) q`` over its partners q.

    ``w`` and ``base`` may each hold one value for all cells.
    """
    width, sums, regressors = rows.linear.shape[1], rows.scratch, other.regressors
    linear_line, strips = np.uint64(regressors.shape[1]), rows.strips
    w_step, base_step = np.uint32(w.size > 1), np.uint32(base.size > 1)
    for i in range(rows.n):
        begin, end = index.start[i], index.start[i + 1]
        for first in range(begin, end, BATCH):
            count = min(BATCH, end - first)
            cells, partners = (
                index.cell[first : first + count],
                index.partner[first : first + count],
            )
            for c in range(np.uint64(count)):
                cell = cells[c]
                batch[c, 0] = w[cell * w_step]
                batch[c, 1] = z[cell] - base[cell * base_step] - other.bias[partners[c]]
            for strip in range(0, len(strips), 2):
                one, two = strips[strip], strips[strip + 1]
                _add_strips(partners, regressors, batch, one, two, sums, first > begin)
        # Unsigned indices need no check for wrapping. A line of sums runs on past its vector 0.
        tile, lane = np.uint64(i // LANES), np.uint64(i % LANES)
        for a in range(np.uint64(width)):
            rows.linear[tile, a, lane] = sums[linear_line, 0, a]
            for b in range(a + np.uint64(1)):
                rows.gram[tile, a, b, lane] = sums[a, 0, b]


@kernel
def _add_strips(
    partners: Array,
    regressors: Array,
    batch: Array,
    one: Array,
    two: Array,
    sums: Array,
    resume: bool,
) -> None:
    """Accumulate two of `Rows.strips`."""
    k, a, n, b, last = one[0], one[1], two[0], two[1], regressors.shape[1]
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = linear = splat(0.0)
    if resume:
        s0, s1 = load(sums, (k, a)), load(sums, (k + 1, a))
        s2, s3 = load(sums, (k + 2, a)), load(sums, (k + 3, a))
        s4, s5 = load(sums, (n, b)), load(sums, (n + 1, b))
        s6, s7 = load(sums, (n + 2, b)), load(sums, (n + 3, b))
        linear = load(sums, (last, b))
    for c in range(np.uint64(partners.size)):
        j = partners[c]
        left = batch[c, 0] * load(regressors, (j, a * LANES))
        right = batch[c, 0] * load(regressors, (j, b * LANES))
        linear += batch[c, 1] * right
        s0 += regressors[j, k] * left
        s1 += regressors[j, k + 1] * left
        s2 += regressors[j, k + 2] * left
        s3 += regressors[j, k + 3] * left
        s4 += regressors[j, n] * right
        s5 += regressors[j, n + 1] * right
        s6 += regressors[j, n + 2] * right
        s7 += regressors[j, n + 3] * right
    store(sums, (k, a), s0)
    store(sums, (k + 1, a), s1)
    store(sums, (k + 2, a), s2)
    store(sums, (k + 3, a), s3)
    store(sums, (n, b), s4)
    store(sums, (n + 1, b), s5)
    store(sums, (n + 2, b), s6)
    store(sums, (n + 3, b), s7)
    if two[2]:
        store(sums, (last, b), linear)


@kernel
def publish(rows: Rows, rank: int, factors: Factors) -> None:
    """Write ``mean + residual`` into a side's factors."""
    width = rows.mean.shape[1]
    for i in range(rows.n):
        tile, lane = i // LANES, i % LANES
        for k in range(width):
            value = rows.mean[tile, k, lane] + rows.residual[tile, k, lane]
            factors.theta[i, k] = value
            if k < rank:
                factors.regressors[i, k] = value
            else:
                factors.bias[i] = value


@kernel
def predict(by_row: CellIndex, rows: Factors, cols: Factors, base: Array, x: Array) -> None:
    """Write every observation's latent value into x."""
    base_step, size = np.uint64(base.size > 1), rows.theta.shape[1]
    for i in range(rows.bias.size):
        head = load(rows.theta, (i,))
        for cell in range(np.uint64(by_row.start[i]), np.uint64(by_row.start[i + 1])):
            j = by_row.partner[cell]
            product = head * load(cols.regressors, (j,))
            if size > LANES:
                product += load(rows.theta, (i, LANES)) * load(cols.regressors, (j, LANES))
                for k in range(2 * LANES, size, LANES):
                    product += load(rows.theta, (i, k)) * load(cols.regressors, (j, k))
            x[cell] = base[cell * base_step] + cols.bias[j] + total(product)
