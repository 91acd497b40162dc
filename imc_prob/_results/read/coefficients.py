"""The entries of P Q, and the features behind them, by name."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._model.sides import Side
from imc_prob._results.predict.predictor import BLOCK_BUDGET, Predictor, slices
from imc_prob._results.read import selection
from imc_prob._results.read.components import Interaction
from imc_prob._results.read.selection import entries_of, in_slab
from imc_prob._support.checks import check_count, check_probability
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array
from imc_prob._tables.columns import show_some
from imc_prob.likelihoods._quantiles import sorted_quantiles

_MOST_PAIRS = 250_000
_MOST_NUMBERS = 500_000_000  # pairs times draws: some tens of seconds


def _sizes(predictor: Predictor) -> list[Array]:
    """Give the importance and the mean slope (2, features + groups) on each side."""
    interaction, sides = Interaction(predictor), predictor.problem.sides
    totals = [np.zeros((2, side.n_features + len(side.groups))) for side in sides]
    for state, pair in interaction.draws():
        for own, side in enumerate(sides):
            count, (importance, slope), other = side.n_features, totals[own], pair[1 - own]
            coef, centred = state[side.key("coef")][:count], interaction.weighted(1 - own, other)
            entries, gram = coef[:, : side.rank], centred.T @ centred
            squares = np.sum(entries @ gram * entries, axis=1)
            importance[:count] += np.sqrt(np.maximum(squares, 0) * side.features.mean_squares)
            slope[:count] += entries @ (interaction.weights[1 - own] ** 2 * other).sum(axis=0)
            slope[:count] += coef[:, side.rank :].sum(axis=1)
            for place, group in enumerate(side.groups, count):
                part = interaction.weighted(own, group.value(state, side.width)[:, : side.rank])
                importance[place] += np.sqrt(max(np.sum((part.T @ part) * gram), 0))
    return [total / interaction.predictor.size for total in totals]


def feature_table(predictor: Predictor, live: Array) -> pd.DataFrame:
    """Give the table of `Posterior.inclusion`, counting the components marked ``live``."""
    sides, sizes = predictor.problem.sides, _sizes(predictor)
    importance, slope = np.hstack([sizes[k][:, : sides[k].n_features] for k in (0, 1)])
    varies = np.concatenate([side.features.mean_squares > 0 for side in sides])
    pairs = (sides, sides[::-1])
    inclusion = np.concatenate([selection.inclusion(predictor, *pair, live) for pair in pairs])
    prior = np.concatenate([selection.prior_inclusion(*pair) for pair in pairs])
    columns = {
        "side": [side.name for side in sides for _ in side.features.names],
        "feature": [name for side in sides for name in side.features.names],
        "inclusion": inclusion,
        "importance": importance,
        "slope": np.where(varies, slope, 0.0),
        "prior_inclusion": prior,
        "bayes_factor": selection.bayes_factor(inclusion, prior, predictor.size),
    }
    groups = [
        {"side": side.name, "feature": basis.name, "importance": sizes[k][0, place]}
        for k, side in enumerate(sides)
        for place, basis in enumerate(side.entities.bases, side.n_features)
    ]
    table = pd.DataFrame(columns)
    return (
        pd.DataFrame(table.to_dict("records") + groups, columns=table.columns) if groups else table
    )


def cell_table(predictor: Predictor, prob: float) -> pd.DataFrame:
    """Give the table of `Posterior.cell_coefficients`."""
    check_probability("prob", prob)
    if (term := predictor.problem.cell_features) is None:
        raise ValueError("The fit has no cell features: name some with Data(..., cell_features=).")
    draws = np.sort(predictor.draws["cell_weights"].T, axis=1)
    lower, upper = sorted_quantiles(draws, np.array([1 - prob, 1 + prob]) / 2)
    columns = {"mean": draws.mean(axis=1), "sd": draws.std(axis=1), "lower": lower, "upper": upper}
    return pd.DataFrame(columns, index=pd.Index(term.names, name="feature"))


def _named(side: Side, wanted: Any) -> Array:
    """Give the places of features, named as encoded or by the column that they came from."""
    names = side.features.names
    if not names:
        beside = f" beside {side.entities.bases[0].name} (see inclusion())" if side.groups else ""
        raise ValueError(f"The fit has no {side.name}_features{beside}, so P Q has no entries.")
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


def _select(predictor: Predictor, names: tuple[Any, Any], top: int | None) -> list[Array]:
    chosen = [_named(*each) for each in zip(predictor.problem.sides, names, strict=True)]
    if top is not None:
        check_count("top", top)
        if any(places.size > top for places in chosen):
            chosen = [
                places[np.sort(np.argsort(-importance[places], kind="stable")[:top])]
                for places, (importance, _) in zip(chosen, _sizes(predictor), strict=True)
            ]
    most = min(_MOST_PAIRS, _MOST_NUMBERS // predictor.size)
    if chosen[0].size * chosen[1].size > most:
        raise ValueError(
            f"P Q has {chosen[0].size:,} x {chosen[1].size:,} entries, and at most {most:,} are "
            "summarised at once. Pass top=50 for each side's most important features, or choose "
            "some with row_names= and col_names=."
        )
    return chosen


def pair_table(
    predictor: Predictor, live: Array, names: tuple[Any, Any], top: int | None, prob: float
) -> pd.DataFrame:
    """Give the table of `Posterior.coefficients`."""
    check_probability("prob", prob)
    (rows, cols), (first, second) = predictor.problem.sides, _select(predictor, names, top)
    probs = np.array([1 - prob, 1 + prob]) / 2
    out = np.full((5, first.size, second.size), np.nan)
    for block in slices(second.size, BLOCK_BUDGET // (predictor.size * cols.rank)):
        q = entries_of(predictor, cols, second[block])
        q_slab = in_slab(predictor, cols, second[block])
        for line in range(first.size):
            feature = first[line : line + 1]
            draws = np.einsum("kd,gkd->gd", entries_of(predictor, rows, feature)[0], q)
            draws.sort(axis=1)
            out[:2, line, block] = draws.mean(axis=1), draws.std(axis=1)
            out[2:4, line, block] = sorted_quantiles(draws, probs)
            if rows.prior.selects or cols.prior.selects:
                absent = (1 - in_slab(predictor, rows, feature) * live * q_slab).prod(axis=1)
                out[4, line, block] = 1 - absent.mean(axis=1)
    labels = {
        "row_feature": np.repeat(np.array(rows.features.names, dtype=object)[first], second.size),
        "col_feature": np.tile(np.array(cols.features.names, dtype=object)[second], first.size),
    }
    figures = zip(("mean", "sd", "lower", "upper", "inclusion"), out.reshape(5, -1), strict=True)
    return pd.DataFrame(labels | dict(figures))


def pair_draws(
    predictor: Predictor, names: tuple[Any, Any], top: int | None
) -> tuple[Array, dict[str, Array]]:
    """Give the draws of `Posterior.sample_coefficients`, and the labels of their last two dims."""
    sides, chosen = predictor.problem.sides, _select(predictor, names, top)
    numbers = chosen[0].size * chosen[1].size + sides[0].rank * sum(map(len, chosen))
    size = 8 * predictor.size * numbers
    require_memory(size, "These draws", "Choose features with top=, row_names= or col_names=.")
    p, q = (entries_of(predictor, *each) for each in zip(sides, chosen, strict=True))
    draws = (p.transpose(2, 0, 1) @ q.transpose(2, 1, 0)).reshape(*predictor.shape, len(p), len(q))
    labels = {
        f"{side.name}_feature": np.array(side.features.names, dtype=object)[places]
        for side, places in zip(sides, chosen, strict=True)
    }
    return draws, labels
