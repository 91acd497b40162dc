"""Draw a side's coefficients, one component and one block of features at a time.

Each update is reversible, so a scan in a random direction is reversible too. The correction in
`corrected` depends on that. Elsewhere scans keep one direction, which overrelaxation prefers.
"""

import math

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import subroutine
from imc_prob._compiled.simd import LANES, load, splat, store, total
from imc_prob._gibbs.blocks import Blocks, filled_tiles
from imc_prob._gibbs.indicators import gain_of_adding, update_indicators
from imc_prob._gibbs.workspace import BlockScratch, Rows, SideWorkspace
from imc_prob._support.types import Array

_TILES_IN_CACHE = 64


@subroutine
def _load_component(rows: Rows, k: int, block: BlockScratch) -> None:
    """Reduce each row's statistics to those of component k, given the other components."""
    gram = rows.marginal_gram
    for t in range(gram.shape[0]):
        gradient = load(rows.marginal_linear, (t, k))
        for b in range(gram.shape[1]):
            gradient -= load(gram, (t, max(k, b), min(k, b))) * load(rows.mean, (t, b))
        store(block.gradient, (t,), gradient)
        store(block.weight, (t,), load(gram, (t, k, k)))


@subroutine
def _regression(blocks: Blocks, which: int, size: int, block: BlockScratch) -> None:
    """Fill in the block's Gram matrix, and its score with its own coefficients taken out."""
    tiles, values, gram, cursor = blocks.tiles, blocks.values, block.gram, block.active
    start, begin = blocks.member_start[which], blocks.tile_start[which]
    origin = blocks.value_start[which] - begin * size
    for a in range(size + 1):
        block.score[a], cursor[a] = 0.0, blocks.filled_start[start + a]
        for b in range(0, size + LANES, LANES):
            store(gram, (a, b), 0.0)
    # Two lines by three entries at a time, which fill the registers. Those past the edge read
    # what follows, and land in padding.
    for horizon in range(begin, blocks.tile_start[which + 1], _TILES_IN_CACHE):
        for a in range(0, size, 2):
            first = last = cursor[a]
            s0 = s1 = splat(0.0)
            while last < blocks.filled_start[start + a + 1]:
                t = blocks.filled[last]
                if t >= horizon + _TILES_IN_CACHE:
                    break
                gradient, line = load(block.gradient, (tiles[t],)), origin + t * size
                s0 += load(values, (line + a,)) * gradient
                s1 += load(values, (line + a + 1,)) * gradient
                last += 1
            if last == first:
                continue
            cursor[a] = last
            block.score[a] += total(s0)
            block.score[a + 1] += total(s1)
            for b in range(a, size, 3):
                s0 = s1 = s2 = s3 = s4 = s5 = splat(0.0)
                for place in range(np.uint64(first), np.uint64(last)):
                    t = blocks.filled[place]
                    weight, line = load(block.weight, (tiles[t],)), origin + t * size
                    one = weight * load(values, (line + a,))
                    two = weight * load(values, (line + a + 1,))
                    line += b
                    s0 += one * load(values, (line,))
                    s3 += two * load(values, (line,))
                    s1 += one * load(values, (line + 1,))
                    s4 += two * load(values, (line + 1,))
                    s2 += one * load(values, (line + 2,))
                    s5 += two * load(values, (line + 2,))
                for step, (upper, lower) in enumerate(((s0, s3), (s1, s4), (s2, s5))):
                    gram[a, b + step] += total(upper)
                    gram[a + 1, b + step] += total(lower)
    for a in range(size):
        for b in range(a):
            gram[a, b] = gram[b, a]
    _add_to_score(block, size, block.coef, 1.0)


@subroutine
def _add_to_score(block: BlockScratch, size: int, coef: Array, sign: float) -> None:
    for a in range(size):
        fitted = 0.0
        for b in range(np.uint64(size)):
            fitted += block.gram[a, b] * coef[b]
        block.score[a] += sign * fitted


