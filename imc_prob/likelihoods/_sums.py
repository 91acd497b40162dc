"""Sums of logarithms over all observations, which samplers need many times in a sweep."""

from typing import Any

import numpy as np

from imc_prob._compiled.elementary import exp, if_negative, log, log1p, magnitude, scaled_tail
from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._compiled.simd import LANES, load, splat, total
from imc_prob._support.types import Array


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
        out += (
            (_vector(weights, first, room, 0.0) + common) * term if weights.size else common * term
        )
    return total(out)


@kernel
def sum_normal_log_cdf(values: Array) -> float:
    """Give the sum of ln Phi."""
    room, out = np.empty(LANES), splat(0.0)
    for first in range(0, values.size, LANES):
        z = _vector(values, first, room, 40.0)
        tail, exponent = scaled_tail(magnitude(z)), -0.5 * z * z
        out += log(if_negative(z, tail, 1.0 - tail * exp(exponent))) + if_negative(z, exponent, 0.0)
        out += 0.0 * z  # this log would turn a NaN into a number
    return total(out)
