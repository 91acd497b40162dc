"""Rank fits of the same observations by approximate leave-one-out cross-validation."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from imc_prob._data import Records
from imc_prob._results.check.loo import FEWEST_DRAWS, good_k
from imc_prob._results.fit import Fit, fit_of
from imc_prob._results.point_estimate import PointEstimate
from imc_prob._results.posterior import Posterior
from imc_prob._support.types import Array
from imc_prob._support.warnings import warn

_NAMED_CELLS = 3


class Pointwise(NamedTuple):
    """A model's PSIS-LOO, with a figure for each line of some records."""

    records: Records
    order: Array  # of the lines, in which all models have the same observations
    elpd: Array
    pareto_k: Array
    p: float
    n_draws: int
    discrete: bool | None  # None if it is not known


def compare(fits: Mapping[str, Any]) -> pd.DataFrame:
    """Rank posteriors by PSIS-LOO, an approximation of leave-one-out cross-validation.

    It scores new observations of rows and columns that have others. For cold start, and for point
    estimates, use `cross_validate`.

    Parameters
    ----------
    fits : dict of Posterior by name
        Fits of the same observations, in any order of lines. Features, offsets and precisions may
        differ, but not the censoring or the trials.
        Beside them may stand another model's ``InferenceData`` or ``DataTree``, with one variable
        in ``log_likelihood`` and ``observed_data``, in the order of `Data.to_frame`.

    Returns
    -------
    pandas.DataFrame
        Indexed by name, best first, with these columns under every version of ArviZ:

        - ``rank``: 0 for the best;
        - ``elpd``, ``se``: ``sum_i ln p(y_i | the other y)``, and its standard error;
        - ``p``: the effective number of parameters;
        - ``elpd_diff``, ``dse``: ``elpd`` less the best (so at most 0), and its standard error;
        - ``weight``: the fit's share in the mixture with the best elpd (stacking);
        - ``n_high_k``, ``warning``: the number of observations whose Pareto k is too high for
          the approximation, and whether there are any.

    See Also
    --------
    Posterior.loo, cross_validate, plots.comparison
    """
    _check_fits(fits)
    own = {name: fit_of(each) for name, each in fits.items() if isinstance(each, Posterior)}
    orders = _common_orders(own)
    scores = {
        name: _own_scores(own[name], orders[name])
        if name in own
        else _outside_scores(name, each, own, orders)
        for name, each in fits.items()
    }
    return _compare(scores)


def _compare(fits: Mapping[str, Pointwise]) -> pd.DataFrame:
    warn_of_mixed_measures({n: fit.discrete for n, fit in fits.items() if fit.discrete is not None})
    elpd = np.array([fit.elpd[fit.order] for fit in fits.values()])
    differences, root_size = elpd - elpd[elpd.sum(axis=1).argmax()], np.sqrt(elpd.shape[1])
    high = {name: int(np.sum(fit.pareto_k > good_k(fit.n_draws))) for name, fit in fits.items()}
    columns = {
        "elpd": elpd.sum(axis=1),
        "se": root_size * elpd.std(axis=1),
        "p": [fit.p for fit in fits.values()],
        "elpd_diff": differences.sum(axis=1),
        "dse": root_size * differences.std(axis=1),
        "weight": stacking_weights(elpd),
        "n_high_k": list(high.values()),
        "warning": [count > 0 for count in high.values()],
    }
    table = pd.DataFrame(columns, index=pd.Index(list(fits), name="model"))
    table = table.sort_values("elpd", ascending=False, kind="stable")
    table.insert(0, "rank", np.arange(len(table)))
    if lines := [_describe_high(name, fits[name], count) for name, count in high.items() if count]:
        advice = (
            "There the approximation is unreliable, and usually too hopeful. A fit's .loo() lists "
            "every k; cross_validate refits, and needs no such approximation."
        )
        warn("\n".join([*lines, advice, *_doubtful_leads(table)]))
    return table


def _doubtful_leads(table: pd.DataFrame) -> list[str]:
    """Name the fits that would be first if each of the leader's further high k cost it a nat."""
    excess = table["n_high_k"].iloc[0] - table["n_high_k"]
    return [
        f"{table.index[0]!r} may owe its lead over {name!r} to this error alone."
        for name in table.index[-table["elpd_diff"] < excess]
    ]


def warn_of_mixed_measures(discrete: Mapping[str, bool], advice: str = "") -> bool:
    """Warn if some of the named likelihoods are discrete and some are not, and say whether so."""
    masses, densities = ([n for n in discrete if discrete[n] == kind] for kind in (True, False))
    if masses and densities:
        warn(
            f"{densities[0]!r} gives a density and {masses[0]!r} a mass function, so their log "
            "scores are not comparable: a density depends on the values' unit. "
            + (advice or "Compare them by the CRPS of cross_validate.")
        )
    return bool(masses and densities)


def stacking_weights(elpd: Array) -> Array:
    """Maximise ``sum_i ln sum_k w_k exp(elpd[k, i])`` over the simplex."""
    from scipy import optimize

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


def _describe_high(name: str, fit: Pointwise, count: int) -> str:
    lines = np.argsort(-fit.pareto_k, kind="stable")[: min(count, _NAMED_CELLS)]
    worst = "; ".join(f"{fit.records.describe(at)} (k = {fit.pareto_k[at]:.2f})" for at in lines)
    return (
        f"{name!r} has a Pareto k above {good_k(fit.n_draws):.2f} for {count:,} of "
        f"{len(fit.records):,} observations. The worst: {worst}."
    )


def _own_scores(fit: Fit, order: Array) -> Pointwise:
    elpd, pareto_k = (fit.loo[name].to_numpy() for name in ("elpd", "pareto_k"))
    size, discrete = fit.predictor().size, fit.problem.likelihood.support.discrete
    return Pointwise(fit.records, order, elpd, pareto_k, fit.loo["p"].sum(), size, discrete)


def _outside_scores(
    name: str, idata: Any, fits: dict[str, Fit], orders: dict[str, Array]
) -> Pointwise:
    """Check and score a model that was fitted elsewhere, from its ArviZ draws."""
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
    twin = _matching_fit(name, observed, fits)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")  # `compare` names the cells
        found = arviz_stats.loo(tree, pointwise=True)
    elpd, pareto_k = (np.ravel(each) for each in (found.elpd_i, found.pareto_k))
    # PyMC keeps the values of a discrete variable as integers. Our own export does not.
    ours = tree["log_likelihood"].attrs.get("inference_library") == "imc_prob"
    discrete = None if ours else observed.dtype.kind != "f"
    records, p = fits[twin].records, float(found.p)
    return Pointwise(records, orders[twin], elpd, pareto_k, p, size, discrete)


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
