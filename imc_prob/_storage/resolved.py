"""The resolved model as JSON and arrays, so that no later default can reach a saved fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from imc_prob._data import Data, records_of
from imc_prob._model.groups import TableFeatures
from imc_prob._model.problem import Problem, sorted_observations
from imc_prob._model.sides import Side
from imc_prob._model.spec import Spec
from imc_prob._model.terms import CellEffects
from imc_prob._support.types import Array
from imc_prob.likelihoods._base import Response

_GROUP_ARRAYS = ("centre", "size", "mean_squares", "varies", "unit")
_SIDE_ARRAYS = ("scale", "learns_scale", "constant_sd", "residual_scale", "group_scale")
_CELL_ARRAYS = ("centre", "size", "varies")


def model_to_arrays(problem: Problem) -> tuple[dict[str, Any], dict[str, Array]]:
    """Give every centre and size of a problem."""
    response, arrays = problem.response, dict[str, Array]()
    meta: dict[str, Any] = {"centre": response.centre, "spread": response.spread}
    meta["noise"] = {each.name: [each.family, each.arguments] for each in response.noise}
    for side in problem.sides:
        group = side.features
        meta[side.name] = {
            "magnitude": side.magnitude,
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


def model_from_arrays(
    spec: Spec, data: Data, meta: Mapping[str, Any], arrays: Mapping[str, Array]
) -> Problem:
    """Undo `model_to_arrays`."""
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
        sides.append(Side(entities, group, spec.rank, magnitude=own["magnitude"], **sizes))
    y, at, order = sorted_observations(spec.likelihood, records)
    rows, cols = sides
    response = Response(
        y, at, rows.size, cols.size, meta["centre"], meta["spread"], rows.has_constant
    )
    # The likelihood knows each parameter's shape and start, and the file its prior.
    noise = [
        replace(each, family=meta["noise"][each.name][0], arguments=meta["noise"][each.name][1])
        for each in spec.likelihood.default_parameters(response)
    ]
    term = None
    if "cell_features" in meta:
        numbers: dict[str, Any] = {name: arrays[f"cell_{name}"] for name in _CELL_ARRAYS}
        term = CellEffects(**meta["cell_features"], **numbers)
    return Problem(spec, data, replace(response, noise=tuple(noise)), order, rows, cols, term)
