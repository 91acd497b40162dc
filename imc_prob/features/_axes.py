"""The linear algebra that turns lines of numbers, or a kernel, into a basis."""

import numpy as np

from imc_prob._support.types import Array

_EIGENVALUE_ROUNDING = 1e-9  # of the largest


def principal_axes(values: Array) -> tuple[Array, Array]:
    """Give the falling sums of squares along the axes of some lines, and the axes as columns."""
    sizes, axes = np.linalg.eigh(values.T @ values)
    return sizes[::-1], axes[:, ::-1]


def signs_of(values: Array) -> Array:
    """Give the signs that make each column's first large entry positive, whatever the rounding."""
    size = np.abs(values)
    first = np.argmax(size >= 0.618 * size.max(axis=0), axis=0)  # no ratio that a design gives
    return np.where(values[first, np.arange(values.shape[1])] < 0, -1.0, 1.0)


def n_leading(sizes: Array, most: int, lost: float) -> int:
    """Count the falling sizes to keep so as to lose at most a share of all but the first."""
    tails = np.cumsum(sizes[::-1])[::-1]
    return min(most, 1 + int(np.sum(tails[1:] > lost * tails[1:2].sum())))


def squared_norms(values: Array) -> Array:
    return np.einsum("ij,ij->i", values, values)


def inverse_root(kernel: Array) -> Array:
    """Give the eigenvectors over the roots of their eigenvalues, largest first, without noise."""
    if kernel.size == 0:
        return kernel
    sizes, vectors = np.linalg.eigh(kernel)
    # Errors in the entries spread eigenvalues to either side of zero, as a semicircle whose radius
    # is about five times the mean negative part. Dividing by those would magnify the errors.
    noise = -5 * np.minimum(sizes, 0).mean()
    kept = np.flatnonzero(sizes > max(noise, _EIGENVALUE_ROUNDING * sizes[-1], 0))[::-1]
    return vectors[:, kept] / np.sqrt(sizes[kept])
