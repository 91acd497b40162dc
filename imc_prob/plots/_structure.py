"""Plots of what goes with what, and of where the variance comes from."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from imc_prob._results.posterior import Posterior
from imc_prob._support.checks import check_count
from imc_prob._support.types import Array
from imc_prob.plots._axes import axes_or_new
from imc_prob.plots._labels import label_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INTERVAL = ["mean", "lower", "upper"]


def associations(
    table: pd.DataFrame | Posterior, *, top: int = 60, ax: "Axes | None" = None
) -> "Axes":
    """Plot associations as a clustered heat map, with a dot where the interval leaves out zero.

    Parameters
    ----------
    table : DataFrame or Posterior
        Lines of `Posterior.associations`; a pair without one is grey. A posterior stands for its
        table at the defaults.
    top : int
        Show at most this many ids: those with the largest sum of squared associations.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    from matplotlib import colormaps

    check_count("top", top, 2)
    table = _lines(table, "associations", ["first", "second", *_INTERVAL])
    codes, ids = pd.factorize(pd.concat([table["first"], table["second"]]))
    pair = codes.reshape(2, -1)
    grid, clear = np.full((len(ids),) * 2, np.nan), np.zeros((len(ids),) * 2, dtype=bool)
    for i, j in (pair, pair[::-1]):
        grid[i, j], clear[i, j] = table["mean"], (table["lower"] > 0) | (table["upper"] < 0)
    shown = np.argsort(-np.nansum(grid**2, axis=1), kind="stable")[:top]
    shown = shown[_clustered(grid[np.ix_(shown, shown)])]
    grid, clear = grid[np.ix_(shown, shown)], clear[np.ix_(shown, shown)]
    inches = 1.5 + 0.13 * max(shown.size, 24)
    ax = axes_or_new(ax, (inches + 1.2, inches))
    # The scale is fixed, so that weak associations look weak.
    colours = colormaps["RdBu_r"].with_extremes(bad="0.8")
    image = ax.imshow(grid, cmap=colours, vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
    ax.plot(*np.nonzero(clear)[::-1], "o", ms=2.5, color="black", mec="white", mew=0.3)
    ax.figure.colorbar(image, ax=ax, label="correlation (dot: interval excludes 0)", aspect=35)
    for axis in "xy":
        label_ticks(ax, axis, ids[shown])
    if len(ids) > top:
        ax.set_xlabel(f"the {top} most associated of {len(ids):,} ids")
    return ax


def variance_explained(table: pd.DataFrame | Posterior, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each part's share of the variance, with its interval.

    Parameters
    ----------
    table : DataFrame or Posterior
        Lines of `Posterior.variance_explained`. A posterior stands for its table at the defaults.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    table = _lines(table, "variance_explained", _INTERVAL)
    ax, lanes = axes_or_new(ax, (6.0, 1.0 + 0.32 * len(table))), np.arange(len(table))
    ax.barh(lanes, table["mean"], color=np.where(table.index == "noise", "0.7", "C0").tolist())
    ax.hlines(lanes, table["lower"], table["upper"], color="black")
    label_ticks(ax, "y", table.index)
    ax.set(ylim=(len(table) - 0.4, -0.6), xlim=(0, None))
    ax.set_xlabel("share of the variance, on the scale of x")
    return ax


def _lines(table: Any, method: str, columns: list[str]) -> pd.DataFrame:
    if isinstance(table, Posterior):
        table = getattr(table, method)()
    if not isinstance(table, pd.DataFrame) or not set(columns) <= set(table.columns):
        raise TypeError(f"Pass a posterior, or the table that its {method}() gives.")
    if table.empty:
        raise ValueError("The table has no lines to plot.")
    return table


def _clustered(grid: Array) -> Array:
    """Order ids by average linkage on one minus their correlation."""
    from scipy.cluster import hierarchy

    distance = 1 - np.nan_to_num(grid[np.triu_indices(len(grid), 1)])
    return hierarchy.leaves_list(hierarchy.linkage(distance, "average", optimal_ordering=True))
