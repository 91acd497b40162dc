"""The known factors behind simulated data, and the error that an oracle would make."""

import copy
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from imc_prob._data import Data, Records, records_of
from imc_prob._support.display import Summarised
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array, Table
from imc_prob._theory import low_rank
from imc_prob.likelihoods._base import Likelihood, Support, as_likelihood
from imc_prob.likelihoods._counts import LARGEST_COUNT

_NEGLIGIBLE = 1e-11  # of the largest eigenvalue
_LARGEST_ENTRY = 1e30  # the square of a product of four stays finite


class Sample(NamedTuple):
    """The data that were drawn from a truth."""

    records: Records
    expected_size: float | None  # None unless each cell was kept independently, and as often
    is_simulated: bool  # False for the values of a user's own simulator


@dataclass(frozen=True, repr=False, eq=False)
class Truth(Summarised):
    """The matrix ``X = A P Q B`` behind simulated data, in the theorem's units.

    `simulate` draws one, or takes yours. The matrices are copied. Rows and columns are named by
    their positions.

    Parameters
    ----------
    A : array, shape (n1, r1)
    P : array, shape (r1, r)
        Each column is rescaled to a largest entry of 1 in size, and Q to match.
    Q : array, shape (r, r2)
    B : array, shape (r2, n2)
        A column for each column of X: the transpose of a table of features.
    likelihood : str or likelihood
        The law of the observations, with all its parameters fixed.
    """

    A: Array
    P: Array
    Q: Array
    B: Array
    _: KW_ONLY
    likelihood: Likelihood
    _sample: Sample | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._normalise()
        _check_range(self)

    def _normalise(self) -> None:
        given = {name: _as_real_matrix(name, getattr(self, name)) for name in "APQB"}
        _check_shapes(given)
        largest = np.abs(given["P"]).max(axis=0)
        given["P"] /= np.where(largest > 0, largest, 1)
        given["Q"] *= largest[:, None]
        for name, matrix in given.items():
            matrix.flags.writeable = False  # what follows from them is cached
            object.__setattr__(self, name, matrix)
        object.__setattr__(self, "likelihood", as_likelihood(self.likelihood))
        self.likelihood.require_known("Truth")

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
        if self._sample is None:
            raise ValueError(
                "The floor depends on the observed cells, and this truth has none: use "
                "simulate(truth=...).truth.floor, or compare_to_bound."
            )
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
        return low_rank.entries(*true_factors(self), *read_positions(self, cells))

    def _summary(self) -> tuple[str, Mapping[str, str], list[str]]:
        limits = {name: getattr(self, name) for name in ("a_max", "b_max", "q_max", "x_max")}
        fields = {
            "P": "{} x {}, {} non-zeros".format(*self.P.shape, self.nonzeros[0]),
            "Q": "{} x {}, {} non-zeros".format(*self.Q.shape, self.nonzeros[1]),
            "likelihood": repr(self.likelihood),
            "amplitudes": ", ".join(f"{name} = {value:.4g}" for name, value in limits.items()),
        }
        return "Truth: X = A P Q B, {:,} x {:,}".format(*self.shape), fields, []


def _as_real_matrix(name: str, value: Any) -> Array:
    """Require a matrix of finite numbers, and give a dense copy."""
    if sparse.issparse(value):
        require_memory(8 * math.prod(value.shape), f"A dense {name}", "Use fewer features.")
        value = value.toarray()
    try:
        if np.iscomplexobj(value):
            raise TypeError("it is complex")
        matrix = np.array(np.ma.filled(value, np.nan), dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a matrix of real numbers: {error}.") from None
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"{name} must be a matrix with entries, not of shape {matrix.shape}.")
    if (bad := np.argwhere(~(np.abs(matrix) < _LARGEST_ENTRY))).size:
        i, j = bad[0]
        raise ValueError(
            f"{name} must be finite and below {_LARGEST_ENTRY:g} in size, but {name}[{i}, {j}] is "
            f"{matrix[i, j]}."
        )
    return matrix


