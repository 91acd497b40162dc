"""Rank fits of the same observations by approximate leave-one-out cross-validation."""

import warnings
from collections.abc import Mapping
from itertools import permutations
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import optimize

from imc_prob._results.check.loo import FEWEST_DRAWS, good_k
from imc_prob._results.fit import Fit, fit_of
from imc_prob._results.point_estimate import PointEstimate
from imc_prob._results.posterior import Posterior
from imc_prob._results.predict.prediction import log_mean_exp
from imc_prob._studies.refits import held_out_densities
from imc_prob._support.types import Array

_REFITTED = WeakKeyDictionary[Fit, Array]()  # the densities of each fit's lines with a high k


class Pointwise(NamedTuple):
    """A model's leave-one-out figures, in the order in which all models have the same lines."""

    elpd: Array
    fitted: Array  # the log density under the whole posterior
    high: Array  # marks of too high a Pareto k
    masses: float  # the share of the values that have a mass, and not a density
    mended: bool = False  # whether refits gave the elpd at those marks


def compare(fits: Mapping[str, Any], *, progressbar: bool = True) -> pd.DataFrame:
    """Rank posteriors by PSIS-LOO, an approximation of leave-one-out cross-validation.

    Observations whose Pareto k is too high for it are scored by refits that leave them out, in up
    to 10 folds and usually 4. That is an approximation too, which errs on the low side.

    It scores new observations of rows and columns that have others. For cold start, and for point
    estimates, use `cross_validate`. `plots.comparison` draws the table of either.

    Parameters
    ----------
    fits : dict of Posterior by name
        Fits of the same observations, in any order of lines. Features, offsets and precisions may
        differ, but not the censoring or the trials.
        Beside them may stand another model's ``InferenceData`` or ``DataTree``, with one variable
        in ``log_likelihood`` and ``observed_data``, in the order of `Data.to_frame`.
    progressbar : bool
        Show the progress of any refits.

    Returns
    -------
    pandas.DataFrame
        Indexed by name, best first, with these columns under every version of ArviZ:

        - ``rank``: 0 for the best;
        - ``elpd``, ``se``: ``sum_i ln p(y_i | the other y)``, and its standard error;
        - ``p``: the effective number of parameters;
        - ``elpd_diff``, ``dse``: ``elpd`` less the best (so at most 0), and its standard error;
        - ``weight``: the fit's share in the mixture with the best elpd (stacking);
        - ``n_high_k``: the number of observations whose Pareto k is too high;
        - ``warning``: whether those were not refitted, as in a model that was sampled elsewhere.

    Raises
    ------
    ValueError
        If a density meets a mass function, or a rank rests on a high k that no refit can mend.
    """
    _check_fits(fits)
    own = {name: fit_of(each) for name, each in fits.items() if isinstance(each, Posterior)}
    orders = _common_orders(own)
    scores = {name: _scores(name, each, own, orders) for name, each in fits.items()}
    _check_one_measure(scores)
    for name, fit in own.items():
        if fit.source != "pymc" and scores[name].high.any():
            scores[name] = _mended(name, fit, scores[name], orders[name], progressbar)
    _check_supported(scores)

    elpd = np.array([each.elpd for each in scores.values()])
    differences, root_size = elpd - elpd[elpd.sum(axis=1).argmax()], np.sqrt(elpd.shape[1])
    columns = {
        "elpd": elpd.sum(axis=1),
        "se": root_size * elpd.std(axis=1),
        "p": [np.sum(each.fitted - each.elpd) for each in scores.values()],
        "elpd_diff": differences.sum(axis=1),
        "dse": root_size * differences.std(axis=1),
        "weight": stacking_weights(elpd),
        "n_high_k": [each.high.sum() for each in scores.values()],
        "warning": [each.high.any() and not each.mended for each in scores.values()],
    }
    table = pd.DataFrame(columns, index=pd.Index(list(scores), name="model"))
    table = table.sort_values("elpd", ascending=False, kind="stable")
    table.insert(0, "rank", np.arange(len(table)))
    return table


def _check_one_measure(fits: Mapping[str, Pointwise]) -> None:
    density, mass = (pick(fits, key=lambda name: fits[name].masses) for pick in (min, max))
    if fits[density].masses < fits[mass].masses:
        where = "" if fits[mass].masses - fits[density].masses == 1 else " for some values"
        raise ValueError(
            f"{density!r} gives a density and {mass!r} a mass function{where}, so their log "
            "scores are not comparable: a density depends on the values' unit. Use cross_validate, "
            "which ranks them by the CRPS. (A model from elsewhere counts as a mass function if "
            "its observed_data are stored as integers.)"
        )


