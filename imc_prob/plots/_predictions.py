"""Plots of predictions against what was observed."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from imc_prob._data import Data, Records
from imc_prob._results.fit import fit_of
from imc_prob._results.posterior import Posterior
from imc_prob._results.predict.prediction import encoded_values, summarise
from imc_prob._results.predict.scores import randomised_pit
from imc_prob._support.checks import check_choice, check_count, check_probability
from imc_prob._support.types import Array, Seed, Table
from imc_prob._tables.columns import Columns, show
from imc_prob.plots._axes import add_legend, axes_or_new, plain
from imc_prob.plots._labels import check_posterior, label_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GROUPS = ("warm", "cold row", "cold column", "both cold")
_BINS = 10
_MOST_NAMED = 50
_SIDE = "side of censoring"


def calibration(
    fit: Posterior | pd.DataFrame,
    observations: Table = None,
    *,
    kind: str = "coverage",
    row_features: Any = None,
    col_features: Any = None,
    random_seed: Seed = None,
    ax: "Axes | None" = None,
) -> "Axes":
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

    Returns
    -------
    matplotlib Axes
    """
    check_choice("kind", kind, ["coverage", "pit"])
    if isinstance(fit, pd.DataFrame):
        lines = _one_model(fit)
    else:
        lines = _pit_table(fit, observations, row_features, col_features, random_seed)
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


def _one_model(lines: pd.DataFrame) -> pd.DataFrame:
    if not {"model", "pit", "cold_row", "cold_col"} <= set(lines.columns):
        raise TypeError(
            "Pass a fit, or the predictions of cross_validate(return_predictions=True)."
        )
    if lines["model"].nunique() > 1:
        name = lines["model"].iloc[0]
        raise ValueError(f'Pass one model\'s lines, such as lines[lines["model"] == {name!r}].')
    return lines


def _pit_table(fit: Posterior, observations: Table, rows: Any, cols: Any, seed: Seed) -> Any:
    check_posterior(fit)
    if observations is None:
        raise TypeError("calibration needs held-out observations: see train_test_split.")
    cells, predictor = (
        fit_of(fit).records.cells(observations, rows, cols, with_values=True),
        fit_of(fit).predictor(seed),
    )
    cold_row, cold_col = (side.position[side.index] < 0 for side in (cells.rows, cells.cols))
    pit = randomised_pit(predictor, cells, np.random.default_rng([2, predictor.seed]))
    return pd.DataFrame({"pit": pit, "cold_row": cold_row, "cold_col": cold_col})


def _chance_range(size: int, share: Any) -> list[Array]:
    from scipy import stats

    return [each / size for each in stats.binom.interval(0.95, size, share)]


def _coverage_curve(ax: "Axes", pit: Array, colour: str, name: str) -> tuple[Any, str]:
    probs = np.arange(101) / 100
    covered = np.searchsorted(np.sort(np.abs(2 * pit - 1)), probs, side="right") / pit.size
    low, high = _chance_range(pit.size, probs)
    ax.fill_between(probs, low, high, color=colour, alpha=0.12, lw=0)
    label = f"{name}: {covered[90]:.1%} of {pit.size:,} in 90% intervals"
    return ax.plot(probs, covered, color=colour)[0], label


def _pit_histogram(ax: "Axes", pit: Array, colour: str, name: str) -> tuple[Any, str]:
    density, edges = np.histogram(np.clip(pit, 0, 1), _BINS, (0, 1), density=True)
    low, high = (_BINS * float(each) for each in _chance_range(pit.size, 1 / _BINS))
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
    ax: "Axes | None" = None,
) -> "Axes":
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

    Returns
    -------
    matplotlib Axes
    """
    check_posterior(posterior)
    check_count("max_cells", max_cells)
    table, values, total = _shown_predictions(
        posterior, cells, prob, max_cells, (row_features, col_features), random_seed
    )
    ax, places = axes_or_new(ax, (9.0, 4.5)), np.arange(len(table))
    cold = (table["cold_row"] | table["cold_col"]).to_numpy()
    entries: list[tuple[Any, str]] = []
    width = min(4.0, max(0.8, 200 / len(table)))
    for chosen, colour, name in ((~cold, "C0", "warm"), (cold, "C1", "cold")):
        if chosen.any():
            at, part = places[chosen], table[chosen]
            outer = ax.vlines(at, part["lower"], part["upper"], colour, lw=width, alpha=0.3)
            inner = ax.vlines(at, part["mean_lower"], part["mean_upper"], colour, lw=width)
            entries += [(outer, f"new value, {name}"), (inner, f"expected value, {name}")]
    entries.append((ax.plot(places, table["mean"], "k_", ms=1.5 * width + 1)[0], "mean"))
    inside = (table["lower"] <= values) & (values <= table["upper"])
    sides = table[_SIDE].to_numpy()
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
    ax.set_ylabel(plain(fit_of(posterior).records.value_name))
    options = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
    add_legend(ax, entries, ncols=4, fontsize="small", **options)
    return ax


def _shown_predictions(
    posterior: Posterior,
    cells: Table,
    prob: float,
    most: int,
    features: tuple[Any, Any],
    seed: Seed,
) -> tuple[pd.DataFrame, Array, int]:
    """Give the chosen cells' predictions and values in order of the mean, and the number given."""
    records, predictor = fit_of(posterior).records, fit_of(posterior).predictor(seed)
    check_probability("prob", prob)
    found = records.cells(cells, *features, with_values=_has_values(records, cells))
    if not len(found):
        raise ValueError("There are no cells to plot.")
    chosen = np.linspace(0, len(found) - 1, min(most, len(found))).round().astype(int)
    few = found.take(chosen)
    few = few if few.values is not None else replace(few, values=np.full(chosen.size, np.nan))
    y, present = encoded_values(predictor, few)
    values = np.where(present, predictor.problem.likelihood.decode(y), np.nan)
    table = summarise(predictor, few, prob).assign(**{_SIDE: few.columns.get("censored", 0)})
    order = np.argsort(table["mean"].to_numpy(), kind="stable")
    return table.iloc[order], values[order], len(found)


def _has_values(records: Records, cells: Table) -> bool:
    return isinstance(cells, Data) or records.value_name in Columns(cells, "cells").names
