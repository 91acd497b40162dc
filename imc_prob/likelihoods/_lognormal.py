"""Positive values whose logarithms have Gaussian noise."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from imc_prob._support.types import Array, Describe, Params
from imc_prob.likelihoods._base import Outcome, Support, by_cell
from imc_prob.likelihoods._counts import exp_rate
from imc_prob.likelihoods._gaussian import Gaussian
from imc_prob.likelihoods._links import Link
from imc_prob.likelihoods._refusals import refuse_values


@dataclass(frozen=True)
class LogNormal(Gaussian):
    """Positive values: ``ln y ~ Normal(x, sigma)``, so the mean is ``exp(x + sigma**2 / 2)``.

    Predictions, scores and limits of detection are in the units of the values.

    Parameters
    ----------
    sigma : float, optional
        The standard deviation of the logarithm's noise. Learned if None.
    scale_by : {None, "row", "col", "both"}
        Multiply ``sigma`` by a learned, partially pooled factor for each row, column or both.
    """

    name: ClassVar[str] = "lognormal"
    support: ClassVar[Support] = Support.POSITIVE
    roles: ClassVar[tuple[str, ...]] = ("censored",)  # a precision would change the mean
    remedies: ClassVar = {
        "heavier": 'Fit the logarithms, with likelihood="student_t".',
        "skew": 'Fit the logarithms, with likelihood="skew_t".',
    }

    @property
    def mean_link(self) -> Link:
        if (sigma := self.sigma) is None or self.scale_by:
            return Link("log")
        return Link("log", lambda mean: np.log(mean) - sigma**2 / 2)

    def encode(self, values: Array, describe: Describe) -> Array:
        rule = "The lognormal likelihood needs values above 0 (for a limit, use censored=)"
        refuse_values(values <= 0, values, describe, rule)
        return np.log(super().encode(values, describe))

    def decode(self, y: Array) -> Array:
        return np.exp(y)

    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        exact = by_cell(params["censored"] == 0, x) if "censored" in params else True
        return super().log_density(y, x, params) - exact * y

    def total_log_density(self, outcome: Outcome, x: Array, params: Params) -> float:
        return float(self.log_density(outcome.y, x, outcome.at_cells(params, outcome.at)).sum())

    def prob_above(self, value: float, x: Array, params: Params) -> Array:
        return super().prob_above(math.log(value), x, params) if value > 0 else np.ones(x.shape)

    def mean(self, x: Array, params: Params) -> Array:
        return exp_rate(x + self._scale(params, x) ** 2 / 2)

    def variance(self, x: Array, params: Params) -> Array:
        return np.expm1(self._scale(params, x) ** 2) * self.mean(x, params) ** 2

    def _pymc_family(self, x: Any, scale: Any, params: Params) -> tuple[str, dict[str, Any]]:
        return "LogNormal", {"mu": x, "sigma": scale}
