"""An exact sweep for any likelihood: the surrogate proposes and Metropolis-Hastings corrects.

Each proposal is reversible under the surrogate's posterior, so it is accepted with the ratio of
``likelihood / surrogate`` at the new and the old x. Coefficients move in chunks, with the
standardised residuals held still so that x changes in few directions. Residuals move row by row.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import kernel
from imc_prob._gibbs.cells import accumulate, predict, publish
from imc_prob._gibbs.coefficients import update_coefficients
from imc_prob._gibbs.hyper import update_prior
from imc_prob._gibbs.residuals import (
    convert,
    draw_residual_sds,
    marginalise,
    refresh_white,
)
from imc_prob._gibbs.surrogate import Surrogate
from imc_prob._gibbs.sweep import move_gauge, pass_intercept
from imc_prob._gibbs.workspace import CellIndex, Half
from imc_prob._support.types import Array

Pair = tuple[Array, Array]  # each cell's x, and its log-likelihood

_MOST_CHUNKS = 32
_CHUNK_ACCEPTANCE = 0.5
_ROW_ACCEPTANCE = 0.35
_ROW_ROUNDS = 2

# The steps of `_step`. The first three propose, and the others keep x as it is.
_SDS, _COEFFICIENTS, _RESIDUALS, _BEGIN, _WHITEN, _END = range(6)


@kernel
def _step(
    rng: Generator,
    halves: tuple[Half, Half],
    side: int,
    step: int,
    first_task: int,
    last_task: int,
    z: Array,
    w: Array,
    base: Array,
    x: Array,
) -> float:
    """Take one step on one side. One entry point keeps compilation short.

    Gives the acceptance rate of `rescale`, if the step holds it.
    """
    rate = 0.0
    half, other = halves[side], halves[1 - side]
    rows, state = half.rows, half.coefficients
    if step == _BEGIN:
        accumulate(half.cells, other.factors, z, w, base, rows, half.batch)
        update_prior(rng, state, True, True)
    elif step == _WHITEN:
        marginalise(rows)
        convert(rows, True)
    elif step == _END:
        pass_intercept(state, rows, other.coefficients, other.rows)
        if side == 1:
            rate = move_gauge(rng, other.coefficients, other.rows, state, rows)
        publish(other.rows, state.rank, other.factors)
        publish(rows, state.rank, half.factors)
    else:
        if step == _SDS:
            draw_residual_sds(rng, rows)
        elif step == _COEFFICIENTS:
            backwards = rng.random() < 0.5
            update_coefficients(
                rng, half.blocks, rows, state, half.scratch, True, first_task, last_task, backwards
            )
        else:
            refresh_white(rng, rows, half.keep)
        if step != _SDS:
            convert(rows, False)
        publish(rows, state.rank, half.factors)
        predict(halves[0].cells, halves[0].factors, halves[1].factors, base, x)
    return rate


@kernel
def _gains(z: Array, w: Array, old: Pair, new: Pair, out: Array) -> None:
    for c in range(np.uint64(out.size)):
        middle = 0.5 * (new[0][c] + old[0][c])
        out[c] = new[1][c] - old[1][c] + w[c] * (new[0][c] - old[0][c]) * (middle - z[c])


@kernel
def _accept_rows(index: CellIndex, gains: Array, margin: Array, old: Pair, new: Pair) -> None:
    """Add each row's gains to its margin, and take its new cells if that ends above zero."""
    for i in range(margin.size):
        for place in range(index.start[i], index.start[i + 1]):
            margin[i] += gains[index.cell[place]]
        if margin[i] > 0.0:
            for place in range(index.start[i], index.start[i + 1]):
                c = index.cell[place]
                old[0][c], old[1][c] = new[0][c], new[1][c]


