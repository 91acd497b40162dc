"""Posteriors of a matrix model that was only part of the user's PyMC model.

The factors are all there, but the user's own offset or likelihood is not. Whatever needs the
missing part asks for it or refuses, and never goes on without it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from imc_prob._data import Cells, Records
from imc_prob._results.fit import Fit
from imc_prob._results.posterior import Posterior
from imc_prob._support.types import Array, Seed, Table
from imc_prob.likelihoods import Gaussian

_OFFSET_NEEDED = (
    "This model had an offset of your own, which only you can evaluate. predict, sample_cells and "
    "log_predictive take its draws at their cells as offset= (0 leaves it out). check(), LOO "
    "and the pointwise groups of to_idata need its draws at the data's lines: "
    "from_pymc(..., offset=)."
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


def with_user_offset(fit: Fit, offset: Any) -> "OffsetPosterior":
    """Wrap draws of ``to_pymc(offset=...)``, given the offset at the data's lines or None."""
    known = None if offset is None else offset_draws(offset, fit.shape, len(fit.records))
    return OffsetPosterior(replace(fit, user_offset=partial(_training_offset, fit.records, known)))


def without_likelihood(fit: Fit) -> "LatentPosterior":
    """Wrap draws of `IMC.latent`."""
    return LatentPosterior(replace(fit, user_offset=_refuse_observations))


def _training_offset(records: Records, known: Array | None, cells: Cells) -> Array:
    if known is None or not _are_observations(cells, records):
        raise ValueError(_OFFSET_NEEDED)
    return known


def _refuse_observations(cells: Cells) -> NoReturn:
    raise ValueError(_LIKELIHOOD_NEEDED)


class _Embedded(Posterior):
    def _given(self, offset: Any) -> Posterior:
        """Give a whole posterior, for the one call that has this offset."""
        if offset is None:
            raise ValueError(_OFFSET_NEEDED)
        fit = self._fit
        return Posterior(
            replace(fit, user_offset=lambda at: offset_draws(offset, fit.shape, len(at)))
        )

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

    def predict(self, cells: Table, *, offset: Any = None, **options: Any) -> pd.DataFrame:
        """As `Posterior.predict`, with ``offset`` added to x."""
        return self._given(offset).predict(cells, **options)

    def sample_cells(self, cells: Table, *, offset: Any = None, **options: Any) -> Any:
        """As `Posterior.sample_cells`, with ``offset`` added to x."""
        return self._given(offset).sample_cells(cells, **options)

    def log_predictive(self, observations: Table, *, offset: Any = None, **options: Any) -> Array:
        """As `Posterior.log_predictive`, with ``offset`` added to x."""
        return self._given(offset).log_predictive(observations, **options)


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

    def sample_cells(self, cells: Table, *, kind: str = "latent", **options: Any) -> Any:
        """As `Posterior.sample_cells`, for ``kind="latent"`` only."""
        if kind != "latent":
            raise ValueError(_LIKELIHOOD_NEEDED)
        return self._given(0.0).sample_cells(cells, **options)

    def check(self, *, random_seed: Seed = None) -> NoReturn:
        """Refuse, since residuals need the likelihood."""
        raise ValueError(f"check() needs the likelihood. {_LIKELIHOOD_NEEDED}")


def _are_observations(cells: Cells, records: Records) -> bool:
    pairs = [
        (cells.values, records.values),
        (cells.rows.position[cells.rows.index], records.at.rows),
        (cells.cols.position[cells.cols.index], records.at.cols),
    ]
    return all(own is not None and np.array_equal(own, wanted) for own, wanted in pairs)
