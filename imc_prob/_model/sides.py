"""One side's design, with the priors of everything that multiplies it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from imc_prob._data import Entities
from imc_prob._model.groups import BasisGroup, TableFeatures
from imc_prob._model.parameters import Parameter, State, Variable
from imc_prob._support.types import Array, Matrix
from imc_prob.priors._base import Entries, Hyperparameter, Prior

_SINGLE_PRECISION_RANGE = 20  # powers of ten


@dataclass(frozen=True, eq=False)
class Side:
    """The rows' or the columns' half of the model.

    Its factors are ``theta = matrix @ coef + residual``, of shape (n, width). The first
    ``rank`` columns are u (or v). With biases, one more column is alpha (or beta) and one more
    row of ``coef`` belongs to the constant feature. So ``coef[:r1, :rank]`` is P (or Q'), and

    - ``coef[f, k]`` has `prior` with scale ``scale[k] * unit[f]``, for k < rank;
    - ``coef[f, rank]`` is normal with sd ``scale[rank] / features.size[f]``;
    - ``coef[r1, k]`` is normal with sd ``constant_sd[k]``. The rows' ``coef[r1, rank]`` is the
      intercept less `Response.centre`, and the columns' is 0;
    - the further lines belong to the `groups`, and ``coef[f, k]`` is normal with sd
      ``group_sd[group of f, k]``;
    - ``residual[i, k]`` is normal with sd ``residual_sd[k]``.

    A learned scale is half-t, with the scale given here.
    """

    entities: Entities
    features: TableFeatures
    rank: int
    scale: Array  # (width,) each fixed value, or the scale of its half-t prior
    learns_scale: Array  # (width,) bool
    constant_sd: Array  # (width,)
    residual_scale: Array  # (width,) of residual_sd's half-t prior; 0 where there is no residual
    magnitude: float  # the typical size of an entry of u under the prior
    group_scale: Array  # (groups, width) of group_sd's half-t prior

    @property
    def name(self) -> str:
        """Either "row" or "col"."""
        return self.entities.side

    @property
    def matrix_name(self) -> str:
        """Either "P" or "Q"."""
        return "P" if self.name == "row" else "Q"

    @property
    def size(self) -> int:
        """The number of rows or columns."""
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
        """The first column of theta with a residual; all later ones have one too."""
        return self.width - int(np.count_nonzero(self.residual_scale))

    @property
    def prior(self) -> Prior:
        """The prior of P or Q."""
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
        """The prior's own unknowns."""
        return self.prior.hyperparameters(self.entries)

    @cached_property
    def groups(self) -> list[BasisGroup]:
        """The kernels, smooths, tags and patterns, in the order of their lines of coef."""
        sizes = [basis.values.shape[1] for basis in self.entities.bases]
        edges = np.cumsum([self.n_features + self.has_constant, *sizes]).tolist()
        return [
            BasisGroup(basis, f"{self.name}_{basis.key}", slice(edges[g], edges[g + 1]))
            for g, basis in enumerate(self.entities.bases)
        ]

    @property
    def n_lines(self) -> int:
        """The number of lines of coef."""
        return self.groups[-1].lines.stop if self.groups else self.n_features + self.has_constant

    @cached_property
    def matrix(self) -> Matrix:
        """The design (n, n_lines) of the observed ids."""
        raw = raw_features(self.entities, self.features.is_identity)
        return self.design(raw, [group.basis.values for group in self.groups])

    def design(self, raw: Matrix, bases: Sequence[Matrix] = ()) -> Matrix:
        """Give the lines of `matrix` for some ids' encoded features (k, r1) and groups' lines."""
        parts = [self.features.basis(raw), np.ones((raw.shape[0], int(self.has_constant))), *bases]
        if any(map(sparse.issparse, parts)):
            return sparse.csr_array(sparse.hstack(list(map(sparse.csr_array, parts)), format="csr"))
        return np.ascontiguousarray(np.hstack(parts))

    def theta(self, state: State) -> Array:
        """Give the observed ids' factors (n, width)."""
        theta = np.asarray(self.matrix @ state[f"{self.name}_coef"])
        theta[:, self.first_own :] += state[f"{self.name}_residual"]
        return theta

    def hyper(self, state: State) -> dict[str, Array]:
        """Pick the prior's hyperparameters out of a state, under the prior's own names."""
        return {each.name: state[f"{self.name}_{each.name}"] for each in self.hyperparameters}

    def entry_sd(self, state: State) -> Array:
        """Give ``scale * unit`` (..., r1, rank), by which the prior's standard entries grow."""
        return state[f"{self.name}_scale"][..., None, : self.rank] * self.unit[:, None]

    def parameters(self, centre: float) -> list[Parameter]:
        """List the side's unknowns, for an intercept whose prior is around ``centre``."""
        own, matrix, rank, r1 = self.name, self.matrix_name, self.rank, self.n_features
        feature, component, parts, is_row = (
            f"{own}_feature",
            ("component",),
            slice(rank),
            own == "row",
        )
        biased, free = self.has_constant, self.first_own == 0
        weighted, shared = biased and r1 > 0, self.prior.shares_scale
        by_entry = (feature, "component") if is_row else ("component", feature)
        sd = self.residual_scale[self.first_own :]

        def listed(*candidates: tuple[bool, Variable]) -> tuple[Variable, ...]:
            return tuple(variable for present, variable in candidates if present)

        coef = listed(
            (r1 > 0, Variable(matrix, by_entry, (slice(r1), parts), transposed=not is_row)),
            (biased, Variable(f"{matrix}_constant", component, (r1, parts))),
            (biased and is_row, Variable("intercept", (), (r1, rank), shift=centre)),
            (weighted, Variable(f"{own}_weights", (feature,), (slice(r1), rank))),
        )
        scale_dims = () if shared else component
        scale = listed(
            (
                self.learns_scale[0],
                Variable(f"{matrix}_scale", scale_dims, (parts,), shared=shared),
            ),
            (weighted, Variable(f"{own}_weights_sd", (), (rank,))),
        )
        residual = listed(
            (biased, Variable(f"{own}_bias", (own,), (slice(None), -1), non_centred=True)),
            (
                free,
                Variable(
                    f"{own}_residual", (own, "component"), (slice(None), parts), non_centred=True
                ),
            ),
        )
        residual_sd = listed(
            (biased, Variable(f"{own}_bias_sd", (), (-1,))),
            (free, Variable(f"{own}_residual_sd", component, (parts,))),
        )
        group_coef, group_sd = listed(), listed()
        for g, (_, name, lines) in enumerate(self.groups):
            line = f"{name}_basis"
            group_coef += listed(
                (True, Variable(name, (line, "component"), (lines, parts), non_centred=True)),
                (biased, Variable(f"{name}_bias", (line,), (lines, rank), non_centred=True)),
            )
            group_sd += listed(
                (True, Variable(f"{name}_sd", component, (g, parts))),
                (biased, Variable(f"{name}_bias_sd", (), (g, rank))),
            )
        # Residuals are the bulk of a fit, so they get single precision where its range allows.
        single = all(np.abs(np.log10(sd)) < _SINGLE_PRECISION_RANGE)
        found = [
            Parameter(f"{own}_coef", _zeros(self.n_lines, self.width), coef + group_coef),
            Parameter(f"{own}_scale", self.scale, scale),
            Parameter(
                f"{own}_residual",
                _zeros(self.size, sd.size),
                residual,
                np.float32 if single else np.float64,
            ),
            Parameter(f"{own}_residual_sd", sd, residual_sd),
        ]
        found += [Parameter(f"{own}_group_sd", self.group_scale, group_sd)] * bool(self.groups)
        for name, start, learned in self.hyperparameters:
            is_matrix = start.ndim == 2
            variable = Variable(
                f"{matrix}_{name}",
                by_entry if is_matrix else component,
                transposed=is_matrix and not is_row,
            )
            found.append(Parameter(f"{own}_{name}", start, listed((learned, variable))))
        return found


def raw_features(entities: Entities, is_identity: bool) -> Matrix:
    """Give the observed ids' encoded features (n, r1)."""
    n = len(entities.ids)
    if is_identity:
        return sparse.eye_array(n, format="csr")
    return np.empty((n, 0)) if entities.features is None else entities.features


def _zeros(*shape: int) -> Array:
    return np.broadcast_to(0.0, shape)
