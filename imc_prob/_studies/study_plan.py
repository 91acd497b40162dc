"""A study's settings: checked, and spelled out one by one."""

import itertools
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from imc_prob._studies.identity import digest
from imc_prob._studies.methods import check_call
from imc_prob._studies.study_tables import RESULTS
from imc_prob._theory.simulation import complete_setting

_PAIRS = ("shape", "n_features", "coefficient_range")


def read_settings(settings: Any, simulator: Any) -> tuple[list[str], list[dict[str, Any]]]:
    """Give the names that the user set, and every distinct setting of the grids in full."""
    if simulator is not None and not callable(simulator):
        raise TypeError(f"simulator must be a function or None, not {type(simulator).__name__}.")
    pairs = _PAIRS if simulator is None else ()
    grids = [settings] if isinstance(settings, Mapping) else settings
    if not isinstance(grids, Sequence) or not all(isinstance(grid, Mapping) for grid in grids):
        raise TypeError(
            "settings must be a dict of simulate's arguments, with a list for each that varies, "
            f"or a list of such dicts, not {settings!r}."
        )
    distinct: dict[str, dict[str, Any]] = {}
    for grid in grids:
        for values in itertools.product(*(_axis(name, grid[name], pairs) for name in grid)):
            setting = _checked(dict(zip(grid, values, strict=True)), simulator)
            distinct.setdefault(digest(setting), setting)
    if not distinct:
        raise ValueError("settings is empty.")
    return list(dict.fromkeys(name for grid in grids for name in grid)), list(distinct.values())


def _checked(setting: dict[str, Any], simulator: Any) -> dict[str, Any]:
    if simulator is None:
        return complete_setting(setting)
    if taken := [name for name in setting if name in (*RESULTS, "random_seed")]:
        raise ValueError(f"The study uses the name {taken[0]!r} itself: rename that setting.")
    problem = "The simulator must take random_seed and each setting by name"
    check_call(problem, simulator, random_seed=0, **setting)
    return setting


def _axis(name: str, given: Any, pairs: tuple[str, ...]) -> list[Any]:
    if not isinstance(given, list | range | np.ndarray):
        return [given]
    values = given.tolist() if isinstance(given, np.ndarray) else given
    if len(values) == 0:
        raise ValueError(f"settings[{name!r}] is empty.")
    if name in pairs and all(isinstance(each, Real) for each in values):
        raise TypeError(
            f"settings[{name!r}] is a list, so it is read as an axis of the grid, but each {name} "
            "is a pair. Write one pair as a tuple, and several as a list of tuples."
        )
    return [tuple(each) if isinstance(each, list) else each for each in values]
