"""What the real-valued likelihoods share: y = x + scale * noise."""

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.scales import HALF_T_DF
from imc_prob._data import At
from imc_prob._support.checks import check_choice, check_optional_positive
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._base import Describe, Likelihood, Response, refuse_values
from imc_prob.likelihoods._noise_scales import (
    cell_factors,
    draw_common_scale,
    update_factors,
)
from imc_prob.likelihoods._parameters import NoiseParameter
from imc_prob.likelihoods._robust import centre_and_spread, tame

_SIDES: dict[str | None, tuple[str, ...]] = {
    None: (),
    "row": ("row",),
    "col": ("col",),
    "both": ("row", "col"),
}
# The scale's prior is InverseGamma(1, this * spread). Its thin left tail keeps the scale off
# zero when the data have no noise.
_SCALE_PRIOR = 0.2
_LOG_SCALE_SD_PRIOR = 0.5
# Under scale_by, smaller residuals than this * spread count as that large. A row or column that
# can be fitted exactly would otherwise have a scale of 0, and an improper posterior.
_LEAST_RESIDUAL = 1e-4
_LARGEST_VALUE = 1e100  # squares and their sums stay finite
_FEWEST_JUDGED = 20  # values, before any is called wild
_NOISE_POINTS = 2000  # the fewest points behind a predictive quantile


