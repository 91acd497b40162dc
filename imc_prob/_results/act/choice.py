"""Which ids a quick update draws again."""

from typing import NamedTuple

import numpy as np

from imc_prob._data import Records
from imc_prob._data.joining import old_places
from imc_prob._support.types import Array

# A line teaches each of its two ids in inverse proportion to the observations that they had.
_RATIO = 4  # beyond which the better known one is held
_GROWTH = 0.25  # of an id's observations since the fit, up to which its effects may be held


class Chosen(NamedTuple):
    """What an update makes of each of one side's observed ids."""

    source: Array  # its place before this update, or -1
    late: Array  # had no observations in the fit
    grown: Array  # has new observations, and many more than in the fit
    redrawn: Array  # those, and the ids that have a fair part in what some new line teaches


def choose(old: Records, records: Records, n_fitted: int) -> tuple[Chosen, Chosen]:
    """Mark the rows and the columns of records that have been joined to the old ones."""
    at, n_before, places = records.at, len(old), old_places(old, records)
    weights = at.columns.get("precision", at.columns.get("trials", np.ones(len(at))))
    fitted, before, now = (
        [
            np.bincount(index[:count], weights[:count], len(side.ids))
            for index, side in zip((at.rows, at.cols), records.sides, strict=True)
        ]
        for count in (n_fitted, n_before, len(at))
    )
    added = at.rows[n_before:], at.cols[n_before:]

    def on_side(k: int) -> Chosen:
        learns = before[k][added[k]] <= _RATIO * before[1 - k][added[1 - k]]
        taught = np.bincount(added[k][learns], minlength=now[k].size) > 0
        touched = np.bincount(added[k], minlength=now[k].size) > 0
        grown = touched & (now[k] > (1 + _GROWTH) * fitted[k])
        source = np.full(now[k].size, -1)
        source[places[k]] = np.arange(places[k].size)
        return Chosen(source, fitted[k] == 0, grown, grown | taught)

    return on_side(0), on_side(1)
