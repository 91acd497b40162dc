"""The summands of a side's factors, each a view of the side's packed arrays."""

from typing import NamedTuple

import numpy as np

from imc_prob._model.parameters import Variable
from imc_prob._support.types import Array, Matrix, Params


class Effect(NamedTuple):
    """``design @ coefficients``, added to the last columns of theta (ids, width).

    Its variables carry their priors, so prior draws, log priors and the PyMC graph need no more.
    """

    label: str  # for people
    key: str  # of the array that holds its coefficients
    lines: slice  # of that array
    design: Matrix | None  # (ids, lines); None if each id has a line of its own
    scales: list[Variable]  # each after any that its prior refers to
    factors: Variable | None  # its coefficients for u or v
    levels: Variable | None  # and for alpha or beta

    @property
    def variables(self) -> list[Variable]:
        """All that it learns, each after any that its prior refers to."""
        return [*self.scales, *(each for each in (self.factors, self.levels) if each)]

    def value(self, state: Params, width: int) -> Array:
        """Give its part (ids, width) of the observed ids' theta."""
        coefficients = state[self.key][self.lines]
        part = np.asarray(coefficients if self.design is None else self.design @ coefficients)
        return np.pad(part.astype(float), ((0, 0), (width - part.shape[1], 0)))
