"""Exact moves between the sparse bases of two point-mass priors.

A shear adds ``t P[:, b]`` to ``P[:, a]`` and takes ``t Q[a]`` from ``Q[b]``, which leaves P Q as it
is. Some values of t bring entries near zero, and so lead to other supports. To get there and back,
each zero that would move is first given a small normal value, as if the spike had a width. t and
the indicators are then drawn under that soft prior, and the entries in the spike become zero
again. The likelihood, which only those small changes and the own effects affect, has the last word.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from imc_prob._gibbs.workspace import Halves, SideWorkspace
from imc_prob._model.problem import Problem
from imc_prob._support.types import Array

_PROPOSALS = 24  # in one round
_MOST_ENTRIES = 24  # that a shear moves in each matrix; a denser pair has no sparse basis to find
_LEAST_STEP = 3.0  # in spike widths; the sweep's own updates make smaller ones
_TOLERATED_MISFIT = 8.0  # nats that the own effects, which stay behind, may be expected to cost
# In standard errors. If a typical entry of P Q is smaller, the sweep crosses between bases itself.
_LEAST_SHARPNESS = 10.0
# Of the sweeps, those that try a round: a few, and more where rounds succeed, but not so many as to
# accept far more shears than mixing needs.
_LEAST_SHARE, _MOST_SHARE, _SHARE_PER_SUCCESS, _ENOUGH_PER_SWEEP = 0.01, 0.5, 4.0, 0.25


def has_shears(problem: Problem) -> bool:
    """Whether both P and Q have a point mass, with several components and no further groups."""
    # Their scales fix the basis. The effects for gaps stay put, as own effects do.
    if any(side.groups.with_gaps(None).bases for side in problem.records.sides):
        return False
    priors = [side.prior.conditional(side.entries) for side in problem.sides if side.n_features]
    return problem.spec.rank > 1 and sum(p.has_spike and not p.spike_ratio for p in priors) == 2


class ShearSchedule:
    """Decides which sweeps try a round. Warm-up tunes that, and tries more of them itself."""

    def __init__(self) -> None:
        self.memory = np.zeros(2)  # the last round's rate, and the mean number that a round accepts

    def now_and_then(
        self, rng: Generator, round_: Callable[[], float], tuning_rate: float
    ) -> float:
        """Give the acceptance rate of the latest round, which may be a new one."""
        usual = self.memory[1]
        share = max(min(_LEAST_SHARE + _SHARE_PER_SUCCESS * usual, _MOST_SHARE), tuning_rate)
        if rng.random() < share and rng.random() * share * usual < _ENOUGH_PER_SWEEP:
            self.memory[0] = rate = round_()
            self.memory[1] += tuning_rate * (rate * _PROPOSALS - usual)
        return float(self.memory[0])


class _Moved(NamedTuple):
    """The entries (shears, entries) that some shears move, padded with entries that stay put."""

    feature: Array
    value: Array
    direction: Array
    slab: Array  # the prior's sd
    spike: Array  # the width lent to the point mass
    log_odds: Array  # of the spike; minus infinity for the constant feature and for padding


class _Shear(NamedTuple):
    """A proposal that the soft prior has accepted."""

    turn: int
    components: tuple[int, int]  # that change in P and in Q
    features: list[Array]
    values: list[Array]


def shear(
    rng: Generator,
    problem: Problem,
    halves: Halves,
    information: float,
    log_likelihood: Callable[[], float],
) -> float:
    """Make one round of proposals in the coefficients, and give the share that were accepted.

    That counts only shears of two live components, since the others change no basis that matters.

    ``information`` guesses the data's total Fisher information on x without looking at x.
    ``log_likelihood`` brings the factors and x up to date with the coefficients, and scores them.
    """
    squares = (
        half.coefficients.scale[0] ** 2 * np.mean(side.unit**2 * side.features.mean_squares)
        for side, half in zip(problem.sides, halves, strict=True)
    )
    if information * math.prod(squares) < _LEAST_SHARPNESS**2:
        return 0.0
    left, accepted, current, stale = _PROPOSALS, 0, None, False
    coefs = [half.coefficients.coef for half in halves]
    while left and len(pairs := _pairs(halves)):
        chosen = pairs[rng.integers(len(pairs), size=left)]
        for proposal in _propose(rng, problem, halves, chosen, information):
            current = log_likelihood() if current is None else current
            places = list(zip(coefs, proposal.features, proposal.components, strict=True))
            matters = _counts(halves)[:, list(proposal.components)].all()
            before, stale = [coef[f, k] for coef, f, k in places], True
            for (coef, f, k), values in zip(places, proposal.values, strict=True):
                coef[f, k] = values
            back = _pairs(halves)
            if (back == proposal.components).all(axis=1).any():
                proposed = log_likelihood()
                gain = proposed - current + np.log(len(pairs) / len(back))
                if gain > -rng.standard_exponential():
                    # The later proposals were made for the old state, so they are made again.
                    left, accepted = left - proposal.turn - 1, accepted + int(matters)
                    current, stale = proposed, False
                    break
            for (coef, f, k), values in zip(places, before, strict=True):
                coef[f, k] = values
        else:
            break
    if stale:
        log_likelihood()
    return accepted / _PROPOSALS


def _counts(halves: Halves) -> Array:
    """Count each side's non-zeros (2, rank)."""
    states = (half.coefficients for half in halves)
    return np.array([(s.coef[: s.n_features, : s.rank] != 0).sum(axis=0) for s in states])


