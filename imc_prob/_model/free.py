"""Between a `State` and the free variables of the PyMC model.

Most named variables are free themselves. A prior may build P from helpers, and a
residual, a bias or a group's coefficient is its sd times a standard normal ``_z``.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.random import Generator

from imc_prob._model.parameters import State, from_named, to_named
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._support.types import Array


def oriented(side: Side, matrix: Any) -> Any:
    """Turn (..., feature, component) into the layout of P or Q, or back."""
    return matrix if side.name == "row" else matrix.mT


class FreeVariables:
    """The mapping for one problem, on the variables' own scales. Draws may have leading axes."""

    def __init__(self, problem: Problem) -> None:
        self._parameters = problem.parameters
        self._non_centred = {v.name: len(v.dims) for v in problem.variables if v.non_centred}
        self._helped = {s.matrix_name: s for s in problem.sides if s.n_features and s.prior.helpers}

    def sources(self, name: str) -> list[str]:
        """Name the free variables behind a named variable, apart from its sd."""
        if name in self._helped:
            return [f"{name}_{helper}" for helper in self._helped[name].prior.helpers]
        return [f"{name}_z" if name in self._non_centred else name]

    def from_state(self, state: State, rng: Generator) -> dict[str, Array]:
        """Give their values, drawing whatever the state leaves open from its conditional."""
        named, free = self._named(state), dict[str, Array]()
        for name in named:
            free |= self._behind(name, named, state, rng)
        return free

    def behind(self, name: str, state: State, rng: Generator) -> dict[str, Array]:
        """Do `from_state` for the `sources` of one named variable."""
        return self._behind(name, self._named(state, (name, f"{name}_sd")), state, rng)

    def _named(self, state: State, only: tuple[str, ...] | None = None) -> dict[str, Array]:
        return {name: value for name, (_, value) in to_named(self._parameters, state, only).items()}

    def _behind(
        self, name: str, named: Mapping[str, Array], state: State, rng: Generator
    ) -> dict[str, Array]:
        values = [named[name]]
        if name in self._non_centred:
            values = [named[name] / np.expand_dims(named[f"{name}_sd"], -self._non_centred[name])]
        elif side := self._helped.get(name):
            matrix = oriented(side, named[name])
            helpers = side.prior.to_helpers(rng, matrix, side.entry_sd(state), side.hyper(state))
            values = [oriented(side, each) for each in helpers]
        return dict(zip(self.sources(name), values, strict=True))

    def to_state(self, free: Mapping[str, Array]) -> State:
        """Undo `from_state`."""
        named = dict(free)
        for name, ndim in self._non_centred.items():
            named[name] = free[f"{name}_z"] * np.expand_dims(free[f"{name}_sd"], -ndim)
        # A matrix may need the scales in the state, so a helper holds its place at first.
        state = from_named(
            self._parameters, named | {n: free[self.sources(n)[0]] for n in self._helped}
        )
        for name, side in self._helped.items():
            helpers = [oriented(side, free[source]) for source in self.sources(name)]
            matrix = side.prior.from_helpers(helpers, side.entry_sd(state), side.hyper(state))
            state[f"{side.name}_coef"][..., : side.n_features, : side.rank] = matrix
        return state
