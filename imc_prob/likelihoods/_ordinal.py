"""Ordered levels, such as ratings. ``edges`` are the cut points between -inf and inf."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.random import Generator
from scipy import linalg, special

from imc_prob._compiled.elementary import exp, if_negative, log, scaled_tail
from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._compiled.simd import LANES, load, magnitude, splat, store, total
from imc_prob._compiled.variates import normal_between
from imc_prob._data import Records
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Describe, Pair, Params, State
from imc_prob.likelihoods._base import (
    Intercept,
    Likelihood,
    Mixture,
    NoiseParameter,
    Outcome,
    Support,
)
from imc_prob.likelihoods._links import Link, normal_cdf, normal_log_mass
from imc_prob.likelihoods._refusals import refuse_values

_MOST_LEVELS = 50
_FIRST_CUT = Law("Normal", {"mu": 0.0, "sigma": 2.5})
_GAPS = Law("LogNormal", {"mu": -0.5, "sigma": 1.0})
_SINGLE_SHARE = 0.2  # of the sweeps, which move each cut alone
_KEEP = -0.5  # of the deviation from the mode, in a joint move: overrelaxation
_FAR = 1e100  # stands for infinity; its square is finite
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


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
    mean_link = Link("ordered probit", noise_variance=1.0)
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

    def guess(self, y: Array, columns: Params) -> Pair:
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
        possible = [
            NoiseParameter("first_cut", _FIRST_CUT, cuts[0]),
            NoiseParameter("cut_gaps", _GAPS, np.diff(cuts), "cut_gap"),
        ]
        return [each for each in possible if each.name not in outcome.fixed]

    def _interval(self, y: Array, x: Array, params: Params) -> Pair:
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
        edges, found = _edges(params), np.full(x.shape, values[0])
        for cut, step in enumerate(np.diff(values), start=1):
            found += step * normal_cdf(x - edges[..., cut])
        return found

    def mean(self, x: Array, params: Params) -> Array:
        return self._expectation(self._values, x, params)

    def variance(self, x: Array, params: Params) -> Array:
        squares = self._expectation(self._values**2, x, params)
        return np.maximum(squares - self.mean(x, params) ** 2, 0)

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

    def derivatives(self, y: Array, x: Array, params: Params) -> Pair:
        low, high = self._interval(y, x, params)
        log_mass = normal_log_mass(low, high) + 0.5 * math.log(2 * math.pi)
        at_low, at_high = (np.exp(-0.5 * end**2 - log_mass) for end in (low, high))  # phi over mass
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
        self, rng: Generator, outcome: Outcome, x: Array, params: State, intercept: Intercept | None
    ) -> float:
        if self.cutpoints is not None:
            return 0.0
        levels, edges, shift = Levels(outcome, x, self._values.size), _edges(params), 0.0
        # A chain's start may be far from home, where only single moves work.
        if not outcome.noise or intercept is None or rng.random() < _SINGLE_SHARE:
            cuts = move_each(rng, outcome, levels, edges)[1:-1]
        else:
            cuts = move_all(rng, outcome, levels, edges, intercept)[1:-1]
            shift = -float(cuts[0]) if intercept.sd else 0.0
        params.update(self._as_parameters(cuts + shift))
        return shift

    def augment(self, rng: Generator, outcome: Outcome, x: Array, params: Params) -> Pair:
        z = np.empty_like(x)
        _draw_latent(rng, outcome.y, x, _edges(params), z)
        return z, np.ones(1)

    def pymc_distribution(self, x: Any, params: Params) -> tuple[Any, dict[str, Any]]:
        import pymc as pm
        import pytensor.tensor as pt

        cuts = params["first_cut"] + pt.concatenate([pt.zeros(1), pt.cumsum(params["cut_gaps"])])
        return pm.OrderedProbit, {"eta": x, "cutpoints": cuts, "compute_p": False}


# The cuts move by Metropolis steps, with the latent noise integrated out.
@subroutine
def _between(low: Any, high: Any) -> tuple[Any, Any, Any, Any]:
    """Give ``Phi(high) - Phi(low)``, ``phi(low)`` and ``phi(high)`` over a factor, and its log."""
    sign = low + high  # mirrored if negative, so that the upper end is the far one
    near, far = if_negative(sign, 0.0 - high, low), if_negative(sign, 0.0 - low, high)
    exponent = if_negative(near, 0.0, -0.5 * near * near)
    at_near, at_far = exp(-0.5 * near * near - exponent), exp(-0.5 * far * far - exponent)
    tail = scaled_tail(magnitude(near)) * at_near
    mass = if_negative(near, 1.0 - tail, tail) - scaled_tail(far) * at_far
    at_low, at_high = if_negative(sign, at_far, at_near), if_negative(sign, at_near, at_far)
    return mass, _NORMAL_PEAK * at_low, _NORMAL_PEAK * at_high, exponent


@kernel
def _level_sums(starts: Array, x: Array, edges: Array, out: Array) -> None:
    """Sum, for each level, ln p, its slopes in the two edges, and their three products.

    ``x`` is sorted by level, and has a vector of padding.
    """
    present = np.empty(LANES)
    for level in range(out.shape[1]):
        fit = a = b = aa = ab = bb = splat(0.0)
        for first in range(starts[level], starts[level + 1], LANES):
            store(present, (0,), 1.0)
            for lane in range(starts[level + 1] - first, LANES):
                present[lane] = 0.0
            latent, counts = load(x, (first,)), load(present, (0,))
            mass, low, high, exponent = _between(edges[level] - latent, edges[level + 1] - latent)
            fit += counts * (log(mass) + exponent)
            share = counts / mass
            low, high = low * share, high * share
            a, b, aa, ab, bb = a - low, b + high, aa + low * low, ab - low * high, bb + high * high
        for line, value in enumerate((fit, a, b, aa, ab, bb)):
            out[line, level] = total(value)


class Levels:
    """The latent values of each level's observations."""

    def __init__(self, outcome: Outcome, x: Array, count: int) -> None:
        if "by_level" not in outcome.constants:
            outcome.constants["by_level"] = np.argsort(outcome.y, kind="stable"), np.sort(outcome.y)
        order, ordered = outcome.constants["by_level"]
        self._x = np.r_[x[order], np.zeros(LANES)]
        self._starts = np.searchsorted(ordered, np.arange(count + 1))
        self.counts = np.diff(self._starts)

    def sums(self, edges: Array) -> Array:
        """Give the lines (6, levels) of `_level_sums`. The first is the log-likelihood."""
        out = np.empty((6, self.counts.size))
        _level_sums(self._starts, self._x, np.clip(edges, -_FAR, _FAR), out)
        return out


