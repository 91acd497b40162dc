"""Predictive quantiles and places, against SciPy's distribution functions at each draw."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from imc_prob import likelihoods as lk
from imc_prob.likelihoods import _links
from imc_prob.likelihoods._counts import MOST_SUMMED
from imc_prob.likelihoods._quantiles import quantiles_in_place

PROBS = np.array([0.5, 0.005, 0.05, 0.95, 0.995])


def shapes(draws):
    """Give draws (4, draws) that are narrow, wide, in two far modes, and heavy-tailed."""
    rng = np.random.default_rng(0)
    z = rng.normal(size=(3, draws))
    modes = 0.1 * z[2] + np.where(np.arange(draws) < 0.3 * draws, -4, 4)
    return np.array([0.05 * z[0], 3 * z[1], modes, rng.standard_t(1.5, draws).clip(-25, 25)])


def count_laws(draws):
    dispersion = np.random.default_rng(1).lognormal(0, 0.5, draws)
    yield lk.Poisson(), {}, lambda x: stats.poisson(np.exp(x))
    yield lk.Poisson("identity", x_min=0.1), {}, lambda x: stats.poisson(np.maximum(x, 0.1))
    for r in (dispersion, 1e4):
        law = lambda x, r=r: stats.nbinom(r, r / (r + np.exp(x)))  # noqa: E731
        yield lk.NegativeBinomial(), {"dispersion": r}, law
    for n in (1.0, 7.0, 200.0, 1025.0, 1e9):
        law = lambda x, n=n: stats.binom(n, special.expit(x))  # noqa: E731
        yield lk.Binomial(), {"trials": np.full(4, n)}, law


@pytest.mark.parametrize("draws", [1, 333])
@pytest.mark.parametrize("centre", [-3, 1, 5, 8])
def test_small_counts_have_exact_quantiles_and_huge_ones_simulated(centre, draws):
    x = centre + shapes(draws)
    for likelihood, params, law in count_laws(draws):
        found = likelihood.mixture(x, params, PROBS, np.arange(4, dtype=np.uint64)).quantiles
        below, upto = (law(x).cdf(found[..., None] - k).mean(axis=2) for k in (1, 0))
        exact = found <= MOST_SUMMED
        if "trials" in params:
            n, mirrored = params["trials"][0], x.mean(axis=1) > 0
            exact = np.where(mirrored, n - found, found) <= MOST_SUMMED
            exact &= (n > 1024) | (n * np.abs(x).max(axis=1) < 500)
        error = np.where(exact, 1e-12, 4.5 * np.sqrt(PROBS * (1 - PROBS) / 2000)[:, None])
        assert (below - error <= PROBS[:, None]).all(), likelihood
        assert (upto + error >= PROBS[:, None]).all(), likelihood
        assert (np.diff(found[np.argsort(PROBS)], axis=0) >= 0).all()


@pytest.mark.parametrize("count", [0, 1, 7, 199, MOST_SUMMED, 1000])
def test_a_count_s_places_are_its_distribution_function(count):
    x = np.log(count + 1) + shapes(50)
    for likelihood, params, law in count_laws(50):
        y = np.minimum(count, params.get("trials", np.full(4, np.inf)))[:, None]
        own = x - np.log(params["trials"][0]) if "trials" in params else x
        expected = law(own).cdf(y - 1), law(own).cdf(y)
        # SciPy's binomial function itself loses digits at 1e9 trials.
        assert_allclose(likelihood.places(y, own, params), expected, rtol=1e-5, atol=1e-30)


@pytest.mark.parametrize("draws", [1, 100, 4000])
@pytest.mark.parametrize(
    ("likelihood", "law"),
    [(lk.Gaussian(), stats.norm), (lk.Laplace(), stats.laplace), (lk.StudentT(), stats.t(1.2))],
    ids=["gaussian", "laplace", "student_t"],
)
def test_real_quantiles_are_within_the_stated_error(likelihood, law, draws):
    x, scale = shapes(draws), np.random.default_rng(2).lognormal(0, 0.3, draws)
    params = {likelihood.scale_name: scale, "nu": np.full(draws, 1.2)}
    found = likelihood.mixture(x, params, PROBS, np.zeros(4)).quantiles
    shares = law.cdf((found[..., None] - x) / scale).mean(axis=2)
    error = np.sqrt(PROBS * (1 - PROBS) / max(draws, 2000))[:, None]
    assert (np.abs(shares - PROBS[:, None]) < 4 * error).all()


def test_an_ordinal_mixture_equals_its_levels_masses():
    likelihood, x = lk.Ordinal(levels=[-1, 2, 3, 10]), shapes(100)
    gaps = np.random.default_rng(3).lognormal(size=(100, 2))
    params, values = {"first_cut": np.full(100, -1.0), "cut_gaps": gaps}, np.array([-1, 2, 3, 10])
    edges = np.array([np.full(100, -1.0), *(np.cumsum(gaps.T, axis=0) - 1), np.full(100, np.inf)])
    cdf = stats.norm.cdf(edges[:, None] - x)
    masses, found = np.diff(cdf, axis=0, prepend=0), likelihood.mixture(x, params, PROBS, None)
    means = np.tensordot(values, masses, 1)
    assert_allclose(found.levels, masses.mean(axis=2), atol=1e-14)
    assert_allclose(found.means, means, atol=1e-12)
    assert_allclose(found.variance, (np.tensordot(values**2, masses, 1) - means**2).mean(axis=1))
    assert_array_equal(found.quantiles, [(cdf.mean(axis=2) >= p).argmax(axis=0) for p in PROBS])


@pytest.mark.parametrize("size", [1, 2, 3, 10, 1001])
@pytest.mark.parametrize("probs", [[0.5], [0.05, 0.5, 0.95], [1e-9, 0.999], PROBS])
def test_selected_quantiles_equal_numpy_s(size, probs):
    draws = np.vstack([shapes(size), shapes(size).round(), np.ones(size)])
    expected = np.quantile(draws, probs, axis=1, method="hazen")
    assert_allclose(quantiles_in_place(draws, np.array(probs)), expected, atol=1e-12)


def test_the_links_equal_scipy_s_far_into_both_tails():
    z = np.r_[np.linspace(-45, 45, 9001), -np.inf, np.inf, -1e200, 1e200, -800, np.nan][None]
    close = {"rtol": 1e-12, "atol": 1e-199}
    assert_allclose(_links.normal_cdf(z), special.ndtr(z), **close)
    assert_allclose(_links.normal_log_cdf(z), special.log_ndtr(z), **close)
    assert_allclose(_links.logistic(z), special.expit(z), **close)
    low = z[:, :9001]
    for high in (low + 0.01, low + 3, low + np.inf):
        expected = _links.normal_log_mass(low[0], high[0])
        assert_allclose(_links.normal_log_mass(low, high)[0], expected, rtol=1e-10, atol=1e-14)
