"""Which features a fit uses: posterior and prior probabilities, and discoveries."""

import math

import numpy as np
import pandas as pd
from scipy import special

from imc_prob._model.sides import Side
from imc_prob._results.predict.predictor import BLOCK_BUDGET, Predictor, slices
from imc_prob._support.checks import check_probability
from imc_prob._support.types import Array

_SAMPLED_CELLS, _SAMPLED_DRAWS = 500, 50  # enough for the data's total information
_COLLAPSED = 0.3  # of the typical prior value of the two scales' product
_STANDARD_ERRORS = 3.0


def entries_of(predictor: Predictor, side: Side, features: Array) -> Array:
    """Give the draws (features, rank, draws) of some lines of P, or of Q'."""
    coef = predictor.draws.read(side.key("coef"), ids=features)[..., : side.rank]
    return np.ascontiguousarray(coef.transpose(1, 2, 0))


def in_slab(predictor: Predictor, side: Side, features: Array) -> Array:
    """Give the probability (features, rank, draws) that an entry is in the slab, given a draw."""
    scale = predictor.draws[side.key("scale")][:, : side.rank].T * side.unit[features, None, None]
    hyper = {}
    for each in side.hyperparameters:
        lines = features if each.start.ndim == 2 else slice(None)
        hyper[each.name] = np.moveaxis(predictor.draws.read(side.key(each.name), ids=lines), 0, -1)
    # The coefficient of a constant feature is a draw from the prior that multiplies nothing.
    used = (side.features.mean_squares[features] > 0)[:, None, None]
    return used * side.prior.in_slab(entries_of(predictor, side, features) / scale, hyper)


def _all_features(predictor: Predictor, side: Side) -> list[Array]:
    parts = slices(side.n_features, BLOCK_BUDGET // (predictor.size * side.rank))
    return [np.arange(*part.indices(side.n_features)) for part in parts]


def inclusion(predictor: Predictor, side: Side, other: Side, live: Array) -> Array:
    """Give the probability that a feature shares a live component with one of the other side."""
    found = np.full(side.n_features, np.nan)
    if not side.prior.selects:
        return found
    # A component that the other side leaves empty is free to hold anything, so it does not count.
    empty = np.full((side.rank, predictor.size), float(other.n_features > 0))
    for features in _all_features(predictor, other):
        empty *= (1 - in_slab(predictor, other, features)).prod(axis=0)
    for features in _all_features(predictor, side):
        absent = (1 - in_slab(predictor, side, features) * live * (1 - empty)).prod(axis=1)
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
        entries = entries_of(predictor, side, features)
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


def prior_inclusion(side: Side, other: Side) -> Array:
    """Give the prior probability that a feature shares a component with one of the other side."""
    if not (side.prior.selects and side.n_features):
        return np.full(side.n_features, np.nan)
    varying = int(np.count_nonzero(other.features.mean_squares))
    rng = np.random.default_rng(0)
    partnered = other.prior.chance_of_slab(rng, other.entries, varying) if other.n_features else 1.0
    shared = side.prior.chance_of_slab(rng, side.entries) * partnered
    return np.mean(1 - (1 - shared) ** side.rank) * (side.features.mean_squares > 0)


def bayes_factor(posterior: Array, prior: Array, n_draws: int) -> Array:
    """Give posterior over prior odds, taking a probability no nearer 0 or 1 than half a draw."""
    resolved = np.clip(posterior, 0.5 / n_draws, 1 - 0.5 / n_draws)
    undecided = np.where((prior > 0) & (prior < 1), prior, np.nan)
    return np.exp(special.logit(resolved) - special.logit(undecided))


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
