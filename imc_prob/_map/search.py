"""Leave local minima by moves that alternating descent cannot make."""

from collections.abc import Callable, Iterator
from itertools import permutations

import numpy as np
from numpy.random import Generator

from imc_prob._map.descent import ROUGH, Descent, descend, enter
from imc_prob._map.objective import PRICE, RIDGE, Objective, Point
from imc_prob._map.quadratic import Quadratic
from imc_prob._map.starts import in_sparse_basis, relaxed, seeded
from imc_prob._model.sparse_basis import principal_basis
from imc_prob._support.types import Array

Move = Callable[[Objective, Point, Generator], Iterator[Point]]

_MOST_ROUNDS = 10
_SHEARS_TRIED = 4  # in each round
_SHEAR_STEPS = 20  # scored for each pair of components
_TRIAL_SWEEPS = 6


def search(objective: Objective, start: Point, rng: Generator) -> Descent:
    """Descend, then keep every move that leads lower, until none does."""
    if not objective.has_prices:
        return _without_prices(objective, start)
    # At the full price a rough start would lose true non-zeros for good.
    cheap = objective.repriced(0.5)
    start = descend(cheap, cheap.adopt(start), sweeps=3).point
    run = descend(objective, objective.adopt(start))
    if objective.has_free_factors:  # the own effects' ridge fixes the basis, and no component dies
        return run
    moves: list[Move] = [_shears, _removals, _new_basis, _other_prices, _revival]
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
    curvature = [Quadratic.at(objective, point, index).curvature for index in (0, 1)]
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
        other = objective.repriced(factor)
        yield objective.adopt(descend(other, other.adopt(point), sweeps=2).point)


def _revival(objective: Objective, point: Point, rng: Generator) -> Iterator[Point]:
    """Fit a dead component to what the others leave."""
    dead = np.flatnonzero(~_live(objective, point))[:1]
    if dead.size:
        dense, cheap = relaxed(objective, dead), objective.repriced(0.3)
        point = descend(dense, dense.at(*seeded(dense, point, dead, rng)), sweeps=5).point
        point = descend(cheap, enter(cheap, point.coef, point.effects), sweeps=3).point
        yield objective.adopt(point)
