"""The passes over the observations that score one side's rows under the true likelihood."""

import numpy as np

from imc_prob._compiled.callback import Callback, call
from imc_prob._compiled.elementary import if_negative
from imc_prob._compiled.jit import subroutine
from imc_prob._compiled.pinned import Pinned
from imc_prob._compiled.simd import LANES, aligned_zeros, flat, load, padded, splat, store
from imc_prob._gibbs.cells import cell_value, publish
from imc_prob._gibbs.tiling import STRIDE
from imc_prob._gibbs.workspace import CellIndex, Factors, SideWorkspace
from imc_prob._support.types import Array
from imc_prob.likelihoods._scoring import MOST_COLUMNS, Batch, Scorer

_BATCH = 256  # cells that stay in the fastest cache between the three loops over them
_KNOWN = MOST_COLUMNS  # the line of a batch's columns that holds what the two sides add to
_PASS, _FIT, _SLOPE = range(3)


class Scores(Pinned):
    """What one side's passes read and write."""

    half: SideWorkspace
    side: int
    by_row: CellIndex
    rows: Factors
    cols: Factors
    other: Factors  # one of those two
    batch: Batch  # in the order of the side's slots, or else of the observations
    functions: Array  # (3,) the addresses of the pass, and of a `Scorer`'s two
    log_likelihood: Array  # (padded n,) of each row
    slope: Array  # (tiles, width, 8) its derivative in theta
    slope_lines: Array  # (padded n, padded width) the same, as a pass by cells sums it


class Saved(Pinned):
    """A side's state before a proposal."""

    coef: Array
    included: Array
    mean: Array
    own: Array
    white: Array
    own_sd: Array
    log_likelihood: Array


def new_saved(half: SideWorkspace) -> Saved:
    """Allocate for one side of one chain."""
    rows, state = half.rows, half.coefficients
    mean, own, white = aligned_zeros(3, *rows.mean.shape)
    coef, included, sd = state.coef.copy(), state.included.copy(), rows.own_sd.copy()
    return Saved(coef, included, mean, own, white, sd, aligned_zeros(padded(rows.n)))


def new_scores(halves: tuple[SideWorkspace, SideWorkspace]) -> list[Scores]:
    """Allocate for both sides of one chain."""
    index, factors = halves[0].cells, [half.factors for half in halves]
    longest = padded(_BATCH + int(np.diff(index.start).max()) + LANES)

    def new_batch(size: int) -> Batch:
        columns = aligned_zeros(_KNOWN + 1, padded(size + STRIDE * LANES))
        return Batch(columns, np.zeros(1), *aligned_zeros(2, longest))

    tiled = halves[0].tiling.cell.size > 0
    shared = None if tiled else new_batch(index.cell.size)
    found = []
    for side, half in enumerate(halves):
        ids = padded(half.rows.n)
        scores = Scores(
            half=half,
            side=side,
            by_row=index,
            rows=factors[0],
            cols=factors[1],
            other=factors[1 - side],
            batch=shared or new_batch(half.tiling.cell.size),
            functions=np.zeros(3, np.intp),
            log_likelihood=aligned_zeros(ids),
            slope=aligned_zeros(*half.rows.mean.shape),
            slope_lines=aligned_zeros(0 if tiled else ids, half.factors.theta.shape[1]),
        )
        scores.functions[_PASS] = (_by_tiles if tiled else _by_cells).address(scores)
        found.append(scores)
    return found


def aim(sides: list[Scores], scorer: Scorer, base: Array) -> None:
    """Hand the passes the likelihood with its present parameters, and the known part of x."""
    for scores in sides:
        batch, order = scores.batch, scores.half.tiling.cell.ravel()
        scores.functions[_FIT] = scorer.log_likelihood.address(batch)
        scores.functions[_SLOPE] = scorer.slope.address(batch)
        if scores.side == 1 and batch is sides[0].batch:
            break
        batch.constant[0] = scorer.constant
        for k, column in (*enumerate(scorer.columns), (_KNOWN, base)):
            line = batch.columns[k, : order.size or scores.by_row.cell.size]
            line[:] = column[order] if order.size and np.size(column) > 1 else column


