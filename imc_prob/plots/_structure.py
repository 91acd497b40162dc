"""Plots of what a fit found: the features that matter, associations, and shares of variance."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from scipy.cluster import hierarchy

from imc_prob._results.fit import fit_of
from imc_prob._results.posterior import Posterior
from imc_prob._support.checks import check_choice, check_count
from imc_prob._support.types import Array
from imc_prob.plots._axes import Legend, add_legend_above, axes_or_new, check_result, label_ticks

_INCH_PER_LABEL = 0.16
_TITLES = {
    "standardised": "standardised effect",
    "mean": "mean of P Q",
    "inclusion": "probability of interacting",
}
_INTERVAL = ["mean", "lower", "upper"]


def interactions(
    posterior: Posterior,
    *,
    value: str = "standardised",
    top: int = 50,
    row_names: Any = None,
    col_names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot P Q as a heat map, with a dot on each pair whose 90% interval leaves out zero.

    Parameters
    ----------
    posterior : Posterior
    value : {"standardised", "mean", "inclusion"}
        The posterior mean times the root mean square of both features, so that pairs compare;
        the mean in raw units; or the probability that the pair interacts.
    top : int
        Show at most this many features of each side, the most important ones.
    row_names, col_names : str or list of str, optional
        The features to choose from, as in `Posterior.coefficients`.
    ax : matplotlib Axes, optional
    """
    check_result(posterior)
    check_choice("value", value, list(_TITLES))
    sides = fit_of(posterior).problem.sides
    if value == "inclusion" and not any(side.prior.selects for side in sides):
        raise ValueError('value="inclusion" needs a spike-and-slab prior.')
    table = posterior.coefficients(row_names=row_names, col_names=col_names, top=top)
    rows, cols = (table[f"{side.name}_feature"].unique() for side in sides)
    values = table["inclusion" if value == "inclusion" else "mean"]
    for side in sides if value == "standardised" else ():
        sizes = dict(zip(side.features.names, np.sqrt(side.features.mean_squares), strict=True))
        values = values * table[f"{side.name}_feature"].map(sizes)
    grid, limit = values.to_numpy().reshape(len(rows), len(cols)), values.abs().max() or 1.0
    colours: dict[str, Any] = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    if value == "inclusion":
        colours = {"cmap": "Blues", "vmin": 0, "vmax": 1}
    width, height = (_INCH_PER_LABEL * max(len(names), 12) for names in (cols, rows))
    ax = axes_or_new(ax, (3.5 + width, 2.0 + height))
    clear = ((table["lower"] > 0) | (table["upper"] < 0)).to_numpy().reshape(grid.shape)
    _heat_map(ax, pd.DataFrame(grid, rows, cols), clear, _TITLES[value], **colours)
    ax.set(xlabel="column feature", ylabel="row feature")
    return ax


def inclusion(
    posterior: Posterior, *, side: str | None = None, top: int = 50, ax: Axes | None = None
) -> Axes:
    """Plot each feature's probability of interacting, highest first, with a mark at its prior.

    Under a prior without a spike there is none, and the features' importance is shown instead.
    Groups of `imc_prob.features` have only an importance, so they appear only then.

    Parameters
    ----------
    posterior : Posterior
    side : {None, "row", "col"}
        Whose features to show; by default both sides'.
    top : int
        Show at most this many features.
    ax : matplotlib Axes, optional
    """
    check_result(posterior)
    check_choice("side", side, [None, "row", "col"])
    check_count("top", top)
    table = posterior.inclusion()
    table = table[table["side"] == side] if side else table
    if table.empty:
        raise ValueError(f"The fit has no {side + '_' if side else ''}features to show.")
    features = table.dropna(subset="slope")  # a group has only an importance
    table = features if len(features) and features["inclusion"].notna().all() else table
    column = "inclusion" if table["inclusion"].notna().all() else "importance"
    ranked = table.assign(order=table[column].round(3)).sort_values(["order", "importance"])
    shown = ranked[::-1][:top]
    ax = axes_or_new(ax, (6.0, 1.8 + _INCH_PER_LABEL * len(shown)))
    entries: Legend = []
    for name, label, colour in (("row", "row feature", "C0"), ("col", "column feature", "C1")):
        if (places := np.flatnonzero(shown["side"] == name)).size:
            entries.append((ax.barh(places, shown[column].iloc[places], color=colour), label))
    if column == "inclusion":
        (marks,) = ax.plot(shown["prior_inclusion"], np.arange(len(shown)), "|", color="black")
        entries.append((marks, "prior"))
    label_ticks(ax, "y", shown["feature"])
    note = f" (top {top} of {len(table):,})" if len(table) > top else ""
    ax.set(ylim=(len(shown) - 0.4, -0.6), xlim=(0, 1 if column == "inclusion" else None))
    ax.set_xlabel(("inclusion probability" if column == "inclusion" else "importance") + note)
    add_legend_above(ax, entries)
    return ax