class LocationScale(Likelihood):
    """A real-valued likelihood whose scale may vary by row, by column or by both."""

    scale_name: ClassVar[str]
    # Whether the noise can treat a minority of the values as outliers from the rest.
    heavy_tailed: ClassVar[bool] = False
    # Whether one wild value leaves the learned scale as it was.
    ignores_outliers: ClassVar[bool] = False
    scale_by: str | None

    def __post_init__(self) -> None:
        check_optional_positive(self.scale_name, self._fixed_scale)
        check_choice("scale_by", self.scale_by, list(_SIDES))

    @property
    def _fixed_scale(self) -> float | None:
        return getattr(self, self.scale_name)

    @abstractmethod
    def _standard_quantile(self, probs: Array, params: Params) -> Array:
        """Give the noise's quantiles at scale 1."""

    def _scale(self, params: Params, exp: Any = np.exp) -> Any:
        if self.scale_by is None:
            return params[self.scale_name]
        log_scales = [params[f"{side}_log_scale"] for side in _SIDES[self.scale_by]]
        return params[self.scale_name] * exp(sum(log_scales[1:], log_scales[0]))

    def _observed_scale(self, response: Response, params: Params) -> Any:
        common = params[self.scale_name]
        return common if self.scale_by is None else common * cell_factors(response, params)

    def _bound_scale(self) -> float:
        if self._fixed_scale is None or self.scale_by is not None:
            raise ValueError(
                "The error bound needs one known noise scale, such as "
                f"{type(self).__name__}({self.scale_name}=0.5), not {self!r}."
            )
        return self._fixed_scale

    def encode(self, values: Array, describe: Describe) -> Array:
        rule = f"Values must be smaller than {_LARGEST_VALUE:g} in size"
        refuse_values(np.abs(values) > _LARGEST_VALUE, values, describe, rule)
        return values

    def remarks(self, y: Array) -> list[str]:
        return self._remarks_on_ties(y) + self._remarks_on_wild_values(y)

    def _remarks_on_wild_values(self, y: Array) -> list[str]:
        usual = tame(y)
        if self.ignores_outliers or y.size < _FEWEST_JUDGED or y.std() <= 2 * y[usual].std():
            return []
        worst = y[np.argmax(np.abs(y - y[usual].mean()))]
        return [
            f"Some values ({np.sum(~usual):,}, such as {worst:g}) lie far from the rest, and under "
            f"the {self.name} likelihood they widen every interval. If they stand for missing "
            'values, replace them with NaN. If they are real, use likelihood="student_t".'
        ]

    def _remarks_on_ties(self, y: Array) -> list[str]:
        if not self.heavy_tailed:
            return []
        middle = np.partition(y, y.size // 2)[y.size // 2]  # any majority holds this place
        if np.count_nonzero(y == middle) <= max(y.size / 2, 1):
            return []
        return [
            f"Most values are tied at {middle:g}. The {self.name} likelihood fits those and takes "
            "the rest for outliers, so a learned scale collapses and intervals are too narrow. "
            f"If {middle:g} is a detection limit, mark those lines with Data(..., censored=). "
            "For counts or ratings, use the negative_binomial or ordinal likelihood."
        ]

    def latent_scale(self, y: Array, offset: Array, has_intercept: bool) -> tuple[float, float]:
        centre, spread = centre_and_spread(y - offset, has_intercept)
        if spread <= 1e-12 * abs(centre):  # a constant, but for rounding
            spread = abs(centre) or 1.0
        return centre, spread

    def working_response(self, y: Array) -> tuple[Array, Array]:
        usual = y[tame(y)]
        sd = self._fixed_scale or usual.std() or 1.0
        return np.clip(y, usual.min(), usual.max()), np.full(y.shape, 1 / sd**2)

    def fixed_parameters(self, response: Response | None = None) -> dict[str, Any]:
        return {} if self._fixed_scale is None else {self.scale_name: float(self._fixed_scale)}

    def default_parameters(self, response: Response) -> list[NoiseParameter]:
        learned = []
        if self._fixed_scale is None:
            prior: dict[str, float | str] = {"alpha": 1.0, "beta": _SCALE_PRIOR * response.spread}
            learned.append(NoiseParameter(self.scale_name, "InverseGamma", prior, response.spread))
        for side in _SIDES[self.scale_by]:
            name = f"{side}_log_scale"
            start = np.zeros(response.n_rows if side == "row" else response.n_cols)
            prior = {"nu": HALF_T_DF, "sigma": _LOG_SCALE_SD_PRIOR}
            learned.append(NoiseParameter(f"{name}_sd", "HalfStudentT", prior, _LOG_SCALE_SD_PRIOR))
            learned.append(
                NoiseParameter(name, "Normal", {"mu": 0, "sigma": f"{name}_sd"}, start, side)
            )
        return learned

    def at_cells(self, params: Params, at: At) -> Params:
        indexed = dict(params)
        for side in _SIDES[self.scale_by]:
            name = f"{side}_log_scale"
            indexed[name] = params[name][at.rows if side == "row" else at.cols]
        return indexed

    def mean(self, x: Array, params: Params) -> Array:
        return x

    def latent_with_mean(self, mean: Array) -> Array:
        return mean

    def predictive_quantiles(self, x: Array, params: Params, probs: Array, seeds: Array) -> Array:
        # Evenly spaced noise quantiles, dealt out to the draws in golden-ratio order, leave far
        # less Monte Carlo error than random noise would.
        repeats = -(-_NOISE_POINTS // x.shape[1])
        points = repeats * x.shape[1]
        ranks = np.argsort(np.argsort(np.arange(points) * (math.sqrt(5) - 1) / 2 % 1))
        noise = self._standard_quantile(((ranks + 0.5) / points).reshape(repeats, -1), params)
        scale = np.atleast_2d(self._scale(params))
        values = (x[:, None] + scale[:, None] * noise).reshape(len(x), points)
        values.sort(axis=1)
        return sorted_quantiles(values, probs)

    def _update_scales(
        self, rng: Generator, response: Response, cost: Array, power: float, params: dict[str, Any]
    ) -> None:
        """Update the scales, for a cell likelihood of ``exp(-cost / scale**power) / scale``."""
        scale = float(params[self.scale_name])
        prior = None if self._fixed_scale else response.prior(self.scale_name)["beta"]
        if self.scale_by is not None:
            least = _LEAST_RESIDUAL * min(response.spread, self._fixed_scale or math.inf)
            cost = np.maximum(cost, least**power / power)
        total = float(cost.sum())
        for side in _SIDES[self.scale_by]:
            scale, total = update_factors(rng, response, side, cost, power, scale, prior, params)
        if prior is not None:
            count = float(response.y.size)
            params[self.scale_name] = draw_common_scale(rng, scale, count, total, power, prior)


def sorted_quantiles(ordered: Array, probs: Array) -> Array:
    """Interpolate quantiles (probs, cells) in sorted draws (cells, draws)."""
    last = ordered.shape[1] - 1
    position = np.clip(probs * (last + 1) - 0.5, 0, last)
    below = position.astype(int)
    low, high = ordered[:, below], ordered[:, np.minimum(below + 1, last)]
    return (low + (position - below) * (high - low)).T
