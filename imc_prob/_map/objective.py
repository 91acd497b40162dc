"""The function that the solver minimises, and the points at which it is evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from imc_prob._map import kernels
from imc_prob._map.losses import LikelihoodLoss, Squares, Walls
from imc_prob._model.sides import Side
from imc_prob._support.types import Array, Matrix

PRICE, L1, RIDGE, BOUND = range(4)  # the layers of `Penalties.terms`; a penalty's is its degree


class Design:
    """A side's features, then any lines without observations that a limit covers."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.squares = matrix, (matrix * matrix).T
        self.columns = sparse.csc_array(matrix)
        # One index type means one compilation.
        self.columns.indptr = self.columns.indptr.astype(np.int64)
        self.columns.indices = self.columns.indices.astype(np.int64)


@dataclass(frozen=True)
class Penalties:
    """One side's penalties.

    A coefficient t costs ``price [t != 0] + l1 |t| + ridge t^2 / 2`` within ``|t| <= bound``, and
    an own effect e costs ``precision e^2 / 2``. An entry of theta costs ``shrinkage theta^2 / 2``.
    """

    side: Side
    design: Design
    terms: Array  # (4, r1 + constant, width)
    precision: Array  # (n, own effects)
    shrinkage: Array | None = None  # (n, width)

    @property
    def block(self) -> tuple[slice, slice]:
        """Where P (or Q') lies among the coefficients."""
        return slice(self.side.n_features), slice(self.side.rank)

    def theta(self, coef: Array, effects: Array) -> Array:
        """Give the factors (n, width)."""
        theta = np.ascontiguousarray(self.design.matrix @ coef)
        theta[:, self.side.first_own :] += effects
        return theta

    def costs(self, coef: Array, effects: Array) -> Array:
        """Give each column's penalties (3, width) of degree 0, 1 and 2."""
        powers = (coef != 0, np.abs(coef), 0.5 * coef * coef)
        costs = np.array([np.einsum("fk,fk->k", self.terms[d], powers[d]) for d in range(3)])
        costs[RIDGE, self.side.first_own :] += 0.5 * (self.precision * effects**2).sum(axis=0)
        if self.shrinkage is not None:
            costs[RIDGE] += 0.5 * (self.shrinkage * self.theta(coef, effects) ** 2).sum(axis=0)
        return costs


@dataclass(frozen=True)
class Point:
    """Both sides' unknowns, and what follows from them under one objective."""

    coef: Sequence[Array]
    effects: Sequence[Array]
    theta: Sequence[Array]
    x: Sequence[Array]  # at the cells of each loss
    value: float

    @property
    def n_free(self) -> int:
        """The number of unknowns that are not zero."""
        return sum(int(np.count_nonzero(each)) for each in (*self.coef, *self.effects))


@dataclass(frozen=True)
class Objective:
    """Some losses plus both sides' penalties."""

    halves: Sequence[Penalties]
    losses: Sequence[LikelihoodLoss | Squares | Walls]

    @property
    def rank(self) -> int:
        return self.halves[0].side.rank

    @property
    def observed(self) -> LikelihoodLoss:
        """The likelihood's loss, which comes first."""
        assert isinstance(self.losses[0], LikelihoodLoss)
        return self.losses[0]

    @property
    def has_prices(self) -> bool:
        return any(half.terms[PRICE].any() for half in self.halves)

    @property
    def has_free_factors(self) -> bool:
        """Whether u or v has own effects."""
        return any(half.side.has_own_factors for half in self.halves)

    def latent(self, theta: Sequence[Array], cells: tuple[Array, Array]) -> Array:
        """Give x at some cells, without offset and centre."""
        x = np.empty(cells[0].size)
        kernels.latent_values(*cells, *theta, self.rank, x)
        return x

    def at(self, coef: Sequence[Array], effects: Sequence[Array]) -> Point:
        """Evaluate the objective, after clipping the coefficients to their bounds."""
        coef = [
            np.ascontiguousarray(np.clip(each, -half.terms[BOUND], half.terms[BOUND]))
            for half, each in zip(self.halves, coef, strict=True)
        ]
        parts = list(zip(self.halves, coef, effects, strict=True))
        theta = [half.theta(*own) for half, *own in parts]
        x = [self.latent(theta, loss.cells) for loss in self.losses]
        value = sum(loss.value(each) for loss, each in zip(self.losses, x, strict=True))
        value += sum(float(half.costs(*own).sum()) for half, *own in parts)
        return Point(coef, effects, theta, x, value)

    def adopt(self, point: Point) -> Point:
        """Evaluate at a point of another objective."""
        return self.at(point.coef, point.effects)

    def origin(self) -> Point:
        coef = [np.zeros(half.terms.shape[1:]) for half in self.halves]
        return self.at(coef, [np.zeros(half.precision.shape) for half in self.halves])

    def copy(self, price_factor: float = 1.0) -> "Objective":
        """Give a copy with terms of its own, and the price of every non-zero multiplied."""
        factors = np.array([price_factor, 1, 1, 1])[:, None, None]
        return replace(self, halves=[replace(h, terms=h.terms * factors) for h in self.halves])

    def transformed(self, point: Point, bases: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """Multiply each side's components by a matrix (rank, rank), and give the unknowns."""
        coef, effects = [c.copy() for c in point.coef], [e.copy() for e in point.effects]
        for index, basis in enumerate(bases):
            coef[index][:, : self.rank] = coef[index][:, : self.rank] @ basis
            if self.halves[index].side.has_own_factors:
                effects[index][:, : self.rank] = effects[index][:, : self.rank] @ basis
        return coef, effects
