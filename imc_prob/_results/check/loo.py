"""Approximate leave-one-out densities by PSIS, one block of observations at a time."""

import math

import numpy as np
import pandas as pd

from imc_prob._data import Cells
from imc_prob._results.check.psis import leave_one_out
from imc_prob._results.predict.prediction import encoded_values, log_mean_exp, with_ids
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array, Params

FEWEST_DRAWS = 25  # PSIS fits a fifth of the draws, and needs five
_ROOM = 1000  # the numbers that the fit of a cell's tail takes, however few the draws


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


def pointwise(predictor: Predictor, cells: Cells, r_eff: float) -> pd.DataFrame:
    """Give the table of `Posterior.loo`."""
    y, out = encoded_values(predictor, cells)[0], np.empty((3, len(cells)))

    def work(index: Array, x: Array, params: Params) -> None:
        density = predictor.problem.likelihood.log_density(y[index, None], x, params)
        fitted = log_mean_exp(density)
        elpd, pareto_k = leave_one_out(density, r_eff)
        out[:, index] = elpd, fitted - elpd, pareto_k

    predictor.apply(work, cells, room=_ROOM)
    table = with_ids(cells, dict(zip(("elpd", "p", "pareto_k"), out, strict=True)))
    return table.drop(columns=["cold_row", "cold_col"])
