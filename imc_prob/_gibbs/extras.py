"""The unknowns that are updated between compiled sweeps, so that other fits pay nothing for them.

These are the scales that components share, a prior's multipliers, the groups' sds
and the coefficients of cell features.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy import linalg, sparse

from imc_prob._gibbs.hyper import update_pools
from imc_prob._gibbs.stretch import draw_half_t_sds, stretch, update_group_sds
from imc_prob._gibbs.sweep import DENSE, EXACT
from imc_prob._gibbs.workspace import Halves, from_tiles, to_tiles
from imc_prob._model.features import CellEffects
from imc_prob._model.problem import Problem
from imc_prob._support.types import Array

_BATCH = 8192  # cells whose features stay in the cache
_SWEEPS = 3  # of the fit of row and column means to each feature


class CellWeights:
    """gamma and its sd.

    A feature that is much the same along a row competes with that row's bias. So every other step,
    at random, moves gamma together with the biases, by what they can explain of each feature.
    """

    def __init__(self, problem: Problem, term: CellEffects, halves: Halves) -> None:
        self._term, self._halves, at = term, halves, problem.outcome.at
        self._design = term.design(at) / term.size
        self.arrays = {each.key: np.array(each.start) for each in term.parameters}
        self._swept, self._means = self._design, list[Array]()
        if problem.outcome.has_intercept:
            self._swept = self._design.copy()
            self._means = [np.zeros((side.size, term.size.size)) for side in problem.sides]
            for index, means in [*zip((at.rows, at.cols), self._means, strict=True)] * _SWEEPS:
                shares = 1 / np.bincount(index)[index]
                step = sparse.csr_array((shares, (index, np.arange(index.size)))) @ self._swept
                means += step
                self._swept -= step[index]

    def values(self) -> Array:
        """Give the term (m,) at the observations."""
        return self._design @ (self.arrays["cell_weights"] * self._term.size)

    def update_sd(self, rng: Generator) -> None:
        """Draw the sd given gamma."""
        standard = self.arrays["cell_weights"] * self._term.size
        sd, scale = self.arrays["cell_weights_sd"].reshape(1), np.array([self._term.scale])
        draw_half_t_sds(rng, sd, standard.size, np.array([standard @ standard]), scale)

    def draw(self, rng: Generator, z: Array, w: Array, x: Array) -> None:
        """Draw gamma for Gaussian observations z of precision w. The caller refreshes x."""
        with_biases = bool(self._means) and rng.random() < 0.5
        design, w = self._swept if with_biases else self._design, np.broadcast_to(w, x.shape)
        weights, prior = self.arrays["cell_weights"], self.arrays["cell_weights_sd"] ** -2
        precision, score = prior * np.eye(weights.size), -prior * weights * self._term.size
        for first in range(0, x.size, _BATCH):
            part = slice(first, first + _BATCH)
            weighted = design[part].T * w[part]
            precision += weighted @ design[part]
            score += weighted @ (z[part] - x[part])
        moved = [(self._halves[k].rows, self._means[k]) for k in (0, 1) if with_biases]
        biases = [from_tiles(rows.own[:, -1:], rows.n) for rows, _ in moved]
        for (rows, means), bias in zip(moved, biases, strict=True):
            precision += means.T @ means / rows.own_sd[-1] ** 2
            score += means.T @ bias[:, 0] / rows.own_sd[-1] ** 2
        # By eigenvalues, since rounding can push those of collinear features below the prior's.
        values, vectors = linalg.eigh(precision)
        values = np.maximum(values, prior)
        noise = rng.standard_normal(values.size) / values**0.5
        step = vectors @ (vectors.T @ score / values + noise)
        weights += step / self._term.size
        for (rows, means), bias in zip(moved, biases, strict=True):
            to_tiles(bias - means @ step[:, None], rows.own[:, -1:])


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
