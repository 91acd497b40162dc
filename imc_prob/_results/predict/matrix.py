"""The whole matrix, for questions about all of it: its ids, samples of them, and typical cells."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from imc_prob._data import Cells, Lookup, Records
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._results.predict.predictor import Predictor, slices
from imc_prob._support.types import Array

_FACTOR_BUDGET = 4_000_000  # numbers in one block of ids
_MOST_CELLS = 20_000


def observed_ids(side: Side) -> Lookup:
    return side.entities.lookup(side.entities.ids)


def some(count: int, most: int) -> Array:
    """Give all places up to ``count``, or a fixed random sample of ``most``, in order."""
    if count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).choice(count, most, replace=False))


def factor_blocks(
    predictor: Predictor, k: int, lookup: Lookup, which: Array, cold_noise: bool = True
) -> Iterator[tuple[slice, Array]]:
    """Yield parts of ``which``, with their factors (ids, :, draws)."""
    room = predictor.size * (predictor.problem.rows.width + 1)
    for part in slices(which.size, _FACTOR_BUDGET // room):
        yield part, predictor.factors(k, lookup, which[part], cold_noise)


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
