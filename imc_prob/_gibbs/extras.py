"""The unknowns that are updated between compiled sweeps, so that other fits pay nothing for them.

These are the scales that components share, a prior's multipliers, the groups' sds
and the coefficients of cell features.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from imc_prob._gibbs.cell_weights import CellWeights
from imc_prob._gibbs.hyper import update_pools
from imc_prob._gibbs.stretch import stretch, update_group_sds
from imc_prob._gibbs.sweep import DENSE, EXACT
from imc_prob._gibbs.workspace import Halves
from imc_prob._model.problem import Problem
from imc_prob._support.types import Array


class Extras:
    """One chain's values of them. ``arrays`` has each under its key in a `State`."""

    def __init__(self, problem: Problem, halves: Halves) -> None:
        self._sides, self._halves = problem.sides, halves
        term = problem.cell_features
        self.weights = term and CellWeights(problem, term, halves)
        self.arrays: dict[str, Array] = dict(self.weights.arrays) if self.weights else {}
        for side, half in zip(self._sides, halves, strict=True):
            self.arrays |= {side.key(h.name): np.array(h.start) for h in side.hyperparameters}
            # These are the kernels' own arrays.
            if half.coefficients.prior.has_spike:
                for name, start, *_ in side.hyperparameters:
                    values = getattr(half.coefficients, name)
                    self.arrays[side.key(name)] = values.reshape(start.shape)
            if side.pooling:
                self.arrays[side.key("pools")] = half.coefficients.pools
            if side.groups:
                self.arrays[side.key("group_sd")] = half.coefficients.group_sd
        self._grouped = [k for k, side in enumerate(self._sides) if side.groups]
        self._mixtures = [
            (side, half.coefficients)
            for side, half in zip(self._sides, halves, strict=True)
            if side.prior.multipliers(side.hyper(self.arrays)) is not None
        ]

    def update_priors(self, rng: Generator, stage: int) -> None:
        """Draw multipliers and sds given the coefficients, and hand them to the kernels."""
        update_pools(rng, self._halves, stage == EXACT)
        for side, state in self._mixtures:
            state.unit[: side.rank] = side.unit
            if stage != DENSE:
                hyper, sd = side.hyper(self.arrays), np.outer(side.unit, state.scale[: side.rank])
                standard = state.coef[: side.n_features, : side.rank] / sd
                side.prior.update_multipliers(rng, side.entries, standard, hyper)
                state.unit[: side.rank] *= np.asarray(side.prior.multipliers(hyper)).T
        for k in self._grouped:
            update_group_sds(rng, self._sides[k], self._halves[k], learn=stage == EXACT)
        if self.weights and stage == EXACT:
            self.weights.update_sd(rng)

    def moves(
        self, rng: Generator, stage: int, z: Array, w: Array, base: Array, x: Array
    ) -> dict[str, Callable[[], None]]:
        """Name the moves that change x, which the caller refreshes after each.

        They are reversible for observations z of precision w. ``base`` is no side's part of x.
        """
        moves: dict[str, Callable[[], None]] = {}
        if self._grouped and stage == EXACT:
            moves["group_sds"] = partial(stretch, rng, self._sides, self._halves, z, w, base)
        if self.weights:
            moves["cell_weights"] = partial(self.weights.draw, rng, z, w, x)
        return moves
