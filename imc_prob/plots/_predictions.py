"""Plots of predictions against what was observed."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from imc_prob._data import Data
from imc_prob._results.fit import fit_of
from imc_prob._results.posterior import Posterior
from imc_prob._results.predict.prediction import encoded_values, randomised_pit, summarise, with_ids
from imc_prob._support.checks import check_choice, check_count, check_probability
from imc_prob._support.types import Array, Seed, Table
from imc_prob._tables.columns import Columns, show
from imc_prob.plots._axes import (
    Legend,
    add_legend,
    add_legend_above,
    axes_or_new,
    check_result,
    label_ticks,
    plain,
)

_GROUPS = ("warm", "cold row", "cold column", "both cold")
_BINS = 10
_MOST_NAMED = 50


def calibration(
    fit: Posterior | pd.DataFrame,
    observations: Table = None,
    *,
    kind: str = "coverage",
    row_features: Any = None,
    col_features: Any = None,
    random_seed: Seed = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot whether held-out values fall where they were predicted to, for warm and cold cells.

    Both kinds rest on the probability integral transform (PIT): the predictive probability of a
    smaller value, with ties broken at random for discrete likelihoods, and a censored value placed
    at random in its tail. Shading is the pointwise 95% range for calibrated, independent cells;
    cells of one cold row stray further.

    Parameters
    ----------
    fit : Posterior or DataFrame
        A fit, or one model's lines of the predictions from `cross_validate`.
    observations : DataFrame
        For a fit: cells and values that it has not seen.
    kind : {"coverage", "pit"}
        The coverage of central intervals against their probability, or the PIT's histogram.
    row_features, col_features, random_seed
        As for `Posterior.predict`.
    ax : matplotlib Axes, optional
    """
    check_choice("kind", kind, ["coverage", "pit"])
    if isinstance(fit, pd.DataFrame):
        if not {"model", "pit", "cold_row", "cold_col"} <= set(fit.columns):
            raise TypeError(
                "Pass a fit, or the predictions of cross_validate(return_predictions=True)."
            )
        if fit["model"].nunique() > 1:
            name = fit["model"].iloc[0]
            raise ValueError(f'Pass one model\'s lines, such as lines[lines["model"] == {name!r}].')
        lines = fit
    else:
        check_result(fit)
        if observations is None:
            raise TypeError("calibration needs held-out observations: see train_test_split.")
        records, predictor = fit_of(fit).records, fit_of(fit).predictor(random_seed)
        cells = records.cells(observations, row_features, col_features, with_values=True)
        rng = np.random.default_rng([2, predictor.seed])
        lines = with_ids(cells, {"pit": randomised_pit(predictor, cells, rng)})
    lines = lines[lines["pit"].notna()]
    if lines.empty:
        raise ValueError("There are no observed values to plot.")
    ax, entries = axes_or_new(ax, (5.5, 4.5)), []
    for group, pit in lines["pit"].groupby((lines["cold_row"] + 2 * lines["cold_col"]).to_numpy()):
        draw = _coverage_curve if kind == "coverage" else _pit_histogram
        entries.append(draw(ax, pit.to_numpy(), f"C{group}", _GROUPS[int(group)]))
    if kind == "coverage":
        ax.plot([0, 1], [0, 1], "k:", lw=1)
        ax.set(xlabel="probability of the interval", ylabel="share of values inside", ylim=(0, 1))
    else:
        ax.axhline(1, color="black", ls=":", lw=1)
        ax.set(xlabel="probability integral transform", ylabel="density")
        ax.set_ylim(0, 1.25 * ax.get_ylim()[1])
    ax.set_xlim(0, 1)
    add_legend(ax, entries, fontsize="small")
    return ax


def _coverage_curve(ax: Axes, pit: Array, colour: str, name: str) -> tuple[Any, str]:
    probs = np.arange(101) / 100
    covered = np.searchsorted(np.sort(np.abs(2 * pit - 1)), probs, side="right") / pit.size
    low, high = np.divide(stats.binom.interval(0.95, pit.size, probs), pit.size)
    ax.fill_between(probs, low, high, color=colour, alpha=0.12, lw=0)
    label = f"{name}: {covered[90]:.1%} of {pit.size:,} in 90% intervals"
    return ax.plot(probs, covered, color=colour)[0], label


