"""Posteriors of a matrix model that was only part of the user's PyMC model.

The factors are all there, but the user's own offset or likelihood is not. Whatever needs the
missing part asks for it or refuses, and never goes on without it.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from imc_prob._data import Cells, Data
from imc_prob._gibbs.run import LOG_LIKELIHOOD
from imc_prob._results.latent import Latent
from imc_prob._results.posterior import Posterior
from imc_prob._types import Array, Params, Seed, Table
from imc_prob.likelihoods import Gaussian

_OFFSET_NEEDED = (
    "This model had an offset of your own, which only you can evaluate. predict, sample_cells and "
    "log_predictive take its draws at their cells as offset= (0 leaves it out). LOO and the "
    "pointwise groups of to_idata need its draws at the data's lines: from_pymc(..., offset=)."
)
_LIKELIHOOD_NEEDED = (
    "These draws come from latent(), so the likelihood is yours and unknown here. Apply it to "
    'sample_cells(cells, kind="latent"), or use pm.compute_log_likelihood and '
    "pm.sample_posterior_predictive."
)


def offset_draws(offset: Any, shape: tuple[int, ...], n_cells: int) -> Array:
    """Give a user's offset as (cells, chains * draws), without repeating what does not vary."""
    if {"chain", "draw"} <= set(getattr(offset, "dims", ())):
        offset = offset.transpose("chain", "draw", ...).to_numpy()
        offset = np.atleast_3d(offset)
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


class _ShiftedLatent(Latent):
    offset_at: Callable[[Cells], Array]

    def blocks(
        self, cells: Cells, *, cold_noise: bool = True
    ) -> Iterator[tuple[Array, Array, Params]]:
        offset = self.offset_at(cells)
        for index, x, params in super().blocks(cells, cold_noise=cold_noise):
            yield index, x + offset[index], params

    def every(self, step: int) -> Self:
        kept = super().every(step)
        kept.offset_at = lambda cells: self.offset_at(cells)[:, ::step]
        return kept


class _Embedded(Posterior):
    _offset: Any = None  # for the one call that was given it

    def _offset_at(self, cells: Cells) -> Array:
        raise NotImplementedError

    def _latent(self, random_seed: Seed = None) -> Latent:
        latent = _ShiftedLatent(self._problem, self._draws, super()._latent(random_seed).seed)
        latent.offset_at = self._offset_at
        if self._offset is not None:
            latent.offset_at = lambda cells: offset_draws(self._offset, latent.shape, len(cells))
        return latent

    def _given(self, offset: Any) -> Self:
        if offset is None:
            raise ValueError(_OFFSET_NEEDED)
        view = copy.copy(self)
        view._offset = offset
        return view

    @cached_property
    def _identified(self) -> dict[str, tuple[tuple[str, ...], Array]]:
        # The log-likelihood needs the missing part, so it is neither computed nor shown.
        draws = self._draws | {LOG_LIKELIHOOD: np.zeros(self._draws["row_coef"].shape[:2])}
        bare = Posterior._from_draws(self._data, self._problem, draws, source="pymc", seed=0)
        return {name: each for name, each in bare._identified.items() if name != LOG_LIKELIHOOD}

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        title, fields, notes = super()._summary()
        return title, fields, [*notes, "Your own variables are not checked here."]

    def save(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse, since the file could not hold the user's part of the model."""
        raise ValueError(
            "This posterior is only part of your PyMC model, so it has no file of its own. Save "
            "what pm.sample returned with .to_netcdf(path), and call from_pymc on it again."
        )


class OffsetPosterior(_Embedded):
    """A `Posterior` of ``to_pymc(data, offset=...)``, whose predictions need ``offset=``.

    That is a number, an array (cell,) or draws (chain, draw, cell) of the user's own term.
    """

    _training_offset: Array | None = None

    def _offset_at(self, cells: Cells) -> Array:
        if self._training_offset is None or not _are_observations(cells, self._data):
            raise ValueError(_OFFSET_NEEDED)
        return self._training_offset

    def predict(self, cells: Table, *, offset: Any = None, **options: Any) -> pd.DataFrame:
        """As `Posterior.predict`, with ``offset`` added to x."""
        return Posterior.predict(self._given(offset), cells, **options)

    def sample_cells(self, cells: Table, *, offset: Any = None, **options: Any) -> Any:
        """As `Posterior.sample_cells`, with ``offset`` added to x."""
        return Posterior.sample_cells(self._given(offset), cells, **options)

    def log_predictive(self, observations: Table, *, offset: Any = None, **options: Any) -> Array:
        """As `Posterior.log_predictive`, with ``offset`` added to x."""
        return Posterior.log_predictive(self._given(offset), observations, **options)


@dataclass(frozen=True, repr=False)
class UnknownLikelihood(Gaussian):
    """Stands in for the user's own. It has nothing to learn, and its mean is x."""

    sigma: float | None = 1.0

    def __repr__(self) -> str:
        return "your own"

    def bound_constants(self, x_max: float) -> NoReturn:
        raise ValueError("There is no error bound for a likelihood of your own.")


class LatentPosterior(_Embedded):
    """A `Posterior` of `IMC.latent`: it has x, but no law of the observations."""

    def _offset_at(self, cells: Cells) -> Array:
        raise ValueError(_LIKELIHOOD_NEEDED)

    def sample_cells(self, cells: Table, *, kind: str = "latent", **options: Any) -> Any:
        """As `Posterior.sample_cells`, for ``kind="latent"`` only."""
        if kind != "latent":
            raise ValueError(_LIKELIHOOD_NEEDED)
        return Posterior.sample_cells(self._given(0.0), cells, **options)


def _are_observations(cells: Cells, data: Data) -> bool:
    pairs = [
        (cells.values, data._values),
        (cells.rows.position[cells.rows.index], data._row_index),
        (cells.cols.position[cells.cols.index], data._col_index),
    ]
    return all(own is not None and np.array_equal(own, wanted) for own, wanted in pairs)
