"""Signs that a table holds more than data: titles, totals, or columns out of place."""

import re

import numpy as np
import pandas as pd

from imc_prob._data.tables import Columns, is_unnamed, show
from imc_prob._support.types import Array
from imc_prob._support.warnings import warn

_TOTAL = re.compile(
    r"\W*(All|(?i:((grand|row|col|column|sub)[\W_]?)?(totals?|sums?|means?|average|avg)"
    r"|totale|totaal|summe|gesamt|somme|suma))\W*"
)
_FEWEST_SUMS = 4  # fewer different sums may well be met by chance
_SUMMARIES = 5  # lines at a table's end, among which totals are sought whatever their name


def _heads(table: Columns) -> list[str]:
    return table.names + [str(name) for name in table.index.names if name is not None]


def check_not_fused(table: Columns) -> None:
    """Raise if a wide table was read with the wrong separator."""
    heads = _heads(table)
    for separator in ";\t|" if len(heads) == 1 else "":
        if separator in heads[0]:
            raise ValueError(
                f"{table.title}'s columns are fused into one, {heads[0][:80]!r}. Read the file "
                f"with the right separator, as in read_csv(path, sep={separator!r}, index_col=0), "
                "and with decimal=',' if it has decimal commas."
            )


def check_header(table: Columns) -> None:
    """Raise if a wide table's header is fused, or is not its first line."""
    check_not_fused(table)
    heads = _heads(table)
    unnamed = [name for name in table.names[1:] if is_unnamed(name)]
    if unnamed or (table.index.nlevels > 1 and len(heads) == 1):
        raise ValueError(
            f"The matrix has values under no header, and its header begins with {heads[0]!r}: the "
            "file seems to have a title or other lines above the header. Skip them, as in "
            "read_csv(path, skiprows=1, index_col=0), or else name every column."
        )
    if table.names and is_unnamed(table.names[0]):
        raise ValueError(
            f"The matrix's first column, {table.names[0]!r}, has no header. If it is a saved "
            "index, read the file with read_csv(path, index_col=0), or name the column 'row'. "
            "If a title is above the header, skip it with skiprows=1."
        )


def warn_if_shifted(table: Columns, *, has_labels: bool = False) -> None:
    """Warn of what pandas makes of lines that end in a separator, under a header that does not."""
    index, names = table.index, table.names
    if len(names) < 2 or index.names != [None] or is_unnamed(names[-1]):
        return
    if not (has_labels or index.dtype.kind not in "iu" or index.has_duplicates):
        return
    if len(index) and names.count(names[-1]) == 1 and table[names[-1]].isna().all():
        warn(
            f"The last column of {table.title.lower()}, {names[-1]!r}, is empty. If the file's "
            "lines have trailing commas that its header lacks, every column now has its "
            "neighbour's name: read it with read_csv(path, index_col=False)."
        )


def named_totals(ids: pd.Index) -> list[int]:
    """Give the places of ids such as "Total"."""
    if ids.dtype.kind in "biufMm":
        return []
    return [k for k, id_ in enumerate(ids.tolist()) if _TOTAL.fullmatch(str(id_))]


def check_totals(values: Array, ids: pd.Index, what: str) -> None:
    """Refuse a line of `values` that is named as a total and is one; warn if just one holds."""
    if len(ids) < 2:
        return
    named, totals = named_totals(ids), np.nansum(values, axis=0)
    last = range(max(len(ids) - _SUMMARIES, 2), len(ids))
    for place in dict.fromkeys([*named, 0, *last]):
        seen = ~np.isnan(values[place])
        line = values[place, seen]
        sums = [totals[seen] - line]
        if place in last:  # other summaries may follow the totals
            sums.append(np.nansum(values[:place], axis=0)[seen])
        adds_up = line.any() and any(np.allclose(line, each, rtol=1e-3, atol=0) for each in sums)
        subject = f"The matrix's {what} {show(ids[place])}"
        if adds_up and place in named:
            raise ValueError(f"{subject} holds the totals of the others. Drop it.")
        if place in named or (adds_up and len(ids) > 2 and len(set(line)) >= _FEWEST_SUMS):
            warn(f"{subject} is read as observations, but looks like totals. If it is, drop it.")
