"""What it costs to reach the truth, under a prior or on a grid of estimator (4)."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from imc_prob._model import grid
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._support.types import Array, Pair
from imc_prob._theory.reference import ObservedTruth, Reference
from imc_prob.likelihoods._protocols import bounded

_WORTHS = (1e-9, 1, 2, 3, 4, 6, 8, 12, 16, math.inf)  # entries worth less go in the spike
_INTERVAL = 0.25  # of the spread's logarithm
_PEAK = 0.5  # above the density of the logarithm of a half-t, |normal| or InverseGamma(1, .)

_MOST_BITS = 52
_PATIENCE = 4  # finer grids tried in vain


def of_choices(problem: Problem, observed: ObservedTruth) -> float:
    """Give c, in nats: the prior that the values chose is at most ``exp(c)`` times a fixed one."""
    outcome, rank, x = problem.outcome, problem.spec.rank, observed.x
    # A family costs nothing: for each kind of value, "auto" offers just one that has a bound.
    cost = math.log(rank * (rank + 1)) if problem.spec.grows else 0.0
    starts = {each.key: each.start for each in problem.parameters}
    sized = sum(v.read(starts).size for v in problem.variables if v.law and v.law.is_fixed)
    if not sized:
        return cost
    # The intervals are numbered from the truth's own centre and spread.
    centre = x.mean() * outcome.has_intercept
    spread = math.sqrt(np.mean((x - centre) ** 2) + 1 / observed.information.mean())
    places = [round(math.log(outcome.spread / spread) / _INTERVAL)]
    if outcome.has_intercept:
        least = spread * math.exp((places[0] - 0.5) * _INTERVAL) / outcome.spread
        width = _INTERVAL * least * problem.rows.constant_sd[rank]
        places.append(round((outcome.centre - centre) / width))
    cost += (sized + outcome.has_intercept) * math.log1p(_INTERVAL * _PEAK)
    return cost + sum(math.log(1.5 * (abs(j) + 1) * (abs(j) + 2)) for j in places)


def prior_widths(side: Side, used: Array) -> Array:
    """Give the prior sd of each standard entry, if those that are not used are in any spike."""
    law = side.prior.conditional(side.entries)
    return np.where(used | (not law.has_spike), math.sqrt(2 / law.power), law.spike_ratio)


def best_support(problem: Problem, reference: Reference) -> tuple[Array, list[Array]]:
    """Give each component's multiple of P and fraction of Q, and the entries worth their cost."""
    sides, rank = problem.sides, problem.spec.rank
    p, q = (_size(side, reference, k) for k, side in enumerate(sides))
    live = p * q > 0
    # Whatever the fixed scales miss goes to the learned ones, or else to both sides evenly.
    learns = [bool(side.learns_scale[0] or not side.n_features) for side in sides]
    share, missed = (1 + learns[0] - learns[1]) / 2, np.where(live, p * q, 1)
    balance = missed**share / np.where(live, p, 1)

    def cost(used: list[Array]) -> Array:
        """Give about ``E KL_S + KL(proposal || prior)`` for each component."""
        lost, paid = np.zeros((2, rank))
        for k, side in ((k, side) for k, side in enumerate(sides) if side.n_features):
            sd = side.scale[:rank] * side.unit[:, None] * balance ** (2 * k - 1)
            if side.learns_scale[0] and live.any():
                sd *= (missed[live].mean() if side.prior.shares_scale else missed) ** abs(k - share)
            z, seen = reference.coef[k] / sd, reference.information[k] * sd**2
            prior = prior_widths(side, used[k]) ** 2
            variance = prior / (1 + prior * seen)
            lost += np.sum(seen * (z / (1 + prior * seen)) ** 2, axis=0) / 2
            paid += side.prior.divergence_of(side.entries, z * variance * seen, variance, used[k])
            paid += np.sum(seen * variance, axis=0) / 2
        return np.minimum(lost, reference.strength / 2) + paid

    costs = [cost([worth >= least for worth in reference.worth]) for least in _WORTHS]
    each = np.array(_WORTHS)[np.argmin(costs, axis=0)]
    tried = [[worth >= least for worth in reference.worth] for least in (each, *_WORTHS)]
    # A prior that pools across components may find whole features cheaper than single entries.
    tried += [[used.any(axis=1, keepdims=True) & live for used in pair] for pair in tried]
    return balance, min(tried, key=lambda used: cost(used).sum())


def _size(side: Side, reference: Reference, k: int) -> Array:
    """Give the size of each true component on one side, as a multiple of its prior's."""
    law, rank = side.prior.conditional(side.entries), side.rank
    counted = (reference.worth[k] >= 1) | (not law.has_spike)
    powers = np.abs(reference.coef[k] / side.unit[:, None] / side.scale[:rank]) ** law.power
    size = np.sum(powers * counted, axis=0) / np.maximum(counted.sum(axis=0), 1)
    whole = np.sqrt(np.mean(reference.theta[k][:, :rank] ** 2, axis=0)) / side.magnitude
    return np.where(size > 0, size ** (1 / law.power), whole)


class Candidate(NamedTuple):
    """A point of a grid. Each gives an upper bound on the least cost."""

    cost: float  # in nats, with the code's constant
    penalty: float
    coef: Pair
    bits: int


def candidates(
    reference: Reference, bits: int, prices: tuple[float, float], q_max: float | None
) -> Iterator[Candidate]:
    """Round the truth, without the entries that are worth less than their price, or than none."""
    observed, (p, q) = reference.observed, reference.coef
    top = np.abs(p).max(axis=0)
    p, q = p / np.where(top > 0, top, 1), q * top
    q_max = q_max or float(np.abs(q).max()) or 1.0
    for share in (1e-9, 1, math.inf):
        worth_p, worth_q = (w >= share * c for w, c in zip(reference.worth, prices, strict=True))
        coef = _rounded(p * worth_p, 1.0, bits), _rounded(q * worth_q, q_max, bits)
        x = reference.x(coef)
        penalty = float(np.dot(prices, [np.count_nonzero(each) for each in coef]))
        kl = float(bounded(observed.likelihood).kl_divergence(observed.x, x).sum())
        yield Candidate(kl + penalty + grid.LEAST_PRICE * grid.KRAFT_BITS, penalty, coef, bits)


def on_best_grid(reference: Reference) -> Candidate:
    """Give the cheapest candidate of any grid, each at the least prices that its bound allows."""
    (r1, rank), r2 = reference.coef[0].shape, len(reference.coef[1])
    found: list[Candidate] = []
    for bits in range(1, _MOST_BITS + 1):
        prices = grid.least_prices(bits, n_features=(r1, r2), rank=rank)
        found += candidates(reference, bits, prices, None)
        best = min(found, key=lambda each: each.cost)
        if bits >= best.bits + _PATIENCE:
            break
    return best


def _rounded(values: Array, limit: float, bits: int) -> Array:
    gaps = 2.0**bits - 1
    levels = (2 * np.round((np.clip(values / limit, -1, 1) + 1) / 2 * gaps) / gaps - 1) * limit
    return np.where(np.abs(levels - values) < np.abs(values), levels, 0.0)
