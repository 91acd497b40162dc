"""Entries of a product of two factors."""

from imc_prob._compiled.jit import kernel
from imc_prob._support.types import Array


@kernel
def add_products(left: Array, right: Array, rows: Array, cols: Array, x: Array) -> None:
    """Add ``left[row] . right[col]`` to x (cells, draws), for factors (ids, k, draws)."""
    for cell in range(rows.size):
        i, j = rows[cell], cols[cell]
        for k in range(left.shape[1]):
            for draw in range(x.shape[1]):
                x[cell, draw] += left[i, k, draw] * right[j, k, draw]
