"""What the real-valued likelihoods share: y = x + scale * noise."""

import math
from abc import abstractmethod
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.scales import draw_noise_scale
from imc_prob._data import Records
from imc_prob._support.checks import check_choice, check_optional_positive
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Describe, Params, State
from imc_prob.likelihoods._base import Likelihood, NoiseParameter, Outcome, Support, by_cell
from imc_prob.likelihoods._censoring import censored_family, normal_moments
from imc_prob.likelihoods._links import IDENTITY, Link
from imc_prob.likelihoods._noise_scales import (
    SIDES,
    cell_factors,
    pooled_by_id,
    update_factors,
    with_factors,
)
from imc_prob.likelihoods._quantiles import POINTS, quantiles_in_place
from imc_prob.likelihoods._refusals import check_ties, check_ties_by_id, refuse_values
from imc_prob.likelihoods._robust import centre_and_spread, tame

# The scale's prior is InverseGamma(1, this * spread). Its thin left tail keeps the scale off
# zero when the data have no noise.
_SCALE_PRIOR = 0.2
_LOG_SCALE_SD_PRIOR = 0.5
# Under scale_by, smaller residuals than this * spread count as that large. A row or column that
# can be fitted exactly would otherwise have a scale of 0, and an improper posterior.
_LEAST_RESIDUAL = 1e-4
_LARGEST_VALUE = 1e100  # squares and their sums stay finite
_FEWEST_JUDGED = 20  # values, before any is called wild
_VAGUE = 0.1  # lines with less than this share of the median precision set no default size


