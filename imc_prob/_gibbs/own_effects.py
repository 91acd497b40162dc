"""Each row's own effects: integrated out while coefficients are drawn, then drawn themselves.

With S = diag(own_sd) and L L' = I + S gram S, the own effect given the coefficients is
``S inv(L') (inv(L) S (linear - gram mean) + white)``, where ``white`` is standard normal.
"""

import math

from numpy.random import Generator

from imc_prob._compiled.elementary import log
from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._compiled.scales import HALF_T, draw_scale, log_scale_prior, overrelax
from imc_prob._compiled.simd import LANES, load, root_at_least, splat, store, total
from imc_prob._gibbs.workspace import Rows
from imc_prob._support.types import Array

_BRACKET = 3.0  # in log sd; it may span a spare component's wide posterior
_FACTORS_PER_LOG = 8  # so a product overflows only where factors exceed 1e38


@subroutine
def marginalise(rows: Rows) -> None:
    """Fill in ``cholesky``, ``marginal_gram`` and ``marginal_linear``."""
    first, width = rows.first_own, rows.linear.shape[1]
    gram, low, sd, solved = rows.gram, rows.cholesky, rows.own_sd, rows.scratch
    if first == width:
        return
    for t in range(gram.shape[0]):
        for a in range(first, width):
            for b in range(first, a + 1):
                value = sd[a] * sd[b] * load(gram, (t, a, b))
                for c in range(first, b):
                    value -= load(low, (t, a, c)) * load(low, (t, b, c))
                if b < a:
                    store(low, (t, a, b), value * load(low, (t, b, b)))
                else:
                    store(low, (t, a, a), 1.0 / root_at_least(value + 1.0, 1.0))
            # solved[b] is inv(L) S times column b of [gram, linear].
            for b in range(width + 1):
                if b < width:
                    value = sd[a] * load(gram, (t, max(a, b), min(a, b)))
                else:
                    value = sd[a] * load(rows.linear, (t, a))
                for c in range(first, a):
                    value -= load(low, (t, a, c)) * load(solved, (b, c))
                store(solved, (b, a), value * load(low, (t, a, a)))
        for a in range(width):
            value = load(rows.linear, (t, a))
            for c in range(first, width):
                value -= load(solved, (a, c)) * load(solved, (width, c))
            store(rows.marginal_linear, (t, a), value)
            for b in range(a + 1):
                value = load(gram, (t, a, b))
                for c in range(first, width):
                    value -= load(solved, (a, c)) * load(solved, (b, c))
                store(rows.marginal_gram, (t, a, b), value)


@subroutine
def convert(rows: Rows, to_white: bool) -> None:
    """Compute ``white`` from ``own``, or the reverse."""
    first, width = rows.first_own, rows.linear.shape[1]
    low, sd, work = rows.cholesky, rows.own_sd, rows.scratch
    for t in range(low.shape[0]):
        for a in range(first, width):
            value = load(rows.linear, (t, a))
            for b in range(width):
                value -= load(rows.gram, (t, max(a, b), min(a, b))) * load(rows.mean, (t, b))
            value *= sd[a]
            for c in range(first, a):
                value -= load(low, (t, a, c)) * load(work, (0, c))
            store(work, (0, a), value * load(low, (t, a, a)))
        for a in range(width - 1, first - 1, -1):
            value = load(work, (0, a))
            for c in range(a + 1, width):
                value -= load(low, (t, c, a)) * load(work, (1, c))
            if to_white:
                standard = load(rows.own, (t, a)) * (1.0 / sd[a])
                store(rows.white, (t, a), standard / load(low, (t, a, a)) - value)
            else:
                standard = (value + load(rows.white, (t, a))) * load(low, (t, a, a))
                store(rows.own, (t, a), sd[a] * standard)
            store(work, (1, a), standard)


@subroutine
def refresh_white(rng: Generator, rows: Rows, keep: Array) -> None:
    """Take an autoregressive step of ``white``, with coefficient ``keep[i]`` for row i."""
    for i in range(rows.n):
        tile, lane = i // LANES, i % LANES
        fresh = math.sqrt(1.0 - keep[i] * keep[i])
        for k in range(rows.first_own, rows.white.shape[1]):
            kept = keep[i] * rows.white[tile, k, lane]
            rows.white[tile, k, lane] = kept + fresh * rng.standard_normal()


@subroutine
def _sd_log_density(log_sd: float, rows: Rows, k: int) -> float:
    """Give the log density of component k's log sd, with its own effects integrated out."""
    variance, tiles = math.exp(2.0 * log_sd), rows.component.shape[1]
    fit = log_determinant = splat(0.0)
    for first in range(0, tiles, _FACTORS_PER_LOG):
        product = splat(1.0)
        for t in range(first, min(first + _FACTORS_PER_LOG, tiles)):
            factor = 1.0 + variance * load(rows.component, (0, t))
            fit += load(rows.component, (1, t)) * load(rows.component, (1, t)) / factor
            product *= factor
        log_determinant += log(product) + 0.0 * product  # NaN after an overflow
    prior = log_scale_prior(log_sd, HALF_T, rows.own_scale[k])
    return prior + 0.5 * total(variance * fit - log_determinant)


@subroutine
def draw_own_sds(rng: Generator, rows: Rows) -> None:
    """Update each sd with its own effects integrated out, and carry those along in standard form.

    The order is reversed at random, which makes the whole step reversible.
    """
    first, width = rows.first_own, rows.linear.shape[1]
    backwards = rng.random() < 0.5
    for step in range(first, width):
        k = first + width - 1 - step if backwards else step
        for t in range(rows.gram.shape[0]):
            precision = load(rows.gram, (t, k, k))
            score = load(rows.linear, (t, k)) + precision * load(rows.own, (t, k))
            for b in range(width):
                theta = load(rows.mean, (t, b)) + load(rows.own, (t, b))
                score -= load(rows.gram, (t, max(k, b), min(k, b))) * theta
            store(rows.component, (0, t), precision)
            store(rows.component, (1, t), score)

        old = rows.own_sd[k]
        new = math.exp(overrelax(rng, _sd_log_density, (rows, k), math.log(old), _BRACKET))
        rows.own_sd[k] = new
        for t in range(rows.gram.shape[0]):
            precision, score = load(rows.component, (0, t)), load(rows.component, (1, t))
            before, after = 1.0 / (precision + old**-2), 1.0 / (precision + new**-2)
            deviation = load(rows.own, (t, k)) - before * score
            deviation *= root_at_least(after / before, 0.0)
            store(rows.own, (t, k), after * score + deviation)


@kernel
def draw_sds_given_effects(rng: Generator, rows: Rows) -> None:
    """Draw each sd given its own effects, which needs no likelihood and is never refused."""
    for k in range(rows.first_own, rows.own_sd.size):
        cost = 0.0
        for i in range(rows.n):
            cost += 0.5 * rows.own[i // LANES, k, i % LANES] ** 2
        terms = float(rows.n), cost, 2.0
        rows.own_sd[k] = draw_scale(rng, rows.own_sd[k], terms, HALF_T, rows.own_scale[k])
