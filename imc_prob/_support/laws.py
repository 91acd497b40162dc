"""The prior of one variable, said once for prior draws, log densities and PyMC."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from imc_prob._support.types import Array, Params

# Keyed by the name of the PyMC distribution, and taking its arguments.
_DRAWS: dict[str, Callable[..., Array]] = {
    "Normal": lambda rng, size, mu, sigma: rng.normal(mu, sigma, size),
    "LogNormal": lambda rng, size, mu, sigma: rng.lognormal(mu, sigma, size),
    "InverseGamma": lambda rng, size, alpha, beta: beta / rng.standard_gamma(alpha, size),
    "HalfStudentT": lambda rng, size, nu, sigma: sigma * np.abs(rng.standard_t(nu, size)),
    "Pareto": lambda rng, size, alpha, m: m * (1 + rng.pareto(alpha, size)),
}


class Law(NamedTuple):
    """A PyMC distribution's name and arguments. A string among those names an earlier variable."""

    family: str
    arguments: dict[str, Any]
    unit: Any = None  # multiplies sigma, entry by entry

    @property
    def is_fixed(self) -> bool:
        """Whether it refers to no other variable."""
        return not any(isinstance(value, str) for value in self.arguments.values())

    def given(self, earlier: Params) -> dict[str, Any]:
        """Give the arguments, with the values (arrays or tensors) of earlier variables."""
        found = {key: earlier[a] if isinstance(a, str) else a for key, a in self.arguments.items()}
        return found if self.unit is None else found | {"sigma": found["sigma"] * self.unit}

    def draw(self, rng: Generator, earlier: Params, size: int | tuple[int, ...]) -> Array:
        return _DRAWS[self.family](rng, size, **self.given(earlier))

    def log_density(self, values: Array) -> Array:
        """Give the log density of each value, under a fixed law."""
        from scipy import stats

        densities: dict[str, Callable[..., Array]] = {
            "Normal": lambda mu, sigma: stats.norm.logpdf(values, mu, sigma),
            "LogNormal": lambda mu, sigma: stats.lognorm.logpdf(values, sigma, scale=np.exp(mu)),
            "InverseGamma": lambda alpha, beta: stats.invgamma.logpdf(values, alpha, scale=beta),
            "HalfStudentT": lambda nu, sigma: stats.t.logpdf(values, nu, scale=sigma) + np.log(2),
            "Pareto": lambda alpha, m: stats.pareto.logpdf(values, alpha, scale=m),
        }
        return densities[self.family](**self.given({}))
