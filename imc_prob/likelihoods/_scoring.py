"""Compiled log-likelihoods with their slopes, and sums of logarithms, for the sampler's moves.

A log-likelihood is exact, up to terms without x. A slope only steers proposals, so it may be rough.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from imc_prob._compiled.callback import Callback
from imc_prob._compiled.elementary import exp, if_negative, log, log1p, rough_hazard, scaled_tail
from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._compiled.pinned import Pinned
from imc_prob._compiled.simd import LANES, load, magnitude, root_at_least, splat, store, total
from imc_prob._support.types import Array

MOST_COLUMNS = 3


class ScoredCells(Pinned):
    """Some consecutive observations. Every array but ``constant`` has a vector of padding."""

    columns: Array  # (MOST_COLUMNS, all observations)
    constant: Array  # (1,)
    x: Array
    out: Array


class Scorer(NamedTuple):
    """A likelihood's two functions, and what they read: numbers or arrays (m,), and a constant."""

    log_likelihood: Callback
    slope: Callback
    columns: tuple[Any, ...]
    constant: float = 0.0


def _batched(formula: Callable[..., Any]) -> Callback:
    """Apply a formula of x, the three columns and the constant to a batch, a vector at a time.

    The cache is keyed on this module's source, so a formula kept elsewhere could go stale.
    """
    subroutine(formula)

    def apply(batch: ScoredCells, first: int, count: int) -> None:
        columns = batch.columns
        for c in range(0, count, LANES):
            line = first + c
            a, b = load(columns, (0, line)), load(columns, (1, line))
            value = formula(load(batch.x, (c,)), a, b, load(columns, (2, line)), batch.constant[0])
            store(batch.out, (c,), value)

    apply.__qualname__ = formula.__name__
    return Callback(apply)


@_batched
def logit(x: Any, hits: Any, misses: Any, shift: Any, _: float) -> Any:
    t = x - shift
    linear = if_negative(t, hits, 0.0 - misses) * t
    return linear - (hits + misses) * log1p(exp(0.0 - magnitude(t)))


@_batched
def logit_slope(x: Any, hits: Any, misses: Any, shift: Any, _: float) -> Any:
    odds = exp(x - shift)
    chance = 1.0 / (1.0 + odds)
    return hits * chance - misses * (odds * chance)


@_batched
def poisson_log(x: Any, y: Any, log_y: Any, _: Any, __: float) -> Any:
    return y * (x - log_y) - (exp(x) - y)  # near 0 at its peak, so large counts keep their digits


@_batched
def poisson_log_slope(x: Any, y: Any, _: Any, __: Any, ___: float) -> Any:
    return y - exp(x)


@_batched
def poisson_identity(x: Any, y: Any, _: Any, __: Any, least: float) -> Any:
    rate = if_negative(x - least, least, x)
    return y * log(rate) - rate


@_batched
def poisson_identity_slope(x: Any, y: Any, _: Any, __: Any, least: float) -> Any:
    return if_negative(x - least, 0.0, y / x - 1.0)


# In the next four, rate is 1 / scale, and side is -1 or 1 on a censored line and 0 on an exact one.
@_batched
def normal(x: Any, y: Any, rate: Any, side: Any, _: float) -> Any:
    z = (x - y) * rate
    tail, exponent = scaled_tail(magnitude(z)), -0.5 * z * z
    mass = log(if_negative(side * z, tail, 1.0 - tail * exp(exponent)))
    return if_negative(side * side - 0.5, exponent, if_negative(side * z, mass + exponent, mass))


@_batched
def normal_slope(x: Any, y: Any, rate: Any, side: Any, _: float) -> Any:
    z = (x - y) * rate
    return rate * if_negative(side * side - 0.5, 0.0 - z, side * rough_hazard(side * z))


@_batched
def laplace(x: Any, y: Any, rate: Any, side: Any, _: float) -> Any:
    z = (x - y) * rate
    fit = 0.0 - magnitude(z)
    return if_negative(0.0 - side * z, log(2.0 - exp(fit)), fit)


@_batched
def laplace_slope(x: Any, y: Any, rate: Any, side: Any, _: float) -> Any:
    z = (x - y) * rate
    inside = side / (2.0 * exp(magnitude(z)) - 1.0)
    return rate * if_negative(0.0 - side * z, inside, if_negative(z, 1.0, -1.0))


# Here t = (y - x) rate has the density (r + t)^lean / r^power, where r = sqrt(1 + t^2).
@_batched
def skew_t(x: Any, y: Any, rate: Any, lean: Any, power: float) -> Any:
    t = (y - x) * rate
    arcsinh = log(root_at_least(1.0 + t * t, 1.0) + magnitude(t))
    return if_negative(t, 0.0 - lean, lean) * arcsinh - 0.5 * power * log1p(t * t)


@_batched
def skew_t_slope(x: Any, y: Any, rate: Any, lean: Any, power: float) -> Any:
    t = (y - x) * rate
    square = 1.0 + t * t
    return rate * (power * t - lean * root_at_least(square, 1.0)) / square


# A positive weight marks a normal term around y. Else y is a count, and it is minus 1 / dispersion.
@_batched
def normal_or_count(x: Any, y: Any, weight: Any, shift: Any, _: float) -> Any:
    t, size = x + shift + log(magnitude(weight) + 1e-300), 1.0 / weight
    wide = if_negative(t, y, size) * t - (y - size) * log1p(exp(0.0 - magnitude(t)))  # as `logit`
    count = if_negative(weight, wide, y * (x + shift) - exp(x + shift))
    return if_negative(0.0 - weight, -0.5 * weight * (x - y) * (x - y), count)


@_batched
def normal_or_count_slope(x: Any, y: Any, weight: Any, shift: Any, _: float) -> Any:
    rate = exp(x + shift)
    return if_negative(0.0 - weight, weight * (y - x), (y - rate) / (1.0 - weight * rate))


@subroutine
def _vector(values: Array, first: int, room: Array, filler: float) -> Any:
    if first + LANES <= values.size:
        return load(values, (first,))
    for lane in range(LANES):
        room[lane] = values[first + lane] if first + lane < values.size else filler
    return load(room, (0,))


@kernel
def sum_log1p(values: Array, factor: float, weights: Array, common: float) -> float:
    """Give the sum of ``(weights + common) ln(1 + factor values)``. ``weights`` may be empty."""
    room, out = np.empty(LANES), splat(0.0)
    for first in range(0, values.size, LANES):
        term = log1p(factor * _vector(values, first, room, 0.0))
        weight = _vector(weights, first, room, 0.0) + common if weights.size else splat(common)
        out += weight * term
    return total(out)


@kernel
def sum_normal_log_cdf(values: Array) -> float:
    room, out = np.empty(LANES), splat(0.0)
    for first in range(0, values.size, LANES):
        z = _vector(values, first, room, 40.0)
        tail, exponent = scaled_tail(magnitude(z)), -0.5 * z * z
        out += log(if_negative(z, tail, 1.0 - tail * exp(exponent))) + if_negative(z, exponent, 0.0)
        out += 0.0 * z  # this log would turn a NaN into a number
    return total(out)
