"""Hold the compiled random variates to their distribution functions."""

import numba
import numpy as np
import pytest
from scipy import integrate, special, stats

from imc_prob._compiled.scales import HALF_T, draw_scale, reflect
from imc_prob._compiled.variates import inverse_gaussian, normal_between, polya_gamma

SIZE = 100_000


@numba.njit
def many(rng, kind, first, second):
    out = np.empty(SIZE)
    for k in range(SIZE):
        if kind == 0:
            out[k] = polya_gamma(rng, first)
        elif kind == 1:
            out[k] = inverse_gaussian(rng, first)
        else:
            out[k] = normal_between(rng, first, second)
    return out


def assert_follows(draws, cdf):
    assert stats.kstest(draws, cdf).pvalue > 1e-4


@pytest.mark.parametrize("x", [0.0, 0.24, -1.0, 3.2, 7.0, 31.0, 80.0])
def test_polya_gamma(x):
    draws = many(np.random.default_rng(0), 0, x, 0.0)
    grid, odd = np.linspace(1e-4, 1.5 * draws.max(), 20_001), np.arange(1, 60, 2)[:, None]
    terms = (-1) ** (odd // 2) * odd * np.exp(-(odd**2) / (8 * grid) - x * x * grid / 2)
    density = np.cosh(x / 2) * terms.sum(axis=0) / np.sqrt(2 * np.pi * grid**3)
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert_follows(draws, lambda value: np.interp(value, grid, cdf))


@pytest.mark.parametrize("inverse_mean", [0.0, 1e-12, 0.3, 20.0])
def test_inverse_gaussian(inverse_mean):
    draws = many(np.random.default_rng(0), 1, inverse_mean, 0.0)
    assert_follows(draws, stats.invgauss(1 / inverse_mean).cdf if inverse_mean > 0.1 else "levy")


@pytest.mark.parametrize(
    ("low", "high"),
    [
        (-1, np.inf),
        (0.3, np.inf),
        (9, np.inf),
        (-np.inf, -2),
        (-0.5, 1),
        (-3, 2),
        (4, 4.1),
        (-6, -3),
    ],
)
def test_truncated_normal(low, high):
    draws = many(np.random.default_rng(0), 2, float(low), float(high))
    upper = special.ndtr(-float(low))
    assert_follows(draws, lambda v: (upper - special.ndtr(-v)) / (upper - special.ndtr(-high)))


def test_a_scale_far_too_small_comes_back_without_a_wild_overshoot():
    step = numba.njit(lambda rng, scale: draw_scale(rng, scale, (4.0, 200.0, 2.0), HALF_T, 10.0))
    rng, scale, path = np.random.default_rng(0), 1e-3, []
    for _ in range(50):
        path.append(scale := step(rng, scale))
    assert max(path) < 1e9
    assert 5 < np.median(path) < 20


def test_a_reflection_keeps_a_law_of_two_uneven_humps():
    def density(x, gap):
        return np.logaddexp(-0.5 * x**2, -8 * (x - gap) ** 2 + np.log(4))

    rng, size = np.random.default_rng(0), 20_000
    old = np.where(rng.random(size) < 0.5, rng.normal(size=size), rng.normal(3, 0.25, size))
    new = np.array([reflect(rng, density, (3.0,), each, 8.0) for each in old])
    for power in (1, 2, 4):
        change = (new - 3) ** power - (old - 3) ** power
        assert abs(change.mean()) < 4 * change.std() / np.sqrt(size)
    law = stats.kstest(new, lambda x: (special.ndtr(x) + special.ndtr(4 * (x - 3))) / 2)
    assert law.pvalue > 1e-4
    assert np.mean(np.abs(new - old) > 0.1) > 0.6
