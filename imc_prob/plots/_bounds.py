"""Plots of error against the bounds and the floor."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from imc_prob._studies import study_tables
from imc_prob._studies.study import Study
from imc_prob._support.types import Array
from imc_prob._theory.comparison import BoundComparison, errors_of
from imc_prob.plots._axes import add_legend, axes_or_new, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Column: label, colour and line style.
_YARDSTICKS = {
    "bound": ("paper's bound", "black", "--"),
    "direct_bound": ("direct bound", "0.45", "--"),
    "zero_error": ("predicting zero", "0.45", ":"),
    "floor": ("oracle floor", "black", "-"),
}
_AXIS_LABELS = {
    "n_observed": "observed cells, m",
    "nonzeros": "non-zeros in P and Q",
    "noise": "noise scale",
    "error": "mean squared error",
}
_MARKERS = "osD^vP*X"
_HALF_LANE = 0.45


def error_distribution(comparison: BoundComparison, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each fit's error beside the floor, both bounds and the error of predicting zero.

    Each fit has a lane. A posterior shows the distribution of its draws' errors, the error of
    its mean and its own estimate of that. The shaded part is worse than predicting zero, so a
    bound there is vacuous.

    Parameters
    ----------
    comparison : BoundComparison
        From `compare_to_bound`.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    if not isinstance(comparison, BoundComparison):
        raise TypeError(f"Pass the result of compare_to_bound, not {type(comparison).__name__}.")
    table = comparison.table
    ax = axes_or_new(ax, (8.0, 1.8 + 0.7 * len(table)))
    ax.set_xscale("log")
    entries: dict[str, Any] = {}
    for lane, (name, line) in enumerate(table.iterrows()):
        if name in errors_of(comparison):
            label = "each draw's distance from the mean" if line.plug_in else "error of each draw"
            entries[label] = _violin(ax, errors_of(comparison)[name].draws, lane)
        marks = [("error", "error of the estimate", "o", "C3")]
        marks.append(("own_error", "posterior's own estimate", "x", "C0"))
        for column, label, marker, colour in marks:
            if 0 < line[column] < np.inf:
                (entries[label],) = ax.plot(line[column], lane, marker, color=colour, zorder=3)
        for column, (label, colour, style) in _YARDSTICKS.items():
            if 0 < line[column] < np.inf:
                ends = [lane - 0.5, lane + 0.5]
                (entries[label],) = ax.plot([line[column]] * 2, ends, style, color=colour)
    right = ax.get_xlim()[1]
    for lane, zero in enumerate(table["zero_error"]):
        if zero > 0:
            ax.fill_betweenx([lane - 0.5, lane + 0.5], zero, right, color="0.93", lw=0, zorder=0)
    ax.set_xlim(right=right)
    ax.set_yticks(range(len(table)), [plain(name) for name in table.index])
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.set_xlabel("mean squared error" + " (bounds plugged in)" * bool(table["plug_in"].any()))
    pairs = [(artist, label) for label, artist in entries.items()]
    add_legend(ax, pairs, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax


def _violin(ax: "Axes", errors: Array, lane: int) -> Any:
    logs = np.log(np.maximum(errors.ravel(), max(errors.max() * 1e-12, 1e-300)))
    counts, edges = np.histogram(logs, bins=30, range=(logs.min() - 0.01, logs.max() + 0.01))
    height = _HALF_LANE * np.pad(counts, 1) / counts.max()
    places = np.exp(np.r_[edges[0], (edges[1:] + edges[:-1]) / 2, edges[-1]])
    return ax.fill_between(places, lane - height, lane + height, color="C0", alpha=0.45, lw=0)


def error_scaling(
    study: Study | pd.DataFrame,
    x: str = "n_observed",
    *,
    y: str = "error",
    last: int | None = None,
    bounds: bool = True,
    ax: "Axes | None" = None,
) -> "Axes":
    """Plot a study's mean error against m, sparsity or noise on log axes, with fitted slopes.

    Bars are one standard error. The floor and bounds are averaged over the methods.

    Parameters
    ----------
    study : Study or DataFrame
        From `run_study`, or some lines of its ``table``.
    x : str
        ``"n_observed"``, ``"nonzeros"``, ``"noise"`` or another numeric setting.
    y : str
        The column of means to plot.
    last : int, optional
        Fit the slopes to this many of the largest x, and not to all.
    bounds : bool
        Whether to show both bounds and the error of predicting zero, which may lie far above.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    table = study.table if isinstance(study, Study) else study
    if not isinstance(table, pd.DataFrame) or "n_runs" not in table:
        raise TypeError("Pass the result of run_study, or some lines of its table.")
    curves = study_tables.required_curves(table, x, y)
    ax = axes_or_new(ax)
    entries: list[tuple[Any, str]] = []
    for number, (keys, points) in enumerate(curves):
        style = f"C{number % 10}{_MARKERS[number % len(_MARKERS)]}-"
        bars = ax.errorbar(points[x], points[y], points.get(f"{y}_se"), fmt=style, ms=4, lw=1.2)
        entries.append((bars, _curve_label(keys, *study_tables.fit_slope(points, x, y, last))))
    shown = [] if y == "coverage" else list(_YARDSTICKS) if bounds else ["floor"]
    for column in shown:
        label, colour, style = _YARDSTICKS[column]
        lines = [
            ax.plot(points.groupby(x)[column].mean(), style, color=colour, lw=1)[0]
            for _, points in study_tables.curves(table.assign(method=""), x, column)
        ]
        entries += [(line, label) for line in lines[:1]]
    ax.set(xscale="log", yscale="log", xlabel=_AXIS_LABELS.get(x, x), ylabel=_AXIS_LABELS.get(y, y))
    if (ticks := table[x].dropna().unique()).size <= 8:
        ax.set_xticks(ticks, [f"{each:,.6g}" for each in ticks])
        ax.set_xticks([], minor=True)
    add_legend(ax, entries, fontsize="small")
    return ax


def _curve_label(keys: dict[str, Any], slope: float, slope_se: float) -> str:
    names = [str(value) if name == "method" else f"{name}={value}" for name, value in keys.items()]
    fitted = "" if np.isnan(slope) else f": slope {slope:.2f}"
    return ", ".join(names) + fitted + ("" if np.isnan(slope_se) else f" ± {slope_se:.2f}")