@subroutine
def _draw_included(rng: Generator, block: BlockScratch, size: int, keep: float) -> None:
    """Add a joint normal draw of the included coefficients to ``block.coef``.

    The draw is the new part of an autoregressive step with coefficient ``keep``.
    """
    upper, active, solution = block.swept, block.active, block.solution
    count, fresh = 0, math.sqrt(1.0 - keep * keep)
    for f in range(size):
        if block.included[f]:
            active[count] = f
            count += 1
    # Line a of the Cholesky factor, a vector at a time, with the solved score in column `count`.
    for a in range(count):
        start, line = a - a % LANES, block.gram[active[a]]
        store(upper, (a, start), 0.0)
        store(upper, (a, count), 0.0)
        for b in range(np.uint64(a), np.uint64(count)):
            upper[a, b] = line[np.uint64(active[b])]
        upper[a, count] = (1.0 - keep) * block.score[active[a]]
        for b in range(start, count + 1, LANES):
            even, odd = load(upper, (a, b)), splat(0.0)
            for c in range(np.uint64(a)):
                even, odd = odd, even - upper[c, a] * load(upper, (c, b))
            store(upper, (a, b), even + odd)
        pivot = math.sqrt(max(upper[a, a], 0.0) + 1.0 / block.variance[active[a]])
        for b in range(start, count + 1, LANES):
            store(upper, (a, b), load(upper, (a, b)) * (1.0 / pivot))
        for b in range(start, a):
            upper[a, b] = 0.0
        upper[a, a] = pivot
    for a in range(count - 1, -1, -1):
        value = upper[a, count] + fresh * rng.standard_normal()
        for b in range(np.uint64(a + 1), np.uint64(count)):
            value -= upper[a, b] * solution[b]
        solution[a] = value / upper[a, a]
        block.coef[active[a]] += solution[a]


@subroutine
def _draw_block(rng: Generator, half: SideWorkspace, size: int, free: int, backwards: bool) -> None:
    """Replace the scratch's ``coef``, and the indicators of its first ``free`` entries."""
    block, keep = half.scratch, half.coefficients.keep
    spike_ratio = half.coefficients.prior.spike_ratio
    if spike_ratio > 0.0 and free > 0:
        # A soft spike is a small normal part, held fixed here, plus a point-mass part.
        share = spike_ratio * spike_ratio
        for f in range(size):
            if f >= free:
                block.coef[f] = 0.0
                continue
            if block.included[f]:
                sd = math.sqrt(block.variance[f] * share * (1.0 - share))
                block.coef[f] = share * block.coef[f] + sd * rng.standard_normal()
            block.variance[f] *= 1.0 - share
        _add_to_score(block, size, block.coef, -1.0)
        update_indicators(rng, block, size, free, backwards)
        keep = 0.0
    else:
        if free > 0 and update_indicators(rng, block, size, free, backwards):
            keep = 0.0
        for f in range(size):
            block.coef[f] *= keep
    _draw_included(rng, block, size, keep)


@subroutine
def _update_block(
    rng: Generator, half: SideWorkspace, which: int, k: int, selects: bool, backwards: bool
) -> None:
    blocks, state, block, mean = half.blocks, half.coefficients, half.scratch, half.rows.mean
    start = blocks.member_start[which]
    size = blocks.member_start[which + 1] - start
    # A soft spike's small parts move only in a joint draw, so the two updates take turns.
    joint = selects and state.prior.spike_ratio > 0.0 and rng.random() < 0.5
    free = 0
    for f in range(size):
        member = blocks.members[start + f]
        block.coef[f], block.variance[f] = state.coef[member, k], state.variance[k, member]
        block.included[f] = joint or state.included[k, member]
        if joint and not state.included[k, member]:
            block.variance[f] *= state.prior.spike_ratio**2
        if selects:
            block.log_odds[f] = state.log_odds[k, member]
        free += selects and not joint and member < state.n_features
    _regression(blocks, which, size, block)
    _draw_block(rng, half, size, free, backwards)

    change, changed, count = block.solution, block.active, 0
    for f in range(size):
        member = blocks.members[start + f]
        if f < free:
            state.included[k, member] = block.included[f]
        if block.coef[f] != state.coef[member, k]:
            change[count], changed[count] = block.coef[f] - state.coef[member, k], f
            state.coef[member, k] = block.coef[f]
            count += 1
    line = blocks.value_start[which]
    for t in range(blocks.tile_start[which], blocks.tile_start[which + 1]):
        tile, step = blocks.tiles[t], splat(0.0)
        for c in range(count):
            step += change[c] * load(blocks.values, (line + changed[c],))
        store(mean, (tile, k), load(mean, (tile, k)) + step)
        gradient = load(block.gradient, (tile,)) - load(block.weight, (tile,)) * step
        store(block.gradient, (tile,), gradient)
        line += size


