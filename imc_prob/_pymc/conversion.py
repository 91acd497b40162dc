"""Turning what ``pm.sample`` returned into a `Posterior`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._model.identity import identity
from imc_prob._model.labels import coords
from imc_prob._model.parameters import from_named
from imc_prob._model.problem import Problem
from imc_prob._pymc.build import Use, checksum
from imc_prob._pymc.graph import OBSERVED, SIGNATURE
from imc_prob._results.embedded import UnknownLikelihood, with_user_offset, without_likelihood
from imc_prob._results.fit import Fit
from imc_prob._results.posterior import Posterior
from imc_prob._support.seeds import marked
from imc_prob._support.types import Array


def from_pymc(
    problem: Problem, idata: Any, *, offset: Any, name: str | None, seed: int
) -> Posterior:
    """Do `IMC.from_pymc`."""
    if not hasattr(idata, "posterior"):
        raise TypeError(
            "idata must be the whole result of pm.sample, with its posterior and constant_data "
            f"groups, but this {type(idata).__name__} has no posterior."
        )
    prefix, use = _find_signature(idata, checksum(problem), name)
    if offset is not None and use != Use.WITH_OFFSET:
        raise ValueError(
            "offset= is for the draws of to_pymc(data, offset=...), and these are not."
        )
    if use == Use.LATENT:
        spec = replace(problem.spec, likelihood=UnknownLikelihood())
        problem = replace(problem, spec=spec, response=replace(problem.response, noise=()))
    else:
        _check_observed(idata, prefix + OBSERVED, problem)
    draws = from_named(problem.parameters, _read(idata.posterior, prefix, problem))
    stats = {}
    if "diverging" in (group := getattr(idata, "sample_stats", {})):
        diverging = group["diverging"].to_numpy()  # with a last axis if there were several NUTS
        stats["diverging"] = np.asarray(np.atleast_3d(diverging).any(axis=2))
    # The first draw stands for pm.sample's own seed and settings.
    seed = marked(seed, identity(problem), *(a[0, 0].tobytes().hex() for a in draws.values()))
    fit = Fit(problem, draws, "pymc", seed, stats)
    if use == Use.WITH_OFFSET:
        return with_user_offset(fit, offset)
    return without_likelihood(fit) if use == Use.LATENT else Posterior(fit)


def _find_signature(idata: Any, wanted: int, name: str | None) -> tuple[str, Use]:
    """Give the prefix of our variables, and how they were used."""
    group = idata.constant_data if hasattr(idata, "constant_data") else None
    signatures = {
        key.removesuffix(SIGNATURE): values.to_numpy()
        for key, values in ({} if group is None else group.data_vars).items()
        if key.rpartition("::")[2] == SIGNATURE
    }
    if name is not None:
        signatures = {k: v for k, v in signatures.items() if k.removesuffix("::") == name}
    if not signatures:
        where = "" if name is None else f" in a model named {name!r}"
        raise ValueError(
            f"These draws do not come from to_pymc or latent{where}: their constant_data group "
            f"has no {SIGNATURE!r}. Pass the whole result of pm.sample."
        )
    # Under floatX="float32", PyMC keeps 16 bits of an integer.
    found = [k for k, v in signatures.items() if v[0] == np.array(wanted).astype(v.dtype)]
    if not found:
        raise ValueError(
            "These draws come from another IMC or other data. Call from_pymc on the model that "
            "built the PyMC model, with the same Data, lines in the same order."
        )
    if len(found) > 1:
        names = [prefix.removesuffix("::") for prefix in found]
        raise ValueError(
            f"This IMC is in the PyMC model more than once: choose a name= of {names}."
        )
    return found[0], Use(int(signatures[found[0]][1]))


def _check_observed(idata: Any, name: str, problem: Problem) -> None:
    group = getattr(idata, "observed_data", {})
    y = group[name].to_numpy() if name in group else np.empty(0)
    wanted = problem.response.y.astype(y.dtype)  # rounded as under floatX="float32"
    if y.shape != problem.order.shape or not np.array_equal(y[problem.order], wanted):
        raise ValueError(f"In these draws {name!r} was not observed at the values of the data.")


def _read(posterior: Any, prefix: str, problem: Problem) -> dict[str, Array]:
    """Give each variable's draws (chain, draw, ...)."""
    wanted = problem.variables
    if missing := [prefix + each.name for each in wanted if prefix + each.name not in posterior]:
        raise ValueError(
            f"The posterior lacks {', '.join(map(repr, missing))}. Sample without leaving these "
            "out of var_names, and without fixing them by pm.do or pm.observe."
        )
    for dim, labels in coords(problem).items():
        own = np.atleast_1d(posterior[prefix + dim].to_numpy())
        # As arrays, since dates may come back in another unit.
        if not np.array_equal(pd.Index(own).to_numpy(), labels):
            raise ValueError(f"The posterior was cut or reordered along {prefix + dim!r}.")
    return {
        each.name: posterior[prefix + each.name]
        .transpose("chain", "draw", *(prefix + dim for dim in each.dims))
        .to_numpy()
        for each in wanted
    }
