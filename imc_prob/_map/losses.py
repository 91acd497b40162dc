"""Costs of the latent values at a list of cells. Each takes x without offset and centre."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from imc_prob._data import CellPositions
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._base import Outcome

_SAMPLE = 500  # cells enough to compare two averages of curvature


@dataclass(frozen=True)
class LikelihoodLoss:
    """The negative log-likelihood, with all constants."""

    at: CellPositions  # with places of one integer type, so that the kernels compile once
    y: Array
    shift: Array  # offset plus centre
    outcome: Outcome
    params: Params

    @property
    def cells(self) -> tuple[Array, Array]:
        return self.at.rows, self.at.cols

    def take(self, keep: Array | slice) -> "LikelihoodLoss":
        return replace(self, at=self.at.take(keep), y=self.y[keep], shift=self.shift[keep])

    @cached_property
    def _at_cells(self) -> Params:
        return self.outcome.at_cells(self.params, self.at)

    @cached_property
    def _sample(self) -> tuple[slice, "LikelihoodLoss"]:
        some = slice(None, None, 1 + self.y.size // _SAMPLE)
        return some, self.take(some)

    def value(self, x: Array) -> float:
        with np.errstate(over="ignore", invalid="ignore"):  # a wild step is simply rejected
            densities = self.outcome.likelihood.log_density(self.y, x + self.shift, self._at_cells)
            return -float(densities.sum())

    def information(self, x: Array) -> Array:
        return self.outcome.likelihood.fisher_information(x + self.shift, self._at_cells)

    def derivatives(self, x: Array, scoring: bool) -> tuple[Array, Array]:
        """Give minus the cost's gradient, and a non-negative curvature."""
        score, weight = self.outcome.likelihood.derivatives(self.y, x + self.shift, self._at_cells)
        if scoring:
            # A reweighting curvature, such as Laplace noise's, hides what a new non-zero gains.
            some, sample = self._sample
            if weight[some].sum() > 1.25 * sample.information(x[some]).sum():
                weight = self.information(x)
        return score, weight

    def working(self) -> "Squares":
        """Give a least-squares stand-in, to start from."""
        target, weight = self.outcome.likelihood.guess(self.y, self.at.columns)
        return Squares(self.cells, target - self.shift, weight)


@dataclass(frozen=True)
class Squares:
    """Half a weighted sum of squares."""

    cells: tuple[Array, Array]
    target: Array
    weight: Array

    def value(self, x: Array) -> float:
        return 0.5 * float(self.weight @ (self.target - x) ** 2)

    def derivatives(self, x: Array, scoring: bool) -> tuple[Array, Array]:
        return self.weight * (self.target - x), self.weight


@dataclass(frozen=True)
class Walls:
    """The augmented Lagrangian's term for ``low <= x <= high``."""

    cells: tuple[Array, Array]
    low: float
    high: float
    stiffness: float
    multiplier: Array

    def force(self, x: Array) -> Array:
        """Give the cost's gradient, which is also the next multiplier."""
        pushed = x + self.multiplier / self.stiffness
        return self.stiffness * (pushed - np.clip(pushed, self.low, self.high))

    def value(self, x: Array) -> float:
        return 0.5 * float(np.sum(self.force(x) ** 2)) / self.stiffness

    def derivatives(self, x: Array, scoring: bool) -> tuple[Array, Array]:
        force = self.force(x)
        return -force, self.stiffness * (force != 0)
