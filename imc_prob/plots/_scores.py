"""Plots of scores: those of a model check, of a comparison, and of a learning curve."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from imc_prob._results.check.misfits import TWO_SIDED
from imc_prob._results.check.report import Check
from imc_prob._support.checks import check_choice
from imc_prob.plots._axes import Legend, add_legend_above, axes_or_new, check_result, label_ticks

_HINTS = dict.fromkeys(["elpd", "log_predictive", "auc", "concordance"], " (higher is better)")
_HINTS |= dict.fromkeys(["rmse", "mae", "crps", "log_loss"], " (lower is better)")
_LINEAR_UP_TO = 5


def check(report: Check, *, ax: Axes | None = None) -> Axes:
    """Plot each check's score against the range that chance explains.

    Parameters
    ----------
    report : Check
        From `Posterior.check`.
    ax : matplotlib Axes, optional
    """
    check_result(report, Check, "post.check()")
    table = report.table
    ax, lanes = axes_or_new(ax, (7.0, 1.4 + 0.3 * len(table))), np.arange(len(table))
    score, limit, ok, minor = (table[name].to_numpy() for name in ("score", "limit", "ok", "minor"))
    left, right = 1.4 * min(score.min(), -_LINEAR_UP_TO), 1.4 * max(score.max(), _LINEAR_UP_TO)
    low = np.where(table.index.isin(TWO_SIDED), -limit, left)
    bars = ax.barh(lanes, limit - low, left=low, height=0.7, color="0.9")
    entries: Legend = [(bars, "range of chance")]
    for chosen, style, text in (
        (ok & ~minor, "oC0", "passed"),
        (minor, "sC1", "minor"),
        (~ok, "XC3", "failed"),
    ):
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
    add_legend_above(ax, entries)
    return ax


def comparison(table: pd.DataFrame, score: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot each model's score with one standard error, and that of its difference from the first.

    The difference is the one to judge by: all models score the same cells, so its error is smaller.

    Parameters
    ----------
    table : DataFrame
        From `compare` or `cross_validate`.
    score : str, optional
        A column with a standard error. By default the one that ranks the table.
    ax : matplotlib Axes, optional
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
    entries: Legend = [(bars, "score ± 1 s.e.")]
    for lane in np.flatnonzero(np.isnan(values)).tolist():
        across = ax.get_yaxis_transform()
        ax.text(0.5, lane, "no such score", c="0.4", ha="center", va="center", transform=across)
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
    ax.set(ylim=(len(table) - 0.5, -0.5), xlabel=score + _HINTS.get(score, ""))
    add_legend_above(ax, entries)
    return ax


def learning_curve(curve: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """Plot the error to expect against the number of observations, on logarithmic axes.

    Parameters
    ----------
    curve : DataFrame
        From `Posterior.learning_curve`.
    ax : matplotlib Axes, optional
    """
    if not isinstance(curve, pd.DataFrame) or "fitted" not in curve.attrs:
        raise TypeError("Pass the table from post.learning_curve(sizes).")
    ax, (size, now) = axes_or_new(ax), curve.attrs["fitted"]
    later = curve[curve.index > size].sort_index()
    sizes, errors = np.r_[size, later.index], np.r_[now, later["own_error"]]
    bars = ax.errorbar(sizes, errors, np.r_[0, later["own_error_se"]], fmt="o-", color="C0")
    entries: Legend = [
        (ax.plot(size, now, "s", color="C1", ms=8, zorder=3)[0], "this fit"),
        (bars, "forecast ± 1 s.e."),
        (ax.plot(sizes, now * size / sizes, "--", color="0.6", lw=1)[0], "1 / observations"),
    ]
    if (later["pessimistic"] > later["own_error"]).any():
        (line,) = ax.plot(sizes, np.r_[now, later["pessimistic"]], "^:", color="C3")
        entries.append((line, "if own effects are hidden"))
    ax.set(xscale="log", yscale="log", xlabel="observations in all")
    ax.set_ylabel("own error: mean posterior variance of x")
    ax.set_xticks(sizes, [f"{each:,}" for each in sizes])
    ax.set_xticks([], minor=True)
    ax.yaxis.set_major_formatter("{x:g}")
    if max(errors.max(), later["pessimistic"].max()) < 10 * errors.min():  # few powers of 10 show
        ax.yaxis.set_minor_formatter("{x:g}")
    add_legend_above(ax, entries, ncols=2)
    return ax
