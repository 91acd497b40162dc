"""Ordered levels, such as ratings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from scipy import special

from imc_prob._compiled.jit import kernel
from imc_prob._compiled.variates import normal_between
from imc_prob._data import Records
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._base import (
    Describe,
    Intercept,
    Likelihood,
    Mixture,
    NoiseParameter,
    Outcome,
    Support,
    refuse_values,
)
from imc_prob.likelihoods._cuts import Levels, move_all, move_each
from imc_prob.likelihoods._links import Link, normal_cdf, normal_log_mass

_MOST_LEVELS = 50
_FIRST_CUT_SD = 2.5
_LOG_GAP_MEAN = -0.5
_LOG_GAP_SD = 1.0
_SINGLE_SHARE = 0.2  # of the sweeps, which move each cut alone


def _density_ratios(low: Array, high: Array) -> tuple[Array, Array]:
    """Give phi(low) and phi(high), each over Phi(high) - Phi(low)."""
    log_mass = normal_log_mass(low, high) + 0.5 * math.log(2 * math.pi)
    return np.exp(-0.5 * low**2 - log_mass), np.exp(-0.5 * high**2 - log_mass)


@kernel
def _draw_latent(rng: Generator, y: Array, x: Array, edges: Array, z: Array) -> None:
    for cell in range(y.size):
        level = int(y[cell])
        z[cell] = x[cell] + normal_between(rng, edges[level] - x[cell], edges[level + 1] - x[cell])


def _edges(params: Params) -> Array:
    """Give the cut points, between -inf and inf, along the last axis."""
    gaps = np.asarray(params["cut_gaps"], dtype=float)
    first = np.asarray(params["first_cut"], dtype=float)[..., None]
    shape = np.broadcast_shapes(first.shape[:-1], gaps.shape[:-1])
    edges = np.full((*shape, gaps.shape[-1] + 3), np.inf)
    edges[..., :1], edges[..., 1:2] = -np.inf, first
    edges[..., 2:-1] = first + np.cumsum(gaps, axis=-1)
    return edges


def _edge_at(edges: Array, index: Array) -> Array:
    index = np.asarray(index).astype(np.intp)
    return edges[index] if edges.ndim == 1 else edges[np.arange(len(edges)), index]


def _increasing(name: str, values: Sequence[float], least: int) -> tuple[float, ...]:
    array = np.asarray(values, dtype=float)
    fits = array.ndim == 1 and least <= array.size < _MOST_LEVELS + least - 1
    if not (fits and np.isfinite(array).all() and (np.diff(array) > 0).all()):
        raise ValueError(
            f"{name} must be increasing numbers for 2 to {_MOST_LEVELS} levels, not {values!r}."
        )
    return tuple(array.tolist())


@dataclass(frozen=True, kw_only=True)
class Ordinal(Likelihood):
    """Ordered levels: ``Pr(y <= levels[k]) = Phi(cutpoints[k] - x)``.

    Parameters
    ----------
    levels : sequence of float, optional
        The possible values, increasing; at most 50. By default those that an ordered category
        declares, or else those in the training data.
    cutpoints : sequence of float, optional
        One fewer than the levels. Learned if None; in a model with an intercept the first is 0.
    """

    levels: Sequence[float] | None = None
    cutpoints: Sequence[float] | None = None

    name: ClassVar[str] = "ordinal"
    support: ClassVar[Support] = Support.LEVELS
    learnable: ClassVar[tuple[str, ...]] = ("cutpoints",)

    def __post_init__(self) -> None:
        if self.levels is not None:
            object.__setattr__(self, "levels", _increasing("levels", self.levels, 2))
        if self.cutpoints is not None:
            object.__setattr__(self, "cutpoints", _increasing("cutpoints", self.cutpoints, 1))
        if self.levels and self.cutpoints and len(self.levels) != len(self.cutpoints) + 1:
            raise ValueError(
                f"{len(self.cutpoints)} cutpoints need {len(self.cutpoints) + 1} levels, but the "
                f"levels are {self.levels}. Name them all with Ordinal(levels=...)."
            )

    @property
    def _values(self) -> Array:
        return np.array(self.levels or range(1, len(self.cutpoints or ()) + 2), dtype=float)

    @property
    def mean_link(self) -> Link:
        return Link("ordered probit", noise_variance=1.0)

    def _completed_by(self, records: Records) -> Self:
        if self.levels is not None:
            return self
        declared = [number for own in records.labels_of(records.cols.ids) for _, number in own]
        levels = np.union1d(records.values, declared if len(set(declared)) <= _MOST_LEVELS else [])
        if not 2 <= levels.size <= _MOST_LEVELS:
            raise ValueError(
                f"The ordinal likelihood needs 2 to {_MOST_LEVELS} levels, but the data have "
                f"{levels.size} distinct values. Give Ordinal(levels=...) or another likelihood."
            )
        return replace(self, levels=levels.tolist())

    def encode(self, values: Array, describe: Describe) -> Array:
        rule = f"The ordinal levels are {self.levels} (set them with Ordinal(levels=...))"
        refuse_values(~np.isin(values, self._values), values, describe, rule)
        return np.searchsorted(self._values, values).astype(float)

    def decode(self, y: Array) -> Array:
        return self._values[y.astype(np.intp)]

    def _marginal_cuts(self, y: Array) -> Array:
        counts = np.bincount(y.astype(np.intp), minlength=self._values.size) + 0.5
        return special.ndtri(np.cumsum(counts)[:-1] / counts.sum())

    def _centre_and_spread(self, outcome: Outcome) -> tuple[float, float]:
        first = self.cutpoints[0] if self.cutpoints else 0.0
        centre = first - self._marginal_cuts(outcome.y)[0] - outcome.at.offset.mean()
        return (float(centre) if outcome.has_intercept else 0.0), 1.0

    def guess(self, y: Array, columns: Params) -> tuple[Array, Array]:
        cuts = np.array(self.cutpoints or self._marginal_cuts(y))
        score, weight = self.derivatives(y, np.zeros(y.shape), self._as_parameters(cuts))
        return score / weight, weight

    @staticmethod
    def _as_parameters(cuts: Array) -> dict[str, Any]:
        return {"first_cut": float(cuts[0]), "cut_gaps": np.diff(cuts)}

    def fixed_parameters(self, has_intercept: bool = False) -> dict[str, Any]:
        if self.cutpoints is not None:
            return self._as_parameters(np.array(self.cutpoints))
        fixed: dict[str, Any] = {"cut_gaps": np.empty(0)} if self._values.size == 2 else {}
        return fixed | ({"first_cut": 0.0} if has_intercept else {})

    def _learned_parameters(self, outcome: Outcome) -> list[NoiseParameter]:
        cuts = self._marginal_cuts(outcome.y)
        gap_prior = {"mu": _LOG_GAP_MEAN, "sigma": _LOG_GAP_SD}
        possible = [
            NoiseParameter(
                "first_cut", Law("Normal", {"mu": 0.0, "sigma": _FIRST_CUT_SD}), cuts[0]
            ),
            NoiseParameter("cut_gaps", Law("LogNormal", gap_prior), np.diff(cuts), "cut_gap"),
        ]
        return [each for each in possible if each.name not in outcome.fixed]

    def _interval(self, y: Array, x: Array, params: Params) -> tuple[Array, Array]:
        edges = _edges(params)
        return _edge_at(edges, y) - x, _edge_at(edges, y + 1) - x

    def log_density(self, y: Array, x: Array, params: Params) -> Array:
        return normal_log_mass(*self._interval(y, x, params))

    def total_log_density(self, outcome: Outcome, x: Array, params: Params) -> float:
        return float(Levels(outcome, x, self._values.size).sums(_edges(params))[0].sum())

    def cdf(self, y: Array, x: Array, params: Params) -> Array:
        return normal_cdf(_edge_at(_edges(params), y + 1) - x)

    def prob_above(self, value: float, x: Array, params: Params) -> Array:
        above = np.array(np.searchsorted(self._values, value, side="right"))
        return normal_cdf(x - _edge_at(_edges(params), above))

    def _expectation(self, values: Array, x: Array, params: Params) -> Array:
        edges, total = _edges(params), np.full(x.shape, values[0])
        for cut, step in enumerate(np.diff(values), start=1):
            total += step * normal_cdf(x - edges[..., cut])
        return total

    def mean(self, x: Array, params: Params) -> Array:
        return self._expectation(self._values, x, params)

    def variance(self, x: Array, params: Params) -> Array:
        return np.maximum(
            self._expectation(self._values**2, x, params) - self.mean(x, params) ** 2, 0
        )

    def sample(self, rng: Generator, x: Array, params: Params) -> Array:
        edges, latent = _edges(params), rng.normal(x)
        return np.sum(latent[..., None] > edges[..., 1:-1], axis=-1)

    def mixture(self, x: Array, params: Params, probs: Array, seeds: Array) -> Mixture:
        edges, values = _edges(params), self._values - self._values[0]
        means, below = np.full(x.shape, values[-1]), np.zeros((values.size + 1, len(x)))
        for cut, step in enumerate(np.diff(values), start=1):
            chance = normal_cdf(edges[..., cut] - x)
            below[cut] = chance.mean(axis=1)
            means -= step * chance
        below[-1] = 1
        levels, quantiles = np.diff(below, axis=0), (below[1:-1] < probs[:, None, None]).sum(axis=1)
        squares = (values[:, None] ** 2 * levels).sum(axis=0)
        variance = np.maximum(squares - np.einsum("cd,cd->c", means, means) / x.shape[1], 0)
        return Mixture(quantiles, means + self._values[0], variance, list(levels))

    @property
    def level_names(self) -> list[str]:
        return [f"p_{value:.12g}" for value in self._values]

    def derivatives(self, y: Array, x: Array, params: Params) -> tuple[Array, Array]:
        low, high = self._interval(y, x, params)
        at_low, at_high = _density_ratios(low, high)
        score = at_low - at_high
        bend = np.nan_to_num(high, posinf=0) * at_high - np.nan_to_num(low, neginf=0) * at_low
        return score, np.clip(score**2 + bend, 0, 1)

    def fisher_information(self, x: Array, params: Params) -> Array:
        information = np.zeros(x.shape)
        for level in map(np.array, range(self._values.size)):
            score, _ = self.derivatives(level, x, params)
            information += np.exp(self.log_density(level, x, params)) * score**2
        return information

    def update(
        self,
        rng: Generator,
        outcome: Outcome,
        x: Array,
        params: dict[str, Any],
        intercept: Intercept | None,
    ) -> float:
        if self.cutpoints is not None:
            return 0.0
        levels = Levels(outcome, x, self._values.size)
        # A chain's start may be far from home, where only single moves work.
        if not outcome.noise or intercept is None or rng.random() < _SINGLE_SHARE:
            params.update(
                self._as_parameters(move_each(rng, outcome, levels, _edges(params))[1:-1])
            )
            return 0.0
        cuts = move_all(rng, outcome, levels, _edges(params), intercept)[1:-1]
        shift = -float(cuts[0]) if intercept.sd else 0.0
        params.update(self._as_parameters(cuts + shift))
        return shift

    def augment(
        self, rng: Generator, outcome: Outcome, x: Array, params: Params
    ) -> tuple[Array, Array]:
        z = np.empty_like(x)
        _draw_latent(rng, outcome.y, x, _edges(params), z)
        return z, np.ones(1)

    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        import pymc as pm
        import pytensor.tensor as pt

        cuts = params["first_cut"] + pt.concatenate([pt.zeros(1), pt.cumsum(params["cut_gaps"])])
        return pm.OrderedProbit, {"eta": x, "cutpoints": cuts, "compute_p": False}
