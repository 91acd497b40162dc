"""The summand of x that comes from the features of single observations."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from imc_prob._data import CellPositions
from imc_prob._model.parameters import Parameter, Variable, half_t, normal
from imc_prob._support.types import Array, Params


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
