"""The truth as a fit sees it: at the observed cells, and in the fit's own features and rank.

Each sharper bound starts from that point, and limits the fit's distance from the truth there.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from imc_prob._data import Entities, Records
from imc_prob._model.problem import Problem
from imc_prob._model.sides import raw_features
from imc_prob._results.fit import Fit
from imc_prob._support.types import Array, Matrix
from imc_prob._theory import low_rank
from imc_prob._theory.truth import Truth, positions, true_factors
from imc_prob.likelihoods._base import Likelihood
from imc_prob.likelihoods._protocols import bounded

_MOST_VALUES = 20_000_000  # draws times cells; beyond it the draws are thinned
_FEWEST_DRAWS = 200
_REPLICAS = 20
_IMPLAUSIBLE_SDS, _IMPLAUSIBLE_NATS = 6, 20

Pair = tuple[Array, Array]  # for P and for Q', each (features, rank)


@dataclass(frozen=True, eq=False)
class ObservedTruth:
    """Some data's cells, in their order, and the truth behind them."""

    records: Records
    truth: Truth

    @property
    def likelihood(self) -> Likelihood:
        """The truth's."""
        return self.truth.likelihood

    @cached_property
    def factors(self) -> tuple[Array, Array]:
        """The true u and v, for the rows and columns with observations."""
        (u, v), (rows, cols) = true_factors(self.truth), self.records.sides
        return u[positions(rows.ids)], v[positions(cols.ids)]

    @cached_property
    def x(self) -> Array:
        """The true x (m,)."""
        return self.entries(*self.factors)

    @cached_property
    def information(self) -> Array:
        """Each observation's Fisher information on x."""
        return self.likelihood.fisher_information(self.x, self.likelihood.fixed_parameters())

    @cached_property
    def information_matrix(self) -> Matrix:
        """The same, summed into a sparse matrix of the rows and columns with observations."""
        return sparse.csr_array((self.information, (self.records.at.rows, self.records.at.cols)))

    @cached_property
    def y(self) -> Array:
        """The values, as the truth's likelihood reads them."""
        return self.likelihood.encode(self.records.values, self.records.describe)

    def entries(self, u: Array, v: Array) -> Array:
        """Give ``u v'`` at the cells."""
        return low_rank.entries(u, v, self.records.at.rows, self.records.at.cols)

    def divergence(self, x: Array) -> float:
        """Give D, the mean Hellinger divergence of one x from the truth."""
        with np.errstate(invalid="ignore"):
            return float(bounded(self.likelihood).hellinger_divergence(self.x, x).mean())

    def gain(self, x: Array) -> float:
        """Give the log-likelihood of one x, less the truth's."""
        kernel, fixed = self.likelihood.log_kernel, self.likelihood.fixed_parameters()
        return float(np.sum(kernel(self.y, x, fixed) - kernel(self.y, self.x, fixed)))

    def looks_drawn_from_truth(self) -> bool:
        """Check that the truth fits the values about as well as it fits its own draws."""
        rng, fixed = np.random.default_rng(0), self.likelihood.fixed_parameters()
        total, squares = np.zeros((2, self.x.size))
        for _ in range(_REPLICAS):
            y = self.likelihood.sample(rng, self.x, fixed)
            density = self.likelihood.log_density(y, self.x, fixed)
            total += density / _REPLICAS
            squares += density**2 / _REPLICAS
        gap = np.sum(self.likelihood.log_density(self.y, self.x, fixed) - total)
        sd = np.sqrt(max(np.sum(squares - total**2), 0))
        return bool(abs(gap) <= _IMPLAUSIBLE_SDS * sd + _IMPLAUSIBLE_NATS)


class Distances(NamedTuple):
    """Means over a fit's draws."""

    divergence: float  # D
    gain: float  # G: the log-likelihood, less the truth's
    variance: float  # V: of x, averaged over the cells


def distances(fit: Fit, observed: ObservedTruth) -> Distances:
    """Measure a fit at its own cells, under the truth's likelihood."""
    likelihood, count = observed.likelihood, observed.x.size
    predictor = fit.predictor().thinned(max(_MOST_VALUES // count, _FEWEST_DRAWS))
    divergence = gain = variance = 0.0
    fixed = likelihood.fixed_parameters()
    for index, x, _ in predictor.blocks(fit.records.own_cells()):
        true, y = observed.x[index, None], observed.y[index, None]
        divergence += bounded(likelihood).hellinger_divergence(true, x).mean(axis=1).sum()
        gain += likelihood.log_kernel(y, x, fixed).mean(axis=1).sum()
        gain -= likelihood.log_kernel(y, true, fixed).sum()
        variance += x.var(axis=1).sum()
    return Distances(float(divergence / count), float(gain), float(variance / count))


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
    if side.features is None or side.features.shape[1] != true.shape[1]:
        return False
    features = side.features.toarray() if sparse.issparse(side.features) else side.features
    return np.allclose(features, true[positions(side.ids)], rtol=1e-9, atol=0)
