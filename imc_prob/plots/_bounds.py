"""Plots of error against the bounds and the floor."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from imc_prob._studies import study_tables
from imc_prob._studies.study_tables import BOUNDS, Study
from imc_prob._support.checks import check_choice
from imc_prob._support.types import Array
from imc_prob._theory.comparison import BoundComparison, errors_of
from imc_prob.plots._axes import Legend, add_legend_above, add_legend_below, axes_or_new, plain

Curve = tuple[dict[str, Any], pd.DataFrame]  # what tells it from the others, and its points

# Column: label, colour and line style.
_YARDSTICKS = {
    "bound": ("paper's bound", "black", "--"),
    "direct_bound": ("direct bound", "0.55", "--"),
    "zero_error": ("predicting zero", "0.3", ":"),
    "sharp_bound": ("sharp bound", "C2", "-."),
    "floor": ("oracle floor", "black", "-"),
    "zero_divergence": ("predicting zero", "0.3", ":"),
    "divergence_bound": ("divergence bound", "C2", "-."),
}
_AS_YARDSTICK = {"bound": "C5", "direct_bound": "C6"}
_OF_ERROR = ["bound", "direct_bound", "zero_error", "sharp_bound", "floor"]
_BESIDE = {
    **dict.fromkeys(["error", "own_error", "draw_error"], _OF_ERROR),
    "divergence": ["zero_divergence", "divergence_bound"],
}
_MOST_CURVES = 4  # on one axis, and panels in a row
_FAR = 1000  # times the error of predicting zero
_OWN_BOUNDS = ("sharp_bound", "divergence_bound")  # each method has its own
_SHADE: dict[str, Any] = {"color": "0.94", "lw": 0, "zorder": 0}
_AXIS_LABELS = {
    "n_observed": "observed cells, m",
    "nonzeros": "non-zeros in P and Q",
    "noise": "noise scale",
    "error": "mean squared error",
    "divergence": "divergence on the observed cells",
}
_MARKERS = "osD^vP*X"
_HALF_LANE = 0.45


def error_distribution(
    comparison: BoundComparison, *, of: str = "error", ax: Axes | None = None
) -> Axes:
    """Plot each fit's error beside the floor, the bounds and the error of predicting zero.

    Each fit has a lane. A posterior shows the distribution of its draws' errors, the error of
    its mean and its own estimate of that. The shaded part is worse than predicting zero, so a
    bound there is vacuous. A bound limits the mean over data sets, and this is one data set.

    Parameters
    ----------
    comparison : BoundComparison
        From `compare_to_bound`.
    of : {"error", "divergence"}
        The mean squared error on all cells, or the divergence on the observed ones.
    ax : matplotlib Axes, optional
    """
    if not isinstance(comparison, BoundComparison):
        raise TypeError(f"Pass the result of compare_to_bound, not {type(comparison).__name__}.")
    check_choice("of", of, ["error", "divergence"])
    table, is_error = comparison.table, of == "error"
    if not is_error and table["divergence"].isna().all():
        raise ValueError(f"There is no divergence: {table['divergence_reason'].iloc[0]}.")
    ax = axes_or_new(ax, (8.0, 1.8 + 0.7 * len(table)))
    ax.set_xscale("log")
    entries: dict[str, Any] = {}
    marks = [(of, "error of the estimate" if is_error else "divergence", "o", "C3")]
    if is_error:
        marks.append(("own_error", "posterior's own estimate", "x", "C0"))
    for lane, (name, line) in enumerate(table.iterrows()):
        if is_error and (errors := errors_of(comparison).get(name)):
            has_truth = errors.of_draws is not None
            label = "error of each draw" if has_truth else "each draw's distance from the mean"
            entries[label] = _violin(ax, errors.draws, lane)
        for column, label, marker, colour in marks:
            if 0 < line[column] < np.inf:
                (entries[label],) = ax.plot(line[column], lane, marker, color=colour, zorder=3)
        for column in (each for each in _BESIDE[of] if 0 < line[each] < np.inf):
            label, colour, style = _YARDSTICKS[column]
            if column in BOUNDS and not line[BOUNDS[column][0]]:
                label, colour = f"{label} (a yardstick)", _AS_YARDSTICK.get(column, "C1")
            ends = [lane - 0.5, lane + 0.5]
            (entries[label],) = ax.plot([line[column]] * 2, ends, style, color=colour)
        if not np.isnan(line.kappa):
            ax.text(1.01, lane, f"kappa {line.kappa:.3g}", transform=ax.get_yaxis_transform())
    right = ax.get_xlim()[1]
    for lane, zero in enumerate(table[f"zero_{of}"]):
        if zero > 0:
            ax.fill_betweenx([lane - 0.5, lane + 0.5], zero, right, **_SHADE)
    ax.set_yticks(range(len(table)), [plain(name) for name in table.index])
    ax.set(xlim=(None, right), ylim=(len(table) - 0.5, -0.5), xlabel=_AXIS_LABELS[of])
    add_legend_above(ax, [(artist, label) for label, artist in entries.items()])
    return ax


def _violin(ax: Axes, errors: Array, lane: int) -> Any:
    logs = np.log(np.maximum(errors.ravel(), max(errors.max() * 1e-12, 1e-300)))
    counts, edges = np.histogram(logs, bins=30, range=(logs.min() - 0.01, logs.max() + 0.01))
    height = _HALF_LANE * np.pad(counts, 1) / counts.max()
    places = np.exp(np.r_[edges[0], (edges[1:] + edges[:-1]) / 2, edges[-1]])
    return ax.fill_between(places, lane - height, lane + height, color="C0", alpha=0.45, lw=0)


def error_scaling(
    study: Study | pd.DataFrame,
    x: str = "n_observed",
    *,
    y: str | Sequence[str] = "error",
    last: int | None = None,
    bounds: bool = True,
    ax: Axes | None = None,
) -> Any:
    """Plot a study's mean error against m, sparsity or noise on log axes, with fitted slopes.

    Bars are one standard error. Each method has its own sharp bound, in its colour; the floor
    and the other bounds are averaged over the methods. The shaded part is worse than predicting
    zero. The legend says whether each bound covers the runs, and whether it is vacuous. With more
    than four curves and no ``ax``, each value of the other settings gets a panel.

    Parameters
    ----------
    study : Study or DataFrame
        From `run_study`, or some lines of its ``table``.
    x : str
        ``"n_observed"``, ``"nonzeros"``, ``"noise"`` or another numeric setting.
    y : str or list of str
        The column of means to plot, such as ``"error"`` or ``"divergence"``. Several get panels.
    last : int, optional
        Fit the slopes to this many of the largest x, and not to all.
    bounds : bool
        Whether to show the bounds and the error of predicting zero, which may lie far above.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes, or an array of them if there are panels
    """
    table = study.table if isinstance(study, Study) else study
    if not isinstance(table, pd.DataFrame) or "n_runs" not in table:
        raise TypeError("Pass the result of run_study, or some lines of its table.")
    figures = [y] if isinstance(y, str) else list(y)
    curves = {name: study_tables.curves(table, x, name) for name in figures}
    if isinstance(y, str) and (ax is not None or len(curves[y]) <= _MOST_CURVES):
        return _panel(axes_or_new(ax), curves[y], x, y, last, bounds)
    if ax is not None:
        raise ValueError("Several figures in y need a panel each, so leave out ax.")
    panels: dict[tuple[str, str], list[Curve]] = {}
    for name in figures:
        for keys, points in curves[name]:
            title = _names({key: value for key, value in keys.items() if key != "method"})
            panels.setdefault((name, title), []).append(({"method": keys["method"]}, points))
    width = min(len({title for _, title in panels}), _MOST_CURVES)
    height = -(-len(panels) // width)
    figure = plt.figure(figsize=(4.4 * width, 5.6 * height), layout="constrained")
    for place, ((name, title), some) in enumerate(panels.items(), 1):
        axes = _panel(figure.add_subplot(height, width, place), some, x, name, last, bounds)
        axes.set_title(plain(title), fontsize="medium")
    return figure.axes[0] if len(panels) == 1 else np.array(figure.axes)


def _panel(ax: Axes, curves: list[Curve], x: str, y: str, last: int | None, bounds: bool) -> Axes:
    settings = [_names(keys | {"method": ""}) for keys, _ in curves]
    table = pd.concat([points for _, points in curves], keys=settings)
    entries: Legend = []
    shown = [each for each in _BESIDE.get(y, []) if each in table and (bounds or each == "floor")]
    for number, (keys, points) in enumerate(curves):
        colour, marker = f"C{number % 10}", _MARKERS[number % len(_MARKERS)]
        errors = points.get(f"{y}_se")
        bars = ax.errorbar(points[x], points[y], errors, fmt=f"{colour}{marker}-", ms=4, lw=1.2)
        of_draws = y == "divergence" and "draw_error" in points and points["draw_error"].any()
        slope, slope_se = study_tables.fit_slope(points, x, y, last)
        label = _names(keys) + (", a draw" if of_draws else "")
        label += "" if np.isnan(slope) else f": slope {slope:.2f}"
        entries.append((bars, label + ("" if np.isnan(slope_se) else f" ± {slope_se:.2f}")))
        for column in (each for each in shown if each in _OWN_BOUNDS):
            # Those are bounds on these two columns, and on no other.
            if y in ("error", "divergence") and np.isfinite(points[column]).any():
                label, _, style = _YARDSTICKS[column]
                (line,) = ax.plot(points[x], points[column], style, color=colour)
                entries.append((line, f"its {label}{_standing(points, column)}"))
    for column in (each for each in shown if each not in _OWN_BOUNDS):
        if (lines := table[study_tables.on_log_axes(table, x, column)]).empty:
            continue
        label, colour, style = _YARDSTICKS[column]
        label += _standing(lines, column) if column in BOUNDS else ""
        if column in BOUNDS and (lines[column] > _FAR * lines[BOUNDS[column][2]]).all():
            (line,) = ax.plot([], [], " ")  # it would flatten every other line
            entries.append((line, f"{label}: off scale, from {lines[column].min():.1g}"))
            continue
        for _, points in table.groupby(level=0):  # averaged over the methods
            (line,) = ax.plot(points.groupby(x)[column].mean(), style, color=colour, lw=1)
        entries.append((line, label))
    ax.loglog()
    ax.set(xlabel=plain(_AXIS_LABELS.get(x, x)), ylabel=_AXIS_LABELS.get(y, y))
    if (ticks := table[x].dropna().unique()).size <= 8:
        ax.set_xticks(ticks, [f"{each:,.6g}" for each in ticks])
        ax.set_xticks([], minor=True)
    for column in (each for each in shown if each.startswith("zero_")):
        zero, top = table.groupby(x)[column].max(), ax.get_ylim()[1]
        ax.fill_between(zero.index, zero, top, **_SHADE)
        ax.set_ylim(top=top)
    add_legend_below(ax, entries)
    return ax


def _standing(lines: pd.DataFrame, bound: str) -> str:
    """Say which methods a bound covers in some lines of a study's table, and if it is vacuous."""
    covered, _, zero = BOUNDS[bound]
    whole = (lines[covered] == 1).groupby(lines["method"], sort=False).all()
    said = ["covers all runs" if whole.all() else "a yardstick"]
    if whole.any() and not whole.all():
        said = [f"covers only {', '.join(whole.index[whole])}"]
    if (vacuous := lines[bound] >= lines[zero]).any():
        said.append("vacuous" if vacuous.all() else "partly vacuous")
    return f" ({', '.join(said)})"


def _names(keys: dict[str, Any]) -> str:
    return ", ".join(
        str(value) if name == "method" else f"{name}={value}" for name, value in keys.items()
    )
