"""The pass over the observations that scores one side's rows under the true likelihood."""

import numpy as np

from imc_prob._compiled.callback import call
from imc_prob._compiled.jit import subroutine
from imc_prob._compiled.pinned import Pinned
from imc_prob._compiled.simd import LANES, aligned_zeros, flat, load, padded, splat, store
from imc_prob._gibbs.cells import cell_value, publish
from imc_prob._gibbs.workspace import CellIndex, Factors, Half
from imc_prob._support.types import Array
from imc_prob.likelihoods._scoring import MOST_COLUMNS, Batch, Scorer

_BATCH = 256  # cells that stay in the fastest cache between the three loops over them


class Scores(Pinned):
    """What a pass reads and writes. The sides take turns in it."""

    by_row: CellIndex
    rows: Factors
    cols: Factors
    batch: Batch
    functions: Array  # (2,) the addresses of a `Scorer`'s
    log_likelihood: Array  # (ids,) of each row (or column)
    slope: Array  # (ids, padded width) its derivative in theta


class Saved(Pinned):
    """A side's state before a proposal."""

    coef: Array
    included: Array
    mean: Array
    residual: Array
    white: Array
    residual_sd: Array
    log_likelihood: Array


def new_saved(half: Half) -> Saved:
    """Allocate for one side of one chain."""
    rows, state = half.rows, half.coefficients
    mean, residual, white = aligned_zeros(3, *rows.mean.shape)
    coef, included, sd = state.coef.copy(), state.included.copy(), rows.residual_sd.copy()
    return Saved(coef, included, mean, residual, white, sd, aligned_zeros(padded(rows.n)))


def new_scores(halves: tuple[Half, Half]) -> Scores:
    """Allocate for one chain."""
    index, (rows, cols) = halves[0].cells, (half.factors for half in halves)
    ids = padded(max(len(rows.bias), len(cols.bias)))
    longest = padded(_BATCH + int(np.diff(index.start).max()) + LANES)
    columns = aligned_zeros(MOST_COLUMNS, padded(index.cell.size + LANES))
    batch = Batch(columns, np.zeros(1), *aligned_zeros(2, longest))
    slope = aligned_zeros(ids, rows.theta.shape[1])
    return Scores(index, rows, cols, batch, np.zeros(2, np.intp), aligned_zeros(ids), slope)


def aim(scores: Scores, scorer: Scorer) -> None:
    """Hand the likelihood, with its present parameters, to the passes."""
    batch = scores.batch
    scores.functions[:] = [each.address(batch) for each in (scorer.log_likelihood, scorer.slope)]
    batch.constant[0] = scorer.constant
    for line, column in zip(batch.columns, scorer.columns, strict=False):
        line[: scores.by_row.cell.size] = column


@subroutine
def score(scores: Scores, half: Half, side: int, base: Array, fit: bool, slope: bool) -> None:
    """Publish a side's factors, and fill in its ``log_likelihood``, its ``slope``, or both."""
    publish(half.rows, half.coefficients.rank, half.factors)
    start, partner, batch = scores.by_row.start, scores.by_row.partner, scores.batch
    rows, cols, size = scores.rows, scores.cols, scores.slope.shape[1]
    base_step, n = np.uint64(base.size > 1), rows.bias.size
    for i in range(half.rows.mean.shape[0] * LANES):
        if fit:
            scores.log_likelihood[i] = 0.0
        for k in range(0, size if slope else 0, LANES):
            store(scores.slope, (i, k), 0.0)
    last = 0
    while last < n:
        first, origin = last, np.uint64(start[last])
        while last < n and start[last] - start[first] < _BATCH:
            for cell in range(np.uint64(start[last]), np.uint64(start[last + 1])):
                value = cell_value(rows, cols, last, partner[cell])
                batch.x[cell - origin] = base[cell * base_step] + value
            last += 1
        if fit:
            call(scores.functions[0], batch, start[first], start[last] - start[first])
            _add_fits(scores, side, first, last)
        if slope:
            call(scores.functions[1], batch, start[first], start[last] - start[first])
            _add_slopes(scores, side, first, last)


@subroutine
def _add_fits(scores: Scores, side: int, first: int, last: int) -> None:
    start, partner, out = scores.by_row.start, scores.by_row.partner, scores.batch.out
    origin, fits = np.uint64(start[first]), scores.log_likelihood
    if side == 1:
        for cell in range(origin, np.uint64(start[last])):
            fits[partner[cell]] += out[cell - origin]
        return
    for i in range(first, last):
        fit = 0.0
        for place in range(np.uint64(start[i]) - origin, np.uint64(start[i + 1]) - origin):
            fit += out[place]
        fits[i] = fit


@subroutine
def _add_slopes(scores: Scores, side: int, first: int, last: int) -> None:
    start, partner, out = scores.by_row.start, scores.by_row.partner, scores.batch.out
    origin, slopes = np.uint64(start[first]), scores.slope
    for i in range(first, last):
        begin, end = np.uint64(start[i]), np.uint64(start[i + 1])
        for k in range(0, slopes.shape[1], LANES):
            if side == 1:
                own = load(scores.rows.regressors, (i, k))
                for cell in range(begin, end):
                    j = partner[cell]
                    store(slopes, (j, k), load(slopes, (j, k)) + out[cell - origin] * own)
                continue
            even = odd = splat(0.0)
            for cell in range(begin, end):
                term = out[cell - origin] * load(scores.cols.regressors, (partner[cell], k))
                even, odd = odd, even + term
            store(slopes, (i, k), even + odd)


@subroutine
def exchange(half: Half, scores: Scores, saved: Saved, back: bool) -> None:
    """Remember where a scored side stands, or go back there."""
    rows, state = half.rows, half.coefficients
    for own, old in (
        (flat(rows.mean), flat(saved.mean)),
        (flat(rows.residual), flat(saved.residual)),
        (flat(rows.white), flat(saved.white)),
        (rows.residual_sd, saved.residual_sd),
        (flat(state.coef), flat(saved.coef)),
        (scores.log_likelihood, saved.log_likelihood),
    ):
        _copy(own, old, back)
    _copy(flat(state.included), flat(saved.included), back)


@subroutine
def _copy(own: Array, old: Array, back: bool) -> None:
    source, target = (old, own) if back else (own, old)
    for place in range(np.uint64(old.size)):
        target[place] = source[place]
