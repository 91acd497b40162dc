"""How well a fit's predictive distributions describe observed values, cell by cell."""

import numpy as np

from imc_prob._data import Cells
from imc_prob._results.predict.prediction import cell_seeds, encoded_values, log_mean_exp
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._quantiles import POINTS

_QUANTILES = 1000  # the points of the CRPS's integral
_PIT_DRAWS = 1000


def pit_range(
    predictor: Predictor, cells: Cells, *, cold_noise: bool = True
) -> tuple[Array, Array]:
    """Give the predictive `Likelihood.places` of each value; NaN where there is none."""
    likelihood, (y, present) = predictor.problem.likelihood, encoded_values(predictor, cells)
    out = np.empty((2, len(cells)))

    def work(index: Array, x: Array, params: Params) -> None:
        out[:, index] = [each.mean(axis=1) for each in likelihood.places(y[index, None], x, params)]

    predictor.thinned(_PIT_DRAWS).apply(work, cells, cold_noise=cold_noise)
    out[:, ~present] = np.nan
    return out[0], out[1]


def randomised_pit(
    predictor: Predictor, cells: Cells, rng: np.random.Generator, *, cold_noise: bool = True
) -> Array:
    """Give values that are uniform on (0, 1) if the predictions are calibrated."""
    low, high = pit_range(predictor, cells, cold_noise=cold_noise)
    return low + rng.random(low.size) * (high - low)


def distribution_scores(
    predictor: Predictor, cells: Cells, prob: float, *, cold_noise: bool = True
) -> dict[str, Array]:
    """Give each cell's median, central interval, log density and CRPS (NaN if it is censored)."""
    likelihood, y = predictor.problem.likelihood, encoded_values(predictor, cells)[0]
    grid = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    probs, seeds = (
        np.r_[0.5, (1 - prob) / 2, (1 + prob) / 2, grid],
        cell_seeds(cells, predictor.seed),
    )
    out = np.empty((5, len(cells)))

    def work(index: Array, x: Array, params: Params) -> None:
        out[3, index] = log_mean_exp(likelihood.log_density(y[index, None], x, params))
        found = likelihood.decode(likelihood.mixture(x, params, probs, seeds[index]).quantiles)
        out[:3, index] = found[:3]
        # The CRPS is twice the mean pinball loss, which needs no moment of a heavy tail.
        excess = found[3:] - likelihood.decode(y[index])
        out[4, index] = 2 * np.mean(((excess > 0) - grid[:, None]) * excess, axis=0)

    predictor.apply(work, cells, cold_noise=cold_noise, room=POINTS)
    out[4, np.flatnonzero(cells.columns.get("censored", ()))] = np.nan
    return dict(zip(("median", "lower", "upper", "log_predictive", "crps"), out, strict=True))
