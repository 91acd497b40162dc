"""One side's features, with the sizes and priors of everything that multiplies them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from imc_prob import priors
from imc_prob._data import Entities
from imc_prob._spec import Prior, Spec
from imc_prob._types import Array, Matrix

INCLUSION_PRIOR = (0.5, 1.5)  # Beta: a quarter on average, and much weight near none
_INTERCEPT_SD = 5.0  # in spreads of the response
_CONSTANT_SD = 0.25  # in magnitudes of a factor
_ACTIVE_FEATURES = 4.0  # a slab is sized so that about this many features make up a factor


@dataclass(frozen=True)
class Features:
    """A side's features as the model uses them: shifted by `centre`, in their raw units."""

    matrix: Matrix  # (n, r1), then a column of ones if the model has biases
    names: list[str]  # (r1,)
    centre: Array  # (r1,)
    size: Array  # (r1,) the typical size of each feature
    varies: Array  # (r1,) False where the training data say nothing, so new values are ignored
    has_constant: bool
    is_identity: bool  # A = I stands in for missing features

    @classmethod
    def of(cls, entities: Entities, effects: str) -> "Features":
        """Centre and measure the features of the observed rows or columns."""
        n, has_constant = len(entities.ids), effects != "none"
        is_identity = entities.features is None and not has_constant
        if is_identity:
            raw, names = sparse.eye_array(n, format="csr"), [str(each) for each in entities.ids]
            numeric = np.zeros(n, dtype=bool)
        elif entities.features is None:
            raw, names, numeric = np.empty((n, 0)), [], np.empty(0, dtype=bool)
        else:
            raw, names, numeric = entities.features, entities.feature_names, entities.is_numeric
        centre = np.where(numeric & has_constant, np.asarray(raw.mean(axis=0)).ravel(), 0.0)
        shifted = _shift(raw, centre)
        entries = np.where(numeric, n, np.maximum((shifted != 0).sum(axis=0), 1))
        with np.errstate(over="ignore"):
            size = np.sqrt((shifted * shifted).sum(axis=0) / entries)
        flat = size <= 1e-13 * np.abs(centre)  # constant, but for rounding
        extreme = ~flat & ~((size > 1e-100) & (size < 1e100))
        if extreme.any():
            name = names[int(np.argmax(extreme))]
            raise ValueError(f"The feature {name!r} is beyond 1e-100 to 1e100 in size: rescale it.")
        varies = ~(flat & numeric)
        matrix = _finish(shifted, varies, has_constant)
        size = np.where(flat, 1.0, size)
        return cls(matrix, list(names), centre, size, varies, has_constant, is_identity)

    def transform(self, raw: Matrix) -> Matrix:
        """Treat further rows' encoded features (k, r1) as `matrix` was."""
        return _finish(_shift(raw, self.centre), self.varies, self.has_constant)

    @cached_property
    def mean_squares(self) -> Array:
        """The mean square (r1,) of each shifted feature."""
        squares = (self.matrix * self.matrix).sum(axis=0)[: len(self.names)]
        return squares / self.matrix.shape[0]


def _shift(raw: Matrix, centre: Array) -> Matrix:
    if not sparse.issparse(raw):
        return raw - centre
    return raw - sparse.csr_array(np.ones((raw.shape[0], 1))) @ sparse.csr_array(centre[None])


def _finish(shifted: Matrix, varies: Array, has_constant: bool) -> Matrix:
    ones = np.ones((shifted.shape[0], int(has_constant)))
    if sparse.issparse(shifted):
        kept = shifted @ sparse.diags_array(varies.astype(float))
        return sparse.csr_array(sparse.hstack([kept, sparse.csr_array(ones)], format="csr"))
    return np.ascontiguousarray(np.hstack([shifted * varies, ones]))