@subroutine
def score(scores: Scores, fit: bool, slope: bool) -> None:
    """Fill in a side's ``log_likelihood``, its ``slope``, or both. The other must be published."""
    call(scores.functions[_PASS], scores, np.intp(fit), np.intp(slope))


@Callback
def _by_tiles(scores: Scores, fit: int, slope: int) -> None:
    tiling, rows, batch = scores.half.tiling, scores.half.rows, scores.batch
    theta, filled = rows.scratch, tiling.filled
    for t in range(rows.mean.shape[0]):
        for k in range(rows.mean.shape[1]):
            store(theta, (0, k), load(rows.mean, (t, k)) + load(rows.own, (t, k)))
            if slope:
                store(scores.slope, (t, k), 0.0)
        total = splat(0.0)
        for first in range(tiling.start[t], tiling.start[t + 1], _BATCH // LANES):
            count = min(_BATCH // LANES, tiling.start[t + 1] - first)
            _fill_slots(scores, first, count)
            # Empty lanes may hold anything, even NaN, so they are not merely multiplied by 0.
            if fit:
                call(scores.functions[_FIT], batch, first * LANES, count * LANES)
                for s in range(count):
                    value = load(batch.out, (s * LANES,))
                    total += if_negative(load(filled, (first + s,)) - 1.0, 0.0, value)
            if slope:
                call(scores.functions[_SLOPE], batch, first * LANES, count * LANES)
                for s in range(count):
                    value = load(batch.out, (s * LANES,))
                    value = if_negative(load(filled, (first + s,)) - 1.0, 0.0, value)
                    store(batch.out, (s * LANES,), value)
                _add_slot_slopes(scores, t, first, count)
        if fit:
            store(scores.log_likelihood, (t * LANES,), total)


@subroutine
def _fill_slots(scores: Scores, first: int, count: int) -> None:
    """Write x for some slots of the tile whose theta is in its side's scratch."""
    batch, theta, other = scores.batch, scores.half.rows.scratch, scores.other
    for s in range(0, count, STRIDE):
        partners, place = scores.half.tiling.partner[first + s :], (first + s) * LANES
        j0, j1, j2, j3 = partners[0], partners[1], partners[2], partners[3]
        x0 = load(batch.columns, (_KNOWN, place)) + other.bias[j0]
        x1 = load(batch.columns, (_KNOWN, place + LANES)) + other.bias[j1]
        x2 = load(batch.columns, (_KNOWN, place + 2 * LANES)) + other.bias[j2]
        x3 = load(batch.columns, (_KNOWN, place + 3 * LANES)) + other.bias[j3]
        for k in range(np.uint64(scores.slope.shape[1])):
            mine = load(theta, (0, k))
            x0 += mine * other.regressors[j0, k]
            x1 += mine * other.regressors[j1, k]
            x2 += mine * other.regressors[j2, k]
            x3 += mine * other.regressors[j3, k]
        for step, value in enumerate((x0, x1, x2, x3)):
            store(batch.x, ((s + step) * LANES,), value)


@subroutine
def _add_slot_slopes(scores: Scores, t: int, first: int, count: int) -> None:
    partners, slopes = scores.half.tiling.partner[first:], scores.slope
    for k in range(0, slopes.shape[1], 4):
        s0 = s1 = s2 = s3 = splat(0.0)
        for s in range(np.uint64(count)):
            value = load(scores.batch.out, (np.intp(s) * LANES,))
            line = scores.other.regressors[partners[s], np.uint64(k) :]
            s0 += value * line[0]
            s1 += value * line[1]
            s2 += value * line[2]
            s3 += value * line[3]
        for step, value in enumerate((s0, s1, s2, s3)):
            if k + step < slopes.shape[1]:
                store(slopes, (t, k + step), load(slopes, (t, k + step)) + value)


@Callback
def _by_cells(scores: Scores, fit: int, slope: int) -> None:
    half, lines = scores.half, scores.slope_lines
    publish(half.rows, half.coefficients.rank, half.factors)
    start, partner, batch = scores.by_row.start, scores.by_row.partner, scores.batch
    rows, cols, known = scores.rows, scores.cols, batch.columns[_KNOWN]
    for i in range(len(lines)):
        if fit:
            scores.log_likelihood[i] = 0.0
        for k in range(0, lines.shape[1] if slope else 0, LANES):
            store(lines, (i, k), 0.0)
    last, n = 0, rows.bias.size
    while last < n:
        first, origin = last, np.uint64(start[last])
        while last < n and start[last] - start[first] < _BATCH:
            for cell in range(np.uint64(start[last]), np.uint64(start[last + 1])):
                batch.x[cell - origin] = known[cell] + cell_value(rows, cols, last, partner[cell])
            last += 1
        if fit:
            call(scores.functions[_FIT], batch, start[first], start[last] - start[first])
            _add_fits(scores, first, last)
        if slope:
            call(scores.functions[_SLOPE], batch, start[first], start[last] - start[first])
            _add_slopes(scores, first, last)
    for t in range(len(scores.slope) if slope else 0):
        for k in range(np.uint64(scores.slope.shape[1])):
            for lane in range(LANES):
                scores.slope[t, k, lane] = lines[np.uint64(t * LANES + lane), k]


@subroutine
def _add_fits(scores: Scores, first: int, last: int) -> None:
    start, partner, out = scores.by_row.start, scores.by_row.partner, scores.batch.out
    origin, fits = np.uint64(start[first]), scores.log_likelihood
    if scores.side == 1:
        for cell in range(origin, np.uint64(start[last])):
            fits[partner[cell]] += out[cell - origin]
        return
    for i in range(first, last):
        fit = 0.0
        for place in range(np.uint64(start[i]) - origin, np.uint64(start[i + 1]) - origin):
            fit += out[place]
        fits[i] = fit


@subroutine
def _add_slopes(scores: Scores, first: int, last: int) -> None:
    start, partner, out = scores.by_row.start, scores.by_row.partner, scores.batch.out
    origin, slopes = np.uint64(start[first]), scores.slope_lines
    for i in range(first, last):
        begin, end = np.uint64(start[i]), np.uint64(start[i + 1])
        for k in range(0, slopes.shape[1], LANES):
            if scores.side == 1:
                mine = load(scores.rows.regressors, (i, k))
                for cell in range(begin, end):
                    j = partner[cell]
                    store(slopes, (j, k), load(slopes, (j, k)) + out[cell - origin] * mine)
                continue
            even = odd = splat(0.0)
            for cell in range(begin, end):
                term = out[cell - origin] * load(scores.cols.regressors, (partner[cell], k))
                even, odd = odd, even + term
            store(slopes, (i, k), even + odd)


@subroutine
def exchange(scores: Scores, saved: Saved, back: bool) -> None:
    """Remember where a scored side stands, or go back there."""
    rows, state = scores.half.rows, scores.half.coefficients
    for mine, old in (
        (flat(rows.mean), flat(saved.mean)),
        (flat(rows.own), flat(saved.own)),
        (flat(rows.white), flat(saved.white)),
        (rows.own_sd, saved.own_sd),
        (flat(state.coef), flat(saved.coef)),
        (scores.log_likelihood, saved.log_likelihood),
    ):
        _copy(mine, old, back)
    _copy(flat(state.included), flat(saved.included), back)


@subroutine
def _copy(mine: Array, old: Array, back: bool) -> None:
    source, target = (old, mine) if back else (mine, old)
    for place in range(np.uint64(old.size)):
        target[place] = source[place]
