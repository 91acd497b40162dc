"""Metropolis moves of an ordinal likelihood's cut points, with the latent noise integrated out.

``edges`` are the cut points between -inf and inf.
"""

import math
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import linalg

from imc_prob._compiled.elementary import exp, if_negative, log, magnitude, scaled_tail
from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._compiled.simd import LANES, load, splat, store, total
from imc_prob._support.types import Array
from imc_prob.likelihoods._base import Intercept, Outcome

_KEEP = -0.5  # of the deviation from the mode, in a joint move: overrelaxation
_FAR = 1e100  # stands for infinity; its square is finite
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)


@subroutine
def _interval(low: Any, high: Any) -> tuple[Any, Any, Any, Any]:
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
            mass, low, high, exponent = _interval(edges[level] - latent, edges[level + 1] - latent)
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
            gain = (
                (proposed_fit - fit)[beside].sum()
                + _log_prior(outcome, trial)
                - _log_prior(outcome, edges)
            )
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
        cuts, gaps = (
            edges[1:-1],
            np.diff(np.eye(fit.size - 1), axis=0) / np.diff(edges[1:-1])[:, None],
        )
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
    total, log_gaps = 0.0, np.log(np.diff(edges[1:-1]))
    for each in outcome.noise:
        values = log_gaps if each.name == "cut_gaps" else edges[1]
        standard = (values - float(each.law.arguments["mu"])) / float(each.law.arguments["sigma"])
        total -= 0.5 * float(np.sum(standard**2))
    return total - float(log_gaps.sum())
