"""The observed cells of a long table."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data.ids import merge_spellings
from imc_prob._data.layout import named_totals, warn_if_shifted
from imc_prob._data.parsing import to_numbers
from imc_prob._data.tables import Columns, show, show_some
from imc_prob._support.types import Array, Table
from imc_prob._support.warnings import warn


class Observations(NamedTuple):
    """Observation k is ``values[k]``, at ``row_ids[rows[k]]`` and ``col_ids[cols[k]]``."""

    rows: Array
    row_ids: pd.Index
    cols: Array
    col_ids: pd.Index
    values: Array
    columns: dict[str, Array]  # as `At.columns`
    n_missing: int
    numbered: tuple[bool, bool] = (False, False)  # whether the ids are a matrix's positions
    header: pd.Index | None = None  # the names of columns whose ids are positions


def describe_cell(row: str, row_id: Any, col: str, col_id: Any) -> str:
    """Name a cell for a message."""
    return f"{row}={show(row_id)}, {col}={show(col_id)}"


def read_long(
    source: Table, row: str, col: str, value: str, column_names: Mapping[str, str]
) -> Observations:
    """Read a table with one line for each observation, dropping lines that have no value."""
    if isinstance(source, np.ndarray) or sparse.issparse(source):
        raise TypeError("observations must be a data frame. For a matrix, use Data.from_matrix.")
    table = Columns(source, "observations")
    warn_if_shifted(table)
    given = {"row": row, "col": col, "value": value} | dict(column_names)
    names = [table.require(name, f"named by {role}=") for role, name in given.items()]
    if len(set(names)) < len(names):
        raise ValueError(f"{', '.join(given)} must name different columns: {show_some(names)}.")

    def describe(line: int) -> str:
        row_id, col_id = (table[name].iloc[line] for name in names[:2])
        return f"the cell {describe_cell(row, row_id, col, col_id)}"

    values = to_numbers(table[names[2]], f"Column {value!r}", describe, censorable=True)
    seen = ~np.isnan(values)
    keep = slice(None) if seen.all() else seen
    sides = []
    for name in names[:2]:
        codes, ids = merge_spellings(*table.factorize(name), f"Column {name!r}")
        if (nameless := seen & (codes < 0)).any():
            line = show(table.index[nameless.argmax()])
            raise ValueError(
                f"Column {name!r} has no id on line {line}, which has a value: "
                f"{describe(int(nameless.argmax()))}. Give the id, or drop a line of totals."
            )
        for place in named_totals(ids)[:1]:
            warn(
                f"Column {name!r} has the id {show(ids[place])}, whose lines are read as "
                "observations. If they are totals, drop them."
            )
        sides += [codes[keep].astype(np.int32), ids]
    lines = np.flatnonzero(seen) if column_names else np.empty(0)
    columns = read_columns(table, column_names, keep, lambda k: describe(int(lines[k])))
    n_missing = int((~seen).sum())
    return Observations(sides[0], sides[1], sides[2], sides[3], values[keep], columns, n_missing)


def read_columns(
    table: Columns, names: Mapping[str, str], keep: Array | slice, describe: Callable[[int], str]
) -> dict[str, Array]:
    """Read the cells' own columns on the kept lines, by role."""
    return {
        role: _READERS[role](table[table.require(name, f"the {role}")][keep], name, describe)
        for role, name in names.items()
    }


def _read_offset(column: pd.Series, name: str, describe: Callable[[int], str]) -> Array:
    """Read offsets, which unlike values cannot be missing."""
    offsets = to_numbers(column, f"Column {name!r}", describe)
    if np.isnan(offsets).any():
        line = int(np.isnan(offsets).argmax())
        raise ValueError(f"The offset {name!r} is missing for {describe(line)}.")
    return offsets


_READERS = {"offset": _read_offset}
