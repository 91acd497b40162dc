"""Approximate leave-one-out densities by ArviZ's PSIS, one block of observations at a time."""

import math

import numpy as np
import pandas as pd

from imc_prob._data import Cells
from imc_prob._results.latent import Latent
from imc_prob._results.prediction import encoded_values, with_ids
from imc_prob._support.types import Array

FEWEST_DRAWS = 25  # PSIS fits a fifth of the draws, and needs five
_DOMINANT_WEIGHT = 0.1


def good_k(n_draws: int) -> float:
    """Give the largest Pareto k at which this many draws are enough."""
    return min(1 - 1 / math.log10(n_draws), 0.7)


def relative_efficiency(identified: list[Array]) -> float:
    """Give the mean ESS per draw of arrays (chain, draw, ...), as ArviZ's ``loo`` does."""
    from arviz_stats.base import array_stats

    chains, draws = identified[0].shape[:2]
    if chains == 1 or draws < 4:
        return 1.0
    stacked = np.concatenate([each.reshape(chains, draws, -1) for each in identified], axis=2)
    with np.errstate(divide="ignore", invalid="ignore"):
        ess = array_stats.ess(stacked, chain_axis=0, draw_axis=1, method="mean")
    return float(np.nanmean(ess)) / (chains * draws)


def pointwise(latent: Latent, cells: Cells, r_eff: float) -> pd.DataFrame:
    """Give the table of `Posterior.loo`."""
    y, out = encoded_values(latent, cells)[0], np.empty((3, len(cells)))
    for index, x, params in latent.blocks(cells):
        density = latent.problem.likelihood.log_density(y[index, None], x, params)
        log_weights, pareto_k = _smoothed_weights(density, r_eff)
        elpd = _log_sum_exp(log_weights + density)
        out[:, index] = elpd, _log_sum_exp(density) - math.log(latent.size) - elpd, pareto_k
    table = with_ids(cells, dict(zip(("elpd", "p", "pareto_k"), out, strict=True)))
    return table.drop(columns=["cold_row", "cold_col"])


def _log_sum_exp(values: Array) -> Array:
    # Several times faster than SciPy's, which also handles weights and signs.
    largest = values.max(axis=1)
    return largest + np.log(np.exp(values - largest[:, None]).sum(axis=1))


def _smoothed_weights(density: Array, r_eff: float) -> tuple[Array, Array]:
    """Give normalised log weights (cells, draws) and each cell's Pareto k."""
    from arviz_stats.base import array_stats

    size, raw = density.shape[1], density.min(axis=1, keepdims=True) - density
    # A point mass can give many draws the same x, and ArviZ refuses a tail of equal weights.
    tail = int(min(size / 5, 3 * math.sqrt(size / r_eff)))
    varied = (raw > -1e-12).sum(axis=1) < tail
    weights, pareto_k = np.full(density.shape, np.nan), np.full(len(density), np.nan)
    if varied.any():
        with np.errstate(all="ignore"):
            weights[varied], pareto_k[varied] = array_stats.psislw(density[varied], r_eff=r_eff)
    # With no tail to fit, the raw weights stand. They are sound unless a few draws hold them all.
    unfitted = ~np.isfinite(pareto_k) | np.isnan(weights).any(axis=1)
    totals = _log_sum_exp(raw[unfitted])
    weights[unfitted] = raw[unfitted] - totals[:, None]
    pareto_k[unfitted] = np.where(np.exp(-totals) > _DOMINANT_WEIGHT, np.inf, np.nan)
    return weights, pareto_k
