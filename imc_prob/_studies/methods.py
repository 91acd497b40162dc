"""What a study or a cross-validation fits: our models, and rivals of the user's own."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from imc_prob._data import Data, records_of
from imc_prob._imc import IMC
from imc_prob._results.check.diagnostics import ConvergenceWarning
from imc_prob._results.posterior import Posterior
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, Table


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
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{problem}: {error}.") from None


def fit_method(method: Method | Rival, data: Data, seed: int, shares_cores: bool) -> Any:
    """Fit without a word: the caller counts the fits that did not converge, and warns once."""
    if isinstance(method, Rival):
        call = method.function
    else:
        options: dict[str, Any] = {"random_seed": seed}
        if method.call == "fit":
            options |= {"progressbar": False, "compute_convergence_checks": False}
            options |= {"cores": 1} if shares_cores else {}
        call = partial(getattr(method.model, method.call), **options | method.options)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = call(data)
    if isinstance(result, Posterior) and result.partial:  # it caught a Ctrl-C that was meant for us
        raise KeyboardInterrupt
    return result


def predicted_columns(result: Any, cells: pd.DataFrame) -> dict[str, Array]:
    """Give a rival's ``"mean"``, and its ``"lower"`` and ``"upper"`` if it has those."""
    if not callable(getattr(result, "predict", None)):
        raise TypeError(f"The method gave {type(result).__name__}, which has no predict(cells).")
    found, limits = result.predict(cells.copy()), {}
    if isinstance(found, Mapping) or hasattr(found, "columns"):
        names = list(found if isinstance(found, Mapping) else found.columns)
        if "mean" not in names:
            raise ValueError(f'predict gave a table without a column "mean": it has {names}.')
        for name in set(cells.columns[:2]) & set(names):
            if not np.array_equal(np.asarray(found[name]), np.asarray(cells[name])):
                raise ValueError(f"predict must keep the cells' order, but changed {name!r}.")
        limits = {name: np.asarray(found[name], float) for name in {"lower", "upper"} & set(names)}
        found = found["mean"]
    means = np.asarray(found, dtype=float)
    if means.shape not in ((len(cells),), (len(cells), 1)):
        raise ValueError(f"predict gave shape {means.shape} for {len(cells):,} cells.")
    if count := np.count_nonzero(~np.isfinite(means)):
        raise ValueError(f"predict gave no finite mean for {count:,} of {len(cells):,} cells.")
    return {"mean": means.ravel(), **limits}


def feature_table(data: Data, cells: Table | None = None) -> pd.DataFrame:
    """Give each cell's row features and column features, as numbers on one line.

    They are encoded as for a fit of ``data``, but not centred or scaled. Use it to give the same
    inputs to a rival, such as a scikit-learn model, in `run_study` or `cross_validate`. Groups
    of `imc_prob.features` and the features of single cells are not in it.

    Parameters
    ----------
    data : Data
    cells : DataFrame, optional
        With the data's id columns. By default the observations, in the order of `Data.to_frame`.

    Returns
    -------
    pandas.DataFrame
        A line for each cell, with columns such as ``"row:age"`` and ``"col:carrier=AA"``.
    """
    records = records_of(data)
    found = records.cells(records.frame() if cells is None else cells)
    names = [f"{side.side}:{name}" for side in records.sides for name in side.feature_names]
    if not names:
        raise ValueError("The data have no row_features and no col_features.")
    require_memory(16 * len(found) * len(names), "This table", "Ask for fewer cells at a time.")
    parts = [
        each.features[each.index] for each in (found.rows, found.cols) if each.features is not None
    ]
    dense = [part.toarray() if sparse.issparse(part) else part for part in parts]
    return pd.DataFrame(np.hstack(dense), columns=names, copy=False)
