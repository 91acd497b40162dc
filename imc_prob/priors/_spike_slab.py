"""The spike-and-slab prior."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._support.checks import check_optional_positive, check_probability
from imc_prob._support.types import Array, Params
from imc_prob.priors._base import (
    ACTIVE_FEATURES,
    Builder,
    Conditional,
    Entries,
    Hyperparameter,
    Prior,
)
from imc_prob.priors._normal import from_standard_normal, log_normal_density

# A learned inclusion probability is Beta(alpha, _BETA). alpha falls with the rank, so that a
# feature's chance of sharing a component with one of the other side stays at this.
_PRIOR_INCLUSION = 0.25
_BETA = 1.5


@dataclass(frozen=True)
class SpikeSlab(Prior):
    """Each entry is ``Normal(0, slab_sd)`` with probability ``inclusion``, else in the spike.

    Parameters
    ----------
    inclusion : float, optional
        In (0, 1). If None, each component learns its own, under a prior that gives a feature a
        chance of 1 in 4 to be used at all, whatever the rank.
    slab_sd : float, optional
        Learned if None, and shared by the components.
    spike_ratio : float
        The spike's sd over the slab's, in [0, 1). 0 is a point mass at zero, which NUTS cannot
        sample.
    """

    inclusion: float | None = None
    slab_sd: float | None = None
    _: KW_ONLY
    spike_ratio: float = 0

    name: ClassVar[str] = "spike_slab"
    shares_scale: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.inclusion is not None:
            check_probability("inclusion", self.inclusion)
        check_optional_positive("slab_sd", self.slab_sd)
        if self.spike_ratio != 0:
            check_probability("spike_ratio, unless it is 0,", self.spike_ratio)

    @property
    def fixed_scale(self) -> float | None:
        return self.slab_sd

    def mean_square(self, n_features: float) -> float:
        return min(1.0, ACTIVE_FEATURES / n_features)

    def default_constants(self, n_features: int, n_other: int, rank: int) -> dict[str, float]:
        from scipy.optimize import brentq

        def excess(alpha: float) -> float:
            partnered = _any_in_slab(alpha, _BETA, max(n_features, n_other)) if n_other else 1.0
            return 1 - (1 - _any_in_slab(alpha, _BETA, 1) * partnered) ** rank - _PRIOR_INCLUSION

        return {"alpha": float(brentq(excess, 1e-6, 1e3)), "beta": _BETA}

    def hyperparameters(self, entries: Entries) -> list[Hyperparameter]:
        # Among very many features, few are likely to matter.
        start = self.inclusion or min(0.25, 2 / math.sqrt(entries.n_features + 1))
        learned = self.inclusion is None and entries.n_features > 0
        return [Hyperparameter("inclusion", np.full(entries.rank, float(start)), learned)]

    def draw_hyperparameters(self, rng: Generator, entries: Entries) -> dict[str, Array]:
        inclusion = self.inclusion or rng.beta(*_beta(entries), entries.rank)
        return {"inclusion": np.ones(entries.rank) * inclusion}

    def draw(self, rng: Generator, normals: Array, hyper: Params) -> Array:
        in_slab = rng.random(normals.shape) < hyper["inclusion"]
        return normals * np.where(in_slab, 1, self.spike_ratio)

    def conditional(self, entries: Entries) -> Conditional:
        inclusion_prior = _beta(entries) if self.hyperparameters(entries)[0].learned else (0.0, 0.0)
        return Conditional(2.0, True, float(self.spike_ratio), inclusion_prior)

    def pymc_matrix(self, build: Builder, entries: Entries, sd: Any) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        if self.inclusion is None:
            inclusion = build.hyperparameter("inclusion", partial(pm.Beta.dist, *_beta(entries)))
        else:
            inclusion = pt.constant(self.inclusion, dtype="float64")
        slab = pm.Normal.dist(0, sd, shape=build.shape)
        if self.spike_ratio == 0:
            return build.define(
                build.entries(slab, "slab") * build.indicators("included", inclusion)
            )
        weights = pt.stack([1 - inclusion, inclusion], axis=-1)
        spike = pm.Normal.dist(0, self.spike_ratio * sd, shape=build.shape)
        return build.entries(pm.Mixture.dist(weights, [spike, slab], shape=build.shape))

    @property
    def helpers(self) -> tuple[str, ...]:
        return () if self.spike_ratio else ("slab", "included")

    def to_helpers(self, rng: Generator, matrix: Array, sd: Array, hyper: Params) -> list[Array]:
        # Given a zero, its slab value has the prior.
        return [np.where(matrix != 0, matrix, rng.normal(0, sd)), matrix != 0]

    def from_helpers(self, helpers: list[Array], sd: Array, hyper: Params) -> Array:
        return helpers[0] * helpers[1]

    def require_gradients(self, user: str) -> None:
        if self.spike_ratio == 0:
            raise ValueError(
                f"{user} needs a prior that NUTS can sample, and this spike and slab has a point "
                "mass at zero. Give the spike a width, with "
                'prior=ip.priors.SpikeSlab(spike_ratio=0.05), or use prior="laplace" or "normal".'
            )

    def log_density(self, standard: Array, hyper: Params) -> Array:
        slab = np.log(hyper["inclusion"]) + log_normal_density(standard)
        spike = np.log1p(-hyper["inclusion"])
        if self.spike_ratio == 0:
            return np.where(standard == 0, spike, slab)
        narrow = log_normal_density(standard / self.spike_ratio) - np.log(self.spike_ratio)
        return np.logaddexp(slab, spike + narrow)

    def log_hyperpriors(self, entries: Entries, hyper: Params) -> dict[str, Array]:
        if not self.hyperparameters(entries)[0].learned:
            return {}
        (alpha, beta), share = _beta(entries), hyper["inclusion"]
        kernel = special.xlogy(alpha - 1, share) + special.xlog1py(beta - 1, -share)
        return {"inclusion": kernel - special.betaln(alpha, beta)}

    def divergence_of(self, entries: Entries, mean: Array, variance: Array, used: Array) -> Array:
        # With a wide spike this is the divergence of the entries and their indicators together.
        sd = np.where(used, 1.0, self.spike_ratio)
        free, sizes = sd > 0, np.zeros(mean.shape)
        sizes[free] = from_standard_normal(mean[free] / sd[free], variance[free] / sd[free] ** 2)
        inside, outside = used.sum(axis=0), (~used).sum(axis=0)
        if self.inclusion is None:  # integrated out
            alpha, beta = _beta(entries)
            support = special.betaln(alpha + inside, beta + outside) - special.betaln(alpha, beta)
        else:
            support = inside * math.log(self.inclusion) + outside * math.log1p(-self.inclusion)
        return sizes.sum(axis=0) - support

    def penalty_degree(self) -> int:
        return 0

    @property
    def selects(self) -> bool:
        return True

    def chance_of_slab(self, entries: Entries, among: int = 1) -> float:
        if self.inclusion is None:
            return _any_in_slab(*_beta(entries), among)
        return 1 - (1 - self.inclusion) ** among

    def in_slab(self, standard: Array, hyper: Params) -> Array:
        if self.spike_ratio == 0:
            return super().in_slab(standard, hyper)
        odds = special.logit(hyper["inclusion"]) + np.log(self.spike_ratio)
        return special.expit(odds + 0.5 * standard**2 * (self.spike_ratio**-2 - 1))


def _beta(entries: Entries) -> tuple[float, float]:
    return entries.constants["alpha"], entries.constants["beta"]


def _any_in_slab(alpha: float, beta: float, among: int) -> float:
    return -math.expm1(special.betaln(alpha, beta + among) - special.betaln(alpha, beta))
