"""The names and dims under which users see a `State`, in PyMC and in ArviZ."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from imc_prob._data import Data
from imc_prob._design import INCLUSION_PRIOR, Side
from imc_prob._problem import Problem, State
from imc_prob._types import Array

Dims = tuple[str, ...]


class Variable(NamedTuple):
    """A learned quantity, and its place in a `State`."""

    name: str
    dims: Dims
    key: str
    place: tuple[int | slice, ...] = ()  # into the last axes of state[key]
    shift: float = 0.0  # added to the state's value
    shared: bool = False  # one value, which the state repeats for each component
    transposed: bool = False

    def read(self, state: State) -> Array:
        """Give the value, after whatever leading axes the state has."""
        value = np.asarray(state[self.key])[(..., *self.place)]
        value = value[..., 0] if self.shared else value
        value = np.swapaxes(value, -1, -2) if self.transposed else value
        return np.asarray(value + self.shift) if self.shift else value

    def write(self, state: State, value: Array) -> None:
        """Undo `read`, in place."""
        value = np.swapaxes(value, -1, -2) if self.transposed else value
        value = value[..., None] if self.shared else value
        state[self.key][(..., *self.place)] = value - self.shift if self.shift else value


def matrix_name(side: Side) -> str:
    """Give "P" for the rows and "Q" for the columns."""
    return "P" if side.name == "row" else "Q"


def _side_variables(side: Side, centre: float) -> list[Variable]:
    matrix, own, rank = matrix_name(side), side.name, side.rank
    coef, scale, residual, sd = (f"{own}_{k}" for k in ("coef", "scale", "residual", "residual_sd"))
    feature, component, parts = f"{own}_feature", ("component",), slice(rank)
    features, constant = slice(side.n_features), side.n_features
    has_features, has_bias = side.n_features > 0, side.features.has_constant
    shared, is_row = side.spike_slab is not None, own == "row"
    has_residual = side.first_residual == 0
    matrix_dims = (feature, "component") if is_row else ("component", feature)
    candidates = [
        (
            has_features,
            Variable(matrix, matrix_dims, coef, (features, parts), transposed=not is_row),
        ),
        (
            side.learns_scale[0],
            Variable(
                f"{matrix}_scale", () if shared else component, scale, (parts,), shared=shared
            ),
        ),
        (side.learns_inclusion, Variable(f"{matrix}_inclusion", component, f"{own}_inclusion")),
        (has_bias, Variable(f"{matrix}_constant", component, coef, (constant, parts))),
        (has_bias and is_row, Variable("intercept", (), coef, (constant, rank), shift=centre)),
        (has_bias and has_features, Variable(f"{own}_weights", (feature,), coef, (features, rank))),
        (has_bias and has_features, Variable(f"{own}_weights_sd", (), scale, (rank,))),
        (has_bias, Variable(f"{own}_bias", (own,), residual, (slice(None), -1))),
        (has_bias, Variable(f"{own}_bias_sd", (), sd, (-1,))),
        (has_residual, Variable(residual, (own, "component"), residual, (slice(None), parts))),
        (has_residual, Variable(sd, component, sd, (parts,))),
    ]
    return [variable for present, variable in candidates if present]


def variables(problem: Problem) -> list[Variable]:
    """List everything that the model learns."""
    found = [v for side in problem.sides for v in _side_variables(side, problem.response.centre)]
    for each in problem.likelihood.learned_parameters(problem.response):
        found.append(Variable(each.name, (each.dim,) if each.dim else (), each.name))
    return found


def labels(values: Any) -> Array:
    """Keep numbers and plain dates, and turn all else into text, which netCDF can store."""
    index = values if isinstance(values, pd.Index) else pd.Index(values, dtype=object)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufM":
        return index.to_numpy()
    if index.inferred_type == "integer" and (array := np.array(index.tolist())).dtype.kind in "iu":
        return array
    return np.array([str(each) for each in index], dtype=object)


def coords(problem: Problem, data: Data) -> dict[str, Array]:
    """Give the labels of each dim that a variable has."""
    found = {"component": np.arange(problem.spec.rank)}
    for side, entities in zip(problem.sides, (data._rows, data._cols), strict=True):
        found[side.name] = labels(entities.ids)
        names = entities.ids if side.features.is_identity else side.features.names
        found[f"{side.name}_feature"] = labels(names)
    for each in problem.likelihood.learned_parameters(problem.response):
        if each.dim and each.dim not in found:
            found[each.dim] = np.arange(np.size(each.start))
    used = {dim for variable in variables(problem) for dim in variable.dims}
    return {dim: values for dim, values in found.items() if dim in used}


def to_named(problem: Problem, draws: State) -> dict[str, tuple[Dims, Array]]:
    """Give each variable's dims, and a view of its values with the leading axes of `draws`."""
    return {each.name: (each.dims, each.read(draws)) for each in variables(problem)}


def _fixed_state(problem: Problem) -> State:
    """Give a state that is right wherever nothing is learned."""
    state = problem.likelihood.initial_parameters(problem.response)
    for side in problem.sides:
        inclusion = 1.0
        if side.spike_slab:
            inclusion = side.spike_slab.inclusion or INCLUSION_PRIOR[0] / sum(INCLUSION_PRIOR)
        residual_sd = side.residual_scale[side.first_residual :]
        state[f"{side.name}_coef"] = np.zeros((side.features.matrix.shape[1], side.width))
        state[f"{side.name}_scale"] = side.scale
        state[f"{side.name}_inclusion"] = np.full(side.rank, inclusion)
        state[f"{side.name}_residual"] = np.zeros((side.size, residual_sd.size))
        state[f"{side.name}_residual_sd"] = residual_sd
    return state


def from_named(problem: Problem, named: Mapping[str, Array]) -> State:
    """Undo `to_named`, given each variable's values, and fill in what is fixed."""
    learned = variables(problem)
    first = np.shape(named[learned[0].name])
    leading = first[: len(first) - len(learned[0].dims)]
    state = {
        key: np.array(np.broadcast_to(value, leading + np.shape(value)), dtype=float, order="C")
        for key, value in _fixed_state(problem).items()
    }
    for each in learned:
        each.write(state, np.asarray(named[each.name]))
    return {key: value if value.ndim else float(value) for key, value in state.items()}
