"""The observed cells of a long table."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data.cell_features import CellFeatures
from imc_prob._data.ids import merge_spellings
from imc_prob._data.layout import named_totals, warn_if_shifted
from imc_prob._data.parsing import to_numbers
from imc_prob._data.roles import read_columns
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
    columns: dict[str, Array]  # as `CellPositions.columns`
    n_missing: int
    numbered: tuple[bool, bool] = (False, False)  # whether the ids are a matrix's positions
    header: pd.Index | None = None  # the names of columns whose ids are positions
    features: CellFeatures | None = None


def describe_cell(row: str, row_id: Any, col: str, col_id: Any) -> str:
    """Name a cell for a message."""
    return f"{row}={show(row_id)}, {col}={show(col_id)}"


def read_long(
    source: Table,
    row: str,
    col: str,
    value: str,
    column_names: Mapping[str, str],
    feature_names: Sequence[str],
    notes: list[str],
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
    roles = dict(zip(names, given, strict=True))
    found = [table.require(name, "named by cell_features=") for name in feature_names]
    for name in found:
        if roles.get(name) in ("row", "col", "value", "censored"):
            raise ValueError(
                f"Column {name!r} is named by {roles[name]}=, so it is no cell feature."
            )
        if found.count(name) > 1:
            raise ValueError(f"cell_features lists column {name!r} more than once.")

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
    lines: Array = np.flatnonzero(seen) if column_names or feature_names else np.empty(0)

    def describe_kept(k: int) -> str:
        return describe(int(lines[k]))

    values = values[keep]
    columns = read_columns(table, column_names, keep, describe_kept, values)
    if "trials" in columns and not (tried := columns["trials"] > 0).all():  # 0 of 0 says nothing
        columns = {role: each[tried] for role, each in columns.items()}
        sides[0], sides[2], values, lines = (a[tried] for a in (sides[0], sides[2], values, lines))
        keep = np.isin(np.arange(len(seen)), lines)
    features = None
    if feature_names and len(values):
        features = CellFeatures.read(table, feature_names, keep, describe_kept, notes)
        columns |= features.columns
    rows, row_ids, cols, col_ids = sides
    n_missing = len(seen) - len(values)
    return Observations(rows, row_ids, cols, col_ids, values, columns, n_missing, features=features)
