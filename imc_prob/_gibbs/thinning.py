"""Choose how many sweeps make a draw, from how slowly the end of warm-up mixed."""

import numpy as np

from imc_prob._types import Array

PILOT_CELLS = 200
_SHORTEST_PILOT = 100
_MOST_SWEEPS = 10
_MOST_WORK = 2_000_000  # observations times sweeps in a draw
_WANTED_TIME = 5.0  # in draws


def sweeps_per_draw(pilot: Array, n_observed: int) -> int:
    """Give the sweeps for each draw, from traces (sweeps, cells) with the log-likelihood last."""
    if len(pilot) < _SHORTEST_PILOT:
        return 1
    times = autocorrelation_times(pilot)
    slow = max(np.quantile(times[:-1], 0.95), times[-1] / 2)
    most = min(_MOST_SWEEPS, max(1, _MOST_WORK // n_observed))
    return int(np.clip(np.ceil(slow / _WANTED_TIME), 1, most))


def autocorrelation_times(traces: Array) -> Array:
    """Sum each column's autocorrelations until they first turn negative."""
    n = len(traces)
    spectrum = np.abs(np.fft.rfft(traces - traces.mean(axis=0), 2 * n, axis=0)) ** 2
    covariance = np.fft.irfft(spectrum, axis=0)[:n]
    positive = np.logical_and.accumulate(covariance > 0)
    variance = np.where(positive[0], covariance[0], 1)
    return np.maximum(2 * (covariance * positive).sum(axis=0) / variance - 1, 1)
