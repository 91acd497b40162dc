"""The passes over the observations. Everything else in a sweep works on row statistics."""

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
    width, sums = rows.linear.shape[1], rows.scratch
    vectors = other.regressors.shape[1] // LANES
    linear_line = vectors * LANES
    w_step, base_step = int(w.size > 1), int(base.size > 1)
    for i in range(rows.n):
        begin, end = index.start[i], index.start[i + 1]
        for first in range(begin, end, BATCH):
            count = min(BATCH, end - first)
            for c in range(count):
                cell = index.cell[first + c]
                batch[0, c] = w[cell * w_step]
                batch[1, c] = (
                    z[cell] - base[cell * base_step] - other.bias[index.partner[first + c]]
                )
            for a in range(vectors):
                for b in range(a + 1):
                    resume = first > begin
                    _add_square(
                        index.partner, first, count, other.regressors, batch, a, b, sums, resume
                    )
        tile, lane = i // LANES, i % LANES
        for a in range(width):
            rows.linear[tile, a, lane] = sums[linear_line, a // LANES, a % LANES]
            for b in range(a + 1):
                rows.gram[tile, a, b, lane] = sums[a, b // LANES, b % LANES]


@kernel
def _add_square(
    partner: Array,
    first: int,
    count: int,
    regressors: Array,
    batch: Array,
    a: int,
    b: int,
    sums: Array,
    resume: bool,
) -> None:
    """Accumulate the 8 x 8 square (a, b) of the Gram matrix, and part b of the linear term."""
    k, last = a * LANES, regressors.shape[1]
    s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = linear = splat(0.0)
    if resume:
        s0, s1 = load(sums, (k, b)), load(sums, (k + 1, b))
        s2, s3 = load(sums, (k + 2, b)), load(sums, (k + 3, b))
        s4, s5 = load(sums, (k + 4, b)), load(sums, (k + 5, b))
        s6, s7 = load(sums, (k + 6, b)), load(sums, (k + 7, b))
        linear = load(sums, (last, b))
    for c in range(count):
        j = partner[first + c]
        weighted = batch[0, c] * load(regressors, (j, b * LANES))
        linear += batch[1, c] * weighted
        s0 += regressors[j, k] * weighted
        s1 += regressors[j, k + 1] * weighted
        s2 += regressors[j, k + 2] * weighted
        s3 += regressors[j, k + 3] * weighted
        s4 += regressors[j, k + 4] * weighted
        s5 += regressors[j, k + 5] * weighted
        s6 += regressors[j, k + 6] * weighted
        s7 += regressors[j, k + 7] * weighted
    store(sums, (k, b), s0)
    store(sums, (k + 1, b), s1)
    store(sums, (k + 2, b), s2)
    store(sums, (k + 3, b), s3)
    store(sums, (k + 4, b), s4)
    store(sums, (k + 5, b), s5)
    store(sums, (k + 6, b), s6)
    store(sums, (k + 7, b), s7)
    if a == b:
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
    base_step = int(base.size > 1)
    for i in range(rows.bias.size):
        head = load(rows.theta, (i,))
        for cell in range(by_row.start[i], by_row.start[i + 1]):
            j = by_row.partner[cell]
            product = head * load(cols.regressors, (j,))
            for k in range(LANES, rows.theta.shape[1], LANES):
                product += load(rows.theta, (i, k)) * load(cols.regressors, (j, k))
            x[cell] = base[cell * base_step] + cols.bias[j] + total(product)
