"""Between a `State` and the free variables of the PyMC model.

Most named variables are free themselves. A point-mass P is ``P_slab * P_included``, and a
residual or bias is its sd times a standard normal ``_z``.
"""

from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from imc_prob._design import Side
from imc_prob._problem import Problem, State
from imc_prob._types import Array
from imc_prob._variables import from_named, matrix_name, variables

_NON_CENTRED = ("row_bias", "col_bias", "row_residual", "col_residual")


def has_point_mass(side: Side) -> bool:
    """Whether the side's matrix has entries that are exactly zero."""
    return bool(side.n_features and side.spike_slab and side.spike_slab.spike_ratio == 0)


def require_gradients(problem: Problem, user: str) -> None:
    """Refuse a prior that NUTS cannot sample."""
    if any(has_point_mass(side) for side in problem.sides):
        raise ValueError(
            f"{user} needs a prior that NUTS can sample, and this spike and slab has a point mass "
            "at zero. Give the spike a width, with prior=ip.priors.SpikeSlab(spike_ratio=0.05), "
            'or use prior="laplace" or "normal".'
        )


def oriented(side: Side, matrix: Array) -> Array:
    """Turn (feature, component) into the layout of P or Q, or back."""
    return matrix if side.name == "row" else matrix.T


class FreeVariables:
    """The mapping for one problem, on the variables' own scales."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._variables = problem, variables(problem)
        self._point_masses = {matrix_name(s): s for s in problem.sides if has_point_mass(s)}

    def sources(self, name: str) -> list[str]:
        """Name the free variables behind a named variable, apart from its sd."""
        if name in self._point_masses:
            return [f"{name}_slab", f"{name}_included"]
        return [f"{name}_z" if name in _NON_CENTRED else name]

    def from_state(self, state: State, rng: Generator) -> dict[str, Array]:
        """Give their values, drawing the slab of each zero from its conditional, the prior."""
        free = {each.name: each.read(state) for each in self._variables}
        for name in _NON_CENTRED:
            if name in free:
                free[f"{name}_z"] = free.pop(name) / free[f"{name}_sd"]
        for name, side in self._point_masses.items():
            matrix = free.pop(name)
            sd = oriented(side, np.outer(side.unit, state[f"{side.name}_scale"][: side.rank]))
            free[f"{name}_slab"] = np.where(matrix != 0, matrix, rng.normal(0, sd))
            free[f"{name}_included"] = matrix != 0
        return free

    def to_state(self, free: Mapping[str, Array]) -> State:
        """Undo `from_state`."""
        named = dict(free)
        for name in _NON_CENTRED:
            if f"{name}_z" in free:
                named[name] = free[f"{name}_z"] * free[f"{name}_sd"]
        for name in self._point_masses:
            named[name] = free[f"{name}_slab"] * free[f"{name}_included"]
        return from_named(self._problem, named)
