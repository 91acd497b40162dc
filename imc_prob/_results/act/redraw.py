"""The quick update: in each stored draw, draw some ids' own effects again and hold all else."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import sparse, special

from imc_prob._data import CellPositions, Records
from imc_prob._data.joining import old_places, unknown_parts
from imc_prob._model.draws import Draws, Patch
from imc_prob._model.problem import Problem
from imc_prob._model.sides import Side
from imc_prob._results.act.conditional import EffectsLaw, draw_effects, squares, summing
from imc_prob._runs.run import LOG_LIKELIHOOD
from imc_prob._support.memory import require_memory
from imc_prob._support.types import Array
from imc_prob._tables.columns import show_some
from imc_prob.likelihoods._base import PLACE

# A line teaches each of its two ids in inverse proportion to the observations that they had.
_RATIO = 4  # beyond which the better known one is held
_GROWTH = 0.25  # of an id's observations since the fit, up to which its effects may be held

_SLIGHT = 0.01  # of a group's prior variance
_TRIES = 16  # draws of an unseen category's coefficients, whose mean square is their variance

_BUDGET = 3_000_000  # numbers in the largest working array
_FEWEST_DRAWS = 16  # at a time, so that they can tune the proposals together
_ROUNDS = 6  # of Gibbs sampling, between effects that depend on each other
_RENEWALS, _LATER_RENEWALS = 8.0, 1.5
_SCALE_STEPS = 8
_EXTREME = 1e-6  # the prior's chance of larger effects
_TROUBLES = ("are hard to draw", "are far larger than the fit expects")


class TooDeepError(ValueError):
    """A quick update would not come near a refit."""


class Chosen(NamedTuple):
    """What an update makes of each of one side's observed ids."""

    source: Array  # its place before this update, or -1
    late: Array  # had no observations in the fit
    grown: Array  # has new observations, and many more than in the fit
    redrawn: Array  # those, and the ids that have a fair part in what some new line teaches


def choose(old: Records, records: Records, n_fitted: int) -> tuple[Chosen, Chosen]:
    """Mark the rows and the columns of records that have been joined to the old ones."""
    at, n_before, places = records.at, len(old), old_places(old, records)
    weights = at.columns.get("precision", at.columns.get("trials", np.ones(len(at))))
    fitted, before, now = (
        [
            np.bincount(index[:count], weights[:count], len(side.ids))
            for index, side in zip((at.rows, at.cols), records.sides, strict=True)
        ]
        for count in (n_fitted, n_before, len(at))
    )
    added = at.rows[n_before:], at.cols[n_before:]

    def on_side(k: int) -> Chosen:
        learns = before[k][added[k]] <= _RATIO * before[1 - k][added[1 - k]]
        taught = np.bincount(added[k][learns], minlength=now[k].size) > 0
        touched = np.bincount(added[k], minlength=now[k].size) > 0
        grown = touched & (now[k] > (1 + _GROWTH) * fitted[k])
        source = np.full(now[k].size, -1)
        source[places[k]] = np.arange(places[k].size)
        return Chosen(source, fitted[k] == 0, grown, grown | taught)

    return on_side(0), on_side(1)


