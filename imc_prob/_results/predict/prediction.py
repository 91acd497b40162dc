"""The posterior predictive distribution at given cells: summaries, draws and scores of values."""

import hashlib
import math
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data import Cells
from imc_prob._results.predict.extrapolation import ceilings
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.seeds import as_uint64
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._quantiles import POINTS, quantiles_in_place

_SUMMARIES = ("mean", "mean_lower", "mean_upper", "median", "sd", "lower", "upper")
_CEILING_OVER_MEDIAN = math.log(3)

_QUANTILES = 1000  # the points of the CRPS's integral
_PIT_DRAWS = 1000
_POINT_DRAWS = 1000  # of what a point estimate does not know of a cell


def with_ids(cells: Cells, columns: dict[str, Array]) -> pd.DataFrame:
    sides = {"cold_row": cells.rows, "cold_col": cells.cols}
    cold = {name: lookup.position[lookup.index] < 0 for name, lookup in sides.items()}
    if clash := sorted(set(cells.frame.columns) & set(columns | cold)):
        raise ValueError(f"The id column {clash[0]!r} has the name of a result: rename it.")
    return cells.frame.assign(**columns, **cold)


def point_values(predictor: Predictor, cells: Cells) -> pd.DataFrame:
    """Give the table of `PointEstimate.predict`, averaged over what is unknown of each cell."""
    mean = of_means(predictor, cells, cold_noise=False)
    unknown = np.flatnonzero(predictor.is_unknown(cells))
    if unknown.size and predictor.problem.likelihood.mean_link.name != "identity":
        mean[unknown] = of_means(predictor.repeated(_POINT_DRAWS), cells.take(unknown))
    return with_ids(cells, {"mean": mean})


def of_means(
    predictor: Predictor, cells: Cells, summary: Any = np.mean, *, cold_noise: bool = True
) -> Array:
    """Give a summary (cells,) of the draws of each cell's expected value."""
    ceiling = ceilings(predictor.problem, cells.rows, cells.cols, cells.at) if cold_noise else None

    def work(index: Array, x: Array, params: Params) -> Any:
        if ceiling is not None:
            cap_log_rates(x, ceiling[index])
        return summary(predictor.problem.likelihood.mean(x, params), axis=1)

    return predictor.apply(work, cells, cold_noise=cold_noise)


def summarise(
    predictor: Predictor, cells: Cells, prob: float, above: float | None = None
) -> pd.DataFrame:
    problem, likelihood = predictor.problem, predictor.problem.likelihood
    probs = np.array([(1 - prob) / 2, 0.5, (1 + prob) / 2])
    if predictor.size < (needed := round(1 / (1 - prob))):
        raise ValueError(
            f"{predictor.size:,} draws are too few for prob={prob}, which needs {needed:,}. Lower "
            "prob, give prob=None for the means alone, or draw more with extend."
        )
    ceiling = ceilings(problem, cells.rows, cells.cols, cells.at)
    seeds = cell_seeds(cells, predictor.seed)
    names = [*_SUMMARIES, *likelihood.level_names] + ["prob_above"] * (above is not None)

    def work(index: Array, x: Array, params: Params) -> list[Array]:
        quantiles, means, variance, shares = likelihood.mixture(x, params, probs, seeds[index])
        lower, median, upper = likelihood.decode(quantiles)
        chance = [] if above is None else [likelihood.prob_above(above, x, params).mean(axis=1)]
        capped = means
        if ceiling is not None and cap_log_rates(x, ceiling[index]):
            capped, variance = likelihood.mean(x, params), likelihood.variance(x, params).mean(1)
        mean = capped.mean(axis=1)
        apart = capped - mean[:, None]
        sd = np.sqrt(variance + np.einsum("cd,cd->c", apart, apart) / predictor.size)
        credible = quantiles_in_place(means, probs[::2])
        return [mean, *credible, median, sd, lower, upper, *shares, *chance]

    out = predictor.apply(
        work, cells, len(names), room=1 if likelihood.support.discrete else POINTS
    )
    return with_ids(cells, dict(zip(names, out, strict=True)))


def cap_log_rates(x: Array, ceiling: Array | float) -> bool:
    """Cap draws (cells, draws) in place, at the ceiling or well above the cell's median.

    exp(u v) has no finite moments for a cold cell, so a few draws would otherwise decide them.
    Says whether any draw was above the ceiling.
    """
    ceiling = np.broadcast_to(ceiling, len(x))
    high = x.max(axis=1) > ceiling
    if not high.any():
        return False
    median = quantiles_in_place(x[high], np.array([0.5]))[0]
    x[high] = np.minimum(x[high], np.maximum(ceiling[high], median + _CEILING_OVER_MEDIAN)[:, None])
    return True


