"""The cells that a user asks about after fitting."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from imc_prob._data.cell_features import CellFeatures
from imc_prob._data.entities import Entities, Lookup
from imc_prob._data.observations import describe_cell
from imc_prob._data.parsing import to_numbers
from imc_prob._data.positions import CellPositions
from imc_prob._data.roles import read_columns
from imc_prob._data.tables import Columns, is_table
from imc_prob._support.types import Array, Table
from imc_prob._support.warnings import warn


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells to predict, in the user's order."""

    rows: Lookup
    cols: Lookup
    columns: Mapping[str, Array]  # as `CellPositions.columns`
    values: Array | None  # (cells,), NaN where there is none
    frame: pd.DataFrame  # the two id columns, as given

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def at(self) -> CellPositions:
        """The cells, as places in the two lookups."""
        return CellPositions(self.rows.index, self.cols.index, self.columns)

    def take(self, index: Array) -> "Cells":
        """Keep some of the cells."""
        at, values = self.at.take(index), None if self.values is None else self.values[index]
        rows, cols = replace(self.rows, index=at.rows), replace(self.cols, index=at.cols)
        return Cells(rows, cols, at.columns, values, self.frame.iloc[index])

    def describe(self, k: int) -> str:
        """Name cell k for a message."""
        return _describe(self.frame, k)


def _describe(frame: pd.DataFrame, k: int) -> str:
    return describe_cell(frame.columns[0], frame.iloc[k, 0], frame.columns[1], frame.iloc[k, 1])


def read_cells(
    source: Table,
    sides: tuple[Entities, Entities],
    new_features: tuple[Any, Any],
    *,
    value: str | None,
    column_names: Mapping[str, str],
    features: CellFeatures | None = None,
    notes: list[str] | None = None,
) -> Cells:
    """Read a table of cells; `value` and `column_names` name its further columns."""
    if not is_table(source):
        example = ", ".join(f"{side.name!r}: [...]" for side in sides)
        raise TypeError(
            f"The cells must be a data frame or a dict of columns, as in {{{example}}}, "
            f"not {type(source).__name__}."
        )
    table = Columns(source, "The table of cells")
    names = {side.name: table.require(side.name, f"the {side.side} ids") for side in sides}
    if all(table[found].hasnans for found in names.values()):
        table = table.without_empty_lines()
    ids = {name: table[found].array for name, found in names.items()}
    frame = pd.DataFrame(ids, index=table.index, copy=True)

    def describe(k: int) -> str:
        return f"the cell {_describe(frame, k)}"

    values = None
    if value is not None:
        values = to_numbers(
            table[table.require(value, "the values")],
            f"Column {value!r}",
            describe,
            censorable=True,
        )
    columns = read_columns(table, column_names, slice(None), describe, values)
    remarks = [] if notes is None else notes
    if features is not None:
        columns |= features.read_new(table, describe, remarks)
    rows, cols = (
        side.find(*table.factorize(names[side.name]), new, remarks)
        for side, new in zip(sides, new_features, strict=True)
    )
    if remarks and notes is None:
        warn(" ".join(remarks))
    return Cells(rows, cols, columns, values, frame)
