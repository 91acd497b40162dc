"""The Laplace prior."""

from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.random import Generator

from imc_prob._support.checks import check_optional_positive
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

    def __post_init__(self) -> None:
        check_optional_positive("scale", self.scale)

    @property
    def fixed_scale(self) -> float | None:
        return self.scale

    def mean_square(self, n_features: float) -> float:
        return 2.0

    def draw(self, rng: Generator, normals: Array, hyper: Params) -> Array:
        return rng.laplace(size=normals.shape)

    def conditional(self, entries: Entries) -> Conditional:
        return Conditional(power=1.0)

    def pymc_matrix(self, build: Builder, entries: Entries, sd: Any) -> Any:
        import pymc as pm

        return build.entries(pm.Laplace.dist(0, sd, shape=build.shape))

    def penalty_degree(self) -> int:
        return 1
