"""Elementary functions of vectors, good to about 1e-15. Numba's own take one number at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.polynomial import chebyshev
from scipy import special

from imc_prob._compiled.jit import subroutine
from imc_prob._compiled.simd import LANES, VECTOR, call_llvm, lanewise

_BITS = ir.VectorType(ir.IntType(64), LANES)
_MANTISSA, _BIAS = 52, 1023
_LARGEST_EXPONENT = 700.0
_ERFCX_CENTRE = 3.75  # of the map from (0, inf) to (-1, 1), by Shepherd and Laframboise (1981)
_HAZARD_REACH = 6.0


def _all(number: float) -> Any:
    return VECTOR([float(number)] * LANES)


def _bits(number: int) -> Any:
    return _BITS([number] * LANES)


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    """Sum the even and the odd powers apart, so that neither waits for the other."""
    square, parts = builder.fmul(x, x), []
    for half in (coefficients[1::2], coefficients[::2]):
        value = _all(half[-1])
        for coefficient in half[-2::-1]:
            value = call_llvm(builder, "fmuladd", value, square, _all(coefficient))
        parts.append(value)
    return call_llvm(builder, "fmuladd", parts[0], x, parts[1])


@lanewise
def if_negative(builder: Any, test: Any, then: Any, otherwise: Any) -> Any:
    """Choose in each lane. A NaN is not negative."""
    return builder.select(builder.fcmp_ordered("<", test, _all(0)), then, otherwise)


@lanewise
def exp(builder: Any, x: Any) -> Any:
    """Take ``exp(x)``, with x held between -700 and 700."""
    for test, limit in ((">", _all(_LARGEST_EXPONENT)), ("<", _all(-_LARGEST_EXPONENT))):
        x = builder.select(builder.fcmp_ordered(test, x, limit), limit, x)
    power = call_llvm(builder, "rint", builder.fmul(x, _all(1 / math.log(2))))
    rest = call_llvm(builder, "fmuladd", power, _all(-math.log(2)), x)
    # Added to 2^52, a whole number fills the lowest bits.
    low = builder.bitcast(builder.fadd(power, _all(2**_MANTISSA + _BIAS)), _BITS)
    scale = builder.bitcast(builder.shl(low, _bits(_MANTISSA)), VECTOR)
    series = _polynomial(builder, rest, [1 / math.factorial(k) for k in range(13)])
    return builder.fmul(series, scale)


def _log(builder: Any, x: Any) -> Any:
    """Take the logarithm of positive, finite numbers."""
    bits, root_half = builder.bitcast(x, _BITS), int(np.sqrt(0.5).view(np.int64))
    power = builder.ashr(builder.sub(bits, _bits(root_half)), _bits(_MANTISSA))
    near_one = builder.bitcast(builder.sub(bits, builder.shl(power, _bits(_MANTISSA))), VECTOR)
    ratio = builder.fdiv(builder.fsub(near_one, _all(1)), builder.fadd(near_one, _all(1)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / k for k in range(1, 21, 2)])
    power = builder.sitofp(builder.trunc(power, ir.VectorType(ir.IntType(32), LANES)), VECTOR)
    return call_llvm(builder, "fmuladd", power, _all(math.log(2)), builder.fmul(series, ratio))


log = lanewise(_log)


@lanewise
def log1p(builder: Any, x: Any) -> Any:
    """Take ``log(1 + x)``, and put back what the sum rounded away."""
    strict = ["nsz"]  # Numba lets any sum without flags of its own be reordered
    rounded = builder.fadd(x, _all(1), flags=strict)
    lost = builder.fsub(x, builder.fsub(rounded, _all(1), flags=strict), flags=strict)
    return builder.fadd(_log(builder, rounded), builder.fdiv(lost, rounded))


@lanewise
def _erfcx_series(builder: Any, mapped: Any) -> Any:
    def smooth(u: Any) -> Any:
        z = _ERFCX_CENTRE * (1 + u) / (1 - u)
        return (1 + 2 * z) * special.erfcx(z)

    series = chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, 21))
    return _polynomial(builder, mapped, series.tolist())


@subroutine
def scaled_tail(t: Any) -> Any:
    """Give ``Phi(-t) exp(t^2 / 2)`` for t from 0 to 1e150."""
    z = t * math.sqrt(0.5)
    near, far = z + _ERFCX_CENTRE, 2.0 + 4.0 * z
    inverse = 1.0 / (near * far)
    return _erfcx_series((z - _ERFCX_CENTRE) * far * inverse) * near * inverse


@lanewise
def _hazard_series(builder: Any, mapped: Any) -> Any:
    def root(u: Any) -> Any:
        return (2 / math.pi) ** 0.25 / np.sqrt(special.erfcx(-_HAZARD_REACH * u / math.sqrt(2)))

    series = chebyshev.cheb2poly(chebyshev.chebinterpolate(root, 13))
    return _polynomial(builder, mapped, series.tolist())


@subroutine
def rough_hazard(t: Any) -> Any:
    """Give ``phi(t) / Phi(t)`` to within 0.002 above -6, and 3% below."""
    low = if_negative(t + _HAZARD_REACH, -_HAZARD_REACH, t)
    held = if_negative(t - _HAZARD_REACH, low, _HAZARD_REACH)
    root = _hazard_series(held * (1.0 / _HAZARD_REACH))
    return root * root + (low - t)
