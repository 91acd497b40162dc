"""A fit's squared error over all cells, a few draws at a time and with no n1 x n2 array."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from imc_prob._data import Lookup
from imc_prob._model.sides import Side
from imc_prob._results.fit import Fit
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array, Matrix
from imc_prob._theory import low_rank
from imc_prob._theory.truth import Truth, true_factors

LONGEST_SIDE = 1024  # of the posterior mean as it is held
_COVERAGE_CELLS = 1000
_CHUNK_ENTRIES = 2**22


class MatrixDraws:
    """Draws of a fit as ``X = u v'``, over the truth's rows and columns or else the observed."""

    def __init__(self, fit: Fit, truth: Truth | None, *, seed: int) -> None:
        self.fit, self._seed = fit, seed
        self.lookups: list[Lookup] = [
            side.lookup(side.ids if truth is None else np.arange(truth.shape[axis]))
            for axis, side in enumerate(fit.records.sides)
        ]
        self.shape = len(self.lookups[0].index), len(self.lookups[1].index)

    def chunks(self) -> Iterator[tuple[Array, Array]]:
        """Yield u (n1, draws, k) and v (n2, draws, k) for consecutive draws."""
        fit = self.fit
        step = max(1, _CHUNK_ENTRIES // (sum(self.shape) * fit.problem.rows.width))
        for start in range(0, fit.draws.size, step):
            draws = fit.draws.take(slice(start, start + step))
            predictor = Predictor(fit.problem, draws, self._seed + start)
            u, v = (
                predictor.factors(axis, lookup, lookup.index, not fit.is_point).transpose(0, 2, 1)
                for axis, lookup in enumerate(self.lookups)
            )
            yield u, v


@dataclass(frozen=True)
class Errors:
    """Mean squares over all cells. Those that need a truth are missing without one."""

    of_mean: float  # the mean of the draws from the truth
    of_draws: Array | None  # (chain, draw), each draw from the truth
    spread: Array  # (chain, draw), each draw from the mean of the draws
    coverage: float
    sketched: bool  # whether `of_mean` and `spread` are random approximations

    @property
    def draws(self) -> Array:
        """Each draw's error, from the truth if there is one."""
        return self.spread if self.of_draws is None else self.of_draws


def measure_errors(
    factors: MatrixDraws, truth: Truth | None, *, prob: float, rng: np.random.Generator
) -> Errors:
    """Measure the draws of a posterior against their mean and the truth."""
    true = (None, None) if truth is None else true_factors(truth)
    (left, left_random), (right, right_random) = (
        _shortener(*each, rng)
        for each in zip(factors.fit.problem.sides, factors.lookups, true, strict=True)
    )
    rows, cols = (rng.integers(n, size=_COVERAGE_CELLS) for n in factors.shape)
    cells = factors.shape[0] * factors.shape[1]
    mean, of_draws, at_cells = np.zeros((left.shape[0], right.shape[0])), [], []
    for u, v in factors.chunks():
        mean += (left @ _flat(u)) @ (right @ _flat(v)).T / factors.fit.draws.size
        if truth is not None:
            of_draws.append(_squared_distances(u, v, *true_factors(truth)) / cells)
            at_cells.append(np.einsum("cdk,cdk->cd", u[rows], v[cols]))
    spreads = [_from_mean(u, v, left, right, mean) / cells for u, v in factors.chunks()]
    spread = np.concatenate(spreads).reshape(factors.fit.draws.shape)
    sketched = left_random or right_random
    if truth is None:
        return Errors(np.nan, None, spread, np.nan, sketched)
    true_u, true_v = true_factors(truth)
    of_mean = float(np.sum((mean - (left @ true_u) @ (right @ true_v).T) ** 2) / cells)
    lower, upper = np.quantile(np.hstack(at_cells), [(1 - prob) / 2, (1 + prob) / 2], axis=1)
    x = low_rank.entries(true_u, true_v, rows, cols)
    coverage = float(np.mean((lower <= x) & (x <= upper)))
    each = np.concatenate(of_draws).reshape(factors.fit.draws.shape)
    return Errors(of_mean, each, spread, coverage, sketched)


def _flat(factors: Array) -> Array:
    return factors.reshape(len(factors), -1)


def _shortener(
    side: Side, lookup: Lookup, true: Array | None, rng: np.random.Generator
) -> tuple[Matrix, bool]:
    """Give a map (k, n) to few lines that keeps the factors' inner products, and if it is random.

    The mean of many draws has no low rank, so it is held as a k1 x k2 image under these maps.
    """
    n, features = len(lookup.index), lookup.features
    only_features = not side.has_own_effects and features is not None and not side.groups
    if only_features and side.n_features < min(n, LONGEST_SIDE):
        span = sparse.csr_array(side.design(features))[lookup.index].toarray()
        return np.linalg.qr(span if true is None else np.hstack([span, true]))[0].T, False
    if n <= LONGEST_SIDE:
        return sparse.eye_array(n, format="csr"), False
    # A count sketch: adding lines up with random signs keeps inner products on average.
    signs, buckets = rng.choice([-1.0, 1.0], n), rng.permutation(n) % LONGEST_SIDE
    return sparse.csr_array((signs, (buckets, np.arange(n))), shape=(LONGEST_SIDE, n)), True


def _squared_distances(u: Array, v: Array, true_u: Array, true_v: Array) -> Array:
    """Give each draw's ``|u v' - true_u true_v'|^2``."""
    cross = np.sum((true_u.T @ _flat(u)) * (true_v.T @ _flat(v)), axis=0)
    true_square = np.sum((true_u.T @ true_u) * (true_v.T @ true_v))
    return np.maximum(_squares(u, v) - 2 * cross.reshape(u.shape[1:]).sum(axis=1) + true_square, 0)


def _from_mean(u: Array, v: Array, left: Matrix, right: Matrix, mean: Array) -> Array:
    """Give each draw's squared distance from the mean, under the shorteners."""
    u, v = ((by @ _flat(each)).reshape(-1, *each.shape[1:]) for by, each in ((left, u), (right, v)))
    cross = np.einsum("ndk,ndk->d", u, (mean @ _flat(v)).reshape(u.shape))
    return np.maximum(_squares(u, v) - 2 * cross + np.sum(mean**2), 0)


def _squares(u: Array, v: Array) -> Array:
    gram_u, gram_v = (each.transpose(1, 2, 0) @ each.transpose(1, 0, 2) for each in (u, v))
    return np.sum(gram_u * gram_v, axis=(1, 2))
