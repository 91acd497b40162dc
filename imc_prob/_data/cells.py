"""Cells as places, as the user asks about them, and with the features of single observations."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from imc_prob._data.encoding import Encoding, FeatureRange, hash_categories, learn_encoding
from imc_prob._data.entities import Lookup
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, Describe
from imc_prob._tables.columns import Columns
from imc_prob._tables.feature_tables import MAX_DENSE_WIDTH, Feature, Lines, read_columns_like
from imc_prob._tables.marks import Marks
from imc_prob._tables.parsing import describe_cell

_TITLE = "cell_features"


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
    - ``"gaps"``: bool (cells, k), the features that are not known. Absent if no cell has any, and
      for the fitted observations.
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

    def numbers(self, n_cols: int) -> Array:
        """Number the cells row by row, so that the lines of one cell have the same number."""
        return self.rows.astype(np.int64) * n_cols + self.cols

    def take(self, index: Array | slice) -> "CellPositions":
        columns = {role: values[index] for role, values in self.columns.items()}
        return CellPositions(self.rows[index], self.cols[index], columns)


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
        at, values = self.at.take(index), None if self.values is None else self.values[index]
        rows, cols = replace(self.rows, index=at.rows), replace(self.cols, index=at.cols)
        return Cells(rows, cols, at.columns, values, self.frame.iloc[index])

    def describe(self, k: int) -> str:
        return describe_at(self.frame, k)


def describe_at(frame: pd.DataFrame, k: int) -> str:
    """Name cell k of a frame of two id columns."""
    return describe_cell(frame.columns[0], frame.iloc[k, 0], frame.columns[1], frame.iloc[k, 1])


@dataclass(frozen=True, eq=False)
class CellFeatures:
    """The raw features of the observations, and how they become numbers."""

    lines: Lines  # one for each observation
    encoding: Encoding
    # Marks the raw columns with gaps in the whole data, which a training fold may not have met.
    has_gaps: Array

    @classmethod
    def learn(cls, lines: Lines, notes: list[str]) -> "CellFeatures":
        encoding = learn_encoding(lines, _TITLE, notes)
        if (width := len(encoding.names)) > MAX_DENSE_WIDTH:
            widest = max(encoding.rules, key=lambda rule: len(rule.levels))
            cause = (
                f" Column {lines.features[widest.source].name!r} has {len(widest.levels):,} "
                "categories: merge the rare ones, or if they describe a row or a column, make it a "
                "feature of that."
            )
            raise ValueError(
                f"{_TITLE} would take {width:,} encoded columns, and at most {MAX_DENSE_WIDTH} are "
                f"allowed.{cause if widest.levels else ''}"
            )
        advice = "Use fewer, or merge categories."
        require_memory(16 * len(lines.ids) * width, f"Encoding {_TITLE}", advice)
        sizes = np.nanmax(np.abs(lines.values), axis=0, initial=0)
        for k in np.flatnonzero((sizes > 1e100) | ((sizes > 0) & (sizes < 1e-100))):
            name = lines.features[k].name
            raise ValueError(f"The feature {name!r} is beyond 1e-100 to 1e100 in size: rescale it.")
        return cls(lines, encoding, np.isnan(lines.values).any(axis=0))

    @cached_property
    def columns(self) -> dict[str, Array]:
        """The observations' part of `CellPositions.columns`."""
        if not self.encoding.names:
            return {}
        return {"features": self.encoding.encode(self.lines).values}

    def frame(self, keep: Array | slice) -> dict[str, pd.Series]:
        """Give raw columns that read back as they are."""
        pairs = zip(self.lines.features, self.lines.values[keep].T, strict=True)
        return {feature.name: _as_series(feature, values) for feature, values in pairs}

    def lines_in(self, table: Columns, describe: Describe) -> Lines:
        """Read other cells' raw lines. A column that the encoding leaves out is not read."""
        used, keep = self.encoding.used, np.ones(len(table.index), dtype=bool)
        lines = read_columns_like(table, keep, pd.RangeIndex(len(keep)), self.lines, used, describe)
        lines = lines.cleaned(_TITLE, describe, self.lines)
        for line, k in np.argwhere(np.isnan(lines.values) & used & ~self.has_gaps)[:1]:
            raise ValueError(
                f"The cell feature {lines.features[k].name!r} is missing for {describe(line)}, and "
                "the fitted data had no gaps in it. Give a value."
            )
        return lines

    def read_new(self, table: Columns, describe: Describe, marks: Marks) -> dict[str, Array]:
        """Give other cells' part of `CellPositions.columns`."""
        if not self.encoding.names:
            return {}
        values, unseen = self.encoding.encode(lines := self.lines_in(table, describe))
        self._range.check(values, marks, _TITLE, describe)
        found = {"features": values}
        if (gaps := self.encoding.lacking(lines)[0]).nnz:
            found["gaps"] = gaps.toarray() > 0
        if names := sorted({name for name, _ in unseen}):
            found["unseen"] = np.zeros((len(values), len(names)), dtype=np.uint64)
            for (name, label), at in unseen.items():
                found["unseen"][at, names.index(name)] = hash_categories([(name, label)])[0]
        return found

    @cached_property
    def departures(self) -> Array:
        """The features (m, k) less their means. A gap has 0: the fitted noise holds that share."""
        values = self.columns["features"]
        known = self.encoding.lacking(self.lines)[0].toarray() == 0
        return np.asarray((values - values.mean(axis=0, where=known)) * known)

    @cached_property
    def _range(self) -> FeatureRange:
        return FeatureRange(self.columns["features"], self.encoding)


def _as_series(feature: Feature, values: Array) -> pd.Series:
    if feature.has_labels:
        codes = np.nan_to_num(values, nan=-1).astype(np.intp)
        labels = pd.Series(pd.Categorical.from_codes(codes, pd.Index(feature.labels)))
        return labels if feature.kind == "category" else labels.astype(object)
    if feature.kind == "date":
        return pd.Series(np.round(values * 86_400_000).astype("datetime64[ms]"))
    return pd.Series(values)
