"""Pareto smoothed importance sampling (Vehtari and others, 2024), for many cells at once.

The figures are those of ArviZ's ``psislw``, which takes one cell at a time and sorts all its draws.
"""

import math

import numpy as np

from imc_prob._support.types import Array

_DOMINANT_WEIGHT = 0.1
_PRIOR_K, _PRIOR_DRAWS = 0.5, 10  # the estimate of k is shrunk as if by these


def leave_one_out(density: Array, r_eff: float) -> tuple[Array, Array]:
    """Give each cell's elpd and Pareto k, from log densities (cells, draws), which are lost."""
    size = density.shape[1]
    count = int(min(size / 5, 3 * math.sqrt(size / r_eff)))
    density.partition(count, axis=1)
    density[:, :count].sort(axis=1)
    least = density[:, 0].copy()
    logs = least[:, None] - density[:, count::-1]  # of the cutoff and the tail, increasing to 0
    weights = np.exp(np.subtract(least[:, None], density, out=density), out=density)
    cutoff, tail = weights[:, count : count + 1], weights[:, count - 1 :: -1]
    with np.errstate(all="ignore"):
        pareto_k, scale = _fit_tail(tail - cutoff)
        depth = -np.log1p(-(np.arange(count) + 0.5) / count)
        excess = np.expm1(pareto_k[:, None] * depth) * (scale / pareto_k)[:, None]
        smoothed = np.minimum(cutoff + excess, 1)
        gain = np.log(smoothed) - logs[:, 1:]
        # A point mass can give many draws the same x, and so a tail of equal weights.
        fitted = (logs[:, 1] <= -1e-12) & np.isfinite(pareto_k) & (scale > 0)
    # With no tail to fit, the raw weights stand. They are sound unless a few draws hold them all.
    smoothed[~fitted], gain[~fitted] = tail[~fitted], 0
    total = weights[:, count:].sum(axis=1) + smoothed.sum(axis=1)
    pareto_k[~fitted] = np.where(1 / total[~fitted] > _DOMINANT_WEIGHT, np.inf, np.nan)
    # A raw weight times its density is exp(least), so only the tail's terms differ from that.
    most = np.maximum(gain.max(axis=1), 0)
    terms = np.exp(gain - most[:, None]).sum(axis=1) + (size - count) * np.exp(-most)
    return least + most + np.log(terms / total), pareto_k


def _fit_tail(excess: Array) -> tuple[Array, Array]:
    """Fit generalised Pareto laws to sorted lines, by Zhang and Stephens's posterior mean."""
    count = excess.shape[1]
    points, quartile = 30 + int(math.sqrt(count)), excess[:, int(count / 4 - 0.5)]
    steps = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    grid = 1 / excess[:, -1:] + steps / (3 * quartile[:, None])
    terms = -grid[:, :, None] * excess[:, None]
    shapes = np.log1p(terms, out=terms).mean(axis=2)
    profile = count * (np.log(-grid / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (weights * grid).sum(axis=1) / weights.sum(axis=1)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    shrunk = (count * shape + _PRIOR_DRAWS * _PRIOR_K) / (count + _PRIOR_DRAWS)
    return np.where(quartile > excess[:, 0], shrunk, np.nan), -shape / rate
