"""A model joined to its data: the arrays that every engine works on."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from imc_prob._data import Data
from imc_prob._design import Side, build_sides
from imc_prob._spec import Spec
from imc_prob._types import Array
from imc_prob.likelihoods._base import Likelihood, Response

# One value of everything unknown. For each side s, "row" or "col" (see `Side`):
#   s_coef (r1 + constant, width), s_scale (width,), s_inclusion (rank,),
#   s_residual (n, width - first_residual), s_residual_sd (width - first_residual,)
# and the likelihood's parameters, fixed ones included, under their own names.
State: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Problem:
    """The observations, sorted by row and column, and both sides' designs.

    With ``theta`` of each `Side`, the latent value of a cell is::

        x = offset + response.centre + theta_row[i, :rank] @ theta_col[j, :rank]
            + theta_row[i, rank] + theta_col[j, rank]      # the last two with biases only
    """

    spec: Spec
    response: Response
    offset: Array  # (m,)
    order: Array  # (m,) each observation's line in the data
    rows: Side
    cols: Side

    @classmethod
    def build(cls, spec: Spec, data: Data) -> "Problem":
        """Check the data against the model, and lay them out."""
        if not isinstance(data, Data):
            raise TypeError(
                f"data must be an imc_prob.Data, not {type(data).__name__}: wrap a table with "
                "Data(table) and a matrix with Data.from_matrix(matrix)."
            )
        likelihood = spec.likelihood.for_values(data._values)
        y = likelihood.encode(data._values, data._describe_cell)
        offset = np.zeros(y.size) if data._offset is None else data._offset
        order = _canonical_order(data, y, offset)
        y, offset = y[order], offset[order]
        has_intercept = spec.effects != "none"
        centre, spread = likelihood.latent_scale(y, offset, has_intercept)
        rows, cols = data._row_index[order], data._col_index[order]
        n_rows, n_cols = len(data._rows.ids), len(data._cols.ids)
        response = Response(y, rows, cols, n_rows, n_cols, centre, spread, has_intercept)
        spec = replace(spec, likelihood=likelihood)
        return cls(
            spec, response, offset, order, *build_sides(spec, data._rows, data._cols, spread)
        )

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood, completed from the data."""
        return self.spec.likelihood

    @property
    def sides(self) -> tuple[Side, Side]:
        """The rows, then the columns."""
        return self.rows, self.cols


def _canonical_order(data: Data, y: Array, offset: Array) -> Array:
    """Sort by cell, and repeats by value, so that the order of the user's lines changes nothing."""
    cell = data._row_index.astype(np.int64) * len(data._cols.ids) + data._col_index
    order = np.argsort(cell)
    tied = np.diff(cell[order]) == 0
    places = np.flatnonzero(np.r_[tied, False] | np.r_[False, tied])
    repeats = order[places]
    order[places] = repeats[np.lexsort((offset[repeats], y[repeats], cell[repeats]))]
    return order.astype(np.int32 if order.size < 2**31 else np.int64)


def factors(side: Side, state: State) -> Array:
    """Give a side's theta (n, width)."""
    theta = np.asarray(side.features.matrix @ state[f"{side.name}_coef"])
    theta[:, side.first_residual :] += state[f"{side.name}_residual"]
    return theta


def state_layout(problem: Problem) -> dict[str, tuple[tuple[int, ...], type]]:
    """Give the shape of each entry of a `State`, and the type in which draws of it are stored."""
    noise = problem.likelihood.initial_parameters(problem.response)
    layout: dict[str, tuple[tuple[int, ...], type]] = {
        name: (np.shape(value), np.float64) for name, value in noise.items()
    }
    for side in problem.sides:
        name, residuals = side.name, side.width - side.first_residual
        # Residuals are the bulk of a fit, so they get single precision where its range allows.
        sizes = np.abs(np.log10(side.residual_scale[side.first_residual :]))
        layout[f"{name}_residual"] = (
            (side.size, residuals),
            np.float32 if all(sizes < 20) else np.float64,
        )
        layout[f"{name}_residual_sd"] = (residuals,), np.float64
        layout[f"{name}_coef"] = (side.features.matrix.shape[1], side.width), np.float64
        layout[f"{name}_scale"] = (side.width,), np.float64
        layout[f"{name}_inclusion"] = (side.rank,), np.float64
    return layout


def empty_draws(problem: Problem, *leading: int) -> State:
    """Allocate draws: a `State` whose arrays have leading axes, usually (chain, draw)."""
    layout = state_layout(problem)
    return {name: np.zeros(leading + shape, kind) for name, (shape, kind) in layout.items()}


def select_draws(draws: State, *index: Any) -> State:
    """Index the leading axes of every array."""
    return {name: values[index] for name, values in draws.items()}
