"""The share of pairs that predictions put in the right order, in time m log m."""

import numpy as np

from imc_prob._compiled.jit import kernel
from imc_prob._support.types import Array


def concordance(predicted: Array, true: Array) -> tuple[float, Array]:
    """Give the share among pairs whose true values differ, ties in the prediction counting half.

    Also give each observation's first-order effect on it, times the number of observations.
    """
    size = true.size
    _, levels, counts = np.unique(true, return_inverse=True, return_counts=True)
    if counts.size < 2:
        return np.nan, np.full(size, np.nan)
    ranks = np.unique(predicted, return_inverse=True)[1]
    agreement = _against_lower(ranks, levels) + _against_lower(ranks.max() - ranks, -levels)
    pairs = size - counts[levels]
    lead = agreement.sum() / pairs.sum()
    return float(1 + lead) / 2, (agreement - lead * pairs) / pairs.mean()


def _against_lower(ranks: Array, levels: Array) -> Array:
    """Among those of a lower level, count the lower ranks less the higher ones."""
    order, out = np.argsort(levels), np.empty(ranks.size)
    lower = np.searchsorted(levels[order], levels[order])
    out[order] = _count(ranks[order], lower)
    return out


@kernel
def _count(ranks: Array, lower: Array) -> Array:
    tree, out, entered = np.zeros(ranks.size + 1, np.int64), np.empty(ranks.size), 0  # Fenwick's
    for k in range(ranks.size):
        while entered < lower[k]:
            place = ranks[entered] + 1
            while place < tree.size:
                tree[place] += 1
                place += place & -place
            entered += 1
        total = -entered
        for place in (ranks[k], ranks[k] + 1):  # those below, then those not above
            while place > 0:
                total += tree[place]
                place -= place & -place
        out[k] = total
    return out