@dataclass(frozen=True)
class Side:
    """The rows' or the columns' half of the model.

    Its factors are ``theta = features.matrix @ coef + residual``, of shape (n, width). The first
    ``rank`` columns are u (or v). With biases, one more column is alpha (or beta) and one more
    row of ``coef`` belongs to the constant feature. So ``coef[:r1, :rank]`` is P (or Q'), and

    - ``coef[f, k]`` has `prior` with scale ``scale[k] * unit[f]``, for k < rank;
    - ``coef[f, rank]`` is normal with sd ``scale[rank] / features.size[f]``;
    - ``coef[r1, k]`` is normal with sd ``constant_sd[k]``. The rows' ``coef[r1, rank]`` is the
      intercept less `Response.centre`, and the columns' is 0;
    - ``residual[i, k]`` is normal with sd ``residual_sd[k]``.

    A learned scale is half-t, with the scale given here.
    """

    name: str  # "row" or "col"
    features: Features
    rank: int
    prior: Prior
    unit: Array  # (r1,)
    scale: Array  # (width,) each fixed value, or the scale of its half-t prior
    learns_scale: Array  # (width,) bool; a spike-and-slab's components share one value
    constant_sd: Array  # (width,)
    residual_scale: Array  # (width,) of residual_sd's half-t prior; 0 where there is no residual
    magnitude: float  # the typical size of an entry of u under the prior

    @property
    def size(self) -> int:
        """The number of rows or columns."""
        return self.features.matrix.shape[0]

    @property
    def n_features(self) -> int:
        """r1 or r2, without the constant."""
        return len(self.features.names)

    @property
    def width(self) -> int:
        """The rank, plus one with biases."""
        return self.scale.size

    @property
    def first_residual(self) -> int:
        """The first column of theta with a residual; all later ones have one too."""
        return self.width - int(np.count_nonzero(self.residual_scale))

    @property
    def spike_slab(self) -> priors.SpikeSlab | None:
        """The prior, if it is a spike and slab."""
        return self.prior if isinstance(self.prior, priors.SpikeSlab) else None

    @property
    def learns_inclusion(self) -> bool:
        """Whether each component has an inclusion probability with `INCLUSION_PRIOR`."""
        return bool(self.spike_slab and self.spike_slab.inclusion is None and self.n_features)


def _reach(features: Features, unit: Array, prior: Prior) -> float:
    """Give the size of a'p when the entries of p have this prior with scale 1."""
    count = float(features.mean_squares @ unit**2)
    if isinstance(prior, priors.SpikeSlab):
        everything = float(features.mean_squares @ features.size**-2.0)
        count *= min(1.0, _ACTIVE_FEATURES / (everything or 1.0))
    return float(np.sqrt(count * (2 if isinstance(prior, priors.Laplace) else 1))) or 1.0


def build_sides(spec: Spec, rows: Entities, cols: Entities, spread: float) -> tuple[Side, Side]:
    """Size both sides' priors, so that a component's u v is about half the response's spread."""
    features = [Features.of(entities, spec.effects) for entities in (rows, cols)]
    fixed = [p._scale if f.names else None for p, f in zip(spec.priors, features, strict=True)]
    units = [
        1 / f.size if scale is None else np.ones(f.size.size)
        for f, scale in zip(features, fixed, strict=True)
    ]
    reach = [_reach(*each) for each in zip(features, units, spec.priors, strict=True)]
    row_size, col_size = (scale and scale * r for scale, r in zip(fixed, reach, strict=True))
    col_size = col_size or (spread / 2 / row_size if row_size else 1.0)
    magnitudes = (row_size or spread / 2 / col_size, col_size)
    # P c and Q / c fit alike, so Q's scale is learned only when P's is fixed.
    learns = (fixed[0] is None, fixed[1] is None and fixed[0] is not None)

    def build(index: int) -> Side:
        own, magnitude = features[index], magnitudes[index]

        def columns(components: float, bias: float) -> Array:
            return np.array([components] * spec.rank + [bias] * own.has_constant)

        has_residual = spec.effects == "full" or not own.names
        linear_reach = _reach(own, 1 / own.size, priors.Normal())
        return Side(
            name=("row", "col")[index],
            features=own,
            rank=spec.rank,
            prior=spec.priors[index],
            unit=units[index],
            scale=columns(float(fixed[index] or magnitude / reach[index]), spread / linear_reach),
            learns_scale=columns(learns[index], True) & bool(own.names),
            constant_sd=columns(_CONSTANT_SD * magnitude, _INTERCEPT_SD * spread * (index == 0)),
            residual_scale=columns(magnitude / 2 * has_residual, spread / 2),
            magnitude=magnitude,
        )

    return build(0), build(1)
