"""One side's design, with the priors of everything that multiplies it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse

from imc_prob._data import Entities
from imc_prob._model.features import TableFeatures
from imc_prob._model.parameters import Effect, Parameter, Variable, half_t, normal
from imc_prob._support.laws import Law
from imc_prob._support.types import Array, Dims, Matrix, Params, State
from imc_prob.priors._base import Entries, Hyperparameter, Prior

_SINGLE_PRECISION_RANGE = 20  # powers of ten
_COMPONENT = ("component",)


class Pooling(NamedTuple):
    """The half-t prior of each scale that an effect's components share."""

    share: float  # its scale, over the size that `Side` gives for a component of the effect
    df: float


@dataclass(frozen=True, eq=False)
class Side:
    """The rows' or the columns' half of the model.

    Its factors are ``theta = matrix @ coef + own``, of shape (n, width): the sum of its `effects`.
    The first ``rank`` columns are u (or v). With biases, one more column is alpha (or beta) and
    one more line of ``coef`` is the constant feature's. So ``coef[:r1, :rank]`` is P (or Q'), and

    - ``coef[f, k]`` has `prior` with scale ``scale[k] * unit[f]``, for k < rank;
    - ``coef[f, rank]`` is normal with sd ``scale[rank] / features.size[f]``;
    - ``coef[r1, k]`` is normal with sd ``constant_sd[k]``. The rows' ``coef[r1, rank]`` is the
      intercept less `Outcome.centre`, and the columns' is 0;
    - the further lines belong to the `groups`, and ``coef[f, k]`` is normal with sd
      ``group_sd[group of f, k]``;
    - ``own[i, k]`` is normal with sd ``own_sd[k]``. Files and PyMC call these ``residual``.

    A learned scale is half-t, with the scale given here. With `pooling`, the components of
    ``constant_sd``, ``own_scale`` and each group's ``group_scale`` are instead one learned number.
    """

    entities: Entities
    features: TableFeatures
    rank: int
    scale: Array  # (width,) each fixed value, or the scale of its half-t prior
    learns_scale: Array  # (width,) bool
    constant_sd: Array  # (width,)
    own_scale: Array  # (width,) of own_sd's half-t prior; 0 where there is no own effect
    magnitude: float  # the typical size of an entry of u under the prior
    group_scale: Array  # (groups, width) of group_sd's half-t prior
    centre: float  # of the intercept's prior
    pooling: Pooling | None  # None in fits of format 1 or 2

    @property
    def name(self) -> str:
        return self.entities.side

    @property
    def matrix_name(self) -> str:
        return "P" if self.name == "row" else "Q"

    @property
    def size(self) -> int:
        return len(self.entities.ids)

    @property
    def n_features(self) -> int:
        """r1 or r2, without the constant."""
        return len(self.features.names)

    @property
    def width(self) -> int:
        """The rank, plus one with biases."""
        return self.scale.size

    @property
    def has_constant(self) -> bool:
        """Whether the model has biases, and so a constant feature."""
        return self.width > self.rank

    @cached_property
    def first_own(self) -> int:
        """The first column of theta with an own effect; all later ones have one too."""
        return self.width - int(np.count_nonzero(self.own_scale))

    @property
    def has_own_effects(self) -> bool:
        """Whether each id has any effect that its features do not explain."""
        return self.first_own < self.width

    @property
    def has_own_factors(self) -> bool:
        """Whether those include a part of u, and not only of alpha."""
        return self.first_own == 0

    @property
    def prior(self) -> Prior:
        return self.features.prior

    @property
    def unit(self) -> Array:
        """Each feature's multiple (r1,) of the prior's scale."""
        return self.features.unit

    @cached_property
    def entries(self) -> Entries:
        """P or Q', as its prior sees it."""
        return Entries(self.n_features, self.rank, self.features.constants)

    @cached_property
    def hyperparameters(self) -> list[Hyperparameter]:
        return self.prior.hyperparameters(self.entries)

    @property
    def n_lines(self) -> int:
        return self.matrix.shape[1]

    @cached_property
    def matrix(self) -> Matrix:
        """The design (n, n_lines) of the observed ids."""
        raw = raw_features(self.entities, self.features.is_identity)
        return self.design(raw, [basis.values for basis in self.entities.bases])

    def design(self, raw: Matrix, bases: Sequence[Matrix] = ()) -> Matrix:
        """Give the lines of `matrix` for some ids' encoded features (k, r1) and groups' lines."""
        parts = [self.features.basis(raw), np.ones((raw.shape[0], int(self.has_constant))), *bases]
        if any(map(sparse.issparse, parts)):
            return sparse.csr_array(sparse.hstack(list(map(sparse.csr_array, parts)), format="csr"))
        return np.ascontiguousarray(np.hstack(parts))

    def key(self, part: str) -> str:
        """Give the key in a `State` of coef, scale, own, own_sd, group_sd or a hyperparameter."""
        return f"{self.name}_{part.replace('own', 'residual')}"

    def theta(self, state: Params) -> Array:
        """Give the observed ids' factors (n, width)."""
        theta = np.asarray(self.matrix @ state[self.key("coef")])
        theta[:, self.first_own :] += state[self.key("own")]
        return theta

    def coefficients(self, state: Params) -> Array:
        """Give P, or Q' (..., r1, rank)."""
        return state[self.key("coef")][..., : self.n_features, : self.rank]

    def hyper(self, state: Params) -> dict[str, Array]:
        """Pick the prior's hyperparameters out of a state, under the prior's own names."""
        return {each.name: state[self.key(each.name)] for each in self.hyperparameters}

    def entry_sd(self, state: Params) -> Array:
        """Give ``scale * unit`` (..., r1, rank), by which the prior's standard entries grow."""
        return state[self.key("scale")][..., None, : self.rank] * self.unit[:, None]

    def draw_new_feature(self, rng: Generator, draws: Params) -> Array:
        """Draw from the prior the coefficients (draws, width) of one more feature, of size 1."""
        scale = draws[self.key("scale")]
        by_component = [each.name for each in self.hyperparameters if each.start.ndim == 1]
        hyper = {name: draws[self.key(name)] for name in by_component}
        standard = rng.standard_normal(scale.shape)
        of_matrix = standard[:, : self.rank]
        of_matrix[:] = self.prior.draw(rng, self.entries, of_matrix, hyper)
        return scale * standard

    def draw_matrix(self, rng: Generator, state: State) -> None:
        """Draw P or Q and its hyperparameters from the prior, given the scales in a state."""
        hyper = self.prior.draw_hyperparameters(rng, self.entries)
        state |= {self.key(name): value for name, value in hyper.items()}
        normals = rng.standard_normal((self.n_features, self.rank))
        standard = self.prior.draw(rng, self.entries, normals, hyper)
        self.coefficients(state)[:] = standard * self.entry_sd(state)

    @cached_property
    def parameters(self) -> list[Parameter]:
        sd = self.own_scale[self.first_own :]
        # Own effects are the bulk of a fit, so they get single precision where its range allows.
        in_range = all(np.abs(np.log10(sd)) < _SINGLE_PRECISION_RANGE)
        precision = np.float32 if in_range else np.float64
        found = [
            Parameter(self.key("coef"), np.broadcast_to(0.0, (self.n_lines, self.width))),
            Parameter(self.key("scale"), self.scale),
            Parameter(self.key("own"), np.broadcast_to(0.0, (self.size, sd.size)), precision),
            Parameter(self.key("own_sd"), sd),
        ]
        if self.groups:
            found.append(Parameter(self.key("group_sd"), self.group_scale))
        if self.pooling:
            found.append(Parameter(self.key("pools"), self.pool_sizes))
        return found + [Parameter(self.key(each.name), each.start) for each in self.hyperparameters]

    @property
    def pool_sizes(self) -> Array:
        """The size of a component of the constant, the own effects and each group; 0 if absent."""
        constant = self.constant_sd[0] * self.has_constant
        return np.r_[constant, self.own_scale[0], self.group_scale[:, 0]]

    def _pool(self, name: str, place: int) -> list[Variable]:
        """Give the scale that an effect's components share, if it is learned."""
        if not (self.pooling and self.pool_sizes[place]):
            return []
        size = self.pooling.share * self.pool_sizes[place]
        law = Law("HalfStudentT", {"nu": self.pooling.df, "sigma": size})
        return [Variable(name, (), self.key("pools"), (place,), law)]

    @property
    def effects(self) -> list[Effect]:
        """The summands of theta that the side has."""
        return [each for each in (self.table, self.constant, *self.groups, self.own) if each]

    @cached_property
    def table(self) -> Effect | None:
        """P or Q, and the features' weights in the bias."""
        if not self.n_features:
            return None
        name, rank, lines = self.matrix_name, self.rank, slice(self.n_features)
        coef, scale, feature = self.key("coef"), self.key("scale"), f"{self.name}_feature"
        transposed, shared = self.name == "col", self.prior.shares_scale
        by_entry = ("component", feature) if transposed else (feature, "component")
        scales, weights = [], None
        if self.learns_scale[0]:
            dims: Dims = () if shared else _COMPONENT
            place, law = (slice(rank),), half_t(self.scale[0])
            scales.append(Variable(f"{name}_scale", dims, scale, place, law, shared=shared))
        for hyper in (each for each in self.hyperparameters if each.learned):
            dims, turned = (by_entry, transposed) if hyper.start.ndim == 2 else (_COMPONENT, False)
            if hyper.shared:
                dims, turned = (feature,)[: hyper.start.ndim - 1], False
            label, key = f"{name}_{hyper.name}", self.key(hyper.name)
            scales.append(Variable(label, dims, key, shared=hyper.shared, transposed=turned))
        if self.has_constant:
            label, unit = f"{self.name}_weights", 1 / self.features.size
            scales.append(Variable(f"{label}_sd", (), scale, (rank,), half_t(self.scale[rank])))
            law, typical = normal(f"{label}_sd", unit), self.scale[rank] * unit
            weights = Variable(label, (feature,), coef, (lines, rank), law, typical)
        matrix = Variable(name, by_entry, coef, (lines, slice(rank)), transposed=transposed)
        label = f"{self.name} {'effects' if self.features.is_identity else 'features'}"
        return Effect(label, coef, lines, self.matrix[:, lines], scales, matrix, weights)

    @cached_property
    def constant(self) -> Effect | None:
        """The mean of u or v, and for the rows the intercept."""
        if not self.has_constant:
            return None
        line, rank, coef, sd = self.n_features, self.rank, self.key("coef"), self.constant_sd
        name, place = f"{self.matrix_name}_constant", (line, slice(rank))
        pool, intercept = self._pool(f"{name}_sd", 0), None
        law = normal(pool[0].name if pool else sd[:rank])
        factors = Variable(name, _COMPONENT, coef, place, law, sd[:rank], non_centred=bool(pool))
        if sd[rank]:
            law = Law("Normal", {"mu": self.centre, "sigma": sd[rank]})
            intercept = Variable("intercept", (), coef, (line, rank), law, sd[rank], self.centre)
        ones = np.ones((self.size, 1))
        return Effect("constant", coef, slice(line, line + 1), ones, pool, factors, intercept)

    @cached_property
    def groups(self) -> list[Effect]:
        """The kernels, smooths, tags and patterns, in the order of their lines of coef."""
        found, first = [], self.n_features + self.has_constant
        for g, basis in enumerate(self.entities.bases):
            name, lines = f"{self.name}_{basis.key}", slice(first, first + basis.values.shape[1])
            label, pool = f"{self.name} group: {basis.name}", self._pool(f"{name}_scale", 2 + g)
            empty = Effect(label, self.key("coef"), lines, basis.values, pool)
            names, sd = (name, f"{name}_bias"), (self.key("group_sd"), g)
            found.append(self._normal(empty, names, f"{name}_basis", sd, self.group_scale[g]))
            first = lines.stop
        return found

    @cached_property
    def own(self) -> Effect | None:
        """What each id has beyond its features."""
        if not self.has_own_effects:
            return None
        pool = self._pool(f"{self.key('own')}_scale", 1)
        empty = Effect(f"{self.name} effects", self.key("own"), slice(None), None, pool)
        names = self.key("own"), f"{self.name}_bias"
        return self._normal(empty, names, self.name, (self.key("own_sd"),), self.own_scale)

    def _normal(
        self, effect: Effect, names: tuple[str, str], dim: str, sd: tuple[Any, ...], scale: Array
    ) -> Effect:
        """Give an effect normal coefficients, whose sds are learned wherever ``scale`` is not 0.

        ``sd`` is the key of the sds, and then their line in that array if it has several.
        """

        def add(name: str, dims: Dims, columns: Any) -> Variable:
            size = effect.scales[0].name if dims and effect.scales else scale[columns]
            scales.append(Variable(f"{name}_sd", dims, sd[0], (*sd[1:], columns), half_t(size)))
            law, place = normal(f"{name}_sd"), (effect.lines, columns)
            return Variable(name, (dim, *dims), effect.key, place, law, non_centred=True)

        scales = list(effect.scales)
        factors = add(names[0], _COMPONENT, slice(self.rank)) if scale[0] else None
        levels = add(names[1], (), -1) if self.has_constant else None
        return effect._replace(scales=scales, factors=factors, levels=levels)


def raw_features(entities: Entities, is_identity: bool) -> Matrix:
    """Give the observed ids' encoded features (n, r1)."""
    n = len(entities.ids)
    if is_identity:
        return sparse.eye_array(n, format="csr")
    return np.empty((n, 0)) if entities.features is None else entities.features
