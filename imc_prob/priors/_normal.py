"""The normal prior."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from imc_prob._support.types import Array, Params
from imc_prob.priors._base import Builder, Conditional, Entries, Prior


def log_normal_density(standard: Array) -> Array:
    """Give the log density of the standard normal."""
    return -(standard**2 + np.log(2 * np.pi)) / 2


def from_standard_normal(mean: Array, variance: Array) -> Array:
    """Give KL(Normal(mean, variance) || Normal(0, 1))."""
    return (mean**2 + variance - 1 - np.log(variance)) / 2


@dataclass(frozen=True)
class Normal(Prior):
    """Each entry is ``Normal(0, sd)``.

    Parameters
    ----------
    sd : float, optional
        If None, each component learns its own.
    """

    sd: float | None = None

    name: ClassVar[str] = "normal"
    scale_name: ClassVar[str] = "sd"
    is_sparse: ClassVar[bool] = False

    def mean_square(self, n_features: float) -> float:
        return 1.0

    def draw(self, rng: Generator, entries: Entries, normals: Array, hyper: Params) -> Array:
        return normals

    def conditional(self, entries: Entries) -> Conditional:
        return Conditional()

    def pymc_matrix(self, build: Builder, entries: Entries, sd: Any) -> Any:
        import pymc as pm

        return build.entries(pm.Normal.dist(0, sd, shape=build.shape))

    def log_density(self, standard: Array, hyper: Params) -> Array:
        return log_normal_density(standard)

    def divergence_of(self, entries: Entries, mean: Array, variance: Array, used: Array) -> Array:
        return from_standard_normal(mean, variance).sum(axis=0)

    def penalty_degree(self) -> int:
        return 2
