"""The entries of P Q, and the features behind them, by name."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data.tables import show_some
from imc_prob._model.sides import Side
from imc_prob._results.components import Interaction
from imc_prob._results.latent import BLOCK_BUDGET, Latent
from imc_prob._support.checks import check_count, check_probability
from imc_prob._support.types import Array
from imc_prob.likelihoods._location_scale import sorted_quantiles

_MOST_PAIRS = 250_000
_MOST_NUMBERS = 500_000_000  # pairs times draws: some tens of seconds


def _entries(latent: Latent, side: Side, features: Array) -> Array:
    """Give the draws (features, rank, draws) of some lines of P, or of Q'."""
    coef = latent.flat[f"{side.name}_coef"][:, features, : side.rank]
    return np.ascontiguousarray(coef.transpose(1, 2, 0))


def _in_slab(latent: Latent, side: Side, features: Array) -> Array:
    """Give the probability (features, rank, draws) that an entry is in the slab, given a draw."""
    scale = latent.flat[f"{side.name}_scale"][:, : side.rank].T * side.unit[features, None, None]
    hyper = {name: values.T for name, values in side.hyper(latent.flat).items()}
    # The coefficient of a constant feature is a draw from the prior that multiplies nothing.
    used = (side.features.mean_squares[features] > 0)[:, None, None]
    return used * side.prior.in_slab(_entries(latent, side, features) / scale, hyper)


def _chunks(size: int, step: int) -> list[Array]:
    step = max(step, 1)
    return [np.arange(first, min(first + step, size)) for first in range(0, size, step)]


def _all_features(latent: Latent, side: Side) -> list[Array]:
    return _chunks(side.n_features, BLOCK_BUDGET // (latent.size * side.rank))


def _inclusion(latent: Latent, side: Side, other: Side) -> Array:
    """Give the probability that each feature shares a component with one of the other side."""
    found = np.full(side.n_features, np.nan)
    if not side.prior.selects:
        return found
    # A component that the other side leaves empty is free to hold anything, so it does not count.
    empty = np.full((side.rank, latent.size), float(other.n_features > 0))
    for features in _all_features(latent, other):
        empty *= (1 - _in_slab(latent, other, features)).prod(axis=0)
    for features in _all_features(latent, side):
        absent = (1 - _in_slab(latent, side, features) * (1 - empty)).prod(axis=1)
        found[features] = 1 - absent.mean(axis=1)
    return found


def _sizes(latent: Latent) -> list[tuple[Array, Array]]:
    """Give each side's features' importance and mean slope."""
    interaction, sides = Interaction(latent), latent.problem.sides
    totals = [np.zeros((2, side.n_features)) for side in sides]
    for state, pair in interaction.draws():
        for own, side in enumerate(sides):
            coef = state[f"{side.name}_coef"][: side.n_features]
            entries, weights = coef[:, : side.rank], interaction.weights[1 - own]
            other = pair[1 - own]
            centred = weights * interaction.centred(1 - own, other)
            squares = np.sum(entries @ (centred.T @ centred) * entries, axis=1)
            totals[own][0] += np.sqrt(np.maximum(squares, 0) * side.features.mean_squares)
            totals[own][1] += entries @ (weights**2 * other).sum(axis=0)
            totals[own][1] += coef[:, side.rank :].sum(axis=1)
    count = interaction.latent.size
    return [
        (total[0] / count, np.where(side.features.mean_squares > 0, total[1] / count, 0.0))
        for total, side in zip(totals, sides, strict=True)
    ]


def feature_table(latent: Latent) -> pd.DataFrame:
    """Give the table of `Posterior.inclusion`."""
    sides = latent.problem.sides
    importance, slope = (np.concatenate(each) for each in zip(*_sizes(latent), strict=True))
    columns = {
        "side": [side.name for side in sides for _ in side.features.names],
        "feature": [name for side in sides for name in side.features.names],
        "inclusion": np.concatenate([_inclusion(latent, *sides), _inclusion(latent, *sides[::-1])]),
        "importance": importance,
        "slope": slope,
    }
    return pd.DataFrame(columns)


def _named(side: Side, wanted: Any) -> Array:
    """Give the places of features, named as encoded or by the column that they came from."""
    names = side.features.names
    if not names:
        raise ValueError(f"The fit has no {side.name}_features, so P Q has no entries.")
    if wanted is None:
        return np.arange(len(names))
    several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
    exact, places = {name: [k] for k, name in enumerate(names)}, []
    for name in map(str, wanted if several else [wanted]):
        found = exact.get(name) or [k for k, n in enumerate(names) if n.startswith(f"{name}=")]
        if not found:
            raise ValueError(f"No {side.name} feature is named {name!r}: see {show_some(names)}.")
        places += found
    return pd.unique(np.array(places, dtype=np.intp))


def _select(latent: Latent, names: tuple[Any, Any], top: int | None) -> list[Array]:
    chosen = [_named(*each) for each in zip(latent.problem.sides, names, strict=True)]
    if top is not None:
        check_count("top", top)
        if any(places.size > top for places in chosen):
            chosen = [
                places[np.sort(np.argsort(-importance[places], kind="stable")[:top])]
                for places, (importance, _) in zip(chosen, _sizes(latent), strict=True)
            ]
    most = min(_MOST_PAIRS, _MOST_NUMBERS // latent.size)
    if chosen[0].size * chosen[1].size > most:
        raise ValueError(
            f"P Q has {chosen[0].size:,} x {chosen[1].size:,} entries, and at most {most:,} are "
            "summarised at once. Pass top=50 for each side's most important features, or choose "
            "some with row_names= and col_names=."
        )
    return chosen


def pair_table(
    latent: Latent, names: tuple[Any, Any], top: int | None, prob: float
) -> pd.DataFrame:
    """Give the table of `Posterior.coefficients`."""
    check_probability("prob", prob)
    (rows, cols), (first, second) = latent.problem.sides, _select(latent, names, top)
    probs = np.array([1 - prob, 1 + prob]) / 2
    out = np.full((5, first.size, second.size), np.nan)
    for block in _chunks(second.size, BLOCK_BUDGET // (latent.size * cols.rank)):
        q, q_slab = _entries(latent, cols, second[block]), _in_slab(latent, cols, second[block])
        for line in range(first.size):
            feature = first[line : line + 1]
            draws = np.einsum("kd,gkd->gd", _entries(latent, rows, feature)[0], q)
            draws.sort(axis=1)
            out[:2, line, block] = draws.mean(axis=1), draws.std(axis=1)
            out[2:4, line, block] = sorted_quantiles(draws, probs)
            if rows.prior.selects or cols.prior.selects:
                absent = (1 - _in_slab(latent, rows, feature) * q_slab).prod(axis=1)
                out[4, line, block] = 1 - absent.mean(axis=1)
    labels = {
        "row_feature": np.repeat(np.array(rows.features.names, dtype=object)[first], second.size),
        "col_feature": np.tile(np.array(cols.features.names, dtype=object)[second], first.size),
    }
    figures = zip(("mean", "sd", "lower", "upper", "inclusion"), out.reshape(5, -1), strict=True)
    return pd.DataFrame(labels | dict(figures))
