"""Build the objective of a problem, and turn a point into a state."""

from dataclasses import dataclass, replace

import numpy as np

from imc_prob._map.losses import LikelihoodLoss
from imc_prob._map.objective import BOUND, L1, PRICE, RIDGE, Design, Objective, Penalties, Point
from imc_prob._model.parameters import State
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side

# The variance that a side's own curvature gives leaves the shrinkage just at the level where noise
# starts to be fitted, so it is inflated. Chosen on simulations.
_INFLATION = 1.5


@dataclass(frozen=True)
class Penalty:
    """The weights of P's and Q's penalties."""

    weights: tuple[float, float]
    standardised: tuple[bool, bool] = (False, False)  # applies to features scaled to size 1

    def times(self, factor: float) -> "Penalty":
        """Multiply both weights."""
        return replace(self, weights=(factor * self.weights[0], factor * self.weights[1]))


def unpenalised(problem: Problem, scales: State, q_max: float | None) -> Objective:
    """Give the negative log-likelihood, the added effects' ridge terms and the bounds."""
    bounds = (np.inf, np.inf) if q_max is None else (1.0, q_max)
    halves = [
        _half(side, other, scales, bound)
        for side, other, bound in zip(problem.sides, problem.sides[::-1], bounds, strict=True)
    ]
    names = problem.outcome.start
    observed = LikelihoodLoss.of(problem, {name: scales[name] for name in names})
    if term := problem.cell_features:
        held = term.design(problem.outcome.at) @ scales["cell_weights"]
        observed = replace(observed, shift=observed.shift + held)
    objective = Objective(halves, [observed])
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
    return Penalties(Design(side, side.matrix), terms, precision)


def _with_uncertainty(objective: Objective, scales: State) -> Objective:
    """Shrink each factor by the variance of those it multiplies, as variational Bayes would.

    A joint minimum treats the other side's own effects as known, and would otherwise fit noise.
    """
    point, observed = pilot_point(objective, scales), objective.observed
    weight, halves = observed.information(point.x[0]), list(objective.halves)
    for index, (half, other) in enumerate(
        zip(objective.halves, objective.halves[::-1], strict=True)
    ):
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
    terms = [half.terms.copy() for half in objective.halves]
    for index, (half, own) in enumerate(zip(objective.halves, terms, strict=True)):
        side, other = half.side, objective.halves[1 - index].side
        weight, block = penalty.weights[index], own[:, *half.block]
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
    return objective.with_terms(terms)


def pilot_point(objective: Objective, scales: State) -> Point:
    """Evaluate at the pilot chain's last draw."""
    sides = [half.side for half in objective.halves]
    coef, effects = ([scales[side.key(part)] for side in sides] for part in ("coef", "own"))
    return objective.at(coef, effects)


def as_state(problem: Problem, scales: State, point: Point) -> State:
    """Join a point to the scales that it was found under."""
    state = {each.key: each.start for each in problem.parameters} | scales
    for side, coef, effects in zip(problem.sides, point.coef, point.effects, strict=True):
        state[side.key("coef")] = coef + 0.0  # no negative zeros
        state[side.key("own")] = effects
    return state
