"""Joining the ids of the observations to their lines of features."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data.entities import Entities
from imc_prob._data.features import Lines, has_columns, id_column, read_lines
from imc_prob._data.id_storage import check_storable
from imc_prob._data.ids import canonical_order, check_letter_case, keys_of, match, merge_dates
from imc_prob._data.tables import Columns, is_table, show_some
from imc_prob._support.types import Array


def align_table(
    name: str, side: str, codes: Array, ids: pd.Index, features: Any, notes: list[str]
) -> tuple[Entities, Array]:
    """Build a side from a long table. Observation k has the id ``ids[codes[k]]``."""
    title = f"{side}_features"
    if features is None:
        codes, ids = merge_dates(codes, ids)
        check_letter_case(ids, f"Column {name!r}", title)
        return _build(name, side, _without_features(ids), codes, positional=False)
    lines = read_lines(features, name, title, notes)
    advice = ""
    if lines.from_array:
        advice = f" An array's ids are its positions, 0 to {len(lines.ids) - 1}."
    elif id_column(features, name, title) is None:
        advice = f" It has no column {name!r}, so its index was taken for the ids."
        _check_index_is_meant(lines, ids, name, title)
    places = _places(ids, codes, lines, name, title, advice)
    return _build(name, side, lines, places[codes], positional=lines.from_array)


def align_matrix(
    side: str, codes: Array, ids: pd.Index, features: Any, notes: list[str], *, positional: bool
) -> tuple[Entities, Array]:
    """Build a side from a matrix whose rows (or columns) are `ids`."""
    title = f"{side}_features"
    if features is None:
        return _build(side, side, _without_features(ids), codes, positional=positional)
    named = [str(n) for n in (side, ids.name) if n is not None and has_columns(features)]
    id_name = next((n for n in named if id_column(features, n, title) is not None), None)
    lines = read_lines(features, id_name or side, title, notes)
    if id_name is None and is_table(features) and not positional:
        _check_labels_are_not_a_column(Columns(features, title), lines, ids, side)
    if id_name or (has_columns(features) and _index_holds_ids(lines, ids, positional)):
        places = _places(ids, np.arange(len(ids)), lines, side, title, "")
        return _build(side, side, lines, places[codes], positional=positional)
    if len(lines.ids) != len(ids):
        transposed = " Is it transposed?" * (len(lines.features) == len(ids))
        raise ValueError(
            f"{title} has {len(lines.ids)} lines, but needs one for each of the matrix's "
            f"{len(ids)} {'rows' if side == 'row' else 'columns'}.{transposed}"
        )
    return _build(side, side, replace(lines, ids=ids), codes, positional=positional)


def _index_holds_ids(lines: Lines, ids: pd.Index, positional: bool) -> bool:
    """Tell whether a table with no id column is matched by its index, or taken in order."""
    if lines.ids.equals(pd.RangeIndex(len(lines.ids))):
        return ids.dtype.kind in "iu" and not positional
    return not positional or lines.ids.dtype.kind in "iu"


def _without_features(ids: pd.Index) -> Lines:
    return Lines(ids, (), np.empty((len(ids), 0)))


def _check_index_is_meant(lines: Lines, ids: pd.Index, name: str, title: str) -> None:
    """Raise if line numbers would be taken for ids while a column seems to hold the real ones."""
    if not _may_be_line_numbers(lines.ids) or sparse.issparse(lines.values):
        return
    wanted = pd.to_numeric(keys_of(ids), errors="coerce")
    for feature, column in zip(lines.features, lines.values.T, strict=True):
        if feature.has_labels or len(ids) < 3 or column[0] % 1 or (column == lines.ids).all():
            continue
        if pd.Index(column).is_unique and np.isin(wanted, column).all():
            raise _misnamed_ids(title, name, feature.name)


def _check_labels_are_not_a_column(table: Columns, lines: Lines, ids: pd.Index, side: str) -> None:
    """Raise if lines would be taken in order while a column seems to hold the matrix's labels."""
    _check_index_is_meant(lines, ids, side, table.title)
    if not _may_be_line_numbers(lines.ids):
        return
    wanted = keys_of(ids)
    for name in table.names:
        if table[name].dtype.kind in "biuf":
            continue
        if wanted.isin(keys_of(table.factorize(name)[1])).mean() > 0.5:
            raise _misnamed_ids(table.title, side, name)


def _may_be_line_numbers(index: pd.Index) -> bool:
    return index.name is None and index.dtype.kind in "iu"


def _misnamed_ids(title: str, name: str, column: str) -> ValueError:
    return ValueError(
        f"{title} has no column {name!r}, but its column {column!r} seems to hold the ids. "
        f"Rename it to {name!r}; or, if the index holds them, name the index so."
    )


def _places(ids: pd.Index, codes: Array, lines: Lines, name: str, title: str, advice: str) -> Array:
    """Return each id's line. Only the ids in `codes` need one."""
    places = match(ids, lines.ids, keys_of(lines.ids), f"Column {name!r} and {title}")
    absent = (places < 0) & (np.bincount(codes, minlength=len(ids)) > 0)
    if absent.any():
        raise ValueError(
            f"{title} has no line for {absent.sum():,} of the ids in {name!r}: "
            f"{show_some(ids[absent])}. Its own ids are {show_some(lines.ids, 3)}.{advice}"
        )
    return places.astype(np.int32)


def _build(
    name: str, side: str, lines: Lines, places: Array, *, positional: bool
) -> tuple[Entities, Array]:
    """Put the lines in canonical order; return the side and each observation's place in it."""
    check_storable(lines.ids, f"Column {name!r}")
    ids = lines.ids
    order = ids.argsort() if ids.dtype.kind in "iu" else canonical_order(keys_of(ids))
    observed = np.zeros(len(ids), dtype=bool)
    observed[places] = True
    position = np.empty(len(ids), dtype=np.int32)
    position[order] = np.cumsum(observed[order]) - 1
    lines = replace(lines, ids=ids.rename(name)).take(order)
    return Entities(name, side, lines, observed[order], positional=positional), position[places]
