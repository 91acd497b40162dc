"""A user's table of similarities, which may be too large to copy and so is read in blocks."""

from collections.abc import Iterator, Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._support.types import Array, Table
from imc_prob._tables.columns import Columns, is_numbered, is_table, is_unnamed, show, show_some
from imc_prob._tables.ids import distinct_labels, keys_of, match
from imc_prob._tables.parsing import parse_number

_BLOCK = 4_000_000  # numbers read at a time
_TILE = 256  # columns compared at a time, so that a transpose stays in the cache
_ROUNDING, _WORST_GAP = 2e-3, 0.25  # between a pair's two directions, as correlations
_WORST_SHARE = 0.1  # the gaps' sum, over that of the similarities between different ids
_LARGEST_CORRELATION = 1.1
_MEND = "If both are meant, give (K + K.T) / 2; if it is one triangle, fill in the other."


class Similarities:
    """A view of a matrix, with the ids of its ``lines`` and its ``columns``."""

    def __init__(self, source: Any, id_name: str, title: str, order: pd.Index | None) -> None:
        """View `source`. If it has no labels, it follows `order`, or else has positions."""
        self.title = title
        if isinstance(source, pd.Series) and source.name is not None:
            source = source.to_frame().T  # one line
        if is_table(source):
            source = pd.DataFrame(source) if isinstance(source, Mapping) else source
            self._source, lines, columns, self._places = _read_labels(source, id_name, title)
        else:
            self._source = _as_matrix(source, title)
            lines, columns = (pd.RangeIndex(n) for n in self._source.shape)
            self._places = np.arange(len(columns))
        is_square = len(lines) == len(columns)
        self.is_labelled = not (is_square and is_numbered(lines) and is_numbered(columns))
        if order is not None and not self.is_labelled:
            if len(lines) != len(order):
                raise ValueError(
                    f"{title} has no labels, so it needs a line for each of the matrix's "
                    f"{len(order):,} ids, in their order, but has {len(lines):,}."
                )
            lines = columns = order
        fix = " It takes a line and a column for each id; pivot a long table of pairs."
        self.lines = distinct_labels(lines, f"{title}'s index", fix).rename(None)
        self.columns = distinct_labels(columns, f"{title}'s header", fix).rename(None)

    def read(self, lines: Array, columns: Array) -> Array:
        """Copy the finite numbers where some lines and columns cross."""
        values = np.empty((len(lines), len(columns)))
        for part in self._parts(len(lines)):
            values[part] = self._block(lines[part])[:, columns]
        self._check_finite(values, lines, columns)
        return values

    def entries(self, lines: Array, columns: Array) -> Array:
        """Copy one entry of each of some lines."""
        values = np.empty(len(lines))
        for part in self._parts(len(lines)):
            block = self._block(lines[part])
            values[part] = block[np.arange(len(block)), columns[part]]
        return values

    def own_columns(self) -> Array:
        """Give the column of each line's id, or raise if the two sides are not labelled alike."""
        n_lines, n_columns = len(self.lines), len(self.columns)
        if n_lines != n_columns or n_lines == 0:
            raise ValueError(
                f"{self.title} must be square, with a line and a column for each id, but has "
                f"{n_lines:,} lines and {n_columns:,} columns. Its labels belong in the index or "
                "the first column, as read_csv(path, index_col=0) leaves them."
            )
        own = match(self.lines, self.columns, self.title)
        if len(unused := np.setdiff1d(np.arange(n_columns), own)):
            lonely = self.lines[(own < 0) | pd.Index(own).duplicated()]
            raise ValueError(
                f"{self.title} must have its lines and columns labelled alike, but only its lines "
                f"have {show_some(lonely, 3)}, and only its columns "
                f"{show_some(self.columns[unused], 3)}."
            )
        return own

    def checked_diagonal(self, own: Array) -> Array:
        """Give each id's similarity to itself, once every pair could be a covariance."""
        everyone = np.arange(len(own))
        diagonal = self.entries(everyone, own)
        for k in np.flatnonzero(~np.isfinite(diagonal))[:1]:
            self._check_finite(diagonal[k].reshape(1, 1), everyone[[k]], own[[k]])
        if diagonal.min() < 0 or diagonal.max() == 0:
            k = int(diagonal.argmin())
            raise ValueError(
                f"{self.title} is not positive semi-definite: the similarity of "
                f"{show(self.lines[k])} to itself is {diagonal[k]:g}. If it holds distances D, "
                "turn them into similarities, as with np.exp(-D / typical_distance)."
            )
        size = np.sqrt(np.maximum(diagonal, 1e-6 * diagonal.mean()))
        gaps, total = 0.0, -2 * np.sum(diagonal / size**2)
        for part in self._parts(len(own)):
            rest = slice(part.start, None)
            upper = self._block(part).take(own[rest], axis=1)
            lower = self._block(rest, own[part])
            self._check_finite(upper, everyone[part], own[rest])
            self._check_finite(lower, everyone[rest], own[part])
            for start in range(0, len(lower), _TILE):
                tile, corner = slice(start, start + _TILE), (part.start, part.start + start)
                sizes = size[part, None] * size[rest][tile]
                one, other = upper[:, tile] / sizes, lower[tile].T / sizes
                self._check_pairs(upper[:, tile], lower[tile].T, sizes, corner)
                gaps += np.maximum(np.abs(one - other) - _ROUNDING, 0).sum()
                total += np.abs(one).sum() + np.abs(other).sum()
        if gaps and gaps > _WORST_SHARE * total:
            raise ValueError(
                f"{self.title} is not symmetric: the two directions differ widely. {_MEND}"
            )
        return diagonal

    def _check_pairs(self, upper: Array, lower: Array, size: Array, at: tuple[int, int]) -> None:
        def entry(i: int, j: int) -> str:
            pair = f"{show(self.lines[at[0] + i])} to {show(self.lines[at[1] + j])}"
            return f"the similarity of {pair} is {upper[i, j]:g}"

        for i, j in np.argwhere(np.abs(upper - lower) > _WORST_GAP * size)[:1]:
            raise ValueError(
                f"{self.title} is not symmetric: {entry(i, j)}, but {lower[i, j]:g} the other way "
                f"round. {_MEND}"
            )
        for i, j in np.argwhere(np.abs(upper) > _LARGEST_CORRELATION * size)[:1]:
            raise ValueError(
                f"{self.title} is not positive semi-definite: {entry(i, j)}, though their "
                f"similarities to themselves allow at most {size[i, j]:g}. Check its diagonal."
            )

    def _check_finite(self, values: Array, lines: Array, columns: Array) -> None:
        if not (finite := np.isfinite(values)).all():
            i, j = np.unravel_index(finite.argmin(), finite.shape)
            raise ValueError(
                f"{self.title} has a missing or infinite value ({values[i, j]}) for "
                f"{show(self.lines[lines[i]])} and {show(self.columns[columns[j]])}. "
                "Every pair needs a finite similarity; 0 means unrelated."
            )

    def _parts(self, n_lines: int) -> Iterator[slice]:
        step = max(1, _BLOCK // max(len(self.columns), 1))
        return (slice(start, start + step) for start in range(0, n_lines, step))

    def _block(self, lines: Array | slice, columns: Array | None = None) -> Array:
        """Read a few whole lines, or a slice of a few columns."""
        source, is_wide = self._source, columns is None
        places: Array | slice = self._places if columns is None else self._places[columns]
        if is_wide and len(self._places) and np.ptp(self._places) < len(self._places):
            places = slice(int(self._places[0]), int(self._places[-1]) + 1)
        try:
            # The narrow side goes first, so that the whole is never copied.
            first, second = (lines, np.s_[:, places]) if is_wide else (np.s_[:, places], lines)
            if isinstance(source, pd.DataFrame):
                return source.iloc[first].iloc[second].to_numpy(np.float64, na_value=np.nan)
            block = source[first][second]
            if sparse.issparse(block):
                block = block.toarray()
            elif is_table(block):
                block = block.to_numpy()
            return np.asarray(np.ma.filled(block.astype(np.float64, copy=False), np.nan))
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{self.title} must hold numbers only, apart from its labels: {error}. For a "
                "decimal comma, read the file with decimal=','."
            ) from error


