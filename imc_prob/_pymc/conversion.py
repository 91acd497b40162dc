"""Reading what ``pm.sample`` returned."""

from typing import Any

import numpy as np
import pandas as pd

from imc_prob._model.labels import coords
from imc_prob._model.parameters import State
from imc_prob._model.problem import Problem
from imc_prob._pymc.build import Use, checksum
from imc_prob._pymc.graph import OBSERVED, SIGNATURE, observed_values
from imc_prob._support.types import Array


def find_model(problem: Problem, idata: Any, name: str | None) -> tuple[str, Use]:
    """Give the prefix of a problem's variables among some draws, and how they were used."""
    if not hasattr(idata, "posterior"):
        raise TypeError(
            "idata must be the whole result of pm.sample, with its posterior and constant_data "
            f"groups, but this {type(idata).__name__} has no posterior."
        )
    prefix, use = _find_signature(idata, checksum(problem), name)
    if use != Use.LATENT:
        _check_observed(idata, prefix + OBSERVED, problem)
    return prefix, use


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
    if not np.array_equal(y, observed_values(problem).astype(y.dtype)):  # as floatX rounds them
        raise ValueError(f"In these draws {name!r} was not observed at the values of the data.")


def read_draws(problem: Problem, idata: Any, prefix: str) -> tuple[State, dict[str, Array]]:
    """Give the draws (chain, draw, ...), and any marks of divergences."""
    posterior, wanted = idata.posterior, problem.variables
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
    named = {
        each.name: posterior[prefix + each.name]
        .transpose("chain", "draw", *(prefix + dim for dim in each.dims))
        .to_numpy()
        for each in wanted
    }
    stats = {}
    if "diverging" in (group := getattr(idata, "sample_stats", {})):
        diverging = group["diverging"].to_numpy()  # with a last axis if there were several NUTS
        stats["diverging"] = np.asarray(np.atleast_3d(diverging).any(axis=2))
    return problem.packed(named), stats
