"""Censoring, precisions and trials in the likelihoods, against SciPy."""

import numpy as np
import pytest
from scipy import integrate, special, stats

import imc_prob as ip
from imc_prob import likelihoods as lk
from imc_prob._data import records_of

LAWS = {
    "gaussian": (lk.Gaussian(0.7), stats.norm()),
    "laplace": (lk.Laplace(0.7), stats.laplace()),
    "student_t": (lk.StudentT(0.7, nu=3), stats.t(3)),
    "very heavy": (lk.StudentT(0.7, nu=0.6), stats.t(0.6)),
}
Y, X = np.array([0.3, 1.0, -2.0, 4.0, 0.5, 0.1]), np.array([1.0, 0.2, 3.0, -1.0, 2.0, -0.4])
SIDES, PRECISION = np.array([0, -1, -1, 1, 1, 0], np.int8), np.array([1, 2, 0.5, 3, 1, 9])


def slope(function, x):
    return (function(x + 1e-6) - function(x - 1e-6)) / 2e-6


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("by_draw", [False, True])
def test_densities_places_and_scores(name, by_draw):
    likelihood, law = LAWS[name]
    params = likelihood.fixed_parameters() | {"censored": SIDES, "precision": PRECISION}
    y, x, sides, scale = Y, X, SIDES, 0.7 / np.sqrt(PRECISION)
    if by_draw:  # as many draws as cells, so that a column on the wrong axis would still broadcast
        y, x, sides, scale = y[:, None], x[:, None] + Y / 9, sides[:, None], scale[:, None]
    z = (y - x) / scale
    tails = np.where(sides < 0, law.logcdf(z), law.logsf(z))
    expected = np.where(sides, tails, law.logpdf(z) - np.log(scale))
    np.testing.assert_allclose(likelihood.log_density(y, x, params), expected)
    low, high = likelihood.places(y, x, params)
    np.testing.assert_allclose(high - low, np.where(sides, np.exp(tails), 0), atol=1e-14)
    np.testing.assert_allclose(np.where(sides < 0, high, low), law.cdf(z))
    np.testing.assert_allclose(likelihood.prob_above(1.5, x, params), law.sf((1.5 - x) / scale))
    score, weight = likelihood.derivatives(y, x, params)
    numeric = slope(lambda x: likelihood.log_density(y, x, params), x)
    np.testing.assert_allclose(score, numeric, rtol=1e-5, atol=1e-8)
    assert (weight > 0).all()


@pytest.mark.parametrize("name", LAWS)
@pytest.mark.parametrize("bound", [-30.0, -1.0, 0.2, 0.6, 3.0, 25.0])
def test_noise_beyond_a_bound_has_the_truncated_law(name, bound):
    likelihood, law = LAWS[name]
    rng, params = np.random.default_rng(0), likelihood.fixed_parameters()
    draws = likelihood._standard_above(rng, np.full(20_000, bound), params)
    assert stats.kstest(law.sf(draws) / law.sf(bound), "uniform").pvalue > 1e-4


def test_a_student_t_tail_past_the_range_of_floating_point():
    law, z = stats.t(5000), -45.0
    ratio = integrate.quad(lambda t: np.exp(law.logpdf(t) - law.logpdf(z)), z - 3, z)[0]
    found = lk.StudentT()._standard_log_cdf(np.array([z]), {"nu": 5000.0})
    assert found[0] == pytest.approx(law.logpdf(z) + np.log(ratio), abs=1e-6)


def test_binomial_masses_and_moments():
    likelihood, trials = lk.Binomial(), np.array([1, 5, 5, 40, 10.0**9, 0])
    y, x = np.array([1, 0, 5, 11, 3.0, 0]), np.array([0.3, -1, 2, -1, -20, 1])
    params, law = {"trials": trials}, stats.binom(trials, special.expit(x))
    np.testing.assert_allclose(likelihood.log_density(y, x, params), law.logpmf(y), atol=1e-5)
    np.testing.assert_allclose(
        likelihood.places(y, x, params), [law.cdf(y - 1), law.cdf(y)], atol=1e-6
    )
    np.testing.assert_allclose(likelihood.mean(x, params), law.mean())
    np.testing.assert_allclose(likelihood.fisher_information(x, params), law.var())
    numeric = slope(lambda x: likelihood.log_kernel(y, x, params), x)
    np.testing.assert_allclose(likelihood.derivatives(y, x, params)[0], numeric, atol=1e-6)


@pytest.mark.filterwarnings("error")
def test_sizes_are_those_of_the_true_values():
    true = np.random.default_rng(0).normal(4, 2, 4000)

    def sizes(values, side):
        row, col = np.divmod(np.arange(4000), 40)
        table = {"row": row, "col": col, "value": values, "side": np.broadcast_to(side, 4000)}
        outcome = lk.StudentT().resolve(records_of(ip.Data(table, censored="side")), True)
        return outcome.centre, outcome.spread

    y = np.maximum(true, 5)
    assert sizes(y, np.where(true < 5, "left", "none")) == pytest.approx((4, 2), abs=0.2)
    with pytest.raises(ValueError, match="tied at 5"):
        sizes(y, "none")
    with pytest.raises(ValueError, match="Every value is the same"):
        sizes(0 * y + 5, "left")
