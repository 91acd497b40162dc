"""Checks of numbers, pairs and choices, with messages that name them."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np


def _require_number(name: str, value: Any) -> None:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")


def check_positive(name: str, value: Any) -> None:
    _require_number(name, value)
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}.")


def check_optional_positive(name: str, value: Any) -> None:
    if value is not None:
        check_positive(name, value)


def check_probability(name: str, value: Any) -> None:
    _require_number(name, value)
    if not 0 < value < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}.")


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Sequence[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def as_pair(name: str, value: Any) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list | np.ndarray) or len(value) != 2:
        raise TypeError(f"{name} must be a pair, not {value!r}.")
    return value[0], value[1]


def as_counts(name: str, value: Any, minimum: int = 1) -> tuple[int, int]:
    first, second = as_pair(name, value)
    for each in (first, second):
        check_count(f"Each of {name}", each, minimum)
    return int(first), int(second)
