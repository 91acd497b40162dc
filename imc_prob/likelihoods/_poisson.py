"""Poisson counts."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._support.checks import check_choice, check_positive
from imc_prob._support.types import Array, Pair, Params
from imc_prob.likelihoods import _scoring
from imc_prob.likelihoods._base import Outcome
from imc_prob.likelihoods._counts import LARGEST_COUNT, Counts, Recurrence, exp_rate
from imc_prob.likelihoods._links import LOG, Link
from imc_prob.likelihoods._protocols import BoundConstants
from imc_prob.likelihoods._robust import centre_and_spread
from imc_prob.likelihoods._scoring import Scorer

_USE_NEGATIVE_BINOMIAL = 'Use likelihood="negative_binomial".'


@dataclass(frozen=True)
class Poisson(Counts):
    """Counts: ``y ~ Poisson(rate)``.

    Parameters
    ----------
    link : {"log", "identity"}
        The rate is ``exp(x)`` or ``max(x, x_min)``.
    x_min : float, optional
        The least rate under the identity link, which requires it.
    """

    link: str = "log"
    _: KW_ONLY
    x_min: float | None = None

    name: ClassVar[str] = "poisson"
    remedies: ClassVar = {
        **Counts.remedies,
        **dict.fromkeys(("wider", "zeros", "uneven", "heavier"), _USE_NEGATIVE_BINOMIAL),
        "modes": 'Overdispersed counts need likelihood="negative_binomial".',
    }

    def __post_init__(self) -> None:
        check_choice("link", self.link, ["log", "identity"])
        if (self.x_min is None) != (self.link == "log"):
            raise ValueError(
                "x_min, the least rate, goes with the identity link and no other: use "
                'Poisson(link="identity", x_min=0.1) or Poisson(link="log").'
            )
        if self.x_min is not None:
            check_positive("x_min", self.x_min)

    @property
    def mean_link(self) -> Link:
        return LOG if self.x_min is None else Link("floored", np.asarray, floor=self.x_min)

    def _centre_and_spread(self, outcome: Outcome) -> tuple[float, float]:
        if self.x_min is None:
            return super()._centre_and_spread(outcome)
        centre, spread = centre_and_spread(outcome.y - outcome.at.offset, outcome.has_intercept)
        return centre, max(spread, self.x_min)

    def guess(self, y: Array, columns: Params) -> Pair:
        if self.x_min is None:
            return super().guess(y, columns)
        return y, np.full(y.shape, 1 / max(float(y.mean()), self.x_min))

    def mean(self, x: Array, params: Params) -> Array:
        return exp_rate(x) if self.x_min is None else np.maximum(x, self.x_min)

    def variance(self, x: Array, params: Params) -> Array:
        return self.mean(x, params)

    def log_kernel(self, y: Array, x: Array, params: Params) -> Array:
        rate = self.mean(x, params)
        return y * (x if self.x_min is None else np.log(rate)) - rate

    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        return self.log_kernel(y, x, params) - special.gammaln(y + 1)

    def total_log_density(self, outcome: Outcome, x: Array, params: Params) -> float:
        counts, repeats = outcome.distinct
        constant = repeats @ special.gammaln(counts + 1)
        return float(self.log_kernel(outcome.y, x, params).sum() - constant)

    def cdf(self, y: Array, x: Array, params: Params) -> Array:
        return np.where(y < 0, 0.0, special.pdtr(y, self.mean(x, params)))

    def _recurrence(self, x: Array, params: Params) -> Recurrence:
        rate = self.mean(x, params)
        return Recurrence(-rate, rate, np.zeros(x.shape), np.ones(len(x), bool))

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        return rng.poisson(np.minimum(self.mean(x, params), LARGEST_COUNT))

    def derivatives(self, y: Array, x: Array, params: Params) -> Pair:
        rate = self.mean(x, params)
        if self.x_min is None:
            return y - rate, rate
        return np.where(x >= self.x_min, y / rate - 1, 0.0), 1 / rate

    def fisher_information(self, x: Array, params: Params) -> Array:
        rate = self.mean(x, params)
        return rate if self.x_min is None else (x >= self.x_min) / rate

    def scorer(self, outcome: Outcome, params: Params) -> Scorer:
        if self.x_min is not None:
            formulas = _scoring.poisson_identity, _scoring.poisson_identity_slope
            return Scorer(*formulas, (outcome.y,), self.x_min)
        if "log_counts" not in outcome.constants:
            outcome.constants["log_counts"] = np.log(np.maximum(outcome.y, 1))
        columns = outcome.y, outcome.constants["log_counts"]
        return Scorer(_scoring.poisson_log, _scoring.poisson_log_slope, columns)

    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        rate = pm.math.exp(x) if self.x_min is None else pm.math.maximum(x, self.x_min)
        return pm.Poisson, {"mu": rate}

    def bound_constants(self, x_max: float) -> BoundConstants:
        if self.x_min is None:
            rate = math.exp(x_max)
            return BoundConstants(rate / 2, 1 / (4 * rate), 2 * x_max * rate)
        if x_max <= self.x_min:
            raise ValueError(f"x_max ({x_max:g}) must exceed x_min ({self.x_min:g}).")
        k_up = 1 / (2 * self.x_min)
        return BoundConstants(k_up, 1 / (4 * x_max), k_up * (x_max - self.x_min) ** 2)

    def kl_divergence(self, true: Array, x: Array) -> Array:
        rate, other = self.mean(true, {}), self.mean(x, {})
        log_ratio = x - true if self.x_min is None else np.log(other / rate)
        return other - rate - rate * log_ratio

    def hellinger_divergence(self, true: Array, x: Array) -> Array:
        return (np.sqrt(self.mean(x, {})) - np.sqrt(self.mean(true, {}))) ** 2
