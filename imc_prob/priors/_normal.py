"""The normal prior."""

from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.random import Generator

from imc_prob._support.checks import check_optional_positive
from imc_prob._support.types import Array, Params
from imc_prob.priors._base import Builder, Conditional, Entries, Prior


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
    is_sparse: ClassVar[bool] = False

    def __post_init__(self) -> None:
        check_optional_positive("sd", self.sd)

    @property
    def fixed_scale(self) -> float | None:
        return self.sd

    def mean_square(self, n_features: float) -> float:
        return 1.0

    def draw(self, rng: Generator, normals: Array, hyper: Params) -> Array:
        return normals

    def conditional(self, entries: Entries) -> Conditional:
        return Conditional()

    def pymc_matrix(self, build: Builder, entries: Entries, sd: Any) -> Any:
        import pymc as pm

        return build.entries(pm.Normal.dist(0, sd, shape=build.shape))

    def penalty_degree(self) -> int:
        return 2
