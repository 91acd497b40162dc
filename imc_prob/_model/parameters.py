"""The model's unknowns: the engines' state, the stored draws, idata and the graph follow these."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from imc_prob._compiled.scales import HALF_T_DF
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Params

# One value of everything unknown, by `Parameter.key`; or draws of it, with leading axes.
State: TypeAlias = dict[str, Any]
Dims: TypeAlias = tuple[str, ...]


class Parameter(NamedTuple):
    """An array of a `State`, packed as the kernels and the files have it."""

    key: str
    start: Array  # gives the shape, and is the value wherever no variable covers it
    stored_as: type = np.float64


class Variable(NamedTuple):
    """A learned part of a `Parameter`, under its name and dims in PyMC and ArviZ."""

    name: str
    dims: Dims
    key: str  # of the parameter
    place: tuple[int | slice, ...] = ()  # into the parameter's last axes
    law: Law | None = None  # None for P, Q and their hyperparameters, which a `Prior` describes
    typical: Any = None  # the size of a value, for NUTS, if the law is centred
    shift: float = 0.0  # added to the parameter's value
    shared: bool = False  # one value, which the parameter repeats for each component
    transposed: bool = False
    non_centred: bool = False  # PyMC samples it as its sd times a standard normal `name`_z

    def read(self, state: Params) -> Array:
        """Give the value, after whatever leading axes the state's arrays have."""
        value = np.asarray(state[self.key])[(..., *self.place)]
        value = value[..., 0] if self.shared else value
        value = np.swapaxes(value, -1, -2) if self.transposed else value
        return np.asarray(value + self.shift) if self.shift else value

    def write(self, state: State, value: Array) -> None:
        """Undo `read`, in place."""
        value = np.swapaxes(value, -1, -2) if self.transposed else value
        value = value[..., None] if self.shared else value
        state[self.key][(..., *self.place)] = value - self.shift if self.shift else value


def half_t(scale: Any) -> Law:
    """Give the prior of a learned scale."""
    return Law("HalfStudentT", {"nu": HALF_T_DF, "sigma": scale})


def normal(sd: Any, unit: Any = None) -> Law:
    """Give a normal prior around 0."""
    return Law("Normal", {"mu": 0.0, "sigma": sd}, unit)


def starting_state(parameters: Iterable[Parameter], *leading: int) -> State:
    """Copy the starting values, with any leading axes."""
    return {
        each.key: np.array(
            np.broadcast_to(each.start, leading + each.start.shape), float, order="C"
        )
        for each in parameters
    }
