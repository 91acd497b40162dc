"""Draws of cells' latent values, computed from the stored factors in blocks."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse

from imc_prob._data import At, Cells, Lookup
from imc_prob._model.parameters import State
from imc_prob._model.prior_draws import draw_coefficients
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._model.terms import latent_values, low_rank
from imc_prob._support.types import Array, Matrix, Params

# Numbers held at once: of one side's factors, and of latent draws.
_FACTOR_BUDGET = 12_000_000
BLOCK_BUDGET = 1_500_000

# Each kind of keyed randomness has its own stream.
_RESIDUAL, _CATEGORY, _NOISE_SCALE, THOMPSON, _LEFTOVER, _TERM = range(6)

# The draws (cells, draws) of a term that a user added in PyMC.
UserOffset = Callable[[Cells], Array]


class Latent:
    """A fit's draws, ready to be evaluated at any cells.

    A cold row's own effects are drawn from their prior, once for each draw, by a generator that
    depends only on the seed and the row's id.
    """

    def __init__(
        self, problem: Problem, draws: State, seed: int, user_offset: UserOffset | None = None
    ) -> None:
        self.problem, self.seed, self._user_offset = problem, seed, user_offset
        self.shape = draws["row_coef"].shape[:2]
        self.size = self.shape[0] * self.shape[1]
        self.flat = {name: a.reshape(self.size, *a.shape[2:]) for name, a in draws.items()}
        likelihood, response = problem.likelihood, problem.response
        self._grouped = [each for each in response.noise if each.dim in ("row", "col")]
        names = set(likelihood.initial_parameters(response)) - {p.name for p in self._grouped}
        self.noise = {name: self.flat[name] for name in names}  # those that all cells share

    def every(self, step: int) -> "Latent":
        """Keep every ``step``-th draw, as one chain."""
        draws = {name: values[None, ::step] for name, values in self.flat.items()}
        whole = self._user_offset
        offset = None if whole is None else lambda cells: whole(cells)[:, ::step]
        return Latent(self.problem, draws, self.seed, offset)

    def blocks(
        self, cells: Cells, *, cold_noise: bool = True, room: int = 1
    ) -> Iterator[tuple[Array, Array, Params]]:
        """Yield places in ``cells``, their x (places, draws) and the likelihood's parameters.

        ``room`` is how many numbers the caller works with for each cell, if more than the draws.
        """
        lookups, terms = (cells.rows, cells.cols), self.problem.terms
        user_offset = None if self._user_offset is None else self._user_offset(cells)
        chunk = max(1, _FACTOR_BUDGET // (self.size * (self.problem.rows.width + 1)))
        block = max(1, BLOCK_BUDGET // max(self.size, room))
        for by_row in _groups(np.arange(len(cells)), cells.rows.index // chunk):
            rows = np.unique(cells.rows.index[by_row])
            u = self.factors(0, cells.rows, rows, cold_noise)
            for group in _groups(by_row, cells.cols.index[by_row] // chunk):
                cols = np.unique(cells.cols.index[group])
                v = self.factors(1, cells.cols, cols, cold_noise)
                grouped = self._group_parameters(lookups, (rows, cols), cold_noise)
                for first in range(0, group.size, block):
                    index = group[first : first + block]
                    at = cells.at.take(index)
                    at = At(
                        np.searchsorted(rows, at.rows), np.searchsorted(cols, at.cols), at.columns
                    )
                    x = latent_values(terms, (u, v), self.flat, at)
                    for k, term in enumerate(terms if cold_noise else ()):
                        if np.ndim(
                            drawn := term.unknown(self.flat, at, partial(self.rng, _TERM, k))
                        ):
                            x += drawn
                    if user_offset is not None:
                        x += user_offset[index]
                    yield index, x, self.problem.likelihood.at_cells(self.noise | grouped, at)

    def factors(
        self, side_index: int, lookup: Lookup, which: Array, cold_noise: bool = True
    ) -> Array:
        """Give a side's `low_rank` factor (len(which), k, draws) for some of a lookup's ids."""
        theta = self._theta(side_index, lookup, which, cold_noise)
        return low_rank(self.problem.terms, side_index, theta)

    def rng(self, stream: int, side_index: int, key: int) -> np.random.Generator:
        """Give the generator that belongs to one id."""
        return np.random.default_rng([stream, side_index, int(key), self.seed])

    def _theta(self, side_index: int, lookup: Lookup, which: Array, cold_noise: bool) -> Array:
        side = self.problem.sides[side_index]
        theta = self._explained(side, _design(side, lookup, which))
        first, sd = side.first_residual, self.flat[f"{side.name}_residual_sd"].T
        if first < side.width:
            stored = self.flat[f"{side.name}_residual"]
            for line, entity in enumerate(which):
                if (position := lookup.position[entity]) >= 0:
                    theta[line, first:] += stored[:, position].T
                elif cold_noise:
                    rng = self.rng(_RESIDUAL, side_index, lookup.keys[entity])
                    theta[line, first:] += sd * rng.standard_normal(sd.shape)
        if cold_noise and side.groups:
            leftover = np.column_stack([lines.leftover[which] for lines in lookup.bases])
            variance = self.flat[f"{side.name}_group_sd"].T ** 2
            for line in np.flatnonzero(leftover.any(axis=1)).tolist():
                rng = self.rng(_LEFTOVER, side_index, lookup.keys[which[line]])
                theta[line] += rng.normal(0, np.sqrt(leftover[line] @ variance))
        if cold_noise and lookup.unseen.nnz:
            scale = self.flat[f"{side.name}_scale"]
            hyper = {name: a for name, a in side.hyper(self.flat).items() if a.ndim == scale.ndim}
            marks = sparse.csc_array(lookup.unseen[which])
            for level in np.flatnonzero(np.diff(marks.indptr)):
                rng = self.rng(_CATEGORY, side_index, lookup.unseen_keys[level])
                lines = marks.indices[marks.indptr[level] : marks.indptr[level + 1]]
                theta[lines] += draw_coefficients(rng, side, scale, hyper).T
        return theta

    def _explained(self, side: Side, design: Matrix) -> Array:
        """Give ``design @ coef`` as (lines, width, draws), reading only the features in use."""
        coef, lines = self.flat[f"{side.name}_coef"], design.shape[0]
        used = np.unique(design.indices) if sparse.issparse(design) else np.arange(design.shape[1])
        design, theta = design[:, used], np.empty((lines, side.width, self.size))
        step = max(1, BLOCK_BUDGET // (max(used.size, lines, 1) * side.width))
        for first in range(0, self.size, step):
            part = coef[first : first + step, used].transpose(1, 2, 0)
            product = design @ part.reshape(used.size, side.width * part.shape[2])
            theta[:, :, first : first + step] = product.reshape(lines, *part.shape[1:])
        return theta

    def _group_parameters(
        self, lookups: tuple[Lookup, Lookup], chosen: tuple[Array, Array], cold_noise: bool
    ) -> dict[str, Array]:
        """Give the noise parameters (entities, draws) that belong to rows or columns."""
        found = {}
        for parameter in self._grouped:
            side_index = int(parameter.dim == "col")
            lookup, which = lookups[side_index], chosen[side_index]
            values = np.ascontiguousarray(self.flat[parameter.name].T[lookup.position[which]])
            for line in np.flatnonzero(lookup.position[which] < 0):
                rng = self.rng(_NOISE_SCALE, side_index, lookup.keys[which[line]])
                values[line] = parameter.draw_prior(rng, self.noise, self.size) if cold_noise else 0
            found[parameter.name] = values
        return found


def _design(side: Side, lookup: Lookup, which: Array) -> Matrix:
    if side.features.is_identity:
        cold = which[lookup.position[which] < 0]
        if cold.size:
            raise ValueError(
                f"The {side.name} id {lookup.ids[cold[:1]].tolist()[0]!r} has no observations, and "
                f'with effects="none" and no {side.name}_features nothing else can predict it. '
                'Use features, or effects="full".'
            )
        return side.matrix[lookup.position[which]]
    raw = np.empty((which.size, 0)) if lookup.features is None else lookup.features[which]
    return side.design(raw, [lines.values[which] for lines in lookup.bases])


def _groups(members: Array, labels: Array) -> list[Array]:
    order = np.argsort(labels, kind="stable")
    return (
        np.split(members[order], np.flatnonzero(np.diff(labels[order])) + 1) if order.size else []
    )
