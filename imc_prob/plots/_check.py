"""The plot of a model check."""

from typing import TYPE_CHECKING, Any

import numpy as np

from imc_prob._results.check.misfits import TWO_SIDED
from imc_prob._results.check.report import Check
from imc_prob.plots._axes import add_legend, axes_or_new
from imc_prob.plots._labels import label_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LINEAR_UP_TO = 5


def check(report: Check, *, ax: "Axes | None" = None) -> "Axes":
    """Plot each check's score against the range that passes.

    Parameters
    ----------
    report : Check
        From `Posterior.check`.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    if not isinstance(report, Check):
        raise TypeError(f"Pass the result of post.check(), not {type(report).__name__}.")
    table = report.table
    ax, lanes = axes_or_new(ax, (7.0, 1.4 + 0.3 * len(table))), np.arange(len(table))
    score, limit, ok = (table[name].to_numpy() for name in ("score", "limit", "ok"))
    left, right = 1.4 * min(score.min(), -_LINEAR_UP_TO), 1.4 * max(score.max(), _LINEAR_UP_TO)
    low = np.where(table.index.isin(TWO_SIDED), -limit, left)
    entries: list[tuple[Any, str]] = [
        (ax.barh(lanes, limit - low, left=low, height=0.7, color="0.9"), "range that passes")
    ]
    for chosen, style, text in ((ok, "oC0", "passed"), (~ok, "XC3", "failed")):
        if chosen.any():
            entries.append((ax.plot(score[chosen], lanes[chosen], style, ms=8)[0], text))
    ax.axvline(0, color="0.6", lw=1, zorder=1)
    ax.set_xscale("symlog", linthresh=_LINEAR_UP_TO, linscale=1.5)
    sizes = [3, *(10**power for power in range(1, 10))]
    ticks = [tick for tick in (*(-size for size in sizes), 0, *sizes) if left < tick < right]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    label_ticks(ax, "y", table.index)
    ax.set(xlim=(left, right), ylim=(len(table) - 0.5, -0.5))
    ax.set_xlabel("score: standard errors from the replicates")
    add_legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    return ax
