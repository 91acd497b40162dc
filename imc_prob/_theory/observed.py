"""The truth at the observed cells, and a fit's distance from it there."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from imc_prob._data import Records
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


@dataclass(frozen=True, eq=False)
class ObservedTruth:
    """Some data's cells, in their order, and the truth behind them."""

    records: Records
    truth: Truth

    @property
    def likelihood(self) -> Likelihood:
        """The truth's."""
        return self.truth.likelihood

    @property
    def cells(self) -> tuple[Array, Array]:
        """The observations' positions in the truth's matrix."""
        (rows, cols), at = self.records.sides, self.records.at
        return positions(rows.ids)[at.rows], positions(cols.ids)[at.cols]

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
        return float(np.sum(self._log_kernel(self.y, x) - self._log_kernel(self.y, self.x)))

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

    def _log_kernel(self, y: Array, x: Array) -> Array:
        return self.likelihood.log_kernel(y, x, self.likelihood.fixed_parameters())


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
