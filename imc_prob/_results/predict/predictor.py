"""Draws of cells' latent values, computed from the stored factors in blocks."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special

from imc_prob._compiled.simd import LANES, aligned_zeros, padded
from imc_prob._data import CellPositions, Cells, Lookup
from imc_prob._model.draws import ALL, Draws, Index
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._results.predict import products
from imc_prob._results.predict.extrapolation import held_back
from imc_prob._results.predict.products import AT_ONCE, CellBatch, Parts
from imc_prob._support.threads import Map, workers
from imc_prob._support.types import Array, Matrix, Params
from imc_prob.likelihoods._base import PLACE

# Numbers held at once: of one side's factors or a batch's latent draws, and of a block's.
_FACTOR_BUDGET = 12_000_000
BLOCK_BUDGET = 1_500_000
_CACHE_SHARE = 16  # this part of a block stays in the processor's cache
_STRETCH = 128  # the most draws in one piece of work
_WIDE = 100  # with more dense features than this, BLAS is worth holding its product
_UNKNOWN = {"unseen", "gaps"}  # the columns of cells that mark something to draw

# Each kind of keyed randomness has its own stream.
_OWN, _CATEGORY, _NOISE_SCALE, THOMPSON, _LEFTOVER, _TERM, _GAP, _CELL_GAP = range(8)

CellBlock = tuple[Array, Array, Params]
Work = Callable[[Array, Array, Params], Any]


@dataclass(eq=False, repr=False)
class Predictor:
    """A fit's draws, ready to be evaluated at any cells.

    A cold row's own effects are drawn from their prior, once for each draw, by a generator that
    depends only on the seed and the row's id. No result depends on ``cores``, the most threads.
    """

    problem: Problem
    draws: Draws
    seed: int
    user_offset: Callable[[Cells], Array] | None = None  # draws (cells, draws) of a term in PyMC
    cores: int | None = None

    def __post_init__(self) -> None:
        self.shape, self.size = self.draws.shape, self.draws.size
        self.noise = {name: self.draws[name] for name in self.problem.outcome.shared}

    def take(self, chosen: Array | slice) -> "Predictor":
        """Keep some of the draws, as one chain."""
        whole = self.user_offset
        offset = None if whole is None else lambda cells: whole(cells)[:, chosen]
        return replace(self, draws=self.draws.take(chosen), user_offset=offset)

    def repeated(self, times: int) -> "Predictor":
        """Give the first draw many times, each with its own values of what is unknown."""
        draws = {name: self.draws.read(name, slice(1)) for name in self.draws}
        views = {name: np.broadcast_to(a, (times, *a.shape[1:])) for name, a in draws.items()}
        return Predictor(self.problem, Draws((1, times), views), self.seed, cores=self.cores)

    def is_unknown(self, cells: Cells) -> Array:
        """Mark the cells of which some part is drawn here, and is not in the stored draws."""
        rows, cols = (
            _is_noisy(side, lookup)[lookup.index]
            for side, lookup in zip(self.problem.sides, (cells.rows, cells.cols), strict=True)
        )
        own = [cells.columns[role].any(axis=1) for role in _UNKNOWN & set(cells.columns)]
        return np.asarray(np.any([rows, cols, *own], axis=0))

    def thinned(self, most: int) -> "Predictor":
        """Keep at most this many draws, evenly spaced over all chains."""
        return self if self.size <= most else self.take(slice(None, None, -(-self.size // most)))

    def blocks(self, cells: Cells) -> Iterator[CellBlock]:
        """Yield places in ``cells``, their x (places, draws) and the likelihood's parameters."""
        offset = None if self.user_offset is None else self.user_offset(cells)
        for batch in self._batches(cells, True, _FACTOR_BUDGET // padded(self.size)):
            with self._workers(batch.places.size) as run:
                block = self._evaluate(cells, batch, True, offset, run)
            yield from map(block, slices(batch.places.size, BLOCK_BUDGET // self.size))

    def apply(
        self, work: Work, cells: Cells, *leading: int, cold_noise: bool = True, room: int = 1
    ) -> Array:
        """Gather (*leading, cells) what ``work`` makes of small `blocks`, on several threads.

        ``room`` is how many numbers it works with for each cell, if more than the draws.
        """
        step = BLOCK_BUDGET // _CACHE_SHARE // max(self.size, room)
        offset = None if self.user_offset is None else self.user_offset(cells)
        out = np.empty((*leading, len(cells)))

        def fill(block: Callable[[slice], CellBlock], lines: slice) -> None:
            index, x, params = block(lines)
            out[..., index] = work(index, x, params)

        with self._workers(len(cells), room) as run:
            for batch in self._batches(cells, cold_noise, _FACTOR_BUDGET // padded(self.size)):
                block = self._evaluate(cells, batch, cold_noise, offset, run)
                list(run(partial(fill, block), slices(batch.places.size, step)))
                del block  # or two batches would be in memory at once
        return out

    def means(self, cells: Cells) -> Array:
        """Give each cell's x, averaged over the draws."""
        if self.user_offset is not None or _UNKNOWN & set(cells.columns):
            return self.apply(lambda index, x, params: x.mean(axis=1), cells)
        out = np.empty(len(cells))
        weights = [key for key in self.draws if key == "cell_weights"]
        average = {key: np.mean(self.draws[key], axis=0, keepdims=True) for key in weights}

        def total(batch: CellBatch, run: Map) -> Array:
            read, stretches = self._reader(cells, batch, True, run)
            sums = run(lambda draws: products.summed(read(draws), draws.start, batch), stretches)
            return sum(sums, np.zeros(batch.places.size))

        with self._workers(len(cells)) as run:
            for batch in self._batches(cells, True, BLOCK_BUDGET // LANES):
                at = cells.at.take(batch.places)
                rest = self.problem.of_cells(average, at)  # linear in the draws
                out[batch.places] = total(batch, run) / self.size + np.ravel(rest)
        return out

    def factors(self, k: int, lookup: Lookup, which: Array, cold_noise: bool = True) -> Array:
        """Give side k's `Problem.factor` (len(which), :, draws) for some of a lookup's ids."""
        side = self.problem.sides[k]
        theta = np.zeros((which.size, side.width, self.size))
        if cold_noise:
            self._draw_unknown(k, lookup, which, theta, map)
        self._add_explained(side, self._lines(k, lookup, which), theta, map)
        if side.has_own_effects:
            warm = np.flatnonzero(lookup.position[which] >= 0)
            positions = lookup.position[which[warm]]
            for draws in slices(self.size, BLOCK_BUDGET // max(warm.size * side.width, 1)):
                own = self.draws.read(side.key("own"), draws, positions)
                theta[warm, side.first_own :, draws] += own.transpose(1, 2, 0)
        return self.problem.factor(k, theta)

    def rng(self, stream: int, k: int, key: int) -> np.random.Generator:
        """Give the generator that belongs to one id."""
        return np.random.default_rng([stream, k, int(key), self.seed])

    def _workers(self, cells: int, room: int = 1) -> AbstractContextManager[Map]:
        is_small = cells * max(self.size, room) < BLOCK_BUDGET // _CACHE_SHARE
        return workers(1 if is_small else self.cores)

    def _batches(self, cells: Cells, cold_noise: bool, most_cells: int) -> Iterator[CellBatch]:
        lookups, sides = (cells.rows, cells.cols), self.problem.sides
        # Noise parameters that belong to ids are held for all draws too.
        light = LANES * (sides[0].width + 1) + self.size * bool(self.problem.outcome.by_id)
        heavy = light + padded(self.size) * sides[0].width
        held = [
            _is_wide(side, lookup) | (_is_noisy(side, lookup) & cold_noise)
            for side, lookup in zip(sides, lookups, strict=True)
        ]
        room = [np.where(each, heavy, light) for each in held]
        return products.batches(lookups, held, room, _FACTOR_BUDGET, max(1, most_cells))

    def _evaluate(
        self, cells: Cells, batch: CellBatch, cold_noise: bool, user_offset: Array | None, run: Map
    ) -> Callable[[slice], CellBlock]:
        """Compute a batch's low-rank part, and give what makes a block of some of its cells."""
        read, stretches = self._reader(cells, batch, cold_noise, run)
        whole = aligned_zeros(padded(self.size) // LANES, batch.places.size, LANES)

        def multiply(draws: slice) -> None:
            steps = whole[draws.start // LANES : draws.stop // LANES]
            products.write(read(draws), draws.start, batch, steps)

        list(run(multiply, stretches))
        grouped = self.noise_of_ids((cells.rows, cells.cols), batch.ids, cold_noise)
        problem = self.problem
        # Saved fits predict as they did only if this key stays: the number of earlier summands.
        stream = 1 + problem.outcome.has_intercept + ("offset" in problem.outcome.at.columns)

        def block(lines: slice) -> CellBlock:
            index = batch.places[lines]
            at = CellPositions(batch.rows[lines], batch.cols[lines], cells.at.take(index).columns)
            x = whole[:, lines].transpose(1, 0, 2).reshape(index.size, -1)
            x = np.ascontiguousarray(x[:, : self.size])
            parts = [problem.of_cells(self.draws, at)]
            unseen = at.columns.get("unseen", np.zeros(0))
            if cold_noise and problem.cell_features and unseen.any():
                rng_of = partial(self.rng, _TERM, stream)
                parts.append(problem.cell_features.unknown(self.draws, unseen, rng_of))
            if cold_noise and "gaps" in at.columns:
                self._draw_gaps(cells.take(index), x)
            for part in (*parts, 0.0 if user_offset is None else user_offset[index]):
                if np.any(part):
                    x += part
            return index, x, problem.outcome.at_cells(self.noise | grouped, at)

        return block

    def _draw_gaps(self, cells: Cells, x: Array) -> None:
        """Add to x (cells, draws) what the missing cell features could be, by the fitted ones.

        The fit has learned a gap's mean effect, which stays. That is all there is to a bit's law.
        """
        own, likelihood = self.problem.records.cell_features, self.problem.likelihood
        is_rate = likelihood.support.discrete
        if own is None or (is_rate and likelihood.mean_link.name != "log"):
            return
        gaps, weights = cells.columns["gaps"], self.draws["cell_weights"]
        for cell in np.flatnonzero(gaps.any(axis=1)).tolist():
            keys = (int(each.keys[each.index[cell]]) for each in (cells.rows, cells.cols))
            rng, gap = np.random.default_rng([_CELL_GAP, *keys, self.seed]), gaps[cell]
            donors = rng.integers(len(own.departures), size=self.size)
            drawn = np.sum(own.departures[np.ix_(donors, gap)] * weights[:, gap], axis=1)
            drawn -= special.logsumexp(drawn, b=1 / self.size) if is_rate else drawn.mean()
            x[cell] += drawn

    def _reader(
        self, cells: Cells, batch: CellBatch, cold_noise: bool, run: Map
    ) -> tuple[Callable[[slice], tuple[Parts, Parts]], list[slice]]:
        """Give what reads a batch's parts for a stretch of draws, and all the stretches."""
        rows, row_room = self._side_reader(0, cells.rows, batch, cold_noise, run)
        cols, col_room = self._side_reader(1, cells.cols, batch, cold_noise, run)
        stretch = min(_STRETCH, padded(1 + BLOCK_BUDGET // max(row_room, col_room)))
        return (lambda draws: (rows(draws), cols(draws))), slices(padded(self.size), stretch)

    def _side_reader(
        self, k: int, lookup: Lookup, batch: CellBatch, cold_noise: bool, run: Map
    ) -> tuple[Callable[[slice], Parts], int]:
        """Give what reads side k's parts, and how many numbers it takes for each draw."""
        side, which, held = self.problem.sides[k], batch.ids[k], batch.held[k]
        design, chosen = self._lines(k, lookup, which), which[held]
        theta = aligned_zeros(chosen.size, side.width, padded(self.size))
        if cold_noise and chosen.size:
            self._draw_unknown(k, lookup, chosen, theta[..., : self.size], run)
        if _is_wide(side, lookup):
            self._add_explained(side, design, theta[..., : self.size], run)
            design = design[:, :0]
        design = sparse.csr_array(design)
        used, columns = np.unique(design.indices, return_inverse=True)
        ends = design.indptr[1:]
        compressed = (  # with a last column of ones, for the factor where theta is zero
            (design.indptr + np.arange(which.size + 1)).astype(np.uintp),
            np.insert(columns.astype(np.uintp), ends, used.size),
            np.insert(design.data.astype(float), ends, 1.0),
        )
        at_zero = self.problem.factor(k, np.zeros((1, side.width)))[0]
        target = self.problem.factor_columns(k)
        positions = lookup.position[which].astype(np.intp)
        slots = np.where(held, np.cumsum(held, dtype=np.intp) - 1, -1)
        constant = np.pad(at_zero, (0, -at_zero.size % AT_ONCE))
        # Of own effects that are not in memory, only those of the batch's warm ids are read.
        own_ids: Index = ALL
        if not self.draws.is_held(side.key("own")):
            warm = positions >= 0
            own_ids = positions[warm]
            positions = np.where(warm, np.cumsum(warm, dtype=np.intp) - 1, -1)

        def read(draws: slice) -> Parts:
            own = np.ascontiguousarray(self.draws.read(side.key("own"), draws, own_ids))
            own.flags.writeable = False  # of this view, so that both sides have one Numba type
            lifted = np.zeros((padded(len(own)), used.size + 1, constant.size))
            lifted[: len(own), :-1, target] = self.draws.read(side.key("coef"), draws, used)
            lifted[: len(own), -1] = constant
            coef = aligned_zeros(len(lifted) // LANES, *lifted.shape[1:], LANES)
            coef[:] = lifted.reshape(-1, LANES, *lifted.shape[1:]).transpose(0, 2, 3, 1)
            return Parts(*compressed, coef, target, own, positions, theta, slots)

        return read, max(used.size, which.size) * constant.size

    def _lines(self, k: int, lookup: Lookup, which: Array) -> Matrix:
        design = _design(self.problem.sides[k], lookup, which)
        return held_back(self.problem, self.draws, k, lookup.ids[which], design)

    def _draw_unknown(self, k: int, lookup: Lookup, which: Array, theta: Array, run: Map) -> None:
        """Draw into zeros (ids, width, draws) what the data say nothing of, from the prior."""
        side = self.problem.sides[k]
        first, sd = side.first_own, self.draws[side.key("own_sd")]
        sd = np.array(np.transpose(sd), dtype=float, order="C")

        def draw_own(line: int) -> None:
            rng = self.rng(_OWN, k, lookup.keys[which[line]])
            products.scaled_normals(rng, sd, drawn := np.empty(sd.shape))
            theta[line, first:] = drawn

        if side.has_own_effects:
            list(run(draw_own, np.flatnonzero(lookup.position[which] < 0)))
        if side.groups:
            leftover = np.column_stack([lines.leftover[which] for lines in lookup.bases])
            variance = self.draws[side.key("group_sd")].T ** 2
            for line in np.flatnonzero(leftover.any(axis=1)).tolist():
                rng = self.rng(_LEFTOVER, k, lookup.keys[which[line]])
                theta[line] += rng.normal(0, np.sqrt(leftover[line] @ variance))
        if lookup.unseen.nnz:
            marks = sparse.csc_array(lookup.unseen[which])
            for level in np.flatnonzero(np.diff(marks.indptr)):
                rng = self.rng(_CATEGORY, k, lookup.unseen_keys[level])
                lines = marks.indices[marks.indptr[level] : marks.indptr[level + 1]]
                theta[lines] += side.draw_new_feature(rng, self.draws).T
        for line in np.flatnonzero(np.isin(which, list(lookup.gaps))).tolist():
            columns, errors = lookup.gaps[which[line]]
            rng = self.rng(_GAP, k, lookup.keys[which[line]])
            donors = np.resize(rng.permutation(len(errors)), self.size)
            columns = columns + side.has_constant * (columns >= side.n_features)
            varies = np.append(side.features.varies, True)[np.minimum(columns, side.n_features)]
            drawn = errors[rng.permutation(donors)] * varies
            coef = self.draws.read(side.key("coef"), ids=columns)
            theta[line] += np.einsum("df,dfw->wd", drawn, coef)

    def _add_explained(self, side: Side, design: Matrix, theta: Array, run: Map) -> None:
        """Add ``design @ coef`` to (lines, width, draws), reading only the features in use."""
        lines = design.shape[0]
        used = np.unique(design.indices) if sparse.issparse(design) else np.arange(design.shape[1])
        design = design[:, used]

        def add(draws: slice) -> None:
            part = self.draws.read(side.key("coef"), draws, used).transpose(1, 2, 0)
            product = design @ part.reshape(used.size, side.width * part.shape[2])
            theta[:, :, draws] += product.reshape(lines, *part.shape[1:])

        list(run(add, slices(self.size, BLOCK_BUDGET // (max(used.size, lines, 1) * side.width))))

    def noise_of_ids(
        self, lookups: tuple[Lookup, Lookup], chosen: tuple[Array, Array], cold_noise: bool
    ) -> dict[str, Array]:
        """Give the noise parameters (entities, draws) that belong to rows or columns."""
        found = {}
        if side := self.problem.likelihood.along:
            lookup, which = lookups[side == "col"], chosen[side == "col"]
            if (cold := which[lookup.position[which] < 0]).size:
                raise ValueError(
                    f"The {side} id {lookup.ids[cold[:1]].tolist()[0]!r} has no observations. "
                    f"In this fit each {side} has a likelihood and units of its own, so a new one "
                    "has none. Give update some of its values, or name one likelihood for all."
                )
            found[PLACE] = np.broadcast_to(lookup.position[which, None], (which.size, self.size))
        for parameter in self.problem.outcome.by_id:
            k = int(parameter.dim == "col")
            lookup, which = lookups[k], chosen[k]
            positions = lookup.position[which]
            values = np.ascontiguousarray(self.draws.read(parameter.name, ids=positions).T)
            for line in np.flatnonzero(positions < 0):
                rng = self.rng(_NOISE_SCALE, k, lookup.keys[which[line]])
                values[line] = parameter.law.draw(rng, self.noise, self.size) if cold_noise else 0
            found[parameter.name] = values
        return found


def _design(side: Side, lookup: Lookup, which: Array) -> Matrix:
    if side.features.is_identity:
        if (cold := which[lookup.position[which] < 0]).size:
            raise ValueError(
                f"The {side.name} id {lookup.ids[cold[:1]].tolist()[0]!r} has no observations, and "
                f'with effects="none" and no {side.name}_features nothing else can predict it. '
                'Use features, or effects="full".'
            )
        return side.matrix[lookup.position[which]]
    raw = np.empty((which.size, 0)) if lookup.features is None else lookup.features[which]
    return side.design(raw, [lines.values[which] for lines in lookup.bases])


def _is_wide(side: Side, lookup: Lookup) -> bool:
    return side.n_lines > _WIDE and not sparse.issparse(_design(side, lookup, np.arange(0)))


def _is_noisy(side: Side, lookup: Lookup) -> Array:
    """Mark the ids for which `Predictor` has something to draw."""
    marks = (lookup.position < 0) & (side.has_own_effects)
    marks[list(lookup.gaps)] = True
    for lines in lookup.bases:
        marks |= lines.leftover != 0
    return marks | (np.diff(lookup.unseen.indptr) > 0)


def slices(size: int, step: int) -> list[slice]:
    """Cut a range into pieces of ``step``, or of 1 if that is less. The last may reach past it."""
    step = max(step, 1)
    return [slice(first, first + step) for first in range(0, size, step)]
