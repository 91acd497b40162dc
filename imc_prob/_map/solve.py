"""`IMC.fit_map`: its arguments, and then scales, penalty, restarts, limits and rounding."""

import math
from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.random import Generator

from imc_prob._data import Data
from imc_prob._map import tuning
from imc_prob._map.assembly import Penalty, needs_pilot, penalised, pilot, pilot_point, unpenalised
from imc_prob._map.descent import Descent, enter, finish
from imc_prob._map.limits import Limits, confine, to_grid
from imc_prob._map.objective import L1, RIDGE, Objective, Point
from imc_prob._map.search import dense_start, first_start, in_sparse_basis, search, sparse_start
from imc_prob._model import grid
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._model.spec import Spec
from imc_prob._runs.budget import working_bytes
from imc_prob._support.checks import check_choice, check_count, check_optional_positive
from imc_prob._support.memory import require_memory
from imc_prob._support.seeds import as_entropy
from imc_prob._support.types import Matrix, Seed, State

_RULES = ("auto", "ebic", "cv", *grid.METHODS)
_MOST_BITS = 52  # of a double
_RESTART_BUDGET = 60_000  # observations, over all the default restarts
_SAME_MINIMUM = 1e-2  # nats


def fit_map(
    spec: Spec,
    data: Data,
    with_rank: Callable[[Problem, int], Problem],
    *,
    penalty: Any,
    x_max: float | None,
    q_max: float | None,
    round_to_grid: bool,
    grid_bits: int | None,
    restarts: int | None,
    random_seed: Seed,
) -> tuple[Problem, State, dict[str, Any]]:
    """Do the work of `IMC.fit_map`: give the problem, the estimate and a report on it."""
    check_optional_positive("x_max", x_max)
    check_optional_positive("q_max", q_max)
    if grid_bits is not None:
        check_count("grid_bits", grid_bits)
        if grid_bits > _MOST_BITS:
            raise ValueError(f"grid_bits must be at most {_MOST_BITS}, not {grid_bits}.")
        grid_bits = int(grid_bits)
    if restarts is not None:
        check_count("restarts", restarts)
    x_max, q_max = (None if each is None else float(each) for each in (x_max, q_max))
    rule, weights = _read_penalty(penalty)
    rng = np.random.default_rng(seed := as_entropy(random_seed))
    degrees = [prior.penalty_degree() for prior in spec.priors]
    problem = Problem.build(spec, data)
    bases = [basis.name for side in problem.sides for basis in side.entities.bases]
    if bases and (spec.effects != "full" or x_max is not None):
        raise ValueError(f'With {bases[0]}, fit_map needs effects="full" and no x_max. Or use fit.')
    if rule == "cv" and data.n_observed < tuning.FOLDS:
        raise ValueError(f"penalty='cv' needs at least {tuning.FOLDS} observations.")
    limits = None if x_max is None else _limits(problem, x_max)
    problem = with_rank(problem, seed)
    if rule in grid.METHODS:
        if any(side.n_features and d for side, d in zip(problem.sides, degrees, strict=True)):
            raise ValueError(f"penalty={rule!r} prices non-zeros, so it needs prior='spike_slab'.")
        sizes = _theorem_sizes(f"penalty={rule!r}", problem, limits, q_max)
        weights = grid.prescribed_penalties(
            problem.likelihood, method=rule, level_bits=grid_bits, **sizes
        )
        if not all(map(math.isfinite, weights)):
            raise ValueError(f"penalty={rule!r} is beyond floating point at x_max={x_max:g}.")
    bits = None
    if round_to_grid or grid_bits:
        what = "grid_bits" if grid_bits else "round_to_grid"
        if spec.effects != "none":
            raise ValueError(f"{what} needs effects='none': the grid covers only P and Q.")
        sizes = _theorem_sizes(what, problem, limits, q_max)
        bits = grid_bits or grid.grid_bits(**sizes)

    advice = "That grows with the square of the rank: lower it."
    require_memory(working_bytes(problem, chains=1, at_once=1), "This fit", advice)
    state = {each.key: each.start for each in problem.parameters}
    state |= pilot(problem, rng) if needs_pilot(problem) else problem.outcome.fixed
    base = unpenalised(problem, state, q_max)
    start = first_start(base, state, rng)
    chosen = Penalty(weights) if weights else tuning.choose(rule, base, start, state, rng)
    objective = penalised(base, chosen)
    starts = [start, *_restarts(objective, restarts, rng)]
    restarts = len(starts)
    if needs_pilot(problem) and not objective.has_free_factors:
        starts.append(in_sparse_basis(objective, pilot_point(objective, state)))
    runs = [search(objective, enter(objective, s.coef, s.effects), rng) for s in starts]
    run = _best(objective, runs, limits, bits)
    for side, coef, effects in zip(problem.sides, run.point.coef, run.point.effects, strict=True):
        state |= {side.key("coef"): coef + 0.0, side.key("own"): effects}  # no negative zeros
    report = {
        "penalty": [float(weight) for weight in chosen.weights],
        "standardised": list(chosen.standardised),
        "restarts": restarts,
        "history": [float(value) for value in (*run.history[:-1], run.point.value)],
        "converged": bool(run.converged),
        "penalty_rule": rule,
        "x_max": x_max,
        "q_max": q_max,
        "rounded": bits is not None,
        "grid_bits": bits,
        "is_estimator_4": not any(degrees) and not needs_pilot(problem),
    }
    return problem, state, report


