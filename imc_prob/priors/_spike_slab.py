"""The spike-and-slab prior."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._support.checks import check_probability
from imc_prob._support.types import Array, Params
from imc_prob.priors._base import Builder, Conditional, Entries, Hyperparameter, Prior
from imc_prob.priors._normal import from_standard_normal, log_normal_density

# Each feature's inclusion is Beta(c d, c (1 - d)) around a learned density d. With so small a c, a
# feature tends to be in most components or in none, unless the data show a sparse basis. d leans
# to dense, since data can show that coefficients are zero, but hardly that many weak ones are not.
_POOLED = {"alpha": 2.0, "beta": 1.0, "concentration": 0.5}
_PRIOR_DRAWS, _MOST_DRAWN = 4000, 200  # for `chance_of_slab`, and features in each
_NODES = 400  # of the integral over the density


@dataclass(frozen=True)
class SpikeSlab(Prior):
    """Each entry is ``Normal(0, slab_sd)`` with probability ``inclusion``, else in the spike.

    Parameters
    ----------
    inclusion : float, optional
        In (0, 1). If None, each feature learns its own, which all components share, around a
        learned density of the whole matrix.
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
    scale_name: ClassVar[str] = "slab_sd"
    shares_scale: ClassVar[bool] = True
    selects: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.inclusion is not None:
            check_probability("inclusion", self.inclusion)
        super().__post_init__()
        if self.spike_ratio != 0:
            check_probability("spike_ratio, unless it is 0,", self.spike_ratio)

    def mean_square(self, n_features: float) -> float:
        if self.inclusion is None:
            return _POOLED["alpha"] / (_POOLED["alpha"] + _POOLED["beta"])
        return min(1.0, self.active_features / n_features)

    def default_constants(self, n_features: int) -> dict[str, float]:
        return dict(_POOLED) if self.inclusion is None and n_features else {}

    def hyperparameters(self, entries: Entries) -> list[Hyperparameter]:
        # Among very many features, few are likely to matter.
        start = float(self.inclusion or min(0.25, 2 / math.sqrt(entries.n_features + 1)))
        if not _concentration(entries):
            by_component = np.full(entries.rank, start)
            return [Hyperparameter("inclusion", by_component, self._learns(entries))]
        return [
            Hyperparameter("density", np.full(1, start), shared=True),
            Hyperparameter("inclusion", np.full((entries.n_features, 1), start), shared=True),
        ]

    def _learns(self, entries: Entries) -> bool:
        return self.inclusion is None and entries.n_features > 0

    def draw_hyperparameters(self, rng: Generator, entries: Entries) -> dict[str, Array]:
        if not self._learns(entries):
            return {each.name: each.start for each in self.hyperparameters(entries)}
        if not _concentration(entries):
            return {"inclusion": rng.beta(*_beta(entries), entries.rank)}
        density = rng.beta(*_beta(entries), 1)
        inclusion = _around(rng, entries, density, (entries.n_features, 1))
        return {"density": density, "inclusion": inclusion}

    def draw(self, rng: Generator, entries: Entries, normals: Array, hyper: Params) -> Array:
        if (inclusion := hyper.get("inclusion")) is None:  # a new feature has its own
            inclusion = _around(rng, entries, hyper["density"], (len(normals), 1))
        return normals * np.where(rng.random(normals.shape) < inclusion, 1, self.spike_ratio)

    def conditional(self, entries: Entries) -> Conditional:
        prior = _beta(entries) if self._learns(entries) else (0.0, 0.0)
        return Conditional(2.0, True, float(self.spike_ratio), prior, _concentration(entries))

    def pymc_matrix(self, build: Builder, entries: Entries, sd: Any) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        if self.inclusion is None:
            law = partial(pm.Beta.dist, *_beta(entries))
            if size := _concentration(entries):
                density = build.hyperparameter("density", law)
                law = partial(pm.Beta.dist, size * density, size * (1 - density))
            inclusion = build.hyperparameter("inclusion", law)
        else:
            inclusion = pt.constant(self.inclusion, dtype="float64")
        slab = pm.Normal.dist(0, sd, shape=build.shape)
        if self.spike_ratio == 0:
            values = build.entries(slab, "slab")
            return build.define(values * build.indicators("included", inclusion))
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
        if not self._learns(entries):
            return {}
        name = self.hyperparameters(entries)[0].name
        (alpha, beta), share = _beta(entries), hyper[name]
        kernel = special.xlogy(alpha - 1, share) + special.xlog1py(beta - 1, -share)
        return {name: kernel - special.betaln(alpha, beta)}

    def divergence_of(self, entries: Entries, mean: Array, variance: Array, used: Array) -> Array:
        # With a wide spike this is the divergence of the entries and their indicators together.
        sd = np.where(used, 1.0, self.spike_ratio)
        free, sizes = sd > 0, np.zeros(mean.shape)
        sizes[free] = from_standard_normal(mean[free] / sd[free], variance[free] / sd[free] ** 2)
        inside, outside = used.sum(axis=0), (~used).sum(axis=0)
        if _concentration(entries):  # which the components share, by their numbers of entries
            support = _log_chance_of_support(entries, used) * (inside + 0.1) / np.sum(inside + 0.1)
        elif self.inclusion is None:  # integrated out
            alpha, beta = _beta(entries)
            support = special.betaln(alpha + inside, beta + outside) - special.betaln(alpha, beta)
        else:
            support = inside * math.log(self.inclusion) + outside * math.log1p(-self.inclusion)
        return sizes.sum(axis=0) - support

    def penalty_degree(self) -> int:
        return 0

    def chance_of_slab(self, rng: Generator, entries: Entries, among: int = 1) -> Array | float:
        if self.inclusion is not None:
            return 1 - (1 - self.inclusion) ** among
        alpha, beta = _beta(entries)
        if not _concentration(entries):
            return -math.expm1(special.betaln(alpha, beta + among) - special.betaln(alpha, beta))
        drawn, density = min(among, _MOST_DRAWN), rng.beta(alpha, beta, (_PRIOR_DRAWS, 1))
        none = np.prod(1 - _around(rng, entries, density, (_PRIOR_DRAWS, drawn)), axis=1)
        return 1 - none ** (among / max(drawn, 1))

    def in_slab(self, standard: Array, hyper: Params) -> Array:
        if self.spike_ratio == 0:
            return super().in_slab(standard, hyper)
        odds = special.logit(hyper["inclusion"]) + np.log(self.spike_ratio)
        return special.expit(odds + 0.5 * standard**2 * (self.spike_ratio**-2 - 1))


