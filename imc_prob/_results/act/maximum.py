"""A batch of cells that are likely to be large, and that do not all fail together."""

import numpy as np

from imc_prob._data import Cells
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array

_NARROWEST_TOP = 10  # the draws resolve the chance of fewer places too coarsely
_LEADERS = 0.98  # of the best gain; this sets only the speed


def likely_largest(predictor: Predictor, cells: Cells, k: int) -> tuple[Array, Array]:
    """Pick k cells greedily for the most ``E ln(1 + hits)``, and give what each adds to it.

    In each draw a cell of rank r (from 0) counts as ``1 / (1 + (r / k)^2)`` of a hit. Under the
    logarithm a draw matters less once the batch does well in it, so the next pick is one that is
    large where the earlier ones are not.
    """
    hits = np.empty((predictor.size, len(cells)))
    for index, x, _ in predictor.blocks(cells):
        hits[:, index] = x.T
    worth = 1 / (1 + (np.arange(len(cells)) / max(k, _NARROWEST_TOP)) ** 2)
    for draw in hits:
        draw[np.argsort(-draw, kind="stable")] = worth
    hits = np.ascontiguousarray(hits.T)
    held, gains = np.ones(predictor.size), hits.mean(axis=1)
    picks, scores = np.empty(k, dtype=np.intp), np.empty(k)
    for step in range(k):
        # Gains only fall, so an old one is a bound, and only the leaders need working out again.
        fresh = np.zeros(len(cells), dtype=bool)
        while not fresh[best := int(np.argmax(gains))]:
            stale = np.flatnonzero(~fresh & (gains >= gains[best] * _LEADERS))
            gains[stale], fresh[stale] = np.log1p(hits[stale] / held).mean(axis=1), True
        picks[step], scores[step], gains[best] = best, gains[best], -np.inf
        held += hits[best]
    return picks, scores