def _check_shapes(given: dict[str, Array]) -> None:
    for left, right in ("AP", "PQ", "QB"):
        if given[left].shape[1] != len(given[right]):
            shapes = ", ".join(f"{name} {each.shape}" for name, each in given.items())
            message = (
                f"{left} has {given[left].shape[1]} columns but {right} has {len(given[right])} "
                f"rows. X = A P Q B needs shapes (n1, r1), (r1, r), (r, r2) and (r2, n2), not "
                f"{shapes}."
            )
            if right == "B" and given["B"].shape[1] == given["Q"].shape[1]:
                message += " B has a column for each column of X: pass B.T."
            raise ValueError(message)


def _check_range(truth: Truth) -> None:
    """Refuse an X that the likelihood cannot have."""
    if truth.likelihood.support is not Support.COUNTS:
        return
    u, v = true_factors(truth)
    if x_min := truth.likelihood.mean_link.floor:
        if (least := -low_rank.largest_entry(-u, v)) < x_min * (1 - 1e-9):
            raise ValueError(
                f"Under the identity link X is the rate, so it must be at least x_min = {x_min:g} "
                f"everywhere, but its least entry is {least:.4g}."
            )
    elif (largest := low_rank.largest_entry(u, v)) > math.log(LARGEST_COUNT):
        raise ValueError(
            f"Under the log link the rate is exp(X), but X reaches {largest:.4g}: counts end at "
            f"{LARGEST_COUNT:g}. Scale Q down."
        )


def read_positions(truth: Truth, cells: Table) -> tuple[Array, Array]:
    """Read the columns ``row`` and ``col`` of a table as positions in the truth's matrix."""
    one_cell = sparse.coo_array(([1.0], ([0], [0])), shape=truth.shape)
    found = records_of(Data.from_matrix(one_cell)).cells(cells)
    return positions(found.rows.ids)[found.rows.index], positions(found.cols.ids)[found.cols.index]


def true_factors(truth: Truth) -> tuple[Array, Array]:
    """Give u (n1, r) and v (n2, r), for ``X = u v'``."""
    return truth.A @ truth.P, (truth.Q @ truth.B).T


def sample_of(truth: Truth) -> Sample | None:
    return truth._sample  # noqa: SLF001  (this module's own class)


def drawn_truth(a: Array, p: Array, q: Array, b: Array, likelihood: Likelihood) -> Truth:
    """Make a truth without a search through its cells for the extremes."""
    truth = Truth.__new__(Truth)
    vars(truth).update(A=a, P=p, Q=q, B=b, likelihood=likelihood)
    truth._normalise()  # noqa: SLF001  (this module's own class)
    return truth


def with_sample(truth: Truth, records: Records, size: float | None, *, is_simulated: bool) -> Truth:
    """Give the same truth, as the source of some data."""
    joined = copy.copy(truth)
    vars(joined).pop("floor", None)
    object.__setattr__(joined, "_sample", Sample(records, size, is_simulated))
    return joined


def floor_of(truth: Truth, records: Records) -> float:
    """Give `Truth.floor` for the cells of some records; NaN unless their noise is the truth's."""
    if {"censored", "precision", "trials"} & set(records.at.columns):
        return math.nan
    rows, cols = observed_cells(records)
    u, v = true_factors(truth)
    x = low_rank.entries(u, v, rows, cols)
    weights = truth.likelihood.fisher_information(x, truth.likelihood.fixed_parameters())
    # The gradient of X[i, j] in the non-zeros is left[i] * right[j].
    (p_feature, p_component), (q_component, q_feature) = truth.P.nonzero(), truth.Q.nonzero()
    left = np.hstack([truth.A[:, p_feature], u[:, q_component]])
    right = np.hstack([v[:, p_component], truth.B.T[:, q_feature]])
    left, right = (each / (np.sqrt(np.mean(each**2, axis=0)) + 1e-300) for each in (left, right))
    if not (count := left.shape[1]):
        return 0.0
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


def positions(ids: Any) -> Array:
    """Read simulated ids as the positions that they are."""
    return np.asarray(ids).astype(np.intp)


def observed_cells(records: Records) -> tuple[Array, Array]:
    """Give the observations' positions in the truth's matrix."""
    (rows, cols), at = records.sides, records.at
    return positions(rows.ids)[at.rows], positions(cols.ids)[at.cols]
