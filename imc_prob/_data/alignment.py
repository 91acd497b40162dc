"""Joining the ids of the observations to their lines of features."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from imc_prob._data.entities import Entities
from imc_prob._data.features import Lines, as_columns, has_columns, id_column, read_lines
from imc_prob._data.groups import FeatureInput
from imc_prob._data.id_columns import (
    check_ids_are_meant,
    column_holding,
    column_like_ids,
    may_be_line_numbers,
    misnamed_ids,
    skeletons,
)
from imc_prob._data.id_storage import check_storable
from imc_prob._data.ids import (
    canonical_order,
    check_letter_case,
    keys_of,
    match,
    merge_dates,
    near_twins,
)
from imc_prob._data.tables import Columns, show, show_some
from imc_prob._support.types import Array


def align_table(
    name: str, side: str, codes: Array, ids: pd.Index, given: FeatureInput, notes: list[str]
) -> tuple[Entities, Array]:
    """Build a side from a long table. Observation k has the id ``ids[codes[k]]``."""
    title, features, tags = given.listing_title, given.listing(name), given.separators()
    if features is None:
        codes, ids = merge_dates(codes, ids)
        check_letter_case(ids, f"Column {name!r}", title)
        if ids.dtype.kind not in "biufMm" and (twins := near_twins(ids.tolist())):
            notes.append(f"Column {name!r} has the ids {show_some(twins)}, which count as two.")
        return _build(name, side, _without_features(ids), codes, positional=False)
    lines = read_lines(features, name, title, notes, tags)
    advice = ""
    if lines.from_array:
        advice = f" An array's ids are its positions, 0 to {len(lines.ids) - 1}."
    elif (table := as_columns(features, title)).find(name) is None:
        check_ids_are_meant(table, name, ids[np.unique(codes)], lines.ids, tags)
        advice = f" It has no column {name!r}, so its index was taken for the ids."
        if may_be_line_numbers(lines.ids) and (found := column_like_ids(table, tags)):
            advice += f" Its column {found[0]!r} looks like ids."
            notes += [_by_index_note(title, name, found[0])] * _counts_from_zero(lines.ids)
    places = _places(ids, codes, lines, name, title, advice)
    return _build(name, side, lines, places[codes], positional=lines.from_array)


def align_matrix(
    side: str,
    codes: Array,
    ids: pd.Index,
    given: FeatureInput,
    notes: list[str],
    *,
    positional: bool,
    header: pd.Index | None = None,
) -> tuple[Entities, Array]:
    """Build a side from a matrix whose rows (or columns) are `ids`, named by any `header`."""
    title, features, tags = given.listing_title, given.listing(side), given.separators()
    if features is None:
        return _build(side, side, _without_features(ids), codes, positional=positional)
    if not has_columns(features):
        lines = read_lines(features, side, title, notes)
        return _build(side, side, _in_order(lines, ids, side), codes, positional=positional)
    table = as_columns(features, title)
    id_name = next((str(n) for n in (side, ids.name) if n is not None and table.find(str(n))), None)
    lines = read_lines(features, id_name or side, title, notes, tags)
    labels = header if positional else ids
    if id_name is None and may_be_line_numbers(lines.ids):
        is_saved = id_column(features, side, title) is not None
        if column := column_holding(table, ids if labels is None else labels, lines.ids, tags):
            if labels is None or not _agree(pd.Index(table[column]), labels):
                raise misnamed_ids(title, side, column)
            notes.append(f"Column {column!r} of {title} is taken for the ids, not for a feature.")
            lines = _in_order(read_lines(features, column, title, [], tags), ids, side)
            return _build(side, side, lines, codes, positional=positional)
        by_index = is_saved or _index_holds_ids(lines.ids, ids, positional)
        _check_nothing_else_pairs(table, side, labels, by_index, notes, tags)
        if labels is None and not lines.ids.is_monotonic_increasing:
            notes.append(_reordered_note(side))
    elif id_name is None and positional and lines.ids.dtype.kind not in "iu":
        by_index = header is not None and not _agree(lines.ids, header)
        if header is None:
            notes.append(_in_order_note(side, f"the ids in {title}"))
    else:
        by_index = True
    if not by_index:
        return _build(side, side, _in_order(lines, ids, side), codes, positional=positional)
    if header is not None and _are_names(lines.ids, header):
        ids, positional = header, False
    places = _places(ids, np.arange(len(ids)), lines, side, title, "")
    return _build(side, side, lines, places[codes], positional=positional)


def _agree(ids: pd.Index, labels: pd.Index) -> bool:
    """Tell whether two lists name the same things in the same order, however they spell them."""
    bare = skeletons(ids)
    return keys_of(ids).equals(keys_of(labels)) or (
        bare.is_unique and bare.equals(skeletons(labels))
    )


def _index_holds_ids(index: pd.Index, ids: pd.Index, positional: bool) -> bool:
    """Tell whether a table with a bare index of integers is matched by it, or taken in order."""
    if not _counts_from_zero(index):
        return True
    if isinstance(ids, pd.RangeIndex) and len(ids) == len(index) and ids.step > 0:
        return False
    return ids.dtype.kind in "iu" and not positional


def _are_names(ids: pd.Index, header: pd.Index) -> bool:
    """Tell whether a table's ids are the names in a Polars header, rather than positions."""
    keys, names, places = keys_of(ids), keys_of(header), keys_of(pd.RangeIndex(len(header)))
    return not names.equals(places) and (names.isin(keys).all() or not places.isin(keys).all())


