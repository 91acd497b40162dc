"""The model of `Side` and `Problem`, as PyMC variables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from imc_prob import priors
from imc_prob._compiled.scales import HALF_T_DF
from imc_prob._data import Data
from imc_prob._design import INCLUSION_PRIOR, Side
from imc_prob._problem import Problem
from imc_prob._pymc.distributions import Indicator, Rescale, soft_spike, started
from imc_prob._pymc.free import FreeVariables, has_point_mass, oriented
from imc_prob._types import Array, Matrix
from imc_prob._variables import coords, matrix_name, variables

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
        data: Data,
        *,
        start: Mapping[str, Array] | None = None,
        unit: float | None = None,
    ) -> None:
        self.model, self._problem, self._data = model, problem, data
        self._start, self._unit = dict(start or {}), unit
        self._coords = coords(problem, data) | {OBSERVATION: np.arange(data.n_observed)}
        self._dims = {each.name: each.dims for each in variables(problem)}
        self._dims[OBSERVED] = (OBSERVATION,)
        mapping = FreeVariables(problem)
        for name, dims in list(self._dims.items()):
            self._dims |= dict.fromkeys(mapping.sources(name), dims)
        self._rng = np.random.default_rng(0)  # only to break the symmetry of the default start
        self.free: dict[str, Any] = {}

    def add_latent(self, *, with_likelihood: bool) -> Any:
        """Add everything that x depends on, and give x (m,) in the order of the data's lines."""
        self._claim_names(with_likelihood)
        data = self._data
        (u, alpha), (v, beta) = (self._add_side(side) for side in self._problem.sides)
        x = (u[data._row_index] * v[data._col_index]).sum(axis=1)
        if alpha is not None:
            centre, sd = self._problem.response.centre, self._problem.rows.constant_sd[-1]
            intercept = self._normal("intercept", sd, self._problem.response.spread, centre)
            x = x + (intercept + alpha)[data._row_index] + beta[data._col_index]
        return x if data._offset is None else x + data._offset

    def add_likelihood(self, x: Any) -> Any:
        """Add the noise parameters, and give the observed variable."""
        likelihood, response, data = self._problem.likelihood, self._problem.response, self._data
        params = likelihood.fixed_parameters(response)
        for each in likelihood.learned_parameters(response):
            arguments = each.prior_arguments(params)
            dist = getattr(pm, each.family).dist(**arguments, shape=self._shape(each.name))
            params[each.name] = self._add(each.name, dist)
        at_cells = likelihood.at_cells(params, data._row_index, data._col_index)
        family, arguments = likelihood.pymc_distribution(x, at_cells)
        y = np.empty(data.n_observed, dtype=np.int64 if likelihood.discrete else float)
        y[self._problem.order] = response.y
        with self.model:
            dims = self._model_dims(OBSERVED)
            return family(OBSERVED, **arguments, observed=y, shape=y.shape, dims=dims)

    def _claim_names(self, with_likelihood: bool) -> None:
        """Refuse a clash before anything is added, and add the coordinates."""
        model, problem = self.model, self._problem
        names = [*self._dims, SIGNATURE]
        if not with_likelihood:
            noise = [each.name for each in problem.likelihood.learned_parameters(problem.response)]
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
        own, rank, has_bias = side.name, side.rank, side.features.has_constant
        features = side.features.matrix[:, : side.n_features]
        u = alpha = 0
        if side.n_features:
            matrix = self._add_matrix(side)
            u = matrix if side.features.is_identity else _product(features, matrix)
        if not has_bias:
            return u, None
        sd = side.constant_sd[:rank]
        u = u + self._normal(f"{matrix_name(side)}_constant", sd, sd)
        if side.first_residual == 0:
            u = u + self._add_residual(f"{own}_residual", side.residual_scale[:rank])
        if side.n_features:
            sd, size = self._half_t(f"{own}_weights_sd", side.scale[rank]), side.features.size
            weights = self._normal(f"{own}_weights", sd / size, side.scale[rank] / size)
            alpha = _product(features, weights[:, None])[:, 0]
        return u, alpha + self._add_residual(f"{own}_bias", side.residual_scale[rank])

    def _add_matrix(self, side: Side) -> Any:
        """Add P or Q, and give it as (feature, component)."""
        name, slab = matrix_name(side), side.spike_slab
        shape, unit = self._shape(name), oriented(side, side.unit[:, None])

        def by_component(values: Any) -> Any:
            values = pt.as_tensor(values)
            return oriented(side, values[None, :]) if values.ndim else values

        scale = pt.constant(side.scale[0], dtype="float64")
        if side.learns_scale[0]:
            scale = self._half_t(f"{name}_scale", side.scale[0])
        sd, typical = by_component(scale) * unit, side.scale[0] * unit
        start = self._rng.normal(0, _START_SIZE * typical, shape)
        if slab is None:
            family = pm.Laplace if isinstance(side.prior, priors.Laplace) else pm.Normal
            return oriented(side, self._add(name, family.dist(0, sd, shape=shape), start, typical))
        if slab.inclusion is None:
            beta = pm.Beta.dist(*INCLUSION_PRIOR, shape=(side.rank,))
            inclusion = by_component(self._add(f"{name}_inclusion", beta))
        else:
            inclusion = pt.constant(slab.inclusion, dtype="float64")
        if not has_point_mass(side):
            dist = soft_spike(inclusion, sd, slab.spike_ratio, shape)
            return oriented(side, self._add(name, dist, start, typical))
        values = self._add(f"{name}_slab", pm.Normal.dist(0, sd, shape=shape), start)
        included = self._add(f"{name}_included", Indicator.dist(inclusion, shape=shape))
        return oriented(side, self._deterministic(name, values * included))

    def _add_residual(self, name: str, scale: Any) -> Any:
        sd, shape = self._half_t(f"{name}_sd", scale), self._shape(name)
        start = self._rng.normal(0, _START_SIZE, shape) if len(shape) == 2 else None
        z = self._add(f"{name}_z", pm.Normal.dist(shape=shape), start)
        return self._deterministic(name, sd * z)

    def _half_t(self, name: str, scale: Any) -> Any:
        dist = pm.HalfStudentT.dist(nu=HALF_T_DF, sigma=scale, shape=self._shape(name))
        return self._add(name, dist)

    def _normal(self, name: str, sd: Any, typical: Any, mean: float = 0.0) -> Any:
        return self._add(name, pm.Normal.dist(mean, sd, shape=self._shape(name)), None, typical)

    def _add(self, name: str, dist: Any, start: Any = None, typical: Any = None) -> Any:
        start = self._start.get(name, start)
        options = {}
        if self._unit and typical is not None:
            options["default_transform"] = Rescale(self._unit * typical)
        rv = dist if start is None else started(dist, start)
        self.free[name] = self.model.register_rv(rv, name, dims=self._model_dims(name), **options)
        return self.free[name]

    def _deterministic(self, name: str, value: Any) -> Any:
        return pm.Deterministic(name, value, model=self.model, dims=self._model_dims(name))

    def _shape(self, name: str) -> tuple[int, ...]:
        return tuple(len(self._coords[dim]) for dim in self._dims[name])

    def _model_dims(self, name: str) -> tuple[str, ...] | None:
        # Nested models share their coordinates, so ours take the prefix as variables do.
        return tuple(map(self.model.name_for, self._dims[name])) or None


def _product(features: Matrix, matrix: Any) -> Any:
    """Give ``features @ matrix``; sparse features by indexing, which every backend has."""
    if not sparse.issparse(features):
        return pt.dot(np.ascontiguousarray(features), matrix)
    entries = features.tocoo()
    zeros = pt.zeros((features.shape[0], matrix.shape[1]))
    return pt.inc_subtensor(zeros[entries.row], entries.data[:, None] * matrix[entries.col])
