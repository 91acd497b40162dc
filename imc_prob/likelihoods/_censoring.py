"""What censored lines need: noise beyond a bound, typical sizes, and a PyMC distribution.

A censored line's *margin* is ``side * (x - limit) / scale``. The noise is symmetric, so the line's
likelihood is the standard noise's distribution function at the margin, whichever the side.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._compiled.jit import kernel
from imc_prob._compiled.variates import normal_above
from imc_prob._support.types import Array

_SIZING_LINES, _SIZING_STEPS = 5000, 200
_FARTHEST = 1e100  # squares stay finite


@kernel
def normals_above(rng: Generator, bounds: Array) -> Array:
    """Draw standard normals given that each exceeds its bound."""
    out = np.empty(bounds.size)
    for k in range(bounds.size):
        out[k] = normal_above(rng, bounds[k])
    return out


@kernel
def student_ts_above(rng: Generator, bounds: Array, nu: float) -> Array:
    """Draw standard Student-t variables given that each exceeds its bound."""
    out = np.empty(bounds.size)
    for k in range(bounds.size):
        low = bounds[k]
        while True:
            if not low > 0.5:
                value = rng.standard_normal() / math.sqrt(2 * rng.standard_gamma(nu / 2) / nu)
                value = abs(value) if low >= 0 else value
                if not value < low:
                    break
            else:
                # The proposal's tail is (nu + t^2)^(-nu / 2). The odds of acceptance peak at low.
                growth = math.expm1(2 * rng.standard_exponential() / nu)
                value = math.sqrt(low * low + (nu + low * low) * growth)
                if not rng.random() ** 2 * (1 + nu / low**2) > 1 + nu / value**2:
                    break
        out[k] = min(max(value, -_FARTHEST), _FARTHEST)
    return out


def normal_moments(values: Array, sides: Array) -> tuple[float, float]:
    """Fit one normal law to censored values by EM, and give its mean and sd.

    The steps are few enough that values which all lie beyond their limits give a finite answer.
    """
    some = slice(None, None, 1 + values.size // _SIZING_LINES)
    mean, sd = float(values.mean()), float(values.std())
    values, sides = values[some], sides[some]
    if sides.all() or not values.std() > 1e-12 * abs(mean):
        return mean, sd
    for _ in range(_SIZING_STEPS):
        margin = sides * (mean - values) / sd
        hazard = math.sqrt(2 / math.pi) / special.erfcx(-margin / math.sqrt(2))
        expected = np.where(sides, mean + sides * sd * hazard, values)
        variance = np.where(sides, sd**2 * np.maximum(1 - hazard * (hazard + margin), 0), 0)
        mean, sd = float(expected.mean()), math.sqrt(expected.var() + variance.mean())
    return mean, sd


def censored_family(
    family: Any, arguments: dict[str, Any], sides: Array, log_tail: Callable[..., Any]
) -> Callable[..., Any]:
    """Wrap a PyMC distribution so that censored lines have ``log_tail(lines, y, arguments)``.

    ``pm.Censored`` would take a right tail as 1 - cdf, which rounds to 0, and would clip its
    predictions on the censored lines only. Here they are true values on all.
    """
    import pymc as pm
    import pytensor.tensor as pt

    lines, names = np.flatnonzero(sides), list(arguments)

    def dist(*values: Any) -> Any:
        return family.dist(**dict(zip(names, values[:-1], strict=True)), size=values[-1])

    def logp(y: Any, *values: Any) -> Any:
        named = dict(zip(names, values, strict=True))
        exact = pm.logp(family.dist(**named), y)
        return pt.set_subtensor(exact[lines], log_tail(lines, y, named))

    def register(name: str, **options: Any) -> Any:
        values = [pt.as_tensor(arguments[each]) for each in names]
        return pm.CustomDist(name, *values, dist=dist, logp=logp, class_name="Censored", **options)

    return register
