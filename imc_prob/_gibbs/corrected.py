"""An exact sweep on the true likelihood, for data whose augmentation is lacking or slow.

Each side takes a Hamiltonian move, and then the Gibbs sweep's own updates as proposals. Those are
reversible under the surrogate's posterior, so each is accepted with the ratio of
``likelihood / surrogate`` at the new and the old x. They do what a gradient cannot: they flip
indicators, move sds with the own effects integrated out, and free single rows.
"""

import math

import numpy as np
from numpy.random import Generator

from imc_prob._compiled.jit import kernel, subroutine
from imc_prob._compiled.simd import LANES, load, store
from imc_prob._gibbs.cells import accumulate, publish
from imc_prob._gibbs.coefficients import update_coefficients
from imc_prob._gibbs.hamiltonian import leapfrog, new_trajectory
from imc_prob._gibbs.hyper import update_prior
from imc_prob._gibbs.own_effects import (
    convert,
    draw_own_sds,
    draw_sds_given_effects,
    marginalise,
    refresh_white,
)
from imc_prob._gibbs.scoring import Saved, Scores, aim, exchange, new_scores, score
from imc_prob._gibbs.sweep import move_gauge, pass_intercept
from imc_prob._gibbs.workspace import Halves, Rows, SideWorkspace
from imc_prob._model.problem import Problem
from imc_prob._support.types import Array, Params
from imc_prob.likelihoods._scoring import Scorer

_LEAST_WEIGHT = 1e-6  # of the surrogate, in units of 1 / spread^2
_MOST_CHUNKS = 256
_CHUNKS_TRIED = 2  # in one sweep
_CHUNK_ACCEPTANCE = 0.5
_ROW_ACCEPTANCE = 0.35
# The share of the sweeps that propose what a trajectory has just moved. That frees a stuck row or
# block, but spoils the trajectory's overrelaxation.
_REPEATING = 0.25
_TRAJECTORY_ACCEPTANCE = 0.8
# Under a perfect surrogate a trajectory turns the state about its mean by this angle. Past a right
# angle it overrelaxes, as the Gibbs sweep does.
_ANGLE = 2.5
_MOST_STEPS = 16
_FIRST_STEP = 0.3
_JITTER = 0.15  # of the step, so that no direction returns to its start every time

COEFFICIENTS, OWN, SDS = range(3)
_MOVES = ("coefficients", "residuals", "sds")


class Surrogate:
    """Each cell's log-likelihood, taken as ``-w (z - x)^2 / 2``. It only shapes proposals."""

    def __init__(self, problem: Problem) -> None:
        self._outcome = problem.outcome
        guess = problem.likelihood.guess(self._outcome.y, self._outcome.at.columns)
        self.z, self.w = (np.array(a) for a in guess)
        # Running means of x, the score, the curvature, var(x) and cov(x, score).
        self.moments = np.zeros((5, self.z.size))
        self.moments[0] = self.z

    def follow(self, x: Array, params: Params) -> None:
        """Expand the likelihood around a point that trails x, slowly enough not to overshoot."""
        point, reach = self.moments[0], self._outcome.spread
        point += np.clip(x - point, -reach, reach) / 2
        score, curvature = self._derivatives(point, params)
        self._set(point, score, np.maximum(curvature, np.abs(score) / reach))

    def reset(self, x: Array, params: Params) -> None:
        """Start the running means at x. A trailing point would tilt the line that `learn` fits."""
        self.moments[:3] = x, *self._derivatives(x, params)

    def learn(self, x: Array, params: Params, rate: float) -> None:
        """Move towards the line that best fits the score over the chain's recent values of x."""
        score, curvature = self._derivatives(x, params)
        mean, mean_score, mean_curvature, variance, covariance = self.moments
        x_change, score_change = x - mean, score - mean_score
        mean += rate * x_change
        mean_score += rate * score_change
        mean_curvature += rate * (curvature - mean_curvature)
        variance += rate * ((1 - rate) * x_change**2 - variance)
        covariance += rate * ((1 - rate) * x_change * score_change - covariance)
        # The curvature decides where x has hardly moved, and the fitted slope elsewhere.
        trust = 0.02 / (mean_curvature + self._outcome.spread**-2)
        self._set(mean, mean_score, (trust * mean_curvature - covariance) / (trust + variance))

    def gain(self, old: Array, new: Array) -> float:
        """Give the change in the approximate log-likelihood between two values of x."""
        return float(self.w * (new - old) @ (self.z - 0.5 * (new + old)))

    def _derivatives(self, x: Array, params: Params) -> tuple[Array, Array]:
        outcome = self._outcome
        return outcome.likelihood.derivatives(outcome.y, x, outcome.at_cells(params, outcome.at))

    def _set(self, point: Array, score: Array, weight: Array) -> None:
        floor = np.maximum(_LEAST_WEIGHT / self._outcome.spread, 1e-3 * np.abs(score))
        self.w = np.maximum(weight, floor / self._outcome.spread)
        self.z = point + score / self.w