def move_each(rng: Generator, outcome: Outcome, levels: Levels, edges: Array) -> Array:
    """Let each free cut take a random step. That works even for rare levels, or far from home."""
    fit = levels.sums(edges)[0]
    counts = levels.counts
    # Cuts of one parity share no level, so one pass over the cells judges them all.
    first_free = 2 if outcome.has_intercept else 1
    for cuts in (range(start, fit.size, 2) for start in (first_free, first_free + 1)):
        proposal = edges.copy()
        for cut in cuts:
            step = 2 * 3 ** rng.uniform(-1, 1) / math.sqrt(counts[cut - 1 : cut + 1].sum() + 1)
            moved = edges[cut] + step * rng.standard_normal()
            proposal[cut] = moved if edges[cut - 1] < moved < edges[cut + 1] else edges[cut]
        proposed_fit = levels.sums(proposal)[0] if cuts else fit
        for cut in cuts:
            trial, beside = edges.copy(), slice(cut - 1, cut + 1)
            trial[cut] = proposal[cut]
            gain = (proposed_fit - fit)[beside].sum() + _log_prior(outcome, trial)
            gain -= _log_prior(outcome, edges)
            if gain > -rng.standard_exponential():
                edges, fit[beside] = trial, proposed_fit[beside]
    return edges


def move_all(
    rng: Generator, outcome: Outcome, levels: Levels, edges: Array, intercept: Intercept
) -> Array:
    """Propose all cuts at once, about a Newton step.

    If there is an intercept, the first cut moves in its stead: the caller takes the first cut from
    x and from all cuts afterwards.
    """

    def expand(edges: Array) -> tuple[float, Array, Array]:
        """Give the log density, and the proposal's mean and Cholesky factor of its precision."""
        fit, a, b, aa, ab, bb = levels.sums(edges)
        cuts = edges[1:-1]
        gaps = np.diff(np.eye(cuts.size), axis=0) / np.diff(cuts)[:, None]
        information = np.diag(bb[:-1] + aa[1:]) + np.diag(ab[1:-1], 1) + np.diag(ab[1:-1], -1)
        # The priors only keep the steps of rare levels within bounds.
        upper = linalg.cholesky(information + 4 * gaps.T @ gaps + np.eye(cuts.size))
        newton = linalg.cho_solve((upper, False), b[:-1] + a[1:])
        density = fit.sum() + _log_prior(outcome, edges)
        if intercept.sd:
            density -= 0.5 * ((intercept.value - cuts[0]) / intercept.sd) ** 2
        return density, cuts + (1 - _KEEP) * newton, upper / math.sqrt(1 - _KEEP**2)

    def log_proposal(edges: Array, mean: Array, upper: Array) -> float:
        return np.log(np.diag(upper)).sum() - 0.5 * np.sum((upper @ (edges[1:-1] - mean)) ** 2)

    density, *forward = expand(edges)
    step = linalg.solve_triangular(forward[1], rng.standard_normal(edges.size - 2))
    proposal = np.r_[-np.inf, forward[0] + step, np.inf]
    if not (np.diff(proposal) > 0).all():
        return edges
    proposed, *back = expand(proposal)
    gain = proposed - density + log_proposal(edges, *back) - log_proposal(proposal, *forward)
    return proposal if gain > -rng.standard_exponential() else edges


def _log_prior(outcome: Outcome, edges: Array) -> float:
    density, log_gaps = 0.0, np.log(np.diff(edges[1:-1]))
    for each in outcome.noise:
        values = log_gaps if each.name == "cut_gaps" else edges[1]
        standard = (values - float(each.law.arguments["mu"])) / float(each.law.arguments["sigma"])
        density -= 0.5 * float(np.sum(standard**2))
    return density - float(log_gaps.sum())
