"""Put a chain's factors at a random start, and later into the sparse basis."""

import numpy as np
from numpy.random import Generator

from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._model.sparse_basis import principal_basis, sparse_basis
from imc_prob._support.types import Array, State

_OWN_ROWS = 64  # enough to show the own effects' size in each direction


def dense_sd(side: Side) -> Array:
    """Give sds (r1, 1) at which all the features together make a factor of the usual size."""
    total = side.features.mean_squares @ side.features.size**-2.0 or 1.0
    return side.magnitude / np.sqrt(total) / side.features.size[:, None]


def randomise(rng: Generator, problem: Problem, state: State) -> State:
    """Give the state, changed in place, with random components of the size that priors expect."""
    for side in problem.sides:
        rank = side.rank
        coef, own = state[side.key("coef")], state[side.key("own")]
        coef[: side.n_features, :rank] = rng.normal(0, dense_sd(side), (side.n_features, rank))
        for group, scale in zip(side.groups, side.group_scale, strict=True):
            coef[group.lines, :rank] = rng.normal(0, scale[:rank], coef[group.lines, :rank].shape)
        if side.has_own_factors:
            own[:, :rank] = side.own_scale[:rank] * rng.standard_normal((side.size, rank))
        # A feature that an earlier run left out would otherwise stay out of the search.
        state |= {side.key(each.name): each.start for each in side.hyperparameters}
    return state


def to_sparse_basis(rng: Generator, problem: Problem, state: State) -> State:
    """Give the state, turned in place so that components are ordered and, if wanted, sparse."""
    rank, sides = problem.spec.rank, problem.sides
    u, v = (side.theta(state)[:, :rank] / np.sqrt(side.size) for side in sides)
    bases = principal_basis(u, v)
    loadings = [_loadings(side, state) @ basis for side, basis in zip(sides, bases, strict=True)]
    if any(each.any() for each in loadings):
        turns = sparse_basis(loadings[0], loadings[1], rng)
        bases = (bases[0] @ turns[0], bases[1] @ turns[1])
    # Q's prior sets the size of v, and u takes the rest.
    size = np.linalg.norm(v @ bases[1], axis=0) / problem.cols.magnitude
    size[size == 0] = 1
    for side, basis in zip(sides, (bases[0] * size, bases[1] / size), strict=True):
        coef, own = state[side.key("coef")], state[side.key("own")]
        coef[:, :rank] = coef[:, :rank] @ basis
        if side.has_own_factors:
            own[:, :rank] = own[:, :rank] @ basis
    return state


def _loadings(side: Side, state: State) -> Array:
    """Give the coefficients that should be sparse, in the units of u."""
    coef = side.coefficients(state)
    if not side.prior.is_sparse or not side.n_features:
        return coef[:0]
    loadings = coef * np.sqrt(side.features.mean_squares)[:, None]
    if not side.has_own_factors:
        return loadings
    # The own effects count as one more feature, so that no basis thins P by swelling them.
    sample = state[side.key("own")][:: -(-side.size // _OWN_ROWS), : side.rank]
    return np.vstack([loadings, sample / len(sample)])
