"""The observed cells of an array, a sparse matrix or a wide table."""

import re
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data.features import BYTES_PER_ID, as_columns, stack_sparse, to_float_matrix
from imc_prob._data.id_columns import is_id_name
from imc_prob._data.ids import merge_spellings
from imc_prob._data.layout import check_header, check_totals, warn_if_shifted
from imc_prob._data.observations import Observations, describe_cell
from imc_prob._data.parsing import to_numbers
from imc_prob._data.tables import Columns, factorize, is_table, show, show_some
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, Matrix, Table
from imc_prob._support.warnings import warn

_FEWEST_IDS = 8  # fewer whole numbers may well rise by chance


def read_matrix(source: Any, row_features: Any = None) -> Observations:
    """Read an array, masked array, sparse matrix or wide table."""
    labels: tuple[pd.Index | None, pd.Index | None] = (None, None)
    header, names = None, (None, None)
    if is_table(source):
        is_pandas = isinstance(source, pd.DataFrame)
        source, row_labels, heads = _read_wide(source, row_features)
        labels = (_unless_positions(row_labels), _unless_positions(heads) if is_pandas else None)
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
        cells = np.sort(rows.astype(np.int64) * n_cols + cols)
        n_cells = len(cells) - int((cells[1:] == cells[:-1]).sum())
    else:
        rows, cols = np.nonzero(~np.isnan(source))
        values, n_cells = source[rows, cols], len(rows)
    row_ids, col_ids = (
        pd.Index(np.arange(n), name=name) if own is None else own
        for own, n, name in zip(labels, (n_rows, n_cols), names, strict=True)
    )
    for k in np.flatnonzero(np.isinf(values))[:1]:
        cell = describe_cell("row", row_ids[rows[k]], "col", col_ids[cols[k]])
        raise ValueError(f"The matrix is infinite ({values[k]}) for the cell {cell}.")
    n_missing, numbered = n_rows * n_cols - n_cells, (labels[0] is None, labels[1] is None)
    return Observations(rows, row_ids, cols, col_ids, values, {}, n_missing, numbered, header)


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
    values = to_float_matrix(entries.data, "The matrix")
    seen = ~np.isnan(values)
    return entries.row[seen], entries.col[seen], values[seen]


def _unless_positions(labels: pd.Index) -> pd.Index | None:
    counts = isinstance(labels, pd.RangeIndex) and labels.equals(pd.RangeIndex(len(labels)))
    return None if counts else labels


def _read_wide(source: Table, row_features: Any) -> tuple[Matrix, pd.Index, pd.Index]:
    """Give a wide table's values, its rows' labels and its columns'."""
    if isinstance(source, pd.DataFrame):
        _check_fill(source)
        if source.index.nlevels == 1 and source.index.hasnans:
            source = source[source.index.notna() | source.notna().any(axis=1)]  # drop empty lines
    table = Columns(source, "The matrix").without_empty_unnamed_columns()
    check_header(table)
    has_labels = _unless_positions(table.index) is not None
    warn_if_shifted(table, has_labels=has_labels)
    index, first = table.index, 0
    if not has_labels and _starts_with_ids(table, row_features):
        table = table.without_empty_lines()
        index, first, has_labels = pd.Index(table[table.names[0]], name=table.names[0]), 1, True
    row_ids = _read_labels(index, "The matrix's index")
    col_ids = _read_labels(table.header[first:], "The matrix's header")
    names = table.names[first:]
    if isinstance(source, pd.DataFrame) and names and all(_is_sparse(table[n]) for n in names):
        return stack_sparse([table[name].array for name in names]).tocsr(), row_ids, col_ids
    values = np.empty((len(row_ids), len(col_ids)))
    for place, name in enumerate(names):
        values[:, place] = to_numbers(
            table[name],
            f"Column {name!r} of the matrix",
            lambda line: f"row {show(row_ids[line])}",
            " Row names belong in the index, or in a first column named 'row'.",
            censorable=True,
        )
    if names and not has_labels and _looks_like_ids(names[0], values[:, 0]):
        warn(
            f"The matrix's first column, {names[0]!r}, is read as observations, but looks like "
            "ids. If it is, name it 'row', or read the file with read_csv(path, index_col=0)."
        )
    check_totals(values, row_ids, "row")
    check_totals(values.T, col_ids, "column")
    return values, row_ids, col_ids


def _is_sparse(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.SparseDtype) and column.dtype.subtype.kind in "biuf"


def _check_fill(frame: pd.DataFrame) -> None:
    for place, dtype in enumerate(frame.dtypes):
        fills = isinstance(dtype, pd.SparseDtype) and not pd.isna(dtype.fill_value)
        if fills and frame.iloc[:, place].array.npoints < len(frame):
            raise ValueError(
                f"The matrix is a sparse frame that leaves out {dtype.fill_value}, which may mean "
                "an observed value or none. For the stored values alone, give "
                "matrix.sparse.to_coo(); for every cell, matrix.sparse.to_dense()."
            )


def _starts_with_ids(table: Columns, row_features: Any) -> bool:
    """Tell whether the first column is named "row", or alone shares its name with a feature."""
    if len(table.names) < 2 or table.find("row") == table.names[0]:
        return len(table.names) > 1
    if not is_table(row_features) or not isinstance(table.header[0], str):
        return False
    features = as_columns(row_features, "row_features")
    if not features.find(table.names[0]) or features.find(table.names[1]):
        return False
    first = table[table.names[0]].dropna()
    return first.is_unique and not (first.dtype.kind == "f" and (first % 1).any())


def _looks_like_ids(name: str, column: Array) -> bool:
    column = column[~np.isnan(column)]
    if len(column) < 2 or (column % 1).any() or len(np.unique(column)) < len(column):
        return False
    rises, is_a_run = all(np.diff(column) > 0), np.ptp(column) == len(column) - 1
    return is_id_name(name) or (len(column) >= _FEWEST_IDS and bool(rises or is_a_run))


def _read_labels(labels: pd.Index, where: str) -> pd.Index:
    codes, ids = merge_spellings(*factorize(labels, where), where)
    if len(ids) < len(labels):
        bad = labels[(codes < 0) | pd.Index(codes).duplicated()]
        raise ValueError(f"{where} has missing or repeated labels: {show_some(bad)}.")
    return ids.rename(labels.name)
