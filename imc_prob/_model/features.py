"""The features of a side's table and of single observations: their centres, sizes and priors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import sparse

from imc_prob._data import CellPositions
from imc_prob._model.parameters import Parameter, Variable, half_t, normal
from imc_prob._support.types import Array, Matrix, Params
from imc_prob.priors._base import Prior


@dataclass(frozen=True, eq=False)
class TableFeatures:
    """Features as the model uses them: shifted by `centre`, in their raw units."""

    names: list[str]  # (r1,)
    is_identity: bool  # A = I stands in for missing features
    centre: Array  # (r1,)
    size: Array  # (r1,) the typical size of each feature
    mean_squares: Array  # (r1,) of each shifted feature, over the observed ids
    varies: Array  # (r1,) False where the training data say nothing, so new values are ignored
    prior: Prior
    constants: Mapping[str, float]  # of the prior
    unit: Array  # (r1,) multiplies the prior's scale

    def basis(self, raw: Matrix) -> Matrix:
        """Turn some ids' encoded features (k, r1) into their lines of the design."""
        return masked(shifted(raw, self.centre), self.varies)


def shifted(raw: Matrix, centre: Array) -> Matrix:
    """Subtract a line from a matrix. A sparse one stays so where the line is zero."""
    if not sparse.issparse(raw):
        return raw - centre
    return raw - sparse.csr_array(np.ones((raw.shape[0], 1))) @ sparse.csr_array(centre[None])


def masked(matrix: Matrix, kept: Array) -> Matrix:
    """Set the other columns to zero."""
    return matrix @ sparse.diags_array(kept * 1.0) if sparse.issparse(matrix) else matrix * kept


@dataclass(frozen=True, eq=False)
class CellEffects:
    """``c_ij . gamma``. Entry f of gamma is normal with sd ``cell_weights_sd / size[f]``."""

    names: list[str]
    centre: Array  # (k,)
    size: Array  # (k,)
    varies: Array  # (k,) False where the training data say nothing, so new values are ignored
    scale: float  # of cell_weights_sd's half-t prior

    @property
    def parameters(self) -> list[Parameter]:
        return [
            Parameter("cell_weights", np.zeros(self.size.size)),
            Parameter("cell_weights_sd", np.array(self.scale)),
        ]

    @property
    def variables(self) -> list[Variable]:
        name, sd = "cell_weights", "cell_weights_sd"
        law, typical = normal(sd, 1 / self.size), self.scale / self.size
        return [
            Variable(sd, (), sd, (), half_t(self.scale)),
            Variable(name, ("cell_feature",), name, (), law, typical),
        ]

    def design(self, at: CellPositions) -> Array:
        """Give the centred features (cells, k)."""
        return (at.columns["features"] - self.centre) * self.varies

    def unknown(self, draws: Params, unseen: Array, rng_of: Callable[[int], Generator]) -> Array:
        """Draw (cells, draws) from the prior the weights of categories that the fit never met."""
        keys, places = np.unique(unseen, return_inverse=True)
        sd = draws["cell_weights_sd"]
        drawn = np.array([rng_of(key).normal(0, sd * bool(key)) for key in keys])
        return np.asarray(sum(drawn[column] for column in places.reshape(len(unseen), -1).T))
