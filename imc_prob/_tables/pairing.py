"""Pairing the observations' ids with their features, and spotting ids under another name."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from imc_prob._support.types import Array
from imc_prob._tables.columns import Columns, as_columns, has_columns, is_unnamed, show, show_some
from imc_prob._tables.feature_tables import Lines, id_column, read_lines
from imc_prob._tables.id_json import check_storable
from imc_prob._tables.ids import (
    canonical_order,
    check_letter_case,
    keys_of,
    match,
    merge_dates,
    near_twins,
)
from imc_prob._tables.observations import Observations

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|code|key))|.*[a-z](Id|ID)")
_DISTINCT = 0.9  # the share of an id column's values that differ, allowing for a few slips
# With fewer lines than these, a column may well hold the ids, differ on every line, or hold most
# of the ids, by chance.
_FEWEST_FOR_ALL, _FEWEST_FOR_DISTINCT, _FEWEST_FOR_MOST = 3, 5, 8


class Paired(NamedTuple):
    """A side's listed ids in canonical order, and the id of each observation."""

    lines: Lines
    observed: Array  # marks the listed ids that have observations
    places: Array  # (observations,), among the observed ids
    positional: bool  # whether the ids are positions in a matrix


class Listing(NamedTuple):
    """The user's table or array that lists a side's ids, if there is one."""

    features: Any
    title: str
    tags: Mapping[str, str]  # the separator of each column of tags


def pair_table(
    name: str, codes: Array, ids: pd.Index, listing: Listing, notes: list[str]
) -> Paired:
    """Pair a long table's ids with their features. Observation k has the id ``ids[codes[k]]``."""
    features, title, tags = listing
    if features is None:
        codes, ids = merge_dates(codes, ids)
        check_letter_case(ids, f"Column {name!r}", title)
        if ids.dtype.kind not in "biufMm" and (twins := near_twins(ids.tolist())):
            notes.append(f"Column {name!r} has the ids {show_some(twins)}, which count as two.")
        return _paired(name, Lines.without_features(ids), codes, positional=False)
    lines = read_lines(features, name, title, notes, tags)
    advice = ""
    if lines.from_array:
        advice = f" An array's ids are its positions, 0 to {len(lines.ids) - 1}."
    elif (table := as_columns(features, title)).find(name) is None:
        check_ids_are_meant(table, name, ids[np.unique(codes)], lines.ids, tags)
        advice = f" It has no column {name!r}, so its index was taken for the ids."
        if _may_be_line_numbers(lines.ids) and (found := _column_like_ids(table, tags)):
            advice += f" Its column {found[0]!r} looks like ids."
            if _counts_from_zero(lines.ids):
                notes.append(_by_index_note(title, name, found[0]))
    places = _places(ids, codes, lines, name, title, advice)
    return _paired(name, lines, places[codes], positional=lines.from_array)


def pair_matrix(side: str, seen: Observations, listing: Listing, notes: list[str]) -> Paired:
    """Pair a matrix's rows or columns with their features."""
    features, title, tags = listing
    if side == "row":
        codes, ids, positional, header = seen.rows, seen.row_ids, seen.numbered[0], None
    else:
        codes, ids, positional, header = seen.cols, seen.col_ids, seen.numbered[1], seen.header
    if features is None:
        return _paired(side, Lines.without_features(ids), codes, positional=positional)
    if not has_columns(features):
        lines = read_lines(features, side, title, notes)
        return _paired(side, _in_order(lines, ids, side), codes, positional=positional)
    table = as_columns(features, title)
    id_name = next((str(n) for n in (side, ids.name) if n is not None and table.find(str(n))), None)
    lines = read_lines(features, id_name or side, title, notes, tags)
    labels = header if positional else ids
    if id_name is None and _may_be_line_numbers(lines.ids):
        is_saved = id_column(table, side) is not None
        if column := _column_holding(table, ids if labels is None else labels, lines.ids, tags):
            if labels is None or not _agree(pd.Index(table[column]), labels):
                raise _misnamed_ids(title, side, column)
            notes.append(f"Column {column!r} of {title} is taken for the ids, not for a feature.")
            lines = _in_order(read_lines(features, column, title, [], tags), ids, side)
            return _paired(side, lines, codes, positional=positional)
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
        return _paired(side, _in_order(lines, ids, side), codes, positional=positional)
    if header is not None and _are_names(lines.ids, header):
        ids, positional = header, False
    places = _places(ids, np.arange(len(ids)), lines, side, title, "")
    return _paired(side, lines, places[codes], positional=positional)


