"""The model's unknowns: the engines' state, the stored draws, idata and the graph follow these."""

from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from imc_prob._model.disk_draws import DiskDraws
from imc_prob._support.types import Array

# One value of everything unknown, by `Parameter.key`; or draws of it, with leading axes.
State: TypeAlias = dict[str, Any]
Dims: TypeAlias = tuple[str, ...]


class Variable(NamedTuple):
    """A learned part of a `Parameter`, under its name and dims in PyMC and ArviZ."""

    name: str
    dims: Dims
    place: tuple[int | slice, ...] = ()  # into the parameter's last axes
    shift: float = 0.0  # added to the parameter's value
    shared: bool = False  # one value, which the parameter repeats for each component
    transposed: bool = False
    non_centred: bool = False  # PyMC samples it as `name`_sd times a standard normal `name`_z

    def read(self, whole: Array) -> Array:
        """Give the value, after whatever leading axes the parameter's values have."""
        value = (whole if isinstance(whole, DiskDraws) else np.asarray(whole))[(..., *self.place)]
        value = value[..., 0] if self.shared else value
        value = np.swapaxes(value, -1, -2) if self.transposed else value
        return np.asarray(value + self.shift) if self.shift else value

    def write(self, whole: Array, value: Array) -> None:
        """Undo `read`, in place."""
        value = np.swapaxes(value, -1, -2) if self.transposed else value
        value = value[..., None] if self.shared else value
        whole[(..., *self.place)] = value - self.shift if self.shift else value


class Parameter(NamedTuple):
    """An array of a `State`."""

    key: str
    start: Array  # gives the shape, and is the value wherever no variable covers it
    variables: tuple[Variable, ...] = ()
    stored_as: type = np.float64


def empty_draws(parameters: Iterable[Parameter], *leading: int) -> State:
    """Allocate draws: a `State` whose arrays have leading axes, usually (chain, draw)."""
    return {each.key: np.zeros(leading + each.start.shape, each.stored_as) for each in parameters}


def select_draws(draws: State, *index: Any) -> State:
    """Index the leading axes of every array. Draws on disk stay there, unless one is picked."""
    return {
        name: values.select(index) if isinstance(values, DiskDraws) else values[index]
        for name, values in draws.items()
    }


def to_named(
    parameters: Iterable[Parameter], draws: State, only: Container[str] | None = None
) -> dict[str, tuple[Dims, Array]]:
    """Give each variable's dims, and a view of its values with the leading axes of `draws`.

    Draws on disk are read, so name the variables that are needed in ``only``.
    """
    return {
        v.name: (v.dims, v.read(draws[each.key]))
        for each in parameters
        for v in each.variables
        if only is None or v.name in only
    }


def from_named(parameters: list[Parameter], named: Mapping[str, Array]) -> State:
    """Undo `to_named`, given each variable's values, and fill in what is fixed."""
    first = next(variable for each in parameters for variable in each.variables)
    shape = np.shape(named[first.name])
    leading, state = shape[: len(shape) - len(first.dims)], State()
    for each in parameters:
        whole = np.array(np.broadcast_to(each.start, leading + each.start.shape), float, order="C")
        for variable in each.variables:
            variable.write(whole, np.asarray(named[variable.name]))
        state[each.key] = whole if whole.ndim else float(whole)
    return state
