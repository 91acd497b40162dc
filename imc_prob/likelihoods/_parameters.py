"""Learned noise parameters: their priors, and a slice sampler for the awkward ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from imc_prob._support.types import Array, Params

# Keyed by the name of the PyMC distribution, and taking its arguments.
_PRIOR_DRAWS: dict[str, Callable[..., Array]] = {
    "Normal": lambda rng, size, mu, sigma: rng.normal(mu, sigma, size),
    "LogNormal": lambda rng, size, mu, sigma: rng.lognormal(mu, sigma, size),
    "InverseGamma": lambda rng, size, alpha, beta: beta / rng.standard_gamma(alpha, size),
    "HalfStudentT": lambda rng, size, nu, sigma: sigma * np.abs(rng.standard_t(nu, size)),
    "Pareto": lambda rng, size, alpha, m: m * (1 + rng.pareto(alpha, size)),
}


@dataclass(frozen=True)
class NoiseParameter:
    """A learned parameter of a likelihood."""

    name: str
    family: str  # the prior, as the name of a PyMC distribution
    arguments: dict[str, float | str]  # a string names an earlier parameter
    start: Any  # a number, or a vector along `dim`
    dim: str | None = None  # "row" and "col" mean one value for each row or column

    def prior_arguments(self, params: Params) -> dict[str, Any]:
        """Give the prior's arguments, with earlier parameters filled in."""
        return {
            key: params[value] if isinstance(value, str) else value
            for key, value in self.arguments.items()
        }

    def draw_prior(self, rng: Generator, params: Params, size: int | None = None) -> Array:
        """Draw the whole parameter from its prior, or ``size`` values of one entry."""
        shape = size or np.shape(self.start)
        return _PRIOR_DRAWS[self.family](rng, shape, **self.prior_arguments(params))


def slice_sample(
    rng: Generator, log_density: Callable[[float], float], current: float, width: float
) -> float:
    """Take one step of Neal's slice sampler, by shrinking a bracket of the given width."""
    level = log_density(current) - rng.standard_exponential()
    low = current - width * rng.random()
    high = low + width
    while high - low > 1e-12:
        proposal = rng.uniform(low, high)
        if log_density(proposal) >= level:
            return proposal
        low, high = (proposal, high) if proposal < current else (low, proposal)
    return current
