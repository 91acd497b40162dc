"""The entries of P Q, and which features a fit uses."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from imc_prob._model.sides import Side
from imc_prob._results.predict.predictor import BLOCK_BUDGET, Predictor, slices
from imc_prob._results.read.components import Interaction
from imc_prob._support.checks import check_count, check_probability
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array
from imc_prob._tables.columns import show_some
from imc_prob.likelihoods._quantiles import sorted_quantiles

_MOST_PAIRS = 250_000
_MOST_NUMBERS = 500_000_000  # pairs times draws: some tens of seconds

_SAMPLED_CELLS, _SAMPLED_DRAWS = 500, 50  # enough for the data's total information
_COLLAPSED = 0.3  # of the typical prior value of the two scales' product
_STANDARD_ERRORS = 3.0


def _entries_of(predictor: Predictor, side: Side, features: Array) -> Array:
    """Give the draws (features, rank, draws) of some lines of P, or of Q'."""
    coef = predictor.draws.read(side.key("coef"), ids=features)[..., : side.rank]
    return np.ascontiguousarray(coef.transpose(1, 2, 0))


def _in_slab(predictor: Predictor, side: Side, features: Array) -> Array:
    """Give the probability (features, rank, draws) that an entry is in the slab, given a draw."""
    scale = predictor.draws[side.key("scale")][:, : side.rank].T * side.unit[features, None, None]
    hyper = {}
    for each in side.hyperparameters:
        lines = features if each.start.ndim == 2 else slice(None)
        hyper[each.name] = np.moveaxis(predictor.draws.read(side.key(each.name), ids=lines), 0, -1)
    # The coefficient of a constant feature is a draw from the prior that multiplies nothing.
    used = (side.features.mean_squares[features] > 0)[:, None, None]
    return used * side.prior.in_slab(_entries_of(predictor, side, features) / scale, hyper)


