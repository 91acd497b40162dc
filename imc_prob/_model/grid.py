"""The grid of candidates behind the error bound, and the penalties that its code prescribes."""

import math
from typing import Any

from imc_prob._support.checks import check_choice
from imc_prob.likelihoods._base import Likelihood
from imc_prob.likelihoods._protocols import BoundConstants, bounded

METHODS = ("paper", "direct")
LEAST_PRICE = 2 * math.log(2)  # nats for each bit of code, under any of the bounds
KRAFT_BITS = 3  # each factor's Kraft sum is at most e, and e**2 < 2**3


def grid_bits(
    *,
    shape: tuple[int, int],
    n_features: tuple[int, int],
    rank: int,
    a_max: float,
    b_max: float,
    q_max: float,
    x_max: float,
) -> int:
    """Give l: a non-zero of P takes one of 2**l evenly spaced levels in [-1, 1], and Q likewise."""
    reach = rank * n_features[0] * n_features[1] * a_max * b_max * q_max
    return max(1, math.ceil(math.log2(max(shape) * max(1.0, 8 * reach / x_max))))


def code_lengths(level_bits: int, *, n_features: tuple[int, int], rank: int) -> tuple[int, int]:
    """Give the bits that name the place and the level of one non-zero of P, and of Q."""
    first, second = (math.ceil(math.log2(count * rank)) + level_bits for count in n_features)
    return first, second


def least_prices(level_bits: int, *, n_features: tuple[int, int], rank: int) -> tuple[float, float]:
    """Give the least lambda_P and lambda_Q at which a bound holds on a grid."""
    first, second = code_lengths(level_bits, n_features=n_features, rank=rank)
    return LEAST_PRICE * first, LEAST_PRICE * second


def constants(likelihood: Likelihood, x_max: float) -> BoundConstants:
    """Give the likelihood's constants, infinite where they are beyond floating point."""
    try:
        return bounded(likelihood).bound_constants(x_max)
    except OverflowError:
        return BoundConstants(math.inf, 0.0, math.inf)


def price_of_a_bit(c_d: float, method: str) -> float:
    """Give xi, the least penalty for each bit of code at which a method's bound holds."""
    check_choice("method", method, METHODS)
    return LEAST_PRICE * (1 + 2 * c_d / 3 if method == "paper" else 1)


def prescribed_penalties(
    likelihood: Likelihood, *, method: str, level_bits: int | None = None, **sizes: Any
) -> tuple[float, float]:
    """Give (lambda_P, lambda_Q), the prices of a non-zero, for the ``sizes`` of `grid_bits`."""
    xi = price_of_a_bit(constants(likelihood, sizes["x_max"]).c_d, method)
    level_bits = level_bits or grid_bits(**sizes)
    bits_p, bits_q = code_lengths(level_bits, n_features=sizes["n_features"], rank=sizes["rank"])
    return xi * bits_p, xi * bits_q
