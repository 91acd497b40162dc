"""The passes over the observations that score one side's rows under the true likelihood."""

import numpy as np

from imc_prob._compiled.callback import Callback, call
from imc_prob._compiled.jit import subroutine
from imc_prob._compiled.pinned import Pinned
from imc_prob._compiled.simd import LANES, aligned_zeros, flat, load, padded, splat, store
from imc_prob._gibbs.cells import cell_value, publish
from imc_prob._gibbs.workspace import CellIndex, Factors, Halves, SideWorkspace
from imc_prob._support.types import Array
from imc_prob.likelihoods._scoring import MOST_COLUMNS, ScoredCells, Scorer

_BATCH = 256  # cells that stay in the fastest cache between the three loops over them
_KNOWN = MOST_COLUMNS  # the line of a batch's columns that holds what the two sides add to
_PASS, _FIT, _SLOPE = range(3)


class Saved(Pinned):
    """A side's state before a proposal."""

    coef: Array
    included: Array
    mean: Array
    own: Array
    white: Array
    own_sd: Array
    log_likelihood: Array


class Scores(Pinned):
    """What one side's passes read and write."""

    half: SideWorkspace
    side: int
    by_row: CellIndex
    rows: Factors
    cols: Factors
    batch: ScoredCells  # which the two sides share
    functions: Array  # (3,) the addresses of the pass, and of a `Scorer`'s two
    log_likelihood: Array  # (padded n,) of each row
    slope: Array  # (tiles, width, 8) its derivative in theta
    slope_lines: Array  # (padded n, padded width) the same, as the pass sums it
    saved: Saved


def new_scores(halves: Halves) -> list[Scores]:
    index, factors = halves[0].cells, [half.factors for half in halves]
    longest = padded(_BATCH + int(np.diff(index.start).max()) + LANES)
    columns = aligned_zeros(_KNOWN + 1, padded(index.cell.size + LANES))
    batch, found = ScoredCells(columns, np.zeros(1), *aligned_zeros(2, longest)), []
    for side, half in enumerate(halves):
        rows, state = half.rows, half.coefficients
        mean, own, white, slope = aligned_zeros(4, *rows.mean.shape)
        fits, old_fits = aligned_zeros(2, padded(rows.n))
        coef, included, sd = state.coef.copy(), state.included.copy(), rows.own_sd.copy()
        scores = Scores(
            half=half,
            side=side,
            by_row=index,
            rows=factors[0],
            cols=factors[1],
            batch=batch,
            functions=np.zeros(3, np.intp),
            log_likelihood=fits,
            slope=slope,
            slope_lines=aligned_zeros(padded(rows.n), half.factors.theta.shape[1]),
            saved=Saved(coef, included, mean, own, white, sd, old_fits),
        )
        scores.functions[_PASS] = _pass.address(scores)
        found.append(scores)
    return found


def aim(sides: list[Scores], scorer: Scorer, base: Array) -> None:
    """Hand the passes the likelihood with its present parameters, and the known part of x."""
    batch = sides[0].batch
    batch.constant[0] = scorer.constant
    for k, column in (*enumerate(scorer.columns), (_KNOWN, base)):
        batch.columns[k, : sides[0].by_row.cell.size] = column
    for scores in sides:
        scores.functions[_FIT] = scorer.log_likelihood.address(batch)
        scores.functions[_SLOPE] = scorer.slope.address(batch)


@subroutine
def score(scores: Scores, fit: bool, slope: bool) -> None:
    """Fill in a side's ``log_likelihood``, its ``slope``, or both. The other must be published."""
    call(scores.functions[_PASS], scores, np.intp(fit), np.intp(slope))


@Callback
def _pass(scores: Scores, fit: int, slope: int) -> None:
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
def exchange(scores: Scores, back: bool) -> None:
    """Remember where a scored side stands, or go back there."""
    rows, state, saved = scores.half.rows, scores.half.coefficients, scores.saved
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
