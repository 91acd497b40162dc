"""Exact random variates that NumPy lacks."""

import math

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import subroutine


@subroutine
def inverse_gaussian(rng: Generator, inverse_mean: float) -> float:
    """Draw from the inverse Gaussian law of shape 1; stable as the mean grows without limit."""
    return inverse_gaussian_from(rng.standard_normal(), rng.random(), inverse_mean)


@subroutine
def inverse_gaussian_from(normal: float, uniform: float, inverse_mean: float) -> float:
    """Do the same from given variates, without a branch, so that a loop over it vectorises."""
    half_square = 0.5 * normal * normal + 1e-300
    inverse_root = (
        inverse_mean + half_square + math.sqrt(half_square * (half_square + 2.0 * inverse_mean))
    )
    smaller = uniform * (inverse_root + inverse_mean) <= inverse_root
    return (1.0 if smaller else inverse_root) / (inverse_root if smaller else inverse_mean**2)


@subroutine
def normal_above(rng: Generator, low: float) -> float:
    """Draw a standard normal given that it exceeds ``low``."""
    if not low > 0.6:
        while True:
            value = rng.standard_normal()
            if low >= 0.0:
                value = abs(value)
            if not value < low:
                return value
    rate = 0.5 * (low + math.sqrt(low * low + 4.0))
    while True:
        value = low + rng.standard_exponential() / rate
        if not 2.0 * rng.standard_exponential() < (value - rate) ** 2:
            return value


@subroutine
def normal_between(rng: Generator, low: float, high: float) -> float:
    """Draw a standard normal given that it lies in ``[low, high]``; one end may be infinite."""
    sign = 1.0
    if abs(low) > abs(high):
        sign, low, high = -1.0, -high, -low
    peak = max(low, 0.0)
    narrow = high * high - peak * peak < 2.5
    while True:
        if narrow:
            value = low + (high - low) * rng.random()
            if 2.0 * rng.standard_exponential() >= value * value - peak * peak:
                return sign * value
        else:
            value = normal_above(rng, low)
            if not value > high:
                return sign * value


# Devroye's sampler joins an inverse Gaussian and an exponential envelope at this point.
_JOIN = 0.64
_TILT_STEP = 0.125


def _exponential_share(tilt: float) -> float:
    rate = math.pi**2 / 8 + tilt**2 / 2
    right = math.pi / (2 * rate) * math.exp(-rate * _JOIN)
    left = sum(
        math.exp(-side * tilt) * math.erfc((1 - side * _JOIN * tilt) / math.sqrt(2 * _JOIN))
        for side in (1, -1)
    )
    return right / (left + right)


# Past the table's end the share is far below the resolution of a uniform draw.
_EXPONENTIAL_SHARE = np.array([_exponential_share(_TILT_STEP * step) for step in range(128)])


@subroutine
def _left_envelope(rng: Generator, tilt: float) -> float:
    while True:
        if tilt * _JOIN > 1.0:
            value = inverse_gaussian(rng, tilt)
            if value < _JOIN:
                return value
        else:
            tail = rng.standard_exponential()
            value = _JOIN / (1.0 + _JOIN * tail) ** 2
            if 2.0 * rng.standard_exponential() >= tail * tail * _JOIN + tilt * tilt * value:
                return value


@subroutine
def polya_gamma(rng: Generator, x: float) -> float:
    """Draw from PG(1, x) by Devroye's alternating series (Polson, Scott and Windle, 2013).

    The envelope is that of the next lower tabulated tilt, and the rest of the tilt joins the
    acceptance test, so a typical draw needs no special function.
    """
    tilt = 0.5 * abs(x)
    if not tilt < math.inf:
        return math.nan
    base, share = tilt, 0.0
    if tilt < _TILT_STEP * _EXPONENTIAL_SHARE.size:
        step = int(tilt / _TILT_STEP)
        base, share = step * _TILT_STEP, _EXPONENTIAL_SHARE[step]
    while True:
        if rng.random() < share:
            value = _JOIN + rng.standard_exponential() / (math.pi**2 / 8 + 0.5 * base * base)
        else:
            value = _left_envelope(rng, base)
        excess = 0.5 * (tilt - base) * (tilt + base) * value
        uniform = rng.random()
        if uniform < 0.994 * (1.0 - excess):  # the series never falls below 0.994
            return 0.25 * value
        decay = 2.0 / value if value <= _JOIN else 0.5 * math.pi**2 * value
        # The first omitted term is below 1e-15.
        series = 1.0 - 3.0 * math.exp(-2.0 * decay) + 5.0 * math.exp(-6.0 * decay)
        if uniform < math.exp(-excess) * series:
            return 0.25 * value
