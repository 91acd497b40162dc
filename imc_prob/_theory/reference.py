"""The truth in a fit's own features and rank: the point that each sharper bound starts from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from imc_prob._data import Entities
from imc_prob._model.problem import Problem
from imc_prob._model.sides import raw_features
from imc_prob._support.types import Array, Matrix
from imc_prob._theory.observed import ObservedTruth
from imc_prob._theory.truth import positions

Pair = tuple[Array, Array]  # for P and for Q', each (features, rank)


@dataclass(frozen=True, eq=False)
class Reference:
    """P and Q' that give the truth at the observed cells, or as much of it as the model can.

    The bounds hold for any reference that does not depend on the values.
    """

    observed: ObservedTruth
    designs: tuple[Matrix, Matrix]  # A and B', for the ids with observations
    coef: Pair

    @classmethod
    def build(cls, problem: Problem, observed: ObservedTruth) -> "Reference":
        """Keep the strongest components, or add empty ones."""
        truth, rank, (u, v) = observed.truth, problem.spec.rank, observed.factors
        strength = np.sum(u**2 * (observed.information_matrix @ v**2), axis=0)
        kept = np.argsort(-strength, kind="stable")[:rank]
        designs, coef = [], []
        sides = zip(problem.sides, (truth.A, truth.B.T), (truth.P, truth.Q.T), (u, v), strict=True)
        for side, features, true, factors in sides:
            if not side.n_features:
                raise ValueError(f"The fit has no {side.name}_features, and so no P Q.")
            design = raw_features(side.entities, side.features.is_identity)
            if not has_features(side.entities, features):
                true = np.column_stack([lsqr(design, each)[0] for each in factors.T])
            designs.append(design)
            coef.append(np.pad(true[:, kept], ((0, 0), (0, rank - kept.size))))
        return cls(observed, (designs[0], designs[1]), (coef[0], coef[1]))

    @cached_property
    def _squares(self) -> list[Matrix]:
        return [design * design for design in self.designs]

    def factors(self, coef: Pair) -> Pair:
        """Give u and v."""
        return self.designs[0] @ coef[0], self.designs[1] @ coef[1]

    def variances(self, variance: Pair) -> Pair:
        """Give the variances of u and v, for independent entries with these variances."""
        return self._squares[0] @ variance[0], self._squares[1] @ variance[1]

    def information(self, side: int, other_squares: Array) -> Array:
        """Give the Fisher information of each entry, given the other side's squared factors."""
        weights = self.observed.information_matrix
        return self._squares[side].T @ ((weights.T if side else weights) @ other_squares)

    @cached_property
    def worth(self) -> Pair:
        """About how much KL divergence it costs to set each entry to zero."""
        u, v = self.factors(self.coef)
        p, q = self.coef
        return self.information(0, v**2) * p**2 / 2, self.information(1, u**2) * q**2 / 2


def has_features(side: Entities, true: Array) -> bool:
    """Tell whether the ids with observations have the truth's features."""
    if side.features is None:
        return False
    if side.features.shape[1] != true.shape[1]:
        return False
    features = side.features.toarray() if sparse.issparse(side.features) else side.features
    return np.allclose(features, true[positions(side.ids)], rtol=1e-9, atol=0)
