"""Choose the penalty: by a rule of thumb, by an information criterion or by cross-validation."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from imc_prob._map.assembly import Penalty, penalised
from imc_prob._map.descent import curvature_at, descend, enter
from imc_prob._map.objective import L1, PRICE, RIDGE, Objective, Point
from imc_prob._map.search import first_start, search
from imc_prob._support.types import State

FOLDS = 5
_L0_FACTORS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)  # of the automatic penalty
_L1_FACTORS = (0.125, 0.25, 0.5, 0.7, 1.0, 1.4, 2.0, 3.0, 5.0)
_RIDGE_FACTORS = (1 / 16, 0.25, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0)


def _log_sizes(objective: Objective) -> tuple[float, float]:
    """Give ln(m) / 2 and ln(p), for m observations and p entries of P and Q."""
    entries = objective.rank * sum(half.side.n_features for half in objective.halves)
    return math.log(objective.observed.y.size) / 2, math.log(max(entries, 1))


def choose(rule: str, objective: Objective, start: Point, scales: State, rng: Generator) -> Penalty:
    """Give the penalty under "auto", "ebic" or "cv"."""
    base = _automatic(objective, start)
    if rule == "ebic":
        return _by_ebic(objective, base, start, rng)
    return _by_cross_validation(objective, base, scales, rng) if rule == "cv" else base


def _automatic(objective: Objective, start: Point) -> Penalty:
    """Give a unit-free penalty, or the one that a prior's fixed scale implies."""
    weights, standardised = [], []
    for index, half in enumerate(objective.halves):
        scale, degree = half.side.prior.fixed_scale, half.side.prior.penalty_degree()
        if degree == PRICE:
            weight = max(_log_sizes(objective))
        elif scale is not None:
            weight = 1 / scale if degree == L1 else 0.5 / scale**2
        elif not half.side.n_features:
            weight = 0.0
        elif degree == L1:
            weight = _l1_weights(objective, start)[index]
        else:  # the prior's variance is taken to be the start's mean square
            entries = start.coef[index][half.block] * half.side.features.size[:, None]
            weight = 0.5 / max(float(np.mean(entries**2)), 1e-12 * half.side.magnitude**2)
        weights.append(weight)
        standardised.append(scale is None or degree == PRICE)
    return Penalty((weights[0], weights[1]), (standardised[0], standardised[1]))


def _l1_weights(objective: Objective, start: Point) -> list[float]:
    """Threshold at the number of standard errors that is about minimax for the sparsity seen."""
    priced = objective.copy()
    for half in priced.halves:
        half.terms[PRICE][half.block] = max(_log_sizes(objective))
    selected = descend(priced, priced.adopt(start), sweeps=4).point
    weights, costs = [0.0, 0.0], [0.0, 0.0]
    for index, half in enumerate(objective.halves):
        kept, size = selected.coef[index][half.block] != 0, half.side.features.size[:, None]
        if kept.size:
            threshold = max(math.sqrt(2 * math.log(kept.size / max(kept.sum(), 1))) - 1, 0.3)
            curvature = curvature_at(objective, start, index)[half.block]
            weights[index] = threshold * math.sqrt(np.mean(curvature / size**2))
            norm = np.abs(selected.coef[index][half.block] * size).sum()
            is_l1 = half.side.prior.penalty_degree() == L1
            costs[index] = weights[index] * norm if is_l1 else 0.0
    if min(costs) == 0 or objective.has_free_factors:
        return weights
    # The fit rescales P against Q until they cost the same, which would lower one threshold.
    return [weight * max(costs) / cost for weight, cost in zip(weights, costs, strict=True)]


def _by_ebic(objective: Objective, base: Penalty, start: Point, rng: Generator) -> Penalty:
    """Minimise the extended BIC, in which a non-zero costs ln(m) / 2 + ln(p)."""
    price = sum(_log_sizes(objective))
    is_l0 = [half.side.prior.penalty_degree() == PRICE for half in objective.halves]
    if all(is_l0):  # the objective at this price is the criterion itself
        return replace(base, weights=(price, price))
    penalties = [
        replace(each, weights=tuple(np.where(is_l0, price, each.weights).tolist()))
        for each in _candidates(objective, base)
    ]
    fits = _path(objective, penalties, start, rng)
    return penalties[int(np.argmin([_ebic(*fit) for fit in fits]))]


def _ebic(objective: Objective, point: Point) -> float:
    per_parameter, per_choice = _log_sizes(objective)
    total = objective.observed.value(point.x[0])
    for index, half in enumerate(objective.halves):
        coef = point.coef[index][half.block]
        total += 0.5 * float(np.sum(half.precision * point.effects[index] ** 2))
        if half.side.prior.penalty_degree() == RIDGE:  # effective parameters, one by one
            curvature = curvature_at(objective, point, index)[half.block]
            total += per_parameter * np.sum(curvature / (curvature + half.terms[RIDGE][half.block]))
        else:
            total += (per_parameter + per_choice) * np.count_nonzero(coef)
    return total


def _by_cross_validation(
    objective: Objective, base: Penalty, scales: State, rng: Generator
) -> Penalty:
    """Give the multiple of the automatic penalty that best predicts held-out observations."""
    penalties, observed = _candidates(objective, base), objective.observed
    fold_of = rng.permutation(observed.y.size) % FOLDS
    losses = np.zeros(len(penalties))
    for fold in range(FOLDS):
        held_out = observed.take(fold_of == fold)
        training = replace(objective, losses=[observed.take(fold_of != fold)])
        start = first_start(training, scales, rng)
        for place, (_, point) in enumerate(_path(training, penalties, start, rng)):
            losses[place] += held_out.value(objective.latent(point.theta, held_out.cells))
    # Of penalties that give the same fits, the middle one is the safest on all the data.
    best = np.flatnonzero(losses <= np.nanmin(losses) + 0.1)
    return penalties[best[best.size // 2]]


def _candidates(objective: Objective, base: Penalty) -> list[Penalty]:
    kinds = {half.side.prior.penalty_degree() for half in objective.halves}
    degree = kinds.pop() if len(kinds) == 1 else L1
    factors = {PRICE: _L0_FACTORS, L1: _L1_FACTORS, RIDGE: _RIDGE_FACTORS}[degree]
    return [replace(base, weights=(f * base.weights[0], f * base.weights[1])) for f in factors]


def _path(
    objective: Objective, penalties: Sequence[Penalty], point: Point, rng: Generator
) -> Iterator[tuple[Objective, Point]]:
    """Fit under rising penalties, each from the last fit."""
    for penalty in penalties:
        own = penalised(objective, penalty)
        point = search(own, enter(own, point.coef, point.effects), rng).point
        yield own, point
