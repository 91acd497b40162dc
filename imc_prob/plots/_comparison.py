"""The plot of a model comparison."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from imc_prob._support.checks import check_choice
from imc_prob.plots._axes import add_legend, axes_or_new
from imc_prob.plots._labels import label_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HIGHER_IS_BETTER = ("elpd", "log_predictive", "auc", "concordance")
_LOWER_IS_BETTER = ("rmse", "mae", "crps", "log_loss")


def comparison(
    table: pd.DataFrame, score: str | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Plot each model's score with one standard error, and that of its difference from the first.

    The difference is the one to judge by: all models score the same cells, so its error is smaller.

    Parameters
    ----------
    table : DataFrame
        From `compare` or `cross_validate`.
    score : str, optional
        A column with a standard error. By default the one that ranks the table.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    if not isinstance(table, pd.DataFrame) or not {"dse", "rmse_se"} & set(table.columns):
        raise TypeError("Pass the table from compare or cross_validate.")
    table = table.rename(columns={"se": "elpd_se", "dse": "elpd_diff_se"})
    scores = [name for name in table.columns if f"{name}_se" in table]
    score = table.attrs.get("ranked_by", scores[0]) if score is None else score
    check_choice("score", score, scores)
    ax, lanes = axes_or_new(ax, (7.0, 1.6 + 0.45 * len(table))), np.arange(len(table))
    values = table[score].to_numpy()
    bars = ax.errorbar(values, lanes, xerr=table[f"{score}_se"], fmt="o", color="C0")
    entries: list[tuple[Any, str]] = [(bars, "score ± 1 s.e.")]
    for lane in np.flatnonzero(np.isnan(values)).tolist():
        ax.text(
            0.5,
            lane,
            "no such score",
            c="0.4",
            ha="center",
            va="center",
            transform=ax.get_yaxis_transform(),
        )
    first = int(np.argmax(~np.isnan(values)))  # the line that differences are taken from
    ax.axvline(values[first], color="0.6", ls="--", lw=1, zorder=0)
    if f"{score}_diff_se" in table and len(table) > 1:
        errors = table[f"{score}_diff_se"].iloc[first + 1 :]
        bars = ax.errorbar(
            values[first + 1 :], lanes[first + 1 :] - 0.25, xerr=errors, fmt="^", color="0.4", ms=4
        )
        entries.append((bars, "± 1 s.e. of the difference"))
    if "warning" in table and (doubtful := table["warning"].to_numpy()).any():
        rings = ax.plot(values[doubtful], lanes[doubtful], "o", ms=12, mfc="none", color="C3")
        entries.append((rings[0], "high Pareto k"))
    label_ticks(ax, "y", table.index)
    hint = " (higher is better)" * (score in _HIGHER_IS_BETTER)
    hint += " (lower is better)" * (score in _LOWER_IS_BETTER)
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel=score + hint)
    add_legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax
