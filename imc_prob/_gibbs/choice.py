"""Choose between augmented data and the corrected sweep, which costs about three times as much."""

import numpy as np
from numpy.random import Generator

from imc_prob._model.problem import Problem
from imc_prob._support.types import Array, Params

_WORTH = 3.0
_SLOWEST_SHARE = 0.1  # of a side's ids


def may_correct(problem: Problem) -> bool:
    """Say whether a chain of this problem can take corrected sweeps."""
    likelihood, response = problem.likelihood, problem.response
    return likelihood.scorer(response, likelihood.initial_parameters(response)) is not None


def pays(rng: Generator, problem: Problem, x: Array, params: Params) -> bool:
    """Say whether augmented data would hold some ids back by more than correction costs.

    Augmented data claim to know an id better than its observations do. The ratio of the two
    precisions is about the number of sweeps that the id needs to forget where it was.
    """
    if not may_correct(problem):
        return False
    likelihood, response = problem.likelihood, problem.response
    claimed = np.broadcast_to(likelihood.augment(rng, response, x, params)[1], x.shape)
    true = likelihood.derivatives(response.y, x, likelihood.at_cells(params, response.at))[1]
    excess = claimed - _WORTH * true
    return any(
        np.sum(np.bincount(ids, excess) > 0) > _SLOWEST_SHARE * np.count_nonzero(np.bincount(ids))
        for ids in (response.rows, response.cols)
    )
