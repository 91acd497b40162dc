"""Pairing the observations' ids with their features.

They are paired by id. Position serves only for a bare array, or where nothing has ids.
"""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from imc_prob._support.types import Array
from imc_prob._tables.columns import Columns, has_columns, is_id_name, is_unnamed, show, show_some
from imc_prob._tables.feature_tables import FEWEST_IDS, Lines, Listing, id_column
from imc_prob._tables.ids import canonical_order, check_distinct, check_storable, keys_of, match
from imc_prob._tables.observations import Axis, Observations
from imc_prob._tables.parsing import parse_value, resemble_numbers, resembles_date

_FEWEST_COPIED = 4  # fewer values, beside the commonest, may well agree by chance


def pair(axis: Axis, listing: Listing) -> tuple[Lines, Array, Array, bool]:
    """Give what `in_canonical_order` does for the observations, and whether ids are positions."""
    name, codes, ids, in_matrix, positional, header = axis
    if listing.source is None:
        lines = replace(Lines.from_columns(ids, []), marks=listing.marks)
        check_distinct(ids[:0] if in_matrix else ids, name, listing.marks)
    else:
        lines, in_order = _read(axis, listing)
        if in_order and len(lines.ids) != len(ids):
            transposed = " Is it transposed?" if len(lines.features) == len(ids) else ""
            raise ValueError(
                f"{name}_features has {len(lines.ids)} lines, but needs one for each of the "
                f"matrix's {len(ids)} {'rows' if name == 'row' else 'columns'}.{transposed}"
            )
        if in_order:
            lines = replace(lines, ids=ids)
        else:
            if header is not None:  # of Polars: the table's ids may be its names or its positions
                keys, names, places = map(keys_of, (lines.ids, header, pd.RangeIndex(len(header))))
                are_names = names.isin(keys).all() or not places.isin(keys).all()
                if are_names and not names.equals(places):
                    axis, positional = axis._replace(ids=header, positional=False), False
            codes, positional = _places(axis, lines, listing.title), positional or lines.from_array
    lines, observed, position = in_canonical_order(name, lines, codes)
    return lines, observed, position[codes], positional


def _read(axis: Axis, listing: Listing) -> tuple[Lines, bool]:
    """Read the features, and tell whether they are to be taken in order."""
    if not has_columns(listing.source):
        return listing.read(axis.name), axis.in_matrix
    table, name = Columns(listing.source, listing.title), axis.name
    for known in (name, axis.ids.name if axis.in_matrix else None):
        if known is not None and table.find(str(known)):
            return listing.read(str(known)), False
    saved, labels = id_column(table, name), axis.ids if axis.header is None else axis.header
    index = table.index if saved is None else pd.Index(table[saved].dropna())
    if index.dtype.kind not in "iuf" or not is_unnamed(str(index.name or "")):
        return listing.read(name), False
    # The index may be no more than the lines' numbers.
    check_ids_are_meant(table, name, labels, index, listing.tags, _counts(index.sort_values()))
    is_bare = axis.positional and axis.header is None
    is_counted = "0" in keys_of(labels) and (labels.is_monotonic_increasing or not axis.in_matrix)
    if _counts(index) and not is_counted:
        raise ValueError(
            f"{table.title} has no ids to match with {show_some(labels, 3)}, and the order of its "
            f"lines cannot be checked. Give it a column {name!r} with the ids."
        )
    if is_bare and not _counts(index):
        raise ValueError(
            f"The index of {table.title} is out of order or has gaps, and the matrix has no labels "
            "to match it with. If the lines are in the matrix's order, use .reset_index(drop=True);"
            f" if the index gives their positions in it, .rename_axis({name!r})."
        )
    return listing.read(name), is_bare


