"""A Hamiltonian move of one side's coefficients and own effects together, on the true likelihood.

The surrogate only chooses the coordinates and masses, in which every direction would swing at unit
frequency if it were true. Own effects move as ``white``. The included coefficients of a component
and block have their marginal precision as their mass. Leapfrog with kicks of ``tan(step / 2)`` and
drifts of ``sin(step)`` follows such a swing exactly, so it errs only as far as the surrogate does.
None of this depends on what moves, so the move is exact whatever the surrogate is.
"""

import math

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._compiled.pinned import Pinned
from imc_prob._compiled.simd import LANES, aligned_zeros, load, padded, splat, store, total
from imc_prob._gibbs.blocks import filled_tiles
from imc_prob._gibbs.coefficients import recompute_mean
from imc_prob._gibbs.own_effects import convert
from imc_prob._gibbs.scoring import Scores, exchange, score
from imc_prob._gibbs.workspace import Rows, SideWorkspace
from imc_prob._support.types import Array


class Trajectory(Pinned):
    """One side's room for the move. A place is one in ``Blocks.members``."""

    count: Array  # (width, blocks) coefficients that move
    moving: Array  # (width, places) which of its block each of those is
    variance: Array  # (width, places) of their priors
    cholesky: Array  # (width, .) of each mass, with its diagonal inverted
    cholesky_start: Array  # (blocks + 1,)
    momentum: Array  # (width, places), standardised
    white_momentum: Array  # (tiles, width, 8)
    force: Array  # (lines, padded width) of the likelihood on coef


def new_trajectory(half: SideWorkspace) -> Trajectory:
    (lines, width), sizes = half.coefficients.coef.shape, np.diff(half.blocks.member_start)
    start = np.r_[0, np.cumsum(sizes**2)]
    return Trajectory(
        count=np.zeros((width, sizes.size), np.intp),
        moving=np.zeros((width, lines), np.intp),
        variance=np.zeros((width, lines)),
        cholesky=np.zeros((width, start[-1])),
        cholesky_start=start,
        momentum=np.zeros((width, lines)),
        white_momentum=aligned_zeros(*half.rows.mean.shape),
        force=np.zeros((lines, padded(width))),
    )


@subroutine
def _factorise(half: SideWorkspace, trajectory: Trajectory, k: int, which: int) -> None:
    """Fill in the Cholesky factor of one mass, a column at a time."""
    blocks, weight, start = half.blocks, half.scratch.weight, half.blocks.member_start[which]
    size, count = blocks.member_start[which + 1] - start, trajectory.count[k, which]
    origin = blocks.value_start[which] - blocks.tile_start[which] * size
    low = trajectory.cholesky[k, trajectory.cholesky_start[which] :]
    moving, column, last = trajectory.moving[k, start:], half.scratch.solution, count - 1
    for b in range(count):
        # Four entries at a time, over the tiles of the sparser feature.
        for a in range(b, count, 4):
            f0, f1, f2 = moving[a], moving[min(a + 1, last)], moving[min(a + 2, last)]
            f3 = moving[min(a + 3, last)]
            s0 = s1 = s2 = s3 = splat(0.0)
            for place in filled_tiles(blocks, which, moving[b]):
                t = blocks.filled[place]
                line = origin + t * size
                term = load(weight, (blocks.tiles[t],))
                term *= load(blocks.values, (np.uint64(line + moving[b]),))
                s0 += term * load(blocks.values, (np.uint64(line + f0),))
                s1 += term * load(blocks.values, (np.uint64(line + f1),))
                s2 += term * load(blocks.values, (np.uint64(line + f2),))
                s3 += term * load(blocks.values, (np.uint64(line + f3),))
            column[a], column[a + 1] = total(s0), total(s1)
            column[a + 2], column[a + 3] = total(s2), total(s3)
        for a in range(b, count):
            value, own, earlier = column[a], low[a * size :], low[b * size :]
            for c in range(np.uint64(b)):
                value -= own[c] * earlier[c]
            if a == b:
                own[b] = 1.0 / math.sqrt(max(value, 0.0) + 1.0 / trajectory.variance[k, start + b])
            else:
                own[b] = value * earlier[b]


