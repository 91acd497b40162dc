"""A study's runs as means with standard errors, and the slopes through them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._support.checks import check_count
from imc_prob._support.display import table_summary
from imc_prob._theory.simulation import complete_setting

MEANS = ["error", "own_error", "draw_error", "coverage", "floor", "bound", "direct_bound"]
MEANS += ["zero_error", "divergence", "divergence_bound", "zero_divergence", "kappa", "sharp_bound"]
MEANS += ["point_divergence", "value_error", "concordance"]
SHARES = ["vacuous", "covered", "paper_covered", "direct_covered", "divergence_covered"]
SHARES += ["converged"]
TEXTS = ["reason", "divergence_reason", "failure"]
# Each difference is of one estimate for each method, so never of a posterior's draws.
_PAIRED = {name: name for name in ("error", "value_error", "concordance")}
_PAIRED["divergence"] = "point_divergence"
# For each bound: whether it covers a run, why, and what predicting zero scores.
BOUNDS = {
    "sharp_bound": ("divergence_covered", "divergence_reason", "zero_error"),
    "direct_bound": ("direct_covered", "reason", "zero_error"),
    "bound": ("paper_covered", "reason", "zero_error"),
    "divergence_bound": ("divergence_covered", "divergence_reason", "zero_divergence"),
}
# The columns that a setting may not be named after.
RESULTS = [*MEANS, *SHARES, *TEXTS, "method", "replicate", "seed", "seconds", "n_runs", "n_failed"]
# The settings that a derived column stands for, in order of preference.
_DERIVED = {"noise": ["likelihood"], "nonzeros": ["density", "rank", "n_features"]}
_PRINTED = ["n_runs", "error", "error_se", "floor", "sharp_bound", "bound"]
_PRINTED += ["point_divergence", "divergence", "divergence_bound"]
_KEY = (
    "~ a yardstick: its theorem does not cover every run.  ! vacuous: predicting zero does as well."
)


@dataclass(frozen=True, repr=False, eq=False)
class Study:
    """What `run_study` returns. Printed, it marks the bounds that are yardsticks or vacuous.

    Attributes
    ----------
    table : DataFrame
        One line for each setting and method. It has the settings that were given, ``method``,
        ``noise`` (the noise scale, if any), ``nonzeros`` (in the true P and Q together),
        ``n_failed`` and ``n_runs`` (the rest). Then come the means of `compare_to_bound`'s
        ``error``, ``own_error``, ``draw_error``, ``coverage``, ``floor``, ``bound``,
        ``direct_bound``, ``zero_error``, ``divergence``, ``divergence_bound``,
        ``zero_divergence``, ``kappa`` and ``sharp_bound``, each with its standard error
        (``error_se`` and so on). So have:

        - ``point_divergence``: that of the estimate or the posterior mean of x. A posterior's
          ``divergence``, which its bound limits, is that of a draw, and about twice as large;
        - ``value_error``: the mean squared error of the predicted mean, at 2,000 random cells;
        - ``concordance``: the share of pairs of those cells that are put in the true order;
        - ``error_diff``, ``divergence_diff``, ``value_error_diff``, ``concordance_diff``: the
          figure less the first method's, on the same data sets. The second is of
          ``point_divergence``.

        Last are the shares of runs that were ``vacuous``, ``covered`` (by either of the next two),
        ``paper_covered``, ``direct_covered``, ``divergence_covered`` and ``converged``. A figure
        is NaN unless every run gave it, so a failure leaves no means.
    runs : DataFrame
        One line for each run, with those figures, its ``replicate``, the ``seed`` that
        the simulator was given (the fit's is one more), the fit's ``seconds``, any ``failure``,
        and the ``reason`` and ``divergence_reason`` of `compare_to_bound`.
    """

    table: pd.DataFrame
    runs: pd.DataFrame

    def slopes(
        self, x: str = "n_observed", *, y: str = "error", last: int | None = None
    ) -> pd.DataFrame:
        """Fit the slope of ln y on ln x, for each method and each value of the other settings.

        Parameters
        ----------
        x, y : str
            Columns of `table`. x may be a setting, ``"nonzeros"`` or ``"noise"``.
        last : int, optional
            Use only this many of the largest x.

        Returns
        -------
        DataFrame
            With ``slope`` and ``slope_se``, its Monte Carlo standard error. Both are NaN if a run
            failed at any of the points.
        """
        lines = []
        for keys, points in curves(self.table, x, y, with_failed=True):
            slope, slope_se = fit_slope(points, x, y, last)
            lines.append(keys | {"slope": slope, "slope_se": slope_se})
        return pd.DataFrame(lines)

    def _shown(self) -> tuple[str, pd.DataFrame, list[str]]:
        settings = self.table.loc[:, :"method"].iloc[:, :-1]
        varied = [name for name in settings if settings[name].nunique(dropna=False) > 1]
        title = f"Study: {len(self.runs):,} runs, {self.table['n_failed'].sum():,} failed"
        table = self.table
        shown = table[[*varied, "method", *_PRINTED]].dropna(axis=1, how="all")
        bounds = [name for name in shown if name in BOUNDS]
        for name in bounds:
            covered, _, zero = BOUNDS[name]
            marks = np.where(table[covered] == 1, "", "~").astype(object)
            marks += np.where(table[name] >= table[zero], "!", "")
            shown[name] = (table[name].map("{:.3g}".format) + marks).where(table[name].notna())
        notes = [_KEY] if bounds else []
        for method, runs in self.runs.groupby("method", sort=False):
            for name in (each for each in ("divergence_bound", "bound") if each in bounds):
                covered, reason, _ = BOUNDS[name]
                meets = runs[covered] == 1
                commonest = runs[reason][~meets].mode()
                why = f"; the commonest reason is that {commonest[0]}" if len(commonest) else ""
                notes.append(f"{method}: {name} covers {meets.sum()} of {len(runs)} runs{why}.")
            if count := (runs["converged"] == 0).sum():
                notes.append(f"{method}: {count} of {len(runs)} runs did not converge.")
        return title, shown, notes

    def __repr__(self) -> str:
        return table_summary(*self._shown(), index=False, html=False)

    def _repr_html_(self) -> str:
        return table_summary(*self._shown(), index=False, html=True)


def summarise(runs: pd.DataFrame, labels: list[str], replicates: int) -> pd.DataFrame:
    """Reduce runs, in order of setting, method and replicate, to their means over the last."""
    lines = np.arange(len(runs)) // replicates
    groups = runs.groupby(lines)
    table = runs[labels].iloc[::replicates].reset_index(drop=True)
    if "nonzeros" not in labels:
        table["nonzeros"] = groups["nonzeros"].mean()
    table["n_failed"] = groups["failure"].count()
    table["n_runs"] = replicates - table["n_failed"]
    figures = {name: runs[name] for name in MEANS}
    with np.errstate(invalid="ignore"):  # a floor or a kappa may be infinite
        for name, source in _PAIRED.items():
            values = runs[source].to_numpy().reshape(-1, runs["method"].nunique(), replicates)
            figures[f"{name}_diff"] = pd.Series((values - values[:, :1]).ravel())
        for name, column in figures.items():
            each = column.groupby(lines)
            whole = each.count() == replicates  # the runs that are left may be the easy ones
            table[name], table[f"{name}_se"] = each.mean().where(whole), each.sem().where(whole)
    shares = groups[SHARES]
    return table.join(shares.mean().where(shares.count() == replicates))


def curves(
    table: pd.DataFrame, x: str, y: str, *, with_failed: bool = False
) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """Give what tells each curve of y against x from the rest, and its points in order of x."""
    for title, name in (("x", x), ("y", y)):
        if name not in table or table[name].dtype.kind not in "iuf":
            choices = ", ".join(n for n in table.select_dtypes("number") if not n.endswith("_se"))
            raise ValueError(f"{title} must be a numeric column ({choices}), not {name!r}.")
    if table[x].nunique() < 2:
        raise ValueError(f"x={x!r} does not vary in this study.")
    # The settings come first, and those of a simulator may have any name.
    own = [name for name in table.loc[:, :"method"] if name not in RESULTS]
    varied = [name for name in dict.fromkeys([*complete_setting({}), *own]) if name in table]
    varied = [name for name in varied if table[name].nunique(dropna=False) > 1]
    source = next((name for name in [x, *_DERIVED.get(x, [])] if name in varied), None)
    if source == "likelihood":
        table = table.assign(likelihood=table["likelihood"].str.partition("(")[0])
        source = None if table["likelihood"].nunique() > 1 else source
    keys = ["method", *(name for name in varied if name != source)]
    if not (usable := on_log_axes(table, x, y)).any():
        raise ValueError(
            f"No line of this study has a positive, finite {y!r}: its runs failed, or that "
            "figure does not apply to its methods."
        )
    if with_failed:
        usable |= table.get("n_failed", 0) > 0
    groups = table[usable].groupby(keys, sort=False, dropna=False)
    return [(dict(zip(keys, at, strict=True)), points.sort_values(x)) for at, points in groups]


def on_log_axes(table: pd.DataFrame, x: str, y: str) -> pd.Series:
    return (table[x] > 0) & (table[y] > 0) & np.isfinite(table[y])


def fit_slope(points: pd.DataFrame, x: str, y: str, last: int | None) -> tuple[float, float]:
    """Give the least-squares slope of ln y on ln x, and its Monte Carlo standard error."""
    if last is not None:
        check_count("last", last, 2)
        points = points.tail(last)
    if points[x].nunique() < 2:
        return np.nan, np.nan
    log_x = np.log(points[x].to_numpy(float))
    weights = (log_x - log_x.mean()) / np.sum((log_x - log_x.mean()) ** 2)
    relative_se = (points.get(f"{y}_se", np.nan) / points[y]).to_numpy()
    return float(weights @ np.log(points[y])), float(np.linalg.norm(weights * relative_se))