def cell_seeds(cells: Cells, seed: int) -> Array:
    """Give each cell a seed that does not depend on the other cells."""
    rows, cols = (lookup.keys[lookup.index] for lookup in (cells.rows, cells.cols))
    return rows * np.uint64(3) + cols + as_uint64(seed)


def cell_draws(predictor: Predictor, cells: Cells, kind: str) -> Array:
    """Give draws (chain, draw, cell) of the latent value, the mean or an observation."""
    likelihood, out = predictor.problem.likelihood, np.empty((predictor.size, len(cells)))
    # Keyed by the cells, so that separate calls for different cells get independent noise.
    digest = hashlib.sha256(cell_seeds(cells, 0).tobytes())
    for role in sorted(cells.columns):
        digest.update(cells.columns[role].tobytes())
    rng = np.random.default_rng([predictor.seed, int.from_bytes(digest.digest())])
    for index, x, params in predictor.blocks(cells):
        if kind == "mean":
            x = likelihood.mean(x, params)
        elif kind == "observation":
            x = likelihood.decode(likelihood.sample(rng, x, params))
        out[:, index] = x.T
    return out.reshape(*predictor.shape, len(cells))


def encoded_values(predictor: Predictor, cells: Cells) -> tuple[Array, Array]:
    """Give the cells' y, with a harmless value where there is none, and which have one."""
    assert cells.values is not None
    present = ~np.isnan(cells.values)
    likelihood, places = predictor.problem.likelihood, np.flatnonzero(present)
    y = np.full(len(cells), likelihood.blank)
    y[places] = likelihood.encode(cells.values[places], lambda k: cells.describe(places[k]))
    return y, present


def log_predictive(predictor: Predictor, cells: Cells) -> Array:
    """Give ln of each value's density, averaged over the draws; NaN where there is no value."""
    y, present = encoded_values(predictor, cells)

    def work(index: Array, x: Array, params: Params) -> Array:
        return log_mean_exp(predictor.problem.likelihood.log_density(y[index, None], x, params))

    return np.where(present, predictor.apply(work, cells), np.nan)


def count_masses(predictor: Predictor, cells: Cells) -> int:
    """Count the cells' values that have a mass, and not a density."""
    y, likelihood = encoded_values(predictor, cells)[0], predictor.problem.likelihood
    blocks = predictor.take(slice(1)).blocks(cells)
    return sum(int(likelihood.has_mass(y[index], params).sum()) for index, _, params in blocks)


def log_mean_exp(values: Array) -> Array:
    """Average densities (cells, draws) by their logarithms, several times as fast as SciPy."""
    largest = values.max(axis=1)
    largest[~np.isfinite(largest)] = 0
    shifted = values - largest[:, None]
    with np.errstate(divide="ignore"):
        return largest + np.log(np.exp(shifted, out=shifted).mean(axis=1))


def total_log_likelihood(predictor: Predictor) -> Array:
    """Give the log-likelihood (chain, draw) of the training data."""
    problem, totals = predictor.problem, np.empty(predictor.size)
    for draw in range(predictor.size):
        state = predictor.draws.state(draw)
        x = problem.latent_at(state, problem.outcome.at)
        totals[draw] = problem.likelihood.total_log_density(problem.outcome, x, state)
    return totals.reshape(predictor.shape)


def pit_range(predictor: Predictor, cells: Cells, *, cold_noise: bool = True) -> Array:
    """Give the predictive `Likelihood.places` (2, cells) of the values; NaN where there is none."""
    likelihood, (y, present) = predictor.problem.likelihood, encoded_values(predictor, cells)

    def work(index: Array, x: Array, params: Params) -> list[Array]:
        return [each.mean(axis=1) for each in likelihood.places(y[index, None], x, params)]

    places = predictor.thinned(_PIT_DRAWS).apply(work, cells, 2, cold_noise=cold_noise)
    return np.where(present, places, np.nan)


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
    probs = np.r_[0.5, (1 - prob) / 2, (1 + prob) / 2, grid]
    seeds = cell_seeds(cells, predictor.seed)

    def work(index: Array, x: Array, params: Params) -> list[Array]:
        density = log_mean_exp(likelihood.log_density(y[index, None], x, params))
        found = likelihood.decode(likelihood.mixture(x, params, probs, seeds[index]).quantiles)
        # The CRPS is twice the mean pinball loss, which needs no moment of a heavy tail.
        excess = found[3:] - likelihood.decode(y[index])
        return [*found[:3], density, 2 * np.mean(((excess > 0) - grid[:, None]) * excess, axis=0)]

    out = predictor.apply(work, cells, 5, cold_noise=cold_noise, room=POINTS)
    out[4, np.flatnonzero(cells.columns.get("censored", ()))] = np.nan
    return dict(zip(("median", "lower", "upper", "log_predictive", "crps"), out, strict=True))