@kernel
def _begin(
    rng: Generator, half: SideWorkspace, other: SideWorkspace, z: Array, w: Array, base: Array
) -> None:
    """Draw a side's hyperparameters, and whiten its own effects under the surrogate."""
    accumulate(half, other.factors, z, w, base)
    update_prior(rng, half.coefficients, True, True)
    marginalise(half.rows)
    convert(half.rows, True)


@kernel
def _end(rng: Generator, half: SideWorkspace, other: SideWorkspace, side: int) -> float:
    """Make the moves that change no cell, and give the acceptance rate of `rescale`."""
    pass_intercept(half, other)
    if side == 0:
        publish(half.rows, half.coefficients.rank, half.factors)
    return move_gauge(rng, other, half) if side else 0.0


@subroutine
def _gains(rows: Rows, saved: Saved, log_likelihood: Array, out: Array) -> None:
    """Give each row's change in ``ln(likelihood / surrogate)``, as (tiles, 8)."""
    work = rows.scratch
    for t in range(out.shape[0]):
        gain = load(log_likelihood, (t * LANES,)) - load(saved.log_likelihood, (t * LANES,))
        for a in range(rows.mean.shape[1]):
            new = load(rows.mean, (t, a)) + load(rows.own, (t, a))
            old = load(saved.mean, (t, a)) + load(saved.own, (t, a))
            change, middle = new - old, 0.5 * (new + old)
            store(work, (0, a), change)
            store(work, (1, a), middle)
            gain += change * (load(rows.gram, (t, a, a)) * middle - load(rows.linear, (t, a)))
            for b in range(a):
                crossed = change * load(work, (1, b)) + middle * load(work, (0, b))
                gain += load(rows.gram, (t, a, b)) * crossed
        store(out, (t,), gain)


@kernel
def correct(rng: Generator, scores: Scores, turns: Array, tuning_rate: float, rates: Array) -> None:
    """Propose and judge moves of a whitened and scored side, and fill in their ``rates``.

    Each line of ``turns`` has a kind, and a range of tasks. `SDS` undo the whitening, so come last.
    """
    half, saved = scores.half, scores.saved
    rows, state, gains = half.rows, half.coefficients, half.scratch.gradient
    for turn in range(len(turns)):
        kind, first, last = turns[turn, 0], turns[turn, 1], turns[turn, 2]
        exchange(scores, False)
        if kind == SDS:
            draw_own_sds(rng, rows)
        elif kind == OWN:
            refresh_white(rng, rows, half.keep)
        else:
            update_coefficients(rng, half, True, first, last, rng.random() < 0.5)
        if kind != SDS:
            convert(rows, False)
        score(scores, True, False)
        _gains(rows, saved, scores.log_likelihood, gains)
        gain, taken = 0.0, 0
        for i in range(rows.n):
            tile, lane = i // LANES, i % LANES
            gain += gains[tile, lane]
            if kind != OWN:
                continue
            accepted = gains[tile, lane] > -rng.standard_exponential()
            taken += accepted
            if not accepted:
                scores.log_likelihood[i] = saved.log_likelihood[i]
                for k in range(state.scale.size):
                    rows.white[tile, k, lane] = saved.white[tile, k, lane]
                    rows.own[tile, k, lane] = saved.own[tile, k, lane]
            if tuning_rate:
                step = (1.0 - half.keep[i]) * math.exp(tuning_rate * (accepted - _ROW_ACCEPTANCE))
                half.keep[i] = 1.0 - min(max(step, 1e-4), 1.0)
        if kind == OWN:
            rates[turn] = taken / rows.n
        else:
            rates[turn] = 0.0 if math.isnan(gain) else math.exp(min(gain, 0.0))
            if kind == SDS:  # a reflection may stay put, which is no move however it is judged
                changed = 0
                for k in range(rows.first_own, state.scale.size):
                    changed += abs(rows.own_sd[k] / saved.own_sd[k] - 1.0) > 1e-12
                rates[turn] *= changed / (state.scale.size - rows.first_own)
            if not gain > -rng.standard_exponential():
                exchange(scores, True)