def _counts(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _places(axis: Axis, lines: Lines, title: str) -> Array:
    """Return each observation's line. Every id of a matrix needs one."""
    name, ids, known = axis.name, axis.ids, lines.ids
    places = match(ids, known, f"Column {name!r} and {title}")
    needed = axis.in_matrix | (np.bincount(axis.codes, minlength=len(ids)) > 0)
    if (absent := ids[(places < 0) & needed]).empty:
        return places.astype(np.int32)[axis.codes]
    advice = f" They are read from a column {name!r}, else from the index."
    if lines.from_array:
        advice = " An array's ids are its positions."
    elif axis.positional:
        advice = " The matrix has no labels. Label it, or give the lines in its order without ids."
    sought = _skeletons(absent[:1])[0]
    bare = [] if known.dtype.kind in "iuf" or axis.positional else _skeletons(known)
    near = [k for k, own in enumerate(bare) if len(own) > 2 and (own in sought or sought in own)]
    for k in ([k for k, own in enumerate(bare) if own == sought] + near)[:1]:
        cause = "punctuation, case or spelling" if bare[k] == sought else "a prefix or a suffix"
        advice = f" {show(absent[0])} differs from its {show(known[k])} by {cause}."
    raise ValueError(
        f"{title} has no line for {len(absent):,} of the ids in {name!r}: {show_some(absent)}. "
        f"Its own ids are {show_some(known, 3)}.{advice}"
    )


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


def check_not_copied(seen: Observations, side: str, lines: Lines, at: Array) -> None:
    """Refuse features with the name and the values of an id across. Cell k has line ``at[k]``."""
    if lines.from_array or not lines.features:
        return
    across, kind = (seen.cols, "column") if side == "row" else (seen.rows, "row")
    ids = across.ids if across.header is None else across.header
    places, copies = {each.name: k for k, each in enumerate(lines.features)}, []
    namesakes = np.array([places.get(str(id_).strip(), -1) for id_ in ids.tolist()])
    cells = np.flatnonzero((namesakes >= 0)[across.codes])
    for code, own in pd.Index(cells).groupby(across.codes[cells]).items():
        feature, own = lines.features[namesakes[code]], own.to_numpy()
        given = lines.values[at[own], np.full(len(own), namesakes[code])]
        if feature.has_labels:
            declared = dict(seen.labels.get(seen.cols.codes[own[0]], ()))
            numbers = [declared.get(label, parse_value(label)) for label in feature.labels]
            given = pd.Series(given).map(dict(enumerate(numbers))).to_numpy(float)
        values = seen.values[own][known := ~np.isnan(given)]
        n_telling = len(values) - np.unique(values, return_counts=True)[1].max(initial=0)
        if n_telling >= _FEWEST_COPIED and (values == given[known]).all():
            copies += [] if lines.marks.is_real(feature.name) else [feature.name]
    if copies:
        raise ValueError(
            f"{side}_features repeats the matrix's {kind} {show_some(copies)}, so each value would "
            "predict itself, and the intervals of the gaps would be far too narrow. Drop it from "
            f"the features or from the matrix. To keep both, give Data real={copies!r}."
        )


def _skeletons(ids: pd.Index) -> pd.Index:
    """Give the ids without letter case, punctuation, leading zeros or R's X before a digit."""
    texts = (unicodedata.normalize("NFKC", key).casefold() for key in keys_of(ids))
    bare = (re.sub(r"^x?0*(?=\d)", "", re.sub(r"[\W_]", "", text)) for text in texts)
    return pd.Index(list(bare), dtype=object)


def check_ids_are_meant(
    table: Columns, name: str, ids: pd.Index, index: pd.Index, skip: Collection[str], any_text: bool
) -> None:
    """Raise if a table has the `ids` in a column of another name, and not in its `index`.

    With `any_text`, text that differs on every line counts as ids, whatever it says.
    """
    for other in table.names if index.dtype.kind in "iuf" and not table.find(name) else []:
        if is_unnamed(other) or other in skip or hasattr(table[other], "sparse"):
            continue
        values = pd.Index(table[other].dropna())
        is_number, is_long = values.dtype.kind in "iuf", len(values) >= FEWEST_IDS
        if values.dtype.kind in "bcm" or (is_number and (values != np.round(values)).any()):
            continue
        keys = keys_of(table.factorize(other)[1])
        if len(keys) < max(0.9 * len(values), 1) or keys.equals(keys_of(index)):
            continue
        share = _skeletons(ids).isin(_skeletons(values)).mean()
        if is_number:  # which may hold a few ids by chance, or count the same lines from 1
            is_ids = share > (0.5 if is_long else 0.99) and len(ids) > 2
            is_ids &= not (_counts(values - 1) and "0" in keys_of(ids))
        else:
            is_text = not (resembles_date(values[0]) or resemble_numbers(list(keys)).all())
            is_ids = share > 0.5 or (any_text and is_long and is_text)
        if is_ids or (is_id_name(other) and (len(values) > 2 or share == 1)):
            raise ValueError(
                f"{table.title} has no column {name!r}, but its column {other!r} seems to hold the "
                f"ids ({show_some(values, 3)}). Rename it to {name!r}, with the ids as the "
                f"observations have them; or, if it is a feature, add the ids as a column {name!r}."
            )
