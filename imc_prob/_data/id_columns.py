"""Spotting a feature table's column of ids when it has another name than the one asked for."""

import re
import unicodedata
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from imc_prob._data.ids import keys_of
from imc_prob._data.tables import Columns, is_unnamed

_ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|code|key))|.*[a-z](Id|ID)")
_DISTINCT = 0.9  # the share of an id column's values that differ, allowing for a few slips
# With fewer lines than these, a column may well hold the ids, differ on every line, or hold most
# of the ids, by chance.
_FEWEST_FOR_ALL, _FEWEST_FOR_DISTINCT, _FEWEST_FOR_MOST = 3, 5, 8


def skeletons(ids: pd.Index) -> pd.Index:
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


def column_holding(
    table: Columns, wanted: pd.Index, index: pd.Index, skip: Collection[str] = ()
) -> str | None:
    """Name a column that seems to hold the `wanted` ids, and says otherwise than `index`."""
    sought = None
    for name, values in _candidates(table, skip):
        sought = skeletons(wanted) if sought is None else sought
        held = skeletons(values)
        share = sought.isin(held).mean() if len(sought) else 0.0
        if share == 0 or held.equals(skeletons(index)):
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


def column_like_ids(table: Columns, skip: Collection[str] = ()) -> tuple[str, bool] | None:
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


def may_be_line_numbers(index: pd.Index) -> bool:
    """Tell whether an index, or one saved as a column, may be no more than a count of lines."""
    return index.dtype.kind in "iu" and (index.name is None or is_unnamed(str(index.name)))


def misnamed_ids(title: str, name: str, column: str) -> ValueError:
    """Give the error for ids in a column of another name."""
    return ValueError(
        f"{title} has no column {name!r}, but its column {column!r} seems to hold the ids. "
        f"Rename it to {name!r}; or, if it is a feature, add the ids as a column {name!r}."
    )


def check_ids_are_meant(
    table: Columns, name: str, wanted: pd.Index, taken: pd.Index, skip: Collection[str] = ()
) -> None:
    """Raise if the ids `taken` from a table are line numbers, while a column has the real ones."""
    is_bare = table.find(name) is None and may_be_line_numbers(taken)
    if is_bare and (column := column_holding(table, wanted, taken, skip)):
        raise misnamed_ids(table.title, name, column)
