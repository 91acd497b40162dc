"""Student-t noise."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._compiled.scales import slice_sample
from imc_prob._support.checks import check_optional_positive
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Pair, Params, State
from imc_prob.likelihoods._base import NoiseParameter, Outcome
from imc_prob.likelihoods._censoring import student_ts_above
from imc_prob.likelihoods._location_scale import LocationScale, dealt_probabilities
from imc_prob.likelihoods._scoring import sum_log1p

NU = NoiseParameter("nu", Law("Pareto", {"alpha": 1.0, "m": 2.0}), 5.0)  # so there is a variance
# Updating nu and the scales costs more than the rest of a sweep, and they mix faster.
UPDATE_SHARE = 0.5
_LEAST_TAIL = 1e-280
_STEP, _NODES = 0.3, 70  # of a trapezoid rule for the tail, which they make good to 1e-6


def _log_normaliser(nu: Any) -> Any:
    return -special.betaln(nu / 2, 0.5) - 0.5 * np.log(nu)


@dataclass(frozen=True)
class StudentT(LocationScale):
    """Heavy-tailed noise: ``(y - x) / scale`` is Student-t with ``nu`` degrees of freedom.

    Parameters
    ----------
    scale : float, optional
        The noise's scale. Learned if None.
    nu : float, optional
        Degrees of freedom. If None they are learned, with ``1 / nu`` uniform on (0, 1/2).
    scale_by : {None, "row", "col", "both"}
        Multiply ``scale`` by a learned, partially pooled factor for each row, column or both.
    """

    scale: float | None = None
    _: KW_ONLY
    nu: float | None = None
    scale_by: str | None = None

    name: ClassVar[str] = "student_t"
    scale_name: ClassVar[str] = "scale"
    learnable: ClassVar[tuple[str, ...]] = ("scale", "nu")
    heavy_tailed: ClassVar[bool] = True
    ignores_outliers: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        check_optional_positive("nu", self.nu)

    def _learned_parameters(self, outcome: Outcome) -> list[NoiseParameter]:
        return super()._learned_parameters(outcome) + ([NU] if self.nu is None else [])

    def _standard_log_density(self, z: Array, params: Params) -> Array:
        nu = params["nu"]
        return _log_normaliser(nu) - (nu + 1) / 2 * np.log1p(z**2 / nu)

    def total_log_density(self, outcome: Outcome, x: Array, params: Params) -> float:
        if outcome.censored.size:
            return super().total_log_density(outcome, x, params)
        scale = self._observed_scale(outcome, params)
        fit = _standard_total(((outcome.y - x) / scale) ** 2, float(params["nu"]))
        return fit - x.size * float(np.log(scale).mean())

    def _standard_cdf(self, z: Array, params: Params) -> Array:
        return special.stdtr(params["nu"], z)

    def _standard_log_cdf(self, z: Array, params: Params) -> Array:
        tail = special.stdtr(params["nu"], -np.abs(z))
        out = np.where(z < 0, np.log(np.maximum(tail, _LEAST_TAIL)), np.log1p(-tail))
        if (far := (tail < _LEAST_TAIL) & (z < 0)).any():  # by the tail's asymptotic series
            nu, z = np.broadcast_to(params["nu"], z.shape)[far], z[far]
            series = 1 - nu / (nu + 2) / z**2 * (1 - 3 * nu / (nu + 4) / z**2)
            ratio = -(1 / z + z / nu) * series
            out[far] = self._standard_log_density(z, {"nu": nu}) + np.log(ratio)
        return out

    def _noise(self, draws: int, params: Params) -> Array:
        return _dealt_noise(draws, np.asarray(params["nu"], dtype=float).tobytes())

    def _standard_weight(self, z: Array, params: Params) -> Array:
        return (params["nu"] + 1) / (params["nu"] + z**2)

    def _standard_above(self, rng: Generator, bounds: Array, params: Params) -> Array:
        return student_ts_above(rng, bounds, float(params["nu"]))

    def variance(self, x: Array, params: Params) -> Array:
        with np.errstate(divide="ignore"):
            ratio = params["nu"] / np.maximum(params["nu"] - 2, 0.0)
        return np.broadcast_to(ratio * self._scale(params, x) ** 2, x.shape)

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        return x + self._scale(params, x) * rng.standard_t(params["nu"], x.shape)

    def fisher_information(self, x: Array, params: Params) -> Array:
        nu = params["nu"]
        return np.broadcast_to((nu + 1) / (nu + 3) / self._scale(params, x) ** 2, x.shape)

    def update(self, rng: Generator, outcome: Outcome, x: Array, params: State, _: Any) -> None:
        if rng.random() >= UPDATE_SHARE:
            return
        squares = (self._completed(rng, outcome, x, params) - x) ** 2
        variance = self._observed_scale(outcome, params) ** 2
        if self.nu is None:
            params["nu"] = _draw_nu(rng, squares / variance, params["nu"], outcome.prior("nu")["m"])
        if self.scale is None or self.scale_by is not None:
            mixing = _draw_mixing(rng, squares / variance, params["nu"])
            self._update_scales(rng, outcome, 0.5 * mixing * squares, 2.0, params)

    def augment(self, rng: Generator, outcome: Outcome, x: Array, params: Params) -> Pair:
        y = self._completed(rng, outcome, x, params)
        variance = self._observed_scale(outcome, params) ** 2
        return y, _draw_mixing(rng, (y - x) ** 2 / variance, params["nu"]) / variance

    def _pymc_family(self, x: Any, scale: Any, params: Params) -> tuple[str, dict[str, Any]]:
        return "StudentT", {"mu": x, "sigma": scale, "nu": params["nu"]}

    def _pymc_log_cdf(self, z: Any, params: Params) -> Any:
        import pytensor.tensor as pt

        # PyMC's own goes through betainc, whose gradient in nu takes minutes to compile. The tail
        # is the integral over s of (1 + z^2 (1 + exp(2 s)) / nu)^(-nu / 2) / (2 pi cosh s).
        nu, nodes = params["nu"], _STEP * np.arange(-_NODES, _NODES + 1)
        logs = -nu / 2 * pt.log1p(z[:, None] ** 2 * (1 + np.exp(2 * nodes)) / nu)
        weights = _STEP / (2 * math.pi * np.cosh(nodes))
        tail = logs[:, 0] + pt.log((weights * pt.exp(logs - logs[:, :1])).sum(axis=1))
        return pt.where(z < 0, tail, pt.log1p(-pt.exp(tail)))


@lru_cache(2)  # every block of a prediction asks for the same, and the quantiles are slow
def _dealt_noise(draws: int, nu: bytes) -> Array:
    return special.stdtrit(np.frombuffer(nu), dealt_probabilities(draws))


def _draw_mixing(rng: Generator, squares: Array, nu: float) -> Array:
    """Draw the gamma precisions given which t noise is normal."""
    return 2 * rng.standard_gamma((nu + 1) / 2, squares.shape) / (nu + squares)


def _standard_total(squares: Array, nu: float) -> float:
    """Sum the log density of standard noise, given its squares."""
    tail = sum_log1p(squares, 1 / nu, np.empty(0), (nu + 1) / 2)
    return float(squares.size * _log_normaliser(nu) - tail)


def _draw_nu(rng: Generator, squares: Array, nu: float, least: float) -> float:
    def log_density(inverse: float) -> float:
        return _standard_total(squares, 1 / inverse) if 0 < inverse < 1 / least else -math.inf

    # Each observation carries about one unit of information on 1 / nu.
    return 1 / slice_sample(rng, log_density, (), 1 / nu, min(1.0, 8 / math.sqrt(squares.size)))
