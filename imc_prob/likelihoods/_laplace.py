"""Laplace noise."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import kernel
from imc_prob._compiled.variates import inverse_gaussian_from
from imc_prob._support.types import Array, Pair, Params, State
from imc_prob.likelihoods._base import Outcome
from imc_prob.likelihoods._location_scale import LocationScale, dealt_probabilities
from imc_prob.likelihoods._protocols import BoundConstants
from imc_prob.likelihoods._scoring import Scorer, laplace, laplace_slope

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
    learnable: ClassVar[tuple[str, ...]] = ("scale",)
    heavy_tailed: ClassVar[bool] = True
    uneven_weights: ClassVar[bool] = True

    def _standard_log_density(self, z: Array, params: Params) -> Array:
        return -math.log(2) - np.abs(z)

    def _standard_cdf(self, z: Array, params: Params) -> Array:
        tail = 0.5 * np.exp(-np.abs(z))
        return np.where(z < 0, tail, 1 - tail)

    def _standard_log_cdf(self, z: Array, params: Params) -> Array:
        return np.minimum(z, 0) + np.log1p(-0.5 * np.exp(-np.maximum(z, 0)))

    def _noise(self, draws: int, params: Params) -> Array:
        centred = dealt_probabilities(draws) - 0.5
        return -np.sign(centred) * np.log1p(-2 * np.abs(centred))

    def _standard_weight(self, z: Array, params: Params) -> Array:
        return 1 / np.maximum(np.abs(z), _SMALLEST_RESIDUAL)

    def _standard_above(self, rng: Generator, bounds: Array, params: Params) -> Array:
        # Twice the mass beyond the draw.
        tail = (1 - rng.random(bounds.size)) * (2 - np.exp(np.minimum(bounds, 0)))
        with np.errstate(divide="ignore"):
            values = np.where(tail <= 1, np.maximum(bounds, 0) - np.log(tail), np.log(2 - tail))
        return np.maximum(values, bounds)

    def variance(self, x: Array, params: Params) -> Array:
        return np.broadcast_to(2 * self._scale(params, x) ** 2, x.shape)

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        return rng.laplace(x, self._scale(params, x))

    def fisher_information(self, x: Array, params: Params) -> Array:
        return 2 / self.variance(x, params)

    def update(self, rng: Generator, outcome: Outcome, x: Array, params: State, _: Any) -> None:
        y = self._completed(rng, outcome, x, params)
        self._update_scales(rng, outcome, np.abs(y - x), 1.0, params)

    def augment(self, rng: Generator, outcome: Outcome, x: Array, params: Params) -> Pair:
        # A Laplace variable is a normal one with an exponentially distributed variance.
        y = self._completed(rng, outcome, x, params)
        weights = np.full(x.shape, self._observed_scale(outcome, params))
        _draw_weights(rng, y, x, weights)
        return y, weights

    def scorer(self, outcome: Outcome, params: Params) -> Scorer:
        return Scorer(laplace, laplace_slope, self._censored_columns(outcome, params))

    def _pymc_family(self, x: Any, scale: Any, params: Params) -> tuple[str, dict[str, Any]]:
        return "Laplace", {"mu": x, "b": scale}

    def _pymc_log_cdf(self, z: Any, params: Params) -> Any:
        import pytensor.tensor as pt

        inside = pt.maximum(z, 0)
        return z - inside + pt.log1p(-0.5 * pt.exp(-inside))

    def bound_constants(self, x_max: float) -> BoundConstants:
        b = self._bound_scale()
        return BoundConstants(1 / (2 * b**2), 1 / (4 * (b + x_max) ** 2), 2 * x_max / b)

    def kl_divergence(self, true: Array, x: Array) -> Array:
        gap = np.abs(x - true) / self._bound_scale()
        return gap + np.expm1(-gap)

    def hellinger_divergence(self, true: Array, x: Array) -> Array:
        gap = np.abs(x - true) / self._bound_scale()
        return gap - 2 * np.log1p(gap / 2)
