"""The Laplace prior."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._support.types import Array, Params
from imc_prob.priors._base import Builder, Conditional, Entries, Prior


@dataclass(frozen=True)
class Laplace(Prior):
    """Each entry p has density ``exp(-|p| / scale) / (2 scale)``.

    Parameters
    ----------
    scale : float, optional
        If None, each component learns its own.
    """

    scale: float | None = None

    name: ClassVar[str] = "laplace"

    def mean_square(self, n_features: float) -> float:
        return 2.0

    def draw(self, rng: Generator, entries: Entries, normals: Array, hyper: Params) -> Array:
        return rng.laplace(size=normals.shape)

    def conditional(self, entries: Entries) -> Conditional:
        return Conditional(power=1.0)

    def pymc_matrix(self, build: Builder, entries: Entries, sd: Any) -> Any:
        import pymc as pm

        return build.entries(pm.Laplace.dist(0, sd, shape=build.shape))

    def log_density(self, standard: Array, hyper: Params) -> Array:
        return -np.abs(standard) - np.log(2)

    def divergence_of(self, entries: Entries, mean: Array, variance: Array, used: Array) -> Array:
        z = mean / np.sqrt(2 * variance)
        size = np.sqrt(2 * variance / np.pi) * np.exp(-(z**2)) + mean * special.erf(z)
        return np.sum(size + np.log(2) - np.log(2 * np.pi * np.e * variance) / 2, axis=0)

    def penalty_degree(self) -> int:
        return 1
