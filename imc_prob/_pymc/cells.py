"""The cells as ``pm.Data``, so that ``pm.set_data`` can put others in their place."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pymc.pytensorf import intX
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise

from imc_prob._data import CellPositions
from imc_prob._model.problem import Problem
from imc_prob._support.types import Array, Table

OBSERVATION, SIGNATURE = "observation", "imc_signature"
_ROLES = ("offset", "trials", "precision", "features")
_IN_RANGE = CheckAndRaise(
    ValueError,
    "row_index and col_index must be positions among the ids with observations. "
    "imc_prob.pymc_cells(cells) gives them.",
)


def data_of(at: CellPositions) -> dict[str, Array]:
    columns = {f"cell_{role}": at.columns[role] for role in _ROLES if role in at.columns}
    return {"row_index": at.rows, "col_index": at.cols} | columns


def why_fixed(model: pm.Model, problem: Problem, offset: Any) -> str:
    """Name what ties the graph to the fitted cells, if anything does."""
    outcome = problem.outcome
    if side := outcome.likelihood.along:
        return f"each {side} has a likelihood of its own"
    if own := set(outcome.at_cells(outcome.start, outcome.at)) - {*outcome.start, *_ROLES}:
        return f"its likelihood is built on each observation's {min(own)!r}"
    if offset is not None and (shape := offset.type.shape) != (1,):
        follows_data = set(ancestors([offset], model.root.basic_RVs)) & set(model.root.data_vars)
        if shape != (None,) or not follows_data:
            return "its offset is built on the fitted observations: give its arrays as pm.Data"
    if intX(np.array(max(outcome.shape))) != max(outcome.shape):
        return "it has too many ids for PyMC's integers: set PyTensor's floatX to \"float64\""
    return ""


def add_cells(model: pm.Model, problem: Problem) -> CellPositions:
    """Add the data variables, and give the cells as tensors."""
    at, dims = problem.records.at, tuple(map(model.name_for, (OBSERVATION, "cell_feature")))
    added = {
        name: pm.Data(name, np.array(values), dims=dims[: values.ndim], model=model)
        for name, values in data_of(at).items()
    }
    # A position of -1, as pandas gives for an unknown id, would silently mean the last.
    rows, cols = (
        _IN_RANGE(index, ((index >= 0) & (index < size)).all())
        for index, size in zip(added.values(), problem.outcome.shape, strict=False)
    )
    return CellPositions(rows, cols, {r: added[f"cell_{r}"] for r in _ROLES if r in at.columns})


def check_cells(problem: Problem, prefix: str, current: Mapping[str, Any]) -> None:
    """Refuse data variables that no longer go with the observed values."""
    for name, fitted in data_of(problem.records.at).items():
        values = np.asarray(current.get(prefix + name, fitted))
        if not np.array_equal(values, fitted.astype(values.dtype)):
            raise ValueError(
                f"{prefix + name!r} was changed, so the cells are not those of the observed "
                "values. Before sampling, call pm.set_data(imc_prob.pymc_cells(data))."
            )


def pymc_cells(
    cells: Table, *, model: pm.Model | None = None, name: str | None = None
) -> dict[str, Array]:
    """Give the argument of ``pm.set_data`` that makes a PyMC model predict other cells.

    Parameters
    ----------
    cells : DataFrame, dict of columns or Data
        As for `Posterior.predict`, but every row and column must have observations.
    model : pymc.Model, optional
        By default the enclosing one.
    name : str, optional
        The name of the nested model, if `IMC.to_pymc` was called in one.
    """
    model = pm.modelcontext(model)
    prefix = model.name_for("") if name is None else f"{name}::"
    if prefix + SIGNATURE not in model.named_vars:
        raise ValueError("This model has no matrix from to_pymc. If it is nested, give name=.")
    records, fixed = model[prefix + SIGNATURE].tag.imc_cells
    instead = "from_pymc(...).predict(cells) has no such limit."
    if fixed:
        raise ValueError(f"pm.set_data cannot serve this model, since {fixed}. {instead}")
    found = records.cells(cells)
    rows, cols = (each.position[each.index] for each in (found.rows, found.cols))
    unknown = [found.columns[role].any(axis=1) for role in {"unseen", "gaps"} & {*found.columns}]
    if (new := np.any([rows < 0, cols < 0, *unknown], axis=0)).any():
        raise ValueError(
            f"The cell {found.describe(int(new.argmax()))} has an id without observations, or a "
            f"new or missing value of a cell feature, which the PyMC model lacks. {instead}"
        )
    return {prefix + k: a for k, a in data_of(CellPositions(rows, cols, found.columns)).items()}
