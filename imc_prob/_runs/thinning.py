"""Choose how many sweeps make a draw, from how slowly the chain mixes in a pilot run."""

import numpy as np

from imc_prob._gibbs.chain import Chain
from imc_prob._support.types import Array

_WATCHED_CELLS = 200
_SHORTEST_TUNE = 200  # less says too little about mixing
_MOST_SWEEPS = 20
_MOST_WORK = 1_000_000  # observations times sweeps in a draw
# `diagnose` passes 4 x 1,000 draws whose slowest autocorrelation time is up to about 15 draws. The
# slowest cell is several times slower than what a pilot sees, above all a short one.
_QUICK_TIME = 4.5  # in sweeps: a short pilot that sees no more has seen all
_WANTED_TIME = 3.0  # in draws, as a long pilot sees it
_WHOLE_TRACE = 2.5  # the log-likelihood's time is seen in full, so it may be this much longer


class Pilot:
    """Traces of random cells and of the log-likelihood over the second half of warm-up.

    If they show slow mixing, they are too short to measure it, so warm-up goes on for twice as
    long again, and the traces of that part decide.
    """

    def __init__(self, chain: Chain, tune: int, traces: Array | None) -> None:
        m = chain.x.size
        self._chain, self._tune = chain, tune
        self._most = min(_MOST_SWEEPS, _MOST_WORK // m) if tune >= _SHORTEST_TUNE else 1
        # Not observed cells, which would favour the ids that are best known, and mix best.
        rng, count = np.random.default_rng(1), min(_WATCHED_CELLS, m)
        self._watched = [rng.integers(side.size, size=count) for side in chain.problem.sides]
        shape = (3 * tune if self._most > 1 else 0, count + 1)
        self.traces = np.zeros(shape) if traces is None else traces.copy()

    def record(self, sweep: int) -> None:
        """Note the chain's state after a warm-up sweep."""
        if self._tune // 2 <= sweep < len(self.traces):
            self.traces[sweep, :-1] = self._chain.at_cells(*self._watched)
            self.traces[sweep, -1] = self._chain.log_likelihood()

    def verdict(self, sweeps: int) -> int:
        """Give the sweeps for each draw after this much warm-up, or 0 if it should go on."""
        if sweeps == self._tune:
            return int(
                self._most <= 1 or slow_time(self.traces[sweeps // 2 : sweeps]) <= _QUICK_TIME
            )
        if sweeps == 3 * self._tune:
            return min(sweeps_needed(self.traces[self._tune :]), self._most)
        return 0


def sweeps_needed(traces: Array) -> int:
    """Give the sweeps for each draw, from a long pilot's traces."""
    return max(int(slow_time(traces) / _WANTED_TIME), 1)


def slow_time(traces: Array) -> float:
    """Sum up traces (sweeps, cells), with the log-likelihood last, in one autocorrelation time."""
    times = autocorrelation_times(traces)
    return float(max(np.quantile(times[:-1], 0.98), times[-1] / _WHOLE_TRACE))


def autocorrelation_times(traces: Array) -> Array:
    """Estimate each column's autocorrelation time (by Geyer's initial positive sequence)."""
    n = len(traces)
    spectrum = np.abs(np.fft.rfft(traces - traces.mean(axis=0), 2 * n, axis=0)) ** 2
    covariance = np.fft.irfft(spectrum, axis=0)[: n - n % 2]
    pairs = covariance[::2] + covariance[1::2]
    total = (pairs * np.logical_and.accumulate(pairs > 0)).sum(axis=0)
    return np.maximum(2 * total / np.where(covariance[0] > 0, covariance[0], 1) - 1, 1)
