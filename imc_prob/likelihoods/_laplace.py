"""Laplace noise."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import kernel
from imc_prob._compiled.variates import inverse_gaussian_from
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._base import BoundConstants, Response
from imc_prob.likelihoods._location_scale import LocationScale

# Reweighting treats residuals below this many scales alike, so that no weight is infinite.
_SMALLEST_RESIDUAL = 1e-3
_BATCH = 512  # variates drawn ahead, so that the arithmetic on them vectorises


@kernel
def _draw_weights(rng: Generator, y: Array, x: Array, scale_then_weight: Array) -> None:
    normals, uniforms = np.empty(_BATCH), np.empty(_BATCH)
    for first in range(0, y.size, _BATCH):
        values, latent, out = y[first:], x[first:], scale_then_weight[first : first + _BATCH]
        for c in range(out.size):
            normals[c], uniforms[c] = rng.standard_normal(), rng.random()
        for c in range(out.size):
            rate = 1.0 / out[c]
            distance = abs(values[c] - latent[c]) * rate
            out[c] = inverse_gaussian_from(normals[c], uniforms[c], distance) * rate * rate


@dataclass(frozen=True)
class Laplace(LocationScale):
    """Laplace noise: ``p(y | x) = exp(-|y - x| / scale) / (2 scale)``.

    Parameters
    ----------
    scale : float, optional
        The mean absolute noise. Learned if None.
    scale_by : {None, "row", "col", "both"}
        Multiply ``scale`` by a learned, partially pooled factor for each row, column or both.
    """

    scale: float | None = None
    _: KW_ONLY
    scale_by: str | None = None

    name: ClassVar[str] = "laplace"
    scale_name: ClassVar[str] = "scale"
    heavy_tailed: ClassVar[bool] = True
    uneven_weights: ClassVar[bool] = True

    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        scale = self._scale(params)
        return np.abs(y - x) / -scale - np.log(2 * scale)

    def cdf(self, y: Array, x: Array, params: Params) -> Array:
        return 0.5 - 0.5 * np.sign(y - x) * np.expm1(-np.abs(y - x) / self._scale(params))

    def variance(self, x: Array, params: Params) -> Array:
        return np.broadcast_to(2 * self._scale(params) ** 2, x.shape)

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        return rng.laplace(x, self._scale(params))

    def _standard_quantile(self, probs: Array, params: Params) -> Array:
        return -np.sign(probs - 0.5) * np.log1p(-2 * np.abs(probs - 0.5))

    def derivatives(self, y: Array, x: Array, params: Params) -> tuple[Array, Array]:
        scale = self._scale(params)
        weight = 1 / (scale * np.maximum(np.abs(y - x), _SMALLEST_RESIDUAL * scale))
        return (y - x) * weight, weight

    def fisher_information(self, x: Array, params: Params) -> Array:
        return 2 / self.variance(x, params)

    def update_parameters(
        self, rng: Generator, response: Response, x: Array, params: dict[str, Any]
    ) -> None:
        self._update_scales(rng, response, np.abs(response.y - x), 1.0, params)

    def augment(
        self, rng: Generator, response: Response, x: Array, params: Params
    ) -> tuple[Array, Array]:
        # A Laplace variable is a normal one with an exponentially distributed variance.
        weights = np.full(x.shape, self._observed_scale(response, params))
        _draw_weights(rng, response.y, x, weights)
        return response.y, weights

    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        return pm.Laplace, {"mu": x, "b": self._scale(params, pm.math.exp)}

    def bound_constants(self, x_max: float) -> BoundConstants:
        b = self._bound_scale()
        return BoundConstants(1 / (2 * b**2), 1 / (4 * (b + x_max) ** 2), 2 * x_max / b)

    def kl_divergence(self, true: Array, x: Array) -> Array:
        gap = np.abs(x - true) / self._bound_scale()
        return gap + np.expm1(-gap)

    def hellinger_divergence(self, true: Array, x: Array) -> Array:
        gap = np.abs(x - true) / self._bound_scale()
        return gap - 2 * np.log1p(gap / 2)
