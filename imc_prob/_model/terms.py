"""The summands of x. Each says its value once in NumPy and once in PyTensor.

The compiled engines keep inner loops of their own, which the tests hold to these.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import kernel
from imc_prob._compiled.scales import HALF_T_DF
from imc_prob._data import CellPositions
from imc_prob._model.parameters import Parameter, State, Variable
from imc_prob._support.types import Array


class Tensors(Protocol):
    """The PyMC variables that terms are made of."""

    u: Any  # (n1, rank)
    v: Any  # (n2, rank)
    alpha: Any  # (n1,)
    beta: Any  # (n2,)

    def intercept(self) -> Any:
        """Add mu to the PyMC model."""

    def weights(self, name: str, scale: float, size: Array) -> Any:
        """Add normal weights of sd ``s / size``, and s, which is half-t of this scale."""


class Term(ABC):
    """One summand of x: a matrix of low rank, or a value for each cell, or both."""

    def parameters(self) -> list[Parameter]:
        """List its unknowns, beside those of the two sides."""
        return []

    def factor(self, side_index: int, theta: Array) -> Array | None:
        """Write it as ``left @ right.T``: give one of those, from theta (ids, width, ...)."""
        return None

    def at_cells(self, draws: State, at: CellPositions) -> Array | float:
        """Give the rest, to broadcast with (cells, draws)."""
        return 0.0

    def draw_prior(self, rng: Generator) -> State:
        """Draw each of `parameters` from its prior."""
        return {}

    def unknown(
        self, draws: State, at: CellPositions, rng_of: Callable[[int], Generator]
    ) -> Array | float:
        """Draw from the prior what `at_cells` cannot know of some cells, by keyed generators."""
        return 0.0

    @abstractmethod
    def graph(self, tensors: Tensors, at: CellPositions) -> Any:
        """Give it (cells,) in PyTensor."""


@dataclass(frozen=True)
class Interaction(Term):
    """``u_i . v_j``."""

    rank: int

    def factor(self, side_index: int, theta: Array) -> Array:
        return theta[:, : self.rank]

    def graph(self, tensors: Tensors, at: CellPositions) -> Any:
        return (tensors.u[at.rows] * tensors.v[at.cols]).sum(axis=1)


@dataclass(frozen=True)
class Biases(Term):
    """``mu + alpha_i + beta_j``. The rows' last column of theta is mu + alpha less the centre."""

    centre: float

    def factor(self, side_index: int, theta: Array) -> Array:
        bias, ones = theta[:, -1:], np.ones_like(theta[:, -1:])
        return np.hstack([ones, bias] if side_index else [bias + self.centre, ones])

    def graph(self, tensors: Tensors, at: CellPositions) -> Any:
        return (tensors.intercept() + tensors.alpha)[at.rows] + tensors.beta[at.cols]


class Offset(Term):
    """The known part of each cell."""

    def at_cells(self, draws: State, at: CellPositions) -> Array:
        return at.offset[:, None]

    def graph(self, tensors: Tensors, at: CellPositions) -> Any:
        return at.offset


@dataclass(frozen=True, eq=False)
class CellEffects(Term):
    """``c_ij . gamma``. Entry f of gamma is normal with sd ``cell_weights_sd / size[f]``."""

    names: list[str]
    centre: Array  # (k,)
    size: Array  # (k,)
    varies: Array  # (k,) False where the training data say nothing, so new values are ignored
    scale: float  # of cell_weights_sd's half-t prior

    def design(self, at: CellPositions) -> Array:
        """Give the centred features (cells, k)."""
        return (at.columns["features"] - self.centre) * self.varies

    def parameters(self) -> list[Parameter]:
        weights = Variable("cell_weights", ("cell_feature",))
        return [
            Parameter(weights.name, np.zeros(self.size.size), (weights,)),
            Parameter("cell_weights_sd", np.array(self.scale), (Variable("cell_weights_sd", ()),)),
        ]

    def at_cells(self, draws: State, at: CellPositions) -> Array | float:
        # Cells that stand for no observation, as in rankings, have their features at the centre.
        return self.design(at) @ draws["cell_weights"].T if "features" in at.columns else 0.0

    def draw_prior(self, rng: Generator) -> State:
        sd = self.scale * abs(rng.standard_t(HALF_T_DF))
        return {"cell_weights": rng.normal(0, sd / self.size), "cell_weights_sd": sd}

    def unknown(
        self, draws: State, at: CellPositions, rng_of: Callable[[int], Generator]
    ) -> Array | float:
        if "unseen" not in at.columns or not at.columns["unseen"].any():
            return 0.0
        keys, places = np.unique(at.columns["unseen"], return_inverse=True)
        sd = draws["cell_weights_sd"]
        drawn = np.array([rng_of(key).normal(0, sd * bool(key)) for key in keys])
        return sum(drawn[column] for column in places.reshape(len(at), -1).T)

    def graph(self, tensors: Tensors, at: CellPositions) -> Any:
        return self.design(at) @ tensors.weights("cell_weights", self.scale, self.size)


def low_rank(terms: Sequence[Term], side_index: int, theta: Array) -> Array:
    """Give one of two factors (ids, k, ...) whose product is x, less the terms of single cells."""
    parts = [term.factor(side_index, theta) for term in terms]
    return np.ascontiguousarray(np.hstack([part for part in parts if part is not None]))


def latent_values(
    terms: Sequence[Term], factors: tuple[Array, Array], draws: State, at: CellPositions
) -> Array:
    """Give x (cells, draws), from what `low_rank` gave as (ids, k, draws) and flat draws."""
    x = np.zeros((len(at), factors[0].shape[2]))
    x += sum(term.at_cells(draws, at) for term in terms)
    _add_products(*factors, at.rows.astype(np.intp), at.cols.astype(np.intp), x)
    return x


@kernel
def _add_products(left: Array, right: Array, rows: Array, cols: Array, x: Array) -> None:
    for cell in range(rows.size):
        i, j = rows[cell], cols[cell]
        for k in range(left.shape[1]):
            for draw in range(x.shape[1]):
                x[cell, draw] += left[i, k, draw] * right[j, k, draw]