def _pairs(halves: Halves) -> Array:
    """List the (a, b) whose shear moves both matrices, and involves a live component."""
    p, q = _counts(halves)
    live = (p > 0) & (q > 0)
    moves = np.outer((q > 0) & (q <= _MOST_ENTRIES), (p > 0) & (p <= _MOST_ENTRIES))
    moves &= live[:, None] | live
    np.fill_diagonal(moves, False)
    return np.argwhere(moves)


def _moved(
    half: SideWorkspace, mean_squares: Array, changed: Array, along: Array, precision: Array
) -> _Moved:
    """Give one side's entries; ``precision`` is the information on each changed component."""
    state = half.coefficients
    end = state.n_features + (state.scale.size > state.rank)
    used = np.flatnonzero(state.coef[:end, np.unique(along)].any(axis=1))
    moving = state.coef[used][:, along].T != 0
    feature = used[np.argsort(~moving, axis=1, kind="stable")[:, : moving.sum(axis=1).max()]]
    k, direction = changed[:, None], state.coef[feature, along[:, None]]
    is_feature, f = feature < state.n_features, np.minimum(feature, state.n_features - 1)
    slab = np.where(is_feature, state.scale[k] * state.unit[k, f], state.constant_sd[k])
    spike = (precision[:, None] * mean_squares[f] + 4 / slab**2) ** -0.5
    log_odds = np.where(is_feature & (direction != 0), -state.log_odds[k, f], -np.inf)
    return _Moved(feature, state.coef[feature, k], direction, slab, spike, log_odds)


def _propose(
    rng: Generator, problem: Problem, halves: Halves, pairs: Array, information: float
) -> list[_Shear]:
    a, b = pairs.T
    # A shear leaves v_a and u_b alone, so what follows from them is the same on the way back.
    on_p, on_q = (
        information * np.einsum("ik,ik->k", theta, theta)[k] / len(theta)
        for theta, k in ((halves[1].factors.theta, a), (halves[0].factors.theta, b))
    )
    p = _moved(halves[0], problem.rows.features.mean_squares, a, b, on_p)
    q = _moved(halves[1], problem.cols.features.mean_squares, b, a, on_q)
    entries = _Moved(*map(np.hstack, zip(p, q._replace(direction=-q.direction), strict=True)))
    was_zero = (entries.value == 0) & (entries.direction != 0)
    filled = entries.value + was_zero * entries.spike * rng.standard_normal(was_zero.shape)
    t, gain = _step(rng, entries._replace(value=filled))

    moved = filled + t[:, None] * entries.direction
    is_zero = _spike_odds(entries, moved) > rng.logistic(size=moved.shape)
    row_sd, col_sd = halves[0].rows.own_sd[b], halves[1].rows.own_sd[a]
    misfit = 0.5 * t**2 * (on_p * row_sd**2 + on_q * col_sd**2)
    # These filters spare the likelihood hopeless or idle proposals. Each is the same both ways.
    passed = np.abs(t) * np.abs(entries.direction / entries.spike).max(axis=1) > _LEAST_STEP
    passed &= misfit < _TOLERATED_MISFIT * rng.standard_exponential(t.size)
    passed &= gain > -rng.standard_exponential(t.size)
    moved[is_zero], edge = 0.0, [p.feature.shape[1]]
    return [
        _Shear(int(n), (a[n], b[n]), np.split(entries.feature[n], edge), np.split(moved[n], edge))
        for n in np.flatnonzero(passed)
    ]


def _spike_odds(entries: _Moved, values: Array) -> Array:
    """Give the log odds of the spike for values (..., shears, entries), under the soft prior."""
    narrowing = entries.spike**-2 - entries.slab**-2
    return entries.log_odds + np.log(entries.slab / entries.spike) - 0.5 * narrowing * values**2


def _step(rng: Generator, entries: _Moved) -> tuple[Array, Array]:
    """Propose each shear's t, and give its log Metropolis-Hastings ratio under the soft prior.

    The proposal is a mixture of normals: one where each entry is zero, and one for the slabs alone.
    """
    precision = np.sum((entries.direction / entries.slab) ** 2, axis=1)
    middle = -np.sum(entries.value * entries.direction / entries.slab**2, axis=1) / precision

    def log_density(t: Array) -> Array:
        odds = _spike_odds(entries, entries.value + t[..., None] * entries.direction)
        return np.log1p(np.exp(odds)).sum(axis=-1) - 0.5 * precision * (t - middle) ** 2

    selects = np.isfinite(entries.log_odds)
    direction = np.where(selects, entries.direction, 1.0)
    centres = np.vstack([(-entries.value / direction).T, middle])
    sds = np.vstack([np.abs(entries.spike / direction).T, precision**-0.5])
    log_weights = np.vstack([np.where(selects.T, log_density(centres[:-1]), -np.inf), 0 * middle])
    log_weights += np.log(sds)

    def log_proposal(t: Array) -> Array:
        terms = log_weights - np.log(sds) - 0.5 * ((t[:, None] - centres) / sds) ** 2
        return np.logaddexp.reduce(terms, axis=1)

    picked = np.argmax(log_weights + rng.gumbel(size=sds.shape), axis=0), np.arange(middle.size)
    t = centres[picked] + sds[picked] * rng.standard_normal(middle.size)
    ends = np.stack([0 * t, t])
    before, after = log_density(ends) - log_proposal(ends)
    return t, after - before
