"""A block of a side's features: its basis, its prior, and how a new id is encoded."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from imc_prob._support.types import Array, Matrix
from imc_prob.features._base import Basis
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


class BasisGroup(NamedTuple):
    """A kernel, a smooth, tags or a pattern. Each component's coefficients share a learned sd."""

    basis: Basis
    name: str  # of its variable in PyMC and ArviZ
    lines: slice  # of its side's coefficients


def shifted(raw: Matrix, centre: Array) -> Matrix:
    """Subtract a line from a matrix. A sparse one stays so where the line is zero."""
    if not sparse.issparse(raw):
        return raw - centre
    return raw - sparse.csr_array(np.ones((raw.shape[0], 1))) @ sparse.csr_array(centre[None])


def masked(matrix: Matrix, kept: Array) -> Matrix:
    """Set the other columns to zero."""
    return matrix @ sparse.diags_array(kept * 1.0) if sparse.issparse(matrix) else matrix * kept
