"""The labels along the variables' dims, in PyMC and in ArviZ."""

from typing import Any

import numpy as np
import pandas as pd

from imc_prob._model.problem import Problem
from imc_prob._support.types import Array


def labels(values: Any) -> Array:
    """Keep numbers and plain dates, and turn all else into text, which netCDF can store."""
    index = values if isinstance(values, pd.Index) else pd.Index(values, dtype=object)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufM":
        return index.to_numpy()
    if index.inferred_type == "integer" and (array := np.array(index.tolist())).dtype.kind in "iu":
        return array
    return np.array([str(each) for each in index], dtype=object)


def coords(problem: Problem) -> dict[str, Array]:
    """Give the labels of each dim that a variable has."""
    found = {"component": np.arange(problem.spec.rank)}
    for side in problem.sides:
        found[side.name] = labels(side.entities.ids)
        names = side.entities.ids if side.features.is_identity else side.features.names
        found[f"{side.name}_feature"] = labels(names)
        for basis in side.entities.bases:
            found[f"{side.name}_{basis.key}_basis"] = np.arange(basis.values.shape[1])
    if problem.cell_features:
        found["cell_feature"] = labels(problem.cell_features.names)
    for each in problem.outcome.noise:
        if each.dim and each.dim not in found:
            found[each.dim] = np.arange(np.size(each.start))
    used = {dim for variable in problem.variables for dim in variable.dims}
    return {dim: values for dim, values in found.items() if dim in used}
