"""The regularised horseshoe prior (Piironen and Vehtari, 2017)."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._compiled.scales import slice_sample
from imc_prob._support.checks import check_optional_positive
from imc_prob._support.types import Array, Params
from imc_prob.priors._base import Builder, Conditional, Entries, Hyperparameter, Prior

_BRACKET = 6.0  # of the slice sampler, in the log of a scale
_PRODUCT, _GLOBAL_GIVEN_PRODUCTS, _GLOBAL_GIVEN_LOCALS = range(3)
_Given = tuple[int, Array, Array, float]  # one of those, squares, the others, and the prior's scale


@dataclass(frozen=True)
class Horseshoe(Prior):
    """The regularised horseshoe: most entries are nearly zero, and the rest are normal.

    Entry (f, k) is ``Normal(0, slab_sd w / sqrt(1 + w**2))`` with ``w = global[k] local[f, k]``.
    Both factors are half-Cauchy: the local one of scale 1, and the global one of ``global_scale``.
    No entry is exactly zero, so there are no inclusion probabilities, and `IMC.fit_map` refuses it.

    Parameters
    ----------
    slab_sd : float, optional
        The sd of the entries that are not shrunk. Learned if None, and shared by the components.
    global_scale : float, optional
        About the share of the features that a component uses. By default 4 over their number, and
        at most 1.
    """

    slab_sd: float | None = None
    global_scale: float | None = None

    name: ClassVar[str] = "horseshoe"
    scale_name: ClassVar[str] = "slab_sd"
    shares_scale: ClassVar[bool] = True
    helpers = ("z",)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_optional_positive("global_scale", self.global_scale)

    def _global_scale(self, n_features: float) -> float:
        return float(self.global_scale or min(1.0, self.active_features / (n_features or 1)))

    def mean_square(self, n_features: float) -> float:
        return self._global_scale(n_features) / (1 + self._global_scale(n_features))

    def default_constants(self, n_features: int) -> dict[str, float]:
        return {"global_scale": self._global_scale(n_features)}

    def hyperparameters(self, entries: Entries) -> list[Hyperparameter]:
        shape, learned = (entries.n_features, entries.rank), entries.n_features > 0
        start = np.full(entries.rank, entries.constants["global_scale"])
        return [
            Hyperparameter("global", start, learned),
            Hyperparameter("local", np.ones(shape), learned),
        ]

    def draw_hyperparameters(self, rng: Generator, entries: Entries) -> dict[str, Array]:
        return {
            name: start * np.abs(rng.standard_cauchy(start.shape))
            for name, start, *_ in self.hyperparameters(entries)
        }

    def draw(self, rng: Generator, entries: Entries, normals: Array, hyper: Params) -> Array:
        local = hyper["local"] if "local" in hyper else np.abs(rng.standard_cauchy(normals.shape))
        return normals * _multiplier(hyper["global"] * local)

    def conditional(self, entries: Entries) -> Conditional:
        return Conditional()

    def multipliers(self, hyper: Params) -> Array:
        return _multiplier(hyper["global"][..., None, :] * hyper["local"])

    def update_multipliers(
        self, rng: Generator, entries: Entries, standard: Array, hyper: Params
    ) -> None:
        squares, local = (np.array(each.T, order="C") for each in (standard**2, hyper["local"]))
        _update(rng, squares, local, hyper["global"], entries.constants["global_scale"])
        hyper["local"][:] = local.T

    def pymc_matrix(self, build: Builder, entries: Entries, sd: Any) -> Any:
        import pymc as pm

        scale = entries.constants["global_scale"]
        product = build.hyperparameter("global", partial(pm.HalfCauchy.dist, scale))
        product = product * build.hyperparameter("local", partial(pm.HalfCauchy.dist, 1.0))
        normals = build.entries(pm.Normal.dist(shape=build.shape), "z", standard=True)
        return build.define(sd * _multiplier(product) * normals)

    def to_helpers(self, rng: Generator, matrix: Array, sd: Array, hyper: Params) -> list[Array]:
        return [matrix / (sd * self.multipliers(hyper))]

    def from_helpers(self, helpers: list[Array], sd: Array, hyper: Params) -> Array:
        return helpers[0] * sd * self.multipliers(hyper)

    def penalty_degree(self) -> NoReturn:
        raise ValueError(
            "fit_map has no meaning under the horseshoe prior, whose density is infinite at zero. "
            'Use fit, or prior="spike_slab" or "laplace" for a sparse point estimate.'
        )


def _multiplier(product: Any) -> Any:
    return product / (1 + product**2) ** 0.5


@subroutine
def _log_density(shift: float, old: float, given: _Given) -> float:
    """Give a conditional density of the log of a half-Cauchy variable, at ``old exp(shift)``."""
    (which, squares, others, scale), value = given, old * math.exp(shift)
    total = math.log(value / (scale * scale + value * value))
    for f in range(squares.size):
        if which == _GLOBAL_GIVEN_PRODUCTS:
            total += math.log(value / (value * value + others[f] * others[f]))
        else:
            product = value if which == _PRODUCT else value * others[f]
            precision = 1.0 + 1.0 / (product * product)
            total += 0.5 * (math.log(precision) - squares[f] * precision)
    return total


@subroutine
def _slice(rng: Generator, old: float, given: _Given) -> float:
    return old * math.exp(slice_sample(rng, _log_density, (old, given), 0.0, _BRACKET))


@kernel
def _update(rng: Generator, squares: Array, local: Array, global_: Array, scale: float) -> None:
    """Draw the scales (rank, features). Either form of the global one alone would mix slowly."""
    for k in range(global_.size):
        own, tau = local[k], global_[k]
        for f in range(own.size):
            own[f] = _slice(rng, tau * own[f], (_PRODUCT, squares[k, f : f + 1], own, tau))
        tau = _slice(rng, tau, (_GLOBAL_GIVEN_PRODUCTS, squares[k], own, scale))
        for f in range(own.size):
            own[f] /= tau
        global_[k] = _slice(rng, tau, (_GLOBAL_GIVEN_LOCALS, squares[k], own, scale))