def _read_labels(
    source: Table, id_name: str, title: str
) -> tuple[Table, pd.Index, pd.Index, Array]:
    """Give a table without its empty lines, its two sides' labels, and its columns of numbers."""
    table = Columns(source, title)
    table.check_not_fused()
    if table.index.nlevels > 1 or table.header.nlevels > 1:
        raise ValueError(f"{title} must have one level of labels on each side.")
    names, is_bare = table.names, is_numbered(table.index) and table.index.name is None
    label = _label_column(table, id_name) if is_bare and names else None
    skipped = [
        name == label or (is_unnamed(name) and (k == 0 or table[name].count() == 0))
        for k, name in enumerate(names)
    ]
    places = np.flatnonzero(~np.array(skipped, dtype=bool))
    header, lines = table.header[places], table.index if label is None else pd.Index(table[label])
    if lines.hasnans:
        by_line = source.iloc if isinstance(source, pd.DataFrame) else source
        if pd.isna(by_line[np.flatnonzero(lines.isna())].to_numpy()).all():
            source, lines = by_line[np.flatnonzero(lines.notna())], lines.dropna()
    if label is None and is_bare and len(header) == len(lines):
        # Numbered lines under names are in the header's order, to which symmetry holds them.
        lines = lines if keys_of(header).isin(keys_of(lines)).all() else header
    if is_numbered(table.header) and label is None:
        header = table.header
    return source, lines, header, places


def _label_column(table: Columns, id_name: str) -> str | None:
    """Name the column that has the lines' ids, in a table with no index of its own."""
    if (found := table.find(id_name)) is not None:
        return found
    name, *others = table.names
    if is_unnamed(name) or table[name].dtype.kind not in "biuf":
        return name
    is_word = parse_number(name) is None and None not in map(parse_number, others)
    is_extra = set(keys_of(pd.Index(table[name]))) == set(others)
    return name if others and (is_word or is_extra) else None


def _as_matrix(source: Any, title: str) -> Any:
    if isinstance(source, str | PathLike):
        raise TypeError(f"{title} must be a table or an array, not a file's name: read it first.")
    if sparse.issparse(source):
        matrix = sparse.csr_array(source)
    else:
        matrix = source if np.ma.isMaskedArray(source) else np.asarray(source)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biufO":
        raise TypeError(
            f"{title} must be a data frame or a matrix of real numbers, not "
            f"{type(source).__name__} of shape {matrix.shape} and type {matrix.dtype}."
        )
    return matrix
