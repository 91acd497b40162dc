"""Gaussian noise."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._compiled.jit import kernel
from imc_prob._support.types import Array, Pair, Params, State
from imc_prob.likelihoods._base import Outcome
from imc_prob.likelihoods._censoring import normals_above
from imc_prob.likelihoods._links import normal_cdf, normal_log_cdf
from imc_prob.likelihoods._location_scale import LocationScale, dealt_probabilities
from imc_prob.likelihoods._protocols import BoundConstants
from imc_prob.likelihoods._scoring import Scorer, normal, normal_slope

_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


@kernel
def _half_squared_distance(y: Array, x: Array) -> float:
    total = 0.0
    for cell in range(y.size):
        total += (y[cell] - x[cell]) ** 2
    return 0.5 * total


@dataclass(frozen=True)
class Gaussian(LocationScale):
    """Gaussian noise: ``y ~ Normal(x, sigma)``.

    Parameters
    ----------
    sigma : float, optional
        The noise's standard deviation. Learned if None.
    scale_by : {None, "row", "col", "both"}
        Multiply ``sigma`` by a learned, partially pooled factor for each row, column or both.
    """

    sigma: float | None = None
    _: KW_ONLY
    scale_by: str | None = None

    name: ClassVar[str] = "gaussian"
    scale_name: ClassVar[str] = "sigma"
    learnable: ClassVar[tuple[str, ...]] = ("sigma",)
    quadratic: ClassVar[bool] = True
    remedies: ClassVar = {"modes": 'Outliers make such modes: try likelihood="student_t".'}

    def _standard_log_density(self, z: Array, params: Params) -> Array:
        return -0.5 * z**2 - _LOG_ROOT_TWO_PI

    def _standard_cdf(self, z: Array, params: Params) -> Array:
        return normal_cdf(z)

    def _standard_log_cdf(self, z: Array, params: Params) -> Array:
        return normal_log_cdf(z)

    def _noise(self, draws: int, params: Params) -> Array:
        return special.ndtri(dealt_probabilities(draws))

    def _standard_weight(self, z: Array, params: Params) -> Array:
        return np.ones(z.shape)

    def _standard_above(self, rng: Generator, bounds: Array, params: Params) -> Array:
        return normals_above(rng, bounds)

    def _has_one_scale(self, outcome: Outcome) -> bool:
        return self.scale_by is None and "precision" not in outcome.at.columns

    def total_log_density(self, outcome: Outcome, x: Array, params: Params) -> float:
        if not self._has_one_scale(outcome) or outcome.censored.size:
            return super().total_log_density(outcome, x, params)
        sigma = params["sigma"]
        cost = _half_squared_distance(outcome.y, x)
        return -cost / sigma**2 - x.size * (math.log(sigma) + _LOG_ROOT_TWO_PI)

    def variance(self, x: Array, params: Params) -> Array:
        return np.broadcast_to(self._scale(params, x) ** 2, x.shape)

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        return rng.normal(x, self._scale(params, x))

    def derivatives(self, y: Array, x: Array, params: Params) -> Pair:
        if "censored" in params:
            return super().derivatives(y, x, params)
        precision = self.fisher_information(x, params)
        return (y - x) * precision, precision

    def fisher_information(self, x: Array, params: Params) -> Array:
        return np.broadcast_to(1 / self._scale(params, x) ** 2, x.shape)

    def update(self, rng: Generator, outcome: Outcome, x: Array, params: State, _: Any) -> None:
        y = self._completed(rng, outcome, x, params)
        if self._has_one_scale(outcome):  # only the total matters
            cost = np.array(_half_squared_distance(y, x))
        else:
            cost = 0.5 * (y - x) ** 2
        self._update_scales(rng, outcome, cost, 2.0, params)

    def augment(self, rng: Generator, outcome: Outcome, x: Array, params: Params) -> Pair:
        y = self._completed(rng, outcome, x, params)
        return y, np.atleast_1d(self._observed_scale(outcome, params) ** -2.0)

    def scorer(self, outcome: Outcome, params: Params) -> Scorer:
        return Scorer(normal, normal_slope, self._censored_columns(outcome, params))

    def _pymc_family(self, x: Any, scale: Any, params: Params) -> tuple[str, dict[str, Any]]:
        return "Normal", {"mu": x, "sigma": scale}

    def _pymc_log_cdf(self, z: Any, params: Params) -> Any:
        import pytensor.tensor as pt

        # PyMC 5's own has a NaN gradient far above 0, from the branch that it does not take.
        short = pt.maximum(-z, 0) / math.sqrt(2)
        inside = z / math.sqrt(2) + short
        return pt.log(pt.erfcx(short)) - short**2 + pt.log1p(-0.5 * pt.erfc(inside))

    def bound_constants(self, x_max: float) -> BoundConstants:
        variance = self._bound_scale() ** 2
        return BoundConstants(1 / (2 * variance), 1 / (4 * variance), 2 * x_max**2 / variance)

    def kl_divergence(self, true: Array, x: Array) -> Array:
        return ((x - true) / self._bound_scale()) ** 2 / 2

    def hellinger_divergence(self, true: Array, x: Array) -> Array:
        return self.kl_divergence(true, x) / 2
