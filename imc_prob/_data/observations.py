"""The observed cells of a long table or a matrix."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data.features import to_float_matrix
from imc_prob._data.ids import merge_spellings
from imc_prob._data.parsing import to_numbers
from imc_prob._data.tables import Columns, factorize, is_table, show, show_some
from imc_prob._support.types import Array, Table
from imc_prob._support.warnings import warn

_FEWEST_IDS = 8  # fewer whole numbers may well rise by chance


class Observations(NamedTuple):
    """Observation k is ``values[k]``, at ``row_ids[rows[k]]`` and ``col_ids[cols[k]]``."""

    rows: Array
    row_ids: pd.Index
    cols: Array
    col_ids: pd.Index
    values: Array
    columns: dict[str, Array]  # as `At.columns`
    n_missing: int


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
    given = {"row": row, "col": col, "value": value} | dict(column_names)
    names = [table.require(name, f"named by {role}=") for role, name in given.items()]
    if len(set(names)) < len(names):
        raise ValueError(f"{', '.join(given)} must name different columns: {show_some(names)}.")

    def describe(line: int) -> str:
        row_id, col_id = (table[name].iloc[line] for name in names[:2])
        return f"the cell {describe_cell(row, row_id, col, col_id)}"

    values = to_numbers(table[names[2]], f"Column {value!r}", describe)
    seen = ~np.isnan(values)
    keep = slice(None) if seen.all() else seen
    sides = []
    for name in names[:2]:
        codes, ids = merge_spellings(*table.factorize(name), f"Column {name!r}")
        if (nameless := seen & (codes < 0)).any():
            line = show(table.index[nameless.argmax()])
            raise ValueError(f"Column {name!r} has no id on line {line}, which has a value.")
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


def read_matrix(source: Any) -> Observations:
    """Read an array, masked array, sparse matrix or wide table."""
    labels = None
    if is_table(source):
        source, labels = _read_wide(source)
    elif not sparse.issparse(source):
        source = to_float_matrix(source, "The matrix")
    if source.ndim != 2:
        raise ValueError(f"The matrix must have two dimensions, not shape {source.shape}.")
    n_rows, n_cols = map(int, source.shape)
    if sparse.issparse(source):
        entries = source.tocoo()
        values = to_float_matrix(entries.data, "The matrix")
        seen = ~np.isnan(values)
        rows, cols, values = entries.row[seen], entries.col[seen], values[seen]
        cells = np.sort(rows.astype(np.int64) * n_cols + cols)
        n_cells = len(cells) - int((cells[1:] == cells[:-1]).sum())
    else:
        rows, cols = np.nonzero(~np.isnan(source))
        values, n_cells = source[rows, cols], len(rows)
    row_ids, col_ids = labels or (pd.Index(np.arange(n_rows)), pd.Index(np.arange(n_cols)))
    for k in np.flatnonzero(np.isinf(values))[:1]:
        cell = describe_cell("row", row_ids[rows[k]], "col", col_ids[cols[k]])
        raise ValueError(f"The matrix is infinite ({values[k]}) for the cell {cell}.")
    return Observations(rows, row_ids, cols, col_ids, values, {}, n_rows * n_cols - n_cells)


def has_labels(source: Any, axis: int) -> bool:
    """Tell whether a matrix names its rows (axis 0) or columns, rather than numbering them."""
    return isinstance(source, pd.DataFrame) and not isinstance(source.axes[axis], pd.RangeIndex)


def _read_wide(source: Table) -> tuple[Array, tuple[pd.Index, pd.Index]]:
    is_pandas = isinstance(source, pd.DataFrame)
    if is_pandas and source.index.nlevels == 1 and source.index.hasnans:
        source = source[source.index.notna() | source.notna().any(axis=1)]  # drop empty lines
    table = Columns(source, "The matrix")
    row_ids = _read_labels(table.index, "The matrix's index")
    col_ids = _read_labels(
        source.columns if is_pandas else pd.RangeIndex(len(table.names)), "The matrix's header"
    )
    if table.names[:1] in ([""], ["Unnamed: 0"]):
        raise ValueError(
            f"The matrix's first column, {table.names[0]!r}, looks like a saved index. "
            "Read the file with read_csv(path, index_col=0)."
        )
    values = np.empty((len(row_ids), len(col_ids)))
    for place, name in enumerate(table.names):
        values[:, place] = to_numbers(
            table[name],
            f"Column {name!r} of the matrix",
            lambda line: f"row {show(row_ids[line])}",
            " Row names belong in the index.",
        )
    if table.names and not has_labels(source, 0) and _counts_up(values[:, 0]):
        warn(
            f"The matrix's first column, {table.names[0]!r}, is read as observations, but looks "
            "like ids. If it is, read the file with read_csv(path, index_col=0)."
        )
    return values, (row_ids, col_ids)


def _counts_up(column: Array) -> bool:
    column = column[~np.isnan(column)]
    return len(column) >= _FEWEST_IDS and not (column % 1).any() and all(np.diff(column) > 0)


def _read_labels(labels: pd.Index, where: str) -> pd.Index:
    codes, ids = merge_spellings(*factorize(labels, where), where)
    if len(ids) < len(labels):
        bad = labels[(codes < 0) | pd.Index(codes).duplicated()]
        raise ValueError(f"{where} has missing or repeated labels: {show_some(bad)}.")
    return ids.rename(labels.name)