def _mended(name: str, fit: Fit, scores: Pointwise, order: Array, progressbar: bool) -> Pointwise:
    if fit not in _REFITTED:
        title = f"Refitting {name!r}" if progressbar else None
        try:
            _REFITTED[fit] = held_out_densities(fit, order[scores.high], title)
        except ValueError as error:
            raise _unreliable(name, scores, f"a refit without them failed ({error})") from error
    if not np.isfinite(_REFITTED[fit]).all():
        raise _unreliable(name, scores, "a refit without them finds some of them impossible")
    elpd = scores.elpd.copy()
    elpd[scores.high] = _REFITTED[fit]
    return scores._replace(elpd=elpd, mended=True)


def _check_supported(fits: Mapping[str, Pointwise]) -> None:
    """Refuse unmended high k, unless their likely error is small beside every difference."""
    for name, other in permutations(fits, 2):
        fit, gaps = fits[name], fits[name].elpd - fits[other].elpd
        error = 0 if fit.mended else np.sum(1 + (fit.fitted - fit.elpd)[fit.high])
        if error > max(abs(gaps.sum()) / 2, np.sqrt(gaps.size) * gaps.std()):
            why = f"its rank against {other!r} rests on them. Draws made elsewhere have no refit"
            raise _unreliable(name, fit, why)


def _unreliable(name: str, fit: Pointwise, why: str) -> ValueError:
    return ValueError(
        f"{name!r} has too high a Pareto k for {fit.high.sum():,} of {fit.high.size:,} "
        f"observations, where PSIS-LOO is too hopeful, and {why}. Use cross_validate."
    )


def stacking_weights(elpd: Array) -> Array:
    """Maximise ``sum_i ln sum_k w_k exp(elpd[k, i])`` over the simplex."""
    # The floor keeps the logarithm finite where the search tries a weight of 0.
    density, count = np.exp(np.maximum(elpd - elpd.max(axis=0), -40)), len(elpd)

    def loss(weights: Array) -> tuple[float, Array]:
        # With the sum as a penalty, the optimum lies on the simplex without a constraint.
        mixture = weights @ density
        return weights.sum() - np.log(mixture).mean(), 1 - density @ (1 / mixture) / mixture.size

    found = optimize.minimize(
        loss,
        np.full(count, 1 / count),
        jac=True,
        method="L-BFGS-B",
        bounds=[(1e-10, None)] * count,
        options={"ftol": 1e-15, "gtol": 1e-10},
    )
    weights = np.where(found.x > 2e-10, found.x, 0)
    return weights / weights.sum()


def _check_fits(fits: Any) -> None:
    if not isinstance(fits, Mapping):
        raise TypeError(
            'compare takes a dict of posteriors by name, such as {"gaussian": post}, not '
            f"{type(fits).__name__}."
        )
    if not fits:
        raise ValueError("compare needs at least one posterior.")
    for name, fit in fits.items():
        if isinstance(fit, PointEstimate):
            raise TypeError(
                f"{name!r} is a point estimate, and PSIS-LOO needs posterior draws. Use model.fit, "
                "or give model.fit_map to cross_validate."
            )
        if isinstance(fit, Posterior):
            fit_of(fit).check_loo(repr(name))
        elif not {"InferenceData", "DataTree"} & {each.__name__ for each in type(fit).__mro__}:
            raise TypeError(
                f"{name!r} must be the result of model.fit, or ArviZ's InferenceData or DataTree, "
                f"not {type(fit).__name__}."
            )
    if not any(isinstance(fit, Posterior) for fit in fits.values()):
        raise TypeError("compare needs a result of model.fit. For others alone, use arviz.compare.")


def _observations(fit: Fit) -> tuple[Array, Array]:
    """Give an order of the lines that ignores the user's, and the lines (m, 5) in it as keys."""
    records = fit.records
    values = records.values + 0.0  # turns -0.0 into 0.0
    if (np.abs(values) == 1).all():
        values = (values + 1) / 2
    rows, cols = records.rows.keys[records.at.rows], records.cols.keys[records.at.cols]
    own = [
        np.full(len(records), records.at.columns.get(role, plain), dtype=float).view(np.uint64)
        for role, plain in (("censored", 0), ("trials", 1))
    ]
    order = np.lexsort((*own, values, cols, rows))
    return order, np.column_stack([rows, cols, values.view(np.uint64), *own])[order]


