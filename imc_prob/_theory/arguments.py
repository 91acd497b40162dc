"""Checks of the sizes, matrices and noise that describe a problem."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from imc_prob._model.spec import as_likelihood
from imc_prob._support.checks import check_count, check_positive
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array
from imc_prob.likelihoods._base import Likelihood

_LARGEST_ENTRY = 1e30  # the square of a product of four stays finite


def as_pair(name: str, value: Any) -> tuple[Any, Any]:
    """Require two values."""
    if not isinstance(value, tuple | list | np.ndarray) or len(value) != 2:
        raise TypeError(f"{name} must be a pair, not {value!r}.")
    return value[0], value[1]


def as_counts(name: str, value: Any, minimum: int = 1) -> tuple[int, int]:
    """Require two whole numbers of at least ``minimum``."""
    first, second = as_pair(name, value)
    for each in (first, second):
        check_count(f"Each of {name}", each, minimum)
    return int(first), int(second)


def check_observed(n_observed: float, shape: tuple[int, int]) -> None:
    """Require the range of m that the theorem allows."""
    check_positive("n_observed", n_observed)
    if not 4 <= n_observed <= shape[0] * shape[1]:
        raise ValueError(
            f"n_observed must be from 4 to the {shape[0] * shape[1]:,} cells of a "
            f"{shape[0]} x {shape[1]} matrix, not {n_observed:,}."
        )


def as_real_matrix(name: str, value: Any) -> Array:
    """Require a matrix of finite numbers, and give a dense copy."""
    if sparse.issparse(value):
        require_memory(8 * math.prod(value.shape), f"A dense {name}", "Use fewer features.")
        value = value.toarray()
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        matrix = np.array(np.ma.filled(value, np.nan), dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a matrix of real numbers: {error}.") from None
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"{name} must be a matrix with entries, not of shape {matrix.shape}.")
    if (bad := np.argwhere(~(np.abs(matrix) < _LARGEST_ENTRY))).size:
        i, j = bad[0]
        raise ValueError(
            f"{name} must be finite and below {_LARGEST_ENTRY:g} in size, but {name}[{i}, {j}] is "
            f"{matrix[i, j]}."
        )
    return matrix


def fully_fixed(value: str | Likelihood, user: str) -> Likelihood:
    """Require a likelihood with nothing to learn."""
    likelihood = as_likelihood(value)
    likelihood.require_known(user)
    return likelihood