def _all_features(predictor: Predictor, side: Side) -> list[Array]:
    parts = slices(side.n_features, BLOCK_BUDGET // (predictor.size * side.rank))
    return [np.arange(*part.indices(side.n_features)) for part in parts]


def _inclusion(predictor: Predictor, side: Side, other: Side, live: Array) -> Array:
    """Give the probability that a feature shares a live component with one of the other side."""
    found = np.full(side.n_features, np.nan)
    if not side.prior.selects:
        return found
    # A component that the other side leaves empty is free to hold anything, so it does not count.
    empty = np.full((side.rank, predictor.size), float(other.n_features > 0))
    for features in _all_features(predictor, other):
        empty *= (1 - _in_slab(predictor, other, features)).prod(axis=0)
    for features in _all_features(predictor, side):
        absent = (1 - _in_slab(predictor, side, features) * live * (1 - empty)).prod(axis=1)
        found[features] = 1 - absent.mean(axis=1)
    return found


def live_components(predictor: Predictor) -> Array:
    """Mark (rank, draws) the components that are large enough for the data to say what is in them.

    In the others the indicators only follow their prior.
    """
    rows, cols = predictor.problem.sides
    information, rank = total_information(predictor), rows.rank
    if rows.n_features and cols.n_features:
        # One coefficient would be within its standard error, and far smaller than was expected.
        scales = [predictor.draws[side.key("scale")][:, :rank].T for side in (rows, cols)]
        size = scales[0] * scales[1]
        reach = math.prod(np.mean(s.unit**2 * s.features.mean_squares) for s in (rows, cols))
        expected = rows.scale[0] * cols.scale[0]
        return (size * math.sqrt(reach * information) > 1) | (size > _COLLAPSED * expected)
    side, other = (rows, cols) if rows.n_features else (cols, rows)
    squares = np.zeros((rank, predictor.size))
    for features in _all_features(predictor, side):
        entries = _entries_of(predictor, side, features)
        squares += np.tensordot(side.features.mean_squares[features], entries**2, 1)
    # The other side has only its own effects and groups. Noise alone gives them a variance of
    # about sqrt(2 n) in these units.
    variance = np.zeros((predictor.size, rank))
    if other.has_own_factors:
        variance += predictor.draws[other.key("own_sd")][:, :rank] ** 2
    if other.groups:
        variance += np.sum(predictor.draws[other.key("group_sd")][..., :rank] ** 2, axis=1)
    return squares * variance.T * information > _STANDARD_ERRORS * math.sqrt(2 * other.size)


def total_information(predictor: Predictor) -> float:
    """Give the observations' total Fisher information on x, from a sample of them."""
    problem, records = predictor.problem, predictor.problem.records
    lines = problem.outcome.index[:: 1 + len(records) // _SAMPLED_CELLS]
    blocks = predictor.thinned(_SAMPLED_DRAWS).blocks(records.cells(records.frame(lines)))
    sums = sum(problem.likelihood.fisher_information(x, at).sum(axis=0) for _, x, at in blocks)
    return float(np.median(sums)) * len(records) / lines.size


def _prior_inclusion(side: Side, other: Side) -> Array:
    """Give the prior probability that a feature shares a component with one of the other side."""
    if not (side.prior.selects and side.n_features):
        return np.full(side.n_features, np.nan)
    varying = int(np.count_nonzero(other.features.mean_squares))
    rng = np.random.default_rng(0)
    partnered = other.prior.chance_of_slab(rng, other.entries, varying) if other.n_features else 1.0
    shared = side.prior.chance_of_slab(rng, side.entries) * partnered
    return np.mean(1 - (1 - shared) ** side.rank) * (side.features.mean_squares > 0)


def discoveries(table: pd.DataFrame, fdr: float) -> pd.DataFrame:
    """Keep the most probable lines, while their mean probability of being false is at most fdr."""
    check_probability("fdr", fdr)
    if table["inclusion"].isna().all():
        raise ValueError(
            "select needs inclusion probabilities, and so features under a spike-and-slab prior. "
            "Under the other priors, read importance in inclusion(), or coefficients()."
        )
    likely = table.query("inclusion > 0.5").sort_values("inclusion", ascending=False, kind="stable")
    return likely[(1 - likely["inclusion"]).expanding().mean() <= fdr]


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
    inclusion = np.concatenate([_inclusion(predictor, *pair, live) for pair in pairs])
    prior = np.concatenate([_prior_inclusion(*pair) for pair in pairs])
    resolved = np.clip(inclusion, 0.5 / predictor.size, 1 - 0.5 / predictor.size)  # half a draw
    undecided = np.where((prior > 0) & (prior < 1), prior, np.nan)
    columns = {
        "side": [side.name for side in sides for _ in side.features.names],
        "feature": [name for side in sides for name in side.features.names],
        "inclusion": inclusion,
        "importance": importance,
        "slope": np.where(varies, slope, 0.0),
        "prior_inclusion": prior,
        "bayes_factor": np.exp(special.logit(resolved) - special.logit(undecided)),
    }
    groups = [
        {"side": side.name, "feature": basis.name, "importance": sizes[k][0, place]}
        for k, side in enumerate(sides)
        for place, basis in enumerate(side.entities.bases, side.n_features)
    ]
    table = pd.DataFrame(columns)
    return pd.DataFrame(table.to_dict("records") + groups, columns=[*table]) if groups else table


def cell_table(predictor: Predictor, prob: float) -> pd.DataFrame:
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
    check_probability("prob", prob)
    (rows, cols), (first, second) = predictor.problem.sides, _select(predictor, names, top)
    probs = np.array([1 - prob, 1 + prob]) / 2
    out = np.full((5, first.size, second.size), np.nan)
    for block in slices(second.size, BLOCK_BUDGET // (predictor.size * cols.rank)):
        q = _entries_of(predictor, cols, second[block])
        q_slab = _in_slab(predictor, cols, second[block])
        for line in range(first.size):
            feature = first[line : line + 1]
            draws = np.einsum("kd,gkd->gd", _entries_of(predictor, rows, feature)[0], q)
            draws.sort(axis=1)
            out[:2, line, block] = draws.mean(axis=1), draws.std(axis=1)
            out[2:4, line, block] = sorted_quantiles(draws, probs)
            if rows.prior.selects or cols.prior.selects:
                absent = (1 - _in_slab(predictor, rows, feature) * live * q_slab).prod(axis=1)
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
    p, q = (_entries_of(predictor, *each) for each in zip(sides, chosen, strict=True))
    draws = (p.transpose(2, 0, 1) @ q.transpose(2, 1, 0)).reshape(*predictor.shape, len(p), len(q))
    labels = {
        f"{side.name}_feature": np.array(side.features.names, dtype=object)[places]
        for side, places in zip(sides, chosen, strict=True)
    }
    return draws, labels