def _agree(ids: pd.Index, labels: pd.Index) -> bool:
    """Tell whether two lists name the same things in the same order, however they spell them."""
    bare = _skeletons(ids)
    return keys_of(ids).equals(keys_of(labels)) or (
        bare.is_unique and bare.equals(_skeletons(labels))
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
    column, renumbers = _column_like_ids(table, tags) or (None, False)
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
        transposed = " Is it transposed?" if len(lines.features) == len(ids) else ""
        raise ValueError(
            f"{side}_features has {len(lines.ids)} lines, but needs one for each of the matrix's "
            f"{len(ids)} {'rows' if side == 'row' else 'columns'}.{transposed}"
        )
    return replace(lines, ids=ids)


def _counts_from_zero(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _by_index_note(title: str, name: str, column: str) -> str:
    return (
        f"{title} has no column {name!r}, so its lines' numbers, from 0, are taken for the ids, "
        f"though its column {column!r} looks like ids. To be sure, give it a column {name!r}."
    )


def _likely_twin(absent: pd.Index, known: pd.Index) -> str:
    """Point to an id that is spelt nearly as the first absent one."""
    sought, bare = _skeletons(absent[:1])[0], _skeletons(known)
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


def _paired(name: str, lines: Lines, places: Array, *, positional: bool) -> Paired:
    lines, observed, position = in_canonical_order(name, lines, places)
    return Paired(lines, observed, position[places], positional)


def in_canonical_order(name: str, lines: Lines, met: Array) -> tuple[Lines, Array, Array]:
    """Sort the ids, mark those at `met` as observed, and map old places to places among those."""
    ids = lines.ids
    check_storable(ids, f"Column {name!r}")
    order = ids.argsort() if ids.dtype.kind in "iu" else canonical_order(keys_of(ids))
    observed = np.zeros(len(ids), dtype=bool)
    observed[met] = True
    position = np.empty(len(ids), dtype=np.int32)
    position[order] = np.cumsum(observed[order]) - 1
    return replace(lines, ids=ids.rename(name)).take(order), observed[order], position


def _skeletons(ids: pd.Index) -> pd.Index:
    """Give the ids without letter case, punctuation, leading zeros or R's X before a digit."""
    texts = (unicodedata.normalize("NFKC", key).casefold() for key in keys_of(ids))
    bare = (re.sub(r"^x?0*(?=\d)", "", re.sub(r"[\W_]", "", text)) for text in texts)
    return pd.Index(list(bare), dtype=object)


def is_id_name(name: str) -> bool:
    """Tell whether a header is like "id", "site_code" or "userID"."""
    return _ID_NAME.fullmatch(name) is not None


def _candidates(table: Columns, skip: Collection[str] = ()) -> Iterator[tuple[str, pd.Index]]:
    """Give the columns of labels, dates or whole numbers that differ on nearly every line."""
    for name in table.names:
        if is_unnamed(name) or name in skip:
            continue
        column = table[name]
        if column.dtype.kind in "bcm" or isinstance(column.dtype, pd.SparseDtype):
            continue
        values = pd.Index(column.dropna())
        if values.empty or (values.dtype.kind == "f" and (values != np.round(values)).any()):
            continue
        if len(table.factorize(name)[1]) >= _DISTINCT * len(values):
            yield name, values


def _column_holding(
    table: Columns, wanted: pd.Index, index: pd.Index, skip: Collection[str] = ()
) -> str | None:
    """Name a column that seems to hold the `wanted` ids, and says otherwise than `index`."""
    sought = None
    for name, values in _candidates(table, skip):
        sought = _skeletons(wanted) if sought is None else sought
        held = _skeletons(values)
        share = sought.isin(held).mean() if len(sought) else 0.0
        if share == 0 or held.equals(_skeletons(index)):
            continue
        if is_id_name(name) and (share == 1 or len(values) >= _FEWEST_FOR_ALL):
            return name
        if share > 0.5 and values.dtype.kind not in "iuf":
            return name
        if share == 1 and len(wanted) >= _FEWEST_FOR_ALL:
            return name
        if share > 0.5 and len(wanted) >= _FEWEST_FOR_MOST and not _counts_lines(values):
            return name
    return None


def _column_like_ids(table: Columns, skip: Collection[str] = ()) -> tuple[str, bool] | None:
    """Name a column that looks like ids by itself, and tell whether it renumbers the lines."""
    found = None
    for name, values in _candidates(table, skip):
        is_number = values.dtype.kind in "iuf"
        if is_number and _counts_lines(values):
            continue
        many = len(values) >= _FEWEST_FOR_DISTINCT
        if is_number and many and _counts_lines(values.sort_values()):
            return name, True
        is_named = is_id_name(name) and len(values) >= _FEWEST_FOR_ALL
        if is_named or (many and values.dtype.kind not in "iufM"):
            found = found or (name, False)
    return found


def _counts_lines(values: pd.Index) -> bool:
    return values[0] in (0, 1) and bool((np.diff(values.to_numpy(float)) == 1).all())


def _may_be_line_numbers(index: pd.Index) -> bool:
    """Tell whether an index, or one saved as a column, may be no more than a count of lines."""
    return index.dtype.kind in "iu" and (index.name is None or is_unnamed(str(index.name)))


def _misnamed_ids(title: str, name: str, column: str) -> ValueError:
    """Give the error for ids in a column of another name."""
    return ValueError(
        f"{title} has no column {name!r}, but its column {column!r} seems to hold the ids. "
        f"Rename it to {name!r}; or, if it is a feature, add the ids as a column {name!r}."
    )


def check_ids_are_meant(
    table: Columns, name: str, wanted: pd.Index, taken: pd.Index, skip: Collection[str] = ()
) -> None:
    """Raise if the ids `taken` from a table are line numbers, while a column has the real ones."""
    is_bare = table.find(name) is None and _may_be_line_numbers(taken)
    if is_bare and (column := _column_holding(table, wanted, taken, skip)):
        raise _misnamed_ids(table.title, name, column)
