"""The cells that a user asks about after fitting."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data.entities import Entities, Lookup
from imc_prob._data.observations import describe_cell, read_offset
from imc_prob._data.parsing import to_numbers
from imc_prob._data.tables import Columns, is_table
from imc_prob._types import Array, Table
from imc_prob._warnings import warn


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells to predict, in the user's order."""

    rows: Lookup
    cols: Lookup
    offset: Array  # (cells,), zeros when the data has none
    values: Array | None  # (cells,), NaN where there is none
    frame: pd.DataFrame  # the two id columns, as given

    def __len__(self) -> int:
        return len(self.frame)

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
    offset: str | None,
) -> Cells:
    """Read a table of cells; `value` and `offset` name the further columns that it must have."""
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
    columns = {name: table[found].array for name, found in names.items()}
    frame = pd.DataFrame(columns, index=table.index, copy=True)

    def describe(k: int) -> str:
        return f"the cell {_describe(frame, k)}"

    offsets, values = np.zeros(len(frame)), None
    if offset is not None:
        offsets = read_offset(table[table.require(offset, "the offset")], offset, describe)
    if value is not None:
        values = to_numbers(
            table[table.require(value, "the values")], f"Column {value!r}", describe
        )
    notes: list[str] = []
    rows, cols = (
        side.find(*table.factorize(names[side.name]), features, notes)
        for side, features in zip(sides, new_features, strict=True)
    )
    if notes:
        warn(" ".join(notes))
    return Cells(rows, cols, offsets, values, frame)
