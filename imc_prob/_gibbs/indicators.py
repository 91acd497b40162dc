"""Update a block's spike-and-slab indicators with its coefficients integrated out.

The block's regression, ``[[gram + prior precision, score], [score', 0]]``, is kept swept (in the
sense of Gauss-Jordan pivots) on the included features. The gain from adding, dropping or swapping
a feature can then be read off, and only an accepted change costs anything.

A change is accepted with its Gibbs probability. Metropolis would take every change of no gain, so
an uninformed indicator would alternate, and look frozen in every second sweep.
"""

import math

from numpy.random import Generator

from imc_prob._compiled.jit import subroutine
from imc_prob._compiled.simd import LANES, load, store
from imc_prob._gibbs.workspace import BlockScratch
from imc_prob._support.types import Array


@subroutine
def _toggle(swept: Array, size: int, f: int, adding: bool, least_pivot: float) -> None:
    inverse = 1.0 / (max(swept[f, f], least_pivot) if adding else swept[f, f])
    sign = 1.0 if adding else -1.0
    for a in range(size):
        if a != f:
            ratio = swept[a, f] * inverse
            for b in range(0, size + 1, LANES):
                store(swept, (a, b), load(swept, (a, b)) - ratio * load(swept, (f, b)))
            swept[a, f] = sign * ratio
    for b in range(size + 1):
        swept[f, b] *= sign * inverse
    swept[f, f] = -inverse


@subroutine
def gain_of_adding(precision: float, score: float, variance: float) -> float:
    """Give the log Bayes factor of a feature, from its conditional posterior precision."""
    precision = max(precision, 1.0 / variance)
    return 0.5 * (score * score / precision - math.log(precision * variance))


@subroutine
def _gain_of_having(swept: Array, size: int, f: int, included: bool, variance: float) -> float:
    if included:
        return gain_of_adding(-1.0 / swept[f, f], swept[f, size] / swept[f, f], variance)
    return gain_of_adding(swept[f, f], swept[f, size], variance)


@subroutine
def _similar_feature(rng: Generator, gram: Array, free: int, f: int, weights: Array) -> int:
    """Choose a partner for f, with odds that do not depend on the indicators."""
    whole = 0.0
    for g in range(free):
        if g != f and gram[g, g] > 0.0:
            whole += (gram[f, g] * gram[f, g] / (gram[g, g] * gram[f, f])) ** 2
        weights[g] = whole
    target = whole * rng.random()
    for g in range(free):
        if weights[g] > target:
            return g
    return f


@subroutine
def update_indicators(
    rng: Generator, block: BlockScratch, size: int, free: int, backwards: bool
) -> bool:
    """Flip and swap the first ``free`` of ``block.included``, and say whether any move was made."""
    moved = False
    swept, included, variance = block.swept, block.included, block.variance
    for a in range(size):
        for b in range(0, size + 1, LANES):
            store(swept, (a, b), load(block.gram, (a, b)))
        for b in range(size, size + LANES):  # stale values here could grow until they slow it all
            swept[a, b] = 0.0
        swept[a, size] = block.score[a]
        swept[a, a] += 1.0 / variance[a]
    for f in range(size):
        if included[f]:
            _toggle(swept, size, f, True, 1.0 / variance[f])
    for turn in range(2 * free):
        step = 2 * free - 1 - turn if backwards else turn
        f = step // 2
        if step % 2 == 0:
            gain = block.log_odds[f] + _gain_of_having(swept, size, f, included[f], variance[f])
            if (-gain if included[f] else gain) > rng.logistic():
                _toggle(swept, size, f, not included[f], 1.0 / variance[f])
                included[f], moved = not included[f], True
            continue
        g = _similar_feature(rng, block.gram, free, f, block.solution)
        if included[f] == included[g]:
            continue
        old, new = (f, g) if included[f] else (g, f)
        ratio = swept[new, old] / swept[old, old]
        precision = swept[new, new] - ratio * swept[new, old]
        gain = gain_of_adding(precision, swept[new, size] - ratio * swept[old, size], variance[new])
        gain -= _gain_of_having(swept, size, old, True, variance[old])
        gain += block.log_odds[new] - block.log_odds[old]
        if gain > rng.logistic():
            _toggle(swept, size, old, False, 0.0)
            _toggle(swept, size, new, True, 1.0 / variance[new])
            included[old], included[new], moved = False, True, True
    return moved