class CorrectedSweep:
    """The sweep, and the step sizes that it tunes in warm-up."""

    def __init__(self, halves: Halves, surrogate: Surrogate) -> None:
        self.halves, self.surrogate = halves, surrogate
        # A step is NaN until it is tuned. It stays so under tune=0.
        self.log_chunks, self.log_steps = np.zeros(2), np.full(2, np.nan)
        for half in halves:
            half.keep[:] = 0.0  # tuned for each row
        self._scores = new_scores(halves)
        self._trajectories = [new_trajectory(half) for half in halves]

    def run(
        self, rng: Generator, z: Array, w: Array, base: Array, scorer: Scorer, tuning_rate: float
    ) -> dict[str, float]:
        """Update both sides, but not x, and give the acceptance rate of each kind of move made."""
        rates = dict[str, list[float]]()
        aim(self._scores, scorer, base)
        for side, (half, other) in enumerate([self.halves, self.halves[::-1]]):
            # Far out in a tail, the surrogate is so poor that all its proposals for sds fail.
            draw_sds_given_effects(rng, half.rows)
            _begin(rng, half, other, z, w, base)
            rates.setdefault("hamiltonian", []).append(self._leapfrog(rng, side, tuning_rate))
            for move, rate in self._correct(rng, side, tuning_rate).items():
                rates.setdefault(move, []).append(rate)
            rates["rescale"] = [_end(rng, half, other, side)]
        return {move: sum(each) / len(each) for move, each in rates.items()}

    def _leapfrog(self, rng: Generator, side: int, tuning_rate: float) -> float:
        latest = self.log_steps[side]
        log_step = math.log(_FIRST_STEP) if math.isnan(latest) else latest
        # Rounded at random, so that the acceptance rate is smooth in the tuned step.
        steps = int(_ANGLE / math.exp(log_step) + rng.random())
        step = (_ANGLE / steps) * (1 + _JITTER * (2 * rng.random() - 1))
        arguments = self._scores[side], self._trajectories[side]
        rise = leapfrog(rng, *arguments, step, min(steps, _MOST_STEPS), rng.standard_exponential())
        rate = 0.0 if math.isnan(rise) else math.exp(min(-rise, 0.0))
        if tuning_rate:
            tuned = log_step + 0.5 * tuning_rate * (rate - _TRAJECTORY_ACCEPTANCE)
            self.log_steps[side] = min(max(tuned, -10.0), math.log(_ANGLE / 2))
        return rate

    def _correct(self, rng: Generator, side: int, tuning_rate: float) -> dict[str, float]:
        # Untuned trajectories may all be refused, so the other moves then do the whole work.
        half, alone = self.halves[side], math.isnan(self.log_steps[side])
        state, repeats = half.coefficients, alone or rng.random() < _REPEATING
        has_own = half.rows.first_own < state.scale.size
        selects = state.prior.has_spike and state.n_features > 0
        chunks = round(math.exp(self.log_chunks[side]))
        first = int(rng.random() * chunks)
        tried = (chunks if alone else min(chunks, _CHUNKS_TRIED)) * (selects or repeats)
        turns = [
            (COEFFICIENTS, half.n_tasks * chunk // chunks, half.n_tasks * (chunk + 1) // chunks)
            for chunk in ((first + k) % chunks for k in range(tried))
        ]
        turns += ([(OWN, 0, 0)] * repeats + [(SDS, 0, 0)]) * has_own
        lines, rates = np.array(turns, dtype=np.intp).reshape(-1, 3), np.zeros(len(turns))
        correct(rng, self._scores[side], lines, tuning_rate, rates)
        found = {_MOVES[turn[0]]: rate for turn, rate in zip(turns, rates.tolist(), strict=True)}
        if tried:
            found["coefficients"] = rate = sum(rates[:tried].tolist()) / tried
            tuned = self.log_chunks[side] + tuning_rate * (_CHUNK_ACCEPTANCE - rate)
            self.log_chunks[side] = min(max(tuned, 0.0), math.log(min(_MOST_CHUNKS, half.n_tasks)))
        return found
