"""The coefficients of the features of single observations."""

import numpy as np
from numpy.random import Generator
from scipy import linalg, sparse

from imc_prob._gibbs.stretch import draw_half_t_sds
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
