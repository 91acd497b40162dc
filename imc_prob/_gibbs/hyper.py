"""Draw a side's prior scales, inclusion probabilities and mixing variances."""

import math

from numpy.random import Generator

from imc_prob._compiled.jit import subroutine
from imc_prob._compiled.scales import HALF_T, draw_scale
from imc_prob._compiled.variates import inverse_gaussian
from imc_prob._gibbs.workspace import Coefficients


@subroutine
def draw_indicators(rng: Generator, state: Coefficients, k: int) -> None:
    """Draw component k's indicators given its coefficients."""
    ratio, odds = state.prior.spike_ratio, state.inclusion[k] / (1.0 - state.inclusion[k])
    for f in range(state.n_features):
        if ratio == 0.0:
            state.included[k, f] = state.coef[f, k] != 0.0
        else:
            square = (state.coef[f, k] / (state.scale[k] * state.unit[k, f])) ** 2
            spike = math.exp(-0.5 * square * (ratio**-2 - 1.0)) / ratio
            state.included[k, f] = rng.random() * (odds + spike) < odds


@subroutine
def scale_statistics(state: Coefficients, k: int) -> tuple[float, float, float]:
    """Give the terms of component k's prior, ``scale**-count exp(-cost / scale**power)``."""
    power = state.prior.power if k < state.rank else 2.0
    count = cost = 0.0
    for f in range(state.n_features):
        size = abs(state.coef[f, k] / state.unit[k, f])
        if state.prior.has_spike and k < state.rank and not state.included[k, f]:
            if state.prior.spike_ratio == 0.0:
                continue
            size /= state.prior.spike_ratio
        count += 1.0
        cost += size if power == 1.0 else 0.5 * size * size
    return count, cost, power


@subroutine
def _draw_inclusion(rng: Generator, state: Coefficients, k: int) -> None:
    count = 0
    for f in range(state.n_features):
        count += state.included[k, f]
    inside = rng.standard_gamma(state.prior.inclusion_prior[0] + count)
    outside = rng.standard_gamma(state.prior.inclusion_prior[1] + state.n_features - count)
    state.inclusion[k] = min(max(inside / (inside + outside), 1e-300), 1.0 - 1e-16)


@subroutine
def update_prior(rng: Generator, state: Coefficients, sparse: bool, learn: bool) -> None:
    """Draw the hyperparameters (if ``learn``), then fill in ``variance`` and ``included``."""
    width, spiked = state.scale.size, state.prior.has_spike and sparse
    count = cost = 0.0
    for k in range(width):
        shares = state.shares_scale and k < state.rank
        if spiked and k < state.rank:
            draw_indicators(rng, state, k)
            if learn and state.prior.inclusion_prior[0] > 0.0:
                _draw_inclusion(rng, state, k)
        if learn and state.scale_prior[k] > 0.0:
            own_count, own_cost, power = scale_statistics(state, k)
            count, cost = count + own_count, cost + own_cost
            if not shares or k == state.rank - 1:
                prior = state.scale_prior[k]
                scale = draw_scale(rng, state.scale[k], count, cost, power, HALF_T, prior)
                for each in range(0 if shares else k, k + 1):
                    state.scale[each] = scale
                count = cost = 0.0
    for k in range(width):
        for f in range(state.n_features):
            scale = state.scale[k] * state.unit[k, f]
            state.variance[k, f] = scale * scale
            if state.prior.power == 1.0 and k < state.rank:
                state.variance[k, f] /= inverse_gaussian(rng, abs(state.coef[f, k]) / scale)
        if width > state.rank:
            state.variance[k, state.n_features] = state.constant_sd[k] ** 2
