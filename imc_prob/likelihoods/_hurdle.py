"""Exact zeros beside positive values."""

import math
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.scales import HALF_T, log_scale_prior, slice_sample
from imc_prob._data import Records
from imc_prob._support.checks import check_choice
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Describe, Pair, Params, State
from imc_prob.likelihoods._base import Likelihood, NoiseParameter, Outcome, Support, as_likelihood
from imc_prob.likelihoods._bernoulli import Bernoulli
from imc_prob.likelihoods._censoring import normals_above
from imc_prob.likelihoods._links import Link
from imc_prob.likelihoods._noise_scales import SIDES, pooled_by_id
from imc_prob.likelihoods._refusals import refuse_values
from imc_prob.likelihoods._scoring import sum_normal_log_cdf
from imc_prob.likelihoods._student_t import UPDATE_SHARE

_GATE = Bernoulli("probit")
_LEVEL_SD, _LOG_SLOPE_SD, _OWN_SD = 2.5, 1.0, 0.5  # of the priors of a, ln b, and the ids' sds


@dataclass(frozen=True)
class Hurdle(Likelihood):
    """Exact zeros beside positive amounts, such as rainfall, spending or percent cover.

    ``Pr(y_ij > 0) = Phi(a + a_i + a_j + b (x_ij - pivot))``, and a positive y follows ``family``.
    So the chance and the amount share x, through a learned slope b > 0, and the chance has a
    partially pooled level of its own for each row and column. A zero's score is a log mass.

    Parameters
    ----------
    family : "lognormal" or LogNormal
        The law of the positive values.
    chance_by : {"both", "row", "col", None}
        Which of a_i and a_j there are.
    pivot : float, optional
        By default, the mean logarithm of the positive training values.
    """

    family: Any = "lognormal"
    _: KW_ONLY
    chance_by: str | None = "both"
    pivot: float | None = field(default=None, repr=False, compare=False)

    name: ClassVar[str] = "hurdle"
    mean_link = Link("log")
    support: ClassVar[Support] = Support.MIXED
    remedies: ClassVar = {
        "uneven": 'Use ip.likelihoods.Hurdle(ip.likelihoods.LogNormal(scale_by="{by}")).'
    }

    def __post_init__(self) -> None:
        object.__setattr__(self, "family", as_likelihood(self.family))
        check_choice("chance_by", self.chance_by, list(SIDES))
        if self.family.support is not Support.POSITIVE:
            raise ValueError(
                f'Hurdle needs a family of positive values, "lognormal", not {self.family.name!r}. '
                'Counts with many zeros suit likelihood="negative_binomial".'
            )

    def encode(self, values: Array, describe: Describe) -> Array:
        refuse_values(values < 0, values, describe, "A hurdle needs values of 0 or more")
        return values

    def has_mass(self, y: Array, params: Params) -> Array:
        return y == 0

    def _completed_by(self, records: Records) -> Self:
        if not (positive := records.values[records.values > 0]).size:
            raise ValueError("A hurdle needs some values above 0, and these data have none.")
        pivot = float(np.sort(self._logs(positive)).mean())
        return self if self.pivot is not None else replace(self, pivot=pivot)

    def _logs(self, y: Array) -> Array:
        """Give the family's y, with a harmless value for a zero."""
        return self.family.encode(np.where(y > 0, y, 1.0), str)

    def _amounts(self, outcome: Outcome) -> tuple[Array, Outcome]:
        """Give the places of the positive values, and the family's outcome of those."""
        if "amounts" not in outcome.constants:
            lines = np.flatnonzero(outcome.y > 0)
            part = outcome.part(self.family, lines, self._logs(outcome.y[lines]))
            noise = tuple(each for each in outcome.noise if "chance" not in each.name)
            outcome.constants["amounts"] = lines, replace(part, noise=noise)
        return outcome.constants["amounts"]

    def _centre_and_spread(self, outcome: Outcome) -> tuple[float, float]:
        centre, spread = self.family._centre_and_spread(self._amounts(outcome)[1])
        return centre, spread if np.ptp(outcome.y[outcome.y > 0]) else 1.0

    def _learned_parameters(self, outcome: Outcome) -> list[NoiseParameter]:
        slope = Law("LogNormal", {"mu": -math.log(outcome.spread), "sigma": _LOG_SLOPE_SD})
        learned = [
            NoiseParameter("chance_level", Law("Normal", {"mu": 0.0, "sigma": _LEVEL_SD}), 0.0),
            NoiseParameter("chance_slope", slope, 1 / outcome.spread),
            *pooled_by_id(outcome, self.chance_by, "chance", _OWN_SD),
        ]
        return self.family._learned_parameters(self._amounts(outcome)[1]) + learned

    def fixed_parameters(self, has_intercept: bool = False) -> dict[str, Any]:
        return self.family.fixed_parameters(has_intercept)

    def _gate(self, x: Any, params: Params) -> Any:
        """Give the probit of the chance of a positive value."""
        gate = params["chance_level"] + params["chance_slope"] * (x - self.pivot)
        return sum((params[f"{side}_chance"] for side in SIDES[self.chance_by]), gate)

    def _chance(self, x: Array, params: Params) -> Array:
        return _GATE.mean(self._gate(x, params), {})

    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        amount = self.family.log_density(self._logs(y), x, params)
        return _GATE.log_density(y > 0, self._gate(x, params), {}) + (y > 0) * amount

    def cdf(self, y: Array, x: Array, params: Params) -> Array:
        beyond = 1 - (y > 0) * self.family.cdf(self._logs(y), x, params)
        return (y >= 0) * (1 - self._chance(x, params) * beyond)

    def places(self, y: Array, x: Array, params: Params) -> Pair:
        high = self.cdf(y, x, params)
        return (y > 0) * high, high

    def mean(self, x: Array, params: Params) -> Array:
        return self._chance(x, params) * self.family.mean(x, params)

    def variance(self, x: Array, params: Params) -> Array:
        chance, amount = self._chance(x, params), self.family.mean(x, params)
        return chance * (self.family.variance(x, params) + (1 - chance) * amount**2)

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        amount = self.family.decode(self.family.sample(rng, x, params))
        return np.where(rng.normal(self._gate(x, params)) > 0, amount, 0.0)

    def derivatives(self, y: Array, x: Array, params: Params) -> Pair:
        pull, bend = _GATE.derivatives(y > 0, self._gate(x, params), {})
        score, weight = self.family.derivatives(self._logs(y), x, params)
        slope = params["chance_slope"]
        return slope * pull + (y > 0) * score, slope**2 * bend + (y > 0) * weight

    def fisher_information(self, x: Array, params: Params) -> Array:
        of_gate = params["chance_slope"] ** 2 * _GATE.fisher_information(self._gate(x, params), {})
        return of_gate + self._chance(x, params) * self.family.fisher_information(x, params)

    def guess(self, y: Array, columns: Params) -> Pair:
        return np.where(y > 0, self._logs(y), (self.pivot or 0.0) - 1), np.ones(y.shape)

    def _crossings(self, rng: Generator, outcome: Outcome, x: Array, params: Params) -> Array:
        """Draw the gate's noise, given the side of 0 on which each sum fell."""
        gate, sign = self._gate(x, outcome.at_cells(params, outcome.at)), 2.0 * (outcome.y > 0) - 1
        return sign * normals_above(rng, -sign * gate)

    def augment(self, rng: Generator, outcome: Outcome, x: Array, params: Params) -> Pair:
        slope, (lines, amounts) = params["chance_slope"], self._amounts(outcome)
        z, w = x + self._crossings(rng, outcome, x, params) / slope, np.full(x.size, slope**2)
        logs, weights = self.family.augment(rng, amounts, x[lines], params)
        w[lines] += weights
        z[lines] += (logs - z[lines]) * weights / w[lines]
        return z, w

    def update(self, rng: Generator, outcome: Outcome, x: Array, params: State, _: Any) -> None:
        lines, amounts = self._amounts(outcome)
        self.family.update(rng, amounts, x[lines], params, None)
        if rng.random() >= UPDATE_SHARE:
            return
        self._draw_slope(rng, outcome, x, params)
        # Given the gate's noise, its levels are those of a linear regression.
        noise = self._crossings(rng, outcome, x, params)
        for side in SIDES[self.chance_by]:
            noise = _draw_own_levels(rng, outcome, side, noise, params)
        precision = x.size + outcome.prior("chance_level")["sigma"] ** -2
        total = noise.sum() + x.size * params["chance_level"]
        params["chance_level"] = rng.normal(total / precision, precision**-0.5)

    def _draw_slope(self, rng: Generator, outcome: Outcome, x: Array, params: State) -> None:
        """Turn the gate about the mean x. Given the gate's noise, it could hardly move."""
        sign, lever = 2.0 * (outcome.y > 0) - 1, float(x.mean()) - (self.pivot or 0.0)
        margins = sign * self._gate(x, outcome.at_cells(params, outcome.at))
        along, old, level = sign * (x - x.mean()), params["chance_slope"], params["chance_level"]
        law, level_sd = outcome.prior("chance_slope"), outcome.prior("chance_level")["sigma"]

        def log_density(log_slope: float) -> float:
            step, off = math.exp(log_slope) - old, (log_slope - law["mu"]) / law["sigma"]
            prior = off**2 + ((level - step * lever) / level_sd) ** 2
            return float(sum_normal_log_cdf(margins + step * along) - prior / 2)

        width = 15 * 10 ** rng.random() / math.sqrt(x.size)  # a slope near 0 is far less sure
        slope = math.exp(slice_sample(rng, log_density, (), math.log(old), min(width, 4.0)))
        params["chance_slope"], params["chance_level"] = slope, level - (slope - old) * lever

    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        family, arguments = self.family.pymc_distribution(x, params)
        # PyMC takes the chance itself, whose logarithm and its complement's must stay finite.
        chance = pm.math.clip(pm.math.invprobit(self._gate(x, params)), 1e-300, 1 - 1e-16)
        return getattr(pm, f"Hurdle{family.__name__}"), {"psi": chance, **arguments}


def _draw_own_levels(
    rng: Generator, outcome: Outcome, side: str, noise: Array, params: State
) -> Array:
    """Update one side's levels of the chance and their sd, and give the gate's noise after it."""
    name, ids = f"{side}_chance", outcome.ids[side == "col"]
    old, prior = params[name], outcome.prior(f"{name}_sd")["sigma"]
    counts = np.bincount(ids, minlength=old.size)
    sums = np.bincount(ids, noise, old.size) + counts * old

    def log_density(log_sd: float) -> float:  # with the levels integrated out
        variance = math.exp(2 * log_sd)
        spread = 1 + counts * variance
        fit = np.sum(variance * sums**2 / spread - np.log(spread)) / 2
        return float(fit + log_scale_prior(log_sd, HALF_T, prior))

    sd = math.exp(slice_sample(rng, log_density, (), math.log(params[f"{name}_sd"]), 1.0))
    precision = counts + sd**-2
    params[name], params[f"{name}_sd"] = rng.normal(sums / precision, precision**-0.5), sd
    return noise + (old - params[name])[ids]
