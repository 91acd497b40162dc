"""Joining the ids of the observations to their lines of features."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data.entities import Entities
from imc_prob._data.features import Lines, has_columns, id_column, read_lines
from imc_prob._data.id_storage import check_storable
from imc_prob._data.ids import canonical_order, check_letter_case, keys_of, match
from imc_prob._data.tables import show_some
from imc_prob._types import Array


def align_table(
    name: str, side: str, codes: Array, ids: pd.Index, features: Any, notes: list[str]
) -> tuple[Entities, Array]:
    """Build a side from a long table. Observation k has the id ``ids[codes[k]]``."""
    title = f"{side}_features"
    if features is None:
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
    lines = read_lines(features, side, title, notes)
    if _goes_by_id(features, lines, ids, side, positional):
        places = _places(ids, np.arange(len(ids)), lines, side, title, "")
        return _build(side, side, lines, places[codes], positional=positional)
    if len(lines.ids) != len(ids):
        transposed = " Is it transposed?" * (len(lines.features) == len(ids))
        raise ValueError(
            f"{title} has {len(lines.ids)} lines, but needs one for each of the matrix's "
            f"{len(ids)} {'rows' if side == 'row' else 'columns'}.{transposed}"
        )
    return _build(side, side, replace(lines, ids=ids), codes, positional=positional)


def _goes_by_id(features: Any, lines: Lines, ids: pd.Index, side: str, positional: bool) -> bool:
    """Tell whether a matrix's features are matched by id, rather than taken in order."""
    if not has_columns(features):
        return False
    if id_column(features, side, f"{side}_features") is not None:
        return True
    if lines.ids.equals(pd.RangeIndex(len(lines.ids))):
        return ids.dtype.kind in "iu" and not positional
    return not positional or lines.ids.dtype.kind in "iu"


def _without_features(ids: pd.Index) -> Lines:
    return Lines(ids, (), np.empty((len(ids), 0)))


def _check_index_is_meant(lines: Lines, ids: pd.Index, name: str, title: str) -> None:
    """Raise if line numbers would be taken for ids while a column seems to hold the real ones."""
    if lines.ids.name is not None or lines.ids.dtype.kind not in "iu":
        return
    wanted = pd.to_numeric(keys_of(ids), errors="coerce")
    for feature, column in zip(lines.features, lines.values.T, strict=True):
        if feature.has_labels or len(ids) < 3 or column[0] % 1 or (column == lines.ids).all():
            continue
        if pd.Index(column).is_unique and np.isin(wanted, column).all():
            raise ValueError(
                f"{title} has no column {name!r}, but its column {feature.name!r} seems to hold "
                f"the ids. Rename it to {name!r}; or, if the index holds them, name the index so."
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
