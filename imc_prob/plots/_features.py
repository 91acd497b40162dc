"""Plots of what the features do."""

from typing import TYPE_CHECKING, Any

import numpy as np

from imc_prob._results.fit import fit_of
from imc_prob._results.posterior import Posterior
from imc_prob._support.checks import check_choice, check_count
from imc_prob.plots._axes import add_legend, axes_or_new
from imc_prob.plots._labels import check_posterior, label_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_INCH_PER_LABEL = 0.16


def interactions(
    posterior: Posterior,
    *,
    value: str = "standardised",
    top: int = 50,
    row_names: Any = None,
    col_names: Any = None,
    ax: "Axes | None" = None,
) -> "Axes":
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

    Returns
    -------
    matplotlib Axes
    """
    check_posterior(posterior)
    check_choice("value", value, ["standardised", "mean", "inclusion"])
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
    image = ax.imshow(grid, aspect="auto", interpolation="nearest", **colours)
    clear = ((table["lower"] > 0) | (table["upper"] < 0)).to_numpy().reshape(grid.shape)
    ax.plot(*np.nonzero(clear)[::-1], "o", ms=3, color="black", mec="white", mew=0.4)
    title = {"standardised": "standardised effect", "mean": "mean of P Q"}
    label = title.get(value, "probability of interacting") + " (dot: interval excludes 0)"
    ax.figure.colorbar(image, ax=ax, label=label, aspect=35)
    label_ticks(ax, "y", rows)
    label_ticks(ax, "x", cols)
    ax.set(xlabel="column feature", ylabel="row feature")
    return ax


def inclusion(
    posterior: Posterior, *, side: str | None = None, top: int = 50, ax: "Axes | None" = None
) -> "Axes":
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

    Returns
    -------
    matplotlib Axes
    """
    check_posterior(posterior)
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
    entries: list[tuple[Any, str]] = []
    for name, label, colour in (("row", "row feature", "C0"), ("col", "column feature", "C1")):
        if (places := np.flatnonzero(shown["side"] == name)).size:
            entries.append((ax.barh(places, shown[column].iloc[places], color=colour), label))
    if column == "inclusion":
        (marks,) = ax.plot(shown["prior_inclusion"], np.arange(len(shown)), "|", color="black")
        entries.append((marks, "prior"))
    label_ticks(ax, "y", shown["feature"])
    note = f" (top {top} of {len(table):,})" * (len(table) > top)
    ax.set(ylim=(len(shown) - 0.4, -0.6), xlim=(0, 1 if column == "inclusion" else None))
    ax.set_xlabel(("inclusion probability" if column == "inclusion" else "importance") + note)
    add_legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax
