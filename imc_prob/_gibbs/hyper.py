"""Draw a side's prior scales, inclusion probabilities and mixing variances."""

import math

from numpy.random import Generator

from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._compiled.scales import HALF_T, HALF_T_DF, Terms, draw_scale, slice_sample
from imc_prob._compiled.variates import inverse_gaussian
from imc_prob._gibbs.workspace import Coefficients, SideWorkspace
from imc_prob._support.types import Array

_BRACKET = 4.0  # of a slice, in a logarithm or a logit
_NORMAL_DF = 1e12  # a t that is normal, but for rounding


@subroutine
def draw_indicators(rng: Generator, state: Coefficients, k: int) -> None:
    """Draw component k's indicators given its coefficients."""
    ratio = state.prior.spike_ratio
    for f in range(state.n_features):
        if ratio == 0.0:
            state.included[k, f] = state.coef[f, k] != 0.0
        else:
            square = (state.coef[f, k] / (state.scale[k] * state.unit[k, f])) ** 2
            spike = math.exp(-0.5 * square * (ratio**-2 - 1.0)) / ratio
            odds = math.exp(state.log_odds[k, f])
            state.included[k, f] = rng.random() * (odds + spike) < odds


@subroutine
def scale_statistics(state: Coefficients, k: int) -> Terms:
    """Give those of component k's prior, as a function of its scale."""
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
def _beta(rng: Generator, a: float, b: float) -> float:
    """Draw from a Beta law, through logarithms: a gamma of small shape would underflow."""
    inside = math.log(rng.standard_gamma(a + 1.0)) - rng.standard_exponential() / a
    outside = math.log(rng.standard_gamma(b + 1.0)) - rng.standard_exponential() / b
    return min(max(1.0 / (1.0 + math.exp(outside - inside)), 1e-300), 1.0 - 1e-16)


@subroutine
def _density_log_density(logit: float, state: Coefficients, features_in: Array) -> float:
    """Give that of the density's logit, with the features' inclusions integrated out."""
    density, rest = 1.0 / (1.0 + math.exp(-logit)), 1.0 / (1.0 + math.exp(logit))
    (alpha, beta), size = state.prior.inclusion_prior, state.prior.concentration
    total, inside, outside = alpha * math.log(density) + beta * math.log(rest), 0.0, 0.0
    for count in range(1, state.rank + 1):
        inside += math.log(size * density + (count - 1))
        outside += math.log(size * rest + (count - 1))
        total += features_in[count] * inside + features_in[state.rank - count] * outside
    return total


@subroutine
def _components_using(state: Coefficients, f: int) -> int:
    count = 0
    for k in range(state.rank):
        count += state.included[k, f]
    return count


@subroutine
def _draw_component_inclusion(rng: Generator, state: Coefficients, k: int) -> None:
    (alpha, beta), count = state.prior.inclusion_prior, 0
    for f in range(state.n_features):
        count += state.included[k, f]
    inside = rng.standard_gamma(alpha + count)
    outside = rng.standard_gamma(beta + state.n_features - count)
    state.inclusion[0, k] = min(max(inside / (inside + outside), 1e-300), 1.0 - 1e-16)


@subroutine
def _draw_inclusion(rng: Generator, state: Coefficients) -> None:
    """Draw the density, and then each feature's inclusion probability."""
    size, features_in = state.prior.concentration, state.tally
    for count in range(state.rank + 1):
        features_in[count] = 0.0
    for f in range(state.n_features):
        features_in[_components_using(state, f)] += 1.0
    logit = math.log(state.density[0]) - math.log1p(-state.density[0])
    logit = slice_sample(rng, _density_log_density, (state, features_in), logit, _BRACKET)
    state.density[0] = density = 1.0 / (1.0 + math.exp(-logit))
    for f in range(state.n_features):
        count = _components_using(state, f)
        rest = size * (1.0 - density) + (state.rank - count)
        state.inclusion[f, 0] = _beta(rng, size * density + count, rest)


@subroutine
def _fill_log_odds(state: Coefficients) -> None:
    by_feature = state.prior.concentration > 0.0
    for place in range(state.inclusion.size):
        chance = state.inclusion[place, 0] if by_feature else state.inclusion[0, place]
        log_odds = math.log(chance) - math.log1p(-chance)
        for other in range(state.rank if by_feature else state.n_features):
            k, f = (other, place) if by_feature else (place, other)
            state.log_odds[k, f] = log_odds


@subroutine
def _pool_log_density(
    log_pool: float, values: Array, df: float, prior: float, prior_df: float
) -> float:
    """Give that of a log scale with a half-t prior, given values that are t of ``df`` around 0."""
    pool = math.exp(log_pool)
    total = log_pool - 0.5 * (prior_df + 1.0) * math.log1p((pool / prior) ** 2 / prior_df)
    for value in values:
        total -= log_pool + 0.5 * (df + 1.0) * math.log1p((value / pool) ** 2 / df)
    return total


@kernel
def update_pools(rng: Generator, halves: tuple[SideWorkspace, SideWorkspace], learn: bool) -> None:
    """Draw the scales that components share (if ``learn``), and hand the kernels their priors."""
    for half in halves:
        state, rank = half.coefficients, half.coefficients.rank
        if state.prior.has_spike:
            _fill_log_odds(state)
        for place, pool in enumerate(state.pools):
            if state.pool_prior[place] == 0.0:
                continue
            if place == 0:
                values, scales, df = state.coef[state.n_features], state.constant_sd, _NORMAL_DF
            elif place == 1:
                values, scales, df = half.rows.own_sd, half.rows.own_scale, HALF_T_DF
            else:
                values, scales = state.group_sd[place - 2], state.group_scale[place - 2]
                df = HALF_T_DF
            if learn:
                arguments = values[:rank], df, state.pool_prior[place], state.pool_df
                new = slice_sample(rng, _pool_log_density, arguments, math.log(pool), _BRACKET)
                state.pools[place] = math.exp(new)
            for k in range(rank):
                scales[k] = state.pools[place]


@subroutine
def update_prior(rng: Generator, state: Coefficients, sparse: bool, learn: bool) -> None:
    """Draw the hyperparameters (if ``learn``), then fill in ``variance`` and ``included``."""
    width, spiked = state.scale.size, state.prior.has_spike and sparse
    learns_inclusion = spiked and learn and state.prior.inclusion_prior[0] > 0.0
    for k in range(state.rank if spiked else 0):
        draw_indicators(rng, state, k)
        if learns_inclusion and state.prior.concentration == 0.0:
            _draw_component_inclusion(rng, state, k)
    if learns_inclusion:
        if state.prior.concentration > 0.0:
            _draw_inclusion(rng, state)
        _fill_log_odds(state)
    count = cost = 0.0
    for k in range(width):
        shares = state.shares_scale and k < state.rank
        if learn and state.scale_prior[k] > 0.0:
            own_count, own_cost, power = scale_statistics(state, k)
            count, cost = count + own_count, cost + own_cost
            if not shares or k == state.rank - 1:
                prior = state.scale_prior[k]
                scale = draw_scale(rng, state.scale[k], (count, cost, power), HALF_T, prior)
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
