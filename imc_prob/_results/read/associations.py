"""Correlations between one side's ids, through the other side's own factors."""

from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data import Lookup
from imc_prob._model.sides import Side
from imc_prob._results.predict import matrix
from imc_prob._results.predict.noise import noise_variance
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.checks import check_probability
from imc_prob._support.types import Array

_MOST_IDS = 1000
_MOST_DRAWS = 1000
_NOISE_IDS = 200  # of the other side, over which an id's noise is averaged


def associations(
    predictor: Predictor, side: str, ids: Any, features: Any, prob: float
) -> pd.DataFrame:
    """Give the table of `Posterior.associations`."""
    check_probability("prob", prob)
    k, predictor = matrix.side_index_of(side), predictor.thinned(_MOST_DRAWS)
    own, other = predictor.problem.sides[k], predictor.problem.sides[1 - k]
    if not other.has_own_factors and not other.features.is_identity:
        raise ValueError(
            f"associations(side={side!r}) come from the {other.name}s' own factors, but under "
            f'effects="{predictor.problem.spec.effects}" the {other.name} features explain '
            'everything. Fit with effects="full".'
        )
    ids = own.entities.ids if ids is None else ids
    lookup, which = matrix.places_of(predictor.problem, k, ids, features)
    _check_count(which.size)
    roots = _factor_roots(predictor, other)
    loadings = np.empty((predictor.size, which.size, own.rank))
    for part, factor in matrix.factor_blocks(predictor, k, lookup, which):
        loadings[:, part] = factor[:, : own.rank].transpose(2, 0, 1) @ roots
    variance = (loadings**2).sum(axis=2) + _noise(predictor, k, lookup, which).T
    loadings /= np.sqrt(variance)[:, :, None]
    lines = [
        matrix.interval_columns((loadings[:, a + 1 :] @ loadings[:, a, :, None])[..., 0].T, prob)
        for a in range(which.size - 1)
    ]
    first, second = (lookup.ids[which[each]] for each in np.triu_indices(which.size, 1))
    columns = {name: np.concatenate([each[name] for each in lines]) for name in lines[0]}
    return pd.DataFrame({"first": first, "second": second, **columns})


def _check_count(count: int) -> None:
    if count < 2:
        raise ValueError(f"associations needs at least two different ids, not {count}.")
    if count > _MOST_IDS:
        raise ValueError(
            f"{count:,} ids make {count * (count - 1) // 2:,} pairs, but associations takes at "
            f"most {_MOST_IDS:,} ids. Choose some with ids=, such as the most observed, or an "
            "id's neighbours from similar()."
        )


def _factor_roots(predictor: Predictor, side: Side) -> Array:
    """Give square roots (draws, rank, rank) of the covariance of a side's own factors.

    The ids get random weights (the Bayesian bootstrap), so that it is the covariance in the
    population that they stand for. Unlike ``residual_sd``, it turns with the factors.
    """
    rng, own = np.random.default_rng(predictor.seed), side.effects[-1]  # P itself, if A = I
    covariance = np.empty((predictor.size, side.rank, side.rank))
    for draw in range(predictor.size):
        factors = own.value(predictor.draws.state(draw), side.width)[:, : side.rank]
        weights = rng.dirichlet(np.ones(side.size))
        factors -= weights @ factors
        covariance[draw] = (factors.T * weights) @ factors
    values, vectors = np.linalg.eigh(covariance)
    return vectors * np.sqrt(np.maximum(values, 0))[:, None]


def _noise(predictor: Predictor, k: int, lookup: Lookup, which: Array) -> Array:
    """Give each id's noise variance (ids, draws)."""
    other = matrix.observed_ids(predictor.problem.sides[1 - k])
    across = matrix.some(len(other.ids), _NOISE_IDS)
    groups = np.repeat(np.arange(which.size), across.size)
    mine, theirs = which[groups], np.tile(across, which.size)
    where = ((other, lookup), theirs, mine) if k else ((lookup, other), mine, theirs)
    return noise_variance(
        predictor, matrix.typical_cells(predictor.problem.records, *where), groups
    )
