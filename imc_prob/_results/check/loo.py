"""Approximate leave-one-out densities, by Pareto smoothed importance sampling of blocks of cells.

The method is that of Vehtari and others (2024). The figures are those of ArviZ's ``psislw``, which
takes one cell at a time and sorts all its draws.
"""

import math

import numpy as np
import pandas as pd

from imc_prob._results.predict.prediction import encoded_values, log_mean_exp, with_ids
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.arviz import ess
from imc_prob._support.types import Array, Params

FEWEST_DRAWS = 25  # PSIS fits a fifth of the draws, and needs five
_ROOM = 1000  # the numbers that the fit of a cell's tail takes, however few the draws

_DOMINANT_WEIGHT = 0.1
_PRIOR_K, _PRIOR_DRAWS = 0.5, 10  # the estimate of k is shrunk as if by these


def good_k(n_draws: int) -> float:
    """Give the largest Pareto k at which this many draws are enough."""
    return min(1 - 1 / math.log10(n_draws), 0.7)


def pointwise(predictor: Predictor, identified: list[Array]) -> pd.DataFrame:
    """Give the table of `Posterior.loo`. The arrays (chain, draw, ...) give the ESS per draw."""
    (chains, draws), r_eff = predictor.shape, 1.0
    if chains > 1 and draws >= 4:  # as in ArviZ's loo
        stacked = np.concatenate([each.reshape(chains, draws, -1) for each in identified], axis=2)
        r_eff = float(np.nanmean(ess(stacked, "mean"))) / (chains * draws)
    cells = predictor.problem.records.own_cells()
    y = encoded_values(predictor, cells)[0]

    def work(index: Array, x: Array, params: Params) -> list[Array]:
        density = predictor.problem.likelihood.log_density(y[index, None], x, params)
        fitted = log_mean_exp(density)
        elpd, pareto_k = leave_one_out(density, r_eff)
        return [elpd, fitted - elpd, pareto_k]

    elpd, p, pareto_k = predictor.apply(work, cells, 3, room=_ROOM)
    table = with_ids(cells, {"elpd": elpd, "p": p, "pareto_k": pareto_k})
    return table.drop(columns=["cold_row", "cold_col"])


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
