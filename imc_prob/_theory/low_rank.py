"""Sums and extremes over all cells of ``U V'``, without forming it."""

import numpy as np

from imc_prob._support.types import Array

BLOCK_ENTRIES = 2**20


def mean_square(u: Array, v: Array) -> float:
    """Give the mean of ``(u v')**2``, for u (n1, k) and v (n2, k)."""
    # Through triangular factors, since Gram matrices lose a small difference of large terms.
    left, right = (np.asarray(np.linalg.qr(each, mode="r")) for each in (u, v))
    return float(np.sum((left @ right.T) ** 2) / len(u) / len(v))


def mean_square_difference(first: tuple[Array, Array], second: tuple[Array, Array]) -> float:
    return mean_square(np.hstack([first[0], -second[0]]), np.hstack([first[1], second[1]]))


def largest_entry(u: Array, v: Array) -> float:
    """Give the largest entry of ``u v'``, skipping cells that their norms rule out."""
    (u, u_norms), (v, v_norms) = _longest_first(u), _longest_first(v)
    best, start = -np.inf, 0
    while start < len(u) and (reachable := int(np.sum(u_norms[start] * v_norms > best))):
        stop = start + max(1, BLOCK_ENTRIES // reachable)
        best = max(best, float((u[start:stop] @ v[:reachable].T).max()))
        start = stop
    return best


def largest_size(u: Array, v: Array) -> float:
    """Give the largest absolute entry of ``u v'``."""
    return largest_entry(np.vstack([u, -u]), v)


def _longest_first(factors: Array) -> tuple[Array, Array]:
    distinct = np.unique(factors, axis=0)
    norms = np.linalg.norm(distinct, axis=1)
    order = np.argsort(-norms)
    return distinct[order], norms[order]


def entries(u: Array, v: Array, rows: Array, cols: Array) -> Array:
    values, step = np.empty(len(rows)), max(1, BLOCK_ENTRIES // u.shape[1])
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        values[block] = np.einsum("ck,ck->c", u[rows[block]], v[cols[block]])
    return values
