"""What a `Data` holds, for the rest of the package to read."""

import copy
import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data.cells import CellFeatures, CellPositions, Cells, describe_at
from imc_prob._data.entities import Entities, Lookup
from imc_prob._support.types import Array, Matrix, Table
from imc_prob._tables import observations
from imc_prob._tables.columns import Columns, is_table, settled
from imc_prob._tables.ids import hash_texts, keys_of
from imc_prob._tables.marks import NO_MARKS, Marks
from imc_prob._tables.observations import NOISE_ROLES, Labels, read_columns, read_values
from imc_prob._tables.parsing import describe_cell
from imc_prob.features._groups import FeatureInput


@dataclass(frozen=True, eq=False)
class Records:
    """The observations in the user's order, and the rows and columns that they belong to."""

    rows: Entities
    cols: Entities
    at: CellPositions  # int32 places among the observed ids
    values: Array
    value_name: str
    column_names: Mapping[str, str]  # the user's name for each role of one column
    n_missing: int = 0
    cell_features: CellFeatures | None = None
    marks: Marks = NO_MARKS
    # The values' labels, by the key of a column's id; or under None, if all columns share them.
    labels: Mapping[str | None, Labels] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def sides(self) -> tuple[Entities, Entities]:
        return self.rows, self.cols

    @property
    def cell_feature_names(self) -> list[str]:
        """The names of the k columns of ``at.columns["features"]``."""
        return [] if self.cell_features is None else self.cell_features.encoding.names

    @property
    def cell_is_numeric(self) -> Array:
        """Marks (k,) of those that a model may centre and scale."""
        own = self.cell_features
        return np.zeros(0, dtype=bool) if own is None else own.encoding.is_numeric

    def labels_of(self, col_ids: pd.Index) -> list[Labels]:
        return [self.labels.get(key, self.labels.get(None, ())) for key in keys_of(col_ids)]

    def declared_levels(self, col_position: int | None) -> int | None:
        """Count the declared levels of an observed column; for None, those that all share."""
        ids = self.cols.ids if col_position is None else self.cols.ids[[col_position]]
        first, *others = set(self.labels_of(ids))
        return len({number for _, number in first}) if first and not others else None

    def written(self, keep: Array | slice, which: Callable[[Labels], bool]) -> Array:
        """Give some values, with the chosen sets of labels in place of their positions."""
        values, cols = self.values[keep], self.at.cols[keep]
        if not any(map(which, self.labels.values())):
            return values
        names = [[*dict(own)] if which(own) else [] for own in self.labels_of(self.cols.ids)]
        pairs = zip(cols, values, strict=True)
        return np.array([names[j][int(y)] if names[j] else y for j, y in pairs], dtype=object)

    def frame(self, keep: Array | slice = slice(None)) -> pd.DataFrame:
        """Give some observations under the user's names: the ids, the value, and the rest."""
        at = self.at.take(keep)
        columns: dict[str, Any] = {
            self.rows.name: self.rows.ids[at.rows],
            self.cols.name: self.cols.ids[at.cols],
            self.value_name: self.written(keep, observations.are_ambiguous),
        }
        for role, name in self.column_names.items():
            columns[name] = observations.as_column(role, at.columns[role])
        if self.cell_features is not None:
            columns |= self.cell_features.frame(keep)
        return pd.DataFrame(columns, copy=True)

    def describe(self, k: int) -> str:
        """Name observation k for a message, as in ``user='ann', film=7``."""
        row_id, col_id = self.rows.ids[self.at.rows[k]], self.cols.ids[self.at.cols[k]]
        return describe_cell(self.rows.name, row_id, self.cols.name, col_id)

    def subset(self, keep: Array) -> "Records":
        """Keep the observations in a mask or list of indices, with every id still listed."""
        at, values = self.at.take(keep), self.values[keep]
        check_not_empty(values)
        rows, i = self.rows.restrict(at.rows, at.cols)
        cols, j = self.cols.restrict(at.cols, at.rows)
        if (own := self.cell_features) is not None:
            own = replace(own.learn(own.lines.take(keep), []), has_gaps=own.has_gaps)
        columns = {role: at.columns[role] for role in self.column_names}
        at = CellPositions(i, j, columns | ({} if own is None else own.columns))
        kept = replace(self, rows=rows, cols=cols, at=at, values=values)
        return replace(kept, n_missing=0, cell_features=own)

    def cells(
        self,
        table: Table,
        row_features: Any = None,
        col_features: Any = None,
        with_values: bool = False,
        *,
        needs: Collection[str] = NOISE_ROLES,
    ) -> Cells:
        """Read cells to predict from a table, a dict of columns or another `Data`.

        ``needs`` says which of the trials and the precision the answer depends on. The offset and
        the cell features are always read, and the censoring goes with the values.
        """
        roles = {"offset", *needs, "censored"} if with_values else {"offset", *needs}
        names = {role: name for role, name in self.column_names.items() if role in roles}
        source, of_rows, of_cols = self.as_table(table, row_features, col_features, roles)
        if not is_table(source):
            example = ", ".join(f"{side.name!r}: [...]" for side in self.sides)
            raise TypeError(
                f"The cells must be a data frame or a dict of columns, as in {{{example}}}, "
                f"not {type(source).__name__}."
            )
        view = Columns(source, "The table of cells")
        found = {side.name: view.require(side.name, f"the {side.side} ids") for side in self.sides}
        if all(view[header].hasnans for header in found.values()):
            view = view.without_empty_lines()
        ids = {name: view[header].array for name, header in found.items()}
        frame = pd.DataFrame(ids, index=view.index, copy=True)
        if with_values:
            view.check_not_shifted(self.rows.name, self.cols.name)

        def describe(k: int) -> str:
            return f"the cell {describe_at(frame, k)}"

        rows, cols = (
            side.find(*view.factorize(found[side.name]), new)
            for side, new in zip(self.sides, (of_rows, of_cols), strict=True)
        )
        values, marks = None, self.marks_for(table)
        if with_values:
            sets = self._lines_by_labels(cols)
            values = read_values(view, self.value_name, names, describe, marks, self.values, sets)
        columns = read_columns(view, names, slice(None), describe, marks, values)
        if self.cell_features is not None:
            columns |= self.cell_features.read_new(view, describe, marks)
        return Cells(rows, cols, columns, values, frame)

    def _lines_by_labels(self, cols: Lookup) -> dict[Labels, Array]:
        """Give the lines that each set of labels reads. A column may be cold, or spelled anew."""
        if not set(self.labels) - {None}:
            return {self.labels.get(None, ()): np.arange(len(cols.index))}
        by_hash = dict(zip(hash_texts(map(str, self.labels)), self.labels.values(), strict=True))
        codes, sets = pd.Series([by_hash.get(key, ()) for key in cols.keys]).factorize()
        return {own: np.flatnonzero(codes[cols.index] == k) for k, own in enumerate(sets)}

    def marks_for(self, table: Table) -> Marks:
        """Give the marks for new values. Another `Data` may vouch for its own."""
        is_data = isinstance(table, HoldsRecords)
        return self.marks.vouching(records_of(table).marks) if is_data else self.marks

    def as_table(
        self, table: Table, row_features: Any, col_features: Any, roles: Collection[str]
    ) -> tuple[Table, Any, Any]:
        """Take another `Data` apart, unless it has one of these roles that this one lacks."""
        other = records_of(table) if isinstance(table, HoldsRecords) else None
        features = [row_features, col_features]
        for k, side in enumerate(self.sides):
            read = FeatureInput.read(features[k], f"{side.side}_features")
            if other and other.sides[k].lines.features and side.reads_table and read.table is None:
                features[k] = read._replace(table=other.sides[k].observed_lines)
            elif features[k] is not None:
                features[k] = read
        if other is None:
            return settled(table), features[0], features[1]
        for role in sorted(set(roles) & set(other.column_names) - set(self.column_names))[:1]:
            raise ValueError(f"These data have {role}=, but the fitted data had not.")
        return self._renamed(other), features[0], features[1]

    def _renamed(self, other: "Records") -> pd.DataFrame:
        """Give another data set's observations under the names of this one."""
        frame = other.frame()
        frame[other.value_name] = other.written(slice(None), observations.are_text)
        own = other.cell_features.lines.features if other.cell_features else ()
        columns: dict[str, Any] = {each.name: frame[each.name] for each in own}
        for k, name in enumerate((self.rows.name, self.cols.name, self.value_name)):
            columns[name] = frame.iloc[:, k]
        for role, name in self.column_names.items():
            if role in other.column_names:
                columns[name] = frame[other.column_names[role]]
            elif role == "censored":
                columns[name] = "none"
        return pd.DataFrame(columns)

    def own_cells(self) -> Cells:
        i, j = self.rows.ids[self.at.rows], self.cols.ids[self.at.cols]
        frame = pd.DataFrame({self.rows.name: i, self.cols.name: j})
        rows, cols = (side.lookup(frame[side.name]) for side in self.sides)
        return Cells(rows, cols, self.at.columns, self.values, frame)

    def fingerprint(self) -> str:
        """Hash all that a fit depends on: ids, features, groups, and observations in order.

        A group counts by its inputs, since the rounding of its basis depends on the processor.
        """
        digest = hashlib.sha256()
        parts = [self.at.rows, self.at.cols, self.values, self.at.columns.get("offset")]
        for role in sorted(set(self.at.columns) - {"offset"}):
            digest.update(json.dumps([role, *self.cell_feature_names]).encode())
            parts.append(self.at.columns[role])
            if role == "features":
                parts.append(self.cell_is_numeric)
        for side in self.sides:
            digest.update(json.dumps(side.feature_names).encode())
            features: Matrix = side.features
            if sparse.issparse(features):
                parts += [features.indptr.astype(np.int64), features.indices.astype(np.int64)]
                features = features.data
            parts += [side.keys, side.is_numeric, features]
            for recipe, basis in side.groups.with_gaps(None).active:
                digest.update(json.dumps(basis.name).encode())
                parts += recipe.inputs(basis, side.observed_lines)
        for part in parts:
            digest.update(str(None if part is None else part.shape).encode())
            digest.update(b"" if part is None else np.ascontiguousarray(part).data)
        return digest.hexdigest()

    def with_bases_of(self, other: "Records") -> "Records":
        """Take the bases that records of the same fingerprint learned, perhaps elsewhere."""
        rows, cols = map(copy.copy, self.sides)
        for side, theirs in zip((rows, cols), other.sides, strict=True):
            side.groups = side.groups.with_gaps(theirs.groups).with_bases(theirs.bases)
        return replace(self, rows=rows, cols=cols)

    def observation_keys(self) -> Array:
        """Hash each observation's ids, value, censoring and trials to a uint64."""
        keys = _scramble(self.rows.keys.copy())[self.at.rows]
        keys ^= self.cols.keys[self.at.cols]
        keys = _scramble(keys)
        keys ^= (self.values + 0.0).view(np.uint64)  # Adding zero turns -0.0 into 0.0.
        for role in ("censored", "trials"):
            if role in self.at.columns:
                keys = _scramble(keys) ^ self.at.columns[role].astype(np.int64).view(np.uint64)
        return _scramble(keys)


class HoldsRecords:
    """The base of `Data`, which keeps its records out of the public interface."""

    def __init__(self, records: Records) -> None:
        self._records = records


def records_of(data: HoldsRecords) -> Records:
    if not isinstance(data, HoldsRecords):
        raise TypeError(
            f"data must be an imc_prob.Data, not {type(data).__name__}: wrap a table with "
            "Data(table) and a matrix with Data.from_matrix(matrix)."
        )
    return data._records  # noqa: SLF001  (this module's own class)


def check_not_empty(values: Array) -> None:
    if len(values) == 0:
        raise ValueError("There are no observations: the data is empty, or every value is missing.")


def _scramble(keys: Array) -> Array:
    """Mix the bits of each uint64 in place, by the finaliser of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    keys ^= keys >> np.uint64(31)
    return keys
