"""The model's unknowns: the engines' state, the stored draws, idata and the graph follow these."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from imc_prob._compiled.scales import HALF_T_DF
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Dims, Matrix, Params, State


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


class Effect(NamedTuple):
    """``design @ coefficients``, added to the last columns of theta (ids, width).

    Its variables carry their priors, so prior draws, log priors and the PyMC graph need no more.
    """

    label: str  # for people
    key: str  # of the array that holds its coefficients
    lines: slice  # of that array
    design: Matrix | None  # (ids, lines); None if each id has a line of its own
    scales: list[Variable]  # each after any that its prior refers to
    factors: Variable | None = None  # its coefficients for u or v
    levels: Variable | None = None  # and for alpha or beta

    @property
    def variables(self) -> list[Variable]:
        """All that it learns, each after any that its prior refers to."""
        return [*self.scales, *(each for each in (self.factors, self.levels) if each)]

    def value(self, state: Params, width: int) -> Array:
        """Give its part (ids, width) of the observed ids' theta."""
        coefficients = state[self.key][self.lines]
        part = np.asarray(coefficients if self.design is None else self.design @ coefficients)
        return np.pad(part.astype(float), ((0, 0), (width - part.shape[1], 0)))


def half_t(scale: Any) -> Law:
    """Give the prior of a learned scale."""
    return Law("HalfStudentT", {"nu": HALF_T_DF, "sigma": scale})


def normal(sd: Any, unit: Any = None) -> Law:
    """Give a normal prior around 0."""
    return Law("Normal", {"mu": 0.0, "sigma": sd}, unit)


def starting_state(parameters: Iterable[Parameter], *leading: int) -> State:
    """Copy the starting values, with any leading axes."""
    starts = {key: np.broadcast_to(start, leading + start.shape) for key, start, _ in parameters}
    return {key: np.array(start, float, order="C") for key, start in starts.items()}
