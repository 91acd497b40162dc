"""Checks of the sizes that describe a problem."""

from typing import Any

import numpy as np

from imc_prob._support.checks import check_count, check_positive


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
