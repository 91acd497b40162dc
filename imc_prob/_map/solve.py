"""The whole fit: scales, penalty, restarts, limits and rounding."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from imc_prob._map import tuning
from imc_prob._map.assembly import Penalty, as_state, penalised, pilot_point, unpenalised
from imc_prob._map.descent import Descent, enter, finish
from imc_prob._map.limits import Limits, confine
from imc_prob._map.objective import L1, RIDGE, Objective, Point
from imc_prob._map.rounding import to_grid
from imc_prob._map.scales import known_scales, needs_pilot, pilot
from imc_prob._map.search import search
from imc_prob._map.starts import dense_start, in_sparse_basis, sparse_start
from imc_prob._model.parameters import State
from imc_prob._model.problem import Problem

_RESTART_BUDGET = 60_000  # observations, over all the default restarts
_SAME_MINIMUM = 1e-2  # nats


@dataclass(frozen=True)
class Options:
    """What the user asked for, checked."""

    penalty: str | tuple[float, float]  # "auto", "ebic", "cv" or the weights
    q_max: float | None = None
    limits: Limits | None = None
    grid_bits: int | None = None
    restarts: int | None = None


@dataclass(frozen=True)
class Solution:
    """The best fit found."""

    state: State
    penalty: Penalty
    history: list[float]
    converged: bool
    restarts: int


def solve(problem: Problem, options: Options, rng: Generator) -> Solution:
    """Minimise the negative log-likelihood plus the penalties."""
    scales = pilot(problem, rng) if needs_pilot(problem) else known_scales(problem)
    base = unpenalised(problem, scales, options.q_max)

    def first_start(objective: Objective) -> Point:
        # Own effects' sds belong to the pilot's own components, so only its basis suits them.
        if objective.has_free_factors:
            return pilot_point(objective, scales)
        return dense_start(objective, rng)

    start = first_start(base)
    if options.penalty == "auto":
        penalty = tuning.automatic(base, start)
    elif options.penalty == "ebic":
        penalty = tuning.by_ebic(base, start, rng)
    elif isinstance(options.penalty, str):
        penalty = tuning.by_cross_validation(base, start, first_start, rng)
    else:
        penalty = Penalty(options.penalty)
    objective = penalised(base, penalty)
    restarts = options.restarts or _default_restarts(objective)
    starts = [start, *(_restart(objective, number, rng) for number in range(1, restarts))]
    if needs_pilot(problem) and not objective.has_free_factors:
        starts.append(in_sparse_basis(objective, pilot_point(objective, scales)))
    runs = [search(objective, enter(objective, s.coef, s.effects), rng) for s in starts]
    run = _best(objective, runs, options)
    state = as_state(problem, scales, run.point)
    return Solution(state, penalty, run.history, run.converged, restarts)


def _default_restarts(objective: Objective) -> int:
    """Small problems have more local minima, and restarts cost them little."""
    if objective.has_free_factors:
        return 1
    size = objective.observed.y.size
    count = int(np.clip(_RESTART_BUDGET // size, 1, 10))
    return count if objective.has_prices else min(count, 2)


def _restart(objective: Objective, number: int, rng: Generator) -> Point:
    if objective.has_prices and number >= 3 and number % 3:
        return sparse_start(objective, rng)
    return dense_start(objective, rng, least_squares=number % 2 == 0)


def _best(objective: Objective, runs: list[Descent], options: Options) -> Descent:
    """Finish the runs from the lowest up, while one could still win under the limits."""
    best, last = None, -np.inf
    for rough in sorted(runs, key=lambda run: run.point.value):
        if best and rough.point.value > best.point.value - _SAME_MINIMUM:
            break
        if rough.point.value > last + _SAME_MINIMUM:
            last, run = rough.point.value, _finished(objective, rough, options)
            best = run if run and (not best or run.point.value < best.point.value) else best
    if best is None:
        assert options.limits is not None
        raise ValueError(
            f"Found no fit with every cell between {options.limits.low:g} and "
            f"x_max={options.limits.high:g}. The features may not allow one: add a constant "
            'feature to each side, use effects="bias", or leave x_max out.'
        )
    return best


def _finished(objective: Objective, rough: Descent, options: Options) -> Descent | None:
    run: Descent | None = rough.then(finish(objective, rough.point))
    if run and options.limits:
        run = confine(objective, run, options.limits)
    if run:
        run = Descent(_tidy(objective, run.point), run.history, run.converged)
    if run and options.limits and options.grid_bits:
        run = to_grid(objective, run, options.limits, options.grid_bits)
    return run and Descent(run.point, [*run.history[:-1], run.point.value], run.converged)


def _tidy(objective: Objective, point: Point) -> Point:
    """Make each component's largest entry of P positive, and 1 if its scale is arbitrary."""
    p = point.coef[0][objective.halves[0].block]
    if not p.size:
        return point
    top = p[np.abs(p).argmax(axis=0), np.arange(objective.rank)]
    top = np.where(top == 0, 1.0, top)
    if any(half.terms[[L1, RIDGE]].any() for half in objective.halves):
        top = np.sign(top)
    return objective.at(*objective.transformed(point, [np.diag(1 / top), np.diag(top)]))
