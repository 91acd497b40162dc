"""A posterior's draws as ArviZ groups."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from imc_prob._data import Cells
from imc_prob._model.disk_draws import DiskDraws
from imc_prob._model.free import FreeVariables
from imc_prob._model.labels import coords, labels
from imc_prob._model.parameters import State, Variable, select_draws
from imc_prob._model.problem import Problem
from imc_prob._results.predict.prediction import cell_draws, encoded_values
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array

if TYPE_CHECKING:
    import xarray as xr

_SAMPLE = ("chain", "draw")


def dataset(variables: dict[str, tuple[tuple[str, ...], Array]], **given: Any) -> "xr.Dataset":
    """Label arrays (chain, draw, *dims)."""
    import xarray as xr

    built = xr.Dataset({name: (_SAMPLE + dims, a) for name, (dims, a) in variables.items()})
    numbered = {dim: np.arange(size) for dim, size in built.sizes.items()}
    return built.assign_coords(numbered | given).assign_attrs(inference_library="imc_prob")


def id_labels(cells: Cells) -> dict[str, tuple[str, Array]]:
    """Give the cells' row and column ids, along the dimension ``cell``."""
    rows, cols = (labels(pd.Index(cells.frame.iloc[:, k])) for k in (0, 1))
    return {"cell_row": ("cell", rows), "cell_col": ("cell", cols)}


def posterior_group(problem: Problem, identified: dict[str, Any]) -> "xr.Dataset":
    """Label what the data identify."""
    term = problem.cell_features
    return dataset(identified, **({"cell_feature": labels(term.names)} if term else {}))


def constant_group(cells: Cells) -> "xr.Dataset":
    """Say which cells the posterior group holds."""
    import xarray as xr

    return xr.Dataset(id_labels(cells), {"cell": np.arange(len(cells))})


def factor_group(problem: Problem, draws: State, seed: int) -> "xr.Dataset":
    """Give every variable of the PyMC model, which would redraw a missing one from its prior.

    Helpers are as large as what they stand behind, so they are computed when first read. So are
    draws on disk, and then only the part that is asked for.
    """
    from imc_prob._results.read.lazy import by_draw, lazy

    free, leading = FreeVariables(problem), draws["row_coef"].shape[:2]
    one_draw = free.from_state(select_draws(draws, 0, 0), np.random.default_rng(seed))
    listed = [(v, draws[each.key]) for each in problem.parameters for v in each.variables]
    variables, helpers = {}, {}
    for place, (variable, whole) in enumerate(listed):
        name, dims, on_disk = variable.name, variable.dims, isinstance(whole, DiskDraws)
        read = partial(_one_draw, variable, whole)
        variables[name] = dims, by_draw(read, leading) if on_disk else variable.read(whole)
        for source in free.sources(name):
            if on_disk and variable.non_centred:  # which takes no random numbers
                helpers[source] = dims, by_draw(partial(_one_z, problem, draws, name), leading)
            elif source != name:
                compute = partial(_helper, problem, draws, name, source, [place, seed])
                dtype = np.int64 if one_draw[source].dtype == bool else float
                helpers[source] = dims, lazy(compute, variables[name][1].shape, dtype)
    return dataset(variables | helpers, **coords(problem))


def _one_draw(variable: Variable, whole: DiskDraws, chain: int, draw: int) -> Array:
    return variable.read(whole[chain, draw])


def _one_z(problem: Problem, draws: State, name: str, chain: int, draw: int) -> Array:
    return _helper(problem, select_draws(draws, [chain], [draw]), name, f"{name}_z", [0])[0]


def _helper(problem: Problem, draws: State, name: str, source: str, seed: list[int]) -> Array:
    return FreeVariables(problem).behind(name, draws, np.random.default_rng(seed))[source]


def observed_group(problem: Problem) -> "xr.Dataset":
    """Give the observed values, in the order of `Data.to_frame`."""
    import xarray as xr

    y = np.empty(problem.order.size)
    y[problem.order] = problem.likelihood.decode(problem.response.y)
    return xr.Dataset({"y": ("observation", y)}, {"observation": np.arange(y.size)})


def pointwise_groups(
    predictor: Predictor, cells: Cells, log_likelihood: bool, posterior_predictive: bool
) -> "dict[str, xr.Dataset]":
    """Give the groups that have a value for each draw and observation."""
    size = 8 * predictor.size * len(cells) * (log_likelihood + posterior_predictive)
    require_memory(size, "Arrays of draws by observations", "compare() does LOO without them.")
    arrays = {}
    if log_likelihood:
        y, values = encoded_values(predictor, cells)[0], np.empty((predictor.size, len(cells)))
        for index, x, params in predictor.blocks(cells):
            values[:, index] = predictor.problem.likelihood.log_density(y[index, None], x, params).T
        arrays["log_likelihood"] = values.reshape(*predictor.shape, -1)
    if posterior_predictive:
        arrays["posterior_predictive"] = cell_draws(predictor, cells, "observation")
    return {group: dataset({"y": (("observation",), a)}) for group, a in arrays.items()}
