"""Build the objective of a problem, with the unknown scales estimated and then held fixed.

Minimising over a variance too would drive it, and the objective, down without limit.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from imc_prob._data import CellPositions
from imc_prob._gibbs.chain import Chain
from imc_prob._map.losses import LikelihoodLoss
from imc_prob._map.objective import BOUND, L1, PRICE, RIDGE, Design, Objective, Penalties, Point
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._support.types import State

# The variance that a side's own curvature gives leaves the shrinkage just at the level where noise
# starts to be fitted, so it is inflated. Chosen on simulations.
_INFLATION = 1.5
_WARM_UP, _DRAWS = 100, 50


@dataclass(frozen=True)
class Penalty:
    weights: tuple[float, float]  # for P and for Q
    standardised: tuple[bool, bool] = (False, False)  # applies to features scaled to size 1


def needs_pilot(problem: Problem) -> bool:
    """Whether the objective has a noise parameter or an added effect's sd that is not given."""
    return bool(problem.outcome.noise or problem.cell_features) or problem.spec.effects != "none"


def pilot(problem: Problem, rng: Generator) -> State:
    """Run one short Gibbs chain, and give its last coefficients with its mean scales."""
    chain = Chain(problem, rng)
    chain.start()
    for iteration in range(_WARM_UP):
        chain.warm_up(iteration)
    names = [each.name for each in problem.outcome.noise]
    names += [side.key(part) for side in problem.sides for part in ("scale", "own_sd", "pools")]
    names += [side.key("group_sd") for side in problem.sides if side.groups]
    if problem.cell_features:
        names += [each.key for each in problem.cell_features.parameters]
    draws: list[State] = []
    for _ in range(_DRAWS):
        chain.sweep()
        state = chain.state()
        draws.append({name: state[name] for name in names})
    # The median, because a dispersion or a number of degrees of freedom may have no mean.
    return state | {name: np.median([each[name] for each in draws], axis=0) for name in names}


def unpenalised(problem: Problem, scales: State, q_max: float | None) -> Objective:
    """Give the negative log-likelihood, the added effects' ridge terms and the bounds."""
    p_max, q_max = (np.inf, np.inf) if q_max is None else (1.0, q_max)
    rows, cols = problem.sides
    halves = [_half(rows, cols, scales, p_max), _half(cols, rows, scales, q_max)]
    outcome, at = problem.outcome, problem.outcome.at
    shift = at.offset + outcome.centre
    if term := problem.cell_features:
        shift = shift + term.design(at) @ scales["cell_weights"]
    at = CellPositions(at.rows.astype(np.intp), at.cols.astype(np.intp), at.columns)
    params = {name: scales[name] for name in outcome.start}
    objective = Objective(halves, [LikelihoodLoss(at, outcome.y, shift, outcome, params)])
    return _with_uncertainty(objective, scales) if objective.has_free_factors else objective


def _half(side: Side, other: Side, scales: State, bound: float) -> Penalties:
    r1, rank, scale = side.n_features, side.rank, scales[side.key("scale")]
    terms = np.zeros((4, side.matrix.shape[1], side.width))
    terms[BOUND] = np.inf
    terms[BOUND, :r1, :rank] = bound
    if side.has_constant:
        pinned = side.constant_sd == 0
        terms[RIDGE, :r1, rank] = (side.features.size / scale[rank]) ** 2
        terms[RIDGE, r1] = np.where(pinned, 1.0, side.constant_sd) ** -2.0
        terms[BOUND, r1, pinned] = 0
        if side.pooling:
            terms[RIDGE, r1, :rank] = scales[side.key("pools")][0] ** -2.0
    for g, group in enumerate(side.groups):
        terms[RIDGE, group.lines] = scales[side.key("group_sd")][g] ** -2.0
    if side.prior.penalty_degree() == PRICE and other.has_own_factors:
        # Under a flat slab this side could grow until the other's own effects cost nothing.
        terms[RIDGE, :r1, :rank] = np.outer(side.unit, scale[:rank]) ** -2.0
    precision = np.tile(scales[side.key("own_sd")] ** -2.0, (side.size, 1))
    return Penalties(side, Design(side.matrix), terms, precision)


def _with_uncertainty(objective: Objective, scales: State) -> Objective:
    """Shrink each factor by the variance of those it multiplies, as variational Bayes would.

    A joint minimum treats the other side's own effects as known, and would otherwise fit noise.
    """
    point, observed = pilot_point(objective, scales), objective.observed
    weight, halves = observed.information(point.x[0]), list(objective.halves)
    for index, half in enumerate(objective.halves):
        other = objective.halves[1 - index]
        if not other.side.has_own_factors:
            continue
        own, theirs = observed.cells[index], observed.cells[1 - index]
        shrinkage = np.zeros(point.theta[index].shape)
        for k in range(objective.rank):
            seen = np.bincount(theirs, weight * point.theta[index][own, k] ** 2, other.side.size)
            variance = _INFLATION / (seen + other.precision[:, k])
            shrinkage[:, k] = np.bincount(own, weight * variance[theirs], half.side.size)
        halves[index] = replace(half, shrinkage=shrinkage)
    return replace(objective, halves=halves)


def penalised(objective: Objective, penalty: Penalty) -> Objective:
    """Add the penalties of P and Q, each in the form that its prior gives."""
    objective = objective.copy()
    for index, half in enumerate(objective.halves):
        side, other = half.side, objective.halves[1 - index].side
        weight, block = penalty.weights[index], half.terms[:, *half.block]
        size = side.features.size[:, None] if penalty.standardised[index] else 1.0
        if side.prior.penalty_degree() == L1:
            block[L1] = weight * size
        elif side.prior.penalty_degree() == RIDGE:
            block[RIDGE] = 2 * weight * size**2
        else:
            block[PRICE] = weight
            shrunk = other.n_features and other.prior.penalty_degree() != PRICE
            if shrunk and np.isinf(block[BOUND]).all() and not block[RIDGE].any():
                # Unbounded, this side could grow until the other's penalty vanished.
                block[BOUND] = side.magnitude / size if penalty.standardised[index] else 1.0
    return objective


def pilot_point(objective: Objective, scales: State) -> Point:
    """Evaluate at the pilot chain's last draw."""
    sides = [half.side for half in objective.halves]
    coef, effects = ([scales[side.key(part)] for side in sides] for part in ("coef", "own"))
    return objective.at(coef, effects)