def _pit_histogram(ax: Axes, pit: Array, colour: str, name: str) -> tuple[Any, str]:
    density, edges = np.histogram(np.clip(pit, 0, 1), _BINS, (0, 1), density=True)
    low, high = _BINS * np.divide(stats.binom.interval(0.95, pit.size, 1 / _BINS), pit.size)
    ax.axhspan(low, high, color=colour, alpha=0.12, lw=0)
    return ax.stairs(density, edges, baseline=None, color=colour, lw=1.6), f"{name} ({pit.size:,})"


def predictions(
    posterior: Posterior,
    cells: Table,
    *,
    prob: float = 0.9,
    max_cells: int = 200,
    row_features: Any = None,
    col_features: Any = None,
    random_seed: Seed = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot predictions in order of their mean, with intervals and any observed values.

    Parameters
    ----------
    posterior : Posterior
    cells : DataFrame
        As for `Posterior.predict`. If it has the value column, the values are shown too; a
        censored one as a triangle at its limit, pointing to where the true value lies.
    prob : float
        The probability of the intervals.
    max_cells : int
        Of more cells than this, an evenly spaced choice is shown. Up to 50 are named.
    row_features, col_features, random_seed
        As for `Posterior.predict`.
    ax : matplotlib Axes, optional
    """
    check_result(posterior)
    check_count("max_cells", max_cells)
    check_probability("prob", prob)
    records, predictor = fit_of(posterior).records, fit_of(posterior).predictor(random_seed)
    has_values = isinstance(cells, Data) or records.value_name in Columns(cells, "cells").names
    found = records.cells(cells, row_features, col_features, with_values=has_values)
    if not (total := len(found)):
        raise ValueError("There are no cells to plot.")
    few = found.take(np.linspace(0, total - 1, min(max_cells, total)).round().astype(int))
    if few.values is None:
        few = replace(few, values=np.full(len(few), np.nan))
    y, present = encoded_values(predictor, few)
    table = summarise(predictor, few, prob)
    order = np.argsort(table["mean"].to_numpy(), kind="stable")
    values = np.where(present, predictor.problem.likelihood.decode(y), np.nan)[order]
    table, sides = table.iloc[order], few.columns.get("censored", np.zeros(len(few)))[order]
    ax, places = axes_or_new(ax, (9.0, 4.5)), np.arange(len(table))
    cold = (table["cold_row"] | table["cold_col"]).to_numpy()
    entries: Legend = []
    width = min(4.0, max(0.8, 200 / len(table)))
    for chosen, colour, name in ((~cold, "C0", "warm"), (cold, "C1", "cold")):
        if chosen.any():
            at, part = places[chosen], table[chosen]
            outer = ax.vlines(at, part["lower"], part["upper"], colour, lw=width, alpha=0.3)
            inner = ax.vlines(at, part["mean_lower"], part["mean_upper"], colour, lw=width)
            entries += [(outer, f"new value, {name}"), (inner, f"expected value, {name}")]
    entries.append((ax.plot(places, table["mean"], "k_", ms=1.5 * width + 1)[0], "mean"))
    inside = (table["lower"] <= values) & (values <= table["upper"])
    inside, outside = inside & (sides == 0), ~inside & ~np.isnan(values) & (sides == 0)
    for chosen, style, name in (
        (inside, "k.", "observed"),
        (outside, "C3x", "observed, outside"),
        ((sides < 0) & ~np.isnan(values), "C2v", "at most"),
        ((sides > 0) & ~np.isnan(values), "C2^", "at least"),
    ):
        if chosen.any():
            entries.append((ax.plot(places[chosen], values[chosen], style, ms=4)[0], name))
    if len(table) <= _MOST_NAMED:
        ids = table.iloc[:, :2].itertuples(index=False)
        label_ticks(ax, "x", [", ".join(show(each).strip("'") for each in pair) for pair in ids])
    count = f"{len(table):,} of {total:,} cells" if total > len(table) else "cells"
    ax.set_xlabel(f"{count}, by predicted mean; {100 * prob:g}% intervals")
    ax.set_ylabel(plain(records.value_name))
    add_legend_above(ax, entries, ncols=4, fontsize="small")
    return ax
