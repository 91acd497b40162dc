"""The observed cells of an array, a sparse matrix or a wide table."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, Matrix, Table
from imc_prob._tables import observations
from imc_prob._tables.columns import Columns, is_numbered, is_table, is_unnamed, show
from imc_prob._tables.feature_tables import BYTES_PER_ID, is_sparse, stack_sparse, to_float_matrix
from imc_prob._tables.ids import distinct_labels
from imc_prob._tables.marks import Marks
from imc_prob._tables.observations import Axis, Labels, Observations, are_text
from imc_prob._tables.parsing import are_ids, describe_cell

_FEWEST_IDS = 8  # fewer whole numbers may well rise by chance


def read_matrix(source: Any, row_features: Any, marks: Marks) -> Observations:
    labels: list[pd.Index | None] = [None, None]
    header, names, sets = None, (None, None), dict[int, Labels]()
    if is_table(source):
        is_pandas = isinstance(source, pd.DataFrame)
        source, row_labels, heads, sets = _read_wide(source, row_features, marks)
        labels[0] = None if is_numbered(row_labels) else row_labels
        labels[1] = heads if is_pandas and not is_numbered(heads) else None
        names = (row_labels.name, heads.name)
        if not (is_pandas or all(re.fullmatch(r"column_\d+", str(name)) for name in heads)):
            header = heads
    elif not sparse.issparse(source):
        source = to_float_matrix(source, "The matrix")
    if source.ndim != 2:
        raise ValueError(f"The matrix must have two dimensions, not shape {source.shape}.")
    n_rows, n_cols = map(int, source.shape)
    if sparse.issparse(source):
        rows, cols, values = _stored_entries(source)
    else:
        rows, cols = np.nonzero(~np.isnan(source))
        values = source[rows, cols]
    row_ids = pd.Index(np.arange(n_rows), name=names[0]) if labels[0] is None else labels[0]
    col_ids = pd.Index(np.arange(n_cols), name=names[1]) if labels[1] is None else labels[1]

    def describe(k: int) -> str:
        return "the cell " + describe_cell("row", row_ids[rows[k]], "col", col_ids[cols[k]])

    for k in np.flatnonzero(np.isinf(values))[:1]:
        raise ValueError(f"The matrix is infinite ({values[k]}) for {describe(k)}.")
    is_position = np.isin(cols, [place for place, own in sets.items() if are_text(own)])
    numbers = marks.clean(np.where(is_position, np.nan, values), "value", "The matrix", describe)
    seen = is_position | ~np.isnan(numbers)
    rows, cols, values = rows[seen], cols[seen], values[seen]
    again = pd.Index(rows.astype(np.int64) * n_cols + cols).duplicated()
    if again.any() and not marks.is_real("value"):
        raise ValueError(
            f"The matrix has duplicate entries for {describe(again.argmax())}. If they add up, as "
            "in SciPy, call its sum_duplicates(). For repeated observations, give real='value'."
        )
    i = Axis("row", rows, row_ids, True, positional=labels[0] is None)
    j = Axis("col", cols, col_ids, True, positional=labels[1] is None, header=header)
    return Observations(i, j, values, {}, n_rows * n_cols - int((~again).sum()), sets)


def _stored_entries(matrix: Matrix) -> tuple[Array, Array, Array]:
    n_rows, n_cols = map(int, matrix.shape)
    require_memory(
        (n_rows + n_cols) * BYTES_PER_ID,
        f"The ids of a matrix of {n_rows:,} x {n_cols:,}",
        "Give its entries to Data as a long table, which lists only the ids that occur.",
    )
    entries = matrix.tocoo()
    pads = matrix.format == "dia" or (matrix.format == "bsr" and matrix.blocksize != (1, 1))
    if pads and np.count_nonzero(entries.data) < matrix.nnz:
        raise ValueError(
            f"The matrix stores zeros, which in {matrix.format.upper()} format may be observations "
            "or padding. Build it in COO or CSR format; or, if no zero is observed, convert it "
            "with .tocsr() and call .eliminate_zeros()."
        )
    return entries.row, entries.col, to_float_matrix(entries.data, "The matrix")


def _read_wide(
    source: Table, row_features: Any, marks: Marks
) -> tuple[Matrix, pd.Index, pd.Index, dict[int, Labels]]:
    """Give a wide table's values, its rows' ids, its columns' ids, and their values' labels."""
    if isinstance(source, pd.DataFrame):
        for place, dtype in enumerate(source.dtypes):
            fills = isinstance(dtype, pd.SparseDtype) and not pd.isna(dtype.fill_value)
            if fills and source.iloc[:, place].array.npoints < len(source):
                raise ValueError(
                    f"The matrix is a sparse frame that leaves out {dtype.fill_value}, which may "
                    "mean an observed value or none. For the stored values alone, give "
                    "matrix.sparse.to_coo(); for every cell, matrix.sparse.to_dense()."
                )
        if source.index.nlevels == 1 and source.index.hasnans:
            source = source[source.index.notna() | source.notna().any(axis=1)]  # drop empty lines
    table = Columns(source, "The matrix").without_empty_unnamed_columns()
    _check_header(table)
    table.check_not_shifted()
    index, first = table.index, 0
    if is_numbered(index) and _starts_with_ids(table, row_features):
        table = table.without_empty_lines()
        index, first = pd.Index(table[table.names[0]], name=table.names[0]), 1
    row_ids = distinct_labels(index, "The matrix's index")
    col_ids = distinct_labels(table.header[first:], "The matrix's header")
    names = table.names[first:]
    if isinstance(source, pd.DataFrame) and names and all(is_sparse(table[n].dtype) for n in names):
        return stack_sparse([table[name].array for name in names]).tocsr(), row_ids, col_ids, {}
    values, sets = np.empty((len(row_ids), len(col_ids))), dict[int, Labels]()
    fix = " Traits belong in row_features=, and row names in the index or a first column 'row'."
    for place, name in enumerate(names):
        column, where = table[name], f"Column {name!r} of the matrix"
        sets[place] = labels = observations.declared_labels(column)
        values[:, place] = own = observations.read_labelled(
            column, labels, where, lambda line: f"row {show(row_ids[line])}", fix
        )
        sets |= {} if labels else observations.yes_no_columns(column, own, np.full(len(own), place))
    for place, name in enumerate(names):
        is_ids = are_ids(name, values[:, place], 2)
        is_first = place == 0 and is_numbered(index) and isinstance(col_ids[0], str)
        if (is_ids or (is_first and _counts_rows(values))) and not marks.is_real(name):
            raise ValueError(
                f"The matrix's column {name!r} looks like ids. Make it the index, or the first "
                f"column under the name 'row'. If it was observed, give real={name!r}."
            )
    return values, row_ids, col_ids, sets


def _starts_with_ids(table: Columns, row_features: Any) -> bool:
    """Tell whether the first column is named "row", or alone shares its name with a feature."""
    if len(table.names) < 2 or table.find("row") == table.names[0]:
        return len(table.names) > 1
    if not is_table(row_features) or not isinstance(table.header[0], str):
        return False
    features = Columns(row_features, "row_features")
    if not features.find(table.names[0]) or features.find(table.names[1]):
        return False
    first = table[table.names[0]].dropna()
    return first.is_unique and not (first.dtype.kind == "f" and (first % 1).any())


def _counts_rows(values: Array) -> bool:
    """Tell whether the first column alone is a run of numbers, or rises above all the others."""
    if values.shape[1] < 2 or not are_ids("id", values[:, 0], _FEWEST_IDS):
        return False
    first, second = values[~np.isnan(values[:, 0]), :2].T
    is_above = all(np.diff(first) > 0) and not (values[:, 1:] >= first[0]).any()
    return bool(np.ptp(first) == len(first) - 1 or is_above) and np.ptp(second - first) != 0


def _check_header(table: Columns) -> None:
    """Raise if a wide table's header is fused, or is not its first line."""
    table.check_not_fused()
    heads = table.names + [str(name) for name in table.index.names if name is not None]
    unnamed = [name for name in table.names[1:] if is_unnamed(name)]
    if unnamed or (table.index.nlevels > 1 and len(heads) == 1):
        raise ValueError(
            f"The matrix has values under no header, and its header begins with {heads[0]!r}: the "
            "file seems to have a title or other lines above the header. Skip them, as in "
            "read_csv(path, skiprows=1, index_col=0), or else name every column."
        )
    if table.names and is_unnamed(table.names[0]):
        raise ValueError(
            f"The matrix's first column, {table.names[0]!r}, has no header. If it is a saved "
            "index, read the file with read_csv(path, index_col=0), or name the column 'row'. "
            "If a title is above the header, skip it with skiprows=1."
        )
