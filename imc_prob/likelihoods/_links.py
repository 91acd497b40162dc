"""Links, and the normal and logistic distribution functions for draws (cells, draws).

SciPy's take one number at a time. These agree with them to 1e-12 of the value, in both tails.
Arrays of fewer axes, such as an engine's, go to SciPy, so that a fit compiles nothing here.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from imc_prob._compiled.jit import kernel
from imc_prob._support.types import Array

_KNEE, _DEGREE = 4.0, 19  # the tail is exp(-z^2 / 2) t p(2 t - 1), where t = knee / (knee + z)
_LEAST_MASS = 1e-200


class Link(NamedTuple):
    """How a likelihood's mean follows from x."""

    # The mean is x under "identity", x plus a term without x under "shifted", and a multiple of
    # exp(x) under "log".
    name: str
    to_x: Callable[[Array], Array] | None = None  # from the mean, if that has a closed form
    floor: float | None = None  # below this x, the law no longer changes
    noise_variance: float | None = None  # of the noise on x, if the value says where it fell


IDENTITY, LOG = Link("identity", np.asarray), Link("log", np.log)
LOGIT = Link("logit", special.logit, noise_variance=np.pi**2 / 3)
PROBIT = Link("probit", special.ndtri, noise_variance=1.0)


def logistic(x: Array) -> Array:
    if np.ndim(x) < 2:
        return special.expit(x)
    with np.errstate(over="ignore"):
        out = np.exp(-x)
    out += 1
    return np.reciprocal(out, out=out)


def normal_cdf(z: Array) -> Array:
    if np.ndim(z) < 2:
        return special.ndtr(z)
    z = np.ascontiguousarray(z, dtype=float)
    with np.errstate(over="ignore"):
        out = z * z
    out *= -0.5
    _finish_cdf(z.ravel(), _polynomial(), np.exp(out, out=out).ravel())
    return out


def normal_log_cdf(z: Array) -> Array:
    if np.ndim(z) < 2:
        return special.log_ndtr(z)
    tail = normal_cdf(-np.abs(z))
    out = np.where(z < 0, np.log(np.maximum(tail, _LEAST_MASS)), np.log1p(-tail))
    if (far := tail < _LEAST_MASS).any():
        out[far] = special.log_ndtr(z[far])
    return out


def normal_log_mass(low: Array, high: Array) -> Array:
    """Give ln(Phi(high) - Phi(low)), accurately in both tails."""
    near, far = np.minimum(high, -low), np.minimum(low, -high)
    if np.ndim(near) < 2:
        upper = special.log_ndtr(near)
        with np.errstate(divide="ignore"):
            return upper + np.log(-np.expm1(special.log_ndtr(far) - upper))
    mass = normal_cdf(near) - normal_cdf(far)
    out = np.log(np.maximum(mass, _LEAST_MASS))
    if (rare := mass < _LEAST_MASS).any():
        out[rare] = normal_log_mass(far[rare], near[rare])
    return out


@cache
def _polynomial() -> tuple[float, ...]:
    def exact(s: Any) -> Any:
        t = (s + 1) / 2
        return special.erfcx(_KNEE * (1 / t - 1) / np.sqrt(2)) / (2 * t)

    return tuple(chebyshev.cheb2poly(chebyshev.chebinterpolate(exact, _DEGREE))[::-1].tolist())


@kernel
def _finish_cdf(z: Array, polynomial: tuple[float, ...], bell: Array) -> None:
    """Turn ``exp(-z^2 / 2)`` into Phi(z), in place."""
    for k in range(z.size):
        t = _KNEE / (_KNEE + abs(z[k]))
        s, odd, even = 2 * t - 1, 0.0, 0.0
        square = s * s
        for power in range(0, _DEGREE, 2):
            odd, even = odd * square + polynomial[power], even * square + polynomial[power + 1]
        tail = bell[k] * t * (odd * s + even)
        bell[k] = tail if z[k] < 0 else 1 - tail
