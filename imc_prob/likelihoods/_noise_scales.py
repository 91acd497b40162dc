"""A noise parameter that is a common value times a factor for each row and each column."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import kernel
from imc_prob._compiled.scales import HALF_T, HALF_T_DF, LOG_NORMAL, draw_scale, log_scale_prior
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Pair, Params, State
from imc_prob.likelihoods._base import NoiseParameter, Outcome

SIDES = {None: (), "row": ("row",), "col": ("col",), "both": ("row", "col")}
_FARTHEST_SHIFT = 100.0  # early on, the factors' sd can be huge
_LogPrior = Callable[[float], float]  # the log density of the common value's logarithm


def pooled_by_id(outcome: Outcome, by: str | None, what: str, size: float) -> list[NoiseParameter]:
    """Give each id of some sides a normal ``{side}_{what}``, whose sd is half-t of a given size."""
    learned, sd_law = [], Law("HalfStudentT", {"nu": HALF_T_DF, "sigma": size})
    for side in SIDES[by]:
        name, start = f"{side}_{what}", np.zeros(outcome.shape[side == "col"])
        law = Law("Normal", {"mu": 0, "sigma": f"{name}_sd"})
        learned.append(NoiseParameter(f"{name}_sd", sd_law, size))
        learned.append(NoiseParameter(name, law, start, side))
    return learned


def with_factors(common: Any, scale_by: str | None, params: Params, exp: Any = np.exp) -> Any:
    """Multiply a common value by the factors of some cells."""
    logs = [params[f"{side}_log_scale"] for side in SIDES[scale_by]]
    return common * exp(sum(logs[1:], logs[0])) if logs else common


@kernel
def _draw_log_scales(
    rng: Generator, log_scales: Array, sd: float, sd_prior: float, sums: Pair, power: float
) -> float:
    """Update each group's log scale in place, given its count and cost, and return their new sd."""
    (counts, costs), squares = sums, 0.0
    for group in range(log_scales.size):
        scale = math.exp(log_scales[group])
        scale = draw_scale(rng, scale, (counts[group], costs[group], power), LOG_NORMAL, sd)
        log_scales[group] = math.log(scale)
        squares += log_scales[group] ** 2
    sd = draw_scale(rng, sd, (float(log_scales.size), 0.5 * squares, 2.0), HALF_T, sd_prior)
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
def _sum_by_group(cost: Array, own: Array, size: int, other: Array, factors: Array) -> Pair:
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
    params: State,
) -> tuple[float, float]:
    """Update one side's log factors and their sd in ``params``.

    Gives the common scale, which moves too if it has a prior, and the cost net of all factors.
    """
    key, other = f"{side}_log_scale", "col" if side == "row" else "row"
    index, log_scales = {"row": outcome.at.rows, "col": outcome.at.cols}, params[key].copy()
    factors = _factors(outcome, params, other, -power)
    counts, costs = _sum_by_group(cost, index[side], log_scales.size, index[other], factors)
    sd, sd_prior = float(params[f"{key}_sd"]), outcome.prior(f"{key}_sd")["sigma"]
    sd = _draw_log_scales(rng, log_scales, sd, sd_prior, (counts, costs / common**power), power)
    params[key], params[f"{key}_sd"] = log_scales, sd
    if common_prior is not None:
        common = _recentre(rng, key, common, scale_prior(common_prior), params)
    return common, float(costs @ np.exp(-power * params[key]))


def scale_prior(beta: float) -> _LogPrior:
    """Give the log density of the logarithm of an InverseGamma(1, beta) scale."""
    return lambda log: -log - beta * math.exp(-log)


def _recentre(rng: Generator, key: str, common: float, prior: _LogPrior, params: State) -> float:
    """Trade the common value against the factors, which the data cannot tell from it."""
    logs, old = params[key], math.log(common)
    shift = rng.normal(logs.mean(), params[f"{key}_sd"] / math.sqrt(logs.size))
    level = prior(old) - rng.standard_exponential()
    if abs(shift) < _FARTHEST_SHIFT and prior(old + shift) > level:
        common, params[key] = common * math.exp(shift), logs - shift
    return common


def step_factors(
    rng: Generator,
    outcome: Outcome,
    name: str,
    common_prior: _LogPrior | None,
    fit: Callable[[Params], Array],
    information: float,
    params: State,
) -> None:
    """Update the factors on the parameter ``name``, and their sds, by Metropolis steps.

    ``fit`` gives each observation's log-likelihood, which has about so much ``information`` on a
    log factor. Given x, the ids of one side are independent, so all take their steps at once.
    """
    for each in outcome.by_id:
        key, ids = each.name, outcome.ids[each.dim == "col"]
        logs, sd = params[key], float(params[f"{key}_sd"])
        now = fit(params)
        steps = 2.4 / np.sqrt(information * np.bincount(ids, minlength=logs.size) + sd**-2)
        new = logs + steps * rng.standard_normal(logs.size)
        gains = np.bincount(ids, fit(params | {key: new}) - now, logs.size)
        taken = gains + (logs**2 - new**2) / (2 * sd**2) > -rng.standard_exponential(logs.size)
        logs, prior = np.where(taken, new, logs), outcome.prior(f"{key}_sd")["sigma"]
        sd = draw_scale(rng, sd, (logs.size, logs @ logs / 2, 2.0), HALF_T, prior)
        # As in `_draw_log_scales`, a stretch mixes well where sd is near 0.
        stretch = math.exp(10 ** -rng.random() * rng.standard_normal())
        gain = fit(params | {key: stretch * logs}).sum() - now.sum() - gains[taken].sum()
        gain += log_scale_prior(math.log(sd * stretch), HALF_T, prior)
        if gain > log_scale_prior(math.log(sd), HALF_T, prior) - rng.standard_exponential():
            logs, sd = stretch * logs, stretch * sd
        params[key], params[f"{key}_sd"] = logs, sd
        if common_prior is not None:
            params[name] = _recentre(rng, key, params[name], common_prior, params)