@subroutine
def _launch(rng: Generator, half: SideWorkspace, trajectory: Trajectory) -> None:
    """Factorise the masses, and draw the momenta."""
    blocks, rows, state, weight = half.blocks, half.rows, half.coefficients, half.scratch.weight
    for k in range(state.scale.size):
        for t in range(weight.shape[0]):
            store(weight, (t,), load(rows.marginal_gram, (t, k, k)))
        for which in range(trajectory.count.shape[1]):
            start = place = blocks.member_start[which]
            for f in range(blocks.member_start[which + 1] - start):
                member = blocks.members[start + f]
                variance = state.variance[k, member]
                if not state.included[k, member]:
                    variance *= state.prior.spike_ratio**2
                if variance > 0.0:
                    trajectory.moving[k, place], trajectory.variance[k, place] = f, variance
                    trajectory.momentum[k, place] = rng.standard_normal()
                    place += 1
            trajectory.count[k, which] = place - start
            _factorise(half, trajectory, k, which)
    for i in range(rows.n):
        for k in range(rows.first_own, state.scale.size):
            trajectory.white_momentum[i // LANES, k, i % LANES] = rng.standard_normal()


@subroutine
def _step_rows(rows: Rows, trajectory: Trajectory, force: Array, kick: float, drift: float) -> None:
    """Kick white, and let it drift. Turn the slope into the force on the mean, with white held."""
    first, width = rows.first_own, rows.mean.shape[1]
    low, sd, work = rows.cholesky, rows.own_sd, rows.scratch
    for t in range(force.shape[0]):
        for a in range(first, width):
            value = sd[a] * load(force, (t, a)) - load(rows.own, (t, a)) * (1.0 / sd[a])
            for c in range(first, a):
                value -= load(low, (t, a, c)) * load(work, (0, c))
            value *= load(low, (t, a, a))
            store(work, (0, a), value)
            momentum = load(trajectory.white_momentum, (t, a)) + kick * value
            store(trajectory.white_momentum, (t, a), momentum)
            store(rows.white, (t, a), load(rows.white, (t, a)) + drift * momentum)
        # A change of the mean moves the own effect too, by -S inv(L L') S gram.
        for a in range(width - 1, first - 1, -1):
            value = load(work, (0, a))
            for c in range(a + 1, width):
                value -= load(low, (t, c, a)) * load(work, (0, c))
            value *= load(low, (t, a, a))
            store(work, (0, a), value)
            for b in range(width):
                pull = sd[a] * value * load(rows.gram, (t, max(a, b), min(a, b)))
                store(force, (t, b), load(force, (t, b)) - pull)


@subroutine
def _pull_back(half: SideWorkspace, force: Array, out: Array) -> None:
    """Turn a force on the rows' means into that on the coefficients, where they move."""
    blocks, state, last = half.blocks, half.coefficients, force.shape[1] - 1
    for k0 in range(0, last + 1, 4):
        k1, k2, k3 = min(k0 + 1, last), min(k0 + 2, last), min(k0 + 3, last)
        for which in range(blocks.member_start.size - 1):
            start = blocks.member_start[which]
            size = blocks.member_start[which + 1] - start
            origin = blocks.value_start[which] - blocks.tile_start[which] * size
            for f in range(size):
                member, moves = blocks.members[start + f], state.prior.spike_ratio > 0.0
                for k in range(k0, k3 + 1):
                    moves |= state.included[k, member]
                if not moves:
                    continue
                s0 = s1 = s2 = s3 = splat(0.0)
                for place in filled_tiles(blocks, which, f):
                    t = blocks.filled[place]
                    tile, value = blocks.tiles[t], load(blocks.values, (origin + t * size + f,))
                    s0 += value * load(force, (tile, k0))
                    s1 += value * load(force, (tile, k1))
                    s2 += value * load(force, (tile, k2))
                    s3 += value * load(force, (tile, k3))
                line = out[member, k0:]
                line[0], line[1], line[2], line[3] = total(s0), total(s1), total(s2), total(s3)


@subroutine
def _step_coefficients(
    half: SideWorkspace, trajectory: Trajectory, kick: float, drift: float
) -> None:
    blocks, coef, solved = half.blocks, half.coefficients.coef, half.scratch.solution
    for k in range(coef.shape[1]):
        for which in range(trajectory.count.shape[1]):
            start, count = blocks.member_start[which], trajectory.count[k, which]
            size = blocks.member_start[which + 1] - start
            low = trajectory.cholesky[k, trajectory.cholesky_start[which] :]
            for a in range(count):
                member = blocks.members[start + trajectory.moving[k, start + a]]
                line, variance = low[a * size :], trajectory.variance[k, start + a]
                value = trajectory.force[member, k] - coef[member, k] / variance
                for c in range(np.uint64(a)):
                    value -= line[c] * solved[c]
                solved[a] = value * line[a]
                trajectory.momentum[k, start + a] += kick * solved[a]
            for a in range(count):
                solved[a] = drift * trajectory.momentum[k, start + a]
            for a in range(count - 1, -1, -1):
                line = low[a * size :]
                value = solved[a] * line[a]
                coef[blocks.members[start + trajectory.moving[k, start + a]], k] += value
                for c in range(np.uint64(a)):
                    solved[c] -= line[c] * value


@subroutine
def _energy(scores: Scores, trajectory: Trajectory) -> float:
    """Count each row's log-likelihood from its start, since their total may swamp the rest."""
    blocks, rows, coef = scores.half.blocks, scores.half.rows, scores.half.coefficients.coef
    fits, at_start, squares = scores.log_likelihood, scores.saved.log_likelihood, splat(0.0)
    for t in range(rows.mean.shape[0]):
        squares -= 2.0 * (load(fits, (t * LANES,)) - load(at_start, (t * LANES,)))
        for k in range(rows.first_own, coef.shape[1]):
            standard = load(rows.own, (t, k)) * (1.0 / rows.own_sd[k])
            momentum = load(trajectory.white_momentum, (t, k))
            squares += standard * standard + momentum * momentum
    twice = total(squares)
    for k in range(coef.shape[1]):
        for which in range(trajectory.count.shape[1]):
            start = blocks.member_start[which]
            for place in range(start, start + trajectory.count[k, which]):
                value = coef[blocks.members[start + trajectory.moving[k, place]], k]
                variance = trajectory.variance[k, place]
                twice += value * value / variance + trajectory.momentum[k, place] ** 2
    return 0.5 * twice


@kernel
def leapfrog(
    rng: Generator, scores: Scores, trajectory: Trajectory, step: float, steps: int, margin: float
) -> float:
    """Take leapfrog steps from a whitened side, and give the rise in energy.

    The side goes back to where it was unless the rise is below ``margin``. It ends scored.
    """
    half, rise = scores.half, 0.0
    _launch(rng, half, trajectory)
    for turn in range(steps + 1):
        score(scores, turn == 0 or turn == steps, True)
        if turn == 0:
            exchange(scores, False)
            rise = -_energy(scores, trajectory)
        kick = math.tan(0.5 * step) * (2.0 if 0 < turn < steps else 1.0)
        drift = math.sin(step) if turn < steps else 0.0
        _step_rows(half.rows, trajectory, scores.slope, kick, drift)
        _pull_back(half, scores.slope, trajectory.force)
        _step_coefficients(half, trajectory, kick, drift)
        if turn < steps:
            recompute_mean(half.blocks, half.coefficients.coef, half.rows.mean)
            convert(half.rows, False)
    rise += _energy(scores, trajectory)
    if not rise < margin:
        exchange(scores, True)
        # An overflow may have reached the rows that only fill the last tile.
        for k in range(scores.slope.shape[1]):
            store(trajectory.white_momentum, (scores.slope.shape[0] - 1, k), 0.0)
    return rise
