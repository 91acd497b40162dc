"""The known factors behind simulated data, and the error that an oracle would make."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from imc_prob._data import Records
from imc_prob._support.display import Summarised
from imc_prob._support.types import Array, Table
from imc_prob._theory import low_rank
from imc_prob.likelihoods._base import Likelihood

_NEGLIGIBLE = 1e-11  # of the largest eigenvalue


class Sample(NamedTuple):
    """The data that were drawn from a truth."""

    records: Records
    expected_size: float


@dataclass(frozen=True, repr=False, eq=False)
class Truth(Summarised):
    """The matrix ``X = A P Q B`` behind simulated data, in the theorem's units.

    Attributes
    ----------
    A : ndarray, shape (n1, r1)
    P : ndarray, shape (r1, r)
        The largest entry of each column is 1 in size.
    Q : ndarray, shape (r, r2)
    B : ndarray, shape (r2, n2)
    likelihood : likelihood
        The law of the observations.
    """

    A: Array
    P: Array
    Q: Array
    B: Array
    likelihood: Likelihood
    _sample: Sample

    @property
    def shape(self) -> tuple[int, int]:
        """n1 and n2."""
        return self.A.shape[0], self.B.shape[1]

    @property
    def nonzeros(self) -> tuple[int, int]:
        """The numbers of non-zeros in P and in Q."""
        return int(np.count_nonzero(self.P)), int(np.count_nonzero(self.Q))

    @property
    def a_max(self) -> float:
        """The largest entry of A in size."""
        return float(np.abs(self.A).max())

    @property
    def b_max(self) -> float:
        """The largest entry of B in size."""
        return float(np.abs(self.B).max())

    @property
    def q_max(self) -> float:
        """The largest entry of Q in size."""
        return float(np.abs(self.Q).max())

    @cached_property
    def x_max(self) -> float:
        """The least ``x_max`` that the theorem allows: twice the largest entry of X in size."""
        return 2 * low_rank.largest_size(*true_factors(self))

    @cached_property
    def zero_error(self) -> float:
        """The error of predicting zero everywhere: the mean of ``X**2``."""
        return low_rank.mean_square(*true_factors(self))

    @cached_property
    def floor(self) -> float:
        """The Cramer-Rao error of an oracle that knows which entries of P and Q are not zero.

        It is ``trace(F^+ W)``, for the observed cells' Fisher information F on those entries,
        and the mean W over all cells of the outer product of the gradient of X. It is
        infinite if the observed cells do not determine X. Being asymptotic, it can be beaten
        by a biased estimator or on one data set.
        """
        return floor_of(self, self._sample.records)

    def error(self, P: Array, Q: Array) -> float:
        """Give the mean squared error of ``A P Q B`` over all cells.

        Parameters
        ----------
        P : array, shape (r1, k)
        Q : array, shape (k, r2)
            Of any rank k.
        """
        P, Q = np.asarray(P, dtype=float), np.asarray(Q, dtype=float)
        r1, r2 = self.P.shape[0], self.Q.shape[1]
        if P.ndim != 2 or P.shape[0] != r1 or Q.shape != (P.shape[1], r2):
            raise ValueError(
                f"P and Q must have shapes ({r1}, k) and (k, {r2}), not {P.shape} and {Q.shape}."
            )
        return low_rank.mean_square_difference((self.A @ P, (Q @ self.B).T), true_factors(self))

    def latent(self, cells: Table) -> Array:
        """Give the true X at some cells, in their order.

        Parameters
        ----------
        cells : DataFrame, dict of columns or Data
            With the positions in columns ``row`` and ``col``.
        """
        found = self._sample.records.cells(cells)
        rows, cols = (positions(each.ids)[each.index] for each in (found.rows, found.cols))
        return low_rank.entries(*true_factors(self), rows, cols)

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        return "Truth: X = A P Q B, {:,} x {:,}".format(*self.shape), truth_fields(self), []


def truth_fields(truth: Truth) -> dict[str, str]:
    """Describe a truth, for printing."""
    limits = {name: getattr(truth, name) for name in ("a_max", "b_max", "q_max", "x_max")}
    return {
        "P": "{} x {}, {} non-zeros".format(*truth.P.shape, truth.nonzeros[0]),
        "Q": "{} x {}, {} non-zeros".format(*truth.Q.shape, truth.nonzeros[1]),
        "likelihood": repr(truth.likelihood),
        "amplitudes": ", ".join(f"{name} = {value:.4g}" for name, value in limits.items()),
    }


def true_factors(truth: Truth) -> tuple[Array, Array]:
    """Give u (n1, r) and v (n2, r), for ``X = u v'``."""
    return truth.A @ truth.P, (truth.Q @ truth.B).T


def sample_of(truth: Truth) -> Sample:
    """Give the data that were simulated with a truth."""
    return truth._sample  # noqa: SLF001  (this module's own class)


def floor_of(truth: Truth, records: Records) -> float:
    """Give `Truth.floor` for the cells of some records."""
    rows = positions(records.rows.ids)[records.at.rows]
    cols = positions(records.cols.ids)[records.at.cols]
    u, v = true_factors(truth)
    x = low_rank.entries(u, v, rows, cols)
    weights = truth.likelihood.fisher_information(x, truth.likelihood.fixed_parameters())
    # The gradient of X[i, j] in the non-zeros is left[i] * right[j].
    (p_feature, p_component), (q_component, q_feature) = truth.P.nonzero(), truth.Q.nonzero()
    left = np.hstack([truth.A[:, p_feature], u[:, q_component]])
    right = np.hstack([v[:, p_component], truth.B.T[:, q_feature]])
    return _cramer_rao(left, right, rows, cols, weights)


def positions(ids: Any) -> Array:
    """Read simulated ids as the positions that they are."""
    return np.asarray(ids).astype(np.intp)


def _cramer_rao(left: Array, right: Array, rows: Array, cols: Array, weights: Array) -> float:
    left, right = (each / (np.sqrt(np.mean(each**2, axis=0)) + 1e-300) for each in (left, right))
    count = left.shape[1]
    information, step = np.zeros((count, count)), max(count, low_rank.BLOCK_ENTRIES // count)
    for start in range(0, len(rows), step):
        block = slice(start, start + step)
        gradient = left[rows[block]] * right[cols[block]] * np.sqrt(weights[block, None])
        information += gradient.T @ gradient
    # Directions such as (P c, Q / c) leave X alone. Drop them, and make W the identity.
    sizes, directions = np.linalg.eigh((left.T @ left / len(left)) * (right.T @ right / len(right)))
    moves_x = sizes > _NEGLIGIBLE * sizes[-1]
    basis = directions[:, moves_x] / np.sqrt(sizes[moves_x])
    precisions = np.linalg.eigvalsh(basis.T @ information @ basis)
    if precisions.size and precisions[0] <= _NEGLIGIBLE * precisions[-1]:
        return math.inf
    return float(np.sum(1 / precisions))
