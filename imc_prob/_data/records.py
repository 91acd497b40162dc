"""What a `Data` holds, for the rest of the package to read."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data.at import At
from imc_prob._data.cells import Cells, read_cells
from imc_prob._data.entities import Entities
from imc_prob._data.observations import describe_cell
from imc_prob._support.types import Array, Matrix, Table


@dataclass(frozen=True, eq=False)
class Records:
    """The observations in the user's order, and the rows and columns that they belong to."""

    rows: Entities
    cols: Entities
    at: At  # int32 places among the observed ids
    values: Array
    value_name: str
    column_names: Mapping[str, str]  # the user's name for each role of `At.columns`
    n_missing: int = 0

    def __len__(self) -> int:
        return len(self.values)

    @property
    def sides(self) -> tuple[Entities, Entities]:
        """The rows, then the columns."""
        return self.rows, self.cols

    def frame(self, keep: Array | slice = slice(None)) -> pd.DataFrame:
        """Give some observations under the user's names: the ids, the value, and the rest."""
        at = self.at.take(keep)
        columns = {
            self.rows.name: self.rows.ids[at.rows],
            self.cols.name: self.cols.ids[at.cols],
            self.value_name: self.values[keep],
        }
        columns |= {name: at.columns[role] for role, name in self.column_names.items()}
        return pd.DataFrame(columns, copy=True)

    def describe(self, k: int) -> str:
        """Name observation k for a message, as in ``user='ann', film=7``."""
        row_id, col_id = self.rows.ids[self.at.rows[k]], self.cols.ids[self.at.cols[k]]
        return describe_cell(self.rows.name, row_id, self.cols.name, col_id)

    def subset(self, keep: Array) -> "Records":
        """Keep the observations in a mask or list of indices, with every id still listed."""
        keep = np.asarray(keep)
        check_not_empty(keep)
        at, values = self.at.take(keep), self.values[keep]
        check_not_empty(values)
        (rows, i), (cols, j) = self.rows.restrict(at.rows), self.cols.restrict(at.cols)
        at = replace(at, rows=i, cols=j)
        return replace(self, rows=rows, cols=cols, at=at, values=values, n_missing=0)

    def cells(
        self,
        table: Table,
        row_features: Any = None,
        col_features: Any = None,
        with_values: bool = False,
    ) -> Cells:
        """Read cells to predict from a table, a dict of columns or another `Data`."""
        if isinstance(table, HoldsRecords):
            other = records_of(table)
            row_features = _own_lines(other.rows, self.rows, row_features)
            col_features = _own_lines(other.cols, self.cols, col_features)
            names = [self.rows.name, self.cols.name, self.value_name]
            table = other.frame()
            table.columns = names + [self.column_names.get(role) for role in other.column_names]
        return read_cells(
            table,
            self.sides,
            (row_features, col_features),
            value=self.value_name if with_values else None,
            column_names=self.column_names,
        )

    def own_cells(self) -> Cells:
        """Give the observations as cells, in their order."""
        return self.cells(self.frame(), with_values=True)

    def fingerprint(self) -> str:
        """Hash all that a fit depends on: ids, encoded features, and observations in order."""
        digest = hashlib.sha256()
        parts = [self.at.rows, self.at.cols, self.values, self.at.columns.get("offset")]
        for side in self.sides:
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

    def observation_keys(self) -> Array:
        """Hash each observation's row id, column id and value to a uint64."""
        keys = _scramble(self.rows.keys.copy())[self.at.rows]
        keys ^= self.cols.keys[self.at.cols]
        keys = _scramble(keys)
        keys ^= (self.values + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
        return _scramble(keys)


class HoldsRecords:
    """The base of `Data`, which keeps its records out of the public interface."""

    def __init__(self, records: Records) -> None:
        self._records = records


def records_of(data: HoldsRecords) -> Records:
    """Give what a `Data` holds."""
    if not isinstance(data, HoldsRecords):
        raise TypeError(
            f"data must be an imc_prob.Data, not {type(data).__name__}: wrap a table with "
            "Data(table) and a matrix with Data.from_matrix(matrix)."
        )
    return data._records  # noqa: SLF001  (this module's own class)


def check_not_empty(values: Array) -> None:
    """Require an observation."""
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
