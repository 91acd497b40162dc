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
from imc_prob._results.predict.predictor import BLOCK_BUDGET, THOMPSON, Predictor, slices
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
    predictor: Predictor, rows: Lookup, cols: Lookup, k: int, by: str, prob: float, omit: bool | str
) -> pd.DataFrame:
    check_count("k", k)
    check_choice("by", by, ["mean", "upper", "thompson"])
    check_probability("prob", prob)
    if isinstance(omit, str) and omit != "positive":
        raise ValueError(f'exclude_seen must be True, False or "positive", not {omit!r}.')
    records = predictor.problem.records
    wanted, n_cols, k = pd.unique(rows.index), len(cols.ids), min(k, len(cols.ids))
    size = wanted.size * k
    require_memory(
        _BYTES_PER_LINE * size, f"A table of {size:,} lines", "Lower k, or ask for fewer rows."
    )
    seen = sparse.csr_array((len(rows.ids), n_cols))
    if omit:
        seen = seen_cells(records, rows, cols, positive=omit == "positive")
    if n_cols and (full := wanted[np.diff(seen.indptr)[wanted] == n_cols]).size:
        message = (
            f"No column is left to rank for {show_some(rows.ids[full])}, since each is observed. "
            'Give exclude_seen="positive" to rank the zeros of a table of links, or False for all.'
        )
        if full.size == wanted.size:
            raise ValueError(message)
        warn(message)
    step = min(_LONGEST_SIDE, _FACTOR_BUDGET // (predictor.size * predictor.problem.rows.width))
    scores = np.full((wanted.size, k), -np.inf)
    best = np.zeros(scores.shape, dtype=np.intp)
    for lines in slices(wanted.size, step):
        some, own_seen = wanted[lines], seen[wanted[lines]]
        u = predictor.factors(0, rows, some)
        for part in slices(n_cols, step):
            block = np.arange(*part.indices(n_cols))
            noise = predictor.noise | predictor.noise_of_ids((rows, cols), (some, block), True)
            v = predictor.factors(1, cols, block)
            if by == "thompson":
                found = _drawn(predictor, u, v, noise, rows.keys[some])
            elif by == "upper":
                found = _summary(predictor, u, v, noise, (1 + prob) / 2, None)
            else:
                pairs = CellPositions(np.repeat(some, block.size), np.tile(block, some.size))
                cap = ceilings(predictor.problem, rows, cols, pairs)
                found = _summary(predictor, u, v, noise, None, cap)
            found[own_seen[:, part].nonzero()] = -np.inf
            joined = np.hstack([scores[lines], found])  # so that a tie goes to the earlier column
            columns = np.hstack([best[lines], np.broadcast_to(block, found.shape)])
            order = np.argsort(-joined, axis=1, kind="stable")[:, :k]
            scores[lines] = np.take_along_axis(joined, order, 1)
            best[lines] = np.take_along_axis(columns, order, 1)
    line, place = np.nonzero(scores > -np.inf)
    i, j = wanted[line], best[line, place]
    frame = pd.DataFrame({records.rows.name: rows.ids[i], records.cols.name: cols.ids[j]})
    cells = Cells(replace(rows, index=i), replace(cols, index=j), {}, None, frame)
    return with_ids(cells, {"rank": place + 1, "score": scores[line, place]})


def seen_cells(records: Records, rows: Lookup, cols: Lookup, *, positive: bool = False) -> Matrix:
    """Mark the observed cells among the two lookups' entities, or only those above zero."""
    warm_rows, warm_cols = np.flatnonzero(rows.position >= 0), np.flatnonzero(cols.position >= 0)
    i = pd.Index(rows.position[warm_rows]).get_indexer(records.at.rows)
    j = pd.Index(cols.position[warm_cols]).get_indexer(records.at.cols)
    both = (i >= 0) & (j >= 0) & (records.values > 0 if positive else True)
    places = warm_rows[i[both]], warm_cols[j[both]]
    return sparse.csr_array((np.ones(both.sum()), places), shape=(len(rows.ids), len(cols.ids)))


def _drawn(predictor: Predictor, u: Array, v: Array, noise: Params, keys: Array) -> Array:
    """Give the expected values (rows, cols) under a draw that each row's key picks."""
    outcome, cols, out = predictor.problem.outcome, np.arange(len(v)), np.empty((len(u), len(v)))
    shared = outcome.shared
    for row, key in enumerate(keys):
        draw = predictor.rng(THOMPSON, 0, key).integers(predictor.size)
        params = {name: a[draw] if name in shared else a[:, draw] for name, a in noise.items()}
        at_cells = outcome.at_cells(params, CellPositions(np.full(len(v), row), cols))
        out[row] = outcome.likelihood.mean(v[:, :, draw] @ u[row, :, draw], at_cells)
    return out


def _summary(
    predictor: Predictor, u: Array, v: Array, noise: Params, level: float | None, cap: Array | None
) -> Array:
    """Give the expected values' mean (rows, cols) over the draws, or their quantile at a level."""
    problem, outcome = predictor.problem, predictor.problem.outcome
    if level is None and outcome.likelihood.mean_link.name == "identity":  # so one matrix product
        return u.reshape(len(u), -1) @ v.reshape(len(v), -1).T / predictor.size
    out = np.empty(len(u) * len(v))
    for part in slices(out.size, BLOCK_BUDGET // (8 * predictor.size)):
        at = CellPositions(*np.divmod(np.arange(*part.indices(out.size)), len(v)))
        x = problem.latent_values(u, v, predictor.draws, at)
        if cap is not None:
            cap_log_rates(x, cap[part])
        means = outcome.likelihood.mean(x, outcome.at_cells(noise, at))
        out[part] = means.mean(1) if level is None else quantiles_in_place(means, np.r_[level])[0]
    return out.reshape(len(u), len(v))