class CorrectedSweep:
    """The sweep, and the step sizes that it tunes in warm-up."""

    def __init__(self, halves: tuple[Half, Half], surrogate: Surrogate) -> None:
        self.halves, self.surrogate = halves, surrogate
        self.log_chunks = np.zeros(2)

    def run(
        self,
        rng: Generator,
        base: Array,
        x: Array,
        log_likelihood: Callable[[Array], Array],
        tuning_rate: float,
    ) -> dict[str, float]:
        """Update both sides and x in place, and give each kind of move's acceptance rate."""
        rates: dict[str, list[float]] = defaultdict(list)
        self._rng, self._base, self._log_likelihood = rng, base, log_likelihood
        self._current = (x, log_likelihood(x))
        for side, half in enumerate(self.halves):
            rows, state = half.rows, half.coefficients
            has_residual = rows.first_residual < state.scale.size
            self._step(side, _BEGIN, x)
            if has_residual:
                rates["sds"].append(
                    self._try_together(side, _SDS, [rows.residual, rows.residual_sd])
                )
                self._step(side, _WHITEN, x)
            most = min(_MOST_CHUNKS, half.n_tasks)
            chunks = round(math.exp(self.log_chunks[side]))
            moved = [rows.mean, rows.residual, state.coef, state.included]
            acceptance = 0.0
            for chunk in range(chunks):
                tasks = (half.n_tasks * chunk // chunks, half.n_tasks * (chunk + 1) // chunks)
                acceptance += self._try_together(side, _COEFFICIENTS, moved, tasks) / chunks
            rates["coefficients"].append(acceptance)
            tuned = self.log_chunks[side] + tuning_rate * (_CHUNK_ACCEPTANCE - acceptance)
            self.log_chunks[side] = min(max(tuned, 0.0), math.log(most))
            for _ in range(_ROW_ROUNDS * has_residual):
                rates["residuals"].append(self._try_by_row(side, tuning_rate))
            rates["rescale"] = [self._step(side, _END, x)]
        return {move: sum(each) / len(each) for move, each in rates.items()}

    def _step(self, side: int, step: int, x: Array, tasks: tuple[int, int] = (0, 0)) -> float:
        z, w = self.surrogate.z, self.surrogate.w
        return _step(self._rng, self.halves, side, step, *tasks, z, w, self._base, x)

    def _propose(self, side: int, step: int, tasks: tuple[int, int] = (0, 0)) -> tuple[Pair, Array]:
        x = np.empty(self._current[0].size)
        self._step(side, step, x, tasks)
        proposed = (x, self._log_likelihood(x))
        return proposed, self.gains(self._current, proposed)

    def gains(self, old: Pair, new: Pair) -> Array:
        """Give each cell's change in ``ln(likelihood / surrogate)``."""
        gains = np.empty(old[0].size)
        _gains(self.surrogate.z, self.surrogate.w, old, new, gains)
        return gains

    def _try_together(
        self, side: int, step: int, moved: list[Array], tasks: tuple[int, int] = (0, 0)
    ) -> float:
        """Accept a proposal or undo it, and give the probability of accepting."""
        before = [array.copy() for array in moved]
        proposed, gains = self._propose(side, step, tasks)
        gain = float(gains.sum())
        accepted = gain > -self._rng.standard_exponential()
        for array, value in zip(
            *((self._current, proposed) if accepted else (moved, before)), strict=True
        ):
            array[...] = value
        return 0.0 if math.isnan(gain) else math.exp(min(gain, 0.0))

    def _try_by_row(self, side: int, tuning_rate: float) -> float:
        half = self.halves[side]
        moved = (half.rows.white, half.rows.residual)
        before = [array.copy() for array in moved]
        proposed, gains = self._propose(side, _RESIDUALS)
        margin = self._rng.standard_exponential(half.rows.n)
        _accept_rows(half.cells, gains, margin, self._current, proposed)
        accepted = margin > 0
        rejected = np.zeros((len(before[0]), 1, before[0].shape[2]), dtype=bool)
        rejected.flat[: accepted.size] = ~accepted
        for array, value in zip(moved, before, strict=True):
            np.copyto(array, value, where=rejected)
        if tuning_rate:
            step = (1 - half.keep) * np.exp(tuning_rate * (accepted - _ROW_ACCEPTANCE))
            half.keep[:] = 1 - np.clip(step, 1e-4, 1)
        return np.count_nonzero(accepted) / accepted.size
