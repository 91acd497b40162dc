"""Add observations, and the ids that they bring, to the data of a fit."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data.cells import CellPositions
from imc_prob._data.entities import Entities, KnownIds, Lookup
from imc_prob._data.records import Records, check_not_empty
from imc_prob._support.types import Array, Table
from imc_prob._tables.columns import Columns
from imc_prob._tables.feature_tables import Lines
from imc_prob._tables.ids import keys_of
from imc_prob._tables.pairing import in_canonical_order

_ROLES = ("offset", "censored", "trials", "precision")


def joined(records: Records, table: Table, row_features: Any, col_features: Any) -> Records:
    """Put new observations after the old. Encodings and bases stay as they were learned."""
    records = replace(records, marks=records.marks_for(table))
    table, of_rows, of_cols = records.as_table(table, row_features, col_features, _ROLES)
    cells = records.cells(table, of_rows, of_cols, with_values=True)
    assert cells.values is not None
    keep = np.flatnonzero(~np.isnan(cells.values) & (cells.columns.get("trials", 1) > 0))
    values, added = cells.values[keep], cells.take(keep)
    check_not_empty(values)
    sides = ((each.index, each.ids) for each in (added.rows, added.cols))
    records.marks.check_cells(values, records.value_name, *sides)
    rows, i = _joined_side(records.rows, records.at.rows, added.rows, of_rows)
    cols, j = _joined_side(records.cols, records.at.cols, added.cols, of_cols)
    columns = {
        role: np.concatenate([records.at.columns[role], added.columns[role]])
        for role in records.column_names
    }
    if (own := records.cell_features) is not None:
        lines = own.lines_in(Columns(table, "The table").without_empty_lines(), cells.describe)
        both = own.lines.append(lines.take(keep))
        own = replace(own, lines=replace(both, ids=pd.RangeIndex(len(both.ids))))
        columns |= own.columns
    at, values = CellPositions(i, j, columns), np.concatenate([records.values, values])
    whole = replace(records, rows=rows, cols=cols, at=at, values=values, cell_features=own)
    return replace(whole, n_missing=records.n_missing + len(cells) - len(keep))


def old_places(old: Records, new: Records) -> tuple[Array, ...]:
    """Give the places of each side's observed ids in records that were joined to these."""
    pairs = (old.at.rows, new.at.rows), (old.at.cols, new.at.cols)
    return tuple(after[np.unique(before, return_index=True)[1]] for before, after in pairs)


def relearned(records: Records) -> Records:
    """Learn the encodings and bases again, from all the observations."""
    return replace(records.subset(np.arange(len(records))), n_missing=records.n_missing)


def unknown_parts(entities: Entities, ids: Array) -> tuple[Array, Array]:
    """Give some late ids' `BasisLines.leftover` (ids, groups), and counts of unseen categories."""
    lines = entities.lines.take(np.flatnonzero(entities.observed)[ids])
    leftover, unseen = np.zeros((len(ids), len(entities.bases))), np.zeros(len(ids))
    if len(ids):
        for g, (recipe, basis) in enumerate(entities.groups.active):
            leftover[:, g] = recipe.extend(basis, lines, f"{entities.side}_features").leftover
        for members in entities.encoding.encode(lines).unseen.values():
            unseen[members] += 1
    return leftover, unseen


def _joined_side(old: Entities, index: Array, found: Lookup, source: Any) -> tuple[Entities, Array]:
    """Give the side with its new ids, and the places in it of the old and the new observations."""
    met, index_met = np.unique(found.index, return_inverse=True)
    if source is None and (found.position[met] >= 0).all():
        return old, np.append(index, found.position[found.index]).astype(np.int32)
    known = old.known(source, keep=True)
    lines, places = _listing(old, known, found.ids[met])
    were = np.flatnonzero(old.observed)
    lines, observed, position = in_canonical_order(old.name, lines, np.append(were, places))
    before, earlier = position[were], np.full(observed.sum(), -1)
    earlier[before] = np.arange(len(before))
    late, groups = lines.take(np.flatnonzero(observed)[earlier < 0]), known.groups
    bases = iter(groups.lines(earlier, late, f"{old.side}_features"))
    learned = tuple(each and replace(each, values=next(bases).values) for each in groups.learned)
    groups = replace(groups, learned=learned)
    new = Entities(old.side, lines, observed, old.positional, old.encoding, groups)
    return new, np.append(before[index], position[places][index_met])


def _listing(old: Entities, known: KnownIds, met: pd.Index) -> tuple[Lines, Array]:
    """Give the raw features of the listed ids and then the new, and the places of those met."""
    ids, places = known.ids, old.places(met, known)
    lines = old.lines if known.new is None else old.lines_at(np.arange(len(ids)), known)
    if (strangers := np.flatnonzero(places < 0)).size:
        places[strangers] = len(ids) + np.arange(strangers.size)
        ids = ids.astype(object).append(met[strangers].astype(object))
    if len(bare := ids[len(lines.ids) :]):  # ids of a side that reads no table
        gaps = np.full((len(bare), len(lines.features)), np.nan)
        lines = lines.append(Lines(bare, lines.features, gaps))
    return replace(lines, ids=_typed_like(old.listed_ids, ids[len(old.listed_ids) :])), places


def _typed_like(listed: pd.Index, added: pd.Index) -> pd.Index:
    """Append ids, in the type of the listed ones if that leaves their spelling as it is."""
    if len(added) == 0:
        return listed
    kind = object if isinstance(listed.dtype, pd.CategoricalDtype) else listed.dtype
    with suppress(TypeError, ValueError, OverflowError):
        if keys_of(typed := added.astype(kind)).equals(keys_of(added)):
            return listed.astype(typed.dtype).append(typed)
    return listed.astype(object).append(added.astype(object))
