"""A batch of cells that most reduces the posterior variance of the whole matrix."""

import numpy as np

from imc_prob._data import Cells, Lookup
from imc_prob._results.act.covariance import Covariance
from imc_prob._results.predict.noise import detection_limits, information
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array

# A look's noise is at least this share of its cell's variance, or rounding would decide the picks.
_LEAST_NOISE = 1e-6


def most_informative(
    predictor: Predictor, cells: Cells, whole: tuple[Lookup, Lookup], k: int
) -> tuple[Array, Array]:
    """Pick k cells greedily, and give the fall in the matrix's mean variance that each brings.

    The posterior is taken as Gaussian, and a look at cell c as x_c plus noise of variance
    ``1 / information``. It lowers cell t's variance by ``Cov(t, c)^2 / (Var(c) + noise)`` whatever
    it shows, so each pick can be conditioned on the earlier ones before any is measured.
    """
    problem, seen = predictor.problem, np.empty(len(cells))
    limits = detection_limits(problem.records)
    for index, x, params in predictor.blocks(cells):
        seen[index] = information(problem.likelihood, x, params, limits)
    covariance = Covariance(predictor, cells, whole)
    reach, variance = covariance.reach(), covariance.variance.copy()
    noise = np.maximum(1 / np.maximum(seen, 1e-300), _LEAST_NOISE * variance)
    # Pick a takes away f_a f_a' from the covariance. These hold f_a at the cells, its mean product
    # with each cell's first covariances, and its mean products with the other picks' f.
    steps, pulls = np.empty((2, k, len(cells)))
    overlap = np.empty((k, k))
    picks, scores = np.empty(k, dtype=np.intp), np.empty(k)
    for a in range(k):
        gains = np.maximum(reach, 0) / (np.maximum(variance, 0) + noise)
        gains[picks[:a]] = -np.inf
        picks[a] = best = np.argmax(gains)
        scores[a], sd = gains[best], np.sqrt(max(variance[best], 0) + noise[best])
        first, product = covariance.with_cell(int(best))
        earlier = steps[:a, best]
        overlap[a, :a] = overlap[:a, a] = (pulls[:a, best] - overlap[:a, :a] @ earlier) / sd
        overlap[a, a] = scores[a]
        steps[a] = (first - earlier @ steps[:a]) / sd
        pulls[a] = (product - earlier @ pulls[:a]) / sd
        reach += steps[a] * (steps[a] * scores[a] - 2 * (pulls[a] - overlap[a, :a] @ steps[:a]))
        variance -= steps[a] ** 2
    return picks, scores
