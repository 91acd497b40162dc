"""The model of `Side` and `Problem`, as PyMC variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import sparse

from imc_prob._compiled.scales import HALF_T_DF
from imc_prob._model.free import FreeVariables, oriented
from imc_prob._model.labels import coords
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._pymc.distributions import Indicator, Rescale, started
from imc_prob._support.types import Array, Matrix

OBSERVED, OBSERVATION, SIGNATURE = "y", "observation", "imc_signature"
_START_SIZE = 0.3  # in prior sds


class Graph:
    """Adds one problem's variables to a PyMC model.

    Parameters
    ----------
    start : mapping, optional
        Starting values of the free variables. By default the factors start small, but not at 0.
    unit : float, optional
        Sample the coefficients in units of this many prior sds, for the sake of NUTS.
    """

    def __init__(
        self,
        model: pm.Model,
        problem: Problem,
        *,
        start: Mapping[str, Array] | None = None,
        unit: float | None = None,
    ) -> None:
        self.model, self._problem = model, problem
        self._start, self._unit = dict(start or {}), unit
        self._coords = coords(problem) | {OBSERVATION: np.arange(problem.order.size)}
        self._dims = {each.name: each.dims for each in problem.variables}
        self._dims[OBSERVED] = (OBSERVATION,)
        mapping = FreeVariables(problem)
        for name, dims in list(self._dims.items()):
            self._dims |= dict.fromkeys(mapping.sources(name), dims)
        self._rng = np.random.default_rng(0)  # only to break the symmetry of the default start
        self.free: dict[str, Any] = {}

    def add_latent(self, *, with_likelihood: bool) -> Any:
        """Add everything that x depends on, and give x (m,) in the order of the data's lines."""
        if with_likelihood:
            _check_precision(self._problem)
        self._claim_names(with_likelihood)
        (self.u, self.alpha), (self.v, self.beta) = map(self._add_side, self._problem.sides)
        first, *others = (
            term.graph(self, self._problem.records.at) for term in self._problem.terms
        )
        return sum(others, first)

    def intercept(self) -> Any:
        """Add mu."""
        response, sd = self._problem.response, self._problem.rows.constant_sd[-1]
        return self._normal("intercept", sd, response.spread, response.centre)

    def weights(self, name: str, scale: float, size: Array) -> Any:
        """Add normal weights of sd ``s / size``, and s, which is half-t of this scale."""
        return self._normal(name, self._half_t(f"{name}_sd", scale) / size, scale / size)

    def add_likelihood(self, x: Any) -> Any:
        """Add the noise parameters, and give the observed variable."""
        problem = self._problem
        likelihood, response = problem.likelihood, problem.response
        params = likelihood.fixed_parameters(response)
        for each in response.noise:
            arguments = each.prior_arguments(params)
            dist = getattr(pm, each.family).dist(**arguments, shape=self.shape(each.name))
            params[each.name] = self.add(each.name, dist)
        at_cells = likelihood.at_cells(params, problem.records.at)
        family, arguments = likelihood.pymc_distribution(x, at_cells)
        y = np.empty(problem.order.size)  # counts too: PyMC would cut integers to 32 bits or 16
        y[self._problem.order] = response.y
        with self.model:
            dims = self._model_dims(OBSERVED)
            return family(OBSERVED, **arguments, observed=y, shape=y.shape, dims=dims)

    def _claim_names(self, with_likelihood: bool) -> None:
        """Refuse a clash before anything is added, and add the coordinates."""
        model, problem = self.model, self._problem
        names = [*self._dims, SIGNATURE]
        if not with_likelihood:
            noise = [each.name for each in problem.response.noise]
            names = [name for name in names if name not in (OBSERVED, *noise)]
        labels = {model.name_for(dim): values for dim, values in self._coords.items()}
        taken = [
            n for n in map(model.name_for, names) if n in model.named_vars or n in model.coords
        ]
        for dim, values in labels.items():
            differs = dim in model.coords and not np.array_equal(model.coords[dim], values)
            if differs or dim in model.named_vars:
                taken.append(dim)
        if taken:
            raise ValueError(
                f"The PyMC model already uses {', '.join(map(repr, taken))}, which the matrix "
                "model needs. Rename yours, or prefix ours by making this call inside a nested "
                '`with pm.Model(name="imc"):`.'
            )
        model.add_coords({dim: values for dim, values in labels.items() if dim not in model.coords})

    def _add_side(self, side: Side) -> tuple[Any, Any]:
        """Give u (n, rank), and alpha (n,) if there are biases."""
        own, rank, has_bias = side.name, side.rank, side.has_constant
        features = side.matrix[:, : side.n_features]
        u = alpha = 0
        if side.n_features:
            matrix = self._add_matrix(side)
            u = matrix if side.features.is_identity else _product(features, matrix)
        for (basis, name, _), scale in zip(side.groups, side.group_scale, strict=True):
            u = u + _product(basis.values, self._add_non_centred(name, scale[:rank]))
            if has_bias:
                weights = self._add_non_centred(f"{name}_bias", scale[rank])
                alpha = alpha + _product(basis.values, weights[:, None])[:, 0]
        if not has_bias:
            return u, None
        sd = side.constant_sd[:rank]
        u = u + self._normal(f"{side.matrix_name}_constant", sd, sd)
        if side.first_own == 0:
            u = u + self._add_non_centred(f"{own}_residual", side.residual_scale[:rank])
        if side.n_features:
            weights = self.weights(f"{own}_weights", side.scale[rank], side.features.size)
            alpha = alpha + _product(features, weights[:, None])[:, 0]
        return u, alpha + self._add_non_centred(f"{own}_bias", side.residual_scale[rank])

    def _add_matrix(self, side: Side) -> Any:
        """Add P or Q, and give it as (feature, component)."""
        scale = pt.constant(side.scale[0], dtype="float64")
        if side.learns_scale[0]:
            scale = self._half_t(f"{side.matrix_name}_scale", side.scale[0])
        builder = _MatrixBuilder(self, side)
        sd = builder.by_component(scale) * oriented(side, side.unit[:, None])
        return oriented(side, side.prior.pymc_matrix(builder, side.entries, sd))

    def _add_non_centred(self, name: str, scale: Any) -> Any:
        sd, shape = self._half_t(f"{name}_sd", scale), self.shape(name)
        start = self.near_zero(name) if len(shape) == 2 else None
        z = self.add(f"{name}_z", pm.Normal.dist(shape=shape), start)
        return self.deterministic(name, sd * z)

    def _half_t(self, name: str, scale: Any) -> Any:
        dist = pm.HalfStudentT.dist(nu=HALF_T_DF, sigma=scale, shape=self.shape(name))
        return self.add(name, dist)

    def _normal(self, name: str, sd: Any, typical: Any, mean: float = 0.0) -> Any:
        return self.add(name, pm.Normal.dist(mean, sd, shape=self.shape(name)), None, typical)

    def add(self, name: str, dist: Any, start: Any = None, typical: Any = None) -> Any:
        """Add a free variable, with its default start and the size of a typical value."""
        start = self._start.get(name, start)
        options = {}
        if self._unit and typical is not None:
            options["default_transform"] = Rescale(self._unit * typical)
        rv = dist if start is None else started(dist, start)
        self.free[name] = self.model.register_rv(rv, name, dims=self._model_dims(name), **options)
        return self.free[name]

    def deterministic(self, name: str, value: Any) -> Any:
        """Add a function of the free variables."""
        return pm.Deterministic(name, value, model=self.model, dims=self._model_dims(name))

    def near_zero(self, name: str, typical: Any = 1.0) -> Array:
        """Give a start that is small, but off the saddle at zero."""
        return self._rng.normal(0, _START_SIZE * typical, self.shape(name))

    def shape(self, name: str) -> tuple[int, ...]:
        """Give a variable's shape."""
        return tuple(len(self._coords[dim]) for dim in self._dims[name])

    def _model_dims(self, name: str) -> tuple[str, ...] | None:
        # Nested models share their coordinates, so ours take the prefix as variables do.
        return tuple(map(self.model.name_for, self._dims[name])) or None


