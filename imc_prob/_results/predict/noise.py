"""The noise of an observation, as a variance on the scale of x."""

import math

import numpy as np
from scipy import special

from imc_prob._data import Cells, Records
from imc_prob._results.predict.prediction import cap_log_rates
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods import Bernoulli, Binomial, Ordinal
from imc_prob.likelihoods._base import Likelihood

_LOGISTIC_VARIANCE = math.pi**2 / 3
_FARTHEST = 1e-15  # a probability, beyond which a tail counts as empty


def noise_variance(predictor: Predictor, cells: Cells, groups: Array) -> Array:
    """Give the noise's variance (groups, draws), over the cells of each group 0, 1, ...

    Levels and bits have that of the latent variable that they cut. Counts under a log link have
    ``ln(1 + variance / mean^2)`` at the group's mean rate, as if they were lognormal.
    """
    problem, likelihood = predictor.problem, predictor.problem.likelihood
    counts = np.bincount(groups)[:, None]
    if (variance := _threshold_variance(likelihood, cells)) is not None:
        return np.full((counts.size, predictor.size), variance)
    ceiling = likelihood.moment_ceiling(problem.response.y, problem.offset)
    totals = np.zeros((counts.size, predictor.size))
    for index, x, params in predictor.blocks(cells):
        if ceiling is not None:
            cap_log_rates(x, ceiling + cells.at.offset[index])
        moment = likelihood.variance if ceiling is None else likelihood.mean
        np.add.at(totals, groups[index], moment(x, params))
    means = totals / counts
    if not np.isfinite(means).all():
        raise ValueError(
            f"The noise of {likelihood!r} has no finite variance. Fit with nu above 2, or learn it."
        )
    if ceiling is None:
        return means
    rate = np.maximum(means, _FARTHEST)
    return np.log1p(likelihood.variance(np.log(rate), predictor.noise) / rate**2)


def _threshold_variance(likelihood: Likelihood, cells: Cells) -> float | None:
    if isinstance(likelihood, Binomial):
        return _LOGISTIC_VARIANCE / float(np.median(cells.columns["trials"]))
    if isinstance(likelihood, Bernoulli):
        return _LOGISTIC_VARIANCE if likelihood.link == "logit" else 1.0
    return 1.0 if isinstance(likelihood, Ordinal) else None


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
        below = likelihood.cdf(np.array(limit), x, params)
        lost = np.clip(below if side < 0 else 1 - below, _FARTHEST, 1 - _FARTHEST)
        z = special.ndtri(lost)
        density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        kept = kept - (lost - z * density - density**2 / lost)
    return (likelihood.fisher_information(x, params) * np.maximum(kept, 0)).mean(axis=1)