def _beta(entries: Entries) -> tuple[float, float]:
    return entries.constants["alpha"], entries.constants["beta"]


def _concentration(entries: Entries) -> float:
    """Give 0 unless inclusion is by feature. Fits of format 1 or 2 learn it for each component."""
    return entries.constants.get("concentration", 0.0)


def _around(rng: Generator, entries: Entries, density: Array, size: tuple[int, int]) -> Array:
    """Draw features' inclusion probabilities."""
    a, b = _concentration(entries) * density, _concentration(entries) * (1 - density)
    return np.clip(rng.beta(a, b, size), 1e-300, 1 - 1e-16)


def _log_chance_of_support(entries: Entries, used: Array) -> float:
    """Integrate the inclusions out exactly, and the density by the midpoint rule in its logit."""
    logits, step = np.linspace(-15, 15, _NODES, retstep=True)
    density, (alpha, beta) = special.expit(logits), _beta(entries)
    a, b = _concentration(entries) * density, _concentration(entries) * (1 - density)
    counts, repeats = np.unique(used.sum(axis=1), return_counts=True)
    each = special.betaln(a + counts[:, None], b + used.shape[1] - counts[:, None])
    prior = alpha * np.log(density) + beta * np.log1p(-density) - special.betaln(alpha, beta)
    return float(special.logsumexp(repeats @ (each - special.betaln(a, b)) + prior) + np.log(step))
