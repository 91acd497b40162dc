"""The best columns for each of many rows, found one rectangle of the matrix at a time."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data import CellPositions, Cells, Lookup, Records
from imc_prob._model.sides import Side
from imc_prob._results.predict.extrapolation import ceilings
from imc_prob._results.predict.prediction import cap_log_rates, with_ids
from imc_prob._results.predict.predictor import BLOCK_BUDGET, THOMPSON, Predictor
from imc_prob._support.checks import check_choice, check_count, check_probability
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, Matrix, Params
from imc_prob._support.warnings import warn
from imc_prob._tables.columns import show_some
from imc_prob.likelihoods._quantiles import quantiles_in_place

_FACTOR_BUDGET = 8_000_000  # numbers in one side of a rectangle
_LONGEST_SIDE = 1000
_BYTES_PER_LINE = 130  # of the result, at the peak


def find(side: Side, ids: Any, features: Any) -> Lookup:
    """Look up some ids, by default all that the model can predict, those of ``features`` last."""
    entities = side.entities
    if ids is None:
        ids = entities.ids if side.features.is_identity else entities.predictable_ids(features)
    elif np.ndim(ids) > 1:
        raise TypeError(f"{side.name}s must be a list of ids, such as one column of a table.")
    elif not isinstance(ids, pd.Series | pd.Index | np.ndarray):
        ids = list(ids) if pd.api.types.is_list_like(ids) else [ids]
    return entities.lookup(ids, features)


def top_k(
    predictor: Predictor,
    rows: Lookup,
    cols: Lookup,
    *,
    k: int,
    by: str,
    prob: float,
    exclude_seen: bool | str,
) -> pd.DataFrame:
    """Give the table of `Posterior.top_k`."""
    check_count("k", k)
    check_choice("by", by, ["mean", "upper", "thompson"])
    check_probability("prob", prob)
    if isinstance(exclude_seen, str) and exclude_seen != "positive":
        raise ValueError(f'exclude_seen must be True, False or "positive", not {exclude_seen!r}.')
    records = predictor.problem.records
    wanted, n_cols = pd.unique(rows.index), len(cols.ids)
    size = wanted.size * min(k, n_cols)
    require_memory(
        _BYTES_PER_LINE * size, f"A table of {size:,} lines", "Lower k, or ask for fewer rows."
    )
    seen = sparse.csr_array((len(rows.ids), n_cols))
    if exclude_seen:
        seen = seen_cells(records, rows, cols, positive=exclude_seen == "positive")
    if n_cols and (full := wanted[np.diff(seen.indptr)[wanted] == n_cols]).size:
        message = (
            f"No column is left to rank for {show_some(rows.ids[full])}, since each is observed. "
            'Give exclude_seen="positive" to rank the zeros of a table of links, or False for all.'
        )
        if full.size == wanted.size:
            raise ValueError(message)
        warn(message)
    room = _FACTOR_BUDGET // (predictor.size * predictor.problem.rows.width)
    step = max(1, min(_LONGEST_SIDE, room))
    scores = np.full((wanted.size, min(k, n_cols)), -np.inf)
    best = np.zeros(scores.shape, dtype=np.intp)
    for start in range(0, wanted.size, step):
        lines = slice(start, start + step)
        some, own_seen = wanted[lines], seen[wanted[lines]]
        u = predictor.factors(0, rows, some)
        for first in range(0, n_cols, step):
            block = np.arange(first, min(first + step, n_cols))
            noise = predictor.noise | predictor.noise_of_ids((rows, cols), (some, block), True)
            v = predictor.factors(1, cols, block)
            if by == "thompson":
                found = _drawn(predictor, u, v, noise, _thompson_picks(predictor, rows.keys[some]))
            else:
                pairs = CellPositions(np.repeat(some, block.size), np.tile(block, some.size))
                limit = ceilings(predictor.problem, rows, cols, pairs)
                found = _summary(predictor, u, v, noise, by, prob, limit)
            found[own_seen[:, first : first + step].nonzero()] = -np.inf
            scores[lines], best[lines] = _merge(scores[lines], best[lines], found, block)
    line, place = np.nonzero(scores > -np.inf)
    i, j = wanted[line], best[line, place]
    frame = pd.DataFrame({records.rows.name: rows.ids[i], records.cols.name: cols.ids[j]})
    cells = Cells(replace(rows, index=i), replace(cols, index=j), {}, None, frame)
    return with_ids(cells, {"rank": place + 1, "score": scores[line, place]})


def seen_cells(records: Records, rows: Lookup, cols: Lookup, *, positive: bool = False) -> Matrix:
    """Mark the observed cells among the two lookups' entities, or only those above zero."""
    i = pd.Index(rows.position[rows.position >= 0]).get_indexer(records.at.rows)
    j = pd.Index(cols.position[cols.position >= 0]).get_indexer(records.at.cols)
    both = (i >= 0) & (j >= 0) & (records.values > 0 if positive else True)
    places = (
        np.flatnonzero(rows.position >= 0)[i[both]],
        np.flatnonzero(cols.position >= 0)[j[both]],
    )
    return sparse.csr_array((np.ones(both.sum()), places), shape=(len(rows.ids), len(cols.ids)))


