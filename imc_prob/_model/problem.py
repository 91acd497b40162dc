"""The resolved model, joined to its data: what every engine reads."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from imc_prob._compiled.jit import kernel
from imc_prob._data import CellPositions, Data, Records, records_of
from imc_prob._model.features import CellEffects
from imc_prob._model.parameters import Parameter, Variable, starting_state
from imc_prob._model.sides import Side
from imc_prob._model.sizing import default_cell_features, default_sides
from imc_prob._model.spec import Spec
from imc_prob._support.types import Array, Params, State
from imc_prob.likelihoods._base import Likelihood, Outcome


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with every centre and size as a number, and its observations.

    ``x_ij = factor(0, rows' theta)[i] . factor(1, cols' theta)[j] + of_cells``.
    """

    spec: Spec
    data: Data
    outcome: Outcome
    rows: Side
    cols: Side
    cell_features: CellEffects | None = None

    @classmethod
    def build(cls, spec: Spec, data: Data) -> "Problem":
        """Check the data against the model, and resolve it under today's defaults."""
        records = records_of(data)
        outcome = spec.likelihood.resolve(records, has_intercept=spec.effects != "none")
        spec = replace(spec, likelihood=outcome.likelihood)
        cell_features = default_cell_features(records, outcome.spread, outcome.has_intercept)
        rows, cols = default_sides(spec, *records.sides, outcome)
        return cls(spec, data, outcome, rows, cols, cell_features)

    def with_rank(self, rank: int) -> "Problem":
        """Give the same model at another rank, with that rank's default priors."""
        spec = replace(self.spec, rank=rank)
        rows, cols = default_sides(spec, *self.records.sides, self.outcome)
        return replace(self, spec=spec, rows=rows, cols=cols)

    @property
    def records(self) -> Records:
        return records_of(self.data)

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood, completed from the data."""
        return self.outcome.likelihood

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.rows, self.cols

    @cached_property
    def parameters(self) -> list[Parameter]:
        """Every array of a `State`."""
        found = self.rows.parameters + self.cols.parameters
        found += self.cell_features.parameters if self.cell_features else []
        return found + [Parameter(name, np.asarray(a)) for name, a in self.outcome.start.items()]

    @cached_property
    def variables(self) -> list[Variable]:
        """Everything that the model learns, each after any variable that its prior refers to."""
        effects = [*self.rows.effects, *self.cols.effects, self.cell_features]
        found = [each for effect in effects if effect for each in effect.variables]
        for name, law, _, dim in self.outcome.noise:
            found.append(Variable(name, (dim,) if dim else (), name, (), law))
        return found

    def named(self, state: Params) -> dict[str, Array]:
        """Give each variable's values, with the leading axes of the state's arrays."""
        return {each.name: each.read(state) for each in self.variables}

    def packed(self, named: Mapping[str, Array]) -> State:
        """Undo `named`, and fill in what is fixed."""
        first = self.variables[0]
        shape = np.shape(named[first.name])
        state = starting_state(self.parameters, *shape[: len(shape) - len(first.dims)])
        for variable in self.variables:
            variable.write(state, np.asarray(named[variable.name]))
        return {key: whole if whole.ndim else float(whole) for key, whole in state.items()}

    def draw_prior(self, rng: Generator) -> State:
        state, earlier = starting_state(self.parameters), dict[str, Array]()
        for each in self.variables:
            if each.law:
                earlier[each.name] = each.law.draw(rng, earlier, each.read(state).shape)
                each.write(state, np.asarray(earlier[each.name]))
        for side in self.sides:
            side.draw_matrix(rng, state)
        return state

    def factor(self, side_index: int, theta: Array) -> Array:
        """Turn theta (ids, width, ...) into ``[u, mu + alpha, 1]`` or ``[v, 1, beta]``."""
        if not self.outcome.has_intercept:
            return np.ascontiguousarray(theta)
        bias, ones = theta[:, -1:], np.ones_like(theta[:, -1:])
        last = [ones, bias] if side_index else [bias + self.outcome.centre, ones]
        return np.ascontiguousarray(np.hstack([theta[:, :-1], *last]))

    def factor_columns(self, side_index: int) -> Array:
        """Say where `factor` puts each column of theta."""
        columns = np.arange(self.rows.width)
        columns[self.spec.rank :] += side_index
        return columns

    def of_cells(self, draws: Params, at: CellPositions) -> Array | float:
        """Give the offset and the cell features' part of x, to broadcast with (cells, draws)."""
        part = at.offset[:, None] if "offset" in at.columns else 0.0
        # Cells that stand for no observation, as in rankings, have their features at the centre.
        if self.cell_features and "features" in at.columns:
            return part + self.cell_features.design(at) @ draws["cell_weights"].T
        return part

    def latent_at(self, state: State, at: CellPositions) -> Array:
        """Give x (cells,) in one state, at cells of observed ids."""
        u, v = (self.factor(k, side.theta(state)[..., None]) for k, side in enumerate(self.sides))
        weights = {key: state[key][None] for key in state.keys() & {"cell_weights"}}
        return self.latent_values(u, v, weights, at)[:, 0]

    def latent_values(self, u: Array, v: Array, draws: Params, at: CellPositions) -> Array:
        """Give x (cells, draws), from two of `factor` (ids, k, draws)."""
        x = np.zeros((len(at), u.shape[2])) + self.of_cells(draws, at)
        _add_products(u, v, at.rows.astype(np.intp), at.cols.astype(np.intp), x)
        return x


def labels(values: Any) -> Array:
    """Keep numbers and plain dates, and turn all else into text, which netCDF can store."""
    index = values if isinstance(values, pd.Index) else pd.Index(values, dtype=object)
    if isinstance(index.dtype, np.dtype) and index.dtype.kind in "iufM":
        return index.to_numpy()
    if index.inferred_type == "integer" and (array := np.array(index.tolist())).dtype.kind in "iu":
        return array
    return np.array([str(each) for each in index], dtype=object)


def coords(problem: Problem) -> dict[str, Array]:
    """Give the labels of each dim that a variable has, in PyMC and in ArviZ."""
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


def identity(problem: Problem) -> str:
    """Hash the model and the data for a seed, but not the order of lines, the names or the units.

    Of the numbers, only their rises and falls count, since those are the same in any units.
    """
    spec = json.loads(json.dumps(problem.spec.to_json(), default=float), parse_int=float)
    digest = hashlib.sha256(json.dumps(spec, sort_keys=True).encode())
    outcome = problem.outcome
    parts = [outcome.at.rows, outcome.at.cols]
    for values in (outcome.y, *(each for _, each in sorted(outcome.at.columns.items()))):
        if (steps := np.sign(np.diff(values, axis=0))).any():
            parts.append(steps)
    for side in problem.records.sides:
        if side.features is not None:
            parts.append((side.features[1:] > side.features[:-1]).sum(axis=0))
        parts += [(each.values[1:] > each.values[:-1]).sum(axis=0) for each in side.bases]
    for part in parts:
        digest.update(np.asarray(part, dtype="<i4").tobytes())
    return digest.hexdigest()


@kernel
def _add_products(left: Array, right: Array, rows: Array, cols: Array, x: Array) -> None:
    """Add ``left[row] . right[col]`` to x (cells, draws), for factors (ids, k, draws)."""
    for cell in range(rows.size):
        i, j = rows[cell], cols[cell]
        for k in range(left.shape[1]):
            for draw in range(x.shape[1]):
                x[cell, draw] += left[i, k, draw] * right[j, k, draw]
