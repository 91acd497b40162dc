"""Exact moves that change no cell, along directions that the data hold other updates back from."""

import math

from numpy.random import Generator

from imc_prob._compiled.jit import subroutine
from imc_prob._compiled.scales import HALF_T, log_scale_prior
from imc_prob._compiled.simd import load, splat, store, total
from imc_prob._gibbs.hyper import draw_indicators, scale_statistics
from imc_prob._gibbs.workspace import Coefficients, Rows

# In t, the log of a factor applied to one side's component: count t - cost exp(power t) for
# coefficients under a fixed scale, and the constant's square. Then the scales that move along,
# each as its log less that of its prior's scale, or NaN.
Terms = tuple[float, float, float, float, float, float]
_TRIES = 2


@subroutine
def _carries_scale(state: Coefficients, k: int) -> bool:
    return state.scale_prior[k] > 0.0 and not state.shares_scale


@subroutine
def _terms(rng: Generator, state: Coefficients, rows: Rows, k: int) -> Terms:
    count, cost, power, constant, slab, own = 0.0, 0.0, 2.0, 0.0, math.nan, math.nan
    if _carries_scale(state, k):
        slab = math.log(state.scale[k] / state.scale_prior[k])
    else:
        if state.prior.has_spike:
            draw_indicators(rng, state, k)
        count, cost, power = scale_statistics(state, k)
        cost /= state.scale[k] ** power
    if state.scale.size > state.rank:
        count += 1.0
        constant = 0.5 * (state.coef[state.n_features, k] / state.constant_sd[k]) ** 2
    if k >= rows.first_own:
        own = math.log(rows.own_sd[k] / rows.own_scale[k])
    return count, cost, power, constant, slab, own


@subroutine
def _log_density(terms: Terms, state: Coefficients, k: int, t: float) -> float:
    count, cost, power, constant, slab, own = terms
    value = count * t - cost * math.exp(power * t) - constant * math.exp(2.0 * t)
    for log_scale in (slab, own):
        if not math.isnan(log_scale):
            value += log_scale_prior(log_scale + t, HALF_T, 1.0)
    for g in range(state.group_sd.shape[0]):
        log_sd = math.log(state.group_sd[g, k])
        value += log_scale_prior(log_sd + t, HALF_T, state.group_scale[g, k])
    return value


@subroutine
def _multiply(state: Coefficients, rows: Rows, k: int, factor: float) -> None:
    for f in range(state.coef.shape[0]):
        state.coef[f, k] *= factor
    if _carries_scale(state, k):
        state.scale[k] *= factor
    rows.own_sd[k] *= factor
    for g in range(state.group_sd.shape[0]):
        state.group_sd[g, k] *= factor
    for t in range(rows.mean.shape[0]):
        store(rows.mean, (t, k), factor * load(rows.mean, (t, k)))
        store(rows.own, (t, k), factor * load(rows.own, (t, k)))


@subroutine
def rescale(rng: Generator, p: Coefficients, rows: Rows, q: Coefficients, cols: Rows) -> float:
    """Multiply each component of u by a factor and divide that of v by it (Metropolis).

    Gives the share of the proposals that were accepted.
    """
    accepted = 0
    for k in range(p.rank):
        left, right = _terms(rng, p, rows, k), _terms(rng, q, cols, k)
        step = 2.0 / math.sqrt(left[0] * left[2] + right[0] * right[2] + 2.0)
        t, density = 0.0, _log_density(left, p, k, 0.0) + _log_density(right, q, k, 0.0)
        for _ in range(_TRIES):
            proposal = t + step * rng.standard_normal()
            proposed = _log_density(left, p, k, proposal) + _log_density(right, q, k, -proposal)
            if proposed - density > -rng.standard_exponential():
                t, density, accepted = proposal, proposed, accepted + 1
        _multiply(p, rows, k, math.exp(t))
        _multiply(q, cols, k, math.exp(-t))
    return accepted / (_TRIES * p.rank)


@subroutine
def shift_constant(state: Coefficients, rows: Rows, k: int, shift: float) -> None:
    """Add to the constant feature's coefficient in component k."""
    state.coef[state.n_features, k] += shift
    for t in range(rows.mean.shape[0]):
        store(rows.mean, (t, k), load(rows.mean, (t, k)) + shift)


@subroutine
def translate(rng: Generator, p: Coefficients, rows: Rows, q: Coefficients, cols: Rows) -> None:
    """Add t to each component of u, through the constant feature, and take t v from beta (Gibbs).

    The second side must hold the intercept.
    """
    bias = p.rank
    for k in range(p.rank):
        precision = p.constant_sd[k] ** -2
        score = -p.coef[p.n_features, k] * precision
        for f in range(q.coef.shape[0]):
            precision += q.coef[f, k] ** 2 / q.variance[bias, f]
            score += q.coef[f, k] * q.coef[f, bias] / q.variance[bias, f]
        squares = products = splat(0.0)
        for t in range(cols.mean.shape[0]):
            squares += load(cols.own, (t, k)) * load(cols.own, (t, k))
            products += load(cols.own, (t, k)) * load(cols.own, (t, bias))
        precision += total(squares) / cols.own_sd[bias] ** 2
        score += total(products) / cols.own_sd[bias] ** 2
        shift = (score + rng.standard_normal() * math.sqrt(precision)) / precision
        shift_constant(p, rows, k, shift)
        for f in range(q.coef.shape[0]):
            q.coef[f, bias] -= shift * q.coef[f, k]
        for t in range(cols.mean.shape[0]):
            for part in (cols.mean, cols.own):
                store(part, (t, bias), load(part, (t, bias)) - shift * load(part, (t, k)))
