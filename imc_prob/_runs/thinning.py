"""Choose how many sweeps make a draw, from how slowly the chains mix in warm-up.

They choose together. One chain alone sees too little of a slow direction, which shows first as a
gap between the chains.
"""

import math

import numpy as np

from imc_prob._runs.pilot import Course
from imc_prob._runs.run import PILOT, Run
from imc_prob._support.types import Array

_SHORTEST_TUNE = 200  # less says too little about mixing
_MOST_SWEEPS = 20
_MOST_WORK = 1_000_000  # observations times sweeps in a draw
_QUICK_TIME = 10.0  # in sweeps: if the second half of warm-up shows no more, it needs no thinning
_WANTED_TIME = 20.0  # in draws: an ESS of 200 in 4 x 1,000, which is twice what `diagnose` asks
_HALF_SEEN = 0.1  # a time that comes out as this share of the traces is about twice as long
_SETTLED_TIME = 2.0  # in draws, within each chain


def next_course(run: Run, n_observed: int) -> Course:
    """Say how far to take the chains now. Where they paused on the way makes no difference."""
    tune, chains = run.plan.tune, run.chains
    most = min(_MOST_SWEEPS, _MOST_WORK // n_observed) if tune >= _SHORTEST_TUNE else 1
    if run.plan.thin or most <= 1:
        return Course(tune, run.plan.thin or 1)
    if decided := [each for each in chains if each.thin]:
        return Course(max(each.tuned for each in decided), max(each.thin for each in decided))

    def traces(first: int, last: int) -> Array:
        return np.array([each.snapshot[PILOT][first:last] for each in chains])

    least = min(each.tuned for each in chains)
    if least < tune:
        return Course(tune, 0)
    if slowest_time(traces(tune // 2, tune)) <= _QUICK_TIME:
        return Course(tune, 1)
    # Those traces are too short to measure slow mixing.
    if least < 3 * tune:
        return Course(3 * tune, 0)
    return Course(3 * tune, min(sweeps_needed(traces(tune, 3 * tune)), most))


def sweeps_needed(traces: Array) -> int:
    """Give the sweeps for each draw, from traces (chains, sweeps, quantities)."""
    seen = slowest_time(traces)
    time = seen * (1 + seen / (_HALF_SEEN * traces.shape[1]))
    # Chains in separate modes seem endlessly slow, but more sweeps would not join them.
    within = slowest_time(traces - traces.mean(axis=1, keepdims=True))
    return math.ceil(min(time / _WANTED_TIME, within / _SETTLED_TIME))


def slowest_time(traces: Array) -> float:
    """Give the longest autocorrelation time of any quantity, about the mean of all chains.

    It is estimated by Geyer's initial positive sequence.
    """
    n = traces.shape[1]
    centred = traces - traces.mean(axis=(0, 1))
    spectrum = np.mean([np.abs(np.fft.rfft(each, 2 * n, axis=0)) ** 2 for each in centred], axis=0)
    covariance = np.fft.irfft(spectrum, axis=0)[: n - n % 2]
    pairs = covariance[::2] + covariance[1::2]
    total = (pairs * np.logical_and.accumulate(pairs > 0)).sum(axis=0)
    varies = np.ptp(traces, axis=(0, 1)) > 0
    return float(np.max(2 * total[varies] / covariance[0, varies] - 1, initial=1.0))
