"""Points to descend from."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from imc_prob._map.descent import descend, enter
from imc_prob._map.objective import BOUND, RIDGE, Objective, Penalties, Point
from imc_prob._model.sparse_basis import principal_basis, sparse_basis
from imc_prob._support.types import Array

_DENSE_SWEEPS = 12


def _dense_sd(half: Penalties) -> Array:
    """Give sds (r1, 1) at which all the features together make a factor of the usual size."""
    features = half.side.features
    total = float(features.mean_squares @ features.size**-2.0) or 1.0
    return (half.side.magnitude / np.sqrt(total) / features.size)[:, None]


def relaxed(objective: Objective, components: Array) -> Objective:
    """Give some components a weak ridge in place of their penalties and bounds."""
    terms = [half.terms.copy() for half in objective.halves]
    for half, own in zip(objective.halves, terms, strict=True):
        features = half.block[0]
        own[:, features, components] = 0
        own[RIDGE][features, components] = _dense_sd(half) ** -2.0
        own[BOUND][features, components] = np.inf
    return objective.with_terms(terms)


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
    coef[1][half.block[0], components] = _dense_sd(half) * draws
    if half.side.has_own_factors:
        shape = (len(effects[1]), components.size)
        effects[1][:, components] = rng.normal(0, half.side.magnitude / 2, shape)
    return coef, effects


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
    cheap = objective.repriced(rng.random() ** 2)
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