def _check_nothing_else_pairs(
    table: Columns,
    side: str,
    labels: pd.Index | None,
    by_index: bool,
    notes: list[str],
    tags: Collection[str],
) -> None:
    """Refuse to pair by line if both have ids of their own; remark on it if one has."""
    column, renumbers = column_like_ids(table, tags) or (None, False)
    has_names = labels is not None and not (by_index and labels.dtype.kind in "iu")
    if column and (has_names or (renumbers and not by_index)):
        own = "positions" if labels is None else show_some(labels, 3)
        raise ValueError(
            f"{table.title} has no column {side!r}. Its column {column!r} looks like ids "
            f"({show_some(table[column], 3)}), but not like the matrix's ({own}). Give "
            f"{table.title} a column {side!r} with the ids as the matrix has them."
        )
    if column and by_index and _counts_from_zero(table.index):
        notes.append(_by_index_note(table.title, side, column))
    if not by_index and (column or labels is not None):
        unused = f"column {column!r}" if column else "the matrix's labels"
        notes.append(_in_order_note(side, unused))


def _in_order_note(side: str, unused: str) -> str:
    return (
        f"The lines of {side}_features are taken in order, as there is nothing to match with "
        f"{unused}. To be sure of the pairing, give {side}_features a column {side!r} with the "
        "matrix's labels or, if it has none, its positions from 0."
    )


def _reordered_note(side: str) -> str:
    return (
        f"The index of {side}_features is out of order, as after sorting or sampling, and is taken "
        "for positions in the matrix. If the matrix was reordered with it, use "
        f".reset_index(drop=True); if not, .sort_index()."
    )


def _in_order(lines: Lines, ids: pd.Index, side: str) -> Lines:
    if len(lines.ids) != len(ids):
        transposed = " Is it transposed?" * (len(lines.features) == len(ids))
        raise ValueError(
            f"{side}_features has {len(lines.ids)} lines, but needs one for each of the matrix's "
            f"{len(ids)} {'rows' if side == 'row' else 'columns'}.{transposed}"
        )
    return replace(lines, ids=ids)


def _without_features(ids: pd.Index) -> Lines:
    return Lines(ids, (), np.empty((len(ids), 0)))


def _counts_from_zero(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _by_index_note(title: str, name: str, column: str) -> str:
    return (
        f"{title} has no column {name!r}, so its lines' numbers, from 0, are taken for the ids, "
        f"though its column {column!r} looks like ids. To be sure, give it a column {name!r}."
    )


def _likely_twin(absent: pd.Index, known: pd.Index) -> str:
    """Point to an id that is spelt nearly as the first absent one."""
    sought, bare = skeletons(absent[:1])[0], skeletons(known)
    if known.dtype.kind in "iuf" or not sought:
        return ""
    twins = [k for k, own in enumerate(bare) if own == sought]
    cause = "punctuation or spelling"
    if not twins:
        twins = [
            k for k, own in enumerate(bare) if len(own) > 2 and (own in sought or sought in own)
        ]
        cause = "a prefix or a suffix"
    if not twins:
        return ""
    return f" {show(absent[0])} differs from its {show(known[twins[0]])} by {cause}."


def _places(ids: pd.Index, codes: Array, lines: Lines, name: str, title: str, advice: str) -> Array:
    """Return each id's line. Only the ids in `codes` need one."""
    places = match(ids, lines.ids, keys_of(lines.ids), f"Column {name!r} and {title}")
    absent = (places < 0) & (np.bincount(codes, minlength=len(ids)) > 0)
    if absent.any():
        raise ValueError(
            f"{title} has no line for {absent.sum():,} of the ids in {name!r}: "
            f"{show_some(ids[absent])}. Its own ids are {show_some(lines.ids, 3)}.{advice}"
            + _likely_twin(ids[absent], lines.ids)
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
