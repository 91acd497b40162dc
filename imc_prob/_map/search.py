"""Points to descend from: first starts, and moves out of the local minima that descent ends in."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np
from numpy.random import Generator

from imc_prob._gibbs.start import dense_sd
from imc_prob._map.assembly import pilot_point
from imc_prob._map.descent import ROUGH, Descent, curvature_at, descend, enter
from imc_prob._map.objective import BOUND, PRICE, RIDGE, Objective, Point
from imc_prob._model.sparse_basis import principal_basis, sparse_basis
from imc_prob._support.types import Array, State

_DENSE_SWEEPS = 12
_MOST_ROUNDS = 10
_SHEARS_TRIED = 4  # in each round
_SHEAR_STEPS = 20  # scored for each pair of components
_TRIAL_SWEEPS = 6


def relaxed(objective: Objective, components: Array) -> Objective:
    """Give some components a weak ridge in place of their penalties and bounds."""
    objective = objective.copy()
    for half in objective.halves:
        features = half.block[0]
        half.terms[:, features, components] = 0
        half.terms[RIDGE][features, components] = dense_sd(half.side) ** -2.0
        half.terms[BOUND][features, components] = np.inf
    return objective


def seeded(
    objective: Objective, point: Point, components: Array, rng: Generator, share: float = 1.0
) -> tuple[list[Array], list[Array]]:
    """Give unknowns in which some components have u = 0 and a random v, on a share of features."""
    keep = np.ones(objective.rank)
    keep[components] = 0
    coef, effects = objective.transformed(point, [np.diag(keep)] * 2)
    half = objective.halves[1]
    draws = rng.standard_normal((half.side.n_features, components.size))
    if share < 1 and draws.size:
        lots = rng.random(draws.shape)
        draws *= lots <= np.maximum(share, lots.min(axis=0))
    coef[1][half.block[0], components] = dense_sd(half.side) * draws
    if half.side.has_own_factors:
        shape = (len(effects[1]), components.size)
        effects[1][:, components] = rng.normal(0, half.side.magnitude / 2, shape)
    return coef, effects


def first_start(objective: Objective, scales: State, rng: Generator) -> Point:
    # Own effects' sds belong to the pilot's own components, so only its basis suits them.
    if objective.has_free_factors:
        return pilot_point(objective, scales)
    return dense_start(objective, rng)


def dense_start(objective: Objective, rng: Generator, *, least_squares: bool = True) -> Point:
    """Fit under a weak ridge from a random point, then turn to the sparsest basis."""
    everything = np.arange(objective.rank)
    dense = relaxed(objective, everything)
    first = replace(dense, losses=[objective.observed.working()]) if least_squares else dense
    point = first.at(*seeded(first, first.origin(), everything, rng))
    point = descend(first, point, sweeps=_DENSE_SWEEPS).point
    point = descend(dense, dense.adopt(point), sweeps=_DENSE_SWEEPS // 3).point
    return in_sparse_basis(objective, point)


def sparse_start(objective: Objective, rng: Generator) -> Point:
    """Start from a few random features, which reaches minima that no dense fit leads to."""
    unknowns = seeded(objective, objective.origin(), np.arange(objective.rank), rng, rng.random())
    cheap = objective.copy(price_factor=rng.random() ** 2)
    return objective.adopt(descend(cheap, cheap.at(*unknowns), sweeps=3).point)


def in_sparse_basis(objective: Objective, point: Point) -> Point:
    """Change the basis of the components, and so not the fit, to make P and Q nearly sparse."""
    principal = principal_basis(*(theta[:, : objective.rank] for theta in point.theta))
    loadings = [
        np.sqrt(half.side.features.mean_squares)[:, None] * coef[half.block] @ basis
        for half, coef, basis in zip(objective.halves, point.coef, principal, strict=True)
    ]
    bases = [first @ then for first, then in zip(principal, sparse_basis(*loadings), strict=True)]
    # Give v its usual size, so that the result is the same in any units.
    size = np.sqrt(np.mean((point.theta[1][:, : objective.rank] @ bases[1]) ** 2, axis=0))
    size = np.where(size > 0, size / objective.halves[1].side.magnitude, 1.0)
    return enter(objective, *objective.transformed(point, [bases[0] * size, bases[1] / size]))


def search(objective: Objective, start: Point, rng: Generator) -> Descent:
    """Descend, then keep every move that leads lower, until none does."""
    if not objective.has_prices:
        return _without_prices(objective, start)
    # At the full price a rough start would lose true non-zeros for good.
    cheap = objective.copy(price_factor=0.5)
    start = descend(cheap, cheap.adopt(start), sweeps=3).point
    run = descend(objective, objective.adopt(start))
    if objective.has_free_factors:  # the own effects' ridge fixes the basis, and no component dies
        return run
    moves = [_shears, _removals, _new_basis, _other_prices, _revival]
    failures = 0
    for move in moves * _MOST_ROUNDS:
        failures += 1
        for trial in move(objective, run.point, rng):
            later = descend(objective, trial, sweeps=_TRIAL_SWEEPS)
            if later.point.value < run.point.value - 10 * ROUGH * max(run.point.n_free, 1):
                run, failures = run.then(later), 0
                break
        if failures == len(moves):
            break
    return run


def _without_prices(objective: Objective, start: Point) -> Descent:
    """Descend, with jumps to the basis that is cheapest under a ridge, which descent creeps to."""
    run = descend(objective, start, sweeps=_TRIAL_SWEEPS)
    for _ in range(0 if objective.has_free_factors else 2):
        weighted = [
            (np.sqrt(half.terms[RIDGE]) * coef)[:, : objective.rank]
            for half, coef in zip(objective.halves, run.point.coef, strict=True)
        ]
        jump = objective.at(*objective.transformed(run.point, principal_basis(*weighted)))
        if jump.value < run.point.value:
            run = run.then(descend(objective, jump, sweeps=_TRIAL_SWEEPS))
    return run.then(descend(objective, run.point))


def _live(objective: Objective, point: Point) -> Array:
    u, v = (theta[:, : objective.rank].any(axis=0) for theta in point.theta)
    return np.asarray(u & v)


def _shears(objective: Objective, point: Point, rng: Generator) -> Iterator[Point]:
    """Add t u_b to u_a and take t v_a from v_b, at a t that zeroes an entry. X does not change."""
    curvature = [curvature_at(objective, point, index) for index in (0, 1)]
    (p, q), prices = point.coef, [half.terms[PRICE] for half in objective.halves]
    found = []
    for a, b in permutations(np.flatnonzero(_live(objective, point)), 2):
        values, direction = np.r_[p[:, a], q[:, b]], np.r_[p[:, b], -q[:, a]]
        moving = np.flatnonzero(direction)
        weight = 0.5 * np.r_[curvature[0][:, a], curvature[1][:, b]][moving]
        price = np.r_[prices[0][:, a], prices[1][:, b]][moving]
        values, direction = values[moving], direction[moving]
        largest = np.argsort(-weight * direction**2 * (values != 0))[:_SHEAR_STEPS]
        steps = -(values / direction)[largest[values[largest] != 0]]
        if steps.size:
            # Each entry will be kept at its price or zeroed at a cost in fit, whichever is less.
            cost = np.minimum(weight * (values + steps[:, None] * direction) ** 2, price).sum(1)
            change = cost.min() - price @ (values != 0)
            if change < 0.5 * price.max():
                found.append((change, a, b, steps[cost.argmin()]))
    for _, a, b, step in sorted(found)[:_SHEARS_TRIED]:
        left, right = np.eye(objective.rank), np.eye(objective.rank)
        left[b, a], right[a, b] = step, -step
        yield enter(objective, *objective.transformed(point, [left, right]))


def _removals(objective: Objective, point: Point, rng: Generator) -> Iterator[Point]:
    """Remove the least useful component, which saves its price on both sides; then all of them."""
    live, identity = np.flatnonzero(_live(objective, point)), np.eye(objective.rank)
    without = (
        objective.at(*objective.transformed(point, [identity - np.diag(identity[k])] * 2))
        for k in live
    )
    if live.size:
        yield min(without, key=lambda each: each.value)
    if live.size > 1:
        yield objective.at(*objective.transformed(point, [0 * identity] * 2))


def _new_basis(objective: Objective, point: Point, rng: Generator) -> Iterator[Point]:
    if _live(objective, point).sum() > 1:
        yield in_sparse_basis(objective, point)


def _other_prices(objective: Objective, point: Point, rng: Generator) -> Iterator[Point]:
    """Let in, or drive out, entries that pay only once the other side has adjusted."""
    for factor in (0.4, 2.0):
        other = objective.copy(price_factor=factor)
        yield objective.adopt(descend(other, other.adopt(point), sweeps=2).point)


def _revival(objective: Objective, point: Point, rng: Generator) -> Iterator[Point]:
    """Fit a dead component to what the others leave."""
    dead = np.flatnonzero(~_live(objective, point))[:1]
    if dead.size:
        dense, cheap = relaxed(objective, dead), objective.copy(price_factor=0.3)
        point = descend(dense, dense.at(*seeded(dense, point, dead, rng)), sweeps=5).point
        point = descend(cheap, enter(cheap, point.coef, point.effects), sweeps=3).point
        yield objective.adopt(point)
