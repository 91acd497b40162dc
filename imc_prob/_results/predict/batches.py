"""Divide cells into batches that fit in memory, and whose cells share many rows and columns."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from imc_prob._data import Lookup
from imc_prob._support.types import Array

_HELD_COST = 8  # an id that is held for all draws takes about as long as this many others


class CellBatch(NamedTuple):
    """Some cells, sorted by row."""

    places: Array  # (cells,) among all the cells
    ids: tuple[Array, Array]  # their distinct rows and columns, as places in the lookups
    held: tuple[Array, Array]  # marks of those
    rows: Array  # (cells,) into ids[0]
    cols: Array
    ends: Array  # where each row's cells end


def batches(
    lookups: Sequence[Lookup],
    held: Sequence[Array],
    room: Sequence[Array],
    most_room: int,
    most_cells: int,
) -> Iterator[CellBatch]:
    """Halve the cells along their costlier side until each part is within the limits.

    ``held`` and ``room`` have an entry for each id of each lookup, and ``most_room`` is for a side.
    """
    # Ids go in the order of their stored draws, and the costly ones together.
    orders = [np.lexsort((each.position, marks)) for each, marks in zip(lookups, held, strict=True)]
    ranks = [np.argsort(order)[each.index] for order, each in zip(orders, lookups, strict=True)]
    pending = [np.arange(ranks[0].size)] if ranks[0].size else []
    while pending:
        places = pending.pop()
        (row_ranks, rows), (col_ranks, cols) = (_distinct(each[places]) for each in ranks)
        ids = orders[0][row_ranks], orders[1][col_ranks]
        crowded = [ids[k].size > 1 and room[k][ids[k]].sum() > most_room for k in (0, 1)]
        if places.size <= most_cells and not any(crowded):
            order, marks = np.argsort(rows, kind="stable"), (held[0][ids[0]], held[1][ids[1]])
            cols, ends = cols[order].astype(np.uintp), np.cumsum(np.bincount(rows))
            yield CellBatch(places[order], ids, marks, rows[order], cols, ends)
            continue
        costs = [np.cumsum(np.where(held[k][ids[k]], _HELD_COST, 1)) for k in (0, 1)]
        side = max((0, 1), key=lambda k: (crowded[k], ids[k].size > 1, costs[k][-1]))
        if ids[side].size > 1:
            middle = np.searchsorted(costs[side], costs[side][-1] / 2, side="right")
            first = (rows, cols)[side] < max(middle, 1)
        else:  # one cell, many times
            first = np.arange(places.size) < places.size // 2
        pending += [places[~first], places[first]]


def _distinct(ranks: Array) -> tuple[Array, Array]:
    """Give ``np.unique`` and its inverse, without sorting."""
    present = np.bincount(ranks) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[ranks]
