"""The truth as a fit sees it: at the observed cells, and in the fit's own features and rank."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from imc_prob._data import Entities, Records
from imc_prob._model.problem import Problem
from imc_prob._model.sides import raw_features
from imc_prob._support.types import Array, Matrix, Pair
from imc_prob._theory import low_rank
from imc_prob._theory.truth import Truth, positions, true_factors
from imc_prob.likelihoods._protocols import bounded

_NO_STRENGTH = 1e-9
_REPLICAS = 20
_IMPLAUSIBLE_SDS, _IMPLAUSIBLE_NATS = 6, 20


class ObservedTruth:
    """Some data's cells, in their order, and the truth behind them."""

    def __init__(self, records: Records, truth: Truth) -> None:
        self.records, self.truth, self.likelihood = records, truth, truth.likelihood
        (u, v), (rows, cols) = true_factors(truth), records.sides
        self.factors = u[positions(rows.ids)], v[positions(cols.ids)]  # of ids with observations
        self.x = self.entries(*self.factors)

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

    @cached_property
    def log_density(self) -> Array:
        """Each value's, under the truth."""
        return self.likelihood.log_density(self.y, self.x, self.likelihood.fixed_parameters())

    def strength(self, u: Array, v: Array) -> Array:
        """Give each component's sum of squares over the cells, weighted by their information."""
        return np.sum(u**2 * (self.information_matrix @ v**2), axis=0)

    def entries(self, u: Array, v: Array) -> Array:
        """Give ``u v'`` at the cells."""
        return low_rank.entries(u, v, self.records.at.rows, self.records.at.cols)

    def divergence(self, x: Array) -> float:
        """Give D, the mean Hellinger divergence of one x from the truth."""
        with np.errstate(invalid="ignore"):
            return float(bounded(self.likelihood).hellinger_divergence(self.x, x).mean())

    def gain(self, x: Array) -> float:
        """Give the log-likelihood of one x, less the truth's."""
        density = self.likelihood.log_density(self.y, x, self.likelihood.fixed_parameters())
        return float(np.sum(density - self.log_density))

    def looks_drawn_from_truth(self) -> bool:
        """Check that the truth fits the values about as well as it fits its own draws."""
        rng, fixed = np.random.default_rng(0), self.likelihood.fixed_parameters()
        total, squares = np.zeros((2, self.x.size))
        for _ in range(_REPLICAS):
            y = self.likelihood.sample(rng, self.x, fixed)
            density = self.likelihood.log_density(y, self.x, fixed)
            total += density / _REPLICAS
            squares += density**2 / _REPLICAS
        gap = np.sum(self.log_density - total)
        sd = np.sqrt(max(np.sum(squares - total**2), 0))
        return bool(abs(gap) <= _IMPLAUSIBLE_SDS * sd + _IMPLAUSIBLE_NATS)


class Reference:
    """The truth in a fit's terms, or as much of it as the model can hold.

    It keeps the strongest components, or adds empty ones. Biases take what they can of the others.
    """

    designs: Pair  # A and B', for the ids with observations
    coef: Pair  # P and Q', each (features, rank)
    theta: Pair  # those ids' true factors, and then any bias
    strength: Array  # about twice the KL divergence that it costs to drop each component
    information: Pair  # the Fisher information of each entry
    worth: list[Array]  # about how much KL divergence it costs to set each entry to zero

    def __init__(self, problem: Problem, observed: ObservedTruth, biases: bool = False) -> None:
        truth, rank, (u, v) = observed.truth, problem.spec.rank, observed.factors
        centred = [each - each.mean(axis=0) * biases for each in (u, v)]
        strength = observed.strength(*centred)
        kept = np.argsort(-strength, kind="stable")[: min(rank, np.sum(strength > _NO_STRENGTH))]
        rest, spare = ~np.isin(range(strength.size), kept), ((0, 0), (0, rank - kept.size))
        of_rows = u @ (v.mean(axis=0) * rest) - problem.outcome.centre
        levels = of_rows, centred[1] @ (u.mean(axis=0) * rest)
        found = []
        for k, side in enumerate(problem.sides):
            design = raw_features(side.entities, side.features.is_identity)
            design = side.features.basis(design) if biases else design
            true = (truth.P, truth.Q.T)[k]
            if not has_features(side.entities, (truth.A, truth.B.T)[k]):
                true = least_squares(design, centred[k])
            theta = np.column_stack([np.pad((u, v)[k][:, kept], spare), *[levels[k]] * biases])
            found.append((design, np.pad(true[:, kept], spare), theta))
        self.designs, self.coef, self.theta = zip(*found, strict=True)
        (a, b), (u, v) = self.designs, (each[:, :rank] for each in self.theta)
        self.observed, self.strength = observed, observed.strength(u, v)
        weights = observed.information_matrix
        self.information = (a * a).T @ (weights @ v**2), (b * b).T @ (weights.T @ u**2)
        self.worth = [self.information[k] * self.coef[k] ** 2 / 2 for k in (0, 1)]

    def x(self, coef: Pair) -> Array:
        """Give x at the cells, under some coefficients."""
        return self.observed.entries(self.designs[0] @ coef[0], self.designs[1] @ coef[1])


def least_squares(design: Matrix, values: Array) -> Array:
    """Give the coefficients (lines, k) that come nearest to some values (ids, k)."""
    return np.column_stack([lsqr(design, each)[0] for each in values.T])


def has_features(side: Entities, true: Array) -> bool:
    """Tell whether the ids with observations have the truth's features."""
    if side.features is None or side.features.shape[1] != true.shape[1]:
        return False
    features = side.features.toarray() if sparse.issparse(side.features) else side.features
    return np.allclose(features, true[positions(side.ids)], rtol=1e-9, atol=0)
