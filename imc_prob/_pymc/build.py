"""Adding a problem to the user's PyMC model."""

import json
import zlib
from enum import IntEnum
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.random import Generator
from pytensor.graph.basic import Constant

from imc_prob._gibbs.chain import Chain
from imc_prob._model.free import FreeVariables
from imc_prob._model.problem import Problem
from imc_prob._pymc.built import Built
from imc_prob._pymc.graph import SIGNATURE, Graph
from imc_prob._support.types import Array

_JITTER = 0.1  # in prior sds: pm.sample moves each chain's start by up to one unit


class Use(IntEnum):
    """How the problem entered a PyMC model."""

    WHOLE = 0
    WITH_OFFSET = 1
    LATENT = 2


def checksum(problem: Problem) -> int:
    """Sum up the model and the data, so that their draws can be recognised later."""
    text = json.dumps(problem.spec.to_json(), default=float) + problem.records.fingerprint()
    return zlib.crc32(text.encode()) >> 1  # so that it fits an int32


def add_model(problem: Problem, offset: Any) -> pm.Model:
    """Add the whole model to the enclosing one, or to a new one, marked for `GibbsStep`."""
    model = pm.Model.get_context(error_if_none=False) or pm.Model()
    offset = None if offset is None else _as_offset(offset, len(problem.records))
    graph = Graph(model, problem)
    x = graph.add_latent(with_likelihood=True)
    observed = graph.add_likelihood(x if offset is None else x + offset)
    _sign(model, problem, Use.WHOLE if offset is None else Use.WITH_OFFSET)
    transforms = {name: model.rvs_to_transforms[rv] for name, rv in graph.free.items()}
    Built(problem, graph.free, transforms, observed, model.rvs_to_values[observed], offset).mark()
    return model


def add_latent(problem: Problem, rng: Generator) -> Any:
    """Add the latent term alone to the enclosing model, and give x (m,)."""
    model = pm.Model.get_context(error_if_none=False)
    if model is None:
        raise TypeError("latent() adds to your own model: call it inside `with pm.Model():`.")
    require_gradients(problem, "latent()")
    graph = Graph(model, problem, start=start_values(problem, rng), unit=_JITTER)
    x = graph.add_latent(with_likelihood=False)
    _sign(model, problem, Use.LATENT)
    return x


def require_gradients(problem: Problem, user: str) -> None:
    """Refuse a prior that NUTS cannot sample."""
    for side in problem.sides:
        if side.n_features:
            side.prior.require_gradients(user)


def start_values(problem: Problem, rng: Generator) -> dict[str, Array]:
    """Give the free variables at the start of a Gibbs chain, in the sparse basis."""
    chain = Chain(problem, rng)
    chain.start()
    return FreeVariables(problem).from_state(chain.state(), rng)


def _sign(model: pm.Model, problem: Problem, use: Use) -> None:
    pm.Data(SIGNATURE, np.array([checksum(problem), use], dtype=np.int32), model=model)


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
    return pt.zeros(n_observed) + offset
