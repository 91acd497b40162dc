"""Leave-one-out scores of a model that was fitted elsewhere, from its ArviZ draws."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from imc_prob._data import Records
from imc_prob._results.check.loo import FEWEST_DRAWS
from imc_prob._results.fit import Fit
from imc_prob._support.types import Array


class Pointwise(NamedTuple):
    """A model's PSIS-LOO, with a figure for each line of some records."""

    records: Records
    elpd: Array
    pareto_k: Array
    p: float
    n_draws: int
    discrete: bool | None  # None if it is not known

    @classmethod
    def of_fit(cls, fit: Fit) -> "Pointwise":
        """Take those of one of our own fits."""
        elpd, pareto_k = (fit.loo[name].to_numpy() for name in ("elpd", "pareto_k"))
        size, discrete = fit.predictor().size, fit.problem.likelihood.support.discrete
        return cls(fit.records, elpd, pareto_k, fit.loo["p"].sum(), size, discrete)


def is_outside(value: Any) -> bool:
    """Tell whether this is an ``InferenceData`` or a ``DataTree``, of either ArviZ."""
    return any(each.__name__ in ("InferenceData", "DataTree") for each in type(value).__mro__)


def matching_fit(name: str, idata: Any, fits: dict[str, Fit]) -> str:
    """Check an outside model, and name a fit whose data have its observations in its order."""
    density, observed = _arrays(name, idata)
    if density.sizes["chain"] * density.sizes["draw"] < FEWEST_DRAWS:
        raise ValueError(f"{name!r} has too few draws: LOO needs at least {FEWEST_DRAWS}.")
    if not np.isfinite(density).all():
        raise ValueError(f"The log_likelihood of {name!r} is not finite everywhere.")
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


def pointwise(name: str, idata: Any, records: Records) -> Pointwise:
    """Score an outside model whose observations are these, in order."""
    import arviz_stats

    density, observed = _arrays(name, idata)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Estimated shape parameter")  # `compare` names the cells
        found = arviz_stats.loo(_as_tree(idata), pointwise=True)
    elpd, pareto_k = (np.ravel(each) for each in (found.elpd_i, found.pareto_k))
    # PyMC keeps the values of a discrete variable as integers. Our own export does not.
    ours = density.attrs.get("inference_library") == "imc_prob"
    discrete = None if ours else observed.dtype.kind != "f"
    size = density.sizes["chain"] * density.sizes["draw"]
    return Pointwise(records, elpd, pareto_k, float(found.p), size, discrete)


def _as_tree(idata: Any) -> Any:
    from arviz_base import convert_to_datatree

    return convert_to_datatree(idata)


def _arrays(name: str, idata: Any) -> tuple[Any, Array]:
    """Give the pointwise log-likelihood, and the values that it belongs to."""
    tree = _as_tree(idata)
    if missing := [g for g in ("posterior", "log_likelihood", "observed_data") if g not in tree]:
        fix = " Add it with pm.compute_log_likelihood." * (missing[0] == "log_likelihood")
        raise ValueError(f"{name!r} has no {missing[0]} group, which compare needs.{fix}")
    variables = list(tree["log_likelihood"].data_vars)
    if len(variables) != 1 or variables[0] not in tree["observed_data"].data_vars:
        raise ValueError(
            f"The log_likelihood of {name!r} must have one variable, which is also in its "
            f"observed_data, but it has {variables}."
        )
    density = tree["log_likelihood"][variables[0]].assign_attrs(tree["log_likelihood"].attrs)
    observed = np.ravel(tree["observed_data"][variables[0]])
    if density.size != density.sizes["chain"] * density.sizes["draw"] * observed.size:
        raise ValueError(f"The log_likelihood of {name!r} must have a value for each observation.")
    return density, observed
