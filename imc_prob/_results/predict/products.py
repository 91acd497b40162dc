"""The low-rank part of x behind `Predictor`: in batches of cells, eight draws at a time.

A batch fits in memory, and its cells share many rows and columns. All draws of one id's factor are
too many for the processor's cache. So each factor is put together from the stored draws just before
its use, and never held.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._compiled.simd import LANES, aligned_zeros, load, load_across, splat, store
from imc_prob._data import Lookup
from imc_prob._support.types import Array

_HELD_COST = 8  # an id that is held for all draws takes about as long as this many others

_DENSE = 0.15  # from this share of a batch's cells on, BLAS is quicker at all of them
AT_ONCE = 4  # entries of a factor, which is padded with zeros to a multiple of this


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


class Parts(NamedTuple):
    """What some ids' factors of x (k,) are sums of, over a stretch of draws."""

    starts: Array  # (ids + 1,) with the next two, the design as compressed rows
    features: Array
    values: Array
    coef: Array  # (steps, features, k, LANES), and zero past the last draw
    target: Array  # (width,) where in the factor each column of theta goes
    own: Array  # (draws, stored ids, the last columns of theta)
    positions: Array  # (ids,) into own, or -1
    held: Array  # (held ids, width, all draws padded) a further part of theta
    slots: Array  # (ids,) into held, or -1


def write(sides: tuple[Parts, Parts], first: int, batch: CellBatch, out: Array) -> None:
    """Write the cells' ``u . v`` into ``out`` (steps, cells, LANES), from the draw ``first`` on."""
    if sides[0].own.dtype != sides[1].own.dtype:
        rows, cols = (each._replace(own=each.own.astype(float)) for each in sides)
        sides = rows, cols
    room = aligned_zeros(batch.ids[1].size + 1, *sides[1].coef.shape[2:])
    _products(sides, first, batch.ends, batch.cols, room, out)


def summed(sides: tuple[Parts, Parts], first: int, batch: CellBatch) -> Array:
    """Give the cells' ``u . v``, summed over the draws."""
    if batch.places.size < _DENSE * batch.ids[0].size * batch.ids[1].size:
        write(sides, first, batch, out := aligned_zeros(1, batch.places.size, LANES))
        return out[0].sum(axis=1)
    factors = []
    for parts in sides:
        ids, steps = parts.slots.size, len(parts.coef)
        room = aligned_zeros(ids * steps, *parts.coef.shape[2:])
        no_rows = parts._replace(slots=parts.slots[:0])
        _products((no_rows, parts), first, batch.ends[:0], batch.cols, room, room[:1])
        factors.append(room.reshape(ids, -1))
    return (factors[0] @ factors[1].T)[batch.rows, batch.cols]


@subroutine
def _assemble(parts: Parts, line: int, step: int, first: int, out: Array, at: int) -> None:
    """Write one id's factor into ``out[at]``, for a step of the stretch that begins at first."""
    starts, features, values, coef, target, own, positions, held, slots = parts
    for part in range(out.shape[1] // AT_ONCE):
        k = AT_ONCE * part
        a = b = c = d = splat(0.0)
        for entry in range(starts[line], starts[line + 1]):
            value, feature = values[entry], features[entry]
            a += value * load(coef, (step, feature, k))
            b += value * load(coef, (step, feature, k + 1))
            c += value * load(coef, (step, feature, k + 2))
            d += value * load(coef, (step, feature, k + 3))
        store(out, (at, k), a)
        store(out, (at, k + 1), b)
        store(out, (at, k + 2), c)
        store(out, (at, k + 3), d)
    draw, slot, position = LANES * step, slots[line], positions[line]
    if slot >= 0:
        for column in range(held.shape[1]):
            k = target[column]
            store(out, (at, k), load(out, (at, k)) + load(held, (slot, column, first + draw)))
    if position >= 0:
        skipped = target.size - own.shape[2]
        for column in range(own.shape[2]):
            k = target[np.uintp(skipped + column)]
            store(out, (at, k), load(out, (at, k)) + load_across(own, (draw, position, column)))


@kernel
def _products(
    sides: tuple[Parts, Parts], first: int, ends: Array, cols: Array, room: Array, out: Array
) -> None:
    """Give ``u . v`` in ``out`` (steps, cells, LANES), or add up the steps if it has only one.

    The cells are sorted by row, and those of each row end at ``ends``. ``room`` has a factor
    (k, LANES) for each column, and one more for the row at hand. With no rows, and as many of those
    as there are steps, it is left with the columns' factors at every step.
    """
    mine, steps = room.shape[0] - 1, sides[0].coef.shape[0]
    kept = 1 if ends.size else steps
    for step in range(steps):
        cell, layer, shift = 0, min(step, out.shape[0] - 1), min(step, kept - 1)
        # One loop for the columns and then the rows, so that `_assemble` is compiled once.
        for side in range(1, -1, -1):
            parts = sides[side]
            for line in range(parts.slots.size):
                _assemble(parts, line, step, first, room, line * kept + shift if side else mine)
                while not side and cell < ends[line]:
                    a, col = load(out, (layer, cell)) if layer < step else splat(0.0), cols[cell]
                    b = splat(0.0)
                    for part in range(room.shape[1] // AT_ONCE):
                        k = AT_ONCE * part
                        a += load(room, (mine, k)) * load(room, (col, k))
                        b += load(room, (mine, k + 1)) * load(room, (col, k + 1))
                        a += load(room, (mine, k + 2)) * load(room, (col, k + 2))
                        b += load(room, (mine, k + 3)) * load(room, (col, k + 3))
                    store(out, (layer, cell), a + b)
                    cell += 1


@kernel
def scaled_normals(rng: Generator, sd: Array, out: Array) -> None:
    """Write ``sd * rng.standard_normal(sd.shape)`` into out, at twice NumPy's speed."""
    for line in range(sd.shape[0]):
        for draw in range(sd.shape[1]):
            out[line, draw] = sd[line, draw] * rng.standard_normal()
