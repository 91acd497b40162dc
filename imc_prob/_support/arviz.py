"""The calls into ArviZ, which is imported only when needed."""

from typing import Any

import numpy as np

from imc_prob._support.types import Array


def native(groups: dict[str, Any]) -> Any:
    """Give groups of xarray datasets as the type that the installed ArviZ and PyMC take."""
    import arviz
    import xarray as xr

    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**groups)
    return xr.DataTree.from_dict(groups)


def _statistic(name: str, draws: Array, **options: str) -> Array:
    from arviz_stats.base import array_stats

    if draws.shape[1] < 4:
        return np.full(draws.shape[2:], np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(getattr(array_stats, name)(draws, chain_axis=0, draw_axis=1, **options))


def rhat(draws: Array) -> Array:
    """Give the rank-normalised split R-hat of (chain, draw, ...). One chain is cut in two."""
    if len(draws) == 1:
        half = draws.shape[1] // 2
        draws = draws[0, : 2 * half].reshape(2, half, *draws.shape[2:])
    return _statistic("rhat", draws)


def ess(draws: Array, method: str = "bulk") -> Array:
    """Give the effective sample size of (chain, draw, ...)."""
    return _statistic("ess", draws, method=method)


def mcse(draws: Array) -> Array:
    """Give the Monte Carlo standard error of the mean of (chain, draw, ...)."""
    return _statistic("mcse", draws)
