"""The posterior covariance of cells, estimated with little noise from a few hundred draws.

The draws' own covariance of two unrelated cells is not zero, and summed over a whole matrix that
noise swamps the rest. So a draw's departure from the mean is split in two:

- *Shared* patterns, such as those of the features' coefficients, are principal components of the
  draws. Each keeps the share of its variance that it also explains in held-out draws.
- The rest is taken as *local*, as the ids' own effects are in the model: ``rho_i . q_j + p_i .
  kappa_j``, where p and q are the mean's singular vectors, and ids' loadings are independent.

Only draws of x enter, so the factors' rotation, sign and order do not matter.
"""

from typing import NamedTuple

import numpy as np

from imc_prob._data import CellPositions, Cells, Lookup
from imc_prob._results.predict import matrix
from imc_prob._results.predict.predictor import BLOCK_BUDGET, Predictor
from imc_prob._support.types import Array

_SAMPLE_IDS, _SAMPLE_CELLS = 1000, 50_000  # of each side, and in all, to stand for the matrix
_SAMPLE_BUDGET = 10_000_000  # numbers in a side's sample of factors
_MOST_PATTERNS, _FEWEST_PATTERNS = 300, 20
_PATTERN_BUDGET = 25_000_000  # numbers in the ids' loadings on the patterns
_FOLDS = 5
_NEGLIGIBLE = 1e-8  # a squared singular value, relative to the largest


class Local(NamedTuple):
    """One side's ids among some cells."""

    ids: Array  # (cells,) the place of each cell's id
    basis: Array  # (ids, r) p or q, with a mean square of 1 over the side
    covariance: Array  # (ids, r, r) of the local loadings
    patterns: Array  # (ids, r, d) the loadings of the shared patterns
    weight: float  # one id's share of the matrix


class MeanBasis(NamedTuple):
    """What gives any id its loadings, in every draw."""

    singular: Array  # (r,) of the mean, as root mean squares
    across: list[Array]  # (draws, k, r) for each side: the other's factors along its basis
    core: Array  # (draws, r, r) the departures along both bases, rows first


class Covariance:
    """That of some cells with each other, and with the whole matrix.

    A departure is a vector g of standard normal weights on the patterns, and the local loadings.
    """

    def __init__(self, predictor: Predictor, cells: Cells, whole: tuple[Lookup, Lookup]) -> None:
        basis, gram = _survey(predictor, whole)
        lookups, counts = (cells.rows, cells.cols), [len(each.ids) for each in whole]
        n_ids = sum(np.unique(each.index).size for each in lookups)
        room = _PATTERN_BUDGET // (n_ids * max(basis.singular.size, 1))
        self.mix, sizes = _patterns(gram, min(max(room, _FEWEST_PATTERNS), _MOST_PATTERNS))
        self.sides = [_local(predictor, k, lookups[k], basis, self.mix, counts) for k in (0, 1)]
        # The patterns' mean products over the matrix. Sampling could make them smaller than over
        # these ids alone, and then a sum of squares could come out negative.
        flat = [each.patterns.reshape(-1, sizes.size) for each in self.sides]
        inside = sum(side.weight * a.T @ a for side, a in zip(self.sides, flat, strict=True))
        values, vectors = np.linalg.eigh(np.diag(sizes) - inside)
        self.metric = inside + (vectors * np.maximum(values, 0)) @ vectors.T
        self.shared = np.empty((len(cells), sizes.size))
        self.variance = np.empty(len(cells))
        for index, x, _ in predictor.blocks(cells):
            x = x - x.mean(axis=1, keepdims=True)
            self.shared[index], self.variance[index] = x @ self.mix, (x**2).mean(axis=1)
        # Each cell's line of the other side's basis, and its covariance with its id's loadings.
        self.looks = [each.basis[each.ids] for each in self.sides[::-1]]
        self.local = [
            np.einsum("crs,cs->cr", side.covariance[side.ids], look)
            for side, look in zip(self.sides, self.looks, strict=True)
        ]
        explained = (self.shared**2).sum(axis=1)
        explained += sum((a * b).sum(axis=1) for a, b in zip(self.local, self.looks, strict=True))
        self.variance = np.maximum(self.variance, explained)

    def reach(self) -> Array:
        """Give each cell's mean squared covariance (cells,) with the cells of the matrix."""
        total = ((self.shared @ self.metric) * self.shared).sum(axis=1)
        for side, local in zip(self.sides, self.local, strict=True):
            moved = local.copy()
            for r in range(local.shape[1]):
                moved[:, r] += 2 * (side.patterns[side.ids, r] * self.shared).sum(axis=1)
            total += side.weight * (moved * local).sum(axis=1)
        return total

    def with_cell(self, cell: int) -> tuple[Array, Array]:
        """Give each cell's covariance with one, and the mean product of the two's covariances."""
        g = self.shared[cell]
        covariance, pulled, product = self.shared @ g, self.metric @ g, np.zeros(len(self.shared))
        for side, local, look in zip(self.sides, self.local, self.looks, strict=True):
            own = side.ids[cell]
            covariance[side.ids == own] += look[side.ids == own] @ local[cell]
            pulled += side.weight * local[cell] @ side.patterns[own]
            moved = (side.patterns.reshape(-1, g.size) @ g).reshape(side.basis.shape)
            moved[own] += local[cell]
            product += side.weight * np.einsum("cr,cr->c", moved[side.ids], local)
        return covariance, product + self.shared @ pulled


