"""How one side's ids relate to each other.

Associations are their correlations through the other side's own factors, and similarities are the
correlations of their predicted profiles.
"""

from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data import Lookup
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._results.predict import matrix
from imc_prob._results.predict.noise import noise_variance
from imc_prob._results.predict.predictor import BLOCK_BUDGET, Predictor, slices
from imc_prob._results.predict.ranking import find
from imc_prob._support.checks import check_choice, check_count, check_probability
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array
from imc_prob._tables.columns import show_some

_MOST_IDS = 1000
_ASSOCIATION_DRAWS = 1000
_NOISE_IDS = 200  # of the other side, over which an id's noise is averaged

_PROFILE_DRAWS = 500
_DIRECTIONS = 200  # that a profile is reduced to, if it is longer
_SKETCHED_IDS = 2000
_BYTES_PER_LINE = 60  # of the result, at the peak
_FLAT = 1e-10  # a profile's spread, relative to the data's, below which it is only rounding


def _places_of(problem: Problem, k: int, ids: Any, features: Any) -> tuple[Lookup, Array]:
    """Give all the ids that the fit knows something of, and the places of ``ids`` among them."""
    if np.ndim(ids) > 1:
        raise TypeError("ids must be a list of ids, such as one column of a table.")
    side, other = problem.sides[k], problem.sides[1 - k]
    known = find(side, None, features)
    asked = pd.Index(list(ids) if pd.api.types.is_list_like(ids) else [ids])
    if asked.size and asked.isin(other.entities.ids).all() and not asked.isin(known.ids).any():
        raise ValueError(
            f"The ids {show_some(asked)} are among the data's {other.entities.name!r}, not its "
            f"{side.entities.name!r}. For those, pass side={other.name!r}."
        )
    wanted = find(side, ids, features)
    if not wanted.index.size:
        raise ValueError(f"ids is empty: name some of the data's {side.entities.name!r}.")
    places = pd.Index(known.keys).get_indexer(pd.Index(wanted.keys))
    if (places < 0).any():
        raise ValueError(
            f"The fit has neither observations nor features of the {side.name} ids "
            f"{show_some(wanted.ids[places < 0])}. Check their spelling, and side=."
        )
    return known, places[pd.unique(wanted.index)]


def associations(
    predictor: Predictor, side: str, ids: Any, features: tuple[Any, Any], prob: float
) -> pd.DataFrame:
    check_probability("prob", prob)
    check_choice("side", side, ["row", "col"])
    k, predictor = int(side == "col"), predictor.thinned(_ASSOCIATION_DRAWS)
    own, other = predictor.problem.sides[k], predictor.problem.sides[1 - k]
    if not other.has_own_factors and not other.features.is_identity:
        raise ValueError(
            f"associations(side={side!r}) come from the {other.name}s' own factors, but under "
            f'effects="{predictor.problem.spec.effects}" the {other.name} features explain '
            'everything. Fit with effects="full".'
        )
    ids = own.entities.ids if ids is None else ids
    lookup, which = _places_of(predictor.problem, k, ids, features[k])
    if (count := which.size) < 2:
        raise ValueError(f"associations needs at least two different ids, not {count}.")
    if count > _MOST_IDS:
        raise ValueError(
            f"{count:,} ids make {count * (count - 1) // 2:,} pairs, but associations takes at "
            f"most {_MOST_IDS:,} ids. Choose some with ids=, such as the most observed, or an "
            "id's neighbours from similar()."
        )
    roots = _factor_roots(predictor, other)
    loadings = np.empty((predictor.size, which.size, own.rank))
    for part, factor in matrix.factor_blocks(predictor, k, lookup, which):
        loadings[:, part] = factor[:, : own.rank].transpose(2, 0, 1) @ roots
    partners, across = matrix.observed_ids(other), matrix.some(other.size, _NOISE_IDS)
    groups = np.repeat(np.arange(which.size), across.size)
    mine, theirs = which[groups], np.tile(across, which.size)
    where = ((partners, lookup), theirs, mine) if k else ((lookup, partners), mine, theirs)
    cells = matrix.typical_cells(predictor.problem.records, *where)
    variance = (loadings**2).sum(axis=2) + noise_variance(predictor, cells, groups).T
    loadings /= np.sqrt(variance)[:, :, None]
    lines = [
        matrix.interval_columns((loadings[:, a + 1 :] @ loadings[:, a, :, None])[..., 0].T, prob)
        for a in range(which.size - 1)
    ]
    first, second = (lookup.ids[which[each]] for each in np.triu_indices(which.size, 1))
    columns = {name: np.concatenate([each[name] for each in lines]) for name in lines[0]}
    return pd.DataFrame({"first": first, "second": second, **columns})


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