def _read_penalty(penalty: Any) -> tuple[str, tuple[float, float] | None]:
    """Give the rule's name, and the two weights if they are given."""
    if isinstance(penalty, str):
        check_choice("penalty", penalty, _RULES)
        return penalty, None
    penalty = penalty.tolist() if isinstance(penalty, np.ndarray) else penalty
    pair = penalty if isinstance(penalty, tuple | list) else (penalty, penalty)
    if any(isinstance(each, bool) or not isinstance(each, Real) for each in pair):
        raise TypeError(
            f"penalty must be {', '.join(map(repr, _RULES))}, a number or a pair of numbers, "
            f"not {penalty!r}."
        )
    if len(pair) != 2 or not all(0 <= each < math.inf for each in pair):
        raise ValueError(
            f"penalty must be one or two finite numbers of at least 0, not {penalty!r}."
        )
    return "given", (float(pair[0]), float(pair[1]))


def _limits(problem: Problem, x_max: float) -> Limits:
    low = problem.likelihood.mean_link.floor or -x_max
    if low >= x_max:
        raise ValueError(f"x_max ({x_max:g}) must exceed the likelihood's x_min ({low:g}).")
    unobserved = _unobserved(problem.rows), _unobserved(problem.cols)
    return Limits(low, x_max, problem.outcome.centre, unobserved)


def _unobserved(side: Side) -> Matrix:
    """Give the design's lines for the ids that are listed without observations."""
    entities = side.entities
    if side.features.is_identity or (entities.features is not None and entities.observed.all()):
        return side.matrix[:0]
    if entities.features is None:  # any new id is predicted from the constant alone
        return side.design(np.empty((int(not entities.observed.all()), 0)))
    cold = entities.lines.take(np.flatnonzero(~entities.observed))
    return side.design(entities.encoding.encode(cold).values)


def _theorem_sizes(
    what: str, problem: Problem, limits: Limits | None, q_max: float | None
) -> dict[str, Any]:
    """Give the sizes and amplitudes that set the theorem's grid and penalties."""
    if limits is None or q_max is None:
        raise ValueError(f"{what} needs both x_max and q_max.")
    shape, largest = [], []
    for side, lines in zip(problem.sides, limits.unobserved, strict=True):
        if not side.n_features:
            raise ValueError(f"{what} needs {side.name}_features, or effects='none'.")
        parts = [part[:, : side.n_features] for part in (side.matrix, lines)]
        largest.append(max(float(abs(part).max()) for part in parts if part.shape[0]))
        shape.append(side.size + lines.shape[0])
    return {
        "shape": tuple(shape),
        "n_features": tuple(side.n_features for side in problem.sides),
        "rank": problem.spec.rank,
        "a_max": largest[0],
        "b_max": largest[1],
        "q_max": q_max,
        "x_max": limits.high,
    }


def _restarts(objective: Objective, count: int | None, rng: Generator) -> Iterator[Point]:
    """Give all starts but the first. Small problems have more local minima, and get more."""
    most = 1 if objective.has_free_factors else 10 if objective.has_prices else 2
    for number in range(1, count or min(_RESTART_BUDGET // objective.observed.y.size, most)):
        if objective.has_prices and number >= 3 and number % 3:
            yield sparse_start(objective, rng)
        else:
            yield dense_start(objective, rng, least_squares=number % 2 == 0)


def _best(
    objective: Objective, runs: list[Descent], limits: Limits | None, bits: int | None
) -> Descent:
    """Finish the runs from the lowest up, while one could still win under the limits."""
    best, last = None, -np.inf
    for rough in sorted(runs, key=lambda run: run.point.value):
        if best and rough.point.value > best.point.value - _SAME_MINIMUM:
            break
        if rough.point.value > last + _SAME_MINIMUM:
            last, free = rough.point.value, rough.then(finish(objective, rough.point))
            if run := confine(objective, free, limits) if limits else free:
                run = Descent(_tidy(objective, run.point), run.history, run.converged)
                run = to_grid(objective, run, limits, bits) if limits and bits else run
            best = run if run and (not best or run.point.value < best.point.value) else best
    if best is None:
        assert limits is not None
        raise ValueError(
            f"Found no fit with every cell between {limits.low:g} and "
            f"x_max={limits.high:g}. The features may not allow one: add a constant "
            'feature to each side, use effects="bias", or leave x_max out.'
        )
    return best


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
