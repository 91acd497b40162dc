"""The features of single observations: their raw columns, their encoding, and new cells'."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from imc_prob._data.encoder import Encoder
from imc_prob._data.encoding import Encoding
from imc_prob._data.features import MAX_DENSE_WIDTH, Feature, Lines, read_lines, read_lines_like
from imc_prob._data.ids import hash_texts
from imc_prob._data.novelty import FeatureRange
from imc_prob._data.roles import Describe
from imc_prob._data.tables import Columns, show_some
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array

_TITLE = "cell_features"
_LINE = "the number of the line"  # the id column of the tables that the readers of features get


@dataclass(frozen=True, eq=False)
class CellFeatures:
    """The raw features of the observations, and how they become numbers."""

    features: tuple[Feature, ...]
    raw: Array  # (m, raw columns), as `Lines.values`
    encoding: Encoding
    # Marks the raw columns with gaps in the whole data, which a training fold may not have met.
    has_gaps: Array

    @classmethod
    def read(
        cls,
        table: Columns,
        names: Sequence[str],
        keep: Array | slice,
        describe: Describe,
        notes: list[str],
    ) -> "CellFeatures":
        """Read the named columns on the kept lines, and learn their encoding."""
        with _naming_cells(describe):
            own = _numbered(table, names, keep, f"named by {_TITLE}=")
            lines = read_lines(own, _LINE, _TITLE, notes)
        features, raw = lines.features, lines.values
        encoder = Encoder(_lines(features, raw), _TITLE)
        _check_size(encoder.encoding, features, len(raw))
        notes += encoder.notes
        return cls(features, raw, encoder.encoding, np.isnan(raw).any(axis=0))

    def subset(self, keep: Array) -> "CellFeatures":
        """Keep some observations, and learn the encoding from those alone."""
        raw = self.raw[keep]
        encoding = Encoder(_lines(self.features, raw), _TITLE).encoding
        _check_size(encoding, self.features, len(raw))
        return CellFeatures(self.features, raw, encoding, self.has_gaps)

    @cached_property
    def columns(self) -> dict[str, Array]:
        """The observations' part of `CellPositions.columns`."""
        if not self.encoding.names:
            return {}
        return {"features": self.encoding.encode(self.lines).values}

    def frame(self, keep: Array | slice) -> dict[str, pd.Series]:
        """Give raw columns that read back as they are."""
        pairs = zip(self.features, self.raw[keep].T, strict=True)
        return {feature.name: _as_series(feature, values) for feature, values in pairs}

    @property
    def lines(self) -> Lines:
        """The observations' raw lines."""
        return _lines(self.features, self.raw)

    def lines_in(self, table: Columns, describe: Describe) -> Lines:
        """Read other cells' raw lines. A column that the encoding leaves out is not read."""
        if not (used := self.encoding.used).any():
            return _lines(self.features, np.full((len(table.index), used.size), np.nan))
        names = [self.features[k].name for k in np.flatnonzero(used)]
        with _naming_cells(describe):
            own = _numbered(table, names, slice(None), "a cell feature of the fit")
            lines = read_lines_like(own, _LINE, _TITLE, self.lines, used)
        for line, k in np.argwhere(np.isnan(lines.values) & used & ~self.has_gaps)[:1]:
            raise ValueError(
                f"The cell feature {self.features[k].name!r} is missing for {describe(line)}, and "
                "the fitted data had no gaps in it. Give a value."
            )
        return lines

    def read_new(self, table: Columns, describe: Describe, notes: list[str]) -> dict[str, Array]:
        """Give other cells' part of `CellPositions.columns`. Remarks go to `notes`."""
        if not self.encoding.names:
            return {}
        values, unseen, filled = self.encoding.encode(self.lines_in(table, describe))
        columns = {"features": values}
        if unseen:
            columns["unseen"] = _hash_unseen(unseen, len(values))
            levels = show_some(f"{name}={label}" for name, label in sorted(unseen))
            notes.append(
                f"{_TITLE} has categories unseen in training: {levels}. "
                "Their effects are unknown, so they come from the prior (0 in a point estimate)."
            )
        if filled:
            notes.append(
                f"{_TITLE} has missing values in {show_some(filled)}, where training had none. "
                "They are filled with a typical training value."
            )
        notes += self._far_remarks(values, {name for name, _ in unseen}, describe)
        return columns

    @cached_property
    def _range(self) -> FeatureRange:
        return FeatureRange(self.columns["features"], self.encoding.is_numeric)

    def _far_remarks(self, values: Array, told: set[str], describe: Describe) -> list[str]:
        for line, k in zip(*self._range.far(values), strict=True):
            if (name := self.encoding.names[k]) not in told:
                return [
                    f"{_TITLE} lie far outside the training range: {describe(line)} has {name!r} = "
                    f"{values[line, k]:.10g}, where training had {self._range.low[k]:.10g} to "
                    f"{self._range.high[k]:.10g}. Check the units."
                ]
        return []


def _lines(features: tuple[Feature, ...], raw: Array) -> Lines:
    return Lines(pd.RangeIndex(len(raw)), features, raw)


def _numbered(table: Columns, names: Sequence[str], keep: Array | slice, role: str) -> pd.DataFrame:
    columns = {name: table[table.require(name, role)].array[keep] for name in names}
    return pd.DataFrame({_LINE: np.arange(len(columns[names[0]]))} | columns, copy=False)


@contextmanager
def _naming_cells(describe: Describe) -> Iterator[None]:
    """Let an error about a numbered line name its cell."""
    try:
        yield
    except ValueError as error:
        text = re.sub(r"(?<= for )id (\d+)(?=\.)", lambda hit: describe(int(hit[1])), str(error))
        raise ValueError(text) from None


def _check_size(encoding: Encoding, features: tuple[Feature, ...], n_lines: int) -> None:
    width = len(encoding.names)
    if width > MAX_DENSE_WIDTH:
        widest = max(encoding.rules, key=lambda rule: len(rule.levels))
        cause = (
            f" Column {features[widest.source].name!r} has {len(widest.levels):,} categories: "
            "merge the rare ones, or if they describe a row or a column, make it a feature of that."
        )
        raise ValueError(
            f"{_TITLE} would take {width:,} encoded columns, and at most {MAX_DENSE_WIDTH} are "
            "allowed." + cause * bool(widest.levels)
        )
    require_memory(16 * n_lines * width, f"Encoding {_TITLE}", "Use fewer, or merge categories.")


def _hash_unseen(unseen: dict[tuple[str, str], Array], n_lines: int) -> Array:
    names = sorted({name for name, _ in unseen})
    keys = np.zeros((n_lines, len(names)), dtype=np.uint64)
    for (name, label), lines in unseen.items():
        keys[lines, names.index(name)] = hash_texts([f"{name}\0{label.casefold()}"])[0]
    return keys


def _as_series(feature: Feature, values: Array) -> pd.Series:
    if feature.has_labels:
        codes = np.nan_to_num(values, nan=-1).astype(np.intp)
        labels = pd.Series(pd.Categorical.from_codes(codes, pd.Index(feature.labels)))
        return labels if feature.kind == "category" else labels.astype(object)
    if feature.kind == "date":
        return pd.Series(np.round(values * 86_400_000).astype("datetime64[ms]"))
    return pd.Series(values)
