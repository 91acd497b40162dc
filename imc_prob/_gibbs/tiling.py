"""Observations in the rows' own tiles of eight, for matrices that are mostly observed.

A pass then takes eight cells at once, and never sums across a vector. Empty lanes are wasted work,
so sparser data keep to the passes of `cells`.
"""

from typing import NamedTuple

import numpy as np

from imc_prob._compiled.pinned import Pinned
from imc_prob._compiled.simd import LANES, aligned_zeros, padded
from imc_prob._model.problem import Problem
from imc_prob._support.types import Array

LEAST_FILLED = 0.5  # of both sides' lanes; about here the two kinds of pass cost the same
STRIDE = 4  # slots that a pass may read at once, and so past the last


class Tiling(Pinned):
    """A side's slots. Each pairs a tile of rows with one column, and a repeated cell opens another.

    There are none if the data are too sparse.
    """

    start: Array  # (tiles + 1,) into the slots
    partner: Array  # (slots + STRIDE,) the column of each
    cell: Array  # (slots, 8) the observation in each lane, or any if it is empty
    filled: Array  # (slots, 8) 1 or 0


def may_tile(problem: Problem) -> bool:
    """Say whether there are enough observations, wherever they lie."""
    return bool(problem.response.y.size >= LEAST_FILLED * problem.rows.size * problem.cols.size)


def build_tilings(problem: Problem) -> list[Tiling]:
    """Lay out both sides, or neither."""
    ids, sizes = (problem.response.rows, problem.response.cols), [s.size for s in problem.sides]
    if may_tile(problem):
        sides = [_Slots.of(ids[k], ids[1 - k], sizes[k]) for k in range(2)]
        lanes = LANES * sum(int(each.start[-1]) for each in sides)
        if 2 * problem.response.y.size >= LEAST_FILLED * lanes:
            return [each.tiling() for each in sides]
    return [_Slots.of(ids[0][:0], ids[1][:0], 0).tiling()] * 2


class _Slots(NamedTuple):
    """Where the observations would go. It takes no room for empty lanes, however many they are."""

    start: Array
    order: Array  # (m,) the observation of each entry in the next three
    slot: Array
    lane: Array
    partner: Array

    @classmethod
    def of(cls, own: Array, partner: Array, n: int) -> "_Slots":
        tile, lane = np.divmod(own.astype(np.intp), LANES)
        order = np.lexsort((lane, partner, tile))
        tile, lane, partner = tile[order], lane[order].astype(np.uint8), partner[order]
        new_pair = (np.diff(tile, prepend=-1) != 0) | (np.diff(partner, prepend=0) != 0)
        new_cell = new_pair | (np.diff(lane, prepend=0) != 0)
        repeat = np.arange(order.size) - np.flatnonzero(new_cell)[np.cumsum(new_cell) - 1]
        depth = np.maximum.reduceat(repeat, np.flatnonzero(new_pair)) + 1
        first = np.r_[0, np.cumsum(depth)]
        start = first[np.searchsorted(tile[new_pair], np.arange(padded(n) // LANES + 1))]
        return cls(start, order, first[np.cumsum(new_pair) - 1] + repeat, lane, partner)

    def tiling(self) -> Tiling:
        count = self.start[-1]
        cell, filled = np.zeros((count, LANES), np.intp), aligned_zeros(count, LANES)
        cell[self.slot, self.lane], filled[self.slot, self.lane] = self.order, 1.0
        partners = np.zeros(count + STRIDE, np.uint32)
        partners[self.slot] = self.partner
        return Tiling(self.start, partners, cell, filled)
