"""Add a problem to the user's PyMC model, and find it again in what ``pm.sample`` returned."""

import json
import zlib
from dataclasses import replace
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from imc_prob._gibbs.chain import Chain
from imc_prob._model.free import FreeVariables
from imc_prob._model.problem import Problem, coords
from imc_prob._model.spec import Spec, as_prior_pair
from imc_prob._pymc.built import Built
from imc_prob._pymc.cells import SIGNATURE, check_cells, why_fixed
from imc_prob._pymc.graph import OBSERVED, Graph, observed_values
from imc_prob._support.types import Array, State

_JITTER = 0.1  # in prior sds: pm.sample moves each chain's start by up to one unit
_SPIKE_RATIO = 0.05  # stands for the default prior's point mass, where NUTS must sample it
_OFFSET_MEAN = "imc_offset_mean"  # weighted by 1 + cos(line), so that it depends on their order


class Use(IntEnum):
    """How the problem entered a PyMC model."""

    WHOLE = 0
    WITH_OFFSET = 1
    LATENT = 2


def checksum(spec: Spec, fingerprint: str) -> int:
    """Sum up the model and the data, so that their draws can be recognised later."""
    text = json.dumps(spec.to_json(), default=float) + fingerprint
    return zlib.crc32(text.encode()) >> 1  # so that it fits an int32


def add_model(problem: Problem, offset: Any) -> pm.Model:
    """Add the whole model to the enclosing one, or to a new one, marked for `GibbsStep`."""
    model = pm.Model.get_context(error_if_none=False) or pm.Model()
    offset = None if offset is None else _as_offset(offset, len(problem.records))
    fixed = why_fixed(model, problem, offset)
    graph = Graph(model, problem, settable=not fixed)
    x = graph.add_latent(with_likelihood=True)
    observed = graph.add_likelihood(x if offset is None else x + offset)
    # A fixed offset is left out, since ArviZ warns of a variable that never moves.
    if offset is not None and set(ancestors([offset])) & set(model.root.free_RVs):
        weights = 1 + pt.cos(pt.ones_like(offset).cumsum())
        pm.Deterministic(_OFFSET_MEAN, (weights * offset).sum() / weights.sum(), model=model)
    _sign(model, problem, Use.WHOLE if offset is None else Use.WITH_OFFSET, fixed)
    transforms = {name: model.rvs_to_transforms[rv] for name, rv in graph.free.items()}
    built = Built(problem, graph.free, transforms, observed, model.rvs_to_values[observed], offset)
    for rv in graph.free.values():
        rv.tag.imc_built = built
    return model


def add_latent(problem: Problem, rng: Generator, *, as_factors: bool) -> Any:
    """Add the latent term alone to the enclosing model, and give x (m,) or its two factors."""
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise TypeError("This adds to your own model: call it inside `with pm.Model():`.")
    start, fixed = start_values(problem, rng), why_fixed(model, problem, None)
    graph = Graph(model, problem, start=start, unit=_JITTER, settable=not fixed)
    added = graph.add_factors() if as_factors else graph.add_latent(with_likelihood=False)
    _sign(model, problem, Use.LATENT, fixed)
    return added


def with_wide_spike(problem: Problem) -> Problem:
    """Put a narrow normal in place of the default prior's point mass."""
    default: Any = as_prior_pair("spike_slab")[0]
    wide = replace(default, spike_ratio=_SPIKE_RATIO)
    first, second = (wide if each == default else each for each in problem.spec.priors)
    spec = replace(problem.spec, priors=(first, second))
    return replace(problem, spec=spec).with_rank(spec.rank)


def require_gradients(problem: Problem, user: str) -> None:
    for side in problem.sides:
        if side.n_features:
            side.prior.require_gradients(user)


def start_values(problem: Problem, rng: Generator) -> dict[str, Array]:
    """Give the free variables at the start of a Gibbs chain, in the sparse basis."""
    chain = Chain(problem, rng)
    chain.start()
    return FreeVariables(problem).from_state(chain.state(), rng)


def _sign(model: pm.Model, problem: Problem, use: Use, fixed: str) -> None:
    values = np.array([checksum(problem.spec, problem.records.fingerprint()), use], dtype=np.int32)
    pm.Data(SIGNATURE, values, model=model).tag.imc_cells = problem.records, fixed


