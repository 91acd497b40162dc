"""Draws of a matrix model that was only part of the user's PyMC model.

The factors are all there, but the user's own offset or likelihood is not. Whatever needs the
missing part asks for it or refuses, and never goes on without it.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from imc_prob._data import Cells, Records
from imc_prob._support.types import Array
from imc_prob.likelihoods import Gaussian

_OFFSET_NEEDED = (
    "This model had an offset of your own, which only you can evaluate. predict, sample_cells and "
    "log_predictive take its draws at their cells as offset= (0 leaves it out). check(), LOO "
    "and the pointwise groups of to_idata need its draws at the data's lines: "
    "from_pymc(..., offset=)."
)
LIKELIHOOD_NEEDED = (
    "These draws come from latent(), so the likelihood is yours and unknown here. Apply it to "
    'sample_cells(cells, kind="latent"), or use pm.compute_log_likelihood and '
    "pm.sample_posterior_predictive."
)


def offset_draws(offset: Any, shape: tuple[int, ...], n_cells: int) -> Array:
    """Give a user's offset as (cells, chains * draws), without repeating what does not vary."""
    if callable(offset):
        raise TypeError("offset must be numbers, not a function: call it, as in offset=f(cells).")
    if {"chain", "draw"} <= set(getattr(offset, "dims", ())):
        offset = np.atleast_3d(offset.transpose("chain", "draw", ...).to_numpy())
    values = np.asarray(offset, dtype=float)
    if values.shape not in ((), (n_cells,), (*shape, 1), (*shape, n_cells)):
        raise ValueError(
            f"offset must be a number, or of shape ({n_cells},) or (chain, draw, cell) = "
            f"{(*shape, n_cells)}, not {values.shape}."
        )
    if not np.isfinite(values).all():
        raise ValueError("offset must be finite, but has a NaN or an infinity.")
    size = shape[0] * shape[1]
    by_cell = values.reshape(size, -1).T if values.ndim == 3 else values.reshape(-1, 1)
    return np.broadcast_to(by_cell, (n_cells, size))


class Embedding(NamedTuple):
    """What is known of the rest of the user's model."""

    records: Records
    has_likelihood: bool  # False after `IMC.latent`
    known: Array | None = None  # the offset's draws at the observations

    def offset(self, given: Any, shape: tuple[int, int], cells: Cells) -> Array:
        """Give the offset (cells, draws), from what the user gave for this call or for the data."""
        if given is not None:
            return offset_draws(given, shape, len(cells))
        if not self.has_likelihood:
            raise ValueError(LIKELIHOOD_NEEDED)
        rows, cols = (each.position[each.index] for each in (cells.rows, cells.cols))
        found: list[Any] = [cells.values, rows, cols]
        fitted = self.records.values, self.records.at.rows, self.records.at.cols
        if self.known is None or not all(map(np.array_equal, found, fitted)):
            raise ValueError(_OFFSET_NEEDED)
        return self.known


@dataclass(frozen=True, repr=False)
class UnknownLikelihood(Gaussian):
    """Stands in for the user's own. It has nothing to learn, and its mean is x."""

    sigma: float | None = 1.0
    code = "your own"

    def __repr__(self) -> str:
        return self.code
