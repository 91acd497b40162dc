"""The resolved model, joined to its data: what every engine reads."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from imc_prob._data import CellPositions, Data, Records, records_of
from imc_prob._model.parameters import Parameter, Variable
from imc_prob._model.sides import Side
from imc_prob._model.sizing import default_cell_features, default_sides
from imc_prob._model.spec import Spec
from imc_prob._model.terms import Biases, CellEffects, Interaction, Offset, Term
from imc_prob._support.types import Array
from imc_prob._support.warnings import warn
from imc_prob.likelihoods._base import Likelihood, Response


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with every centre and size as a number, and the observations sorted by cell."""

    spec: Spec
    data: Data
    response: Response
    order: Array  # (m,) each observation's line in the data
    rows: Side
    cols: Side
    cell_features: CellEffects | None = None

    @classmethod
    def build(cls, spec: Spec, data: Data) -> "Problem":
        """Check the data against the model, and resolve it under today's defaults."""
        records = records_of(data)
        likelihood, has_intercept = (
            spec.likelihood.for_values(records.values),
            spec.effects != "none",
        )
        y, at, order = sorted_observations(likelihood, records)
        for remark in likelihood.remarks(y, at.columns):
            warn(remark)
        centre, spread = likelihood.latent_scale(y, at.offset, has_intercept, at.columns)
        n_rows, n_cols = (len(side.ids) for side in records.sides)
        response = Response(y, at, n_rows, n_cols, centre, spread, has_intercept)
        response = replace(response, noise=tuple(likelihood.default_parameters(response)))
        spec = replace(spec, likelihood=likelihood)
        rows, cols = default_sides(spec, *records.sides, spread)
        cell_features = default_cell_features(records, spread, has_intercept)
        return cls(spec, data, response, order, rows, cols, cell_features)

    @property
    def records(self) -> Records:
        """What the data hold."""
        return records_of(self.data)

    @property
    def likelihood(self) -> Likelihood:
        """The likelihood, completed from the data."""
        return self.spec.likelihood

    @property
    def sides(self) -> tuple[Side, Side]:
        """The rows, then the columns."""
        return self.rows, self.cols

    @property
    def offset(self) -> Array:
        """The sorted observations' offsets (m,)."""
        return self.response.at.offset

    @cached_property
    def terms(self) -> list[Term]:
        """The summands of x."""
        terms: list[Term] = [Interaction(self.spec.rank)]
        if self.response.has_intercept:
            terms.append(Biases(self.response.centre))
        if "offset" in self.response.at.columns:
            terms.append(Offset())
        return [*terms, self.cell_features] if self.cell_features else terms

    @cached_property
    def parameters(self) -> list[Parameter]:
        """Every array of a `State`."""
        found = [each for side in self.sides for each in side.parameters(self.response.centre)]
        found += [each for term in self.terms for each in term.parameters()]
        for each in self.response.noise:
            variable = Variable(each.name, (each.dim,) if each.dim else ())
            found.append(Parameter(each.name, np.asarray(each.start), (variable,)))
        fixed = self.likelihood.fixed_parameters(self.response)
        return found + [Parameter(name, np.asarray(value)) for name, value in fixed.items()]

    @property
    def variables(self) -> list[Variable]:
        """Everything that the model learns."""
        return [variable for each in self.parameters for variable in each.variables]


def sorted_observations(
    likelihood: Likelihood, records: Records
) -> tuple[Array, CellPositions, Array]:
    """Give y, its cells and each one's line, in an order that ignores that of the user's lines."""
    y, at = likelihood.encode(records.values, records.describe), records.at
    cell = at.rows.astype(np.int64) * len(records.cols.ids) + at.cols
    order = np.argsort(cell)
    tied = np.diff(cell[order]) == 0
    places = np.flatnonzero(np.r_[tied, False] | np.r_[False, tied])
    repeats = order[places]
    own = [np.atleast_2d(values[repeats].T) for values in at.columns.values()]
    order[places] = repeats[
        np.lexsort((*(key for each in own for key in each), y[repeats], cell[repeats]))
    ]
    order = order.astype(np.int32 if order.size < 2**31 else np.int64)
    return y[order], at.take(order), order