class LocationScale(Likelihood):
    """A real-valued likelihood whose scale may vary by row, by column or by both.

    A subclass describes its standard noise. A line's precision divides the noise's variance, and
    the sampler draws a censored line's true value afresh for each use. Censoring needs symmetric
    noise, and the three methods that raise NotImplementedError here.
    """

    support: ClassVar[Support] = Support.REAL
    scale_name: ClassVar[str]
    # Whether one wild value leaves the learned scale as it was.
    ignores_outliers: ClassVar[bool] = False
    roles: ClassVar[tuple[str, ...]] = ("censored", "precision")
    scale_by: str | None

    def __post_init__(self) -> None:
        check_optional_positive(self.scale_name, self._fixed_scale)
        check_choice("scale_by", self.scale_by, list(SIDES))

    @property
    def mean_link(self) -> Link:
        return IDENTITY

    @property
    def _fixed_scale(self) -> float | None:
        return getattr(self, self.scale_name)

    @abstractmethod
    def _noise(self, draws: int, params: Params) -> Array:
        """Give the noise's quantiles at scale 1, at `dealt_probabilities`."""

    @abstractmethod
    def _standard_cdf(self, z: Array, params: Params) -> Array:
        """Give the noise's distribution function at scale 1."""

    def _standard_log_cdf(self, z: Array, params: Params) -> Array:
        """Give its logarithm, which is accurate in both tails."""
        raise NotImplementedError

    @abstractmethod
    def _standard_log_density(self, z: Array, params: Params) -> Array:
        """Give the noise's log density at scale 1."""

    @abstractmethod
    def _standard_weight(self, z: Array, params: Params) -> Array:
        """Give minus its derivative, over z: the weight of reweighted least squares."""

    def _standard_above(self, rng: Generator, bounds: Array, params: Params) -> Array:
        """Draw noise of scale 1, given that it exceeds the bounds."""
        raise NotImplementedError

    @abstractmethod
    def _pymc_family(self, x: Any, scale: Any, params: Params) -> tuple[str, dict[str, Any]]:
        """Name the PyMC class of an exact value, with its arguments: x, the scale, any others."""

    def _pymc_log_cdf(self, z: Any, params: Params) -> Any:
        """Give `_standard_log_cdf` in PyTensor."""
        raise NotImplementedError

    def _scale(self, params: Params, x: Any, exp: Any = np.exp) -> Any:
        scale = with_factors(params[self.scale_name], self.scale_by, params, exp)
        return scale * by_cell(params["precision"] ** -0.5, x) if "precision" in params else scale

    def _observed_scale(self, outcome: Outcome, params: Params) -> Any:
        scale, columns = params[self.scale_name], outcome.at.columns
        if self.scale_by is not None:
            scale = scale * cell_factors(outcome, params)
        return scale / np.sqrt(columns["precision"]) if "precision" in columns else scale

    def _completed(self, rng: Generator, outcome: Outcome, x: Array, params: Params) -> Array:
        """Give y with a draw of the true value on each censored line."""
        lines = outcome.censored
        if not lines.size:
            return outcome.y
        scale, y, latent = self._observed_scale(outcome, params), outcome.y.copy(), x[lines]
        step = outcome.at.columns["censored"][lines] * (scale[lines] if np.ndim(scale) else scale)
        y[lines] = latent + step * self._standard_above(rng, (y[lines] - latent) / step, params)
        return y

    def _bound_scale(self) -> float:
        self.require_known("The error bound")
        return float(self.fixed_parameters()[self.scale_name])

    def advice(self, misfit: str) -> str:
        if misfit == "uneven":
            units = 'or likelihood="auto" if they are in different units'
            return f'Use ip.likelihoods.{type(self).__name__}(scale_by="{{by}}"), {units}.'
        shape = {"skew": "skew", "heavier": "nu", "lighter": "nu"}.get(misfit)
        is_learned = shape in set(self.learnable) - set(self.fixed_parameters())
        is_lightest = misfit == "lighter" and not self.heavy_tailed
        if not shape or is_learned or is_lightest or self.support is not Support.REAL:
            return super().advice(misfit)
        is_skewed = "skew" in (shape, *self.learnable)
        name, kind = ("skew_t", "SkewT") if is_skewed else ("student_t", "StudentT")
        by = f'ip.likelihoods.{kind}(scale_by="{self.scale_by}")'
        return f"Use likelihood={by}." if self.scale_by else f'Use likelihood="{name}".'

    def encode(self, values: Array, describe: Describe) -> Array:
        rule = f"Values must be smaller than {_LARGEST_VALUE:g} in size"
        refuse_values(np.abs(values) > _LARGEST_VALUE, values, describe, rule)
        return values

    def _remarks(self, records: Records, outcome: Outcome) -> list[str]:
        y, columns = outcome.y, outcome.at.columns
        exact = np.broadcast_to(columns.get("censored", 0) == 0, y.shape)
        if not exact.any():
            if np.ptp(columns["censored"]) == 0:
                raise ValueError(
                    "Every line is censored on the same side, so the data do not say where the "
                    "values lie. Mark exact values 'none'."
                )
            return []
        values = y[exact]
        judged = _informative({role: each[exact] for role, each in columns.items()})
        if self.heavy_tailed and self._fixed_scale is None:
            check_ties(values, self.name)
        for side in SIDES[self.scale_by] if self.heavy_tailed else ():
            check_ties_by_id(records, side, self.name)
        # No error, since honest heavy tails often look like this, and the user named the model.
        usual = tame(y := values[judged])
        if self.ignores_outliers or y.size < _FEWEST_JUDGED or y.std() <= 2 * y[usual].std():
            return []
        worst = self.decode(y)[np.argmax(np.abs(y - y[usual].mean()))]
        return [
            f"Some values ({np.sum(~usual):,}, such as {worst:g}) lie far from the rest, and under "
            f"the {self.name} likelihood they widen every interval. If they stand for missing "
            'values, give Data missing=. If they are real, use likelihood="auto" or "student_t".'
        ]

    def _centre_and_spread(self, outcome: Outcome) -> tuple[float, float]:
        columns, has_intercept = outcome.at.columns, outcome.has_intercept
        lines = _informative(columns)
        values = (outcome.y - outcome.at.offset)[lines]
        centre, spread = centre_and_spread(values, has_intercept)
        if "censored" in columns and (sides := columns["censored"][lines]).any():
            usual = tame(values, has_intercept)
            mean, sd = normal_moments(values[usual], sides[usual])
            centre, spread = (mean, sd) if has_intercept else (0.0, math.hypot(mean, sd))
        if spread <= 1e-12 * abs(centre):  # a constant, but for rounding
            spread = abs(centre) or 1.0
        return centre, spread

    def guess(self, y: Array, columns: Params) -> tuple[Array, Array]:
        usual = y[tame(y)]
        sd = self._fixed_scale or (usual.std() or 1.0) * _scale_unit(columns)
        z = np.clip(y, usual.min(), usual.max()) + columns.get("censored", 0) * usual.std()
        return z, np.full(y.shape, columns.get("precision", 1) / sd**2)

    def _learned_parameters(self, outcome: Outcome) -> list[NoiseParameter]:
        learned = []
        if self._fixed_scale is None:
            size = outcome.spread * _scale_unit(outcome.at.columns)
            prior = {"alpha": 1.0, "beta": _SCALE_PRIOR * size}
            learned.append(NoiseParameter(self.scale_name, Law("InverseGamma", prior), size))
        return learned + pooled_by_id(outcome, self.scale_by, "log_scale", _LOG_SCALE_SD_PRIOR)

    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        scale = self._scale(params, x)
        z = (y - x) / scale
        density = self._standard_log_density(z, params) - np.log(scale)
        if "censored" in params:
            lines, margin = _margins(z, params)
            density[lines] = self._standard_log_cdf(margin, params)
        return density

    def cdf(self, y: Array, x: Array, params: Params) -> Array:
        return self._standard_cdf((y - x) / self._scale(params, x), params)

    def prob_above(self, value: float, x: Array, params: Params) -> Array:
        return self._standard_cdf((x - value) / self._scale(params, x), params)

    def derivatives(self, y: Array, x: Array, params: Params) -> tuple[Array, Array]:
        scale = self._scale(params, x)
        z = (y - x) / scale
        weight = self._standard_weight(z, params)
        score = z * weight
        if "censored" in params:
            lines, margin = _margins(z, params)
            log_density = self._standard_log_density(margin, params)
            hazard = np.exp(log_density - self._standard_log_cdf(margin, params))
            score[lines] = by_cell(params["censored"][lines], x) * hazard
            # On the wrong side of its limit, a line counts much as an exact one: it is reweighted.
            bend = hazard * (hazard + margin * weight[lines])
            weight[lines] = np.where(margin < 0, hazard / (1 + np.abs(margin)), bend)
        return score / scale, weight / scale**2

    def lopsided(self, outcome: Outcome, ids: Array) -> Array:
        counts = np.bincount(ids)
        return np.bincount(ids[outcome.censored], minlength=counts.size) > 2 / 3 * counts

    def _censored_columns(self, outcome: Outcome, params: Params) -> tuple[Any, ...]:
        """Give what `_scoring.normal` and its like read."""
        return outcome.y, 1 / self._observed_scale(outcome, params), outcome.at.columns["censored"]

    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        import pymc as pm

        name, arguments = self._pymc_family(x, self._scale(params, x, pm.math.exp), params)
        if "censored" not in params or not (sides := params["censored"]).any():
            return getattr(pm, name), arguments

        def log_tail(lines: Array, value: Any, given: dict[str, Any]) -> Any:
            y = pm.math.log(value) if self.support is Support.POSITIVE else value
            latent, scale, *_ = given.values()
            return self._pymc_log_cdf(((latent - y) / scale)[lines] * sides[lines], given)

        return censored_family(getattr(pm, name), arguments, sides, log_tail), {}

    def mean(self, x: Array, params: Params) -> Array:
        return x

    def _quantiles(self, x: Array, params: Params, probs: Array, seeds: Array) -> Array:
        noise = np.atleast_2d(self._scale(params, x))[:, None] * self._noise(x.shape[1], params)
        return quantiles_in_place((x[:, None] + noise).reshape(len(x), -1), probs)

    def _update_scales(
        self, rng: Generator, outcome: Outcome, cost: Array, power: float, params: State
    ) -> None:
        """Update the scales, for a cell likelihood of ``exp(-cost / scale**power) / scale``."""
        columns = outcome.at.columns
        if "precision" in columns:
            cost = cost * (columns["precision"] if power == 2 else np.sqrt(columns["precision"]))
        scale = float(params[self.scale_name])
        prior = None if self._fixed_scale else outcome.prior(self.scale_name)["beta"]
        if self.scale_by is not None:
            if "scale_unit" not in outcome.constants:
                outcome.constants["scale_unit"] = _scale_unit(columns)
            size = outcome.spread * outcome.constants["scale_unit"]
            least = _LEAST_RESIDUAL * min(size, self._fixed_scale or math.inf)
            cost = np.maximum(cost, least**power / power)
        total = float(cost.sum())
        for side in SIDES[self.scale_by]:
            scale, total = update_factors(rng, outcome, side, cost, power, scale, prior, params)
        if prior is not None:
            terms = float(outcome.y.size), total, power
            params[self.scale_name] = draw_noise_scale(rng, scale, terms, prior)


@lru_cache(4)
def dealt_probabilities(draws: int) -> Array:
    """Deal evenly spaced probabilities (., draws) out to the draws, in golden-ratio order.

    Noise at those quantiles leaves far less Monte Carlo error than random noise would.
    """
    points = -(-POINTS // draws) * draws
    ranks = np.argsort(np.argsort(np.arange(points) * (math.sqrt(5) - 1) / 2 % 1))
    return ((ranks + 0.5) / points).reshape(-1, draws)


def _margins(z: Array, params: Params) -> tuple[Array, Array]:
    """Give the censored lines, and how far their x lie inside their tails, from (y - x) / scale."""
    lines = np.flatnonzero(params["censored"])
    return lines, -z[lines] * by_cell(params["censored"][lines], z)


def _scale_unit(columns: Params) -> float:
    """Give the common scale at which a line of median precision has a scale of 1."""
    return math.sqrt(np.median(columns["precision"])) if "precision" in columns else 1.0


def _informative(columns: Params) -> Array | slice:
    if "precision" not in columns:
        return slice(None)
    return columns["precision"] >= _VAGUE * np.median(columns["precision"])
