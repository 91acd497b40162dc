"""Compiled log-likelihoods and their slopes, for the sampler's moves on the true likelihood.

A log-likelihood is exact, up to terms without x. A slope only steers proposals, so it may be rough.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from imc_prob._compiled.callback import Callback
from imc_prob._compiled.elementary import (
    exp,
    if_negative,
    log,
    log1p,
    magnitude,
    rough_hazard,
    scaled_tail,
)
from imc_prob._compiled.jit import subroutine
from imc_prob._compiled.pinned import Pinned
from imc_prob._compiled.simd import LANES, load, root_at_least, store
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


def batched(formula: Callable[..., Any]) -> Callback:
    """Apply a formula of x, the three columns and the constant to a batch, a vector at a time."""
    subroutine(formula)

    def apply(batch: ScoredCells, first: int, count: int) -> None:
        columns = batch.columns
        for c in range(0, count, LANES):
            a, b = load(columns, (0, first + c)), load(columns, (1, first + c))
            value = formula(
                load(batch.x, (c,)), a, b, load(columns, (2, first + c)), batch.constant[0]
            )
            store(batch.out, (c,), value)

    apply.__qualname__ = formula.__name__
    return Callback(apply)


@batched
def logistic(x: Any, hits: Any, misses: Any, shift: Any, _: float) -> Any:
    t = x - shift
    linear = if_negative(t, hits, 0.0 - misses) * t
    return linear - (hits + misses) * log1p(exp(0.0 - magnitude(t)))


@batched
def logistic_slope(x: Any, hits: Any, misses: Any, shift: Any, _: float) -> Any:
    odds = exp(x - shift)
    chance = 1.0 / (1.0 + odds)
    return hits * chance - misses * (odds * chance)


@batched
def poisson_log(x: Any, y: Any, log_y: Any, _: Any, __: float) -> Any:
    return y * (x - log_y) - (exp(x) - y)  # near 0 at its peak, so large counts keep their digits


@batched
def poisson_log_slope(x: Any, y: Any, _: Any, __: Any, ___: float) -> Any:
    return y - exp(x)


@batched
def poisson_identity(x: Any, y: Any, _: Any, __: Any, least: float) -> Any:
    rate = if_negative(x - least, least, x)
    return y * log(rate) - rate


@batched
def poisson_identity_slope(x: Any, y: Any, _: Any, __: Any, least: float) -> Any:
    return if_negative(x - least, 0.0, y / x - 1.0)


# In the next four, rate is 1 / scale, and side is -1 or 1 on a censored line and 0 on an exact one.
@batched
def normal(x: Any, y: Any, rate: Any, side: Any, _: float) -> Any:
    z = (x - y) * rate
    tail, exponent = scaled_tail(magnitude(z)), -0.5 * z * z
    mass = log(if_negative(side * z, tail, 1.0 - tail * exp(exponent)))
    return if_negative(side * side - 0.5, exponent, if_negative(side * z, mass + exponent, mass))


@batched
def normal_slope(x: Any, y: Any, rate: Any, side: Any, _: float) -> Any:
    z = (x - y) * rate
    return rate * if_negative(side * side - 0.5, 0.0 - z, side * rough_hazard(side * z))


@batched
def laplace(x: Any, y: Any, rate: Any, side: Any, _: float) -> Any:
    z = (x - y) * rate
    fit = 0.0 - magnitude(z)
    return if_negative(0.0 - side * z, log(2.0 - exp(fit)), fit)


@batched
def laplace_slope(x: Any, y: Any, rate: Any, side: Any, _: float) -> Any:
    z = (x - y) * rate
    inside = side / (2.0 * exp(magnitude(z)) - 1.0)
    return rate * if_negative(0.0 - side * z, inside, if_negative(z, 1.0, -1.0))


# Here t = (y - x) rate has the density (r + t)^lean / r^power, where r = sqrt(1 + t^2).
@batched
def skew_t(x: Any, y: Any, rate: Any, lean: Any, power: float) -> Any:
    t = (y - x) * rate
    arcsinh = log(root_at_least(1.0 + t * t, 1.0) + magnitude(t))
    return if_negative(t, 0.0 - lean, lean) * arcsinh - 0.5 * power * log1p(t * t)


@batched
def skew_t_slope(x: Any, y: Any, rate: Any, lean: Any, power: float) -> Any:
    t = (y - x) * rate
    square = 1.0 + t * t
    return rate * (power * t - lean * root_at_least(square, 1.0)) / square


SKEW_T = skew_t, skew_t_slope
LOGISTIC, NORMAL, LAPLACE = (
    (logistic, logistic_slope),
    (normal, normal_slope),
    (laplace, laplace_slope),
)
POISSON_LOG = poisson_log, poisson_log_slope
POISSON_IDENTITY = poisson_identity, poisson_identity_slope
