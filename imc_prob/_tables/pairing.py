"""Pairing the observations' ids with their features.

They are paired by id. Position serves only for a bare array, or where nothing has ids.
"""

import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from imc_prob._support.types import Array
from imc_prob._tables.columns import (
    Columns,
    as_columns,
    has_columns,
    is_id_name,
    is_unnamed,
    show,
    show_some,
)
from imc_prob._tables.feature_tables import FEWEST_IDS, Lines, id_column, read_lines
from imc_prob._tables.id_json import check_storable
from imc_prob._tables.ids import canonical_order, check_distinct, keys_of, match
from imc_prob._tables.marks import Marks
from imc_prob._tables.observations import Observations
from imc_prob._tables.parsing import resemble_numbers, resembles_date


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
    marks: Marks


def pair_table(name: str, codes: Array, ids: pd.Index, listing: Listing) -> Paired:
    """Pair a long table's ids with their features. Observation k has the id ``ids[codes[k]]``."""
    features, title, tags, marks = listing
    if features is None:
        check_distinct(ids, name, marks)
        return _paired(
            name, replace(Lines.without_features(ids), marks=marks), codes, positional=False
        )
    advice = " An array's ids are its positions, from 0."
    if has_columns(features):
        table = as_columns(features, title)
        advice = (
            ""
            if table.find(name)
            else f" It has no column {name!r}, so its index was taken for the ids."
        )
        index = _line_numbers(table, name, ids, tags)
        if index is not None and _counts_from_zero(index) and "0" not in keys_of(ids):
            raise _no_ids(title, name, ids)
    lines = read_lines(features, name, title, tags, marks)
    places = _places(ids, codes, lines, name, title, advice)
    return _paired(name, lines, places[codes], positional=lines.from_array)


def pair_matrix(side: str, seen: Observations, listing: Listing) -> Paired:
    """Pair a matrix's rows or columns with their features."""
    features, title, tags, marks = listing
    if side == "row":
        codes, ids, positional, header = seen.rows, seen.row_ids, seen.numbered[0], None
    else:
        codes, ids, positional, header = seen.cols, seen.col_ids, seen.numbered[1], seen.header
    if features is None:
        return _paired(
            side, replace(Lines.without_features(ids), marks=marks), codes, positional=positional
        )
    name, in_order, labels = side, True, ids if header is None else header
    is_bare = positional and header is None
    if has_columns(features):
        table = as_columns(features, title)
        name = next(
            (str(n) for n in (side, ids.name) if n is not None and table.find(str(n))), side
        )
        index = _line_numbers(table, name, labels, tags)
        in_order = index is not None and is_bare
        if index is not None and _counts_from_zero(index):
            if not (labels.is_monotonic_increasing and keys_of(labels[:1])[0] == "0"):
                raise _no_ids(title, side, labels)
        elif in_order:
            raise ValueError(
                f"The index of {title} is out of order or has gaps, as after sorting or filtering, "
                "and the matrix has no labels to match it with. If the lines are in the matrix's "
                "order, use .reset_index(drop=True); if the index gives their positions in it, "
                f".rename_axis({side!r})."
            )
    lines = read_lines(features, name, title, tags, marks)
    if in_order:
        return _paired(side, _in_order(lines, ids, side), codes, positional=positional)
    if header is not None and _are_names(lines.ids, header):
        ids, positional = header, False
    advice = (
        " The matrix has no labels, so its ids are its positions. Give it as a frame with labels; "
        "or, if the lines are in its order, give them without ids."
    )
    places = _places(ids, np.arange(len(ids)), lines, side, title, advice if is_bare else "")
    return _paired(side, lines, places[codes], positional=positional)


def _line_numbers(
    table: Columns, name: str, wanted: pd.Index, skip: Collection[str]
) -> pd.Index | None:
    """Give a table's index if that may only number its lines. Then no column may look like ids."""
    if table.find(name):
        return None
    saved = id_column(table, name)
    index = table.index if saved is None else pd.Index(table[saved].dropna())
    if index.dtype.kind not in "iuf" or not (index.name is None or is_unnamed(str(index.name))):
        return None
    check_ids_are_meant(
        table, name, wanted, index, skip, any_names=_counts_from_zero(index.sort_values())
    )
    return index


def _no_ids(title: str, name: str, ids: pd.Index) -> ValueError:
    return ValueError(
        f"{title} has no ids to match with {show_some(ids, 3)}, and its lines' order cannot be "
        f"checked. Give it a column {name!r} with the ids, as in .assign(**{{{name!r}: ids}})."
    )


def _are_names(ids: pd.Index, header: pd.Index) -> bool:
    """Tell whether a table's ids are the names in a Polars header, rather than positions."""
    keys, names, places = keys_of(ids), keys_of(header), keys_of(pd.RangeIndex(len(header)))
    return not names.equals(places) and (names.isin(keys).all() or not places.isin(keys).all())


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


def _likely_twin(absent: pd.Index, known: pd.Index) -> str:
    """Point to an id that is spelt nearly as the first absent one."""
    sought, bare = _skeletons(absent[:1])[0], _skeletons(known)
    if known.dtype.kind in "iuf" or not sought:
        return ""
    twins = [k for k, own in enumerate(bare) if own == sought]
    cause = "punctuation, letter case or spelling"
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


def check_ids_are_meant(
    table: Columns,
    name: str,
    wanted: pd.Index,
    index: pd.Index,
    skip: Collection[str],
    *,
    any_names: bool = False,
) -> None:
    """Raise if a table's ids are in a column of another name, and not its `index` of numbers.

    With `any_names`, text that differs on every line counts as ids even if none is `wanted`.
    """
    if table.find(name) or index.dtype.kind not in "iuf":
        return
    for other in table.names:
        if is_unnamed(other) or other in skip or isinstance(table[other].dtype, pd.SparseDtype):
            continue
        values = pd.Index(table[other].dropna())
        is_number, n_distinct = values.dtype.kind in "iuf", len(table.factorize(other)[1])
        if values.dtype.kind in "bcm" or (is_number and (values.to_numpy(float) % 1).any()):
            continue
        if n_distinct < max(0.9 * len(values), 1) or keys_of(values).equals(keys_of(index)):
            continue
        share, is_long = (
            _skeletons(wanted).isin(_skeletons(values)).mean(),
            len(values) >= FEWEST_IDS,
        )
        if is_number:  # which may hold a few ids by chance, or count the lines from 1
            in_order = _counts_from_zero(values - 1) and "0" in keys_of(wanted)
            is_ids = share > (0.5 if is_long else 0.99) and len(wanted) > 2 and not in_order
        else:
            is_ids = share > 0.5 or (
                any_names
                and is_long
                and not resembles_date(values[0])
                and not resemble_numbers(list(keys_of(values))).all()
            )
        if is_ids or (is_id_name(other) and (len(values) > 2 or share == 1)):
            raise ValueError(
                f"{table.title} has no column {name!r}, but its column {other!r} seems to hold the "
                f"ids ({show_some(values, 3)}). Rename it to {name!r}, with the ids as the "
                f"observations have them; or, if it is a feature, add the ids as a column {name!r}."
            )
