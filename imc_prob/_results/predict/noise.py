"""The noise of an observation, as a variance on the scale of x."""

import math

import numpy as np
from scipy import special

from imc_prob._data import Cells, Records
from imc_prob._results.predict.prediction import cap_log_rates
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._base import Likelihood

_FARTHEST = 1e-15  # a probability, beyond which a tail counts as empty


def noise_variance(predictor: Predictor, cells: Cells, groups: Array) -> Array:
    """Give the noise's variance (groups, draws), over the cells of each group 0, 1, ...

    Levels and bits have that of the latent variable that they cut. Under a log link it is
    ``ln(1 + variance / mean^2)``; for counts at the group's mean rate, as if they were lognormal.
    Under a link that is not known here, it is the inverse of the Fisher information.
    """
    likelihood, counts = predictor.problem.likelihood, np.bincount(groups)[:, None]
    if (variance := likelihood.mean_link.noise_variance) is not None:
        trials = float(np.median(cells.columns.get("trials", 1)))
        return np.full((counts.size, predictor.size), variance / trials)
    ceiling, totals = predictor.problem.outcome.ceiling, np.zeros((counts.size, predictor.size))
    are_rates = ceiling is not None and likelihood.support.discrete
    for index, x, params in predictor.blocks(cells):
        if ceiling is not None:
            cap_log_rates(x, ceiling + cells.at.offset[index])
        if are_rates:
            moment = likelihood.mean(x, params)
        elif ceiling is not None:
            moment = np.log1p(likelihood.variance(x, params) / likelihood.mean(x, params) ** 2)
        elif likelihood.mean_link.name in ("identity", "shifted", "floored"):
            moment = likelihood.variance(x, params)
        else:
            moment = 1 / likelihood.fisher_information(x, params)
        np.add.at(totals, groups[index], moment)
    means = totals / counts
    if not np.isfinite(means).all():
        raise ValueError(
            f"The noise of {likelihood!r} has no finite variance. Fit with nu above 2, or learn it."
        )
    if not are_rates:
        return means
    rates, totals = np.maximum(means, _FARTHEST), np.zeros_like(totals)
    for index, _, params in predictor.blocks(cells):  # each cell may have its own dispersion
        np.add.at(totals, groups[index], likelihood.variance(np.log(rates[groups[index]]), params))
    return np.log1p(totals / counts / rates**2)


def detection_limits(records: Records) -> dict[int, float]:
    """Give the limit below (-1) and above (1), where one limit censors all values past it."""
    sides, limits = records.at.columns.get("censored", np.zeros(0)), {}
    for side in np.unique(sides[sides != 0]).tolist():
        values = records.values[sides == side]
        if np.ptp(values) == 0 and (side * (records.values - values[0]) <= 0).all():
            limits[side] = float(values[0])
    return limits


def information(
    likelihood: Likelihood, x: Array, params: Params, limits: dict[int, float]
) -> Array:
    """Give the Fisher information (cells,) of one more observation, averaged over x's draws.

    The share that censoring loses is that of Gaussian noise with the same chance of it.
    """
    kept: Array | float = 1.0
    for side, limit in limits.items():
        above = likelihood.prob_above(limit, x, params)
        lost = np.clip(1 - above if side < 0 else above, _FARTHEST, 1 - _FARTHEST)
        z = special.ndtri(lost)
        density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        kept = kept - (lost - z * density - density**2 / lost)
    return (likelihood.fisher_information(x, params) * np.maximum(kept, 0)).mean(axis=1)
