"""Find the basis in which a pair of factors is sparsest.

P T and inv(T) Q fit alike, but local updates move between such bases very slowly. The sampler's
warm-up and the point estimate's start both jump to the sparse one.
"""

import math

import numpy as np
from numpy.random import Generator

from imc_prob._support.types import Array

_NEGLIGIBLE = 1e-9  # a singular value or a column's norm, relative to the largest
_MOST_ENTRIES = 2000  # of each factor; the largest decide the basis
# Where a factor lacks full rank, the l1 norm falls without end as the basis collapses.
_MOST_OBLIQUE = 100.0  # the product of a component's lengths in S and T; 1 for a rotation


def principal_basis(left: Array, right: Array) -> tuple[Array, Array]:
    """Give S and T (r, r) such that ``left @ S`` and ``right @ T`` split an SVD evenly.

    Their product ``(left @ S) @ (right @ T).T`` is ``left @ right.T``. Components beyond its
    numerical rank come last and are zero.
    """
    rank = left.shape[1]
    left_root, right_root = (np.asarray(np.linalg.qr(each, mode="r")) for each in (left, right))
    u, singular, vt = np.linalg.svd(left_root @ right_root.T, full_matrices=False)
    kept = np.flatnonzero(singular > _NEGLIGIBLE * singular.max(initial=0))
    to_left, to_right = np.zeros((2, rank, rank))
    to_left[:, kept] = right_root.T @ vt[kept].T / np.sqrt(singular[kept])
    to_right[:, kept] = left_root.T @ u[:, kept] / np.sqrt(singular[kept])
    return to_left, to_right


def sparse_basis(left: Array, right: Array, rng: Generator | None = None) -> tuple[Array, Array]:
    """Give S and ``T = inv(S).T`` such that ``left @ S`` and ``right @ T`` are sparse.

    A quartimax rotation is followed by the pairwise shears that lower the joint l1 norm. The
    factors (n, r) should come from `principal_basis`, with rows in comparable units. Either may
    have no rows. With ``rng`` the search begins at a random rotation, so that chains which agree on
    the fit can still end in different local optima, and show that there are several.
    """
    left, right = (_largest_rows(factor) for factor in (left, right))
    rotation = _quartimax(np.vstack([left, right]), rng)
    return _shear(left @ rotation, right @ rotation, rotation)


def _largest_rows(factor: Array) -> Array:
    return factor[np.argsort(-np.abs(factor).sum(axis=1), kind="stable")[:_MOST_ENTRIES]]


def _quartimax(loadings: Array, rng: Generator | None) -> Array:
    rotation, score = np.eye(loadings.shape[1]), 0.0
    live = np.flatnonzero(loadings.any(axis=0))
    if live.size < 2:
        return rotation
    loadings, turn = loadings[:, live] / np.abs(loadings).max(), np.eye(live.size)
    if rng is not None:
        turn = np.linalg.qr(rng.standard_normal(turn.shape))[0]
    for _ in range(200):
        turned = loadings @ turn
        u, singular, vt = np.linalg.svd(loadings.T @ (turned * turned * turned))
        turn = u @ vt
        if singular.sum() < score * (1 + 1e-7):
            break
        score = singular.sum()
    rotation[np.ix_(live, live)] = turn
    return rotation


def _shear(left: Array, right: Array, rotation: Array) -> tuple[Array, Array]:
    """Add t * left[:, b] to left[:, a] and take t * right[:, a] from right[:, b], at the best t."""
    to_left, to_right = rotation.copy(), rotation.copy()
    if not (left.any() and right.any()):  # with one side free, l1 alone would collapse the basis
        return to_left, to_right
    norm = np.inf
    for _ in range(20):
        norms = np.array([np.abs(factor).sum(axis=0) for factor in (left, right)])
        # A shear can empty a column, but for rounding.
        live = np.flatnonzero((norms > _NEGLIGIBLE * norms.max(axis=1, keepdims=True)).all(axis=0))
        balance = np.ones(left.shape[1])
        balance[live] = np.sqrt(norms[1, live] / norms[0, live])
        left, to_left = left * balance, to_left * balance
        right, to_right = right / balance, to_right / balance
        previous, norm = norm, np.abs(left).sum()
        if norm > previous * (1 - 1e-3):
            break
        for a, b in ((a, b) for a in live for b in live if a != b):
            step = _least_absolute_step(
                np.concatenate([left[:, a], right[:, b]]),
                np.concatenate([left[:, b], -right[:, a]]),
            )
            lengths = (
                math.hypot(*(to_left[:, a] + step * to_left[:, b])) * math.hypot(*to_right[:, a]),
                math.hypot(*(to_right[:, b] - step * to_right[:, a])) * math.hypot(*to_left[:, b]),
            )
            if not max(lengths) < _MOST_OBLIQUE:
                continue
            for factor in (left, to_left):
                factor[:, a] += step * factor[:, b]
            for factor in (right, to_right):
                factor[:, b] -= step * factor[:, a]
    return to_left, to_right


def _least_absolute_step(values: Array, direction: Array) -> float:
    """Minimise ``|values + t * direction|_1`` over t, which is a weighted median."""
    moving = direction != 0
    if not moving.any():
        return 0.0
    with np.errstate(over="ignore"):  # such a root has no weight
        roots = -values[moving] / direction[moving]
    order = np.argsort(roots)
    weight = np.cumsum(np.abs(direction[moving])[order])
    return float(roots[order[np.searchsorted(weight, weight[-1] / 2)]])
