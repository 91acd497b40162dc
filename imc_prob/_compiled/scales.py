"""The conditional draw of a scale parameter from its sufficient statistics."""

import math
from typing import Any

from numpy.random import Generator

from imc_prob._compiled.jit import kernel, subroutine

# Priors on a scale s, each with one parameter c.
HALF_T = 0  # s / c is half-t with HALF_T_DF degrees of freedom
INVERSE_EXPONENTIAL = 1  # c / s is a standard exponential
LOG_NORMAL = 2  # log(s) is normal with mean 0 and sd c

# The count, cost and power in a likelihood of ``s**-count * exp(-cost / s**power)``.
Terms = tuple[float, float, float]

HALF_T_DF = 4.0
_REACH = 8.0  # in log(s); from a start far out in a tail, the slice has almost no end
# Reflections keep the density about as it is, so plain draws must bring a stray chain back.
_REFLECTED_SHARE = 0.85
_BISECTIONS = 4


@subroutine
def log_scale_prior(log_scale: float, prior: int, parameter: float) -> float:
    """Give the prior log density of ``log(s)``, up to a constant."""
    if prior == HALF_T:
        ratio = math.exp(log_scale) / parameter
        return log_scale - 0.5 * (HALF_T_DF + 1.0) * math.log1p(ratio * ratio / HALF_T_DF)
    if prior == INVERSE_EXPONENTIAL:
        return -log_scale - parameter * math.exp(-log_scale)
    return -0.5 * (log_scale / parameter) ** 2


@subroutine
def _log_density(log_scale: float, terms: Terms, prior: int, parameter: float) -> float:
    count, cost, power = terms
    fit = cost * math.exp(-power * log_scale) if cost > 0.0 else 0.0
    return log_scale_prior(log_scale, prior, parameter) - count * log_scale - fit


@subroutine
def draw_scale(rng: Generator, scale: float, terms: Terms, prior: int, parameter: float) -> float:
    """Slice-sample a scale from its posterior.

    The steps out are limited, and shared between the ends at random (Neal 2003), which is exact.
    """
    (count, _, power), current, arguments = terms, math.log(scale), (terms, prior, parameter)
    level = _log_density(current, *arguments) - rng.standard_exponential()
    if not math.isfinite(level):
        return scale
    width = 3.0 / math.sqrt(power * count + 1.0)
    steps = int(_REACH / width) + 2
    below = steps * rng.random()
    down, up = int(below), steps - 1 - int(below)
    low = current - width * (below - down)
    high = low + width
    while down > 0 and _log_density(low, *arguments) > level:
        low, down = low - width, down - 1
    while up > 0 and _log_density(high, *arguments) > level:
        high, up = high + width, up - 1
    return math.exp(_shrink(rng, _log_density, arguments, current, level, low, high))


@subroutine
def slice_sample(rng: Generator, density: Any, arguments: Any, old: float, width: float) -> float:
    """Draw from a slice of ``density(x, *arguments)``, within a random bracket (Neal 2003)."""
    level = density(old, *arguments) - rng.standard_exponential()
    low = old - width * rng.random()
    return _shrink(rng, density, arguments, old, level, low, low + width)


@subroutine
def _shrink(
    rng: Generator, density: Any, arguments: Any, old: float, level: float, low: float, high: float
) -> float:
    while high - low > 1e-12:
        new = low + (high - low) * rng.random()
        if density(new, *arguments) >= level:
            return new
        low, high = (new, high) if new < old else (low, new)
    return old


@subroutine
def reflect(rng: Generator, density: Any, arguments: Any, old: float, width: float) -> float:
    """Go to the far side of a slice of ``density(x, *arguments)``, within a random bracket.

    This is overrelaxed slice sampling (Neal 2003, section 6), and reversible for any density.
    """
    level = density(old, *arguments) - rng.standard_exponential()
    low = old - width * rng.random()
    while width > 1e-9 and not density(low + 0.5 * width, *arguments) > level:
        width *= 0.5
        low += width * (old > low + width)
    left, right, step = low, low + width, width
    for _ in range(_BISECTIONS):
        step *= 0.5
        left += step * (density(left + step, *arguments) <= level)
        right -= step * (density(right - step, *arguments) <= level)
    new = left + right - old
    return new if low < new < low + width and density(new, *arguments) > level else old


@subroutine
def overrelax(rng: Generator, density: Any, arguments: Any, old: float, width: float) -> float:
    """Mostly `reflect`, and else `slice_sample`."""
    if rng.random() < _REFLECTED_SHARE:
        return reflect(rng, density, arguments, old, width)
    return slice_sample(rng, density, arguments, old, width)


@kernel
def draw_noise_scale(rng: Generator, scale: float, terms: Terms, beta: float) -> float:
    """Do `draw_scale` under InverseGamma(1, beta), but mostly lean to the far side, for speed."""
    if rng.random() > _REFLECTED_SHARE:
        return draw_scale(rng, scale, terms, INVERSE_EXPONENTIAL, beta)
    (count, _, power), arguments = terms, (terms, INVERSE_EXPONENTIAL, beta)
    width = min(30.0 / math.sqrt(power * count + 1.0), _REACH)
    return math.exp(reflect(rng, _log_density, arguments, math.log(scale), width))
