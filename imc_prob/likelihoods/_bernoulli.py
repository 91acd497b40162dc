"""One-bit observations."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._compiled.jit import kernel
from imc_prob._compiled.variates import normal_above, polya_gamma
from imc_prob._support.checks import check_choice
from imc_prob._support.types import Array, Describe, Pair, Params
from imc_prob.likelihoods import _scoring
from imc_prob.likelihoods._base import Likelihood, Mixture, Outcome, Support
from imc_prob.likelihoods._links import LOGIT, PROBIT, Link, logistic, normal_cdf, normal_log_cdf
from imc_prob.likelihoods._protocols import BoundConstants
from imc_prob.likelihoods._refusals import refuse_values
from imc_prob.likelihoods._scoring import Scorer, sum_normal_log_cdf


@kernel
def _augment_logit(rng: Generator, y: Array, x: Array, z: Array, weights: Array) -> None:
    for cell in range(y.size):
        weights[cell] = polya_gamma(rng, x[cell])
        z[cell] = (y[cell] - 0.5) / weights[cell]


@kernel
def _augment_probit(rng: Generator, y: Array, x: Array, z: Array) -> None:
    for cell in range(y.size):
        sign = 2.0 * y[cell] - 1.0
        z[cell] = x[cell] + sign * normal_above(rng, -sign * x[cell])


def _mills_ratio(x: Array) -> Array:
    """Give phi(x) / Phi(x)."""
    return math.sqrt(2 / math.pi) / special.erfcx(-x / math.sqrt(2))


def centre_of_shares(outcome: Outcome, link: Any, trials: float) -> tuple[float, float]:
    """Give the x of the overall share of successes, and the sd of the link's noise."""
    centre = float(link.to_x((outcome.y.sum() + 0.5) / (trials + 1)) - outcome.at.offset.mean())
    return (centre if outcome.has_intercept else 0.0), link.noise_variance**0.5


