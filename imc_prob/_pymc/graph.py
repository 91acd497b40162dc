"""The model of `Side` and `Problem`, as PyMC variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor.random.basic import BetaRV
from scipy import sparse

from imc_prob._model.free import FreeVariables, oriented
from imc_prob._model.parameters import Variable
from imc_prob._model.problem import Problem, coords, labels
from imc_prob._model.sides import Side
from imc_prob._pymc.cells import OBSERVATION, SIGNATURE, add_cells, data_of
from imc_prob._pymc.distributions import BetaLogOdds, Indicator, Rescale, started
from imc_prob._support.types import Array, Matrix

OBSERVED, FACTORS = "y", ("row_factors", "col_factors")
_START_SIZE = 0.3  # in prior sds


class Graph:
    """Adds one problem's variables to a PyMC model.

    ``start`` has starting values of the free variables; by default the factors start small, but
    not at 0. For the sake of NUTS, the coefficients are sampled in units of ``unit`` prior sds, if
    that is given. If ``settable``, the cells are ``pm.Data``, and not constants.
    """

    def __init__(
        self,
        model: pm.Model,
        problem: Problem,
        *,
        start: Mapping[str, Array] | None = None,
        unit: float | None = None,
        settable: bool = False,
    ) -> None:
        self.model, self._problem = model, problem
        self._start, self._unit = dict(start or {}), unit
        self._coords = coords(problem)
        self._settable, self._at = settable, problem.records.at
        self.dims = {each.name: each.dims for each in problem.variables}
        mapping = FreeVariables(problem)
        for name, dims in list(self.dims.items()):
            self.dims |= dict.fromkeys(mapping.sources(name), dims)
        self.dims[OBSERVED] = (OBSERVATION,)
        self._rng = np.random.default_rng(0)  # only to break the symmetry of the default start
        self.free: dict[str, Any] = {}
        self._values: dict[str, Any] = {}  # of the variables that have a law

    def add_latent(self, *, with_likelihood: bool) -> Any:
        """Add everything that x depends on, and give x (m,) in the order of the data's lines."""
        (u, alpha), (v, beta) = self._add_sides(with_likelihood)
        problem, at = self._problem, self._at
        x = (u[at.rows] * v[at.cols]).sum(axis=1)
        if problem.outcome.has_intercept:
            x = x + alpha[at.rows] + beta[at.cols]
        if "offset" in at.columns:
            x = x + at.offset
        if term := problem.cell_features:
            x = x + term.design(at) @ [self._add_variable(each) for each in term.variables][-1]
        return x

    def add_factors(self) -> tuple[Any, Any]:
        """Add the rows' and the columns' factors, laid out as by `Problem.factor`."""
        problem = self._problem
        levels = ["row_bias", "col_bias"] if problem.outcome.has_intercept else []
        self._coords["factor"] = labels([*range(problem.spec.rank), *levels])
        for name, side in zip(FACTORS, problem.sides, strict=True):
            self._coords[side.name] = labels(side.entities.ids)
            self.dims[name] = side.name, "factor"
        (u, alpha), (v, beta) = self._add_sides(with_likelihood=False)
        if levels:
            alpha, beta = alpha + pt.zeros(problem.rows.size), beta + pt.zeros(problem.cols.size)
            u = pt.concatenate([u, pt.stack([alpha, pt.ones_like(alpha)], axis=1)], axis=1)
            v = pt.concatenate([v, pt.stack([pt.ones_like(beta), beta], axis=1)], axis=1)
        return self.deterministic(FACTORS[0], u), self.deterministic(FACTORS[1], v)

    def add_likelihood(self, x: Any) -> Any:
        """Add the noise parameters, and give the observed variable."""
        problem, outcome = self._problem, self._problem.outcome
        noise = [each.name for each in outcome.noise]
        learned = {v.name: self._add_variable(v) for v in problem.variables if v.name in noise}
        params = outcome.at_cells(outcome.fixed | learned, self._at)
        family, arguments = outcome.likelihood.pymc_distribution(x, params)
        y, dims = observed_values(problem), self._model_dims(OBSERVED)
        with self.model:
            return family(OBSERVED, **arguments, observed=y, shape=self._at.rows.shape, dims=dims)

    def _add_sides(self, with_likelihood: bool) -> list[tuple[Any, Any]]:
        if with_likelihood and self._problem.likelihood.support.discrete:
            y, precision = self._problem.outcome.y, pytensor.config.floatX
            if (rounded := y[y.astype(precision) != y]).size:
                raise ValueError(
                    f"PyMC would round the count {rounded[0]:.0f}, since PyTensor's floatX is "
                    f'"{precision}". Set it to "float64".'
                )
        self._claim_names(with_likelihood)
        if self._settable:
            self._at = add_cells(self.model, self._problem)
        return [self._add_side(side) for side in self._problem.sides]

    def _claim_names(self, with_likelihood: bool) -> None:
        """Refuse a clash before anything is added, and add the coordinates."""
        model, problem = self.model, self._problem
        names = [*self.dims, *data_of(self._at), SIGNATURE]
        if not with_likelihood:
            noise = [each.name for each in problem.outcome.noise]
            names = [name for name in names if name not in (OBSERVED, *noise)]
        ours = {model.name_for(dim): values for dim, values in self._coords.items()}
        used = {*model.named_vars, *model.coords}
        taken = [name for name in map(model.name_for, names) if name in used]
        for dim, values in ours.items():
            differs = dim in model.coords and not np.array_equal(model.coords[dim], values)
            if differs or dim in model.named_vars:
                taken.append(dim)
        # This dim has a length but no labels, which pm.set_data would ask for anew.
        observation, size = model.name_for(OBSERVATION), len(self._at)
        is_new = observation not in model.coords
        differs = not is_new and model.dim_lengths[observation].eval() != size
        if differs or observation in model.named_vars:
            taken.append(observation)
        if taken:
            raise ValueError(
                f"The PyMC model already uses {', '.join(map(repr, taken))}, which the matrix "
                "model needs. Rename yours, or prefix ours by making this call inside a nested "
                '`with pm.Model(name="imc"):`.'
            )
        model.add_coords({dim: values for dim, values in ours.items() if dim not in model.coords})
        if is_new:
            model.add_coord(observation, length=size)

    def _add_side(self, side: Side) -> tuple[Any, Any]:
        """Give u (n, rank), and alpha (n,) if there are biases."""
        u = alpha = 0
        for effect in side.effects:
            for each in effect.variables:
                if each.law:
                    self._add_variable(each)
            if effect.factors:
                is_matrix = effect is side.table
                factors = self._add_matrix(side) if is_matrix else self._values[effect.factors.name]
                u = u + _product(effect.design, pt.atleast_2d(factors))
            if effect.levels:
                levels = pt.atleast_1d(self._values[effect.levels.name])
                alpha = alpha + _product(effect.design, levels[:, None])[:, 0]
        return u, alpha

    def _add_matrix(self, side: Side) -> Any:
        """Add P or Q, and give it as (feature, component)."""
        fixed = pt.constant(side.scale[0], dtype="float64")
        builder = _MatrixBuilder(self, side)
        scale = self._values.get(f"{side.matrix_name}_scale", fixed)
        sd = builder.by_component(scale) * oriented(side, side.unit[:, None])
        return oriented(side, side.prior.pymc_matrix(builder, side.entries, sd))

    def _add_variable(self, variable: Variable) -> Any:
        assert variable.law is not None
        name, shape = variable.name, self.shape(variable.name)
        arguments = variable.law.given(self._values)
        if variable.non_centred:
            start = self.near_zero(name) if "component" in variable.dims else None
            z = self.add(f"{name}_z", pm.Normal.dist(shape=shape), start)
            self._values[name] = self.deterministic(name, arguments["sigma"] * z)
        else:
            dist = getattr(pm, variable.law.family).dist(**arguments, shape=shape)
            self._values[name] = self.add(name, dist, None, variable.typical)
        return self._values[name]

    def add(self, name: str, dist: Any, start: Any = None, typical: Any = None) -> Any:
        """Add a free variable, with its default start and the size of a typical value."""
        start = self._start.get(name, start)
        options: dict[str, Any] = {}
        if isinstance(dist.owner.op, BetaRV):
            options["default_transform"] = BetaLogOdds()
        if self._unit and typical is not None:
            options["default_transform"] = Rescale(self._unit * typical)
        rv = dist if start is None else started(dist, start)
        self.free[name] = self.model.register_rv(rv, name, dims=self._model_dims(name), **options)
        return self.free[name]

    def deterministic(self, name: str, value: Any) -> Any:
        return pm.Deterministic(name, value, model=self.model, dims=self._model_dims(name))

    def near_zero(self, name: str, typical: Any = 1.0) -> Array:
        """Give a start that is small, but off the saddle at zero."""
        return self._rng.normal(0, _START_SIZE * typical, self.shape(name))

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(len(self._coords[dim]) for dim in self.dims[name])

    def _model_dims(self, name: str) -> tuple[str, ...] | None:
        # Nested models share their coordinates, so ours take the prefix as variables do.
        return tuple(map(self.model.name_for, self.dims[name])) or None


