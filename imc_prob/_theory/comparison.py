"""Fits set beside the error bounds, the oracle floor and the error of predicting zero."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._model.grid import METHODS
from imc_prob._results.fit import Fit, fit_of
from imc_prob._results.point_estimate import PointEstimate
from imc_prob._results.posterior import Posterior
from imc_prob._support import arviz
from imc_prob._support.checks import check_probability
from imc_prob._support.display import table_summary
from imc_prob._support.seeds import as_entropy
from imc_prob._support.types import Seed
from imc_prob._theory import low_rank, premises, sharp
from imc_prob._theory.bound import error_bound
from imc_prob._theory.errors import Errors, MatrixDraws, measure_errors
from imc_prob._theory.truth import Truth, floor_of, true_factors

_COLUMNS = [
    *["kind", "error", "floor", "bound", "direct_bound", "zero_error"],
    *["vacuous", "direct_vacuous", "covered", "reason", "own_error", "coverage"],
    *["draw_error", "draw_lower", "draw_upper", "mcse", "ess", "rhat"],
    *["prob_above_bound", "prob_above_direct", "sketched"],
    *["divergence", "divergence_bound", "zero_divergence", "divergence_covered"],
    *["divergence_reason", "kappa", "kappa_reason", "sharp_bound"],
    *["paper_covered", "direct_covered"],
]
_ERRORS = ["error", "own_error", "floor", "sharp_bound", "direct_bound", "bound", "zero_error"]
_DIVERGENCES = ["divergence", "divergence_bound", "zero_divergence", "kappa"]
_OTHER_UNITS = "x under {} is not in the units of {}, so it has no error: name the latter"


@dataclass(frozen=True, repr=False, eq=False)
class BoundComparison:
    """What `compare_to_bound` returns. All errors are mean squares over all cells of X.

    Attributes
    ----------
    table : DataFrame
        One line for each fit, indexed by name; NaN where a figure does not apply.

        - ``kind``: "posterior" or "point".
        - ``error``: that of the posterior mean or the point estimate. NaN under another link than
          the truth's.
        - ``floor``, ``bound``, ``direct_bound``, ``zero_error``: the oracle floor, both methods of
          `error_bound`, and the error of predicting zero.
        - ``vacuous``, ``direct_vacuous``: whether each bound is no better than predicting zero.
        - ``covered``, ``paper_covered``, ``direct_covered``, ``reason``: whether the fit meets the
          premises of either theorem and of each, and why.
        - ``own_error``: the posterior's estimate of ``error``, its variance averaged over cells.
        - ``coverage``: the share of 1,000 random cells whose central interval holds the truth.
        - ``draw_error``, ``draw_lower``, ``draw_upper``, ``mcse``, ``ess``, ``rhat``: the mean,
          central interval and diagnostics of the error of each draw. Without a truth in its units,
          a draw's error is its distance from the posterior mean.
        - ``prob_above_bound``, ``prob_above_direct``: the share of those draws above each bound.
        - ``sketched``: whether ``error`` and ``own_error`` are random approximations, good to a few
          per cent. They are for posteriors with biases and over 1,024 rows or columns.
        - ``divergence``, ``zero_divergence``: the mean over the observations of -2 ln(Hellinger
          affinity) with the truth: of the estimate, or averaged over the posterior's draws, each
          with its own noise; and of predicting x = 0.
        - ``divergence_bound``: our bound on the mean of ``divergence`` over data sets, for cells in
          any pattern. A single data set may exceed it.
        - ``divergence_covered``, ``divergence_reason``: whether the fit meets that theorem's
          premises, and why. If not, it is a yardstick.
        - ``kappa``, ``kappa_reason``: the most that the error on all cells can be, as a multiple of
          that on the observed cells, and why it is infinite or missing. It needs no truth, but
          ``effects="none"``.
        - ``sharp_bound``: for known Gaussian noise, our bound on the mean of ``error``, under the
          premises of ``divergence_bound``.
    """

    table: pd.DataFrame
    _errors: dict[Hashable, Errors]

    @cached_property
    def idata(self) -> Any:
        """The posteriors' draws of their error, as the installed ArviZ takes them.

        The ``posterior`` group has ``spread``, each draw's mean squared distance from the
        posterior mean, and with a truth ``error``. Their dims are (chain, draw, fit); a fit
        with fewer chains or draws than another is padded with NaN.
        """
        import xarray as xr

        if not self._errors:
            raise ValueError("Only posteriors have draws, and these fits are point estimates.")
        parts = []
        for errors in self._errors.values():
            named = {"error": errors.of_draws, "spread": errors.spread}
            dims, sizes = ("chain", "draw"), errors.spread.shape
            variables = {name: (dims, each) for name, each in named.items() if each is not None}
            parts.append(xr.Dataset(variables, dict(zip(dims, map(np.arange, sizes), strict=True))))
        names = xr.DataArray([str(name) for name in self._errors], dims="fit", name="fit")
        joined = xr.concat(parts, dim=names, join="outer").transpose("chain", "draw", "fit")
        return arviz.native({"posterior": joined})

    def _shown(self, *, html: bool) -> Iterator[str]:
        table = self.table.rename_axis(None)
        for title, columns, note in (
            ("Mean squared error against the bounds", [*_ERRORS, "coverage"], _on_error),
            ("Divergence on the observed cells, against our bound", _DIVERGENCES, _on_divergence),
        ):
            if not (shown := table[columns].dropna(axis=1, how="all")).empty:
                notes = [f"{name}: {note(line)}" for name, line in table.iterrows()]
                yield table_summary(title, shown, notes, index=True, html=html)

    def __repr__(self) -> str:
        return "\n".join(self._shown(html=False))

    def _repr_html_(self) -> str:
        return "".join(self._shown(html=True))


def _on_error(line: pd.Series) -> str:
    verdict = "Covered" if line.covered else "Not covered"
    said = [f"{verdict} by bound or direct_bound: {line.reason}."]
    if line.vacuous:
        which = "Both are" if line.direct_vacuous else "The paper's bound is"
        said.append(f"{which} vacuous: no better than predicting zero.")
    if line.sketched:
        said.append("error and own_error are approximate, from a random sketch.")
    return " ".join(said)


def _on_divergence(line: pd.Series) -> str:
    said = [f"{'Covered' if line.divergence_covered else 'Not covered'}: {line.divergence_reason}."]
    if line.divergence_bound >= line.zero_divergence:
        said.append("It is vacuous: no better than predicting zero.")
    if line.kappa_reason:
        said.append(f"No finite kappa: {line.kappa_reason}.")
    return " ".join(said)


def errors_of(comparison: BoundComparison) -> dict[Hashable, Errors]:
    return comparison._errors  # noqa: SLF001  (this module's own class)


def compare_to_bound(
    fits: Posterior | PointEstimate | Mapping[Any, Posterior | PointEstimate],
    truth: Truth | None = None,
    *,
    prob: float = 0.9,
    random_seed: Seed = 0,
) -> BoundComparison:
    """Set the error of each fit beside the bounds, the floor and the error of predicting zero.

    Each bound limits a mean over data sets. For a fit that its theorem does not cover it is only a
    yardstick, and the result says so.

    Parameters
    ----------
    fits : Posterior, PointEstimate, or dict of them by name
        Of any likelihood, prior and effects.
    truth : Truth, optional
        ``simulate(...).truth``, or your own. Errors are then over all its cells, and a row with
        no observations is predicted as a cold one.
        If None, there is no bound, only ``kappa`` and the posterior's spread: see `certify`.
    prob : float
        The mass of the central intervals.
    random_seed : int or Generator, optional
        For the cells behind ``coverage``, cold rows' draws and any sketch.

    Returns
    -------
    BoundComparison
        With ``.table``, and the error of each draw in ``.idata``. See `plots.error_distribution`.
    """
    named = _by_name(fits)
    if not isinstance(truth, Truth | None):
        raise TypeError(f"truth must be simulate(...).truth or None, not {type(truth).__name__}.")
    check_probability("prob", prob)
    for fit in named.values():
        fit.require_converged()
    own_data = {
        name: truth is not None and premises.is_own_data(fit.records, truth)
        for name, fit in named.items()
    }
    seed, lines, errors = as_entropy(random_seed), [], {}
    kappas: sharp.Kappas = {}
    for name, fit in named.items():
        line, true = _yardsticks(fit, truth, own_data[name]), truth
        if truth is not None and premises.in_other_units(fit, truth):
            codes = fit.problem.likelihood.code, truth.likelihood.code
            true, line["reason"] = None, _OTHER_UNITS.format(*codes)
        factors = MatrixDraws(fit, true, seed=seed)
        line |= sharp.sharp_figures(fit, truth, kappas, seed)
        if not fit.is_point:
            rng = np.random.default_rng(seed)
            errors[name] = measure_errors(factors, true, prob=prob, rng=rng)
            line |= _posterior_figures(errors[name], line, prob)
        else:
            line |= {"kind": "point", "sketched": False}
            if true is not None:
                u, v = (each[:, 0] for each in next(factors.chunks()))
                line["error"] = low_rank.mean_square_difference((u, v), true_factors(true))
        lines.append(line)
    index = pd.Index(list(named), name="fit", tupleize_cols=False)
    return BoundComparison(pd.DataFrame(lines, index=index).reindex(columns=_COLUMNS), errors)


def _by_name(fits: Any) -> dict[Hashable, Fit]:
    if isinstance(fits, Posterior | PointEstimate):
        return {"posterior" if isinstance(fits, Posterior) else "estimate": fit_of(fits)}
    if not isinstance(fits, Mapping):
        raise TypeError(f"fits must be a fit or a dict of fits by name, not {type(fits).__name__}.")
    if not fits:
        raise ValueError("fits is empty.")
    for name, fit in fits.items():
        if not isinstance(fit, Posterior | PointEstimate):
            raise TypeError(f"fits[{name!r}] must come from fit or fit_map, not be {fit!r}.")
    return {name: fit_of(fit) for name, fit in fits.items()}


def _yardsticks(fit: Fit, truth: Truth | None, own_data: bool) -> dict[str, Any]:
    paper = direct = zero_error = floor = math.nan
    method = None
    try:
        if truth is None:
            raise ValueError("they need a truth; without one, use certify(fit, held_out)")
        floor = truth.floor if own_data else floor_of(truth, fit.records)
        given, zero_error = premises.from_truth(fit, truth, own_data), truth.zero_error
        if extra := premises.beyond_the_model(fit, allow_offsets=True):
            raise ValueError(extra)
        if fit.is_point and (other := premises.other_penalty(fit)):
            raise ValueError(other)
        if zero_error == 0:
            raise ValueError("X is zero everywhere, so it has no amplitudes.")
        bounds = {each: error_bound(**given, method=each) for each in METHODS}
    except ValueError as error:
        reason = f"no bound applies ({str(error).rstrip('.')})"
    else:
        paper, direct = bounds["paper"].mse, bounds["direct"].mse
        method, reason = premises.theorem_covers(fit, truth, own_data, bounds)
    return {
        "floor": floor,
        "bound": paper,
        "direct_bound": direct,
        "zero_error": zero_error,
        "vacuous": paper >= zero_error,
        "direct_vacuous": direct >= zero_error,
        "covered": method is not None,
        **{f"{each}_covered": each == method for each in METHODS},
        "reason": reason,
    }


def _posterior_figures(errors: Errors, line: dict[str, Any], prob: float) -> dict[str, Any]:
    draws = errors.draws
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2])

    def share_above(bound: float) -> float:
        return math.nan if math.isnan(bound + errors.of_mean) else float(np.mean(draws > bound))

    return {
        "kind": "posterior",
        "error": errors.of_mean,
        "own_error": errors.spread.mean(),
        "coverage": errors.coverage,
        "draw_error": draws.mean(),
        "draw_lower": lower,
        "draw_upper": upper,
        "mcse": float(arviz.mcse(draws)),
        "ess": float(arviz.ess(draws)),
        "rhat": float(arviz.rhat(draws)),
        "prob_above_bound": share_above(line["bound"]),
        "prob_above_direct": share_above(line["direct_bound"]),
        "sketched": errors.sketched,
    }
