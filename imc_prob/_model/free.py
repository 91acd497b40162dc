"""Between a `State` and the free variables of the PyMC model.

Most named variables are free themselves. A prior may build P from helpers, and an own effect,
a constant or a group's coefficient is its learned sd times a standard normal ``_z``.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._support.types import Array, Params, State


def oriented(side: Side, matrix: Any) -> Any:
    """Turn (..., feature, component) into the layout of P or Q, or back."""
    return matrix if side.name == "row" else matrix.mT


class FreeVariables:
    """The mapping for one problem, on the variables' own scales. Draws may have leading axes."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._variables = problem, {each.name: each for each in problem.variables}
        self._helped = {s.matrix_name: s for s in problem.sides if s.n_features and s.prior.helpers}

    def sources(self, name: str) -> list[str]:
        """Name the free variables behind a named variable, apart from its sd."""
        if name in self._helped:
            return [f"{name}_{helper}" for helper in self._helped[name].prior.helpers]
        return [f"{name}_z" if self._variables[name].non_centred else name]

    def from_state(self, state: Params, rng: Generator) -> dict[str, Array]:
        """Give their values, drawing whatever the state leaves open from its conditional."""
        return {k: a for name in self._variables for k, a in self.behind(name, state, rng).items()}

    def behind(self, name: str, state: Params, rng: Generator) -> dict[str, Array]:
        """Do `from_state` for the `sources` of one named variable."""
        variable = self._variables[name]
        values = [variable.read(state)]
        if variable.non_centred:
            sd = self._variables[f"{name}_sd"].read(state)
            values = [values[0] / np.expand_dims(sd, -len(variable.dims))]
        elif side := self._helped.get(name):
            matrix = side.coefficients(state)
            helpers = side.prior.to_helpers(rng, matrix, side.entry_sd(state), side.hyper(state))
            values = [oriented(side, each) for each in helpers]
        return dict(zip(self.sources(name), values, strict=True))

    def to_state(self, free: Mapping[str, Array]) -> State:
        """Undo `from_state`."""
        # A matrix may need the scales in the state, so a helper holds its place at first.
        named = {name: free[self.sources(name)[0]] for name in self._variables}
        for name, variable in self._variables.items():
            if variable.non_centred:
                named[name] = named[name] * np.expand_dims(free[f"{name}_sd"], -len(variable.dims))
        state = self._problem.packed(named)
        for name, side in self._helped.items():
            helpers = [oriented(side, free[source]) for source in self.sources(name)]
            matrix = side.prior.from_helpers(helpers, side.entry_sd(state), side.hyper(state))
            side.coefficients(state)[:] = matrix
        return state
