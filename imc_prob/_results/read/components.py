"""The components of the interaction U V', which unlike U and V is the same in all chains."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from imc_prob._model.problem import labels
from imc_prob._model.sparse_basis import sparse_basis
from imc_prob._results.predict.predictor import Predictor
from imc_prob._support.types import Array, State

if TYPE_CHECKING:
    import xarray as xr

_DRAWS = 250
_SPARE_DIRECTIONS = 8
_POWER_STEPS = 3
_NEGLIGIBLE = 1e-6  # a singular value, relative to the largest


class Interaction:
    """Some draws of U V', doubly centred if the model has biases, and never formed.

    Rows and columns are weighted by their share of the observations, so that barely observed ones
    add little noise and a singular value is a root mean square in the units of x.
    """

    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.problem = predictor.thinned(_DRAWS), predictor.problem
        self.weights = [
            np.sqrt(np.bincount(index) / index.size)[:, None] for index in self.problem.outcome.ids
        ]

    def draws(self) -> Iterator[tuple[State, list[Array]]]:
        """Yield each state, with its U and V."""
        for draw in range(self.predictor.size):
            state = self.predictor.draws.state(draw)
            yield state, self.factors(state)

    def factors(self, state: State) -> list[Array]:
        return [side.theta(state)[:, : side.rank] for side in self.problem.sides]

    def centred(self, k: int, factor: Array) -> Array:
        """Take off the part of a factor that the biases could stand in for."""
        if not self.problem.outcome.has_intercept:
            return factor
        return factor - self.weights[k][:, 0] ** 2 @ factor

    def weighted(self, k: int, factor: Array) -> Array:
        return self.weights[k] * self.centred(k, factor)

    def _mean_times(self, vectors: Array, k: int) -> Array:
        """Multiply by the mean of U V' (side 0) or by its transpose."""
        total = np.zeros((len(self.weights[k]), vectors.shape[1]))
        for _, pair in self.draws():
            own, other = self.weighted(k, pair[k]), self.weighted(1 - k, pair[1 - k])
            total += own @ (other.T @ vectors)
        return total / self.predictor.size

    @cached_property
    def svd(self) -> tuple[Array, Array, Array]:
        """The mean's leading singular triples (n1, k), (k,), (n2, k), by subspace iteration."""
        rank, rng = self.problem.spec.rank, np.random.default_rng(0)
        right = rng.normal(size=(len(self.weights[1]), rank + _SPARE_DIRECTIONS))
        for _ in range(_POWER_STEPS):
            left = np.linalg.qr(self._mean_times(right, 0))[0]
            right, triangle = np.linalg.qr(self._mean_times(left, 1))
        u, singular, vt = np.linalg.svd(triangle.T, full_matrices=False)
        kept = np.flatnonzero(singular > _NEGLIGIBLE * singular[0])[:rank]
        return left @ u[:, kept], singular[kept], right @ vt[kept].T

    @cached_property
    def effective_rank(self) -> int:
        """The number of leading components whose mean holds most of their draws' square."""
        return int(np.cumprod(self.agreement() > 0.5).sum())

    def agreement(self) -> Array:
        """Give the share of each leading component's square in the draws that their mean holds."""
        left, singular, right = self.svd
        squares = np.zeros(singular.size)
        for _, pair in self.draws():
            u, v = self.weighted(0, pair[0]), self.weighted(1, pair[1])
            # With the first k singular directions taken out of both factors, the square of the
            # draw's largest singular value is the largest eigenvalue of the Gram matrices' product.
            values, vectors = np.linalg.eigh(_deflated_grams(u, left))
            root = vectors * np.sqrt(np.maximum(values, 0))[:, None]
            squares += np.linalg.eigvalsh(root.mT @ _deflated_grams(v, right) @ root)[:, -1]
        return singular**2 * self.predictor.size / np.maximum(squares, np.finfo(float).tiny)

    def squares(self) -> Array:
        """Give the medians of the draws' own squared singular values, largest first."""
        found = []
        for _, pair in self.draws():
            u, v = (np.linalg.qr(self.weighted(k, pair[k])).R for k in (0, 1))
            found.append(np.linalg.svd(u @ v.T, compute_uv=False) ** 2)
        return np.median(found, axis=0)

    def _projected(self, count: int) -> Iterator[list[Array]]:
        """Yield each draw's U, V, P and Q', in the basis of the mean's leading components."""
        left, singular, right = (each[..., :count] for each in self.svd)
        for state, pair in self.draws():
            u, v = (self.centred(k, pair[k]) for k in (0, 1))
            to_rows = (self.weights[1] * v).T @ right / np.sqrt(singular)
            to_cols = (self.weights[0] * u).T @ left / np.sqrt(singular)
            p, q = (side.coefficients(state) for side in self.problem.sides)
            yield [u @ to_rows, v @ to_cols, p @ to_rows, q @ to_cols]

    def aligned(self, count: int, sparse: bool) -> "xr.Dataset":
        """Give the means and standard deviations of U, V, P and Q in one common basis."""
        import xarray as xr

        count = min(count, self.svd[1].size)
        means = self._average(self._projected(count))
        sizes = [np.sqrt(side.features.mean_squares)[:, None] for side in self.problem.sides]
        turns = [np.eye(count)] * 2
        if sparse and count > 1 and (means[2].size or means[3].size):
            turns = list(sparse_basis(sizes[0] * means[2], sizes[1] * means[3]))
        if count:
            turns = self._conventional(means, sizes[0], turns)
        means = [mean @ turn for mean, turn in zip(means, turns * 2, strict=True)]
        variances = self._average(
            [(a @ turn - mean) ** 2 for a, turn, mean in zip(draw, turns * 2, means, strict=True)]
            for draw in self._projected(count)
        )
        dims, found = {"U": "row", "V": "col", "P": "row_feature", "Q": "col_feature"}, xr.Dataset()
        for (name, dim), mean, variance in zip(dims.items(), means, variances, strict=True):
            found[name] = (dim, "component"), mean
            found[f"{name}_sd"] = (dim, "component"), np.sqrt(variance)
        found.coords["component"] = np.arange(count)
        for side in self.problem.sides:
            found.coords[side.name] = labels(side.entities.ids)
            found.coords[f"{side.name}_feature"] = labels(side.features.names)
        return found.assign(Q=found["Q"].T, Q_sd=found["Q_sd"].T)

    def _average(self, draws: Iterator[list[Array]]) -> list[Array]:
        totals = next(draws)
        for draw in draws:
            totals = [total + each for total, each in zip(totals, draw, strict=True)]
        return [total / self.predictor.size for total in totals]

    def _conventional(self, means: list[Array], size: Array, turns: list[Array]) -> list[Array]:
        """Make U and V equal in size, the largest component first and P's top entry positive."""
        u, v = (np.linalg.norm(self.weights[k] * means[k] @ turns[k], axis=0) for k in (0, 1))
        guide = (size * means[2] if means[2].any() else means[0]) @ turns[0]
        signs = np.where(guide.max(axis=0) >= -guide.min(axis=0), 1, -1)
        scale, order = signs * np.sqrt(v / u), np.argsort(-u * v, kind="stable")
        return [(turns[0] * scale)[:, order], (turns[1] / scale)[:, order]]


def _deflated_grams(factor: Array, directions: Array) -> Array:
    """Give a factor's Gram matrix without its first 0, 1, ... orthonormal directions."""
    along = directions.T @ factor
    outer = along[:, :, None] * along[:, None]
    return factor.T @ factor - (np.cumsum(outer, axis=0) - outer)
