"""What a study or a cross-validation fits: our models, and rivals of the user's own."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from imc_prob._data import Data
from imc_prob._imc import IMC
from imc_prob._support.types import Array


@dataclass(frozen=True)
class Method:
    """A model, and how to fit it."""

    model: IMC
    call: str  # "fit" or "fit_map"
    options: dict[str, Any]


@dataclass(frozen=True)
class Rival:
    """Any ``function(data)`` whose result has ``predict(cells)``."""

    function: Callable[[Data], Any]


def read_methods(models: Any) -> dict[str, Method | Rival]:
    """Read a dict of models, their bound ``fit`` or ``fit_map``, partials of those, or rivals."""
    if isinstance(models, list | tuple):
        raise TypeError('Give several models as a dict by name, such as {"gaussian": model}.')
    if not isinstance(models, Mapping):
        method = _read_method("models", models)
        if isinstance(method, Rival):
            return {"rival": method}
        return {"posterior" if method.call == "fit" else "estimate": method}
    if not models:
        raise ValueError("models is empty.")
    for name in models:
        if not isinstance(name, str):
            raise TypeError(f"The names in models must be strings, not {name!r}.")
    return {name: _read_method(f"models[{name!r}]", each) for name, each in models.items()}


def _read_method(title: str, given: Any) -> Method | Rival:
    call = given.fit if isinstance(given, IMC) else given
    options: dict[str, Any] = {}
    if isinstance(given, partial) and not given.args:
        call, options = given.func, dict(given.keywords)
    if not callable(given) and not isinstance(given, IMC):
        raise TypeError(
            f"{title} must be an IMC, its fit or fit_map, such as functools.partial(model.fit, "
            f"draws=500), or a function of the data whose result has predict(cells), not {given!r}."
        )
    model = getattr(call, "__self__", None)
    if not isinstance(model, IMC) or call.__name__ not in ("fit", "fit_map"):
        check_call(f"{title} must take the data as its one argument", given, None)
        return Rival(given)
    if "random_seed" in options:
        raise ValueError(f"{title} sets random_seed, but the study gives each run its own.")
    if options.get("store") is not None:
        raise ValueError(f"{title} sets store, but its many fits cannot share one folder.")
    check_call(f"{title}: {call.__name__} does not take these options", call, None, **options)
    return Method(model, call.__name__, options)


def check_call(problem: str, function: Any, /, *arguments: Any, **keywords: Any) -> None:
    """Require a function that takes these arguments."""
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{problem}: {error}.") from None


def predicted_means(result: Any, cells: pd.DataFrame) -> Array:
    """Ask a rival's result for the means (cells,) of a table whose first columns are the ids."""
    if not callable(getattr(result, "predict", None)):
        raise TypeError(f"The method gave {type(result).__name__}, which has no predict(cells).")
    found = result.predict(cells.copy())
    if isinstance(found, Mapping) or hasattr(found, "columns"):
        names = list(found if isinstance(found, Mapping) else found.columns)
        if "mean" not in names:
            raise ValueError(f'predict gave a table without a column "mean": it has {names}.')
        for name in set(cells.columns[:2]) & set(names):
            if not np.array_equal(np.asarray(found[name]), np.asarray(cells[name])):
                raise ValueError(f"predict must keep the cells' order, but changed {name!r}.")
        found = found["mean"]
    means = np.asarray(found, dtype=float)
    if means.shape not in ((len(cells),), (len(cells), 1)):
        raise ValueError(f"predict gave shape {means.shape} for {len(cells):,} cells.")
    if count := np.count_nonzero(~np.isfinite(means)):
        raise ValueError(f"predict gave no finite mean for {count:,} of {len(cells):,} cells.")
    return means.ravel()
