"""Update a noise scale that is a common value times a factor for each row and each column."""

import math
from typing import Any

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import kernel
from imc_prob._compiled.scales import (
    HALF_T,
    INVERSE_EXPONENTIAL,
    LOG_NORMAL,
    draw_scale,
    log_scale_prior,
    overrelax_scale,
)
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._base import Outcome


@kernel
def draw_common_scale(
    rng: Generator, scale: float, count: float, cost: float, power: float, prior: float
) -> float:
    return overrelax_scale(rng, scale, count, cost, power, INVERSE_EXPONENTIAL, prior)


@kernel
def _draw_log_scales(
    rng: Generator,
    log_scales: Array,
    sd: float,
    sd_prior: float,
    counts: Array,
    costs: Array,
    power: float,
) -> float:
    """Update each group's log scale in place, and return their new sd."""
    squares = 0.0
    for group in range(log_scales.size):
        scale = math.exp(log_scales[group])
        scale = draw_scale(rng, scale, float(counts[group]), costs[group], power, LOG_NORMAL, sd)
        log_scales[group] = math.log(scale)
        squares += log_scales[group] ** 2
    sd = draw_scale(rng, sd, float(log_scales.size), 0.5 * squares, 2.0, HALF_T, sd_prior)
    # Stretching the log scales with their sd mixes well where the draw above does not: near 0.
    for step in (1.0, 0.3, 0.1):
        stretch = math.exp(step * rng.standard_normal())
        gain = log_scale_prior(math.log(sd * stretch), HALF_T, sd_prior)
        gain -= log_scale_prior(math.log(sd), HALF_T, sd_prior)
        for group in range(log_scales.size):
            old, new = log_scales[group], stretch * log_scales[group]
            gain -= counts[group] * (new - old)
            gain -= costs[group] * (math.exp(-power * new) - math.exp(-power * old))
        if gain > -rng.standard_exponential():
            sd *= stretch
            for group in range(log_scales.size):
                log_scales[group] *= stretch
    return sd


@kernel
def _sum_by_group(
    cost: Array, own: Array, size: int, other: Array, factors: Array
) -> tuple[Array, Array]:
    counts, costs = np.zeros(size), np.zeros(size)
    for cell in range(cost.size):
        counts[own[cell]] += 1.0
        costs[own[cell]] += cost[cell] * factors[other[cell]]
    return counts, costs


def _factors(outcome: Outcome, params: Params, side: str, power: float) -> Array:
    size = outcome.shape[side == "col"]
    return np.exp(power * params.get(f"{side}_log_scale", np.zeros(size)))


def cell_factors(outcome: Outcome, params: Params) -> Array:
    """Give the factor (m,) on the common scale at each observation."""
    rows, cols = (_factors(outcome, params, side, 1.0) for side in ("row", "col"))
    return rows.take(outcome.at.rows) * cols.take(outcome.at.cols)


def update_factors(
    rng: Generator,
    outcome: Outcome,
    side: str,
    cost: Array,
    power: float,
    common: float,
    common_prior: float | None,
    params: dict[str, Any],
) -> tuple[float, float]:
    """Update one side's log factors and their sd in ``params``.

    Gives the common scale, which moves too if it has a prior, and the cost net of all factors.
    """
    key, other = f"{side}_log_scale", "col" if side == "row" else "row"
    index, log_scales = {"row": outcome.at.rows, "col": outcome.at.cols}, params[key].copy()
    factors = _factors(outcome, params, other, -power)
    counts, costs = _sum_by_group(cost, index[side], log_scales.size, index[other], factors)
    sd, sd_prior = float(params[f"{key}_sd"]), outcome.prior(f"{key}_sd")["sigma"]
    sd = _draw_log_scales(rng, log_scales, sd, sd_prior, counts, costs / common**power, power)
    if common_prior is not None:
        # The data cannot tell the common scale from the groups' mean log factor.
        shift = rng.normal(log_scales.mean(), sd / math.sqrt(log_scales.size))
        with np.errstate(over="ignore"):  # early on, sd can be huge; such a shift is rejected
            gain = common_prior / common * -np.expm1(-shift) - shift
        if gain > -rng.standard_exponential():
            common, log_scales = common * math.exp(shift), log_scales - shift
    params[key], params[f"{key}_sd"] = log_scales, sd
    return common, float(costs @ np.exp(-power * log_scales))