class _MatrixBuilder:
    """The `Builder` that a prior is given for P or Q."""

    def __init__(self, graph: Graph, side: Side) -> None:
        self._graph, self._side, self._name = graph, side, side.matrix_name
        self.shape = graph.shape(self._name)

    def by_component(self, values: Any) -> Any:
        return oriented(self._side, values[None, :]) if values.ndim == 1 else values

    def hyperparameter(self, name: str, dist: Any) -> Any:
        name = f"{self._name}_{name}"
        values = self._graph.add(name, dist(shape=self._graph.shape(name)))
        if self._graph.dims[name] == (f"{self._side.name}_feature",):
            return oriented(self._side, values[:, None])
        return self.by_component(values)

    def entries(self, dist: Any, helper: str = "", *, standard: bool = False) -> Any:
        name, side = f"{self._name}_{helper}" if helper else self._name, self._side
        typical = 1.0 if standard else side.scale[0] * oriented(side, side.unit[:, None])
        start = self._graph.near_zero(name, typical)
        return self._graph.add(name, dist, start, None if helper else typical)

    def indicators(self, helper: str, probability: Any) -> Any:
        dist = Indicator.dist(probability, shape=self.shape)
        return self._graph.add(f"{self._name}_{helper}", dist)

    def define(self, value: Any) -> Any:
        return self._graph.deterministic(self._name, value)


def observed_values(problem: Problem) -> Array:
    """Give the observed variable's values: floats, since PyMC cuts integers to 32 bits or 16."""
    y = problem.records.values.copy()
    if problem.likelihood.support.discrete:
        y[problem.outcome.index] = problem.outcome.y
    return y


def _product(features: Matrix | None, matrix: Any) -> Any:
    """Give ``features @ matrix``; sparse features by indexing, which every backend has."""
    if features is None:
        return matrix
    if not sparse.issparse(features):
        return pt.dot(np.ascontiguousarray(features), matrix)
    entries = features.tocoo()
    zeros = pt.zeros((features.shape[0], matrix.shape[1]))
    return pt.inc_subtensor(zeros[entries.row], entries.data[:, None] * matrix[entries.col])
