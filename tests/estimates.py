"""Compare estimates from chains, in Monte Carlo standard errors."""

import numpy as np


def mean_and_error(draws, batches=10):
    """Give the means of draws (chain, draw, ...), and their standard errors by batch means."""
    draws = np.asarray(draws, dtype=float)
    means = np.concatenate([each.mean(axis=1) for each in np.array_split(draws, batches, axis=1)])
    return draws.mean(axis=(0, 1)), means.std(axis=0, ddof=1) / np.sqrt(len(means))


def assert_same_means(first, second, errors=5):
    """Require that two sets of draws (chain, draw, ...) estimate the same means."""
    (one, one_error), (other, other_error) = mean_and_error(first), mean_and_error(second)
    scores = (one - other) / np.hypot(one_error, other_error)
    assert np.all(abs(scores) < errors), f"{one} and {other} differ by {scores} standard errors."
