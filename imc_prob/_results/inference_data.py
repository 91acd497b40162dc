"""A posterior's draws as ArviZ groups."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from imc_prob._data import Cells
from imc_prob._model.draws import Draws
from imc_prob._model.free import FreeVariables
from imc_prob._model.parameters import Variable
from imc_prob._model.problem import Problem, coords, labels
from imc_prob._results.fit import Fit
from imc_prob._results.predict.prediction import cell_draws, encoded_values
from imc_prob._support.arviz import native
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, Seed

if TYPE_CHECKING:
    import xarray as xr

SAMPLE = ("chain", "draw")


def dataset(variables: dict[str, tuple[tuple[str, ...], Array]], **given: Any) -> "xr.Dataset":
    """Label arrays (chain, draw, *dims)."""
    import xarray as xr

    built = xr.Dataset({name: (SAMPLE + dims, a) for name, (dims, a) in variables.items()})
    numbered = {dim: np.arange(size) for dim, size in built.sizes.items()}
    return built.assign_coords(numbered | given).assign_attrs(inference_library="imc_prob")


def id_labels(cells: Cells) -> dict[str, tuple[str, Array]]:
    """Give the cells' row and column ids, along the dimension ``cell``."""
    rows, cols = (labels(pd.Index(cells.frame.iloc[:, k])) for k in (0, 1))
    return {"cell_row": ("cell", rows), "cell_col": ("cell", cols)}


def to_idata(fit: Fit, likelihood: bool, predictive: bool, prior: bool, seed: Seed) -> Any:
    import xarray as xr

    if likelihood or predictive:
        fit.require_converged()
    problem, predictor = fit.problem, replace(fit, is_allowed=True).predictor(seed)
    features = {"cell_feature": labels(term.names)} if (term := problem.cell_features) else {}
    y = fit.records.values.copy()
    if problem.likelihood.support.discrete:  # bits may have been given as -1 and 1
        y[problem.outcome.index] = problem.likelihood.decode(problem.outcome.y)
    # ArviZ 1 cannot summarise beside a coordinate that is no index, so the ids go apart.
    ids = xr.Dataset(id_labels(fit.watched), {"cell": np.arange(len(fit.watched))})
    groups = {
        "posterior": dataset(fit.identified, **features).copy(True),
        "constant_data": ids.copy(True),
        "factors": _factors(problem, fit.draws, fit.seed),
        "observed_data": xr.Dataset({"y": ("observation", y)}, {"observation": np.arange(y.size)}),
    }
    if stats := fit.sample_stats:
        groups["sample_stats"] = dataset({name: ((), a.copy()) for name, a in stats.items()})
    if prior:
        groups["log_prior"] = _log_prior(problem, fit.draws)
    if likelihood or predictive:
        size = 8 * predictor.size * y.size * (likelihood + predictive)
        require_memory(size, "Arrays of draws by observations", "compare() does LOO without them.")
        cells, arrays = fit.records.own_cells(), {}
        if likelihood:
            encoded = encoded_values(predictor, cells)[0]
            values = np.empty((predictor.size, y.size))
            for index, x, params in predictor.blocks(cells):
                values[:, index] = problem.likelihood.log_density(encoded[index, None], x, params).T
            arrays["log_likelihood"] = values.reshape(*predictor.shape, -1)
        if predictive:
            arrays["posterior_predictive"] = cell_draws(predictor, cells, "observation")
        marks = {"discrete": problem.outcome.share_of_masses}  # for `compare`
        for name, array in arrays.items():
            groups[name] = dataset({"y": (("observation",), array)}).assign_attrs(marks)
    if fit.approximation:
        groups["posterior"].attrs["approximation"] = fit.approximation
    return native(groups)


def _factors(problem: Problem, draws: Draws, seed: int) -> "xr.Dataset":
    """Give every variable of the PyMC model, which would redraw a missing one from its prior.

    Helpers are as large as what they stand behind, so they are computed when read, as is any array
    that is not in memory; and then only in the draws that are asked for. The others are too large
    to copy, so they are read-only.
    """
    from imc_prob._results.lazy import by_draw

    free, variables = FreeVariables(problem), {}
    for place, each in enumerate(problem.variables):
        if draws.is_held(each.key):
            view = each.read({each.key: draws.by_chain(each.key)}).view()
            view.flags.writeable = False
            variables[each.name] = each.dims, view
        else:
            variables[each.name] = each.dims, by_draw(partial(_one_draw, each, draws), draws.shape)
        for source in set(free.sources(each.name)) - {each.name}:
            read = partial(_helper, free, draws, each.name, source, [place, seed])
            variables[source] = each.dims, by_draw(read, draws.shape)
    return dataset(dict(sorted(variables.items())), **coords(problem))


def _one_draw(variable: Variable, draws: Draws, draw: int) -> Array:
    return variable.read({variable.key: draws.read(variable.key, slice(draw, draw + 1))[0]})


def _helper(
    free: FreeVariables, draws: Draws, name: str, source: str, seed: list[int], draw: int
) -> Array:
    one = draws.take(slice(draw, draw + 1))  # of which only the arrays in use are read
    values = free.behind(name, one, np.random.default_rng([draw, *seed]))[source][0]
    return values.astype(np.int64 if values.dtype == bool else float)


def _log_prior(problem: Problem, draws: Draws) -> "xr.Dataset":
    """Give (chain, draw) for each variable whose prior has a fixed size, summed over its entries.

    A prior whose scale is learned is left out: scaling it along with its scale's prior would
    count one choice twice, and the many entries would drown the one number that was chosen.
    """
    found = {
        v.name: v.law.log_density(v.read(draws))
        for v in problem.variables
        if v.law and v.law.is_fixed
    }
    for side in (each for each in problem.sides if each.n_features):
        hyper, matrix = side.hyper(draws), side.matrix_name
        for name, values in side.prior.log_hyperpriors(side.entries, hyper).items():
            found[f"{matrix}_{name}"] = values
        if not side.learns_scale[0]:
            standard = side.coefficients(draws) / side.entry_sd(draws)
            hyper = {name: a if a.ndim == 3 else a[:, None] for name, a in hyper.items()}
            found[matrix] = side.prior.log_density(standard, hyper)
    return dataset({name: ((), a.reshape(*draws.shape, -1).sum(2)) for name, a in found.items()})