@subroutine
def update_coefficients(
    rng: Generator, half: SideWorkspace, sparse: bool, first: int, last: int, backwards: bool
) -> None:
    """Run a range of the tasks ``component * n_blocks + block``, given the marginal statistics.

    With ``sparse`` false, a spike-and-slab prior acts as its slab alone.
    """
    blocks, rows, state, block = half.blocks, half.rows, half.coefficients, half.scratch
    n_blocks = blocks.member_start.size - 1
    tiles, values, weight, gradient = blocks.tiles, blocks.values, block.weight, block.gradient
    current, selects = -1, False
    for turn in range(first, last):
        k, which = divmod(first + last - 1 - turn if backwards else turn, n_blocks)
        if k != current:
            _load_component(rows, k, block)
            current, selects = k, sparse and state.prior.has_spike and k < state.rank
        start, stop = blocks.member_start[which], blocks.member_start[which + 1]
        if stop - start > 1 or (selects and state.prior.spike_ratio > 0.0):
            _update_block(rng, half, which, k, selects, backwards)
            continue

        # A block of one feature needs no matrices. Wide and uncorrelated features are all such.
        f = blocks.members[start]
        begin, end = blocks.tile_start[which], blocks.tile_start[which + 1]
        origin = blocks.value_start[which] - begin
        squares = slopes = splat(0.0)
        for t in range(np.uint64(begin), np.uint64(end)):
            value = load(values, (origin + np.intp(t),))
            squares += value * value * load(weight, (tiles[t],))
            slopes += value * load(gradient, (tiles[t],))
        old, information = state.coef[f, k], max(total(squares), 0.0)
        score, keep = total(slopes) + information * old, state.keep
        precision = information + 1.0 / state.variance[k, f]
        if selects and f < state.n_features:
            gain = state.log_odds[k, f] + gain_of_adding(precision, score, state.variance[k, f])
            if (-gain if state.included[k, f] else gain) > rng.logistic():
                state.included[k, f], keep = not state.included[k, f], 0.0
        new = 0.0
        if state.included[k, f]:
            noise = rng.standard_normal() * math.sqrt(precision * (1.0 - keep * keep))
            new = keep * old + ((1.0 - keep) * score + noise) / precision
        if new != old:
            state.coef[f, k] = new
            for t in range(np.uint64(begin), np.uint64(end)):
                tile, step = tiles[t], (new - old) * load(values, (origin + np.intp(t),))
                store(rows.mean, (tile, k), load(rows.mean, (tile, k)) + step)
                store(gradient, (tile,), load(gradient, (tile,)) - load(weight, (tile,)) * step)


@subroutine
def recompute_mean(blocks: Blocks, coef: Array, mean: Array) -> None:
    """Set ``mean`` to features times coef. Rescaling would magnify the rounding of its updates."""
    for t in range(mean.shape[0]):
        for k in range(mean.shape[1]):
            store(mean, (t, k), 0.0)
    last = mean.shape[1] - 1
    # Four components at a time. Those past the edge repeat the last, and store the same sum.
    for k0 in range(0, last + 1, 4):
        k1, k2, k3 = min(k0 + 1, last), min(k0 + 2, last), min(k0 + 3, last)
        for which in range(blocks.member_start.size - 1):
            start = blocks.member_start[which]
            size = blocks.member_start[which + 1] - start
            origin = blocks.value_start[which] - blocks.tile_start[which] * size
            for f in range(size):
                line = coef[blocks.members[start + f]]
                c0, c1, c2, c3 = line[k0], line[k1], line[k2], line[k3]
                if c0 == c1 == c2 == c3 == 0.0:
                    continue
                for place in filled_tiles(blocks, which, f):
                    t = blocks.filled[place]
                    tile, value = blocks.tiles[t], load(blocks.values, (origin + t * size + f,))
                    s0, s1 = load(mean, (tile, k0)), load(mean, (tile, k1))
                    s2, s3 = load(mean, (tile, k2)), load(mean, (tile, k3))
                    store(mean, (tile, k0), s0 + c0 * value)
                    store(mean, (tile, k1), s1 + c1 * value)
                    store(mean, (tile, k2), s2 + c2 * value)
                    store(mean, (tile, k3), s3 + c3 * value)