def associations(table: pd.DataFrame | Posterior, *, top: int = 60, ax: Axes | None = None) -> Axes:
    """Plot associations as a clustered heat map, with a dot where the interval leaves out zero.

    Parameters
    ----------
    table : DataFrame or Posterior
        Lines of `Posterior.associations`; a pair without one is grey. A posterior stands for its
        table at the defaults.
    top : int
        Show at most this many ids: those with the largest sum of squared associations.
    ax : matplotlib Axes, optional
    """
    check_count("top", top, 2)
    table = _lines(table, "associations", ["first", "second", *_INTERVAL])
    codes, ids = pd.factorize(pd.concat([table["first"], table["second"]]))
    pair = codes.reshape(2, -1)
    grid, clear = np.full((len(ids),) * 2, np.nan), np.zeros((len(ids),) * 2, dtype=bool)
    for i, j in (pair, pair[::-1]):
        grid[i, j], clear[i, j] = table["mean"], (table["lower"] > 0) | (table["upper"] < 0)
    shown = np.argsort(-np.nansum(grid**2, axis=1), kind="stable")[:top]
    distance = 1 - np.nan_to_num(grid[np.ix_(shown, shown)][np.triu_indices(shown.size, 1)])
    tree = hierarchy.linkage(distance, "average", optimal_ordering=True)
    shown = shown[hierarchy.leaves_list(tree)]
    grid, clear = grid[np.ix_(shown, shown)], clear[np.ix_(shown, shown)]
    inches = 1.5 + 0.13 * max(shown.size, 24)
    ax = axes_or_new(ax, (inches + 1.2, inches))
    # The scale is fixed, so that weak associations look weak.
    colours = colormaps["RdBu_r"].with_extremes(bad="0.8")
    named = pd.DataFrame(grid, ids[shown], ids[shown])
    _heat_map(ax, named, clear, "correlation", cmap=colours, vmin=-1, vmax=1)
    if len(ids) > top:
        ax.set_xlabel(f"the {top} most associated of {len(ids):,} ids")
    return ax


def variance_explained(table: pd.DataFrame | Posterior, *, ax: Axes | None = None) -> Axes:
    """Plot each part's share of the variance, with its interval.

    Parameters
    ----------
    table : DataFrame or Posterior
        Lines of `Posterior.variance_explained`. A posterior stands for its table at the defaults.
    ax : matplotlib Axes, optional
    """
    table = _lines(table, "variance_explained", _INTERVAL)
    ax, lanes = axes_or_new(ax, (6.0, 1.0 + 0.32 * len(table))), np.arange(len(table))
    ax.barh(lanes, table["mean"], color=np.where(table.index == "noise", "0.7", "C0").tolist())
    ax.hlines(lanes, table["lower"], table["upper"], color="black")
    label_ticks(ax, "y", table.index)
    ax.set(ylim=(len(table) - 0.4, -0.6), xlim=(0, None))
    ax.set_xlabel("share of the variance, on the scale of x")
    return ax


def _heat_map(ax: Axes, grid: pd.DataFrame, clear: Array, title: str, **colours: Any) -> None:
    """Draw a labelled table, with a dot on each entry whose interval leaves out zero."""
    image = ax.imshow(grid, aspect="auto", interpolation="nearest", **colours)
    ax.plot(*np.nonzero(clear)[::-1], "o", ms=3, color="black", mec="white", mew=0.4)
    ax.figure.colorbar(image, ax=ax, label=f"{title} (dot: interval excludes 0)", aspect=35)
    label_ticks(ax, "y", grid.index)
    label_ticks(ax, "x", grid.columns)


def _lines(table: Any, method: str, columns: list[str]) -> pd.DataFrame:
    if isinstance(table, Posterior):
        table = getattr(table, method)()
    if not isinstance(table, pd.DataFrame) or not set(columns) <= set(table.columns):
        raise TypeError(f"Pass a posterior, or the table that its {method}() gives.")
    if table.empty:
        raise ValueError("The table has no lines to plot.")
    return table