def redraw(
    rng: Generator, problem: Problem, old: Draws, chosen: tuple[Chosen, Chosen], n_before: int
) -> Draws:
    """Update draws that were given the first ``n_before`` observations."""
    size, task = old.size, _Task(problem, chosen, n_before)
    counts = [int(each.redrawn.sum()) for each in chosen]
    width = problem.rows.width
    require_memory(16 * size * sum(counts) * width, "This update", "Use refit=True.")
    first = old.take(slice(1))
    out = {
        name: np.empty((size, count, *first[name].shape[2:]), first[name].dtype)
        for half, count in zip(task.halves, counts, strict=True)
        for name in half.own_names
    }
    change, doubts = np.empty(size), [np.zeros((2, half.ids.size)) for half in task.halves]
    room = (width + 1) * max(len(task.at), width * max(counts))
    for part in np.array_split(np.arange(size), -(-size // max(_BUDGET // room, _FEWEST_DRAWS))):
        some = slice(part[0], part[-1] + 1)
        batch = _Redraw(rng, task, old.take(some))
        before = batch.log_likelihood(task.is_old)
        for k, marks in enumerate(batch.run()):
            doubts[k] += np.array([marks, batch.extremes(k)]) * part.size / size
        change[some] = batch.log_likelihood(slice(None)) - before
        for half, effects in zip(task.halves, batch.effects, strict=True):
            found = [effects.own, *(batch.noise[each.name] for each in half.scales)]
            for name, values in zip(half.own_names, found, strict=True):
                out[name][some] = np.moveaxis(values[half.redrawn], -1, 0)
    arrays = dict(old.arrays)
    for half in task.halves:
        for name in half.own_names if half.redrawn.any() else []:
            arrays[name] = Patch.over(old, name, half.source, half.ids[half.redrawn], out[name])
    if LOG_LIKELIHOOD in old:
        arrays[LOG_LIKELIHOOD] = old[LOG_LIKELIHOOD] + change
    for k, trouble in enumerate(_TROUBLES):
        for half, shares in zip(task.halves, doubts, strict=True):
            if len(ids := half.side.entities.ids[half.ids[shares[k] > 0.5]]):
                raise TooDeepError(
                    f"The effects of the {half.side.name} ids {show_some(ids)} {trouble}."
                )
    return Draws(old.shape, arrays)


class _Touched:
    """One side's ids that are redrawn, or that share a cell with one that is."""

    def __init__(self, problem: Problem, side: Side, chosen: Chosen, index: Array) -> None:
        self.side = side
        self.ids, self.owner = np.unique(index, return_inverse=True)
        source, late, self.grown, self.redrawn = (each[self.ids] for each in chosen)
        self.new, self.source = source < 0, np.maximum(chosen.source, 0)
        self._late, late_ids = np.flatnonzero(late[self.redrawn]), self.ids[late & self.redrawn]
        self._leftover, self._unseen = unknown_parts(side.entities, late_ids)
        lost = (self._leftover.sum(axis=1) > _SLIGHT) | (self._unseen > 0)
        if not side.has_own_factors and lost.any():
            raise TooDeepError(
                f"The fit's features do not describe the {side.name} ids "
                f"{show_some(side.entities.ids[late_ids[lost]])} in full (they have an unseen "
                'category or tag, or lie outside a group\'s basis), and under effects="bias" they '
                "have no factors of their own to take up the rest."
            )
        self.scales = [each for each in problem.outcome.noise if each.dim == side.name]
        self.own_names = [side.key("own"), *(each.name for each in self.scales)]
        design = side.matrix[self.ids]
        is_sparse = sparse.issparse(design)
        self.lines = np.unique(design.indices) if is_sparse else np.arange(design.shape[1])
        self.design = design[:, self.lines]

    def prior_sd(self, rng: Generator, draws: Draws) -> Array:
        """Give the standard deviations (ids, d, draws) of the redrawn ids' effects.

        What the fit's features cannot say of a late id (an unseen category or tag, or the part of a
        kernel outside its basis) is stored with its own effects, so it adds to their variance.
        """
        side = self.side
        variance = np.repeat(draws[side.key("own_sd")].T[None] ** 2, self.redrawn.sum(), axis=0)
        if side.groups:
            by_group = draws[side.key("group_sd")][..., side.first_own :].transpose(1, 2, 0) ** 2
            variance[self._late] += np.tensordot(self._leftover, by_group, 1)
        if self._unseen.any():
            squares = sum(side.draw_new_feature(rng, draws) ** 2 for _ in range(_TRIES))
            variance[self._late] += np.multiply.outer(self._unseen, np.transpose(squares) / _TRIES)
        return np.sqrt(variance)


class _Task:
    """All the observations of the redrawn ids."""

    def __init__(self, problem: Problem, chosen: tuple[Chosen, Chosen], n_before: int) -> None:
        outcome, at = problem.outcome, problem.outcome.at
        lines = np.flatnonzero(chosen[0].redrawn[at.rows] | chosen[1].redrawn[at.cols])
        at = at.take(lines)
        rows = _Touched(problem, problem.rows, chosen[0], at.rows)
        cols = _Touched(problem, problem.cols, chosen[1], at.cols)
        self.problem, self.halves = problem, (rows, cols)
        self.at = CellPositions(rows.owner, cols.owner, at.columns)
        self.is_old = outcome.index[lines] < n_before
        guess = problem.likelihood.guess(outcome.y, outcome.at.columns)[0]
        self.y, self.guess = outcome.y[lines, None], guess[lines, None]
        both = rows.grown[rows.owner] & cols.grown[cols.owner]
        # One turn is too few for an id with a noise scale, or if it and a partner both move far.
        self.coupled = [
            half.redrawn if half.scales else np.bincount(half.owner, both) > 0
            for half in self.halves
        ]


@dataclass
class _Effects:
    """A `_Touched` in some draws. Its theta is ``explained``, plus ``own`` in the last columns."""

    explained: Array  # (ids, width, draws)
    own: Array  # (ids, d, draws)
    sd: Array  # (ids, d, draws) of the redrawn ids' prior

    def standard(self, ids: Array) -> Array:
        sd = self.sd[ids]
        return np.divide(self.own[ids], sd, out=np.zeros(sd.shape), where=sd > 0)

    def theta(self) -> Array:
        theta = self.explained.copy()
        theta[:, -self.own.shape[1] :] += self.own
        return theta


class _Redraw:
    """A `_Task` in some draws."""

    def __init__(self, rng: Generator, task: _Task, draws: Draws) -> None:
        self._rng, self._task, self._draws = rng, task, draws
        self._problem, self._outcome = task.problem, task.problem.outcome
        self.noise = {name: np.asarray(draws[name]) for name in self._outcome.shared}
        if side := self._problem.likelihood.along:
            self.noise[PLACE] = task.halves[side == "col"].ids
        self.effects = [self._read(half) for half in task.halves]
        self._factors = [self._problem.factor(k, e.theta()) for k, e in enumerate(self.effects)]

    def _read(self, half: _Touched) -> _Effects:
        """Take the stored values, and start the new ids from their prior."""
        rng, draws, side, source = self._rng, self._draws, half.side, half.source[half.ids]
        coef = draws.read(side.key("coef"), ids=half.lines).transpose(1, 2, 0)
        product = half.design @ coef.reshape(half.lines.size, -1)
        own = np.array(draws.read(side.key("own"), ids=source).transpose(1, 2, 0), float, order="C")
        sd = np.zeros(own.shape)
        sd[half.redrawn] = half.prior_sd(rng, draws)
        own[half.new] = rng.normal(0, sd[half.new])
        for scale in half.scales:
            values = np.array(draws.read(scale.name, ids=source).T, order="C")
            self.noise[scale.name] = values
            for line in np.flatnonzero(half.new):
                values[line] = scale.law.draw(rng, self.noise, values.shape[1])
        return _Effects(product.reshape(half.ids.size, *coef.shape[1:]), own, sd)

    def run(self) -> list[Array]:
        """Redraw everything, and mark each side's ids whose chains hardly moved."""
        halves = self._task.halves
        stuck = [self._draw(k, half.new, True, _RENEWALS) for k, half in enumerate(halves)]
        for k, half in enumerate(halves):
            stuck[k] |= self._draw(k, half.redrawn & ~half.new, False, _RENEWALS)
        for _ in range(_ROUNDS):
            for k in (1, 0):
                self._draw_scales(k)
                self._draw(k, self._task.coupled[k], False, _LATER_RENEWALS)
        return stuck

    def extremes(self, k: int) -> Array:
        """Give the share (ids,) of the draws in which a side's effects are hardly credible."""
        standard = self.effects[k].standard(np.arange(self._task.halves[k].ids.size))
        return np.mean(squares(standard) > special.chdtri(standard.shape[1], _EXTREME), axis=1)

    def log_likelihood(self, cells: Array | slice) -> Array:
        """Give the log-likelihood (draws,) of some of the task's observations."""
        at = self._task.at.take(cells)
        params = self._outcome.at_cells(self.noise, at)
        densities = self._outcome.likelihood.log_density(self._task.y[cells], self._x(at), params)
        return densities.sum(axis=0)

    def _x(self, at: CellPositions) -> Array:
        return self._problem.latent_values(self._factors[0], self._factors[1], self._draws, at)

    def _cells(self, k: int, ids: Array) -> tuple[Array, Array]:
        """Give the cells of a mask of ids, id by id, and their owners' places among those ids."""
        owner = self._task.halves[k].owner
        cells = np.flatnonzero(ids[owner])
        cells = cells[np.argsort(owner[cells], kind="stable")]
        return cells, (np.cumsum(ids) - 1)[owner[cells]]

    def _draw(self, k: int, ids: Array, is_fresh: bool, renewals: float) -> Array:
        stuck = np.zeros_like(ids)
        if not ids.any():
            return stuck
        task, effects, (cells, owner) = self._task, self.effects[k], self._cells(k, ids)
        at, sd, present = task.at.take(cells), effects.sd[ids], effects.standard(ids)
        self._factors[k][ids] = self._problem.factor(k, effects.explained[ids])
        columns = self._problem.factor_columns(k)[-sd.shape[1] :]
        slopes = self._factors[1 - k][np.ix_(task.halves[1 - k].owner[cells], columns)] * sd[owner]
        y, guess = task.y[cells], task.guess[cells]
        law = EffectsLaw(self._outcome, self.noise, at, y, guess, owner, self._x(at), slopes)
        standard, stuck[ids] = draw_effects(self._rng, law, present, is_fresh, renewals)
        effects.own[ids] = standard * sd
        self._factors[k][np.ix_(ids, columns)] += effects.own[ids]
        return stuck

    def _draw_scales(self, k: int) -> None:
        """Move the redrawn ids' log noise scales, by steps that leave their normal prior alone."""
        rng, half = self._rng, self._task.halves[k]
        for scale in half.scales if half.redrawn.any() else []:
            cells, owner = self._cells(k, half.redrawn)
            at, y, sums = self._task.at.take(cells), self._task.y[cells], summing(owner)
            x, values = self._x(at), self.noise[scale.name]
            prior_sd = scale.law.given(self.noise)["sigma"]
            sine = np.minimum(1.5 / np.sqrt(np.bincount(owner))[:, None] / prior_sd, 1)
            present, height = values[half.redrawn], np.full(sine.shape, -np.inf)
            proposal = present
            for _ in range(_SCALE_STEPS + 1):  # the first only finds the present height
                values[half.redrawn] = proposal
                params = self._outcome.at_cells(self.noise, at)
                reached = sums @ self._outcome.likelihood.log_density(y, x, params)
                taken = reached + rng.standard_exponential(reached.shape) > height
                present, height = np.where(taken, [proposal, reached], [present, height])
                proposal = np.sqrt(1 - sine**2) * present + rng.normal(0, sine * prior_sd)
            values[half.redrawn] = present
