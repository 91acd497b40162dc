"""Small linear algebra for many ids and draws at once. The draws are last, so loops vectorise.

``slopes`` is (cells, d, draws), ``owner`` (cells,) has each cell's id, a vector is
(ids, d, draws), and a lower triangular ``root`` is (ids, d, d, draws).
"""

import math

from imc_prob._compiled.jit import kernel
from imc_prob._support.types import Array


@kernel
def add_products(slopes: Array, owner: Array, vector: Array, x: Array) -> None:
    """Add each cell's slopes times its id's vector to x (cells, draws)."""
    for cell in range(owner.size):
        i = owner[cell]
        for k in range(slopes.shape[1]):
            for s in range(slopes.shape[2]):
                x[cell, s] += slopes[cell, k, s] * vector[i, k, s]


@kernel
def add_projection(slopes: Array, owner: Array, values: Array, vector: Array) -> None:
    """Add each cell's slopes times its values (cells, draws) to its id's vector."""
    for cell in range(owner.size):
        i = owner[cell]
        for k in range(slopes.shape[1]):
            for s in range(slopes.shape[2]):
                vector[i, k, s] += slopes[cell, k, s] * values[cell, s]


@kernel
def factorise(slopes: Array, owner: Array, weights: Array, root: Array) -> None:
    """Turn zeros into the Cholesky factor of ``I + sum of weight * slopes slopes'``."""
    d, draws = slopes.shape[1:]
    for cell in range(owner.size):
        i = owner[cell]
        for j in range(d):
            for k in range(j + 1):
                for s in range(draws):
                    root[i, j, k, s] += weights[cell, s] * slopes[cell, j, s] * slopes[cell, k, s]
    for i in range(root.shape[0]):
        for j in range(d):
            for k in range(j + 1):
                for n in range(k):
                    for s in range(draws):
                        root[i, j, k, s] -= root[i, j, n, s] * root[i, k, n, s]
                if k < j:
                    for s in range(draws):
                        root[i, j, k, s] /= root[i, k, k, s]
            for s in range(draws):  # only rounding can make a pivot less than 1
                root[i, j, j, s] = math.sqrt(1.0 + max(root[i, j, j, s], 0.0))


@kernel
def solve_lower(root: Array, vector: Array) -> None:
    """Multiply the vector by the inverse of the root, in place."""
    for i in range(root.shape[0]):
        for j in range(root.shape[1]):
            for k in range(j):
                for s in range(root.shape[3]):
                    vector[i, j, s] -= root[i, j, k, s] * vector[i, k, s]
            for s in range(root.shape[3]):
                vector[i, j, s] /= root[i, j, j, s]


@kernel
def solve_upper(root: Array, vector: Array) -> None:
    """Multiply the vector by the inverse of the root's transpose, in place."""
    for i in range(root.shape[0]):
        for j in range(root.shape[1] - 1, -1, -1):
            for k in range(j + 1, root.shape[1]):
                for s in range(root.shape[3]):
                    vector[i, j, s] -= root[i, k, j, s] * vector[i, k, s]
            for s in range(root.shape[3]):
                vector[i, j, s] /= root[i, j, j, s]


@kernel
def add_variances(slopes: Array, owner: Array, root: Array, spare: Array, out: Array) -> None:
    """Add the variance of each cell's x under its id's root. ``spare`` is room (d, draws)."""
    for cell in range(owner.size):
        i = owner[cell]
        for j in range(slopes.shape[1]):
            for s in range(slopes.shape[2]):
                spare[j, s] = slopes[cell, j, s]
            for k in range(j):
                for s in range(slopes.shape[2]):
                    spare[j, s] -= root[i, j, k, s] * spare[k, s]
            for s in range(slopes.shape[2]):
                spare[j, s] /= root[i, j, j, s]
                out[cell, s] += spare[j, s] ** 2
