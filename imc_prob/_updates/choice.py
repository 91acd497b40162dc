"""Which ids a quick update draws again."""

from typing import NamedTuple

import numpy as np

from imc_prob._data import Records
from imc_prob._data.joining import old_places
from imc_prob._support.types import Array

_GROWTH = 0.25  # of an id's observations since the fit, up to which its effects may be held


class Chosen(NamedTuple):
    """What an update makes of each of one side's observed ids."""

    source: Array  # its place before this update, or -1
    late: Array  # had no observations in the fit
    first: Array  # is the less observed of some new observation's two ids
    redrawn: Array  # those, and the ids that have gained much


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
        lesser = before[k][added[k]] <= before[1 - k][added[1 - k]]
        first = np.bincount(added[k][lesser], minlength=now[k].size) > 0
        touched = np.bincount(added[k], minlength=now[k].size) > 0
        grown = now[k] > (1 + _GROWTH) * fitted[k]
        source = np.full(now[k].size, -1)
        source[places[k]] = np.arange(places[k].size)
        return Chosen(source, fitted[k] == 0, first, first | (touched & grown))

    return on_side(0), on_side(1)