class _MatrixBuilder:
    """The `Builder` that a prior is given for P or Q."""

    def __init__(self, graph: Graph, side: Side) -> None:
        self._graph, self._side, self._name = graph, side, side.matrix_name
        self.shape = graph.shape(self._name)

    def by_component(self, values: Any) -> Any:
        return oriented(self._side, values[None, :]) if values.ndim == 1 else values

    def hyperparameter(self, name: str, dist: Any) -> Any:
        name = f"{self._name}_{name}"
        return self.by_component(self._graph.add(name, dist(shape=self._graph.shape(name))))

    def entries(self, dist: Any, helper: str = "", *, standard: bool = False) -> Any:
        name, side = f"{self._name}_{helper}" if helper else self._name, self._side
        typical = 1.0 if standard else side.scale[0] * oriented(side, side.unit[:, None])
        start = self._graph.near_zero(name, typical)
        return self._graph.add(name, dist, start, None if helper else typical)

    def indicators(self, helper: str, probability: Any) -> Any:
        return self._graph.add(
            f"{self._name}_{helper}", Indicator.dist(probability, shape=self.shape)
        )

    def define(self, value: Any) -> Any:
        return self._graph.deterministic(self._name, value)


def _check_precision(problem: Problem) -> None:
    """Refuse counts that PyMC's floating-point type would round."""
    y, precision = problem.response.y, pytensor.config.floatX
    if problem.likelihood.discrete and (rounded := y[y.astype(precision) != y]).size:
        raise ValueError(
            f"PyMC would round the count {rounded[0]:.0f}, since PyTensor's floatX is "
            f'"{precision}". Set it to "float64".'
        )


def _product(features: Matrix, matrix: Any) -> Any:
    """Give ``features @ matrix``; sparse features by indexing, which every backend has."""
    if not sparse.issparse(features):
        return pt.dot(np.ascontiguousarray(features), matrix)
    entries = features.tocoo()
    zeros = pt.zeros((features.shape[0], matrix.shape[1]))
    return pt.inc_subtensor(zeros[entries.row], entries.data[:, None] * matrix[entries.col])