def _common_orders(fits: Mapping[str, Fit]) -> dict[str, Array]:
    """Line up the fits' observations, or say how they differ."""
    lines = {name: _observations(fit) for name, fit in fits.items()}
    first, *others = fits
    for name in others:
        sizes = [len(fits[each].records) for each in (first, name)]
        if sizes[0] != sizes[1]:
            raise _different(first, name, f"they have {sizes[0]:,} and {sizes[1]:,}")
        differs = (lines[first][1] != lines[name][1]).any(axis=1)
        if differs.any():
            shown = [_show(fits[each], lines[each][0][differs.argmax()]) for each in (first, name)]
            raise _different(first, name, f"one has {shown[0]} where the other has {shown[1]}")
    # Recoding one-bit values leaves a mass function alone, but it stretches a density.
    real = [name for name, fit in fits.items() if not fit.problem.likelihood.support.discrete]
    for name in real[1:]:
        if fits[name].records.values.min() != fits[real[0]].records.values.min():
            raise _different(real[0], name, "one has a density for 0/1 and the other for -1/+1")
    return {name: order for name, (order, _) in lines.items()}


def _different(first: str, second: str, how: str) -> ValueError:
    return ValueError(
        f"{first!r} and {second!r} were fitted to different observations: {how}. "
        "Their scores are not comparable, so fit both to the same data."
    )


def _show(fit: Fit, line: int) -> str:
    columns, value = fit.records.at.columns, f"{fit.records.values[line]:.15g}"
    if "censored" in columns:
        value = ("at most ", "", "at least ")[columns["censored"][line] + 1] + value
    if "trials" in columns:
        value += f" of {columns['trials'][line]:.0f} trials"
    return f"{value} at ({fit.records.describe(line)})"


def _scores(name: str, given: Any, fits: dict[str, Fit], orders: dict[str, Array]) -> Pointwise:
    if name not in fits:
        return _outside_scores(name, given, fits, orders)
    fit, order = fits[name], orders[name]
    elpd, p, pareto_k = (fit.loo[each].to_numpy()[order] for each in ("elpd", "p", "pareto_k"))
    high = pareto_k > good_k(fit.draws.size)
    return Pointwise(elpd, elpd + p, high, fit.problem.outcome.share_of_masses)


def _outside_scores(
    name: str, idata: Any, fits: dict[str, Fit], orders: dict[str, Array]
) -> Pointwise:
    import arviz_base
    import arviz_stats

    tree: Any = arviz_base.convert_to_datatree(idata)
    if missing := [g for g in ("posterior", "log_likelihood", "observed_data") if g not in tree]:
        fix = " Add it with pm.compute_log_likelihood." if missing[0] == "log_likelihood" else ""
        raise ValueError(f"{name!r} has no {missing[0]} group, which compare needs.{fix}")
    variables = list(tree["log_likelihood"].data_vars)
    if len(variables) != 1 or variables[0] not in tree["observed_data"].data_vars:
        raise ValueError(
            f"The log_likelihood of {name!r} must have one variable, which is also in its "
            f"observed_data, but it has {variables}."
        )
    density = tree["log_likelihood"][variables[0]]
    observed = np.ravel(tree["observed_data"][variables[0]])
    size = density.sizes["chain"] * density.sizes["draw"]
    if density.size != size * observed.size:
        raise ValueError(f"The log_likelihood of {name!r} must have a value for each observation.")
    if size < FEWEST_DRAWS:
        raise ValueError(f"{name!r} has too few draws: LOO needs at least {FEWEST_DRAWS}.")
    if not np.isfinite(density).all():
        raise ValueError(f"The log_likelihood of {name!r} is not finite everywhere.")
    order = orders[_matching_fit(name, observed, fits)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")  # `compare` judges those
        found = arviz_stats.loo(tree, pointwise=True)
    elpd, pareto_k = (np.ravel(each)[order] for each in (found.elpd_i, found.pareto_k))
    fitted = log_mean_exp(density.transpose(..., "chain", "draw").to_numpy().reshape(-1, size))
    # PyMC keeps the values of a discrete variable as integers. Our own export says which it has.
    discrete = tree["log_likelihood"].attrs.get("discrete", observed.dtype.kind != "f")
    return Pointwise(elpd, fitted[order], pareto_k > good_k(size), float(discrete))


def _matching_fit(name: str, observed: Array, fits: dict[str, Fit]) -> str:
    """Name a fit whose data have an outside model's observations, in its order."""
    for own, fit in fits.items():
        values = fit.records.values
        if observed.dtype.kind != "f" and (np.abs(values) == 1).all():
            values = (values + 1) / 2  # a mass function is the same under either coding
        if values.size == observed.size and np.allclose(observed, values, rtol=1e-6, atol=0):
            return own
    raise ValueError(
        f"{name!r} has other observations than {next(iter(fits))!r}, or another order. Its "
        f"{observed.size:,} values must be the {values.size:,} of data.to_frame(), line by line."
    )