def _merge(scores: Array, best: Array, found: Array, block: Array) -> tuple[Array, Array]:
    """Keep each line's largest scores and their columns. A tie goes to the earlier column."""
    joined = np.hstack([scores, found])
    columns = np.hstack([best, np.broadcast_to(block, found.shape)])
    order = np.argsort(-joined, axis=1, kind="stable")[:, : scores.shape[1]]
    return np.take_along_axis(joined, order, 1), np.take_along_axis(columns, order, 1)


def _thompson_picks(predictor: Predictor, keys: Array) -> Array:
    """Choose a draw for each row, whatever other rows are asked for."""
    return np.array([predictor.rng(THOMPSON, 0, key).integers(predictor.size) for key in keys])


def _drawn(predictor: Predictor, u: Array, v: Array, noise: Params, picks: Array) -> Array:
    """Give the expected values (rows, cols) under each row's own draw."""
    outcome, cols, out = predictor.problem.outcome, np.arange(len(v)), np.empty((len(u), len(v)))
    shared = outcome.shared
    for row, draw in enumerate(picks):
        params = {name: a[draw] if name in shared else a[:, draw] for name, a in noise.items()}
        at = CellPositions(np.full(len(v), row), cols)
        out[row] = outcome.likelihood.mean(
            v[:, :, draw] @ u[row, :, draw], outcome.at_cells(params, at)
        )
    return out


def _summary(
    predictor: Predictor,
    u: Array,
    v: Array,
    noise: Params,
    by: str,
    prob: float,
    limit: Array | None,
) -> Array:
    """Give `predict`'s ``mean`` or ``mean_upper`` (rows, cols)."""
    problem, outcome = predictor.problem, predictor.problem.outcome
    if by == "mean" and outcome.likelihood.mean_link.name == "identity":  # so one matrix product
        return u.reshape(len(u), -1) @ v.reshape(len(v), -1).T / predictor.size
    out, step = np.empty(len(u) * len(v)), max(1, BLOCK_BUDGET // (8 * predictor.size))
    for first in range(0, out.size, step):
        places = np.arange(first, min(first + step, out.size))
        at = CellPositions(*np.divmod(places, len(v)))
        x = problem.latent_values(u, v, predictor.draws, at)
        if by == "mean" and limit is not None:
            cap_log_rates(x, limit[places])
        means = outcome.likelihood.mean(x, outcome.at_cells(noise, at))
        upper = np.array([(1 + prob) / 2])
        out[places] = means.mean(axis=1) if by == "mean" else quantiles_in_place(means, upper)[0]
    return out.reshape(len(u), len(v))
