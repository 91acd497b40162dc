"""The observations of a matrix, with the features of its rows and columns."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data.alignment import align_matrix, align_table
from imc_prob._data.cells import Cells, read_cells
from imc_prob._data.entities import Entities
from imc_prob._data.observations import describe_cell, has_labels, read_long, read_matrix
from imc_prob._data.storage import side_from_arrays, side_to_arrays
from imc_prob._display import Summarised
from imc_prob._types import Array, Matrix, Table
from imc_prob._warnings import warn


class Data(Summarised):
    """The observed cells of a matrix, and the features of its rows and columns.

    Everything is copied, so later changes to the inputs have no effect.

    Parameters
    ----------
    observations : pandas or Polars DataFrame
        One line for each observation. A line with no value is unobserved; two lines for one
        cell are two observations.
    row, col, value : str
        The columns that hold the row id, the column id and the value (a number or a bool).
    row_features, col_features : DataFrame, array or sparse matrix, optional
        One line for each row (or column), in any order, and perhaps for some that have no
        observations. Its id is the column named by `row` (or `col`), else the pandas index;
        in an array, the position. Numbers, bools and dates are used as they are, and text and
        categories are one-hot encoded. Gaps are filled and get a missing indicator.
    offset : str, optional
        A column of known terms that are added to the latent values, such as log exposure.

    Examples
    --------
    >>> ratings = pd.DataFrame({"user": ["a", "a", "b"], "film": [1, 2, 1], "stars": [4, 5, 3]})
    >>> Data(ratings, row="user", col="film", value="stars").shape
    (2, 2)
    """

    _rows: Entities
    _cols: Entities
    _row_index: Array
    _col_index: Array
    _values: Array
    _offset: Array | None
    _value_name: str
    _offset_name: str | None
    _n_missing: int

    def __init__(
        self,
        observations: Table,
        *,
        row: str = "row",
        col: str = "col",
        value: str = "value",
        row_features: Table | Matrix | None = None,
        col_features: Table | Matrix | None = None,
        offset: str | None = None,
    ) -> None:
        if not isinstance(offset, str | int | None):
            raise TypeError(f"offset must be a column's name, not {type(offset).__name__}.")
        row, col, value = str(row), str(col), str(value)
        self._value_name, self._offset_name = value, None if offset is None else str(offset)
        seen = read_long(observations, row, col, value, self._offset_name)
        _check_not_empty(seen.values)
        self._values, self._offset, self._n_missing = seen.values, seen.offset, seen.n_missing
        notes: list[str] = []
        self._rows, self._row_index = align_table(
            row, "row", seen.rows, seen.row_ids, row_features, notes
        )
        self._cols, self._col_index = align_table(
            col, "col", seen.cols, seen.col_ids, col_features, notes
        )
        self._warn_once(notes)

    @classmethod
    def from_matrix(
        cls,
        matrix: Matrix,
        *,
        row_features: Table | Matrix | None = None,
        col_features: Table | Matrix | None = None,
    ) -> Self:
        """Build data from a matrix. The id columns are then named ``row`` and ``col``.

        Parameters
        ----------
        matrix : array, masked array, sparse matrix or DataFrame, shape (n1, n2)
            NaN, masked and unstored cells are unobserved; a stored zero is an observation.
            The ids are positions from 0, or the labels of a pandas frame.
        row_features : DataFrame, array or sparse matrix, shape (n1, r1), optional
            A table is matched by its column named ``row`` or named as the matrix's index is, else
            by its own index. Without ids, its lines are taken in order.
        col_features : DataFrame, array or sparse matrix, shape (n2, r2), optional
            One line for each column, so the transpose of B in ``X = A P Q B``.
        """
        seen = read_matrix(matrix)
        _check_not_empty(seen.values)
        data = cls.__new__(cls)
        data._values, data._offset, data._n_missing = seen.values, None, seen.n_missing
        data._value_name, data._offset_name = "value", None
        notes: list[str] = []
        numbered = [not has_labels(matrix, axis) for axis in (0, 1)]
        data._rows, data._row_index = align_matrix(
            "row", seen.rows, seen.row_ids, row_features, notes, positional=numbered[0]
        )
        data._cols, data._col_index = align_matrix(
            "col", seen.cols, seen.col_ids, col_features, notes, positional=numbered[1]
        )
        data._warn_once(notes)
        return data

    @property
    def n_observed(self) -> int:
        """The number of observations."""
        return len(self._values)

    @property
    def n_missing(self) -> int:
        """The number of a table's lines, or of a matrix's cells, that had no value."""
        return self._n_missing

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns listed, with or without observations."""
        return len(self._rows.listed_ids), len(self._cols.listed_ids)

    @property
    def row_feature_names(self) -> list[str]:
        """The names of the encoded row features, such as ``"carrier=AA"``."""
        return list(self._rows.feature_names)

    @property
    def col_feature_names(self) -> list[str]:
        """The names of the encoded column features."""
        return list(self._cols.feature_names)

    def to_frame(self) -> pd.DataFrame:
        """Return the observations in order: the two ids, the value and the offset, if any."""
        return self._frame(slice(None))

    def _frame(self, keep: Array | slice) -> pd.DataFrame:
        columns = {
            self._rows.name: self._rows.ids[self._row_index[keep]],
            self._cols.name: self._cols.ids[self._col_index[keep]],
            self._value_name: self._values[keep],
        }
        if self._offset_name is not None and self._offset is not None:
            columns[self._offset_name] = self._offset[keep]
        return pd.DataFrame(columns, copy=True)

    def _warn_once(self, notes: list[str]) -> None:
        if notes := notes + self._rows.notes + self._cols.notes:
            warn("\n".join(notes))

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        fields = {"observed": f"{self.n_observed:,} values of {self._value_name!r}"}
        if self.n_missing:
            fields["missing"] = f"{self.n_missing:,}"
        if self._offset_name is not None:
            fields["offset"] = repr(self._offset_name)
        for label, side in (("row", self._rows), ("column", self._cols)):
            n_listed, names = len(side.listed_ids), side.feature_names
            cold = n_listed - len(side.ids)
            fields[f"{label}s"] = f"{n_listed:,} ids in {side.name!r}" + (
                f", {cold:,} without observations" if cold else ""
            )
            shown = ", ".join(names[:4] + ["..."] * (len(names) > 4))
            fields[f"{label} features"] = f"{len(names):,} ({shown})" if names else "none"
        return f"Data: {self.shape[0]:,} x {self.shape[1]:,}", fields, []

    def _describe_cell(self, k: int) -> str:
        """Name observation k for a message, as in ``user='ann', film=7``."""
        row_id, col_id = self._rows.ids[self._row_index[k]], self._cols.ids[self._col_index[k]]
        return describe_cell(self._rows.name, row_id, self._cols.name, col_id)

    def _subset(self, keep: Array) -> Self:
        """Keep the observations in a mask or list of indices, with every id still listed."""
        keep = np.asarray(keep)
        _check_not_empty(keep)
        data = type(self).__new__(type(self))
        data._values, data._n_missing = self._values[keep], 0
        _check_not_empty(data._values)
        data._offset = None if self._offset is None else self._offset[keep]
        data._value_name, data._offset_name = self._value_name, self._offset_name
        data._rows, data._row_index = self._rows.restrict(self._row_index[keep])
        data._cols, data._col_index = self._cols.restrict(self._col_index[keep])
        return data

    def _cells(
        self,
        table: Table,
        row_features: Any = None,
        col_features: Any = None,
        with_values: bool = False,
    ) -> Cells:
        """Read cells to predict from a table, a dict of columns or another `Data`."""
        if isinstance(table, Data):
            row_features = _own_lines(table._rows, self._rows, row_features)
            col_features = _own_lines(table._cols, self._cols, col_features)
            names = [self._rows.name, self._cols.name, self._value_name, self._offset_name]
            table = table.to_frame()
            table.columns = names[: table.shape[1]]
        return read_cells(
            table,
            (self._rows, self._cols),
            (row_features, col_features),
            value=self._value_name if with_values else None,
            offset=self._offset_name,
        )

    def _fingerprint(self) -> str:
        """Hash all that a fit depends on: ids, encoded features, and observations in order."""
        digest = hashlib.sha256()
        parts = [self._row_index, self._col_index, self._values, self._offset]
        for side in (self._rows, self._cols):
            digest.update(json.dumps(side.feature_names).encode())
            features: Matrix = side.features
            if sparse.issparse(features):
                parts += [features.indptr.astype(np.int64), features.indices.astype(np.int64)]
                features = features.data
            parts += [side.keys, side.is_numeric, features]
        for part in parts:
            digest.update(str(None if part is None else part.shape).encode())
            digest.update(b"" if part is None else np.ascontiguousarray(part).data)
        return digest.hexdigest()

    def _observation_keys(self) -> Array:
        """Hash each observation's row id, column id and value to a uint64."""
        keys = _scramble(self._rows.keys.copy())[self._row_index]
        keys ^= self._cols.keys[self._col_index]
        keys = _scramble(keys)
        keys ^= (self._values + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
        return _scramble(keys)

    def _to_arrays(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Return everything as JSON and numeric arrays (file format version 1).

        The JSON has ``value_name``, ``offset_name``, ``n_missing``, and a ``row`` and a ``col``
        entry. The arrays are ``row_index`` and ``col_index`` (int32 places among the observed
        ids), ``values``, ``offset`` if there is one, and each side's own. `storage` describes
        the sides. The arrays are not copies, and some may have a dimension of length 0.
        """
        meta: dict[str, Any] = {
            "value_name": self._value_name,
            "offset_name": self._offset_name,
            "n_missing": self._n_missing,
        }
        arrays = {"row_index": self._row_index, "col_index": self._col_index}
        arrays["values"] = self._values
        if self._offset is not None:
            arrays["offset"] = self._offset
        for entities in (self._rows, self._cols):
            meta[entities.side], side_arrays = side_to_arrays(entities)
            arrays |= side_arrays
        return meta, arrays

    @classmethod
    def _from_arrays(cls, meta: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """Undo `_to_arrays`."""
        data = cls.__new__(cls)
        data._value_name, data._offset_name = meta["value_name"], meta["offset_name"]
        data._n_missing = meta["n_missing"]
        data._values = np.array(arrays["values"], dtype=np.float64)
        data._offset = np.array(arrays["offset"], dtype=np.float64) if "offset" in arrays else None
        data._row_index = np.array(arrays["row_index"], dtype=np.int32)
        data._col_index = np.array(arrays["col_index"], dtype=np.int32)
        data._rows = side_from_arrays("row", meta["row"], arrays)
        data._cols = side_from_arrays("col", meta["col"], arrays)
        return data


def _check_not_empty(values: Array) -> None:
    if len(values) == 0:
        raise ValueError("There are no observations: the data is empty, or every value is missing.")


def _own_lines(other: Entities, fitted: Entities, given: Any) -> Any:
    """Let another data set bring its features along, unless the user gave some."""
    if given is not None or fitted.features is None or not other.lines.features:
        return given
    return other.lines.take(np.flatnonzero(other.observed))


def _scramble(keys: Array) -> Array:
    """Mix the bits of each uint64 in place, by the finaliser of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    keys ^= keys >> np.uint64(31)
    return keys