def _survey(predictor: Predictor, whole: tuple[Lookup, Lookup]) -> tuple[MeanBasis, Array]:
    """Give the mean's basis, and the mean products (draws, draws) of the draws' departures."""
    size = predictor.size
    most = min(_SAMPLE_IDS, _SAMPLE_BUDGET // (size * (predictor.problem.rows.width + 1)))
    u, v = (predictor.factors(k, whole[k], matrix.some(len(whole[k].ids), most)) for k in (0, 1))
    mean = u.reshape(len(u), -1) @ v.reshape(len(v), -1).T / size
    left, singular, right = np.linalg.svd(mean / np.sqrt(mean.size), full_matrices=False)
    kept = np.flatnonzero(singular**2 > _NEGLIGIBLE * singular[0] ** 2)[: u.shape[1]]
    on_p, on_q = (
        np.tensordot(factor, vectors / np.sqrt(len(factor)), (0, 0)).transpose(1, 0, 2)
        for factor, vectors in ((u, left[:, kept]), (v, right[kept].T))
    )
    core = on_p.mT @ on_q
    places, gram = matrix.some(mean.size, _SAMPLE_CELLS), np.zeros((size, size))
    for part in np.array_split(places, 1 + places.size * size // BLOCK_BUDGET):
        at = CellPositions(*np.divmod(part, len(v)))
        x = predictor.problem.latent_values(u, v, predictor.draws, at)
        x -= x.mean(axis=1, keepdims=True)
        gram += x.T @ x
    return MeanBasis(singular[kept], [on_q, on_p], core - core.mean(axis=0)), gram / places.size


def _patterns(gram: Array, most: int) -> tuple[Array, Array]:
    """Give the weights (draws, d) that mix departures into patterns, and their mean squares."""
    size = len(gram)
    values, vectors = _components(gram, most)
    found, held = np.zeros(values.size), np.zeros(values.size)
    # Runs of draws are held out, so that a chain's slow drift does not pass for a pattern.
    for test in np.array_split(np.arange(size), _FOLDS):
        train = np.setdiff1d(np.arange(size), test)
        part = gram[:, train] - gram[train][:, train].mean(axis=0)
        part -= part.mean(axis=1, keepdims=True)
        own, axes = _components(part[train], values.size)
        found[: own.size] += own / train.size
        held[: own.size] += ((part[test] @ axes) ** 2).mean(axis=0) / own
    trust = np.minimum(np.divide(held, found, out=np.zeros(held.size), where=found > 0), 1)
    return vectors * np.sqrt(trust / size), values * trust / size


def _components(gram: Array, most: int) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(gram)
    kept = np.flatnonzero(values > _NEGLIGIBLE * values[-1])[::-1][:most]
    return values[kept], vectors[:, kept]


def _local(
    predictor: Predictor, k: int, lookup: Lookup, basis: MeanBasis, mix: Array, counts: list[int]
) -> Local:
    """Describe side k's ids among some cells, in a matrix whose shape is ``counts``."""
    (which, ids), r = np.unique(lookup.index, return_inverse=True), basis.singular.size
    vectors, covariance = np.empty((which.size, r)), np.empty((which.size, r, r))
    patterns = np.empty((which.size, r, mix.shape[1]))
    for part, factor in matrix.factor_blocks(predictor, k, lookup, which):
        loadings = np.ascontiguousarray(factor.transpose(2, 0, 1)) @ basis.across[k]
        mean = loadings.mean(axis=0)
        vectors[part] = mean / basis.singular
        loadings -= mean
        # Departures along both bases could be either side's. They go to the side with more ids.
        if k == int(counts[1] <= counts[0]):
            loadings -= vectors[part] @ (basis.core.mT if k else basis.core)
        loadings = np.ascontiguousarray(loadings.transpose(1, 2, 0))
        patterns[part] = shared = loadings @ mix
        covariance[part] = loadings @ loadings.mT / predictor.size - shared @ shared.mT
    return Local(ids, vectors, covariance, patterns, 1 / counts[k])