def _as_offset(offset: Any, n_observed: int) -> Any:
    rule = (
        "offset must be a number, or an array or PyMC expression with one value for each of the "
        f"{n_observed} lines of data.to_frame()"
    )
    if isinstance(offset, str):
        raise TypeError(f"{rule}. To use a column, pass Data(..., offset={offset!r}).")
    if not isinstance(offset, pt.TensorVariable):
        offset = pt.constant(np.array(offset, dtype=float))
    if offset.type.shape not in ((), (None,), (1,), (n_observed,)):
        raise ValueError(f"{rule}, but its shape is {offset.type.shape}.")
    if isinstance(offset, Constant) and not (finite := np.isfinite(offset.data)).all():
        raise ValueError(f"offset is not finite on line {np.argmin(finite)} (counting from 0).")
    if offset.type.shape == (None,) and (length := int(offset.shape[0].eval())) != n_observed:
        raise ValueError(f"{rule}, but it has {length}.")
    return pt.zeros(1) + offset  # a vector, and a node of our own


def find_model(problem: Problem, idata: Any, name: str | None) -> tuple[Problem, str, Use]:
    """Give the problem at the rank of some draws, its variables' prefix, and how they were used."""
    if not hasattr(idata, "posterior"):
        raise TypeError(
            "idata must be the whole result of pm.sample, with its posterior and constant_data "
            f"groups, but this {type(idata).__name__} has no posterior."
        )
    constants = idata.constant_data.data_vars if hasattr(idata, "constant_data") else {}
    signatures = {
        key.removesuffix(SIGNATURE): values.to_numpy()
        for key, values in constants.items()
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
    wide, fingerprint = with_wide_spike(problem), problem.records.fingerprint()
    sizes = idata.posterior.sizes
    ranks = [sizes[dim] for dim in sizes if dim.endswith("component")] if wide.spec.grows else []
    found = {
        prefix: (each, rank)
        for rank in [problem.spec.rank, *ranks]
        for prefix, v in signatures.items()
        for each in [wide if v[1] == Use.LATENT else problem]
        # Under floatX="float32", PyMC keeps 16 bits of an integer.
        if v[0] == np.array(checksum(replace(each.spec, rank=rank), fingerprint)).astype(v.dtype)
    }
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
    prefix, (problem, rank) = found.popitem()
    check_cells(problem, prefix, constants)
    use = Use(int(signatures[prefix][1]))
    if use != Use.LATENT:
        name, group = prefix + OBSERVED, getattr(idata, "observed_data", {})
        y = group[name].to_numpy() if name in group else np.empty(0)
        if not np.array_equal(y, observed_values(problem).astype(y.dtype)):  # as floatX rounds them
            raise ValueError(f"In these draws {name!r} was not observed at the values of the data.")
    return problem.with_rank(rank), prefix, use


def check_offset(idata: Any, prefix: str, offset: Array) -> None:
    """Refuse draws (lines, draws) of another offset than the one that was sampled."""
    if (name := prefix + _OFFSET_MEAN) in idata.posterior:
        weights = 1 + np.cos(1 + np.arange(len(offset)))
        sampled = idata.posterior[name].transpose("chain", "draw").to_numpy().ravel()
        gaps = np.einsum("l,ld->d", weights / weights.sum(), offset) - sampled
        if np.abs(gaps).max() > 1e-5 * np.sqrt(np.einsum("ld,ld->", offset, offset) / offset.size):
            raise ValueError(
                "offset= is not the offset that was sampled. Give its value in each of these "
                "draws, at each line of data.to_frame(), in that order."
            )


def read_draws(problem: Problem, idata: Any, prefix: str) -> tuple[State, dict[str, Array]]:
    """Give the draws (chain, draw, ...), and any marks of divergences or of independent draws."""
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
    if not len(group) and "tuning_steps" not in posterior.attrs:  # which pm.sample would leave
        stats["not_mcmc"] = np.ones((posterior.sizes["chain"], posterior.sizes["draw"]), np.int8)
    return problem.packed(named), stats