def similar(
    predictor: Predictor, ids: Any, side: str, k: int, features: tuple[Any, Any]
) -> pd.DataFrame:
    check_count("k", k)
    check_choice("side", side, ["row", "col"])
    own = int(side == "col")
    lookup, wanted = _places_of(predictor.problem, own, ids, features[own])
    count, length = len(lookup.ids), predictor.problem.sides[1 - own].size
    if length < 3:
        raise ValueError(
            f"similar needs profiles of at least 3 cells, but each {side} has {length}."
        )
    k = min(k, count - 1)
    require_memory(
        _BYTES_PER_LINE * wanted.size * k + 8 * (count + 3 * length) * min(length, _DIRECTIONS),
        f"The {k:,} neighbours of {wanted.size:,} ids, among {count:,},",
        "Lower k, or ask for fewer ids.",
    )
    profiles = _profiles(predictor.thinned(_PROFILE_DRAWS), own, lookup)
    nearest, values = np.empty((wanted.size, k), dtype=np.intp), np.empty((wanted.size, k))
    for part in slices(wanted.size, 4 * BLOCK_BUDGET // count):
        distance = -profiles[wanted[part]] @ profiles.T
        distance[np.arange(len(distance)), wanted[part]] = np.inf
        best = np.sort(np.argpartition(distance, k, axis=1)[:, :k], axis=1)
        order = np.argsort(np.take_along_axis(distance, best, 1), axis=1, kind="stable")
        nearest[part] = np.take_along_axis(best, order, 1)
        values[part] = -np.take_along_axis(distance, nearest[part], 1)
    pairs = {"id": lookup.ids[np.repeat(wanted, k)], "neighbour": lookup.ids[nearest.ravel()]}
    return pd.DataFrame(pairs).assign(similarity=np.clip(values.ravel(), -1, 1))


def _profiles(predictor: Predictor, k: int, lookup: Lookup) -> Array:
    """Give each id's mean x over the other side, centred and of length 1, in few coordinates."""
    other = matrix.observed_ids(predictor.problem.sides[1 - k])
    count, length = len(lookup.ids), len(other.ids)
    if length <= _DIRECTIONS:
        directions = np.eye(length) - 1 / length
    else:
        # Random mixtures of profiles span their leading directions, and a mean has few others.
        sample = matrix.some(count, _SKETCHED_IDS)
        weights = np.random.default_rng(0).normal(size=(sample.size, _DIRECTIONS))
        mixtures = _times(predictor, 1 - k, other, _mixed(predictor, k, lookup, sample, weights))
        directions = np.linalg.qr(mixtures - mixtures.mean(axis=0))[0]
        directions -= directions.mean(axis=0)
    mixed = _mixed(predictor, 1 - k, other, np.arange(length), directions)
    profiles = _times(predictor, k, lookup, mixed)
    norms = np.sqrt(np.einsum("ij,ij->i", profiles, profiles))
    flat = norms <= _FLAT * predictor.problem.outcome.spread * np.sqrt(length)
    profiles /= np.where(flat, np.inf, norms)[:, None]
    return profiles


def _mixed(predictor: Predictor, k: int, lookup: Lookup, which: Array, weights: Array) -> Array:
    """Give weighted sums (k * draws, sums) of some ids' factors."""
    blocks = matrix.factor_blocks(predictor, k, lookup, which, cold_noise=False)
    return np.asarray(sum(a.reshape(len(a), -1).T @ weights[part] for part, a in blocks))


def _times(predictor: Predictor, k: int, lookup: Lookup, mixed: Array) -> Array:
    """Give the same sums (ids, sums) of mean x, for all of a lookup's ids."""
    out = np.empty((len(lookup.ids), mixed.shape[1]))
    blocks = matrix.factor_blocks(predictor, k, lookup, np.arange(len(out)), cold_noise=False)
    for part, a in blocks:
        out[part] = a.reshape(len(a), -1) @ mixed / predictor.size
    return out
