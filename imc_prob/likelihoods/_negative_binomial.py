"""Overdispersed counts."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._compiled.scales import slice_sample
from imc_prob._support.checks import check_choice, check_optional_positive
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Pair, Params, State
from imc_prob.likelihoods._base import NoiseParameter, Outcome
from imc_prob.likelihoods._counts import LARGEST_COUNT, Counts, Recurrence, exp_rate
from imc_prob.likelihoods._links import LOG
from imc_prob.likelihoods._noise_scales import SIDES, pooled_by_id, step_factors, with_factors
from imc_prob.likelihoods._scoring import Scorer, logit, logit_slope, sum_log1p

_LOG_DISPERSION_MEAN = 1.0
_LOG_DISPERSION_SD = 2.0
_LOG_FACTOR_SD_PRIOR = 1.0
_INFORMATION = 0.2  # of a typical count, on the log dispersion
_LARGEST_X = 300.0


def _log_coefficient(y: Array, dispersion: Any) -> Array:
    """Give ln of the binomial coefficient (y + dispersion - 1 choose y)."""
    return -special.betaln(y + 1, dispersion) - np.log(y + dispersion)


def _total_by_dispersion(outcome: Outcome, x: Array) -> Callable[[float], float]:
    """Give the log-likelihood of all observations, as a function of the dispersion."""
    (counts, repeats), y, no_weights = outcome.distinct, outcome.y, np.empty(0)
    means = np.exp(np.clip(x, -_LARGEST_X, _LARGEST_X))
    inverses, beyond = 1 / means, y @ np.minimum(x + _LARGEST_X, 0.0)

    def total(dispersion: float) -> float:
        # Two sums of one sign. Taking out the sum of y x would cancel large counts' digits.
        events = sum_log1p(inverses, dispersion, y, 0.0)
        rest = sum_log1p(means, 1 / dispersion, no_weights, dispersion)
        return float(repeats @ _log_coefficient(counts, dispersion) + beyond - events - rest)

    return total


@dataclass(frozen=True)
class NegativeBinomial(Counts):
    """Counts with mean ``mu = exp(x)`` and variance ``mu + mu**2 / dispersion``.

    Parameters
    ----------
    dispersion : float, optional
        PyMC's ``alpha``: large values approach the Poisson. Learned if None.
    scale_by : {None, "row", "col", "both"}
        Multiply ``dispersion`` by a learned, partially pooled factor for each row, column or both.
    """

    dispersion: float | None = None
    _: KW_ONLY
    scale_by: str | None = field(default=None, metadata={"late": True})

    name: ClassVar[str] = "negative_binomial"
    mean_link = LOG
    learnable: ClassVar[tuple[str, ...]] = ("dispersion",)
    remedies: ClassVar = {
        **Counts.remedies,
        "uneven": 'Use ip.likelihoods.NegativeBinomial(scale_by="{by}").',
    }

    def __post_init__(self) -> None:
        check_optional_positive("dispersion", self.dispersion)
        check_choice("scale_by", self.scale_by, list(SIDES))

    def _dispersion(self, params: Params, exp: Any = np.exp) -> Any:
        return with_factors(params["dispersion"], self.scale_by, params, exp)

    def guess(self, y: Array, columns: Params) -> Pair:
        z, weight = super().guess(y, columns)
        return z, 1 / (1 / weight + 1 / (self.dispersion or math.exp(_LOG_DISPERSION_MEAN)))

    def _learned_parameters(self, outcome: Outcome) -> list[NoiseParameter]:
        law = Law("LogNormal", {"mu": _LOG_DISPERSION_MEAN, "sigma": _LOG_DISPERSION_SD})
        common = NoiseParameter("dispersion", law, math.exp(_LOG_DISPERSION_MEAN))
        factors = pooled_by_id(outcome, self.scale_by, "log_scale", _LOG_FACTOR_SD_PRIOR)
        return factors if self.dispersion else [common, *factors]

    def log_kernel(self, y: Array, x: Array, params: Params) -> Array:
        dispersion = self._dispersion(params)
        x = np.minimum(x, _LARGEST_X) - np.log(dispersion)
        return y * x - (y + dispersion) * np.log1p(np.exp(x))

    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        return self.log_kernel(y, x, params) + _log_coefficient(y, self._dispersion(params))

    def total_log_density(self, outcome: Outcome, x: Array, params: Params) -> float:
        if self.scale_by is not None:
            return super().total_log_density(outcome, x, params)
        return _total_by_dispersion(outcome, x)(float(params["dispersion"]))

    def cdf(self, y: Array, x: Array, params: Params) -> Array:
        dispersion = self._dispersion(params)
        below = special.betainc(dispersion, y + 1, dispersion / (dispersion + exp_rate(x)))
        return np.where(y < 0, 0.0, below)

    def _recurrence(self, x: Array, params: Params) -> Recurrence:
        dispersion = self._dispersion(params)
        odds = exp_rate(x) / dispersion
        share, sound = odds / (1 + odds), np.ones(len(x), bool)
        return Recurrence(-dispersion * np.log1p(odds), dispersion * share, share, sound)

    def variance(self, x: Array, params: Params) -> Array:
        mean = exp_rate(x)
        return mean + mean**2 / self._dispersion(params)

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        dispersion = self._dispersion(params)
        rate = rng.gamma(dispersion, exp_rate(x) / dispersion)
        return rng.poisson(np.minimum(rate, LARGEST_COUNT))

    def derivatives(self, y: Array, x: Array, params: Params) -> Pair:
        dispersion = self._dispersion(params)
        share = special.expit(x - np.log(dispersion))
        return y - (y + dispersion) * share, (y + dispersion) * share * (1 - share)

    def fisher_information(self, x: Array, params: Params) -> Array:
        dispersion = self._dispersion(params)
        return dispersion * special.expit(x - np.log(dispersion))

    def update(self, rng: Generator, outcome: Outcome, x: Array, params: State, _: Any) -> None:
        def prior(log: float) -> float:
            law = outcome.prior("dispersion")
            return -0.5 * ((log - law["mu"]) / law["sigma"]) ** 2

        def fit(given: Params) -> Array:
            return self.log_density(outcome.y, x, outcome.at_cells(given, outcome.at))

        common_prior = None if self.dispersion else prior
        step_factors(rng, outcome, "dispersion", common_prior, fit, _INFORMATION, params)
        if self.dispersion is not None:
            return
        quick = None if self.scale_by else _total_by_dispersion(outcome, x)

        def log_density(log: float) -> float:
            value = math.exp(log)
            total = quick(value) if quick else fit(params | {"dispersion": value}).sum()
            return prior(log) + total

        # Near the Poisson limit the posterior is far wider, so the bracket's width is random.
        width = min(8.0, 15 * 10 ** rng.random() / math.sqrt(x.size))
        current = math.log(params["dispersion"])
        params["dispersion"] = math.exp(slice_sample(rng, log_density, (), current, width))

    def scorer(self, outcome: Outcome, params: Params) -> Scorer:
        dispersion = self._dispersion(outcome.at_cells(params, outcome.at))
        return Scorer(logit, logit_slope, (outcome.y, dispersion, np.log(dispersion)))

    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        dispersion = self._dispersion(params, pm.math.exp)
        return pm.NegativeBinomial, {"mu": pm.math.exp(x), "alpha": dispersion}
