"""What the count likelihoods share."""

import math
from typing import ClassVar

import numpy as np

from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._base import NO_COLUMNS, Describe, refuse_values
from imc_prob.likelihoods._summed import Summed

# Whole numbers are exact in floating point, and NumPy draws Poisson counts, up to about here.
LARGEST_COUNT = 1e15


def exp_rate(x: Array) -> Array:
    """Give ``exp(x)``, held far enough from overflow that its square is finite."""
    return np.exp(np.minimum(x, 300.0))


class Counts(Summed):
    """A likelihood on 0, 1, 2, ... whose mean is ``exp(x)`` unless a subclass says otherwise."""

    discrete: ClassVar[bool] = True
    conjugate: ClassVar[bool] = False
    uneven_weights: ClassVar[bool] = True

    def encode(self, values: Array, describe: Describe) -> Array:
        bad = (values < 0) | (values != np.floor(values)) | (values > LARGEST_COUNT)
        rule = f"The {self.name} likelihood needs whole counts from 0 to {LARGEST_COUNT:g}"
        refuse_values(bad, values, describe, rule)
        return values

    def working_response(self, y: Array, columns: Params = NO_COLUMNS) -> tuple[Array, Array]:
        return np.log(y + 0.5), y + 0.5

    def mean(self, x: Array, params: Params) -> Array:
        return exp_rate(x)

    def latent_with_mean(self, mean: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(mean)

    def moment_ceiling(self, y: Array, offset: Array) -> float | None:
        return float(np.max(np.log(y + 1) - offset)) + math.log(2)
