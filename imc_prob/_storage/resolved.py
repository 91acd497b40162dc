"""The resolved model as JSON and arrays, so that no later default can reach a saved fit."""

from dataclasses import replace
from typing import Any

from imc_prob._data import Data, records_of
from imc_prob._model.features import CellEffects, TableFeatures
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Pooling, Side
from imc_prob._model.spec import Spec
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Params

_GROUP_ARRAYS = ("centre", "size", "mean_squares", "varies", "unit")
_SIDE_ARRAYS = ("scale", "learns_scale", "constant_sd", "own_scale", "group_scale")
_CELL_ARRAYS = ("centre", "size", "varies")


def model_to_arrays(problem: Problem) -> tuple[dict[str, Any], dict[str, Array]]:
    """Give every centre and size of a problem."""
    outcome, arrays = problem.outcome, dict[str, Array]()
    meta: dict[str, Any] = {"centre": outcome.centre, "spread": outcome.spread}
    meta["noise"] = {each.name: [each.law.family, each.law.arguments] for each in outcome.noise}
    for side in problem.sides:
        group = side.features
        meta[side.name] = {
            "magnitude": side.magnitude,
            "pooling": side.pooling,
            "names": group.names,
            "is_identity": group.is_identity,
            "constants": dict(group.constants),
        }
        arrays |= {f"{side.name}_{name}": getattr(group, name) for name in _GROUP_ARRAYS}
        arrays |= {f"{side.name}_{name}": getattr(side, name) for name in _SIDE_ARRAYS}
    if term := problem.cell_features:
        meta["cell_features"] = {"names": term.names, "scale": term.scale}
        arrays |= {f"cell_{name}": getattr(term, name) for name in _CELL_ARRAYS}
    return meta, arrays


def model_from_arrays(spec: Spec, data: Data, meta: Params, arrays: Params) -> Problem:
    records, sides = records_of(data), []
    for entities, prior in zip(records.sides, spec.priors, strict=True):
        own = meta[entities.side]
        group = TableFeatures(
            names=own["names"],
            is_identity=own["is_identity"],
            prior=prior,
            constants=own["constants"],
            **{name: arrays[f"{entities.side}_{name}"] for name in _GROUP_ARRAYS},
        )
        sizes = {name: arrays[f"{entities.side}_{name}"] for name in _SIDE_ARRAYS}
        pooling = own["pooling"] and Pooling(*own["pooling"])
        sizes |= {"magnitude": own["magnitude"], "centre": meta["centre"], "pooling": pooling}
        sides.append(Side(entities, group, spec.rank, **sizes))
    rows, cols = sides
    outcome = spec.likelihood.resolve(records, rows.has_constant, (meta["centre"], meta["spread"]))
    # The likelihood knows each parameter's shape and start, and the file its prior.
    noise = [each._replace(law=Law(*meta["noise"][each.name])) for each in outcome.noise]
    term = None
    if "cell_features" in meta:
        numbers = {name: arrays[f"cell_{name}"] for name in _CELL_ARRAYS}
        term = CellEffects(**meta["cell_features"], **numbers)
    return Problem(spec, data, replace(outcome, noise=tuple(noise)), rows, cols, term)


def with_data(problem: Problem, data: Data) -> Problem:
    """Give the same model, with every centre and size as it is, on other data."""
    return model_from_arrays(problem.spec, data, *model_to_arrays(problem))