@dataclass(frozen=True)
class Bernoulli(Likelihood):
    """One-bit values: ``Pr(y = 1) = F(x)``.

    Values may be 0/1, -1/+1 or booleans. Predictions are on the 0/1 scale.

    Parameters
    ----------
    link : {"logit", "probit"}
        F is the logistic or the standard normal distribution function.
    """

    link: str = "logit"

    name: ClassVar[str] = "bernoulli"
    support: ClassVar[Support] = Support.BITS

    def __post_init__(self) -> None:
        check_choice("link", self.link, ["logit", "probit"])

    @property
    def mean_link(self) -> Link:
        return LOGIT if self.link == "logit" else PROBIT

    def encode(self, values: Array, describe: Describe) -> Array:
        low = -1 if np.sum(values == -1) > np.sum(values == 0) else 0
        rule = "One-bit values must be all 0 or 1, all -1 or +1, or booleans"
        if values.max(initial=0) > 1:
            rule += ' (for successes out of trials, use likelihood="binomial")'
        refuse_values((values != 1) & (values != low), values, describe, rule)
        return (values == 1).astype(float)

    def _check_variety(self, outcome: Outcome) -> None:
        y = outcome.y
        if y.min() == y.max():
            held, lacking = ("1", "0") if y[0] else ("0 (or -1)", "1")
            raise ValueError(
                f"Every one-bit value is {held}, so a fit could only predict that everywhere. Both "
                "kinds are needed, because a cell that is not listed is unobserved: add the cells "
                f"that are known to be {lacking}."
            )

    def _centre_and_spread(self, outcome: Outcome) -> tuple[float, float]:
        return centre_of_shares(outcome, self.mean_link, outcome.y.size)

    def guess(self, y: Array, columns: Params) -> Pair:
        score, weight = self.derivatives(y, np.zeros(y.shape), {})
        return score / weight, weight

    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        margin = (2 * y - 1) * x
        if self.link == "probit":
            return normal_log_cdf(margin)
        return np.minimum(margin, 0) - np.log1p(np.exp(-np.abs(margin)))

    def total_log_density(self, outcome: Outcome, x: Array, params: Params) -> float:
        if self.link == "probit":
            return float(sum_normal_log_cdf((2 * outcome.y - 1) * x))
        return super().total_log_density(outcome, x, params)

    def cdf(self, y: Array, x: Array, params: Params) -> Array:
        return np.where(y == 0, self.mean(-x, params), y > 0)

    def places(self, y: Array, x: Array, params: Params) -> Pair:
        zero = self.mean(-x, params)
        return np.where(y > 0, zero, 0.0), np.where(y > 0, 1.0, zero)

    def mean(self, x: Array, params: Params) -> Array:
        return logistic(x) if self.link == "logit" else normal_cdf(x)

    def variance(self, x: Array, params: Params) -> Array:
        probability = self.mean(x, params)
        return probability * (1 - probability)

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        return (rng.random(x.shape) < self.mean(x, params)).astype(np.int64)

    def mixture(self, x: Array, params: Params, probs: Array, seeds: Array) -> Mixture:
        ones = self.mean(x, params)
        zeros = 1 - ones
        quantiles = (probs[:, None] > zeros.mean(axis=1)).astype(float)
        return Mixture(quantiles, ones, np.einsum("cd,cd->c", ones, zeros) / x.shape[1])

    def derivatives(self, y: Array, x: Array, params: Params) -> Pair:
        if self.link == "logit":
            return y - special.expit(x), self.fisher_information(x, params)
        sign = 2 * y - 1
        ratio = _mills_ratio(sign * x)
        return sign * ratio, np.clip(ratio * (ratio + sign * x), 0, 1)

    def fisher_information(self, x: Array, params: Params) -> Array:
        if self.link == "logit":
            return special.expit(x) * special.expit(-x)
        return _mills_ratio(x) * _mills_ratio(-x)

    def augment(self, rng: Generator, outcome: Outcome, x: Array, params: Params) -> Pair:
        z = np.empty_like(x)
        if self.link == "probit":
            _augment_probit(rng, outcome.y, x, z)
            return z, np.ones(1)
        weights = np.empty_like(x)
        _augment_logit(rng, outcome.y, x, z, weights)
        return z, weights

    def scorer(self, outcome: Outcome, params: Params) -> Scorer:
        if self.link == "logit":
            return Scorer(_scoring.logit, _scoring.logit_slope, (outcome.y, 1 - outcome.y, 0.0))
        return Scorer(_scoring.normal, _scoring.normal_slope, (0.0, 1.0, 2 * outcome.y - 1))

    def lopsided(self, outcome: Outcome, ids: Array) -> Array:
        ones = (np.bincount(ids, outcome.y) + 1) / (np.bincount(ids) + 2)
        return np.minimum(ones, 1 - ones) < (0.04 if self.link == "logit" else 0.08)

    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        if self.link == "probit":  # through the log odds, since Phi(x) rounds to 1 beyond x = 8
            x = pm.logcdf(pm.Normal.dist(), x) - pm.logcdf(pm.Normal.dist(), -x)
        return pm.Bernoulli, {"logit_p": x}

    def bound_constants(self, x_max: float) -> BoundConstants:
        k_lo = float(self.fisher_information(np.array(x_max), {})) / 4
        if self.link == "logit":
            return BoundConstants(1 / 8, k_lo, x_max**2 / 2)
        return BoundConstants(1 / 2, k_lo, 2 * x_max**2)

    def _log_masses(self, x: Array) -> Pair:
        return self.log_density(np.array(0.0), x, {}), self.log_density(np.array(1.0), x, {})

    def kl_divergence(self, true: Array, x: Array) -> Array:
        (zero, one), (other_zero, other_one) = self._log_masses(true), self._log_masses(x)
        return np.exp(zero) * (zero - other_zero) + np.exp(one) * (one - other_one)

    def hellinger_divergence(self, true: Array, x: Array) -> Array:
        (zero, one), (other_zero, other_one) = self._log_masses(true), self._log_masses(x)
        return -2 * np.logaddexp((zero + other_zero) / 2, (one + other_one) / 2)
