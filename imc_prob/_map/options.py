"""Check the arguments of `IMC.fit_map`, and call the solver."""

import math
from numbers import Real
from typing import Any

import numpy as np

from imc_prob._data import Data
from imc_prob._map.limits import Limits
from imc_prob._map.scales import needs_pilot
from imc_prob._map.solve import Options, solve
from imc_prob._map.tuning import FOLDS
from imc_prob._model import grid
from imc_prob._model.grid import METHODS, prescribed_penalties
from imc_prob._model.parameters import State
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._model.spec import Spec
from imc_prob._runs.budget import working_bytes
from imc_prob._support.checks import check_choice, check_count, check_optional_positive
from imc_prob._support.memory import require_memory
from imc_prob._support.seeds import as_entropy
from imc_prob._support.types import Matrix, Seed

_RULES = ("auto", "ebic", "cv", *METHODS)
_MOST_BITS = 52  # of a double


def fit_map(
    spec: Spec,
    data: Data,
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
    rule, choice = _read_penalty(penalty)
    rng = np.random.default_rng(as_entropy(random_seed))
    degrees = [prior.penalty_degree() for prior in spec.priors]
    problem = Problem.build(spec, data)
    bases = [basis.name for side in problem.sides for basis in side.entities.bases]
    if bases and (spec.effects != "full" or x_max is not None):
        raise ValueError(f'With {bases[0]}, fit_map needs effects="full" and no x_max. Or use fit.')
    if rule == "cv" and data.n_observed < FOLDS:
        raise ValueError(f"penalty='cv' needs at least {FOLDS} observations.")
    limits = None if x_max is None else _limits(problem, x_max)
    if rule in METHODS:
        if any(side.n_features and d for side, d in zip(problem.sides, degrees, strict=True)):
            raise ValueError(f"penalty={rule!r} prices non-zeros, so it needs prior='spike_slab'.")
        sizes = _theorem_sizes(f"penalty={rule!r}", problem, limits, q_max)
        choice = prescribed_penalties(
            problem.likelihood, method=rule, level_bits=grid_bits, **sizes
        )
        if not all(map(math.isfinite, choice)):
            raise ValueError(f"penalty={rule!r} is beyond floating point at x_max={x_max:g}.")
    bits = None
    if round_to_grid or grid_bits:
        what = "grid_bits" if grid_bits else "round_to_grid"
        if spec.effects != "none":
            raise ValueError(f"{what} needs effects='none': the grid covers only P and Q.")
        sizes = _theorem_sizes(what, problem, limits, q_max)
        bits = grid_bits or grid.grid_bits(**sizes)

    require_memory(
        working_bytes(problem, chains=1, at_once=1),
        "This fit",
        "That grows with the square of the rank: lower it.",
    )
    solution = solve(problem, Options(choice, q_max, limits, bits, restarts), rng)
    report = {
        "penalty": [float(weight) for weight in solution.penalty.weights],
        "penalty_rule": rule,
        "standardised": list(solution.penalty.standardised),
        "x_max": x_max,
        "q_max": q_max,
        "rounded": bits is not None,
        "grid_bits": bits,
        "restarts": int(solution.restarts),
        "history": [float(value) for value in solution.history],
        "converged": bool(solution.converged),
        "is_estimator_4": not any(degrees) and not needs_pilot(problem),
    }
    return problem, solution.state, report


def _read_penalty(penalty: Any) -> tuple[str, str | tuple[float, float]]:
    """Give the rule's name, and that name again or the two weights."""
    if isinstance(penalty, str):
        check_choice("penalty", penalty, _RULES)
        return penalty, penalty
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
