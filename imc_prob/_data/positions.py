"""Cells with their own columns: what fitting, prediction, LOO and splits pass along."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from imc_prob._support.types import Array


@dataclass(frozen=True, eq=False)
class CellPositions:
    """Some cells, as places among rows and columns that the holder names.

    ``columns`` has what the data say of each cell beside its value, by role. A role that the data
    lack is absent, and so is one that a question about new cells does not depend on.

    - ``"offset"``, ``"trials"``, ``"precision"``: float64 (cells,).
    - ``"censored"``: int8 (cells,); -1 if the true value is at most the given one, 1 if it is at
      least that, else 0.
    - ``"features"``: float64 (cells, k), encoded, but neither centred nor scaled.
    - ``"unseen"``: uint64 (cells, columns), a stable hash of each category that training never
      met, or 0. Absent if no cell has any.
    """

    rows: Array  # (cells,)
    cols: Array
    columns: Mapping[str, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.rows.size

    @cached_property
    def offset(self) -> Array:
        """The known part (cells,) of x."""
        return self.columns["offset"] if "offset" in self.columns else np.zeros(len(self))

    def take(self, index: Array | slice) -> "CellPositions":
        """Keep some of the cells."""
        columns = {role: values[index] for role, values in self.columns.items()}
        return CellPositions(self.rows[index], self.cols[index], columns)
