"""The whole matrix, for questions about all of it: its ids, samples of them, and typical cells."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data import Cells, Lookup, Records
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._results.predict.predictor import Predictor
from imc_prob._results.predict.ranking import find
from imc_prob._support.types import Array
from imc_prob._tables.columns import show_some

_FACTOR_BUDGET = 4_000_000  # numbers in one block of ids
_MOST_CELLS = 20_000


def side_index_of(side: Any) -> int:
    """Give 0 for "row" and 1 for "col"."""
    if not isinstance(side, str) or side not in ("row", "col"):
        raise ValueError(f"side must be 'row' or 'col', not {side!r}.")
    return int(side == "col")


def observed_ids(side: Side) -> Lookup:
    """Look up the ids that have observations."""
    return side.entities.lookup(side.entities.ids)


def places_of(problem: Problem, k: int, ids: Any, features: Any) -> tuple[Lookup, Array]:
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


def some(count: int, most: int) -> Array:
    """Give all places up to ``count``, or a fixed random sample of ``most``, in order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def factor_blocks(
    predictor: Predictor, side_index: int, lookup: Lookup, which: Array, cold_noise: bool = True
) -> Iterator[tuple[slice, Array]]:
    """Yield parts of ``which``, with their factors (ids, k, draws)."""
    step = max(1, _FACTOR_BUDGET // (predictor.size * (predictor.problem.rows.width + 1)))
    for first in range(0, which.size, step):
        part = slice(first, first + step)
        yield part, predictor.factors(side_index, lookup, which[part], cold_noise)


def typical_cells(records: Records, lookups: tuple[Lookup, Lookup], i: Array, j: Array) -> Cells:
    """Give cells without ids, at the data's median offset, trials and precision."""
    columns = {
        role: np.broadcast_to(np.median(records.at.columns[role]), i.shape)
        for role in ("offset", "trials", "precision")
        if role in records.at.columns
    }
    rows, cols = replace(lookups[0], index=i), replace(lookups[1], index=j)
    return Cells(rows, cols, columns, None, pd.DataFrame(index=pd.RangeIndex(i.size)))


def sampled_cells(problem: Problem) -> Cells:
    """Give `typical_cells` that stand for all those of the observed rows and columns."""
    lookups = observed_ids(problem.rows), observed_ids(problem.cols)
    places = some(problem.rows.size * problem.cols.size, _MOST_CELLS)
    return typical_cells(problem.records, lookups, *np.divmod(places, problem.cols.size))


def interval_columns(draws: Array, prob: float) -> dict[str, Array]:
    """Summarise draws along the last axis."""
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=-1)
    return {"mean": draws.mean(axis=-1), "lower": lower, "upper": upper}
