"""Quantiles of draws."""

import numpy as np

from imc_prob._support.types import Array

POINTS = 2000  # the fewest simulated values behind a predictive quantile
_MOST_SELECTED = 4  # for more quantiles than this, sorting is quicker


def sorted_quantiles(ordered: Array, probs: Array) -> Array:
    """Interpolate quantiles (probs, cells) in sorted draws (cells, draws)."""
    below, above, share = _neighbours(ordered.shape[1], probs)
    low, high = ordered[:, below], ordered[:, above]
    return (low + share * (high - low)).T


def quantiles_in_place(draws: Array, probs: Array) -> Array:
    """Give `sorted_quantiles` of draws in any order, which they lose."""
    if probs.size > _MOST_SELECTED:
        draws.sort(axis=1)
    else:
        _select(draws, np.unique(_neighbours(draws.shape[1], probs)[:2]))
    return sorted_quantiles(draws, probs)


def _neighbours(size: int, probs: Array) -> tuple[Array, Array, Array]:
    position = np.clip(probs * size - 0.5, 0, size - 1)
    below = position.astype(int)
    return below, np.minimum(below + 1, size - 1), position - below


def _select(draws: Array, ranks: Array) -> None:
    """Partition at some increasing ranks. NumPy uses vector instructions only for one at a time."""
    if not ranks.size:
        return
    middle = int(np.abs(ranks - draws.shape[1] / 2).argmin())
    rank = ranks[middle]
    if rank in (0, draws.shape[1] - 1):
        lines, place = np.arange(len(draws)), draws.argmax(axis=1) if rank else draws.argmin(axis=1)
        draws[lines, place], draws[:, rank] = draws[:, rank].copy(), draws[lines, place]
    else:
        draws.partition(rank, axis=1)
    _select(draws[:, :rank], ranks[:middle])
    _select(draws[:, rank + 1 :], ranks[middle + 1 :] - rank - 1)
