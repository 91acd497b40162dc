"""Observations that a fit has not seen, and the kinds of cell that they stand for."""

from dataclasses import replace
from typing import Any

import numpy as np

from imc_prob._data import Cells, Records
from imc_prob._data.joining import joined
from imc_prob._results.act.update import check_not_given_again
from imc_prob._support.types import Array, Table

KINDS = ("warm cells", "new rows", "new columns", "new rows in new columns")


def read_held_out(
    records: Records, table: Table, features: tuple[Any, Any], user: str, *, are_fitted: bool = True
) -> Cells:
    """Give the lines that have a value, unless they are among the fitted ``records``."""
    both = joined(records, table, *features)
    if np.any(both.at.columns.get("censored", 0)):
        raise ValueError(
            f"{user} needs true values, but some are censored, and the exact ones alone would be "
            "a biased sample. Judge this fit by log_predictive or cross_validate."
        )
    if are_fitted:
        if set(np.unique(both.values)) == {-1, 0, 1} and np.unique(records.values).size == 2:
            both = replace(both, values=np.maximum(both.values, 0))  # bits, spelled in two ways
        advice = f"so they cannot test it. Give {user} lines that were held out of the fit."
        check_not_given_again(both, len(records), advice)
    cells = records.cells(table, *features, with_values=True)
    assert cells.values is not None
    has_value = ~np.isnan(cells.values) & (cells.columns.get("trials", 1) > 0)
    return cells.take(np.flatnonzero(has_value))


def kinds_of(cells: Cells) -> Array:
    """Give each cell's place in `KINDS`."""
    rows, cols = (each.position[each.index] < 0 for each in (cells.rows, cells.cols))
    return np.asarray(rows + 2 * cols)
